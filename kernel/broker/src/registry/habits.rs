//! What applications have lately done that is gone by the time anybody looks.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::net::IpAddr;

use highbar_runtime::ecb::{Duration, Instant, nanos};

use super::{Counts, HandleRecord, Identity, Scope};

/// Nothing is remembered for longer than this, or for less than half of it.
pub const REMEMBERED_TIME: Duration = Duration::from_secs(600);
/// A pool keeps a connection or a handle for longer than this.
pub const BRIEF_TIME: Duration = Duration::from_secs(10);
/// A connection that carried this many messages was worth making, however briefly.
const WORTHWHILE_MESSAGES: u64 = 100;
/// And so was an open for this many puts. Gets prove nothing: most may have been prefetched.
const WORTHWHILE_PUTS: u64 = 10;
const KEYS_MAX: usize = 512;

/// Connections that agree in all of this are taken for one application's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Application {
    pub appltag: Rc<str>,
    pub host: Option<IpAddr>,
    pub user: Rc<str>,
}

impl Application {
    pub fn of(identity: &Identity) -> Self {
        let Identity { appltag, origin, .. } = identity;
        Self { appltag: appltag.clone(), host: origin.host(), user: origin.user.clone() }
    }
}

/// Counts for this half of [`REMEMBERED_TIME`], then for the half before.
pub struct Recent<K>([BTreeMap<K, u64>; 2]);

impl<K> Default for Recent<K> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Ord + Clone> Recent<K> {
    fn count(&mut self, key: K) {
        let counts = &mut self.0[0];
        if counts.len() == KEYS_MAX && !counts.contains_key(&key) {
            // Names that are used once must not crowd out the one that keeps coming back.
            let least = counts.values().copied().min();
            counts.retain(|_, count| Some(*count) != least);
        }
        *counts.entry(key).or_default() += 1;
    }

    fn age(&mut self) {
        self.0[1] = core::mem::take(&mut self.0[0]);
    }

    pub fn sums(&self) -> BTreeMap<K, u64> {
        let mut sums = self.0[0].clone();
        self.0[1].iter().for_each(|(key, count)| *sums.entry(key.clone()).or_default() += count);
        sums
    }
}

#[derive(Default)]
pub struct Habits {
    period: u64,
    /// Connections that opened a queue, did little and ended.
    pub brief_connections: Recent<Application>,
    /// Handles that did little, on a name that their connection had closed before.
    pub reopens: Recent<(Application, Rc<str>)>,
    /// The ended connections of applications that name themselves, with their process IDs.
    pub named_disconnects: Recent<(Application, u32)>,
    pub refusals: Recent<Scope>,
}

impl Habits {
    pub(super) fn age(&mut self, now: Instant) {
        let period = now.nanos() / nanos(REMEMBERED_TIME / 2);
        for _ in 0..period.saturating_sub(self.period).min(2) {
            self.brief_connections.age();
            self.reopens.age();
            self.named_disconnects.age();
            self.refusals.age();
        }
        self.period = period;
    }

    pub(super) fn note_disconnect(&mut self, identity: &Identity, counts: &Counts, life: Duration) {
        if counts.opens == 0 {
            return;
        }
        if life < BRIEF_TIME && counts.messages() < WORTHWHILE_MESSAGES {
            self.brief_connections.count(Application::of(identity));
        }
        if identity.is_named {
            self.named_disconnects.count((Application::of(identity), identity.pid));
        }
    }

    pub(super) fn note_reopen(
        &mut self,
        identity: &Identity,
        handle: &HandleRecord,
        life: Duration,
    ) {
        if life < BRIEF_TIME && handle.counts().puts < WORTHWHILE_PUTS {
            self.reopens.count((Application::of(identity), handle.name.clone()));
        }
    }

    pub(super) fn note_refusal(&mut self, scope: &Scope) {
        self.refusals.count(scope.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_habit_is_forgotten_after_ten_minutes_and_not_before_five() {
        let mut habits = Habits::default();
        habits.age(Instant::PAST + Duration::from_secs(299));
        habits.note_refusal(&Scope::QueueManager);
        habits.age(Instant::PAST + Duration::from_secs(599));
        habits.note_refusal(&Scope::QueueManager);
        assert_eq!(habits.refusals.sums()[&Scope::QueueManager], 2);
        habits.age(Instant::PAST + Duration::from_secs(600));
        assert_eq!(habits.refusals.sums()[&Scope::QueueManager], 1);
        habits.age(Instant::PAST + Duration::from_secs(9000));
        assert!(habits.refusals.sums().is_empty());
    }

    #[test]
    fn a_flood_of_names_is_bounded_and_hides_no_frequent_one() {
        let mut recent = Recent::default();
        for name in 1..100_000 {
            recent.count(if name % 100 == 0 { 0 } else { name });
            assert!(recent.0[0].len() <= KEYS_MAX);
        }
        assert_eq!(recent.sums()[&0], 999);
    }
}
