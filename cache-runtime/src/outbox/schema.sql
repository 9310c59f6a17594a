-- Version 1 of the outbox. It is safe to run again, and from several processes at once.
SELECT pg_advisory_xact_lock(hashtext('cache_outbox schema'));

CREATE TABLE IF NOT EXISTS cache_outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    message jsonb NOT NULL
);

-- The one prefix whose relays may take rows. Another's would evict its own keys, and lose ours.
CREATE TABLE IF NOT EXISTS cache_outbox_owner (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    prefix text NOT NULL
);

CREATE OR REPLACE FUNCTION cache_outbox_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('cache_outbox', '');
    RETURN NULL;
END $$;

-- Creating a trigger locks its table against writes, so one that exists is left alone.
CREATE OR REPLACE FUNCTION cache_outbox_add_trigger(name text, target regclass, events text, action text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = name) THEN
        EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s FOR EACH %s', name, events, target, action);
    END IF;
END $$;

SELECT cache_outbox_add_trigger('cache_outbox_notify', 'cache_outbox', 'INSERT',
    'STATEMENT EXECUTE FUNCTION cache_outbox_notify()');

-- Its arguments are the cache, 'key' or 'tag', and the columns. For a statement, it clears the cache.
CREATE OR REPLACE FUNCTION cache_outbox_record() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_LEVEL = 'STATEMENT' THEN
        INSERT INTO cache_outbox (message)
        VALUES (jsonb_build_object('v', 1, 'cache', TG_ARGV[0], 'all', true));
    ELSE
        INSERT INTO cache_outbox (message)
        SELECT DISTINCT jsonb_build_object('v', 1, 'cache', TG_ARGV[0], TG_ARGV[1],
            CASE TG_NARGS WHEN 3 THEN parts -> 0 ELSE parts END)
        FROM (VALUES (to_jsonb(OLD)), (to_jsonb(NEW))) AS versions (fields),
            LATERAL (SELECT jsonb_agg(fields -> TG_ARGV[place] ORDER BY place) AS parts
                FROM generate_series(2, TG_NARGS - 1) AS place) AS named
        WHERE fields IS NOT NULL;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION cache_outbox_watch(watched regclass, cache text, target text, columns text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := 'cache_' || md5(jsonb_build_array(cache, target, columns)::text);
    arguments text := (SELECT string_agg(quote_literal(word), ', ' ORDER BY place)
        FROM unnest(ARRAY[cache, target] || columns) WITH ORDINALITY AS words (word, place));
    unfit text := (SELECT min(wanted) FROM unnest(columns) AS wanted WHERE NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = watched AND attname = wanted AND attnum > 0
            AND atttypid = ANY ('{int2,int4,int8,text,varchar,uuid,bool}'::regtype[]::oid[])));
    changes text := 'INSERT OR UPDATE OR DELETE';
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cache_outbox schema'));
    IF unfit IS NOT NULL THEN
        RAISE EXCEPTION '% has no column named "%" that is an integer, text, a UUID or a boolean: other types are not spelled as Rust spells them, so watch a generated text column, or the whole table', watched, unfit;
    END IF;
    IF cardinality(columns) > 0 THEN
        PERFORM cache_outbox_add_trigger(name, watched, changes,
            format('ROW EXECUTE FUNCTION cache_outbox_record(%s)', arguments));
    END IF;
    -- Partitions inherit triggers for rows, but not for statements.
    PERFORM cache_outbox_add_trigger(name || '_all', part,
        CASE cardinality(columns) WHEN 0 THEN changes || ' OR TRUNCATE' ELSE 'TRUNCATE' END,
        format('STATEMENT EXECUTE FUNCTION cache_outbox_record(%s)', arguments))
    FROM (SELECT relid FROM pg_partition_tree(watched) UNION SELECT watched) AS parts (part);
END $$;

-- The trigger must find this outbox, whichever user writes.
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION cache_outbox_record() SET search_path = %I', current_schema());
END $$;
