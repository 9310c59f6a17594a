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
                let size: u64 = words.next()?.parse().ok().filter(|size| *size <= self.max_size)?;
                decode(&lz4_flex::block::decompress(bytes, size as usize).ok()?, encoding)
            }
            Some(_) => None,
        }
    }
}
