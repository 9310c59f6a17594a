//! Reads settings as people and environments give them: any scalar as text, and keys in any case.

use crate::config::{Jitter, Span};
use crate::value::Encoding;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use std::fmt;
use std::time::Duration;

mod spelling {
    cache_macros::spelling!();
}

/// A settings tree, as any self-describing format gives it.
pub(super) enum Node {
    Unset,
    Text(String),
    List(Vec<Self>),
    Table(Vec<(String, Self)>),
}

struct NodeVisitor;

macro_rules! as_text {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, value: $scalar) -> Result<Node, E> {
            Ok(Node::Text(value.to_string().trim().into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cache settings")
    }

    as_text!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Unset)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Unset)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Node, D::Error> {
        Node::deserialize(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Table)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

/// What is wrong, and the keys that lead to it, innermost first.
pub(super) struct Mistake {
    problem: String,
    path: Vec<String>,
}

impl<T: Into<String>> From<T> for Mistake {
    fn from(problem: T) -> Self {
        Self { problem: problem.into(), path: Vec::new() }
    }
}

impl Mistake {
    pub(super) fn under(mut self, key: &str) -> Self {
        self.path.push(key.into());
        self
    }

    pub(super) fn into_error<E: de::Error>(mut self) -> E {
        self.path.reverse();
        match self.path.as_slice() {
            [] => E::custom(self.problem),
            path => E::custom(format_args!("`{}`: {}", path.join("."), self.problem)),
        }
    }
}

pub(super) fn normal(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

pub(super) trait Setting: Sized {
    fn read(node: Node) -> Result<Self, Mistake>;
}

impl Node {
    pub(super) fn entries(self) -> Result<Vec<(String, Self)>, Mistake> {
        match self {
            Self::Table(entries) => Ok(entries),
            Self::Unset => Ok(Vec::new()),
            _ => Err("this is a section: give it keys of its own".into()),
        }
    }

    /// Passes each entry that has a value to `read`, under its key as it stands in `known`.
    pub(super) fn each(
        self,
        known: &[&str],
        mut read: impl FnMut(&str, Self) -> Result<(), Mistake>,
    ) -> Result<(), Mistake> {
        let mut seen = Vec::new();
        for (typed, node) in self.entries()? {
            let key = normal(&typed);
            let result = if !known.contains(&key.as_str()) {
                Err(unknown(&key, known))
            } else if seen.contains(&key) {
                Err("it is given twice, in two spellings: use one, in the file and the environment alike".into())
            } else if matches!(node, Self::Unset) {
                Ok(())
            } else {
                read(&key, node)
            };
            result.map_err(|mistake| mistake.under(&typed))?;
            seen.push(key);
        }
        Ok(())
    }
}

fn unknown(key: &str, known: &[&str]) -> Mistake {
    let distance = |known: &&str| strsim::damerau_levenshtein(key, known);
    match known.iter().copied().min_by_key(distance).filter(|meant| distance(meant) <= 2) {
        Some(meant) => format!("unknown setting: did you mean `{meant}`?").into(),
        None => format!("unknown setting: the ones here are {}", known.join(", ")).into(),
    }
}

/// Reads each named field of `$target` from the table `$node`.
macro_rules! fields {
    ($node:expr => $target:ident { $($field:ident),* }) => {
        $node.each(&[$(stringify!($field)),*], |key, node| {
            $(if key == stringify!($field) {
                $target.$field = Setting::read(node)?;
                return Ok(());
            })*
            Ok(())
        })
    };
}
pub(super) use fields;

impl Setting for String {
    fn read(node: Node) -> Result<Self, Mistake> {
        match node {
            Node::Text(text) => Ok(text),
            _ => Err("this takes one value, not a list or a section".into()),
        }
    }
}

impl<T: Setting> Setting for Option<T> {
    fn read(node: Node) -> Result<Self, Mistake> {
        T::read(node).map(Some)
    }
}

/// A list, or one text with commas, as an environment variable gives it.
impl Setting for Vec<String> {
    fn read(node: Node) -> Result<Self, Mistake> {
        match node {
            Node::List(items) => items.into_iter().map(String::read).collect(),
            other => Ok(String::read(other)?.split(',').map(|item| item.trim().into()).collect()),
        }
    }
}

macro_rules! from_text {
    ($($type:ty: |$text:ident| $parse:expr;)*) => {$(
        impl Setting for $type {
            fn read(node: Node) -> Result<Self, Mistake> {
                let $text = String::read(node)?;
                $parse.map_err(Mistake::from)
            }
        }
    )*};
}

fn whole<N: std::str::FromStr>(text: &str) -> Result<N, String> {
    text.replace('_', "").parse().map_err(|_| {
        format!("{text:?} is not a whole number in range: write digits alone, as in 100000")
    })
}

from_text! {
    u32: |text| whole(&text);
    u64: |text| whole(&text);
    Duration: |text| spelling::duration(&text);
    Span: |text| if spelling::is_never(&text) { Ok(Span::Forever) } else { spelling::duration(&text).map(Span::For) };
    Jitter: |text| spelling::jitter(&text).map(|jitter| match jitter {
        spelling::Jitter::Fraction(part, whole) => Jitter::Fraction(part / whole),
        spelling::Jitter::Upto(most) => Jitter::Upto(most),
    });
    bool: |text| match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is not a switch: write true or false")),
    };
    f64: |text| match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    }.map_err(|_| format!("{text:?} is not a number: write one such as 0.8, or \"80%\""));
    Encoding: |text| match text.to_lowercase().as_str() {
        "json" => Ok(Encoding::Json),
        "msgpack" | "messagepack" => Ok(Encoding::MessagePack),
        _ => Err(format!("{text:?} is not an encoding: write \"json\" or \"msgpack\"")),
    };
}
