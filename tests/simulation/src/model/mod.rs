//! What the queues must, may and must not hold, going only by what clients have asked and heard.
//!
//! The model never looks inside the core. A call takes effect at some moment between being asked
//! and being answered, and one that is never answered stays in doubt until a get settles it.

mod admin;
mod consumers;
mod copy;
mod delay;
mod depth;
mod get;
mod offspring;
mod put;
mod rest;
mod unit;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use highbar_hal::Clock;
use highbar_kernel::qmgr::{Definition, IdHash};
use highbar_sim::Simulator;

pub use consumers::ConsumerId;
pub use copy::Snapshot;
pub use get::{Browse, Getter, Wanted};
pub use put::{Draft, label};
pub use unit::{UnitId, UnitOfWork};

use crate::Tally;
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
    /// To its expiry queue.
    Moved,
    /// A dead letter whose original has left in another way.
    Forestalled,
    /// A dead letter that is on the dead-letter queue instead.
    Diverted,
    /// Salvage may have kept it both where it was and where it was being moved to. The model
    /// follows it no further, and a client that gets it throws it away.
    Stray,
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
    /// The message that a client put: itself, or the one that it is a copy or a dead letter of.
    original: Id,
    message_id: IdHash,
    is_dead_letter: bool,
    copy: Option<(Id, offspring::Bond)>,
    dead_letter: Option<Id>,
    /// The priority at which the queue holds it.
    place: u8,
    /// Its time to live, as CAPEXPRY leaves it.
    life_ms: Option<u64>,
    earliest_expiry_ms: u64,
    latest_expiry_ms: u64,
    /// It got its place in the queue between these two.
    offered: Tick,
    placed: Tick,
    /// A delayed message or a dead letter had come to where getters see it by then. Otherwise 0.
    joined: Tick,
    /// It was confirmed before it was due.
    has_waited: bool,
    /// Messages on one connection get their places in order.
    connection: Option<u64>,
    /// It was confirmed, or has been delivered.
    arrived: bool,
    /// Getters and units of work that have it, or may.
    claims: u32,
    holder: Option<ConsumerId>,
    /// An ECB has surely held its lease since then.
    locked: Tick,
    /// It may be gone. A get that starts after this time, and finds it, shows that it is not.
    doubt: Option<Tick>,
    /// Lost to damage, for now or for good.
    damaged: bool,
    gone: Option<(Tick, Fate)>,
    /// Any get that started after this time could have had it.
    available: Tick,
    /// Its last pause for a BODELAY, if an ECB caused that.
    rest: Range<Tick>,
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
    /// The live ones that may still be delayed, by due time.
    waiting: BTreeSet<(u64, Id)>,
    has_strays: bool,
    /// Getters that may hold leases on messages that they have not told the model of.
    hidden_getters: u32,
    last_hidden: Tick,
    rests: rest::Rests,
    sharing: consumers::Sharing,
}

pub struct Model {
    simulator: Rc<Simulator>,
    plan: Plan,
    clock: Tick,
    last_outage: Tick,
    /// The start of this life, if it has a sound disk and room enough.
    calm_since: Tick,
    /// The wall clock may be set back, but what has expired may be gone.
    wall_high_ms: u64,
    messages: Vec<Message>,
    queues: Vec<Queue>,
    /// Those whose commit has been asked for and not answered.
    units: BTreeMap<UnitId, UnitOfWork>,
    pub excuses: Excuses,
    pub tally: Tally,
    pub volume_may_fill: bool,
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
            waiting: BTreeSet::new(),
            has_strays: false,
            hidden_getters: 0,
            last_hidden: 0,
            rests: Default::default(),
            sharing: Default::default(),
        };
        Self {
            excuses: Excuses::new(simulator.clone()),
            tally: Tally::default(),
            volume_may_fill: false,
            keeping: Keeping::None,
            simulator,
            plan: plan.clone(),
            clock: 0,
            last_outage: 0,
            calm_since: NEVER,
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

    /// Whether it is surely on its queue, delayed or not, and nobody has it.
    fn is_at_rest(&self, message: &Message) -> bool {
        message.arrived && message.claims == 0 && self.is_safe(message)
    }

    /// The one way to change a message, which keeps its queue's sets true.
    fn change(&mut self, id: Id, what: &str, change: impl FnOnce(&mut Message, Tick)) {
        let now = self.tick();
        self.simulator.trace(format_args!("model: {id:?} {what}"));
        change(&mut self.messages[id.0 as usize], now);
        let message = self.message(id);
        let available = message.joined != NEVER && self.is_at_rest(message);
        let message = &mut self.messages[id.0 as usize];
        let queue = &mut self.queues[message.draft.queue];
        let rank = (Reverse(message.place), message.offered, id);
        if message.gone.is_some() {
            queue.live.remove(&id);
        }
        if let Some(due_ms) = message.draft.due_ms {
            match message.joined == NEVER && queue.live.contains(&id) {
                true => queue.waiting.insert((due_ms, id)),
                false => queue.waiting.remove(&(due_ms, id)),
            };
        }
        queue.sharing.review(id, message, now);
        if available && message.available == NEVER {
            message.available = message.is_back_by(now);
            queue.available.insert(rank);
        } else if !available && message.available != NEVER {
            message.available = NEVER;
            queue.available.remove(&rank);
        }
    }

    fn end(&mut self, id: Id, fate: Fate) {
        self.change(id, fate.name(), |message, now| _ = message.gone.get_or_insert((now, fate)));
        self.end_offspring(id, fate);
    }

    fn live(&self, queue: usize) -> Vec<Id> {
        self.queues[queue].live.iter().copied().collect()
    }

    pub fn begin_life(&mut self, disk_may_fail: bool) {
        let now = self.tick();
        let Plan { damaging, misreading, .. } = self.plan;
        let is_troubled = disk_may_fail || damaging || misreading || self.volume_may_fill;
        self.calm_since = if is_troubled { NEVER } else { now };
        (0..self.queues.len()).for_each(|queue| self.inherit_rests(queue));
    }

    /// The core has stopped running, cleanly or not, and every client with it.
    pub fn outage(&mut self) {
        let outage = self.tick();
        (self.last_outage, self.calm_since) = (outage, NEVER);
        let in_units: BTreeSet<Id> = self.units.values().flat_map(|it| it.gets.clone()).collect();
        for queue in 0..self.queues.len() {
            (self.queues[queue].hidden_getters, self.queues[queue].purging) = (0, None);
            self.forget_consumers(queue);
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
                    if !message.is_unborn() {
                        message.placed = message.placed.min(outage);
                    }
                    message.claims = in_units.contains(&id).into();
                    (message.locked, message.backouts_min, message.rest) = (NEVER, 0, 0..0);
                });
            }
        }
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
            Self::Moved => "is moved to its expiry queue",
            Self::Forestalled => "has an original that never expired",
            Self::Diverted => "is on the dead-letter queue",
            Self::Stray => "may have been doubled by salvage",
        }
    }
}
