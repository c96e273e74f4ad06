//! Queues, units of work, checkpoint and sweeper.
//!
//! Queue state is a synchronous state machine; ECBs only move bytes. A call that returns `Pending`
//! has done nothing, and wakes its waker when it is worth making again. What it waits for never
//! depends on a consumer.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

mod lane;
pub mod migration;
mod packing;
mod reason;
mod ticket;
mod totals;
mod turnstile;
mod wait;
/// Objects, and all that each remembers. Like `lane`, it knows nothing of the queue manager.
mod catalog {
    mod activity;
    pub mod attribute;
    pub mod counts;
    pub mod crowd;
    pub mod cursor;
    mod getters;
    pub mod groups;
    mod lanes;
    mod lookups;
    mod object;
    mod objects;
    pub mod packed;
    mod queue;
    pub mod returns;
    mod revisits;
    mod sleepers;
    mod spans;
    pub mod table;
    pub mod taker;
    pub mod takers;
    pub mod thresholds;
    pub mod troubles;
    pub mod width;

    pub use lanes::Lanes;
    pub use object::{Life, Object, is_private};
    pub use objects::{Catalog, QMGR_OBJECT};
    pub use queue::Queue;
}
/// What applications and commands ask for.
mod calls {
    pub mod define;
    pub mod divert;
    pub mod expire;
    pub mod get;
    pub mod handle;
    pub mod lease;
    pub mod offers;
    pub mod outcomes;
    pub mod places;
    pub mod put;
    pub mod route;
    pub mod stream;
    pub mod table;
    pub mod taking;
    pub mod unit;
}
/// Whether there is memory and disk for a put.
mod admission {
    pub mod ceiling;
    pub mod demand;
    pub mod holders;
    pub mod promises;
    pub mod quota;
    pub mod staging;
}
/// From a batch to the disk, and then to the lanes.
mod log {
    pub mod apply;
    pub mod backlog_batch;
    pub mod batch;
    pub mod commit;
    pub mod direct;
    pub mod entry;
    pub mod overtaking;
    pub mod pacing;
    pub mod survey;
}
/// Messages that wait for their time.
mod delay {
    mod agenda;
    pub mod mover;
    pub mod reserve;
    pub mod rests;
    pub mod schedule;
    mod sorter;
    mod transfer;
    mod visit;
}
/// Between memory and the pool.
mod filing {
    pub mod checkpoint;
    pub mod compaction;
    pub mod finder;
    mod returning;
    pub mod sleep;
    pub mod snapshot;
    pub mod spill;
    pub mod swbs;
    pub mod sweep;
    pub mod unreadable;
    pub mod unsweep;
}
/// Starting, and stopping cleanly.
mod ipl {
    pub mod keeping;
    pub mod log_place;
    pub mod replay;
    pub mod restart;
}
/// The log's side of HA and DR.
mod replication {
    pub mod following;
    pub mod resync;
    pub mod shipping;
}
/// What is checked as time passes, and what displays are told.
mod watch {
    pub mod books;
    pub mod expiry;
    pub mod inquiry;
    pub mod monitor;
    pub mod status;
    pub mod trend;
    pub mod trigger;
}

use alloc::rc::Rc;
use core::cell::{Cell, OnceCell, RefCell};
use core::task::{Poll, Waker};

use highbar_hal::{Arena, FRAME_BYTES};
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Ecbs, WallTime, wait_for};
use highbar_store::ctka::{Ctka, Setting};
use highbar_store::layout::geometry::FULL_SIZE;
use highbar_store::memory::{self, Mqm, SwbPool};
use highbar_store::{Fault, OpenError, Store};

pub use admission::quota::Quota;
pub use admission::staging::{Staged, StagingUse, UNIT_ITEMS_MAX};
pub use calls::define::DEFINITIONS_TOGETHER_MAX;
pub use calls::divert::{Cause, Diversion, SYSTEM_DEAD_LETTER_QUEUE};
pub use calls::expire::ExpiryTrouble;
pub use calls::get::Got;
pub use calls::handle::Handle;
pub use calls::lease::Lease;
pub use calls::places::Outflow;
pub use calls::put::{Body, PutOptions};
pub use calls::route::{ADDRESS_BYTES_MAX, Destination, NAMESAKE, OpenOptions};
pub use calls::stream::StreamCopy;
pub use calls::table::SECURITY_DIGEST;
pub use calls::unit::Unit;
pub use catalog::counts::{
    CheckpointCounts, GetDiagnostics, GetHabits, QueueCounts, Tally, Traffic,
};
pub use catalog::cursor::{Place, Selection};
pub use catalog::returns::{Caution, PlaceInLine, Poison};
pub use catalog::table::{Table, TableChange, TableKind, TableRecord};
pub use catalog::taker::{Claim, ReadGroup, Standing, Taker};
pub use catalog::{attribute, is_private};
pub use delay::schedule::{DUE_TIME_MAX, Obstacle};
pub use filing::sleep::SleepUse;
pub use filing::snapshot::Snapshot;
pub use filing::unreadable::{GIVE_UP, Withheld};
pub use ipl::restart::Topology;
pub use lane::Census;
pub use log::entry::Entry;
pub use reason::Reason;
pub use replication::following::{FollowError, Follower};
pub use replication::shipping::{Leader, Retention, Shipment};
pub use ticket::Ticket;
pub use turnstile::AdminTurn;
pub use wait::Wait;
pub use watch::books::Books;
pub use watch::inquiry::Opened;
pub use watch::monitor::{FAILED_IO_AGE, HUNG_IO_AGE};
pub use watch::status::{BlockUse, QueueStatus, Restart, Status, VolumeState};
pub use watch::trend::{Outlook, Sample};
pub use watch::trigger::Trigger;

pub use highbar_store::layout::definition::{AttributeId, Definition, Kind, Value};
pub use highbar_store::layout::page::{GroupTag, IdHash};

/// Clones share one queue manager.
#[derive(Clone)]
pub struct Qmgr(Rc<Shared>);

struct Shared {
    ecbs: Ecbs,
    console: Console,
    ctka: Ctka,
    /// MAXQ, which alone of CTKA takes effect at once.
    objects_max: Cell<u32>,
    topology: Topology,
    limits: admission::demand::Limits,
    mqm: Rc<Mqm>,
    swbs: SwbPool,
    store: Store,
    /// Never borrowed while a handle, lease or unit is dropped.
    catalog: RefCell<catalog::Catalog>,
    load: Rc<Cell<lane::Load>>,
    commits: log::commit::Commits,
    overtaking: log::overtaking::Overtaking,
    shipping: replication::shipping::Shipping,
    following: replication::following::Following,
    admission: admission::promises::Admission,
    quotas: admission::quota::Quotas,
    ceiling: admission::ceiling::Ceiling,
    staging: admission::staging::Staging,
    checkpoints: filing::checkpoint::Checkpoints,
    sleep: filing::sleep::Sleep,
    compactor: filing::compaction::Compactor,
    sweeper: filing::sweep::Sweeper,
    unsweeper: filing::unsweep::Unsweeper,
    finder: filing::finder::Finder,
    stalls: filing::unreadable::Stalls,
    administrators: Rc<turnstile::Turnstile>,
    catalog_changes: Rc<turnstile::Turnstile>,
    long_term_filings: Rc<turnstile::Turnstile>,
    snapshots: Rc<turnstile::Turnstile>,
    swb_sweeper: filing::swbs::SwbSweeper,
    delays: delay::schedule::Delays,
    rests: delay::rests::Rests,
    diversions: calls::divert::Diversions,
    /// By the queue on which the message expired.
    expiry_refusals: catalog::troubles::Troubles<calls::expire::Refusal>,
    /// Until some object has a CAPEXPRY or a STREAMQ, no put need look for one.
    has_put_rules: Cell<bool>,
    /// By the original's queue: why its copy was not made.
    stream_misses: catalog::troubles::Troubles<Reason>,
    triggers: watch::trigger::Triggers,
    abandoned: calls::handle::Abandoned,
    group_totals: catalog::groups::GroupTotals,
    table_keeper: calls::table::TableKeeper,
    role: Cell<Role>,
    serving: Cell<bool>,
    last_wait: Cell<Option<Wait>>,
    /// The most MQM entries ever in use, and when.
    high_water: Cell<(usize, WallTime)>,
    figures: watch::status::Figures,
    history: RefCell<watch::trend::History>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// IPL is replaying the log.
    Recovering,
    /// Only a partner's batches change the queues.
    Copy,
    /// A copy that holds part of a resync, and so can be neither read nor published.
    Resyncing,
    /// Applications and commands change the queues.
    Active,
}

/// A machine's storage is carved once, however many IPLs follow.
#[derive(Default)]
pub struct Storage(OnceCell<(Ctka, Arena<FRAME_BYTES>, SwbPool)>);

impl Qmgr {
    /// Reads CTKA, carves memory, recovers, and starts the queue manager's own ECBs.
    pub async fn start(ecbs: &Ecbs) -> Result<Self, OpenError> {
        Self::start_in(ecbs, &Storage::default(), Topology::Alone).await
    }

    /// If `storage` has been used before, so is the CTKA for which it was carved.
    pub async fn start_in(
        ecbs: &Ecbs,
        storage: &Storage,
        topology: Topology,
    ) -> Result<Self, OpenError> {
        let started = ecbs.now();
        let (volume, ctka) = highbar_store::read_ctka(ecbs).await?;
        let (ctka, entries, swbs) = match storage.0.get() {
            Some(carved) => carved.clone(),
            None => {
                let ctka = ctka.fitted(ecbs.platform());
                let (entries, swbs) = memory::carve(ecbs.platform(), &ctka)?;
                ecbs.use_swbs(swbs.clone());
                storage.0.get_or_init(|| (ctka, entries, swbs)).clone()
            }
        };
        let mqm = Rc::new(Mqm::new(entries));
        let store = Store::open(volume, &ctka, mqm.clone()).await?;

        let (load, limits) = (Rc::<Cell<_>>::default(), admission::demand::Limits::new(&ctka));
        let commits =
            log::commit::Commits::new(limits, store.root().cut, store.root().next_stamp.get());
        let next_object = store.root().next_object.get();
        let proportions = ecbs.platform().proportions().unwrap_or(FULL_SIZE);
        let lanes_max = proportions.awake_lanes;
        let crowd = Rc::new(catalog::crowd::Crowd::new(lanes_max));
        let (volume, totals) = (store.volume.clone(), (load.clone(), crowd.clone()));
        let catalog = catalog::Catalog::new(volume, totals, ctka.controls.clone(), next_object);
        let qmgr = Self(Rc::new(Shared {
            ecbs: ecbs.clone(),
            console: Console::new(ecbs.clone()),
            objects_max: Cell::new(ctka.objects_max),
            ctka,
            topology,
            limits,
            mqm,
            swbs,
            store,
            catalog: RefCell::new(catalog),
            load,
            commits,
            overtaking: Default::default(),
            shipping: Default::default(),
            following: Default::default(),
            admission: Default::default(),
            quotas: Default::default(),
            ceiling: Default::default(),
            staging: Default::default(),
            checkpoints: Default::default(),
            sleep: filing::sleep::Sleep::new(crowd),
            compactor: Default::default(),
            sweeper: Default::default(),
            unsweeper: Default::default(),
            finder: Default::default(),
            stalls: Default::default(),
            administrators: Default::default(),
            catalog_changes: Default::default(),
            long_term_filings: Default::default(),
            snapshots: Default::default(),
            swb_sweeper: Default::default(),
            delays: Default::default(),
            rests: Default::default(),
            diversions: Default::default(),
            expiry_refusals: Default::default(),
            has_put_rules: Cell::new(false),
            stream_misses: Default::default(),
            triggers: Default::default(),
            abandoned: Default::default(),
            group_totals: catalog::groups::GroupTotals::new(proportions.set_aside_messages),
            table_keeper: Default::default(),
            role: Cell::new(Role::Recovering),
            serving: Cell::new(true),
            last_wait: Cell::new(None),
            high_water: Cell::new((0, ecbs.wall())),
            figures: Default::default(),
            history: RefCell::default(),
        }));
        qmgr.restart(started).await?;
        Ok(qmgr)
    }

    /// As read at IPL.
    pub fn ctka(&self) -> &Ctka {
        &self.0.ctka
    }

    /// Returns what the next IPL will read. With no settings it changes nothing.
    pub async fn alter_ctka(&self, settings: &[Setting]) -> Result<Ctka, OpenError> {
        let volume = &self.0.store.volume;
        let fault = |_| volume.fault().expect("nothing else refuses a turn");
        let _turn = self.catalog_turn().await.map_err(fault)?;
        let altered = highbar_store::alter_ctka(volume, settings).await;
        altered.inspect(|ctka| self.0.objects_max.set(ctka.objects_max))
    }

    /// While it is not serving, which is any state below NORM, opens, puts and gets are refused.
    pub fn set_serving(&self, serving: bool) {
        self.0.serving.set(serving);
        self.0.ecbs.wake_all();
    }

    /// Ready once the volume has stopped.
    pub fn poll_fault(&self, waker: &Waker) -> Poll<Fault> {
        self.0.store.volume.poll_fault(waker)
    }

    pub fn has_failed(&self) -> bool {
        self.0.store.volume.has_failed()
    }

    fn with_queue<T>(&self, name: &str, ask: impl FnOnce(&catalog::Queue) -> T) -> Option<T> {
        self.catalog().find_queue(name).map(ask)
    }

    /// Waits until `poll` is ready, or the volume stops.
    async fn wait_unless_failed<T>(&self, poll: impl Fn(&Waker) -> Poll<T>) -> Result<T, Reason> {
        wait_for(|waker| self.check_volume().map(|()| poll(waker))?.map(Ok)).await
    }

    fn check_volume(&self) -> Result<(), Reason> {
        if self.has_failed() { Err(Reason::VolumeFailed) } else { Ok(()) }
    }

    fn is_replicated(&self) -> bool {
        self.0.topology != Topology::Alone
    }

    /// While this holds, the queue manager changes nothing on its own account.
    pub fn is_copy(&self) -> bool {
        self.0.role.get() != Role::Active
    }

    pub fn is_resyncing(&self) -> bool {
        self.0.role.get() == Role::Resyncing
    }

    fn check_changeable(&self) -> Result<(), Reason> {
        self.check_volume()?;
        if self.is_copy() { Err(Reason::Standby) } else { Ok(()) }
    }

    fn check_serving(&self) -> Result<(), Reason> {
        self.check_volume()?;
        if self.is_resyncing() {
            return Err(Reason::Resyncing);
        }
        if self.0.serving.get() { Ok(()) } else { Err(Reason::Quiescing) }
    }
}
