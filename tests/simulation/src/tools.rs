//! Salvage, backup and restore, each of which fills a second simulated machine.

use std::rc::Rc;
use std::task::Poll;

use highbar_hal::Clock;
use highbar_kernel::ctka::Setting;
use highbar_kernel::ecb::wait_for;
use highbar_kernel::offline::{self, BackupReader, Restore};
use highbar_kernel::qmgr::{Got, OpenOptions, Qmgr};
use highbar_sim::Simulator;

use crate::Rig;
use crate::clients::tag_of;
use crate::model::{Id, Keeping, Snapshot};
use crate::plan::{LOG_BYTES_MAX, MQM_BYTES_MAX};
use crate::seed::Seed;
use crate::world::World;

/// Salvage may bring back more than the old volume held, and any message may date from a time when
/// MQM and the log were larger.
const NEW_SETTINGS: [Setting; 3] =
    [Setting::Volume(None), Setting::Mqm(MQM_BYTES_MAX), Setting::Log(Some(LOG_BYTES_MAX))];

pub struct Backup {
    pub file: Vec<u8>,
    pub snapshot: Snapshot,
    pub is_at_scale: bool,
}

fn set_clock(simulator: &Simulator, by: &Simulator) {
    simulator.shift_wall_clock(by.wall_ms().cast_signed() - simulator.wall_ms().cast_signed());
}

impl Seed {
    fn second_machine(&mut self) -> Rig {
        let rig = Rig::new(self.random.fork());
        set_clock(&rig.simulator, &self.world.simulator);
        rig.simulator.set_proportions(self.world.plan.proportions);
        rig
    }

    /// Goes on with the volume that salvage makes of this one.
    pub fn salvage(&mut self) {
        let (old, new) = (self.world.simulator.clone(), self.second_machine().simulator.clone());
        self.world.count_at_scale("at scale: salvages");
        let records = old.medium().records().last().map_or(0, |(record, _)| record + 1);
        let report =
            offline::salvage(old.clone(), records, new.clone(), &NEW_SETTINGS, &mut |_| {});
        old.trace(format_args!("salvage: {report:?}"));
        let model = &mut self.world.model();
        if let Err(error) = report {
            panic!("salvage: {error}");
        }
        let may_undo = model.excuses.forget_volume();
        model.keeping = Keeping::None;
        model.outage();
        model.salvaged(may_undo);
        self.world.records.borrow_mut().salvaged();
        self.definitions_in_doubt = may_undo;
        // A lost DELETE or CLEAR leaves it open which queue a message belongs to.
        self.work_may_be_undone = may_undo && self.world.plan.administered;
        set_clock(&old, &new);
        old.replace_medium(new.medium().clone());
        old.set_disk_traits(self.world.plan.disk);
        self.world.count("volumes salvaged");
    }

    /// Restores the backup that the last life took, if it did, and checks all that it holds.
    pub fn check_backup(&mut self) {
        let Some(Backup { file, snapshot, is_at_scale }) = self.world.backup.take() else { return };
        let mut rig = self.second_machine();
        let ([first, rest @ ..], []) = file.as_chunks() else {
            panic!("backup: the file is not whole records");
        };
        let restored = BackupReader::new(first).and_then(|reader| {
            let mut restore = Restore::begin(reader, rig.simulator.clone(), &NEW_SETTINGS)?;
            rest.iter().try_for_each(|record| restore.push(record))?;
            restore.finish()
        });
        restored.unwrap_or_else(|error| panic!("backup: restore fails: {error}"));
        rig.restart(highbar_sim::Outage::PowerCut);
        rig.ipl().unwrap_or_else(|ending| panic!("backup: IPL after a restore: {ending:?}"));

        let world = self.world.clone();
        let checked = rig.perform("the restored queues", async move |system| {
            world.records.borrow().check_restored(&system);
            for (index, queue) in world.plan.queues.iter().enumerate() {
                if let Some(found) = contents(&world, &system.qmgr, &queue.name).await {
                    world.model().check_restored(&snapshot, index, &found);
                }
            }
        });
        checked.expect("nothing goes wrong on the second machine");
        self.world.count("backups restored");
        self.world.add("at scale: backups restored", is_at_scale.into());
    }
}

/// `None` if it has GET(DISABLED).
async fn contents(world: &Rc<World>, qmgr: &Qmgr, name: &str) -> Option<Vec<Id>> {
    let mut found = Vec::new();
    let Ok(handle) = qmgr.open(name, OpenOptions::BROWSE) else { return Some(found) };
    loop {
        let next = wait_for(|waker| match qmgr.get(&handle, waker) {
            Ok(Got::NotYet) => Poll::Pending,
            other => Poll::Ready(other.ok()),
        });
        let Got::Message(lease) = next.await? else { return Some(found) };
        let mut bytes = Vec::new();
        while let offset = bytes.len() as u32
            && offset < lease.length()
        {
            let read = wait_for(|waker| qmgr.read(&lease, offset, usize::MAX, &mut bytes, waker));
            read.await.unwrap_or_else(|reason| panic!("backup: a restored message gives {reason}"));
        }
        found.push(world.model().identify(&bytes, tag_of(&lease)));
    }
}
