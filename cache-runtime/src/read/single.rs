//! The read path for one key of one cache: find it, else earn the right to load it, then store it.

use super::flight::{Duty, Flight, Turn};
use crate::access::{Access, Basis, View};
use crate::clock::Timestamp;
use crate::config::CacheConfig;
use crate::context::Context;
use crate::hold::Hold;
use crate::policy::Lifetimes;
use crate::site::Site;
use crate::slot::Tier;
use crate::stats::Event;
use crate::store::{Change, Lease, Life, Purpose};
use crate::value::Answer;
use std::time::Duration;
use tokio::sync::OwnedSemaphorePermit;

/// Waits after which a caller stops going back to the end of the line.
const PATIENT_WAITS: usize = 3;
/// Reads after which a caller gives up on a record that keeps changing, and loads without storing.
const MAX_LOOKS: usize = 16;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One `#[cacheable]`'s part in one call.
pub struct Read {
    pub(super) site: Option<&'static Site>,
    pub(super) access: Access,
    pub(super) hold: Option<Hold>,
    /// Whether the function can return "absent".
    optional: bool,
    lifetimes: Lifetimes,
    may_store: bool,
    seen: Seen,
    defect: Option<Event>,
    duties: Vec<Duty>,
    /// When the value that this call is refreshing became old.
    refreshing: Option<Timestamp>,
    refresh_permit: Option<OwnedSemaphorePermit>,
}

/// A [`View`] with its entry decoded.
#[derive(Default)]
struct Seen {
    now: Timestamp,
    entry: Option<(Life, Answer)>,
    lease: Option<Lease>,
    basis: Basis,
}

pub(super) enum Found {
    Hit(Answer),
    /// This call holds the lease to refresh this old value.
    Refresh(Answer),
    Miss,
}

impl Read {
    /// Applies `unless`: the value is returned and not stored.
    pub fn unless(&mut self, holds: bool) {
        self.may_store &= !holds;
    }

    /// Applies the settings that this call computed.
    pub fn configure(&mut self, computed: &CacheConfig) {
        self.lifetimes = self.lifetimes.with(computed, &self.access.slot.cache.named);
    }

    pub(super) fn new(site: Option<&'static Site>, access: Access, optional: bool) -> Self {
        Self {
            site,
            lifetimes: access.binding.policy.lifetimes,
            may_store: access.binding.may_store,
            access,
            hold: None,
            optional,
            seen: Seen::default(),
            defect: None,
            duties: Vec::new(),
            refreshing: None,
            refresh_permit: None,
        }
    }

    /// Reads the record, from the process's memory if the shared store fails.
    async fn look(&mut self) {
        let View { now, entry, lease, defect, basis } = loop {
            match self.access.look().await {
                Ok(view) => break view,
                Err(_) => self.access.slot.tier = Tier::Memory,
            }
        };
        let decoded = entry.map(|entry| {
            let answer = self.access.decode(entry.payload).ok_or(Event::DecodeFailure)?;
            if self.accepts(&answer) { Ok((entry.life, answer)) } else { Err(Event::Mismatch) }
        });
        let entry = decoded.transpose();
        if let (None, Some(defect)) = (self.defect, defect.or(entry.as_ref().err().copied())) {
            self.defect = Some(defect);
            self.access.slot.count(defect);
        }
        self.seen = Seen { now, entry: entry.ok().flatten(), lease, basis };
    }

    fn accepts(&self, answer: &Answer) -> bool {
        answer
            .as_ref()
            .map_or(self.optional, |value| (**value).type_id() == self.access.value_type.id)
    }

    fn take_fresh(&mut self) -> Option<Answer> {
        let now = self.seen.now;
        self.seen.entry.take_if(|(life, _)| now < life.fresh_until).map(|(_, answer)| answer)
    }

    fn count_hit(&self, answer: &Answer) {
        let slot = &self.access.slot;
        slot.count(if slot.tier == Tier::Memory { Event::LocalHit } else { Event::SharedHit });
        if answer.is_none() {
            slot.count(Event::AbsentHit);
        }
    }

    /// Reads once, and gives the answer if it is fresh.
    pub(super) async fn get(&mut self) -> Option<Answer> {
        self.look().await;
        self.take_fresh().inspect(|answer| self.count_hit(answer))
    }

    /// Reads once, and under `logical_expire` settles who refreshes an old value.
    pub(super) async fn find(&mut self, in_background: bool) -> Found {
        if let Some(answer) = self.get().await {
            return Found::Hit(answer);
        }
        let usable = |(life, _): &(Life, Answer)| {
            self.seen.now < self.lifetimes.stale_limit(life.fresh_until)
        };
        let old = self.seen.entry.clone().filter(usable);
        let Some((life, old)) = old.filter(|_| self.access.binding.policy.logical_expire) else {
            return Found::Miss;
        };
        let refreshes = self.seen.lease.is_none()
            && self.may_store
            && self.begin_refresh(life, in_background).await;
        if !refreshes || in_background {
            self.count_hit(&old);
            self.access.slot.count(Event::StaleHit);
        } else {
            self.access.slot.count(Event::Miss);
        }
        if refreshes { Found::Refresh(old) } else { Found::Hit(old) }
    }

    async fn begin_refresh(&mut self, life: Life, in_background: bool) -> bool {
        if in_background {
            let Ok(permit) = self.access.slot.cache.refreshes.clone().try_acquire_owned() else {
                return false;
            };
            self.refresh_permit = Some(permit);
        }
        if !self.take_lease().await {
            return false;
        }
        self.refreshing = Some(life.fresh_until);
        if in_background {
            // Only a panic or a runtime's end drops it, and neither should be retried at once.
            self.pause_on_drop();
        }
        true
    }

    /// Pauses for as long as the value has been old, which doubles with each failure.
    fn pause_on_drop(&mut self) {
        if let (Some(hold), Some(old_since)) = (&mut self.hold, self.refreshing) {
            let now = self.access.slot.now();
            let pause = now.since(old_since).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            hold.set_on_drop(Change::Pause(now.after(pause)));
        }
    }

    async fn take_lease(&mut self) -> bool {
        let keep = self.seen.entry.as_ref().map(|(life, _)| *life);
        match self.access.lease(std::mem::take(&mut self.seen.basis), keep, Purpose::Load).await {
            Ok(hold) => self.hold = hold,
            Err(_) => self.access.slot.tier = Tier::Memory,
        }
        if let Some(hold) = self.hold.as_ref().filter(|_| self.access.binding.policy.sync) {
            self.duties.push(Flight::lead(&self.access.slot, hold.token));
        }
        self.hold.is_some()
    }

    /// After a miss: takes or shares the lease, or, if this call `waits`, gives another's answer.
    pub(super) async fn claim(&mut self, context: &Context, mut waits: bool) -> Option<Answer> {
        let mut waited = 0;
        for _ in 0..MAX_LOOKS {
            if let Some(answer) = self.take_fresh() {
                return Some(self.joined(answer));
            }
            let (slot, policy) = (&self.access.slot, &self.access.binding.policy);
            match self.seen.lease.filter(|lease| lease.purpose != Purpose::Pause) {
                None => {
                    if self.take_lease().await {
                        return None;
                    }
                }
                Some(_) if context.is_loading(&slot.address) => return None,
                Some(lease) if waits => {
                    waited += 1;
                    match Flight::wait(slot, lease, policy.lock_wait, waited <= PATIENT_WAITS).await
                    {
                        Turn::Answered(answer) if self.accepts(&answer) => {
                            return Some(self.joined(answer));
                        }
                        Turn::Retry => {}
                        Turn::Load(duty) => {
                            self.duties.push(duty);
                            waits = false;
                        }
                        Turn::Answered(_) | Turn::LoadAlone => waits = false,
                    }
                }
                Some(lease) => {
                    let shares = lease.purpose == Purpose::Load;
                    self.hold =
                        shares.then(|| Hold::borrowed(slot.clone(), lease.token, policy.lock_ttl));
                    return None;
                }
            }
            self.look().await;
        }
        None
    }

    fn joined(&mut self, answer: Answer) -> Answer {
        self.access.slot.count(Event::Joined);
        self.deliver(&answer);
        answer
    }

    fn deliver(&mut self, answer: &Answer) {
        self.duties.drain(..).for_each(|duty| duty.deliver(answer));
    }

    /// Stores what the body gave, and hands it to this process's waiters whether or not it is stored.
    pub(super) async fn fill(&mut self, answer: &Answer) {
        if let Some(hold) = self.hold.take() {
            match self.may_store.then(|| self.access.entry(answer, &self.lifetimes)).flatten() {
                Some(entry) => {
                    let stored = hold.finish(Change::Fill(entry)).await;
                    if !stored {
                        self.access.slot.count(Event::RefusedStore);
                    }
                }
                None if hold.is_owned() => drop(hold.finish(Change::Discard).await),
                None => {}
            }
        }
        self.deliver(answer);
    }

    pub(super) fn fail(&mut self) {
        self.access.slot.count(Event::FailedLoad);
        if let Some(hold) = &mut self.hold {
            hold.set_on_drop(Change::Fail);
        }
        self.pause_on_drop();
        self.hold = None;
        self.duties.drain(..).for_each(Duty::fail);
    }
}
