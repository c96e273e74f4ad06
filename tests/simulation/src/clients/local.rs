//! A client that is an ECB, and calls the queue manager directly.

use std::collections::BTreeMap;
use std::rc::Rc;

use highbar_kernel::ecb::{Duration, defer, wait_for};
use highbar_kernel::message::group;
use highbar_kernel::qmgr::{Handle, Lease, OpenOptions, Qmgr, Reason, Ticket, Unit};
use highbar_sim::{Random, SECOND_NS};

use super::Taker::{Anyone, Consumer, Producer};
use super::{Crowd, Doing, Promise, Role, Row, Stopped, habits};
use crate::model::{ConsumerId, Getter, Id, UnitOfWork};
use crate::plan::Shape;
use crate::world::World;

const PARKED_UNITS_MAX: usize = 8;
const PARKED_BYTES_MIN: usize = 40 << 10;

#[derive(Clone, Copy)]
enum Step {
    Put,
    Get,
    Select,
    Seek,
    Sift,
    Settle,
    Reread,
    Browse,
    Begin,
    Park,
    Commit,
    BackOut,
    AwaitTicket,
    Pause,
    Close,
    Checkpoint,
    CheckDepth,
}

/// To add an operation: a variant above, a row here and an arm in [`Local::take`].
const STEPS: &[Row<Step>] = &[
    ("put", 30, Producer, Step::Put),
    ("get", 20, Consumer, Step::Get),
    ("get by correlation ID", 4, Consumer, Step::Select),
    ("get by message ID", 3, Anyone, Step::Seek),
    ("sift", 1, Anyone, Step::Sift),
    ("settle", 15, Consumer, Step::Settle),
    ("read again", 3, Consumer, Step::Reread),
    ("browse", 1, Anyone, Step::Browse),
    ("begin", 4, Anyone, Step::Begin),
    ("park units", 6, Producer, Step::Park),
    ("commit", 10, Anyone, Step::Commit),
    ("back out", 2, Anyone, Step::BackOut),
    ("await a ticket", 9, Anyone, Step::AwaitTicket),
    ("pause", 6, Anyone, Step::Pause),
    ("close", 3, Anyone, Step::Close),
    ("checkpoint", 2, Anyone, Step::Checkpoint),
    ("check a depth", 1, Anyone, Step::CheckDepth),
];

#[derive(Default)]
pub(super) struct OpenUnit {
    pub unit: Unit,
    pub work: UnitOfWork,
    /// Of each of the gets.
    pub backout_counts: Vec<u32>,
    /// Each put that may have a stream copy, and its queue's STRMMISS just before.
    pub streamed: Vec<(Id, u64)>,
}

/// An open queue, and how the model knows its gets.
pub(super) struct Opened {
    pub handle: Handle,
    pub getter: Getter,
    world: Rc<World>,
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(consumer) = self.getter.consumer {
            self.world.model().detach(self.getter.queue, consumer);
        }
    }
}

pub struct Local {
    pub(super) crowd: Rc<Crowd>,
    pub(super) world: Rc<World>,
    pub(super) qmgr: Qmgr,
    pub(super) random: Random,
    pub(super) doing: Doing,
    handles: BTreeMap<(usize, u8), Rc<Opened>>,
    pub(super) held: Vec<(Id, Lease)>,
    pub(super) unit: Option<OpenUnit>,
    /// More open units, each taken up when the one before has ended.
    parked: Vec<OpenUnit>,
    pub(super) last_ticket: Ticket,
}

impl Local {
    pub fn new(crowd: Rc<Crowd>, random: Random) -> Self {
        Self {
            world: crowd.world.clone(),
            qmgr: crowd.system.qmgr.clone(),
            doing: crowd.enrol(),
            crowd,
            random,
            handles: BTreeMap::new(),
            held: Vec::new(),
            unit: None,
            parked: Vec::new(),
            last_ticket: Ticket::default(),
        }
    }

    pub(super) async fn run(mut self, role: Role, steps: u64) -> Result<(), Stopped> {
        let habits = habits(STEPS, role, &mut self.random);
        let outcome = async {
            for _ in 0..steps {
                let (name, step) = self.random.weighted(&habits);
                self.doing.set(Some(name));
                self.take(step).await?;
                self.crowd.has_progressed.set(true);
                defer().await;
            }
            Ok(())
        }
        .await;
        while self.unit.is_some() {
            self.back_out();
        }
        self.held.drain(..).for_each(|(id, _)| self.world.model().release(id));
        outcome
    }

    async fn take(&mut self, step: Step) -> Result<(), Stopped> {
        let queue = self.random.index(self.world.plan.queues.len());
        match step {
            Step::Put if self.world.plan.shape == Shape::Tall => {
                self.put_some(queue, 2).await?;
                self.checkpoint().await?;
            }
            Step::Put => self.put_some(queue, 60).await?,
            Step::Get => self.get_some(queue).await?,
            Step::Select => self.select_some(queue).await?,
            Step::Seek => self.seek_some(queue).await?,
            Step::Sift => self.sift(queue).await?,
            Step::Settle => self.settle_some()?,
            Step::Reread => self.read_again().await?,
            Step::Browse => self.browse(queue).await?,
            Step::Begin => _ = self.unit.get_or_insert_default(),
            Step::Park => self.park_units(queue).await?,
            Step::Commit => self.commit().await?,
            Step::BackOut => self.back_out(),
            Step::AwaitTicket => self.await_ticket().await?,
            Step::Pause => {
                self.crowd
                    .system
                    .ecbs
                    .sleep_for(Duration::from_nanos(self.random.skewed(50_000..=8 * SECOND_NS)))
                    .await;
            }
            Step::Close => self.handles.clear(),
            Step::Checkpoint => self.checkpoint().await?,
            Step::CheckDepth => self.check_depth(queue),
        }
        Ok(())
    }

    /// `None` after a refusal that this seed could give.
    pub(super) fn allow<T>(&self, outcome: Result<T, Reason>) -> Result<Option<T>, Stopped> {
        outcome.map(Some).or_else(|reason| self.crowd.judge(reason).map(|()| None))
    }

    /// It stays open until [`Step::Close`].
    pub(super) fn open(
        &mut self,
        queue: usize,
        options: OpenOptions,
    ) -> Result<Option<Rc<Opened>>, Stopped> {
        let key = (queue, options.bits());
        if !self.handles.contains_key(&key) {
            let opened = self.open_anew(queue, options)?;
            self.handles.extend(opened.map(|opened| (key, Rc::new(opened))));
        }
        Ok(self.handles.get(&key).cloned())
    }

    /// A getter is a client's consumer, or where that makes no difference may be like a channel.
    pub(super) fn open_anew(
        &mut self,
        queue: usize,
        options: OpenOptions,
    ) -> Result<Option<Opened>, Stopped> {
        let (world, mut consumer) = (self.world.clone(), None::<ConsumerId>);
        let opened = self.qmgr.open(&world.plan.queues[queue].name, options);
        let Some(mut handle) = self.allow(opened)? else { return Ok(None) };
        if options == OpenOptions::INPUT && (world.plan.is_shared(queue) || self.random.percent(50))
        {
            let priority = world.plan.consumer_priority(&mut self.random);
            self.qmgr.enrol(&mut handle, priority, group::read);
            consumer = Some(world.model().attach(queue, priority));
        }
        Ok(Some(Opened { handle, getter: Getter { consumer, ..Getter::new(queue) }, world }))
    }

    pub(super) fn expect(&mut self, ticket: Ticket, promise: Promise) {
        self.last_ticket = ticket;
        self.crowd.expect(ticket, promise);
    }

    pub(super) async fn await_ticket(&self) -> Result<(), Stopped> {
        self.allow(self.qmgr.wait_for_ticket(self.last_ticket).await).map(drop)
    }

    pub(super) async fn checkpoint(&self) -> Result<(), Stopped> {
        self.allow(self.qmgr.checkpoint().await).map(drop)
    }

    /// Fills units of work until some are spilled, and leaves them open.
    async fn park_units(&mut self, queue: usize) -> Result<(), Stopped> {
        while self.world.plan.parks_units && self.parked.len() < PARKED_UNITS_MAX {
            self.parked.extend(self.unit.replace(OpenUnit::default()));
            self.put_up_to(queue, 8, PARKED_BYTES_MIN).await?;
            let is_empty = self.unit.as_ref().is_some_and(|open| open.unit.is_empty());
            if is_empty || self.qmgr.staging_use().pool_records > 0 {
                break;
            }
        }
        Ok(())
    }

    fn end_unit(&mut self) -> Option<OpenUnit> {
        std::mem::replace(&mut self.unit, self.parked.pop())
    }

    pub(super) fn missed_copies(&self, id: Id) -> u64 {
        let queue = &self.world.plan.queues[self.world.model().draft_of(id).queue];
        self.qmgr.queue_status(&queue.name).map_or(0, |status| status.counts.missed_copies)
    }

    /// A unit whose commit is refused stays open.
    pub(super) async fn commit(&mut self) -> Result<(), Stopped> {
        let Some(open) = &mut self.unit else { return Ok(()) };
        let mut spilled = 0;
        let committed = wait_for(|waker| {
            spilled = self.qmgr.staging_use().pool_records;
            self.qmgr.commit(&mut open.unit, waker)
        });
        let committed = committed.await;
        if let Some(ticket) = self.allow(committed)?
            && let Some(OpenUnit { work, streamed, .. }) = self.end_unit()
        {
            self.world.count("units committed");
            let was_spilled = self.qmgr.staging_use().pool_records < spilled;
            self.world.add("units committed from a spill", was_spilled.into());
            for (id, missed) in streamed {
                if self.missed_copies(id) == missed {
                    self.world.model().require_copy(id);
                }
            }
            let unit = self.world.model().offer_unit(work.clone(), None);
            self.expect(ticket, Promise::Commit(unit, work));
        }
        Ok(())
    }

    pub(super) fn back_out(&mut self) {
        let Some(OpenUnit { work, backout_counts, .. }) = self.end_unit() else { return };
        let model = &mut self.world.model();
        work.gets
            .iter()
            .zip(backout_counts)
            .for_each(|(id, count)| model.count_backout(*id, count));
        model.back_out_unit(&work);
    }

    pub(super) fn check_depth(&self, queue: usize) {
        if let status @ Some(_) = self.qmgr.queue_status(&self.world.plan.queues[queue].name) {
            self.world.model().check_depth(queue, status);
        }
    }
}
