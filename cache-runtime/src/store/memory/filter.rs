//! A cache's Bloom filter, when there is no Redis.

use super::Memory;
use crate::bloom::{Answers, Bits, Filters, Finish, Probe, Size};
use crate::store::{StoreFuture, Subject, Token, ready};
use parking_lot::{Mutex, MutexGuard};

#[derive(Default)]
pub(super) struct Filter {
    live: Option<(Token, Bits, Finish)>,
    next: Option<(Token, Bits)>,
}

impl Filter {
    fn hear(&mut self, subject: &Subject) {
        match subject {
            Subject::Key(key) => {
                if let Some((_, bits, finish)) = &mut self.live {
                    finish.keys += u64::from(bits.add(Probe::of(key.borrowed())));
                }
                if let Some((_, bits)) = &mut self.next {
                    bits.add(Probe::of(key.borrowed()));
                }
            }
            Subject::Tag(_) | Subject::All => *self = Self::default(),
        }
    }

    /// Whether a rebuild that shared this successor has finished first.
    fn is_live(&self, token: Token) -> bool {
        self.live.as_ref().is_some_and(|(live, ..)| *live == token)
    }
}

impl Memory {
    /// Tells the filter of a write, and removes nothing.
    pub(crate) fn announce(&self, subject: &Subject) {
        if let Some(filter) = self.filter.get() {
            filter.lock().hear(subject);
        }
    }

    fn filter(&self) -> MutexGuard<'_, Filter> {
        self.filter.get_or_init(Mutex::default).lock()
    }
}

impl Filters for Memory {
    fn check<'a>(&'a self, _: &'a str, probes: &'a [Probe]) -> StoreFuture<'a, Option<Answers>> {
        let filter = self.filter();
        let armed =
            filter.live.as_ref().filter(|(.., finish)| self.clock.now() < finish.armed_until);
        ready(armed.map(|(_, bits, finish)| Answers {
            maybe: probes.iter().map(|probe| bits.contains(*probe)).collect(),
            is_overfull: finish.keys > finish.expected_keys,
        }))
    }

    fn begin<'a>(&'a self, _: &'a str, size: Size) -> StoreFuture<'a, Token> {
        let token = self.mint();
        ready(self.filter().next.get_or_insert_with(|| (token, Bits::new(size))).0)
    }

    fn merge<'a>(
        &'a self,
        _: &'a str,
        token: Token,
        offset: usize,
        bytes: &'a [u8],
    ) -> StoreFuture<'a, bool> {
        let mut filter = self.filter();
        let Some((_, bits)) = filter.next.as_mut().filter(|(next, _)| *next == token) else {
            return ready(filter.is_live(token));
        };
        bits.bytes[offset..].iter_mut().zip(bytes).for_each(|(own, byte)| *own |= byte);
        ready(true)
    }

    fn finish<'a>(&'a self, _: &'a str, token: Token, finish: Finish) -> StoreFuture<'a, bool> {
        let mut filter = self.filter();
        if let Some((_, bits)) = filter.next.take_if(|(next, _)| *next == token) {
            filter.live = Some((token, bits, finish));
        }
        ready(filter.is_live(token))
    }
}
