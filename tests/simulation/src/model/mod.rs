//! What the queues must, may and must not hold, going only by what clients have asked and heard.
//!
//! The model never looks inside the core. A call takes effect at some moment between being asked
//! and being answered, and one that is never answered stays in doubt until a get settles it.

mod admin;
mod copy;
mod get;
mod put;
mod rest;
mod unit;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use highbar_hal::Clock;
use highbar_kernel::qmgr::Definition;
use highbar_sim::Simulator;

pub use copy::Snapshot;
pub use get::{Browse, Getter};
pub use put::Draft;
pub use unit::{UnitId, UnitOfWork};

use crate::damage::Excuses;
use crate::plan::{Plan, QueuePlan};

/// Orders everything that the model is told. It keeps close to the machine's nanoseconds.
pub type Tick = u64;
const NEVER: Tick = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub u32);

/// Why a message must not be delivered any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Removed,
    Refused,
    BackedOut,
    Cleared,
    Nonpersistent,
    MissingAfterIpl,
}

/// What an outage would now leave of the nonpersistent messages on NPMCLASS(HIGH) queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keeping {
    None,
    /// A clean stop is under way, or the IPL after one.
    InDoubt,
    Sure,
}

#[derive(Debug)]
struct Message {
    draft: Draft,
    /// The priority at which the queue holds it.
    place: u8,
    earliest_expiry_ms: u64,
    latest_expiry_ms: u64,
    /// It got its place in the queue between these two.
    offered: Tick,
    placed: Tick,
    /// Messages on one connection get their places in order.
    connection: Option<u64>,
    /// It was confirmed, or has been delivered.
    arrived: bool,
    /// Getters and units of work that have it, or may.
    claims: u32,
    /// An ECB has surely held its lease since then.
    locked: Tick,
    /// It may be gone. A get that starts after this time, and finds it, shows that it is not.
    doubt: Option<Tick>,
    /// Lost to damage, for now or for good.
    damaged: bool,
    gone: Option<(Tick, Fate)>,
    /// Any get that started after this time could have had it.
    available: Tick,
    backouts_min: u32,
    backouts_max: u32,
    /// How often a client has given it back.
    returns: u32,
}

/// Sorts as the queue delivers, but for puts that raced.
type Rank = (Reverse<u8>, Tick, Id);

struct Queue {
    plan: QueuePlan,
    definition: Option<Definition>,
    /// What an unanswered command would make of the definition.
    proposed: Option<Option<Definition>>,
    /// When a CLEAR or DELETE that is under way began.
    purging: Option<Tick>,
    /// Offered and not gone.
    live: BTreeSet<Id>,
    available: BTreeSet<Rank>,
    /// Getters that may hold leases on messages that they have not told the model of.
    hidden_getters: u32,
    last_hidden: Tick,
    rests: rest::Rests,
}

pub struct Model {
    simulator: Rc<Simulator>,
    amqp: bool,
    clock: Tick,
    last_outage: Tick,
    /// The wall clock may be set back, but what has expired may be gone.
    wall_high_ms: u64,
    messages: Vec<Message>,
    queues: Vec<Queue>,
    /// Those whose commit has been asked for and not answered.
    units: BTreeMap<UnitId, UnitOfWork>,
    pub excuses: Excuses,
    pub messages_damaged: u64,
    pub keeping: Keeping,
}

impl Model {
    pub fn new(simulator: Rc<Simulator>, plan: &Plan) -> Self {
        let queue = |plan: &QueuePlan| Queue {
            plan: plan.clone(),
            definition: None,
            proposed: None,
            purging: None,
            live: BTreeSet::new(),
            available: BTreeSet::new(),
            hidden_getters: 0,
            last_hidden: 0,
            rests: Default::default(),
        };
        Self {
            excuses: Excuses::new(simulator.clone()),
            messages_damaged: 0,
            keeping: Keeping::None,
            simulator,
            amqp: plan.amqp,
            clock: 0,
            last_outage: 0,
            wall_high_ms: 0,
            messages: Vec::new(),
            queues: plan.queues.iter().map(queue).collect(),
            units: BTreeMap::new(),
        }
    }

    pub fn tick(&mut self) -> Tick {
        self.clock = self.simulator.now_ns().max(self.clock + 1);
        self.wall_high_ms = self.wall_high_ms.max(self.simulator.wall_ms());
        self.clock
    }

    fn message(&self, id: Id) -> &Message {
        &self.messages[id.0 as usize]
    }

    fn may_have_expired(&self, message: &Message) -> bool {
        message.earliest_expiry_ms <= self.wall_high_ms
    }

    /// Whether nothing but a get or a unit of work could have taken it off its queue.
    fn is_safe(&self, message: &Message) -> bool {
        message.gone.is_none()
            && message.doubt.is_none()
            && !message.damaged
            && !self.may_have_expired(message)
    }

    /// The one way to change a message, which keeps its queue's sets true.
    fn change(&mut self, id: Id, what: &str, change: impl FnOnce(&mut Message, Tick)) {
        let now = self.tick();
        self.simulator.trace(format_args!("model: {id:?} {what}"));
        change(&mut self.messages[id.0 as usize], now);
        let message = self.message(id);
        let available = message.arrived && message.claims == 0 && self.is_safe(message);
        let message = &mut self.messages[id.0 as usize];
        let queue = &mut self.queues[message.draft.queue];
        let rank = (Reverse(message.place), message.offered, id);
        if message.gone.is_some() {
            queue.live.remove(&id);
        }
        if available && message.available == NEVER {
            message.available = now;
            queue.available.insert(rank);
        } else if !available && message.available != NEVER {
            message.available = NEVER;
            queue.available.remove(&rank);
        }
    }

    fn end(&mut self, id: Id, fate: Fate) {
        self.change(id, fate.name(), |message, now| _ = message.gone.get_or_insert((now, fate)));
    }

    fn live(&self, queue: usize) -> Vec<Id> {
        self.queues[queue].live.iter().copied().collect()
    }

    /// The core has stopped running, cleanly or not, and every client with it.
    pub fn outage(&mut self) {
        let outage = self.tick();
        self.last_outage = outage;
        let in_units: BTreeSet<Id> = self.units.values().flat_map(|it| it.gets.clone()).collect();
        for queue in 0..self.queues.len() {
            (self.queues[queue].hidden_getters, self.queues[queue].purging) = (0, None);
            let keeping =
                Some(self.keeping).filter(|_| self.queues[queue].plan.keeps_nonpersistent);
            for id in self.live(queue) {
                self.change(id, "meets an outage", |message, _| {
                    match keeping.unwrap_or(Keeping::None) {
                        _ if message.draft.persistent => {}
                        Keeping::None => message.gone = Some((outage, Fate::Nonpersistent)),
                        Keeping::InDoubt => message.doubt = Some(outage),
                        Keeping::Sure => {}
                    }
                    message.doubt = message.doubt.map(|_| outage);
                    message.placed = message.placed.min(outage);
                    message.claims = in_units.contains(&id).into();
                    (message.locked, message.backouts_min) = (NEVER, 0);
                });
            }
        }
    }

    /// Panics unless a queue can have this depth.
    pub fn check_depth(&mut self, queue: usize, depth: u64) {
        self.tick();
        let Queue { live, plan, .. } = &self.queues[queue];
        let is_counted = |message: &&Message| {
            let kept = message.claims == 0 || message.locked != NEVER;
            message.arrived && kept && self.is_safe(message)
        };
        let sure = live.iter().map(|id| self.message(*id)).filter(is_counted).count();
        let least = if self.excuses.is_harmed() { 0 } else { sure };
        let possible = least as u64..=live.len() as u64;
        assert!(possible.contains(&depth), "depth: {} has {depth}, not {possible:?}", plan.name);
    }
}

impl Fate {
    fn name(self) -> &'static str {
        match self {
            Self::Removed => "is removed",
            Self::Refused => "is refused",
            Self::BackedOut => "is never committed",
            Self::Cleared => "is cleared",
            Self::Nonpersistent => "ends with its IPL",
            Self::MissingAfterIpl => "is absent after an IPL",
        }
    }
}
