//! The two kinds of word that are packed as bytes: numbers and UUIDs.

const UUID_TEXT: usize = 36;
/// Where the groups of a UUID's 32 digits begin and end, before hyphens part them.
const UUID_GROUPS: [(usize, usize); 5] = [(0, 8), (8, 12), (12, 16), (16, 20), (20, 32)];

pub(super) fn spell_uuid(uuid: &[u8; 16]) -> [u8; UUID_TEXT] {
    let (digits, mut text) = (const_hex::Buffer::<16>::new().const_format(uuid), [b'-'; UUID_TEXT]);
    for (hyphens, (start, end)) in UUID_GROUPS.into_iter().enumerate() {
        text[start + hyphens..end + hyphens].copy_from_slice(&digits.as_bytes()[start..end]);
    }
    text
}

/// `None` unless `word` is exactly what [`spell_uuid`] gives.
#[inline]
pub(super) fn parse_uuid(word: &[u8]) -> Option<[u8; 16]> {
    let word: &[u8; UUID_TEXT] = word.try_into().ok()?;
    let mut digits = [0; 32];
    for (hyphens, (start, end)) in UUID_GROUPS.into_iter().enumerate() {
        digits[start..end].copy_from_slice(&word[start + hyphens..end + hyphens]);
        word.get(end + hyphens).is_none_or(|next| *next == b'-').then_some(())?;
    }
    let is_lower = digits.iter().fold(true, |all, digit| all & !digit.is_ascii_uppercase());
    const_hex::decode_to_array(digits).ok().filter(|_| is_lower)
}

/// `None` unless `word` is exactly how a `u64` is spelled.
#[inline]
pub(super) fn parse_number(word: &[u8]) -> Option<u64> {
    match word {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] if word.len() <= 20 => str::from_utf8(word).ok()?.parse().ok(),
        _ => None,
    }
}
