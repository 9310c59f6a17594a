//! The stamps of a cache's tags. They are the entries of a second, inner memory, so that they are
//! read without a lock, bounded and swept in the same way. A missing one is a miss.

use super::Memory;
use crate::clock::Timestamp;
use crate::key::{Encoded, Key};
use crate::store::{Content, Entry, Life, Payload, Token};
use crate::value::{self, Codec};
use std::sync::Arc;

const TAGS_PER_ENTRY: u64 = 4;

impl Memory {
    pub(super) fn tags(&self) -> &Arc<Self> {
        let capacity = self.capacity.saturating_mul(TAGS_PER_ENTRY);
        self.tags.get_or_init(|| Self::new(capacity, None, self.clock.clone()))
    }

    pub(crate) fn find_tag(&self, tag: &Key) -> Option<Token> {
        self.tags.get()?.fresh(Encoded { key: tag.borrowed(), kind: 0 }, 0, |stamp| stamp.copied())
    }

    /// [`Store::tag_stamp`](crate::store::Store::tag_stamp), for callers that cannot await.
    pub(crate) fn keep_tag(&self, tag: &Key, keep_until: Timestamp) -> Token {
        let tags = self.tags();
        let state = &mut *tags.state.lock();
        let known = self.find_tag(tag);
        let stamp = known.unwrap_or_else(|| Token(rand::random()));
        if known.is_none() || tags.tables.find(tag, |meta| meta.life.expires_at) < Some(keep_until)
        {
            let value_type = Codec::<Token>::local().erased;
            let payload = Payload(Content::Object(value_type, Some(Arc::new(stamp))));
            let entry = Entry { life: Life::until(keep_until), payload };
            tags.insert(state, tag, value::format(value_type.digest(), 0, 0), entry, Some(1));
        }
        stamp
    }
}
