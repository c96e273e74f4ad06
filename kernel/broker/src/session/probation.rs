//! Finding the message that kills its consumer.
//!
//! Whatever was out when a connection was lost is a suspect. A suspect is sent when its connection
//! holds nothing else, so that if that is lost again there is only one to blame.

use alloc::rc::Rc;

use highbar_runtime::ecb::{Duration, Instant};

use super::limits::RECHECK;

/// A consumer that settles in batches would wait for ever for its second message. A poison that is
/// slow to kill must be alone for long enough, so this doubles with each loss of the suspect.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_DOUBLINGS_MAX: u32 = 6;

/// Of a connection.
pub enum Probation {
    Idle,
    /// A suspect waits for the other deliveries to be settled.
    Clearing {
        until: Instant,
    },
    Alone {
        until: Instant,
        _slot: Option<Rc<()>>,
    },
    /// The peer has outlasted our patience, so it gets suspects as it does other messages.
    Waived,
}

/// One suspect that has been blamed before may be out at a time. Two connections of one process
/// would otherwise die together each time, and the message beside the poison be moved with it.
/// The slot is taken while its `Rc` has a clone.
#[derive(Default)]
pub struct SuspectSlot(Rc<()>);

#[derive(Clone, Copy)]
pub struct Suspect {
    pub losses: u32,
    pub has_backouts: bool,
}

impl Suspect {
    fn patience(self) -> Duration {
        FIRST_PATIENCE * (1 << self.losses.saturating_sub(1).min(PATIENCE_DOUBLINGS_MAX))
    }
}

impl Probation {
    /// Before each round of sending. `held` counts the connection's unsettled deliveries.
    #[inline]
    pub fn review(&mut self, held: usize, now: Instant) {
        match *self {
            Self::Alone { .. } if held == 0 => *self = Self::Idle,
            Self::Clearing { until } | Self::Alone { until, .. } if now >= until => {
                *self = if held == 0 { Self::Idle } else { Self::Waived };
            }
            _ => {}
        }
    }

    pub fn end(&self) -> Instant {
        match *self {
            Self::Clearing { until } | Self::Alone { until, .. } => until,
            Self::Idle | Self::Waived => Instant::NEVER,
        }
    }

    /// When to ask again, unless a message may be sent now.
    #[inline]
    pub fn holds_back(
        &mut self,
        suspect: Option<Suspect>,
        held: usize,
        slot: &SuspectSlot,
        now: Instant,
    ) -> Option<Instant> {
        match (&*self, suspect) {
            (Self::Waived, _) | (Self::Idle, None) => return None,
            (Self::Idle, Some(suspect)) if held > 0 => {
                *self = Self::Clearing { until: now + suspect.patience() };
            }
            (Self::Idle | Self::Clearing { .. }, Some(suspect)) if held == 0 => {
                let must_wait = suspect.has_backouts && Rc::strong_count(&slot.0) > 1;
                return must_wait.then_some(now + RECHECK);
            }
            _ => {}
        }
        Some(self.end())
    }

    /// A suspect has been sent, and `held` counts it.
    pub fn begin(&mut self, suspect: Suspect, held: usize, slot: &SuspectSlot, now: Instant) {
        if held == 1 && !matches!(self, Self::Waived) {
            let _slot = suspect.has_backouts.then(|| Rc::clone(&slot.0));
            *self = Self::Alone { until: now + suspect.patience(), _slot };
        }
    }
}
