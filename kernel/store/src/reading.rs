//! Reads that fail. An I/O error says nothing about the record, so it is not damage: the read is
//! made again, and what depends on it waits.

use alloc::format;
use alloc::vec;
use core::cell::{Cell, RefCell};

use highbar_hal::Frame;
use highbar_runtime::ecb::Duration;

use super::{Damage, Place, Volume};
use crate::layout::{self, Flaw, Record, RecordId};
use crate::memory::RangeSet;

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);
pub const BRIEF_PATIENCE: Duration = Duration::from_secs(10);
const LONG_PATIENCE: Duration = Duration::from_secs(60);

/// For how long a read that fails is made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// The caller comes back by itself.
    None,
    /// For work that can fail, be started again, and lose nothing.
    Brief,
    /// For a filing, which can neither fail nor go on without the record. When this runs out, the
    /// volume stops.
    Long,
}

/// What is left of the patience of one piece of work.
pub struct Retries {
    patience: Patience,
    waited: Duration,
}

impl From<Patience> for Retries {
    fn from(patience: Patience) -> Self {
        Self { patience, waited: Duration::ZERO }
    }
}

/// What a pointer says of the record that it names.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub id: RecordId,
    pub origin: u64,
    pub checksum: u64,
}

/// Where the prime and the duplicate of a record are, what they must be, and what it is for.
pub type Copies = ([u64; 2], Expected, Place);

impl Expected {
    fn check(self, frame: Frame) -> Result<Frame, Flaw> {
        let checksum = layout::check(&frame, self.id, self.origin)?;
        layout::ensure(checksum == self.checksum, Flaw::Stranger).map(|()| frame)
    }
}

#[derive(Default)]
pub(super) struct Failures {
    pub given_up: RefCell<RangeSet>,
    /// Spent on waiting since a wait last helped.
    fruitless: Cell<Duration>,
    filings_waiting: Cell<usize>,
}

impl Volume {
    /// From now on, until it is written again, a record that cannot be read counts as damaged.
    pub fn give_up(&self, record: u64) {
        self.failures.given_up.borrow_mut().insert(record..record + 1);
    }

    /// Whether a checkpoint or a sweep waits for a record that cannot be read.
    pub fn holds_up_filing(&self) -> bool {
        self.failures.filings_waiting.get() > 0
    }

    /// Pauses, unless it is time to stop trying.
    async fn may_retry(&self, retries: &mut Retries) -> bool {
        let fruitless = &self.failures.fruitless;
        let limit = match retries.patience {
            Patience::None => Duration::ZERO,
            // A tool must get through a disk with thousands of bad sectors.
            Patience::Brief if self.quiet && fruitless.get() >= LONG_PATIENCE => PAUSE_MIN,
            Patience::Brief => BRIEF_PATIENCE,
            Patience::Long => LONG_PATIENCE,
        };
        if retries.waited >= limit || self.has_failed() {
            return false;
        }
        let pause = retries.waited.clamp(PAUSE_MIN, PAUSE_MAX);
        retries.waited += pause;
        fruitless.update(|total| total + pause);
        self.ecbs.sleep_for(pause).await;
        true
    }

    pub async fn read_one(&self, record: u64) -> Result<Frame, Flaw> {
        self.read_into(record, Frame::on_heap, &mut Patience::Brief.into()).await
    }

    pub(super) async fn read_into(
        &self,
        record: u64,
        new_frame: impl Fn() -> Frame,
        retries: &mut Retries,
    ) -> Result<Frame, Flaw> {
        let waited_before = retries.waited;
        loop {
            let frames = self.read(record, vec![new_frame()]).await;
            if let Some(frame) = frames.ok().and_then(|mut frames| frames.pop()) {
                if retries.waited > waited_before {
                    self.failures.fruitless.take();
                }
                return Ok(frame);
            }
            self.count(|counts| counts.failed_reads += 1);
            layout::ensure(!self.failures.given_up.borrow().contains(record), Flaw::GivenUp)?;
            layout::ensure(self.may_retry(retries).await, Flaw::Unreadable)?;
        }
    }

    /// Reads one copy of a record that a pointer names, and checks it against the pointer.
    pub async fn read_copy(&self, record: u64, expected: Expected) -> Result<Frame, Flaw> {
        expected.check(self.read_one(record).await?)
    }

    /// Reads a record that is kept twice. A bad prime is reported, and costs nothing.
    pub async fn read_duplicated<T>(
        &self,
        (records, expected, place): Copies,
        patience: Patience,
        decode: impl FnOnce(&Record) -> Result<T, Flaw>,
    ) -> Result<T, Damage> {
        let mut read = self.read_either(records, expected, &place).await;
        let (mut retries, waiting) = (patience.into(), &self.failures.filings_waiting);
        let is_filing = patience == Patience::Long;
        while let Err(damage @ Damage { flaw: Flaw::Unreadable, .. }) = &read {
            if is_filing {
                self.report(damage, "it has no good duplicate, so checkpoints wait for it");
            }
            waiting.update(|count| count + usize::from(is_filing));
            let may_retry = self.may_retry(&mut retries).await;
            if may_retry {
                read = self.read_either(records, expected, &place).await;
            } else if is_filing {
                self.fail(format!("{damage}, and has no good duplicate. {WAY_FORWARD}"));
            }
            waiting.update(|count| count - usize::from(is_filing));
            if !may_retry {
                break;
            }
        }
        decode(&*read?).map_err(|flaw| Damage { record: records[0], place, flaw })
    }

    /// While either copy cannot be read, the record is not known to be damaged.
    async fn read_either(
        &self,
        [prime, duplicate]: [u64; 2],
        expected: Expected,
        place: &Place,
    ) -> Result<Frame, Damage> {
        let read = async |record| {
            let frame = self.read_into(record, Frame::on_heap, &mut Patience::None.into()).await;
            let checked = frame.and_then(|frame| expected.check(frame));
            checked.map_err(|flaw| Damage { record, place: place.clone(), flaw })
        };
        let first = match read(prime).await {
            Ok(frame) => return Ok(frame),
            Err(damage) => damage,
        };
        match read(duplicate).await {
            Ok(frame) => {
                self.report(&first, "its duplicate is used and nothing is lost");
                Ok(frame)
            }
            Err(second) if second.may_pass() && !first.may_pass() => Err(second),
            Err(_) => Err(first),
        }
    }
}

/// For a queue manager that cannot run without the record.
pub const WAY_FORWARD: &str = "Start again once the disk is well; if the record never reads again, \
                               highbar salvage recovers every undamaged persistent message";
