//! The in-process hit, which takes no lock and allocates nothing.

use crate::binding::Binding;
use crate::context::Context;
use crate::key::{Encoded, Key};
use crate::stats::Event;
use crate::value;

impl Binding {
    /// Passes a fresh entry's value to `read`, and counts a hit if that accepts it.
    #[inline(always)]
    pub(super) fn hit<T: 'static, R>(
        &self,
        context: &Context,
        mut key: Encoded<'_>,
        tags: &[Key],
        read: impl FnOnce(Option<&T>) -> Option<R>,
    ) -> Option<R> {
        // A near copy may lag, and an enclosing load would make that last.
        let is_allowed = context.reads_normally() && (context.load.is_none() || self.in_process);
        let memory = self.hits.as_ref().filter(|_| is_allowed)?;
        if !tags.is_empty() {
            key.kind ^= value::tag_digest(tags.iter().map(|tag| memory.find_tag(tag)))?;
        }
        memory.fresh(
            key,
            self.policy.version,
            #[inline(always)]
            |value| {
                let output = read(value)?;
                self.cache.counters.count(Event::LocalHit);
                if value.is_none() {
                    self.cache.counters.count(Event::AbsentHit);
                }
                Some(output)
            },
        )
    }
}
