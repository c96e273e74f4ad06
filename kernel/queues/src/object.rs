//! A defined object and, if it is a local queue, its lanes.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::definition::Definition;
use highbar_store::layout::{LaneId, ObjectId};

use super::GetDiagnostics;
use super::attribute::Settings;
use super::handle::Releases;
use super::lane::Lane;
use super::quota::Intake;
use super::returns::Returns;
use super::status::QueueCounts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Defined,
    /// Its deletion is being logged, so nobody may open it.
    Deleting,
    /// It has no name. It stays until checkpoints have freed its records.
    Deleted,
}

pub struct Object {
    pub id: ObjectId,
    /// Of its QCCR.
    pub ordinal: usize,
    pub name: Rc<str>,
    pub definition: Definition,
    pub settings: Settings,
    pub life: Life,
    /// Whether the next checkpoint must visit it.
    pub changed: bool,
    /// Its SWBs are being checkpointed, and puts and gets must wait.
    pub held: bool,
    /// Some of its messages are still in the other kind of memory.
    pub migrating: bool,
    /// Whether its one input handle, if it has one, keeps others out.
    pub input_is_exclusive: bool,
    pub releases: Releases,
    pub returns: Returns,
    /// No poison message is diverted before this time.
    pub divert_again_ns: u64,
    pub triggers_due: u64,
    pub triggered_ns: u64,
    /// Its depth trigger has fired, and its definition does not say so yet.
    pub depth_trigger_spent: bool,
    /// The operator was last told: 0 nothing, 1 of QDEPTHHI, 2 that it is full.
    pub depth_alarm: u8,
    pub lanes: BTreeMap<LaneId, Lane>,
    /// Getters that wait for an arrival or an unsweep.
    pub getters: WaitList,
    pub counts: QueueCounts,
    pub intake: Intake,
    pub diagnostics: GetDiagnostics,
    /// Since the last tick of the monitor.
    pub got_bytes: u64,
    /// How many messages had been got at that tick.
    pub gets_seen: u64,
}

impl Object {
    pub fn new(id: ObjectId, ordinal: usize, definition: Definition) -> Self {
        Self {
            id,
            ordinal,
            name: definition.name.as_str().into(),
            settings: Settings::of(&definition),
            definition,
            life: Life::Defined,
            changed: false,
            held: false,
            migrating: false,
            input_is_exclusive: false,
            releases: Releases::default(),
            returns: Returns::default(),
            divert_again_ns: 0,
            triggers_due: 0,
            triggered_ns: 0,
            depth_trigger_spent: false,
            depth_alarm: 0,
            lanes: BTreeMap::new(),
            getters: WaitList::default(),
            counts: QueueCounts::default(),
            intake: Intake::default(),
            diagnostics: GetDiagnostics::default(),
            got_bytes: 0,
            gets_seen: 0,
        }
    }

    pub fn depth(&self) -> u64 {
        self.lanes.values().map(Lane::depth).sum()
    }

    pub fn resident_entries(&self) -> usize {
        self.lanes.values().map(Lane::resident_entries).sum()
    }

    /// Those of them that are not in the pool yet.
    pub fn unfiled_entries(&self) -> usize {
        let loads = self.lanes.values().map(Lane::load);
        loads.map(|load| load.unfiled_persistent_entries + load.unfiled_nonpersistent_entries).sum()
    }

    /// A getter that has only just started counts at once.
    pub fn get_bytes_per_s(&self) -> u64 {
        self.counts.get_bytes_per_s.max(self.got_bytes)
    }

    pub fn has_readers(&self) -> bool {
        self.counts.input_handles + self.counts.browse_handles > 0
    }

    pub fn is_in_use(&self) -> bool {
        let counts = &self.counts;
        self.has_readers() || counts.output_handles + counts.uncommitted_puts > 0
    }
}
