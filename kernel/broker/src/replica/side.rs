//! What a machine knows of its HA partner, or of the other DR site.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_runtime::ecb::Instant;

use super::link::Key;
use super::options::Peering;
use super::report::{Report, Tier};
use super::status::{Progress, Split};

/// The halves of the other site, and any that they have replaced.
const PARTNERS_MAX: usize = 4;

struct Partner {
    report: Rc<Report>,
    heard_tick: u64,
    former_incarnation: u64,
}

pub struct Side {
    pub tier: Tier,
    pub peering: Peering,
    pub key: Key,
    /// Silence is counted in ticks, so that a machine that was paused does not blame its partner.
    pub silent_ticks_max: u64,
    /// For each of the peers' addresses, the volume that answers there.
    pub links: Vec<Cell<Option<u64>>>,
    /// The one heard last is last.
    partners: RefCell<Vec<Partner>>,
    /// Each heartbeat connection holds a clone, whoever dialled.
    pub conversations: Rc<()>,
    /// So does each connection that has been accepted, proved or not.
    pub callers: Rc<()>,
    /// As of the last report. It stands while the partner is silent.
    pub partition: Cell<Option<Split>>,
    pub feed: Feed,
}

/// The one stream that this machine sends to a side.
#[derive(Default)]
pub struct Feed {
    /// Rises to end the stream.
    pub generation: Cell<u64>,
    pub follower: Cell<Option<u64>>,
    pub is_caught_up: Cell<bool>,
    /// A resync has begun, and the follower has not yet said that its volume has all of it.
    pub awaits_root: Cell<bool>,
    pub flushed: Cell<u64>,
    /// Since the follower last caught up.
    pub resyncs: Cell<u32>,
    pub meter: Cell<Meter>,
}

impl Feed {
    pub fn end(&self) {
        self.generation.update(|generation| generation + 1);
        self.follower.set(None);
        self.is_caught_up.set(false);
        self.awaits_root.set(false);
    }

    pub fn count(&self, bytes: usize) {
        self.meter.update(|meter| Meter { done_bytes: meter.done_bytes + bytes as u64, ..meter });
    }
}

#[derive(Clone, Copy, Default)]
pub struct Meter {
    pub started: Instant,
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl Meter {
    /// Never quite done: the total is an estimate, and the follower has yet to flush it.
    pub fn progress(self, now: Instant) -> Progress {
        let (done, total) = (u128::from(self.done_bytes), u128::from(self.total_bytes));
        let left_ns =
            ((now - self.started).as_nanos() * total.saturating_sub(done)).checked_div(done);
        Progress {
            percent_done: (done * 100).checked_div(total).unwrap_or(0).min(99) as u8,
            seconds_left: left_ns.map(|ns| ns.div_ceil(1_000_000_000) as u64),
        }
    }
}

impl Side {
    pub fn new(tier: Tier, peering: &Peering, silent_ticks_max: u64) -> Self {
        Self {
            tier,
            silent_ticks_max,
            key: Key::derive(&peering.secret, if tier == Tier::Ha { "HA" } else { "DR" }),
            links: vec![Cell::new(None); peering.peers.len()],
            peering: peering.clone(),
            partners: RefCell::default(),
            conversations: Rc::default(),
            callers: Rc::default(),
            partition: Cell::new(None),
            feed: Feed::default(),
        }
    }

    pub fn is_connected(&self) -> bool {
        Rc::strong_count(&self.conversations) > 1
    }

    /// Returns whether the report is the first of its IPL, or `None` if it has been overtaken.
    pub fn note(&self, report: &Rc<Report>, tick: u64) -> Option<bool> {
        let (partners, new) = (&mut *self.partners.borrow_mut(), &report.facts);
        let (mut former_incarnation, mut is_first) = (0, true);
        if let Some(at) = partners.iter().position(|it| it.report.facts.volume == new.volume) {
            let old = &partners[at].report.facts;
            is_first = old.incarnation != new.incarnation;
            former_incarnation =
                if is_first { old.incarnation } else { partners[at].former_incarnation };
            if new.incarnation == partners[at].former_incarnation
                || !is_first && new.serial <= old.serial
            {
                return None;
            }
            partners.remove(at);
        }
        partners.push(Partner { report: report.clone(), heard_tick: tick, former_incarnation });
        partners.drain(..partners.len().saturating_sub(PARTNERS_MAX));
        Some(is_first)
    }

    /// The latest report of a partner that has not fallen silent, and that `is_wanted`.
    pub fn heard_if(&self, tick: u64, is_wanted: impl Fn(&Report) -> bool) -> Option<Rc<Report>> {
        let partners = self.partners.borrow();
        let heard = partners.iter().filter(|it| tick - it.heard_tick < self.silent_ticks_max);
        heard.map(|it| &it.report).rfind(|it| is_wanted(it)).cloned()
    }

    /// Of a site, its leader if that is heard.
    pub fn heard(&self, tick: u64) -> Option<Rc<Report>> {
        let leader = (self.tier == Tier::Dr).then(|| self.heard_if(tick, Report::leads));
        leader.flatten().or_else(|| self.heard_if(tick, |_| true))
    }

    pub fn last_heard(&self) -> Option<Rc<Report>> {
        self.partners.borrow().last().map(|partner| partner.report.clone())
    }
}
