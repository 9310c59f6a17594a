//! What Redis offers beyond [`Store`](super::Store).

use super::{Address, Entry, Key, Record, StoreFuture, Token};
use crate::bloom::Filters;
use crate::limit::Rate;
use std::time::Duration;

pub(crate) trait Services: Filters {
    /// Takes a permit, or gives the time until there are new ones.
    fn admit<'a>(
        &'a self,
        limiter: &'a str,
        rate: Rate,
        key: &'a Key,
    ) -> StoreFuture<'a, Result<(), Duration>>;

    /// The shares of its memory and of its connections that were last seen in use.
    fn usage(&self) -> [f64; 2];

    /// The Redis key of a record.
    fn name(&self, address: &Address) -> String;

    fn read_copy<'a>(
        &'a self,
        address: &'a Address,
        number: u32,
    ) -> StoreFuture<'a, Option<Record>>;

    fn write_copy<'a>(
        &'a self,
        address: &'a Address,
        number: u32,
        format: u64,
        entry: Entry,
    ) -> StoreFuture<'a, ()>;

    /// Deletes a cache's records that were not made under `stamp`, and gives their number.
    fn purge<'a>(&'a self, cache: &'a str, stamp: Token) -> StoreFuture<'a, u64>;
}
