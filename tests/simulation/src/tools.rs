//! Salvage, backup and restore, each of which fills a second simulated machine.

use highbar_hal::Clock;
use highbar_kernel::ctka::Setting;
use highbar_kernel::ecb::Duration;
use highbar_kernel::offline::{self, BackupReader, Restore};
use highbar_kernel::qmgr::{QueueStatus, Reason};
use highbar_kernel::system::System;
use highbar_sim::Simulator;

use crate::Rig;
use crate::clients::contents;
use crate::model::{Keeping, Snapshot};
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
        let queues = report.unwrap_or_else(|error| panic!("salvage: {error}")).queues;
        let may_undo = model.excuses.forget_volume();
        model.keeping = Keeping::None;
        model.outage();
        model.salvaged(may_undo, |name| queues.iter().any(|it| it.name == name && it.doubtful > 0));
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

        let (world, simulator) = (self.world.clone(), rig.simulator.clone());
        let checked = rig.perform("the restored queues", async move |system| {
            world.records.borrow().check_restored(&system);
            await_delayed(&world, &system, &simulator, &snapshot).await;
            for (index, queue) in world.plan.queues.iter().enumerate() {
                match contents(&world, &system.qmgr, &queue.name, index).await {
                    Ok(found) => world.model().check_restored(&snapshot, index, &found),
                    Err(Reason::UnknownObjectName) => {
                        world.model().check_restored(&snapshot, index, &[])
                    }
                    Err(Reason::GetInhibited) => {}
                    Err(reason) => panic!("backup: a restored queue gives {reason}"),
                }
            }
        });
        checked.expect("nothing goes wrong on the second machine");
        self.world.count("backups restored");
        self.world.add("at scale: backups restored", is_at_scale.into());
    }
}

/// Sets the second machine's clock to when all are due, and waits until they have joined their queues.
async fn await_delayed(world: &World, system: &System, simulator: &Simulator, snapshot: &Snapshot) {
    let statuses = || world.plan.queues.iter().map(|queue| system.qmgr.queue_status(&queue.name));
    for (index, status) in statuses().enumerate() {
        let delayed = status.map_or(0, |status| status.delayed_messages);
        world.model().check_restored_delays(snapshot, index, delayed, simulator.wall_ms());
    }
    let wait_ms = world.model().last_due_ms().saturating_sub(simulator.wall_ms());
    simulator.shift_wall_clock(wait_ms.cast_signed());
    let has_more = |it: QueueStatus| it.delayed_messages + it.counts.uncommitted_puts > 0;
    while statuses().flatten().any(has_more) {
        system.ecbs.sleep_for(Duration::from_millis(200)).await;
    }
}
