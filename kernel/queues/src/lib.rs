//! Queues, units of work, checkpoint and sweeper.
//!
//! Queue state is a synchronous state machine; ECBs only move bytes. A call that returns `Pending`
//! has done nothing, and wakes its waker when it is worth making again. What it waits for never
//! depends on a consumer.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod address;
mod apply;
pub mod attribute;
mod audit;
mod backlog_batch;
mod below;
mod catalog;
mod ceiling;
mod checkpoint;
mod commit;
mod copying;
mod define;
mod direct;
mod divert;
mod draft;
mod entry;
mod expiry;
mod express;
mod following;
mod get;
mod handle;
mod inquiry;
mod keeping;
mod lane;
mod lease;
mod log_place;
mod monitor;
mod object;
mod offers;
mod pacing;
mod places;
mod private;
mod put;
mod quota;
mod reason;
mod replay;
mod restart;
mod returns;
mod room;
mod route;
mod shipping;
mod staging;
mod status;
mod survey;
mod sweep;
mod trend;
mod trigger;
mod unit;
mod unreadable;
mod unsweep;

use alloc::rc::Rc;
use core::cell::{Cell, OnceCell, RefCell};
use core::task::{Poll, Waker};

use highbar_hal::{Arena, FRAME_BYTES};
use highbar_runtime::console::Console;
use highbar_runtime::ecb::Ecbs;
use highbar_store::ctka::{Ctka, Setting};
use highbar_store::memory::{self, Mqm, SwbPool};
use highbar_store::{Fault, OpenError, Store};

pub use audit::Audit;
pub use checkpoint::CheckpointCounts;
pub use commit::Ticket;
pub use copying::Snapshot;
pub use define::AdminTurn;
pub use divert::{Cause, Diversion, SYSTEM_DEAD_LETTER_QUEUE};
pub use draft::Holding;
pub use entry::Entry;
pub use get::Got;
pub use handle::{GetDiagnostics, GetHabits, Handle, OpenOptions, Selection};
pub use inquiry::{Ages, Opened};
pub use lane::Census;
pub use lease::Lease;
pub use monitor::{FAILED_IO_NS, HUNG_IO_NS};
pub use places::{Outflow, Place, SENT_PREFIX};
pub use private::is_private;
pub use put::{Body, PutOptions};
pub use quota::Quota;
pub use reason::Reason;
pub use restart::{Company, RestartError};
pub use returns::{Caution, PlaceInLine, Poison};
pub use route::{ADDRESS_BYTES_MAX, Destination, NAMESAKE};
pub use shipping::{Retention, Shipment};
pub use staging::Staged;
pub use status::{
    BlockUse, QueueCounts, QueueStatus, Restart, Status, Tally, Traffic, VolumeState,
};
pub use trend::{Outlook, Sample};
pub use trigger::Trigger;
pub use unit::Unit;
pub use unreadable::{GIVE_UP, Withheld};

pub use highbar_store::layout::definition::{AttributeId, Definition, Kind, Value};
pub use highbar_store::layout::page::IdHash;

/// Clones share one queue manager.
#[derive(Clone)]
pub struct Qmgr(Rc<Shared>);

struct Shared {
    ecbs: Ecbs,
    console: Console,
    ctka: Ctka,
    limits: room::Limits,
    mqm: Rc<Mqm>,
    swbs: SwbPool,
    store: Store,
    /// Never borrowed while a handle, lease or unit is dropped.
    catalog: RefCell<catalog::Catalog>,
    load: Rc<Cell<lane::Load>>,
    commits: commit::Commits,
    shipping: shipping::Shipping,
    following: following::Following,
    room: room::Room,
    quotas: quota::Quotas,
    staging: staging::Staging,
    checkpoints: checkpoint::Checkpoints,
    sweeper: sweep::Sweeper,
    unsweeper: unsweep::Unsweeper,
    stalls: unreadable::Stalls,
    administrators: define::Turnstile,
    catalog_changes: define::Turnstile,
    long_term_filings: define::Turnstile,
    below: below::BelowBar,
    diversions: divert::Diversions,
    triggers: trigger::Triggers,
    abandoned: handle::Abandoned,
    recovering: Cell<bool>,
    serving: Cell<bool>,
    /// The most MQM entries ever in use, and when.
    high_water: Cell<(usize, u64)>,
    restart: Cell<Restart>,
    history: RefCell<trend::History>,
}

/// A machine's storage is carved once, however many IPLs follow.
#[derive(Default)]
pub struct Storage(OnceCell<(Ctka, Arena<FRAME_BYTES>, SwbPool)>);

impl Qmgr {
    /// Reads CTKA, carves memory, recovers, and starts the queue manager's own ECBs.
    pub async fn start(ecbs: &Ecbs) -> Result<Self, RestartError> {
        Self::start_in(ecbs, &Storage::default(), Company::Alone).await
    }

    /// If `storage` has been used before, so is the CTKA for which it was carved.
    pub async fn start_in(
        ecbs: &Ecbs,
        storage: &Storage,
        company: Company,
    ) -> Result<Self, RestartError> {
        let started_ns = ecbs.now_ns();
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

        let (load, commits) = (Rc::<Cell<_>>::default(), commit::Commits::default());
        commits.log_end.set(store.root().cut);
        commits.next_stamp.set(store.root().next_stamp.get());
        let catalog = catalog::Catalog::new(
            store.volume.clone(),
            load.clone(),
            store.root().next_object.get(),
        );
        let qmgr = Self(Rc::new(Shared {
            ecbs: ecbs.clone(),
            console: Console::new(ecbs.clone()),
            limits: room::Limits::new(&ctka),
            ctka,
            mqm,
            swbs,
            store,
            catalog: RefCell::new(catalog),
            load,
            commits,
            shipping: Default::default(),
            following: following::Following { is_copy: true.into(), ..Default::default() },
            room: Default::default(),
            quotas: Default::default(),
            staging: Default::default(),
            checkpoints: Default::default(),
            sweeper: Default::default(),
            unsweeper: Default::default(),
            stalls: Default::default(),
            administrators: Default::default(),
            catalog_changes: Default::default(),
            long_term_filings: Default::default(),
            below: Default::default(),
            diversions: Default::default(),
            triggers: Default::default(),
            abandoned: Default::default(),
            recovering: Cell::new(true),
            serving: Cell::new(true),
            high_water: Cell::new((0, ecbs.wall_ms())),
            restart: Cell::default(),
            history: RefCell::default(),
        }));
        qmgr.restart(started_ns, company).await?;
        Ok(qmgr)
    }

    /// As read at IPL.
    pub fn ctka(&self) -> &Ctka {
        &self.0.ctka
    }

    /// Returns what the next IPL will read. With no settings it changes nothing.
    pub async fn alter_ctka(&self, settings: &[Setting]) -> Result<Ctka, OpenError> {
        let volume = &self.0.store.volume;
        let _turn = self
            .catalog_turn()
            .await
            .map_err(|_| volume.fault().expect("nothing else refuses a turn"))?;
        highbar_store::alter_ctka(volume, settings).await
    }

    /// While it is not serving, which is any state below NORM, opens, puts and gets are refused.
    pub fn set_serving(&self, serving: bool) {
        self.0.serving.set(serving);
        self.wake_everyone();
    }

    /// Ready once the volume has stopped.
    pub fn poll_fault(&self, waker: &Waker) -> Poll<Fault> {
        self.0.store.volume.poll_fault(waker)
    }

    pub fn has_failed(&self) -> bool {
        self.0.store.volume.has_failed()
    }

    fn check_volume(&self) -> Result<(), Reason> {
        if self.has_failed() { Err(Reason::VolumeFailed) } else { Ok(()) }
    }

    fn check_serving(&self) -> Result<(), Reason> {
        self.check_volume()?;
        if self.is_drafting() {
            return Err(Reason::Resyncing);
        }
        if self.0.serving.get() { Ok(()) } else { Err(Reason::Quiescing) }
    }
}
