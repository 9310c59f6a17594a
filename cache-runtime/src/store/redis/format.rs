//! Version 1 of what we keep in Redis: key names, the entry header and broadcast messages.
//! `docs/formats.md` describes it, and `record.lua` reads and writes the same header.

use crate::clock::Timestamp;
use crate::key::Key;
use crate::store::{
    Address, Content, Ending, Entry, Eviction, Lease, Life, Payload, Purpose, Record, Snapshot,
    Stamp, Subject, Token,
};
use std::io::Write;

/// `record.lua` has the same limit.
const LONGEST_HEADER: usize = 160;

const PURPOSES: [(Purpose, &str); 3] =
    [(Purpose::Load, "load"), (Purpose::Put, "put"), (Purpose::Pause, "pause")];
const ENDINGS: [(Ending, &str); 4] = [
    (Ending::Stored, "stored"),
    (Ending::Discarded, "discarded"),
    (Ending::Failed, "failed"),
    (Ending::Lost, "lost"),
];

fn word_for<T: PartialEq>(words: &[(T, &'static str)], meaning: &T) -> &'static str {
    words.iter().find(|(known, _)| known == meaning).map_or("", |(_, word)| word)
}

fn meaning_of<T: Copy>(words: &[(T, &str)], word: &str) -> Option<T> {
    words.iter().find(|(_, known)| *known == word).map(|(meaning, _)| *meaning)
}

pub(super) fn purpose(purpose: Purpose) -> &'static str {
    word_for(&PURPOSES, &purpose)
}

pub(super) fn ending(ending: Ending) -> &'static str {
    word_for(&ENDINGS, &ending)
}

/// The names of one manager's keys and channel. A `#` never starts an encoded key or a cache's name.
pub(super) struct Names {
    /// Empty, or the prefix and a colon.
    pub(super) prefix: String,
    pub(super) channel: String,
}

impl Names {
    pub(super) fn new(prefix: &str, database: i64) -> Self {
        let prefix = if prefix.is_empty() { String::new() } else { format!("{prefix}:") };
        // Channels ignore the database number, so it is spelled out.
        Self { channel: format!("{prefix}#cache-events:{database}"), prefix }
    }

    pub(super) fn entry(&self, cache: &str, key: &Key) -> String {
        let mut name = Vec::new();
        self.write_entry(&mut name, &Address { cache: cache.into(), key: key.clone() });
        String::from_utf8(name).expect("names are text")
    }

    pub(super) fn write_entry(&self, out: &mut impl Write, address: &Address) {
        let mut write = |part: &[u8]| _ = out.write_all(part);
        [&self.prefix, address.cache(), "::"].map(str::as_bytes).into_iter().for_each(&mut write);
        address.key.borrowed().spell(write);
    }

    pub(super) fn stamp(&self, cache: &str, stamp: Stamp) -> String {
        let suffix = match stamp {
            Stamp::Entries => "::#stamp",
            Stamp::Writes => "::#writes",
        };
        [&self.prefix, cache, suffix].concat()
    }

    pub(super) fn tag(&self, cache: &str, tag: &Key) -> String {
        format!("{}{cache}::#tag:{tag}", self.prefix)
    }

    /// What an eviction deletes.
    pub(super) fn of(&self, cache: &str, subject: &Subject) -> String {
        match subject {
            Subject::Key(key) => self.entry(cache, key),
            Subject::Tag(tag) => self.tag(cache, tag),
            Subject::All => self.stamp(cache, Stamp::Entries),
        }
    }

    /// Never written. It picks the shard whose time a cluster keeps, and tests the user's key pattern.
    pub(super) fn probe(&self, number: u64) -> String {
        format!("{}#probe:{number}", self.prefix)
    }

    pub(super) fn filter(&self, cache: &str) -> String {
        [&self.prefix, cache, "::#bloom"].concat()
    }

    pub(super) fn copy(&self, address: &Address, number: u32) -> String {
        format!("{}{}::#copy:{number}:{}", self.prefix, address.cache, address.key)
    }

    pub(super) fn window(&self, limiter: &str, permits: u32, per_millis: u64, key: &Key) -> String {
        format!("{}{limiter}::#rate:{permits}/{per_millis}:{key}", self.prefix)
    }

    /// A `SCAN` pattern for a cache's records, in which the prefix and the name stay text.
    pub(super) fn entries_pattern(&self, cache: &str) -> String {
        let escaped = self.prefix.chars().chain(cache.chars()).flat_map(|letter| {
            ['\\', letter].into_iter().skip(usize::from(!letter.is_ascii_punctuation()))
        });
        escaped.chain("::[^#]*".chars()).collect()
    }
}

pub(super) fn token(token: Token) -> String {
    hex(token.0).as_str().to_owned()
}

fn hex(number: u64) -> const_hex::Buffer<8> {
    const_hex::Buffer::new().const_format(&number.to_be_bytes())
}

pub(super) fn parse_token(text: impl AsRef<[u8]>) -> Option<Token> {
    let mut bytes = [0; 8];
    const_hex::decode_to_slice(text, &mut bytes).ok()?;
    Some(Token(u64::from_be_bytes(bytes)))
}

/// The header's start, which a record keeps for as long as it exists.
pub(super) fn identity(stamp: Token, format: u64) -> String {
    [&stamped(stamp), " ", hex(format).as_str()].concat()
}

pub(super) fn stamped(stamp: Token) -> String {
    ["c1 ", hex(stamp.0).as_str()].concat()
}

pub(super) fn life(life: Option<Life>) -> String {
    fn spell(moment: Timestamp, digits: &mut itoa::Buffer) -> &str {
        if moment == Timestamp::NEVER { "never" } else { digits.format(moment.0) }
    }
    let (life, [one, other]) =
        (life.unwrap_or(Life::until(Timestamp(0))), &mut <[_; 2]>::default());
    [spell(life.fresh_until, one), " ", spell(life.expires_at, other)].concat()
}

fn parse_moment(text: &[u8]) -> Option<Timestamp> {
    let add = |sum: u64, digit: &u8| {
        digit.is_ascii_digit().then(|| sum.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')))
    };
    if text == b"never" {
        Some(Timestamp::NEVER)
    } else {
        text.iter().try_fold(0, add).filter(|_| (1..=18).contains(&text.len())).map(Timestamp)
    }
}

/// Reads a stored string. Whatever is not a record keeps its revision, so that it can be replaced.
pub(super) fn snapshot(stored: Option<Vec<u8>>, stamp: Option<Token>) -> Snapshot {
    let stored = stored.unwrap_or_default();
    let start = &stored[..stored.len().min(LONGEST_HEADER)];
    let end = memchr::memchr(b'\n', start);
    let revision = start[..end.unwrap_or(start.len())].to_vec();
    Snapshot {
        record: end.and_then(|_| parse_record(&revision, stored)),
        revision,
        stamp,
        tags: Vec::new(),
    }
}

fn parse_record(header: &[u8], stored: Vec<u8>) -> Option<Record> {
    let (stamp, rest) = header.strip_prefix(b"c1 ")?.split_at_checked(16)?;
    let (format, rest) = rest.strip_prefix(b" ")?.split_at_checked(16)?;
    let mut words = rest.strip_prefix(b" ")?.split(|byte| *byte == b' ');
    let life = Life {
        fresh_until: parse_moment(words.next()?)?,
        expires_at: parse_moment(words.next()?)?,
    };
    let lease = match words.next() {
        None => None,
        Some(token) => Some(parse_lease(token, words)?),
    };
    let payload = Payload(Content::Bytes { buffer: stored, start: header.len() + 1 });
    let entry = (life.expires_at != Timestamp(0)).then_some(Entry { life, payload });
    Some(Record { stamp: parse_token(stamp)?, format: parse_token(format)?.0, entry, lease })
}

/// Takes only what `record.lua` would find under the same token, since it must watch and end it.
fn parse_lease<'a>(token: &[u8], mut words: impl Iterator<Item = &'a [u8]>) -> Option<Lease> {
    let (purpose, until) = (words.next()?, words.next()?);
    let lease = Lease {
        token: parse_token(token)?,
        purpose: meaning_of(&PURPOSES, str::from_utf8(purpose).ok()?)?,
        until: parse_moment(until.strip_suffix(b"*").unwrap_or(until))?,
    };
    let is_as_minted = token.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    (is_as_minted && lease.until != Timestamp::NEVER && words.next().is_none()).then_some(lease)
}

/// A message on the channel.
#[derive(Debug, PartialEq)]
pub(super) enum Notice {
    /// `origin` identifies the sender, which ignores its own.
    Evicted { origin: Token, eviction: Eviction },
    /// Sent by the scripts, and only for a lease that someone watches.
    Ended { lease: Token, ending: Ending, address: Address },
}

pub(super) fn eviction_notice(origin: Token, Eviction { cache, subject, .. }: &Eviction) -> String {
    let origin = token(origin);
    match subject {
        Subject::Key(key) => format!("c1 {origin} evict {cache}::{key}"),
        Subject::Tag(tag) => format!("c1 {origin} untag {cache}::{tag}"),
        Subject::All => format!("c1 {origin} clear {cache}"),
    }
}

pub(super) fn parse_notice(message: &[u8]) -> Option<Notice> {
    let mut words = str::from_utf8(message).ok()?.strip_prefix("c1 ")?.splitn(3, ' ');
    let (token, verb, subject) = (parse_token(words.next()?)?, words.next()?, words.next()?);
    if verb == "clear" {
        return Some(Notice::Evicted {
            origin: token,
            eviction: Eviction::new(subject, Subject::All),
        });
    }
    let (cache, key) = subject.split_once("::")?;
    let key = Key::from_text(key);
    Some(match verb {
        "evict" => {
            Notice::Evicted { origin: token, eviction: Eviction::new(cache, Subject::Key(key)) }
        }
        "untag" => {
            Notice::Evicted { origin: token, eviction: Eviction::new(cache, Subject::Tag(key)) }
        }
        verb => Notice::Ended {
            lease: token,
            ending: meaning_of(&ENDINGS, verb)?,
            address: Address { cache: cache.into(), key },
        },
    })
}

#[cfg(test)]
mod tests;
