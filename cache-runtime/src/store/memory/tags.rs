//! The stamps of a cache's tags. They are the entries of a second, inner memory, so that they are
//! read without a lock, bounded and swept in the same way. A missing one is a miss.

use super::Memory;
use super::table::Wanted;
use crate::clock::Timestamp;
use crate::key::{Encoded, Key};
use crate::store::{Content, Entry, Life, Payload, Token};
use crate::value::{self, Codec};
use sdd::Guard;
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
        let (tags, epoch) = (self.tags(), &Guard::new());
        let mut locked = tags.lock(tag, epoch);
        let known = self.find_tag(tag);
        let stamp = known.unwrap_or_else(|| Token(rand::random()));
        let kept_until = locked.find(Wanted::Key(tag)).map(|(_, entry)| entry.meta.life.expires_at);
        if known.is_none() || kept_until < Some(keep_until) {
            let value_type = Codec::<Token>::local().erased;
            let payload = Payload(Content::Object(value_type, Some(Arc::new(stamp))));
            let entry = Entry { life: Life::until(keep_until), payload };
            locked.insert(tag, value::format((value_type.digest)(), 0, 0), entry, Some(1));
        }
        stamp
    }
}
