//! The clients of one life. Each does a few kinds of thing, drawn from a table of weights.

mod admin;
mod drain;
mod local;
mod local_get;
mod local_put;
pub mod records;
mod remote;
pub mod wire;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use highbar_kernel::ecb::{Class, WaitList};
use highbar_kernel::qmgr::{Reason, Ticket};
use highbar_kernel::system::System;
use highbar_sim::Random;

pub use admin::Administrator;
pub use local::Local;
pub use local_get::contents;

use crate::model::{Id, UnitId, UnitOfWork};
use crate::plan::Shape;
use crate::world::World;

/// The queue manager has stopped serving, so its clients end.
pub struct Stopped;

/// What is true once a ticket completes.
enum Promise {
    Put(Id),
    Removal(Id),
    Commit(UnitId, UnitOfWork),
}

/// What a client is doing, for the report of a hang. `None` once it has ended.
type Doing = Rc<Cell<Option<&'static str>>>;

pub struct Crowd {
    world: Rc<World>,
    system: System,
    promises: RefCell<VecDeque<(Ticket, Promise)>>,
    confirmer: WaitList,
    doings: RefCell<Vec<Doing>>,
    /// An ECB has ended a step since this was last cleared.
    pub has_progressed: Cell<bool>,
}

/// Clients outside the machine. They are polled after every turn, and so need no waker.
#[derive(Default)]
pub struct Outsiders(Vec<Pin<Box<dyn Future<Output = ()>>>>);

impl Outsiders {
    pub fn add(&mut self, client: impl Future<Output = ()> + 'static) {
        self.0.push(Box::pin(client));
    }

    pub fn poll(&mut self) {
        let context = &mut Context::from_waker(Waker::noop());
        self.0.retain_mut(|client| client.as_mut().poll(context).is_pending());
    }
}

impl Crowd {
    pub fn new(world: Rc<World>, system: System) -> Rc<Self> {
        let (promises, confirmer, doings, has_progressed) = Default::default();
        let crowd = Rc::new(Self { world, system, promises, confirmer, doings, has_progressed });
        let created = crowd.system.ecbs.create(Class::Urgent, "confirmer", crowd.clone().confirm());
        created.expect("an ECB is free");
        crowd
    }

    pub fn gather(self: &Rc<Self>, random: &mut Random) -> Outsiders {
        let (plan, mut outsiders) = (&self.world.plan, Outsiders::default());
        for index in 0..random.skewed(1..=6) {
            let consumes = match plan.shape {
                Shape::Mixed => random.percent(70),
                Shape::Backlog | Shape::Tall => index > 0 && random.percent(50),
            };
            let role = Role { produces: index == 0 || !consumes || random.percent(50), consumes };
            let steps = random.within(plan.client_steps_max / 4..=plan.client_steps_max);
            if plan.amqp && random.percent(if index == 0 { 40 } else { 70 }) {
                let client =
                    remote::run(self.world.clone(), self.enrol(), role, steps, random.fork());
                outsiders.add(client);
            } else {
                let client = Local::new(self.clone(), random.fork());
                self.start(client.doing.clone(), client.run(role, steps));
            }
        }
        if plan.administered {
            let administrator = Administrator::new(self.clone(), random.fork());
            let doing = self.enrol();
            self.start(doing.clone(), administrator.run(doing));
        }
        if !plan.damaging && random.percent(plan.tool_percent(6)) {
            let administrator = Administrator::new(self.clone(), random.fork());
            self.start(self.enrol(), administrator.back_up());
        }
        if self.world.changes_table {
            self.start(self.enrol(), records::change(self.clone(), random.fork()));
        }
        outsiders
    }

    fn enrol(&self) -> Doing {
        let doing = Doing::new(Cell::new(Some("start")));
        self.doings.borrow_mut().push(doing.clone());
        doing
    }

    fn start(&self, doing: Doing, work: impl Future<Output = Result<(), Stopped>> + 'static) {
        let work = async move {
            _ = work.await;
            doing.set(None);
        };
        self.system.ecbs.create(Class::Client, "client", work).expect("an ECB is free");
    }

    pub fn is_done(&self) -> bool {
        self.doings.borrow().iter().all(|doing| doing.get().is_none())
            && self.promises.borrow().is_empty()
    }

    fn expect(&self, ticket: Ticket, promise: Promise) {
        self.promises.borrow_mut().push_back((ticket, promise));
        self.confirmer.wake_all();
    }

    /// Tells the model of each ticket at the first moment that any client could learn of it.
    async fn confirm(self: Rc<Self>) {
        loop {
            let ticket = self.confirmer.until(|| Some(self.promises.borrow().front()?.0)).await;
            if self.system.qmgr.wait_for_ticket(ticket).await.is_err() {
                return;
            }
            let model = &mut self.world.model();
            match self.promises.borrow_mut().pop_front().expect("it was just seen").1 {
                Promise::Put(id) => model.confirm(id),
                Promise::Removal(id) => model.confirm_removal(id),
                Promise::Commit(unit, work) => model.confirm_unit(unit, &work),
            }
        }
    }

    /// Panics unless the reason is one that this seed could give.
    fn judge(&self, reason: Reason) -> Result<(), Stopped> {
        self.world.simulator.trace(format_args!("client: {reason}"));
        let possible = match reason {
            Reason::VolumeFailed | Reason::Quiescing => return Err(Stopped),
            Reason::StorageMediumFull
            | Reason::MessageTooBigForQmgr
            | Reason::SyncpointLimitReached => true,
            Reason::SpillLost => {
                self.system.qmgr.status().io.failed_reads > 0
                    || !self.world.simulator.harms().is_empty()
            }
            Reason::UnknownObjectName
            | Reason::PutInhibited
            | Reason::GetInhibited
            | Reason::QueueFull
            | Reason::MessageTooBigForQueue => self.world.plan.administered,
            _ => false,
        };
        assert!(possible, "refusal: {reason}");
        self.world.count(reason.name());
        Ok(())
    }
}

impl fmt::Display for Crowd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doings: Vec<_> = self.doings.borrow().iter().filter_map(|it| it.get()).collect();
        write!(f, "clients in {doings:?} and {} tickets", self.promises.borrow().len())
    }
}

#[derive(Clone, Copy)]
struct Role {
    produces: bool,
    consumes: bool,
}

/// Which clients take a step.
#[derive(Clone, Copy)]
enum Taker {
    Producer,
    Consumer,
    Anyone,
}

/// A row of a table of steps: its name, its usual weight, who takes it, and the step itself.
type Row<Step> = (&'static str, u64, Taker, Step);

/// One client's own weights. A step that weighs under 10 may be left out altogether.
fn habits<Step: Copy>(
    table: &[Row<Step>],
    role: Role,
    random: &mut Random,
) -> Vec<((&'static str, Step), u64)> {
    let taken = table.iter().filter(|(_, _, taker, _)| match taker {
        Taker::Producer => role.produces,
        Taker::Consumer => role.consumes,
        Taker::Anyone => true,
    });
    let weigh = |&(name, weight, _, step): &Row<Step>| {
        ((name, step), weight * random.pick(&[u64::from(weight >= 10), 1, 1, 4]))
    };
    taken.map(weigh).collect()
}
