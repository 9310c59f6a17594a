use super::*;
use cache_fuzz::{Inputs, within};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const ENTRY: &[u8] = b"c1 00000000000000ab 00000000000000cd 1700000000000 never\n{\"id\":1}";
const LEASE: &[u8] =
    b"c1 00000000000000ab 00000000000000cd 0 0 00000000000000ef load 1700000010000*\n";

fn parse(stored: &[u8]) -> Option<Record> {
    snapshot(Some(stored.to_vec()), None).record
}

#[test]
fn version_1_records_open() {
    let record = parse(ENTRY).unwrap();
    assert_eq!((record.stamp, record.format, record.lease), (Token(0xab), 0xcd, None));
    let entry = record.entry.unwrap();
    assert_eq!(
        entry.life,
        Life { fresh_until: Timestamp(1_700_000_000_000), expires_at: Timestamp::NEVER }
    );
    assert_eq!(entry.payload.as_bytes(), b"{\"id\":1}");
    let header = format!("{} {}\n", identity(record.stamp, record.format), life(Some(entry.life)));
    assert!(ENTRY.starts_with(header.as_bytes()));

    let record = parse(LEASE).unwrap();
    assert!(record.entry.is_none());
    let until = Timestamp(1_700_000_010_000);
    assert_eq!(record.lease, Some(Lease { token: Token(0xef), purpose: Purpose::Load, until }));
}

#[test]
fn version_1_names_and_notices_are_pinned() {
    let (names, key) = (Names::new("shop", 2), Key::from_text("a::b c"));
    assert_eq!(names.entry("products", &Key::from_text("42")), "shop:products::42");
    assert_eq!(Names::new("", 0).entry("products", &key), "products::a::b c");
    assert_eq!(names.stamp("products", Stamp::Entries), "shop:products::#stamp");
    assert_eq!(names.stamp("products", Stamp::Writes), "shop:products::#writes");
    assert_eq!(names.channel, "shop:#cache-events:2");
    let address = Address { cache: "products".into(), key: Key::from_text("42") };
    assert_eq!(names.tag("products", &address.key), "shop:products::#tag:42");
    assert_eq!(names.filter("products"), "shop:products::#bloom");
    assert_eq!(names.copy(&address, 3), "shop:products::#copy:3:42");
    assert_eq!(names.window("api", 100, 1000, &address.key), "shop:api::#rate:100/1000:42");
    for (subject, text) in [
        (Subject::Key(key.clone()), "c1 0000000000000001 evict my cache::a::b c"),
        (Subject::Tag(key), "c1 0000000000000001 untag my cache::a::b c"),
        (Subject::All, "c1 0000000000000001 clear my cache"),
    ] {
        let eviction = Eviction::new("my cache", subject);
        assert_eq!(eviction_notice(Token(1), &eviction), text);
        assert_eq!(
            parse_notice(text.as_bytes()),
            Some(Notice::Evicted { origin: Token(1), eviction })
        );
    }
}

#[test]
fn a_lease_that_the_script_cannot_find_is_no_record() {
    let record = |lease| parse(format!("c1 {0:016x} {0:016x} 0 0 {lease}\n", 1).as_bytes());
    assert!(record("00000000000000ef load 7").is_some());
    for lease in [
        "00000000000000EF load 7",
        "0x00000000000000ef load 7",
        "00000000000000ef load never",
        "00000000000000ef load 7 ",
        "00000000000000ef load 7* more",
    ] {
        assert!(record(lease).is_none(), "{lease}");
    }
}

#[test]
fn any_records_agree_with_the_script_and_with_their_spelling() {
    let script = include_str!("../scripts/record.lua");
    for pattern in [
        r"string.sub(stored, 1, math.min((string.find(stored, '\n', 1, true) or 161) - 1, 160))",
        r"'^(c1 %x+ %x+) (%w+ %w+) (%x+) (%l+) (%d+)(%*?)$'",
    ] {
        assert!(script.contains(pattern), "change `script_header` and `script_lease` to match");
    }
    let both = b"c1 00000000000000ab 00000000000000cd 5 9 00000000000000ef pause 7\n!msgpack\n\xc0";
    let long = "0".repeat(100);
    let words = [" ", "\n", "*", "0", "0x", "F", "+", " x", "never", " never\n", "put", &long];
    Inputs { examples: &[ENTRY, LEASE, both], words: &words, rounds: 30_000 }.check(|input| {
        check_stored(input);
        check_written_record(input);
    });
}

/// What `record.lua` compares a revision with.
fn script_header(stored: &[u8]) -> Vec<u8> {
    stored.iter().copied().take(160).take_while(|byte| *byte != b'\n').collect()
}

/// The token and the purpose that `record.lua` finds in a header.
fn script_lease(header: &[u8]) -> Option<(&str, &str)> {
    let words: Vec<_> = str::from_utf8(header).ok()?.split(' ').collect();
    let ["c1", stamp, format, fresh, expires, token, purpose, until] = words[..] else {
        return None;
    };
    let all =
        |word: &str, class: fn(&u8) -> bool| !word.is_empty() && word.as_bytes().iter().all(class);
    let matches = [stamp, format, token].iter().all(|word| all(word, u8::is_ascii_hexdigit))
        && [fresh, expires].iter().all(|word| all(word, u8::is_ascii_alphanumeric))
        && all(purpose, u8::is_ascii_lowercase)
        && all(until.strip_suffix('*').unwrap_or(until), u8::is_ascii_digit);
    matches.then_some((token, purpose))
}

/// A record as `record.lua` puts it together from the parts that it is sent.
fn spell(record: &Record, mark: &str) -> Vec<u8> {
    let lease = record.lease.map_or_else(String::new, |lease| {
        format!(" {} {} {}{mark}", token(lease.token), purpose(lease.purpose), lease.until.0)
    });
    let (identity, entry) = (identity(record.stamp, record.format), record.entry.as_ref());
    let header = format!("{identity} {}{lease}\n", life(entry.map(|entry| entry.life)));
    [header.as_bytes(), entry.map_or(&[], |entry| entry.payload.as_bytes())].concat()
}

fn assert_reads_back(record: &Record) {
    let fields = |record: &Record| {
        let entry = record.entry.as_ref();
        let entry = entry.map(|entry| (entry.life, entry.payload.as_bytes().to_vec()));
        (record.stamp, record.format, record.lease, entry)
    };
    for mark in ["", "*"] {
        assert_eq!(parse(&spell(record, mark)).as_ref().map(fields), Some(fields(record)));
    }
}

fn check_stored(stored: &[u8]) {
    let reply = Some(stored.to_vec());
    let Snapshot { record, revision, .. } = within(LONGEST_HEADER, || snapshot(reply, None));
    assert_eq!(revision, script_header(stored), "the script could never replace it");
    let Some(record) = record else { return };
    assert!(stored.starts_with(b"c1 "));
    if let Some(entry) = &record.entry {
        assert_eq!([&revision[..], b"\n", entry.payload.as_bytes()].concat(), stored);
    }
    if let Some(lease) = record.lease {
        let seen = (&*token(lease.token), purpose(lease.purpose));
        assert_eq!(script_lease(&revision), Some(seen), "the script could not watch this lease");
    }
    assert_reads_back(&record);
}

/// One of the input's digests, of any magnitude.
fn number(input: &[u8], which: u64) -> u64 {
    let digest = xxh3_64_with_seed(input, which);
    digest >> (digest % 64)
}

fn check_written_record(input: &[u8]) {
    let choice = xxh3_64_with_seed(input, 0) as usize;
    let moment = |which| Timestamp(1 + number(input, which) % (10_u64.pow(18) - 1));
    let end = |which| if choice >> which & 1 == 0 { moment(which) } else { Timestamp::NEVER };
    let life = Life { fresh_until: end(1), expires_at: end(2) };
    let purpose = [Purpose::Load, Purpose::Put, Purpose::Pause][choice % 3];
    let lease = Lease { token: Token(number(input, 3)), purpose, until: moment(4) };
    assert_reads_back(&Record {
        stamp: Token(number(input, 5)),
        format: number(input, 6),
        entry: (choice & 8 == 0)
            .then(|| Entry { life, payload: Payload::from_bytes(input.into()) }),
        lease: (choice & 16 == 0).then_some(lease),
    });
}

#[test]
fn any_notices_mean_what_they_spell() {
    let examples: [&[u8]; _] = [
        b"c1 00000000000000ab evict my cache::a::b c",
        b"c1 00000000000000ab untag products::18446744073709551615",
        b"c1 00000000000000ab clear products",
        b"c1 00000000000000ef stored products::42",
        b"c1 00000000000000ef lost products::(acme,042)",
    ];
    let words = [" ", ":", "::", "0", "0x", "F", "+", "é", "clear", " failed ", " discarded "];
    Inputs { examples: &examples, words: &words, rounds: 20_000 }.check(|input| {
        check_heard(input);
        check_written_notice(input);
    });
}

fn spell_notice(notice: &Notice) -> String {
    match notice {
        Notice::Evicted { origin, eviction } => eviction_notice(*origin, eviction),
        // As `wake` in `record.lua` does.
        Notice::Ended { lease, ending: how, address: Address { cache, key } } => {
            format!("c1 {} {} {}", token(*lease), ending(*how), Names::new("", 0).entry(cache, key))
        }
    }
}

/// Only the sender's token has more than one spelling, so no other text is taken for a notice.
fn check_heard(message: &[u8]) {
    // A key packs into five times its text at most, in a vector that doubles and is then copied.
    let Some(notice) = within(64 + 16 * message.len(), || parse_notice(message)) else { return };
    let spelled = spell_notice(&notice);
    let after_token = spelled.splitn(3, ' ').last().unwrap();
    assert_eq!(message.splitn(3, |byte| *byte == b' ').last().unwrap(), after_token.as_bytes());
    assert!(message.starts_with(b"c1 "));
    assert_eq!(parse_notice(spelled.as_bytes()), Some(notice));
}

fn check_written_notice(input: &[u8]) {
    let printable = input.iter().filter(|byte| (b' '..=b'~').contains(byte));
    let text: String = printable.copied().map(char::from).collect();
    let choice = xxh3_64_with_seed(input, 0) as usize;
    let (cache, key) = text.split_at(choice % (text.len() + 1));
    let (cache, key) = (cache.replace(':', "%3A"), Key::from_text(key));
    let token = Token(number(input, 1));
    let evicted = [Subject::Key(key.clone()), Subject::Tag(key.clone()), Subject::All]
        .map(|subject| Notice::Evicted { origin: token, eviction: Eviction::new(&cache, subject) });
    let ended = Notice::Ended {
        lease: token,
        ending: [Ending::Stored, Ending::Discarded, Ending::Failed, Ending::Lost][choice % 4],
        address: Address { cache: cache.into(), key },
    };
    for notice in evicted.into_iter().chain([ended]) {
        assert_eq!(parse_notice(spell_notice(&notice).as_bytes()), Some(notice));
    }
}
