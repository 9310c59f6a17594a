-- Version 1 of the outbox. It is safe to run again, and from several processes at once.
SELECT pg_advisory_xact_lock(hashtext('cache_outbox schema'));

CREATE TABLE IF NOT EXISTS cache_outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    message jsonb NOT NULL
);

CREATE OR REPLACE FUNCTION cache_outbox_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('cache_outbox', '');
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER cache_outbox_notify AFTER INSERT ON cache_outbox
    FOR EACH STATEMENT EXECUTE FUNCTION cache_outbox_notify();

-- Its arguments are the cache, 'key' or 'tag', and the columns. For a statement, it clears the cache.
CREATE OR REPLACE FUNCTION cache_outbox_record() RETURNS trigger LANGUAGE plpgsql
SET search_path FROM CURRENT AS $$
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
RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    name text := 'cache_' || md5(jsonb_build_array(cache, target, columns)::text);
    arguments text := (SELECT string_agg(quote_literal(word), ', ' ORDER BY place)
        FROM unnest(ARRAY[cache, target] || columns) WITH ORDINALITY AS words (word, place));
    unknown text := (SELECT min(wanted) FROM unnest(columns) AS wanted WHERE NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = watched AND attname = wanted AND attnum > 0));
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cache_outbox schema'));
    IF unknown IS NOT NULL THEN
        RAISE EXCEPTION '% has no column named "%": list the columns of the cache''s key', watched, unknown;
    END IF;
    IF cardinality(columns) > 0 THEN
        EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s
            FOR EACH ROW EXECUTE FUNCTION cache_outbox_record(%s)', name, watched, arguments);
    END IF;
    EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s
        FOR EACH STATEMENT EXECUTE FUNCTION cache_outbox_record(%s)', name || '_all',
        CASE cardinality(columns) WHEN 0 THEN 'INSERT OR UPDATE OR DELETE OR TRUNCATE' ELSE 'TRUNCATE' END,
        watched, arguments);
END $$;
