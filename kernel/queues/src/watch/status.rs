//! Counters for displays. Counts are since IPL.

use alloc::string::String;
use core::cell::Cell;

use highbar_runtime::ecb::{Duration, WallTime};
use highbar_store::IoCounts;
use highbar_store::layout::PAYLOAD_BYTES;

use crate::lane::Lane;
use crate::{CheckpointCounts, GetDiagnostics, HUNG_IO_AGE, Qmgr, QueueCounts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueStatus {
    /// Committed and not removed, leased ones included.
    pub depth: u64,
    /// They wait for their time, and are not in the depth.
    pub delayed_messages: u64,
    pub persistent_messages: u64,
    pub persistent_bytes: u64,
    /// Found in damaged records. They are not in the depth.
    pub damaged_messages: u64,
    /// In records that the disk fails to read. They are in the depth.
    pub unreadable_messages: u64,
    /// False for a 31-bit queue. During a migration it still gives the old kind.
    pub uses_mqm: bool,
    pub swbs: u64,
    pub mqm_entries: u64,
    /// Those of them that are not in the pool yet.
    pub unfiled_entries: u64,
    pub pool_records: u64,
    /// About how many of those compaction has yet to give back.
    pub sparse_records: u64,
    /// About how many in the pool a search by ID would read one by one.
    pub unindexed_messages: u64,
    pub counts: QueueCounts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeState {
    Running,
    /// An I/O has been out for this long.
    Hung {
        age: Duration,
    },
    Failed(String),
}

/// Of MQM or of the SWB pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockUse {
    pub total: u64,
    pub in_use: u64,
    pub high_water: u64,
    pub base_address: u64,
}

impl<const N: usize> From<&highbar_hal::Arena<N>> for BlockUse {
    fn from(arena: &highbar_hal::Arena<N>) -> Self {
        let figures = [arena.capacity(), arena.in_use(), arena.high_water(), arena.base_address()];
        let [total, in_use, high_water, base_address] = figures.map(|n| n as u64);
        Self { total, in_use, high_water, base_address }
    }
}

/// What the last IPL did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restart {
    pub finished: WallTime,
    pub duration: Duration,
    pub log_blocks_replayed: u64,
    pub records_read: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub volume: VolumeState,
    pub serving: bool,
    pub mqm: BlockUse,
    pub mqm_high_water_time: WallTime,
    /// Entries that hold index nodes.
    pub index_cache_entries: u64,
    pub swbs: BlockUse,
    pub log_blocks: u64,
    pub log_blocks_in_use: u64,
    pub batches_logged: u64,
    pub runs_filed_directly: u64,
    /// How many sorts of waiting messages have ended.
    pub delays_sorted: u64,
    /// The pool as it has grown so far, without the log.
    pub pool_records: u64,
    pub pool_records_in_use: u64,
    /// Free ones that the file system has back, or soon will.
    pub pool_records_returned: u64,
    pub runs_compacted: u64,
    pub checkpoints: CheckpointCounts,
    pub io: IoCounts,
    pub ios_in_flight: u64,
    pub restart: Restart,
}

/// Nothing depends on these but displays.
#[derive(Default)]
pub struct Figures {
    pub batches_logged: Cell<u64>,
    pub runs_filed_directly: Cell<u64>,
    pub delays_sorted: Cell<u64>,
    pub restart: Cell<Restart>,
}

impl Qmgr {
    pub fn queue_status(&self, name: &str) -> Option<QueueStatus> {
        let catalog = self.catalog();
        let queue = catalog.find_queue(name)?;
        let lanes = || queue.lanes.values();
        let persistent = || queue.ready_lanes().filter(|lane| lane.key().lane.is_persistent());
        Some(QueueStatus {
            depth: queue.depth(),
            delayed_messages: queue.delayed_messages(),
            persistent_messages: persistent().map(Lane::depth).sum(),
            persistent_bytes: persistent().map(Lane::body_bytes).sum(),
            damaged_messages: lanes().map(Lane::damaged_messages).sum(),
            unreadable_messages: self.withheld_on(queue).unreadable,
            uses_mqm: queue.width.shows_as_64_bit(),
            swbs: lanes().map(|lane| lane.swbs.in_use).sum::<usize>() as u64,
            mqm_entries: queue.resident_entries() as u64,
            unfiled_entries: queue.unfiled_entries() as u64,
            pool_records: lanes().map(|lane| lane.index.pool_records).sum(),
            counts: *queue.counts,
            unindexed_messages: queue.ready_lanes().map(Lane::unindexed_messages).sum(),
            sparse_records: lanes().map(|lane| lane.waste_bytes() / PAYLOAD_BYTES as u64).sum(),
        })
    }

    pub fn get_diagnostics(&self, name: &str) -> Option<GetDiagnostics> {
        self.with_queue(name, |queue| queue.diagnostics.clone())
    }

    pub fn status(&self) -> Status {
        let (shared, store) = (&self.0, &self.0.store);
        let age = shared.ecbs.oldest_io_age();
        self.note_high_water();
        Status {
            volume: match store.volume.fault() {
                Some(fault) => VolumeState::Failed(fault.0),
                None if age >= HUNG_IO_AGE => VolumeState::Hung { age },
                None => VolumeState::Running,
            },
            serving: shared.serving.get(),
            mqm: shared.mqm.arena().into(),
            mqm_high_water_time: shared.high_water.get().1,
            index_cache_entries: store.indexes.cached_entries() as u64,
            swbs: (&shared.swbs).into(),
            log_blocks: store.log_blocks(),
            log_blocks_in_use: store.log_blocks_in_use(shared.commits.log_end()),
            batches_logged: shared.figures.batches_logged.get(),
            runs_filed_directly: shared.figures.runs_filed_directly.get(),
            delays_sorted: shared.figures.delays_sorted.get(),
            pool_records: store.pool.records() - store.log_pool_records(),
            pool_records_in_use: store.pool.busy_records().saturating_sub(store.log_pool_records()),
            pool_records_returned: store.pool.shut_records(),
            runs_compacted: shared.compactor.runs_replaced.get(),
            checkpoints: shared.checkpoints.counts(),
            io: store.volume.counts(),
            ios_in_flight: shared.ecbs.ios_in_flight() as u64,
            restart: shared.figures.restart.get(),
        }
    }

    pub(crate) fn note_high_water(&self) {
        let entries = self.0.mqm.arena().high_water();
        if entries > self.0.high_water.get().0 {
            self.0.high_water.set((entries, self.0.ecbs.wall()));
        }
    }
}
