use super::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sha2::Digest;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use uuid::Uuid;

const ID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

fn encode<K: Serialize + ?Sized>(key: &K) -> (String, u64) {
    let mut buffer = KeyBuffer::new();
    let encoded = buffer.encode(key).unwrap();
    let (packed, text) = (encoded.key.to_key(), encoded.key.to_key().to_string());
    // Other processes know a key only by its spelling.
    assert!(Key::from_text(&text) == packed, "{text}");
    (text, encoded.kind)
}

fn text<K: Serialize + ?Sized>(key: &K) -> String {
    encode(key).0
}

#[derive(Serialize, Clone, PartialEq, Debug)]
enum Tree {
    Leaf,
    Number(i64),
    Text(String),
    Maybe(Option<Option<String>>),
    Pair(String, String),
    List(Vec<String>),
    Named {
        left: Box<Tree>,
        right: Vec<Tree>,
    },
    Map(BTreeMap<String, String>),
    Id(Option<Uuid>, u64),
    #[serde(rename = "7")]
    Seven(u8),
}

#[test]
fn spellings_are_pinned() {
    #[derive(Serialize)]
    struct Page {
        size: u8,
        after: Option<u8>,
    }
    assert_eq!(text(&42_u8), "42");
    assert_eq!(text(&-7), "-7");
    assert_eq!(text(&u128::MAX), u128::MAX.to_string());
    assert_eq!(text("user:a b"), "user:a b");
    assert_eq!(text("{é},#\n"), "%7B%C3%A9%7D%2C%23%0A");
    assert_eq!(text(""), "\"\"");
    assert_eq!(text(&()), "()");
    assert_eq!(text(&("acme", 42, true, 1.5)), "(acme,42,true,1.5)");
    assert_eq!(text(&[None, Some(None), Some(Some(1))]), "(~,~~,1)");
    assert_eq!(text(&Page { size: 9, after: None }), "(size=9,after=~)");
    assert_eq!(text(&[Tree::Leaf, Tree::Number(1)]), "(Leaf,Number(1))");
    assert_eq!(text(&BTreeMap::from([(2, "b"), (10, "a")])), "(10=a,2=b)");
}

#[test]
fn kinds_are_pinned() {
    assert_eq!(encode(&42).1, 0x9e37_79b9_7f4a_7c15);
    assert_eq!(encode("42").1, 0x3c6e_f372_fe94_f82a);
    assert_eq!(encode(&("acme", Tree::Number(1))).1, 10_003_326_570_933_344_754);
}

#[test]
fn widths_borrows_and_containers_do_not_matter() {
    assert_eq!(encode(&7_u8), encode(&7_i128));
    assert_eq!(encode(&7_u64), encode(&&Some(7_u32)));
    assert_eq!(encode("tea"), encode(&String::from("tea")));
    assert_eq!(encode(&[1, 2]), encode(&vec![1, 2]));
}

#[test]
fn one_spelling_of_two_types_is_one_key_of_two_kinds() {
    #[derive(Serialize)]
    struct UserId(u64);
    let mut buffers = [KeyBuffer::new(), KeyBuffer::new(), KeyBuffer::new()];
    let [number, word, newtype] = &mut buffers;
    let number = number.encode(&42).unwrap();
    for other in [word.encode("42").unwrap(), newtype.encode(&UserId(42)).unwrap()] {
        assert!(number.key == other.key);
        assert_ne!(number.kind, other.kind);
    }
    for not_the_number in ["042", "+42", "42 ", "18446744073709551658"] {
        assert_eq!(text(not_the_number), not_the_number);
    }
}

#[test]
fn a_uuid_is_the_key_of_its_text() {
    let id = Uuid::parse_str(ID).unwrap();
    assert_eq!(encode(&id), encode(ID));
    assert_eq!(encode(&(&id, Some(id), [1_u8; 2])), encode(&(ID, Some(ID), [1_u8; 2])));
    assert_eq!(text(&id), ID);
    let others = [ID.to_uppercase(), ID.replacen('-', "_", 1), ID.replacen("67", "0x", 1)];
    for other in others.into_iter().chain([ID.replace("-b", "b-"), ID.replace('c', "g")]) {
        assert_eq!(text(&other), other);
    }
}

#[test]
fn types_with_a_compact_form_keep_their_text() {
    let address = |scope| std::net::SocketAddrV6::new(1.into(), 80, 0, scope);
    assert_eq!(text(&(Uuid::nil(), address(3))), format!("({},[::1%253]:80)", Uuid::nil()));
}

#[test]
fn the_limit_is_on_the_spelling_however_it_packs() {
    for len in 0..300 {
        let (padding, id) = ("a".repeat(len), Uuid::max());
        let spelled = format!("({padding},{id},{},1)", u64::MAX);
        let key = text(&(&padding, id, u64::MAX, 1));
        assert_eq!(key == spelled, (1..).contains(&len) && spelled.len() <= 256, "{len}");
        assert!(key.len() <= 256);
        for piece in [",", "é", " "] {
            assert!(text(&piece.repeat(len)).len() <= 256);
        }
        assert!(text(&vec![1; len]).len() <= 256 && text(&vec![id; len]).len() <= 256);
    }
}

#[test]
fn the_order_in_which_batches_lease_is_pinned() {
    let long = "a".repeat(24);
    let keys = ["a", "b", "(a,9)", "(a,10)", "9", "10", ID, &long].map(Key::from_text);
    assert!(keys.is_sorted());
}

#[test]
fn a_key_is_serialized_once() {
    struct Drained(std::cell::Cell<BTreeSet<u64>>);
    impl Serialize for Drained {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0.take().serialize(serializer)
        }
    }
    let set = || BTreeSet::from_iter(0..500);
    assert_eq!(encode(&Drained(set().into())), encode(&set()));
}

#[test]
fn any_text_displays_as_itself() {
    let mut rng = StdRng::seed_from_u64(11);
    let pieces = [
        "0",
        "1",
        "9223372036854775808",
        ID,
        "(",
        ")",
        ",",
        "=",
        "-",
        "é",
        "\0",
        "a",
        "%",
        "%2C",
        "%2c",
        "%41",
        "%C3",
        "%FE",
        "~",
    ];
    for _ in 0..20_000 {
        let count = rng.random_range(0..30);
        let text: String = (0..count).map(|_| pieces[rng.random_range(0..pieces.len())]).collect();
        assert_eq!(Key::from_text(&text).to_string(), text);
    }
}

#[test]
fn hash_collections_give_one_key_in_any_order() {
    #[derive(Serialize)]
    struct Flat {
        #[serde(flatten)]
        rest: HashMap<String, HashSet<Option<u8>>>,
    }
    let set = || (0..20).map(Some).chain([None]);
    let flat = || Flat { rest: (0..9).map(|n| (n.to_string(), set().collect())).collect() };
    assert_eq!(encode(&flat()), encode(&flat()));
    assert_eq!(encode(&HashSet::<_>::from_iter(set())), encode(&BTreeSet::from_iter(set())));
    assert_ne!(text(&vec![1, 2]), text(&vec![2, 1]));
}

#[test]
fn long_keys_end_in_a_hash() {
    assert_eq!(text(&"a".repeat(256)), "a".repeat(256));
    let digest = "e8d95cc2b4bc198c54b40bd214df958afb65f5e73d2c2eafe0593cf5c635c1f0";
    assert_eq!(text(&"a".repeat(257)), format!("{}#{digest}", "a".repeat(191)));
    let spelled = format!("({})", ["1"; 999].join(","));
    let digest =
        const_hex::Buffer::<32>::new().const_format(&sha2::Sha256::digest(&spelled).into());
    assert_eq!(text(&vec![1; 999]), format!("{}#{}", &spelled[..191], digest.as_str()));
    assert_ne!(text(&("a".repeat(999), 1)), text(&("a".repeat(999), 2)));
}

fn random_tree(rng: &mut StdRng, depth: u8) -> Tree {
    let word = |rng: &mut StdRng| -> String {
        let pieces = [
            "a",
            "1",
            ",",
            "(",
            ")",
            "=",
            "~",
            "\"",
            "%",
            "%2C",
            "é",
            "Leaf",
            "0",
            "18446744073709551615",
            ID,
        ];
        (0..rng.random_range(0..3)).map(|_| pieces[rng.random_range(0..pieces.len())]).collect()
    };
    let count = rng.random_range(0..3);
    match rng.random_range(0..if depth == 0 { 9 } else { 12 }) {
        0 => Tree::Leaf,
        1 => Tree::Number(rng.random_range(-2..3)),
        2 => Tree::Text(word(rng)),
        3 => Tree::Maybe((count > 0).then(|| (count > 1).then(|| word(rng)))),
        4 => Tree::Pair(word(rng), word(rng)),
        5 => Tree::List((0..count).map(|_| word(rng)).collect()),
        6 => Tree::Map((0..count).map(|_| (word(rng), word(rng))).collect()),
        7 => Tree::Id(
            (count > 0).then(|| Uuid::from_u128(u128::MAX << rng.random_range(0..128))),
            u64::MAX >> rng.random_range(0..64),
        ),
        8 => Tree::Seven(count),
        _ => Tree::Named {
            left: Box::new(random_tree(rng, depth - 1)),
            right: (0..count).map(|_| random_tree(rng, depth - 1)).collect(),
        },
    }
}

#[test]
fn different_keys_never_share_a_spelling() {
    let mut rng = StdRng::seed_from_u64(7);
    let mut seen = HashMap::new();
    for _ in 0..50_000 {
        let tree = random_tree(&mut rng, 2);
        assert_eq!(*seen.entry(text(&tree)).or_insert_with(|| tree.clone()), tree);
    }
    assert!(seen.len() > 10_000);
}

#[test]
fn the_quick_check_passes_nothing_that_needs_escaping() {
    for byte in (0..=u8::MAX).filter(|byte| packer::is_surely_plain(*byte)) {
        assert_eq!(
            percent_encoding::percent_encode(&[byte], RESERVED).to_string().as_bytes(),
            [byte]
        );
    }
}
