use super::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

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
fn damaged_records_never_panic_and_stay_replaceable() {
    let mut rng = StdRng::seed_from_u64(3);
    for round in 0..20_000 {
        let mut stored = [ENTRY, LEASE][round % 2].to_vec();
        stored.truncate(rng.random_range(1..=stored.len() + 40));
        let position = rng.random_range(0..stored.len());
        stored[position] = rng.random();
        let snapshot = snapshot(Some(stored.clone()), None);
        assert!(stored.starts_with(&snapshot.revision) && !snapshot.revision.contains(&b'\n'));
        assert!(snapshot.record.is_none() || stored.starts_with(b"c1"));
    }
}
