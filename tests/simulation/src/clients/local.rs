//! A client that is an ECB, and calls the queue manager directly.

use std::collections::BTreeMap;
use std::rc::Rc;

use highbar_kernel::ecb::{Duration, Instant, defer, wait_for};
use highbar_kernel::qmgr::{Handle, Lease, OpenOptions, Qmgr, Reason, Ticket, Unit};
use highbar_sim::{Random, SECOND_NS};

use super::Taker::{Anyone, Consumer, Producer};
use super::{Crowd, Doing, Promise, Role, Row, Stopped, habits};
use crate::model::{Id, UnitOfWork};
use crate::plan::Shape;
use crate::world::World;

#[derive(Clone, Copy)]
enum Step {
    Put,
    Get,
    Select,
    Settle,
    Reread,
    Browse,
    Begin,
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
    ("get by ID", 4, Consumer, Step::Select),
    ("settle", 15, Consumer, Step::Settle),
    ("read again", 3, Consumer, Step::Reread),
    ("browse", 1, Anyone, Step::Browse),
    ("begin", 4, Anyone, Step::Begin),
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
}

pub struct Local {
    pub(super) crowd: Rc<Crowd>,
    pub(super) world: Rc<World>,
    pub(super) qmgr: Qmgr,
    pub(super) random: Random,
    pub(super) doing: Doing,
    handles: BTreeMap<(usize, u8), Rc<Handle>>,
    pub(super) held: Vec<(Id, Lease)>,
    pub(super) unit: Option<OpenUnit>,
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
                defer().await;
            }
            Ok(())
        }
        .await;
        self.back_out();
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
            Step::Settle => self.settle_some()?,
            Step::Reread => self.read_again().await?,
            Step::Browse => self.browse(queue).await?,
            Step::Begin => _ = self.unit.get_or_insert_default(),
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

    pub(super) fn open(
        &mut self,
        queue: usize,
        options: OpenOptions,
    ) -> Result<Option<Rc<Handle>>, Stopped> {
        let key = (queue, options.bits());
        if !self.handles.contains_key(&key) {
            let opened = self.qmgr.open(&self.world.plan.queues[queue].name, options);
            self.handles.extend(self.allow(opened)?.map(|handle| (key, Rc::new(handle))));
        }
        Ok(self.handles.get(&key).cloned())
    }

    pub(super) fn expect(&mut self, ticket: Ticket, promise: Promise) {
        self.last_ticket = ticket;
        self.crowd.expect(ticket, promise);
    }

    pub(super) async fn await_ticket(&self) -> Result<(), Stopped> {
        self.allow(self.qmgr.wait_for_ticket(self.last_ticket).await).map(drop)
    }

    async fn checkpoint(&self) -> Result<(), Stopped> {
        self.allow(self.qmgr.checkpoint().await).map(drop)
    }

    async fn commit(&mut self) -> Result<(), Stopped> {
        let Some(open) = &mut self.unit else { return Ok(()) };
        let committed = wait_for(|waker| self.qmgr.commit(&mut open.unit, waker)).await;
        if let Some(ticket) = self.allow(committed)?
            && let Some(OpenUnit { work, .. }) = self.unit.take()
        {
            self.world.count("units committed");
            let unit = self.world.model().offer_unit(work.clone(), None);
            self.expect(ticket, Promise::Commit(unit, work));
        }
        Ok(())
    }

    fn back_out(&mut self) {
        let Some(OpenUnit { work, backout_counts, .. }) = self.unit.take() else { return };
        let model = &mut self.world.model();
        work.gets
            .iter()
            .zip(backout_counts)
            .for_each(|(id, count)| model.count_backout(*id, count));
        model.back_out_unit(&work);
    }

    fn check_depth(&self, queue: usize) {
        if let Some(status) = self.qmgr.queue_status(&self.world.plan.queues[queue].name) {
            self.world.model().check_depth(queue, status.depth);
        }
    }

    /// Empties every queue. They must all allow it.
    pub async fn drain(&mut self) -> Result<(), Stopped> {
        self.doing.set(None);
        for queue in 0..self.world.plan.queues.len() {
            let rests_end = self.world.model().rests_end(queue);
            self.crowd.system.ecbs.sleep_until(Instant::from_nanos(rests_end)).await;
            self.check_depth(queue);
            self.drain_queue(queue).await?;
        }
        self.await_ticket().await
    }

    /// An empty system must pass a small message, whatever it has been through.
    pub async fn probe(&mut self) -> Result<(), Stopped> {
        self.put_probe().await?;
        self.drain_queue(0).await?;
        self.await_ticket().await
    }
}
