//! Messages that come back from a consumer.
//!
//! One that keeps coming back is paced. At first it keeps its place, and its next consumer waits
//! for it, so that a passing failure changes no order. Later it rests, and others go by.
//! On a queue with a BODELAY it rests from its first backout.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use core::cell::OnceCell;

use highbar_runtime::ecb::{Duration, Instant};
use highbar_store::layout::page::MessageHeader;

use super::cursor::Place;

/// The pause begins at this failure, and doubles with each.
const FIRST_PAUSED_FAILURE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// From this failure on a message rests. Before it, the pauses come to 1.27 s in all.
pub(crate) const FIRST_RESTING_FAILURE: u32 = 10;
/// Releases run this far behind, so that those released along with a failing message outlast it.
const RELEASES_EXCUSED: u32 = 2;
/// The doctor is told of a message from this failure on.
const FIRST_REPORTED_FAILURE: u32 = 5;

/// When a message that has come back may next be sent.
#[derive(Clone, Copy)]
pub struct Pause {
    pub end: Instant,
    /// Otherwise it keeps its place, and its next consumer waits for it.
    pub rests: bool,
}

impl Pause {
    /// On a queue with no BODELAY.
    pub fn usual(failures: u32, now: Instant) -> Option<Self> {
        let doublings = failures.checked_sub(FIRST_PAUSED_FAILURE)?;
        let end = now + (FIRST_PAUSE * (1 << doublings.min(16))).min(PAUSE_MAX);
        Some(Self { end, rests: failures >= FIRST_RESTING_FAILURE })
    }
}

#[derive(Clone, Copy, Default)]
struct Setback {
    due: Instant,
    failures: u32,
    releases: u32,
    /// How many messages its queue had given up for good, at its last release.
    gets_at_release: Option<u64>,
    is_doubtful: bool,
    losses: u32,
}

impl Setback {
    fn failures_or_losses(&self) -> u32 {
        self.failures.max(self.losses)
    }
}

#[derive(Default)]
struct Trouble {
    setbacks: BTreeMap<Place, Setback>,
    /// Those that the doctor is told of, the worst last.
    poison: BTreeSet<(u32, Place)>,
    /// By when each is due. No getter sees them, but nobody has a lease on them.
    resting: BTreeMap<(Instant, Place), MessageHeader>,
}

/// What a queue remembers of its consumers. None of it is stored.
#[derive(Default)]
pub struct Returns {
    /// Most queues never have any.
    trouble: Option<Box<Trouble>>,
    /// Halved each second.
    pub recent_offers: u64,
    /// Each idle consumer has a clone.
    line: OnceCell<Rc<()>>,
    /// No poison message is diverted before this time.
    pub divert_again_at: Instant,
}

/// How a message that has just been leased must be sent.
#[derive(Clone, Copy, Default)]
pub struct Caution {
    pub due: Instant,
    /// How often it was out when a consumer was lost, of which it may have been the cause.
    pub losses: u32,
    pub may_have_been_sent: bool,
}

/// An idle consumer's claim to a share of the next messages.
pub struct PlaceInLine(#[allow(dead_code, reason = "it is only counted")] Rc<()>);

/// The messages of a queue that keep failing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Poison {
    pub messages: u64,
    pub failures_max: u32,
}

impl Returns {
    #[inline]
    fn setback(&self, place: Place) -> Setback {
        self.trouble.as_ref().and_then(|it| it.setbacks.get(&place)).copied().unwrap_or_default()
    }

    /// Whether it has come back since the queue manager began to lead.
    pub fn knows(&self, place: Place) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.setbacks.contains_key(&place))
    }

    fn change<T>(&mut self, place: Place, change: impl FnOnce(&mut Setback) -> T) -> T {
        let Trouble { setbacks, poison, .. } = &mut **self.trouble.get_or_insert_default();
        let setback = setbacks.entry(place).or_default();
        poison.remove(&(setback.failures_or_losses(), place));
        let outcome = change(setback);
        if setback.failures_or_losses() >= FIRST_REPORTED_FAILURE {
            poison.insert((setback.failures_or_losses(), place));
        }
        outcome
    }

    #[inline]
    pub fn forget(&mut self, place: Place) {
        if let Some(trouble) = &mut self.trouble
            && let Some(setback) = trouble.setbacks.remove(&place)
        {
            trouble.poison.remove(&(setback.failures_or_losses(), place));
        }
    }

    /// An emptied B-tree keeps its last node.
    pub fn trim(&mut self) {
        self.trouble.take_if(|it| it.setbacks.is_empty() && it.resting.is_empty());
    }

    pub fn has_resting(&self) -> bool {
        self.trouble.as_ref().is_some_and(|it| !it.resting.is_empty())
    }

    pub fn clear(&mut self) {
        assert!(self.trouble.take().is_none_or(|it| it.resting.is_empty()), "rests end first");
    }

    #[inline]
    pub fn is_doubtful(&self, place: Place) -> bool {
        self.setback(place).is_doubtful
    }

    #[inline]
    pub fn caution(&self, place: Place, may_have_been_sent: bool) -> Caution {
        let Setback { due, losses, .. } = self.setback(place);
        Caution { due, losses, may_have_been_sent }
    }

    pub fn doubt(&mut self, place: Place, is_lost: bool) {
        self.change(place, |setback| {
            setback.is_doubtful = true;
            setback.losses = setback.losses.saturating_add(is_lost.into());
        });
    }

    /// Returns how many failures its releases count as. `gets` is the queue's count of them.
    pub fn release(&mut self, place: Place, gets: u64) -> u32 {
        self.change(place, |setback| {
            let stands_still = setback.gets_at_release.replace(gets) == Some(gets);
            setback.releases = setback.releases.saturating_add(stands_still.into());
            // One that has rested goes on resting, however well the others do.
            let counts = stands_still || setback.failures >= FIRST_RESTING_FAILURE;
            if counts { setback.releases.saturating_sub(RELEASES_EXCUSED) } else { 0 }
        })
    }

    pub fn pace(&mut self, place: Place, header: MessageHeader, failures: u32, pause: Pause) {
        let Pause { end: due, rests } = pause;
        let resting = &mut self.trouble.get_or_insert_default().resting;
        if rests {
            resting.insert((due, place), header);
        }
        self.change(place, |setback| {
            setback.due = if rests { Instant::PAST } else { due };
            setback.failures = setback.failures.max(failures);
        });
    }

    pub fn end_rest_due_by(&mut self, time: Instant) -> Option<(Place, MessageHeader)> {
        let rest = self.trouble.as_mut()?.resting.first_entry().filter(|it| it.key().0 <= time)?;
        Some((rest.key().1, rest.remove()))
    }

    pub fn join_line(&self) -> PlaceInLine {
        PlaceInLine(self.line.get_or_init(Rc::default).clone())
    }

    pub fn idle_consumers(&self) -> u64 {
        self.line.get().map_or(0, |line| Rc::strong_count(line) as u64 - 1)
    }

    pub fn poison(&self) -> Poison {
        let Some(Trouble { poison, .. }) = self.trouble.as_deref() else { return <_>::default() };
        Poison { messages: poison.len() as u64, failures_max: poison.last().map_or(0, |it| it.0) }
    }
}

#[cfg(test)]
mod tests {
    use highbar_store::layout::LaneId;

    use super::*;

    #[test]
    fn poison_counts_each_failing_message_once_until_it_has_gone() {
        let [one, other] = [1, 2].map(|number| Place { lane: LaneId::new(0, true), number });
        let mut returns = Returns::default();
        for failures in 1..=7 {
            let pause = Pause { end: Instant::PAST, rests: false };
            returns.pace(one, MessageHeader::default(), failures, pause);
        }
        (0..4).for_each(|_| returns.doubt(other, true));
        assert_eq!(returns.poison(), Poison { messages: 1, failures_max: 7 });
        returns.doubt(other, true);
        assert_eq!(returns.poison(), Poison { messages: 2, failures_max: 7 });
        returns.forget(one);
        assert_eq!(returns.poison(), Poison { messages: 1, failures_max: 5 });
        returns.clear();
        assert_eq!(returns.poison(), Poison::default());
    }
}
