//! Lists a cache's flights, so that the callers of one lease find each other.

use super::flight::{Duty, Flight};
use crate::access::{Slot, Tier};
use crate::namespace::Namespace;
use crate::share::Share;
use crate::store::Token;
use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

const STRIPES: usize = 8;

/// Found by token, so a caller can only join a load whose lease its own read saw. After an
/// eviction no read sees the old token, and so none joins a load that began before it.
#[derive(Default)]
pub(crate) struct Flights([CachePadded<Mutex<Listings>>; STRIPES]);

type Listings = HashMap<(Tier, Token), Listing>;

enum Listing {
    /// The lease is held in this process. Most loads have no waiter, so the flight and its holder's
    /// duty are made by the first.
    Led(Option<Duty>),
    Open(Weak<Flight>),
}

impl Flights {
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|stripe| stripe.lock().len()).sum()
    }

    /// A flight or a duty must not be dropped under this lock, which that takes.
    fn lock(&self, token: Token) -> MutexGuard<'_, Listings> {
        self.0[token.0 as usize % STRIPES].lock()
    }
}

impl Flight {
    pub(super) fn of(slot: &Slot, token: Token) -> Arc<Self> {
        let new = || Self::new(slot, token);
        let mut listings = slot.cache.flights.lock(token);
        match listings.entry((slot.tier, token)).or_insert(Listing::Open(Weak::new())) {
            Listing::Led(duty) => duty.get_or_insert_with(|| new().holders_duty()).flight.clone(),
            Listing::Open(listed) => listed.upgrade().unwrap_or_else(|| {
                let flight = new();
                *listed = Arc::downgrade(&flight);
                flight
            }),
        }
    }

    pub(super) fn unlist(&self) {
        let (mut listings, id) =
            (self.slot.cache.flights.lock(self.token), (self.slot.tier, self.token));
        let listed = match listings.get(&id) {
            Some(Listing::Led(Some(duty))) => Arc::as_ptr(&duty.flight),
            Some(Listing::Open(flight)) => flight.as_ptr(),
            Some(Listing::Led(None)) | None => return,
        };
        let unlisted = std::ptr::eq(listed, self).then(|| listings.remove(&id));
        drop((listings, unlisted));
    }
}

/// Lets this process's callers wait on a lease that is held here.
pub(super) struct Lead(Option<(Share<Namespace>, Tier, Token)>);

impl Lead {
    pub(super) const NONE: Self = Self(None);

    pub(super) fn begin(slot: &Slot, token: Token) -> Self {
        let mut listings = slot.cache.flights.lock(token);
        let listing = listings.entry((slot.tier, token)).or_insert(Listing::Led(None));
        // Its first waiter saw the lease before its holder did.
        if let Listing::Open(flight) = listing {
            *listing = Listing::Led(flight.upgrade().map(Flight::holders_duty));
        }
        Self(Some((slot.cache.clone(), slot.tier, token)))
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.is_some()
    }

    /// Gives the duty to those who wait, if there are any. Later ones watch the store.
    #[inline]
    pub(super) fn close(&mut self) -> Option<Duty> {
        self.0.take().and_then(|(cache, tier, token)| Self::unlist(&cache, tier, token))
    }

    fn unlist(cache: &Namespace, tier: Tier, token: Token) -> Option<Duty> {
        let mut listings = cache.flights.lock(token);
        let Entry::Occupied(mut listing) = listings.entry((tier, token)) else { return None };
        let Listing::Led(duty) = listing.get_mut() else { return None };
        let duty = duty.take();
        match &duty {
            Some(duty) => listing.insert(Listing::Open(Arc::downgrade(&duty.flight))),
            None => listing.remove(),
        };
        duty
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.close();
    }
}
