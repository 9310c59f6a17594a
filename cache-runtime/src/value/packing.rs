//! A value's bytes on Redis. Plain JSON stands alone; anything else follows a line that names it.

use super::{Object, Wire};

/// How values are written to Redis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// Readable in `redis-cli`.
    #[default]
    Json,
    /// Smaller, and as self-describing. Needs the `msgpack` feature.
    MessagePack,
}

impl Encoding {
    fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::MessagePack => "msgpack",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Packing {
    pub(crate) encoding: Encoding,
    #[cfg_attr(not(feature = "lz4"), expect(dead_code))]
    pub(crate) compress_above: Option<u64>,
    pub(crate) max_size: u64,
}

impl Packing {
    /// `None` if the value is too large, or cannot be carried exactly.
    pub(crate) fn pack(&self, wire: &Wire, value: &Object) -> Option<Vec<u8>> {
        let bytes = (wire.encode)(value, self.encoding)
            .filter(|bytes| bytes.len() as u64 <= self.max_size)?;
        let name = self.encoding.name();
        #[cfg(feature = "lz4")]
        if self.compress_above.is_some_and(|least| bytes.len() as u64 > least) {
            let packed = [
                format!("!{name} lz4 {}\n", bytes.len()).into_bytes(),
                lz4_flex::block::compress(&bytes),
            ]
            .concat();
            if packed.len() < bytes.len() {
                return Some(packed);
            }
        }
        Some(if self.encoding == Encoding::Json {
            bytes
        } else {
            [b"!", name.as_bytes(), b"\n", &bytes].concat()
        })
    }

    /// Reads any packing that this build has the feature for, whatever it writes itself.
    pub(crate) fn unpack(&self, wire: &Wire, packed: &[u8]) -> Option<Object> {
        let decode = |bytes: &[u8], encoding| {
            (bytes.len() as u64 <= self.max_size).then(|| (wire.decode)(bytes, encoding))?
        };
        let Some(named) = packed.strip_prefix(b"!") else { return decode(packed, Encoding::Json) };
        let end = named.iter().take(40).position(|byte| *byte == b'\n')?;
        let (mut words, bytes) =
            (str::from_utf8(&named[..end]).ok()?.split(' '), &named[end + 1..]);
        let name = words.next()?;
        let encoding = [Encoding::Json, Encoding::MessagePack]
            .into_iter()
            .find(|known| known.name() == name)?;
        match words.next() {
            None => decode(bytes, encoding),
            #[cfg(feature = "lz4")]
            Some("lz4") => {
                // The size is allocated before it is known to be true. LZ4 gives at most 255 for 1.
                let most = self.max_size.min(255 * bytes.len() as u64);
                let size: usize = words.next()?.parse().ok()?;
                if size as u64 > most || words.next().is_some() {
                    return None;
                }
                let bytes = lz4_flex::block::decompress(bytes, size).ok()?;
                (bytes.len() == size).then(|| decode(&bytes, encoding))?
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cache_fuzz::{Inputs, within};
    use std::sync::Arc;

    /// Values are bytes that no codec reads, so that only the packing can refuse them.
    const BYTES: Wire = Wire {
        encode: |value, _| value.downcast_ref().cloned(),
        decode: |bytes, encoding| Some(Arc::new((encoding, bytes.to_vec()))),
    };
    const LIMIT: u64 = 100;

    fn open(packed: &[u8], max_size: u64) -> Option<(Encoding, Vec<u8>)> {
        let packing = Packing { encoding: Encoding::Json, compress_above: None, max_size };
        packing.unpack(&BYTES, packed).map(|value| value.downcast_ref().cloned().unwrap())
    }

    #[test]
    fn a_false_size_or_an_unknown_word_is_refused_cheaply() {
        for line in ["!json lz4 8000000", "!json lz4 6", "!json lz4 5 sealed"] {
            let packed = format!("{line}\n\x50\"tea\"");
            assert_eq!(within(100, || open(packed.as_bytes(), 8 << 20)), None, "{line}");
        }
    }

    #[test]
    fn the_most_compressible_value_reads_back() {
        check_written(&vec![b'0'; 1 << 20], 1 << 20);
    }

    #[test]
    fn any_packings_hold_what_their_line_says() {
        let examples: [&[u8]; _] = [
            b"\"tea tea tea tea tea tea tea tea tea tea tea tea tea tea tea tea\"",
            b"!msgpack\n\xa3tea",
            b"!json lz4 5\n\x50\"tea\"",
            b"!msgpack lz4 100\n\x1fa\x01\x00\x4b\x50aaaaa",
        ];
        let long = "a".repeat(37);
        let words = ["!", " ", "\n", "0", "9", "+", " x", " lz4", "json", "99999", &long];
        Inputs { examples: &examples, words: &words, rounds: 10_000 }.check(|input| {
            check_stored(input);
            check_written(input, LIMIT);
        });
    }

    fn check_stored(packed: &[u8]) {
        // A byte of LZ4 gives up to 255, of which `BYTES` and `open` each make a copy.
        let opened = within(64 + 3 * 255 * packed.len(), || open(packed, 8 << 20));
        let allowed = opened.clone().filter(|(_, bytes)| bytes.len() as u64 <= LIMIT);
        assert_eq!(open(packed, LIMIT), allowed);
        let Some((encoding, bytes)) = opened else { return };
        if !packed.starts_with(b"!") {
            return assert_eq!((encoding, &*bytes), (Encoding::Json, packed));
        }
        let (line, rest) = packed.split_at(packed.iter().position(|byte| *byte == b'\n').unwrap());
        let words: Vec<_> = str::from_utf8(&line[1..]).unwrap().split(' ').collect();
        assert_eq!(words[0], encoding.name());
        match words[1..] {
            [] => assert_eq!(bytes, rest[1..]),
            ["lz4", size] => assert_eq!(size.parse(), Ok(bytes.len())),
            _ => panic!("a line with unknown words was read"),
        }
    }

    fn check_written(bytes: &[u8], max_size: u64) {
        let (value, size): (Object, _) = (Arc::new(bytes.to_vec()), bytes.len() as u64);
        // No JSON starts with `!`.
        let json = (!bytes.starts_with(b"!")).then_some(Encoding::Json);
        for encoding in json.into_iter().chain([Encoding::MessagePack]) {
            let [plain, compressed] = [None, Some(0)].map(|compress_above| {
                let packing = Packing { encoding, compress_above, max_size };
                let packed = packing.pack(&BYTES, &value);
                assert_eq!(packed.is_some(), size <= max_size);
                let packed = packed?;
                assert_eq!(open(&packed, size), Some((encoding, bytes.to_vec())));
                assert_eq!(size.checked_sub(1).and_then(|less| open(&packed, less)), None);
                Some(packed.len())
            });
            assert!(compressed <= plain);
        }
    }
}
