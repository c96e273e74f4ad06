//! Restart: the root, the QCCRs, the log, then the table. No queue is loaded, so depth costs nothing.

use alloc::format;

use highbar_runtime::ecb::{Class, Instant, race};
use highbar_store::layout::definition::{Definition, Kind};
use highbar_store::layout::lineage::MarkFlags;
use highbar_store::{Damage, Fault, OpenError};

use crate::catalog::QMGR_OBJECT;
use crate::delay::mover::MOVER_ECBS;
use crate::filing::finder::FIND_ECBS;
use crate::filing::sweep::SWEEP_ECBS;
use crate::filing::unsweep::UNSWEEP_ECBS;
use crate::{Qmgr, Restart, Role};

/// Whom a volume keeps in step with. Unless it is alone, it starts as a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    Alone,
    OtherSite,
    Pair,
}

impl Qmgr {
    pub(crate) async fn restart(&self, started: Instant) -> Result<(), OpenError> {
        let (store, commits, topology) = (&self.0.store, &self.0.commits, self.0.topology);
        store.make_roots_agree().await?;
        store.migrate().await?;
        if !store.claim_at_ipl() {
            let text = "the disk no longer has room for the whole volume; a write may fail";
            self.0.console.say(id!("HBAR0102W"), text);
        }
        let kept = self.find_kept().await?;
        self.restore_objects()?;
        self.allow_id_indexes();
        self.start_ecbs();

        let first_position = commits.log_end().position.get();
        self.replay(topology == Topology::Pair).await?;
        if topology == Topology::Alone {
            self.settle_tail();
        }
        if store.has_logged_records() {
            // Getters find runs through an index.
            self.checkpoint_once().await?;
        }
        self.wait_for_checkpoint_to_rest().await?;
        let tail_end = self.0.following.tail(|tail| tail.end);
        if self.lost_counter().is_none() {
            self.place_log(tail_end.is_none()).await?;
            let end = tail_end.unwrap_or(commits.log_end());
            store.resume_log_at(end, store.volume.ipl_nonce).await?;
        }
        self.restore_kept(kept).await?;
        self.0.figures.restart.set(Restart {
            finished: self.0.ecbs.wall(),
            duration: self.0.ecbs.now() - started,
            log_blocks_replayed: commits.log_end().position.get() - first_position,
            records_read: store.volume.counts().records_read,
        });
        self.0.catalog.borrow().objects().for_each(|it| self.0.triggers.note_defined(&it.settings));
        self.find_sparse_lanes();
        self.announce_syncs();
        self.0.role.set(Role::Copy);
        self.0.checkpoints.allow();
        self.review_checkpoint();
        race(self.load_table(), self.give_up_unattended()).await?;
        if self.has_unshipped_work(topology) {
            self.mark_unshipped_work().await?;
        }
        if topology == Topology::Alone {
            self.accept_changes();
        }
        Ok(())
    }

    /// Whether a partner could otherwise take this volume to hold less than it does, or will.
    fn has_unshipped_work(&self, topology: Topology) -> bool {
        let lineage = self.lineage();
        if topology == Topology::Alone {
            return lineage.epoch().is_some() && !lineage.flags().contains(MarkFlags::OPAQUE);
        }
        let has_objects = self.0.catalog.borrow().next_object > QMGR_OBJECT.0 + 1;
        lineage.epoch().is_none()
            && has_objects
            && self.tail().is_none()
            && self.lost_counter().is_none()
    }

    fn restore_objects(&self) -> Result<(), Damage> {
        let (store, catalog) = (&self.0.store, &mut *self.0.catalog.borrow_mut());
        for damage in store.qccrs.lost() {
            // Replay would drop the puts to a queue that is left out.
            if damage.may_pass() {
                return Err(damage);
            }
            let loss = "so is its duplicate; its objects are left out, and highbar salvage \
                        recovers the messages";
            store.volume.report(&damage, loss);
        }
        if let count @ 1.. = store.qccrs.mended_records() {
            let text = format!("records of QCCRs that will be written again: {count}");
            self.0.console.say(id!("HBAR0202I"), text);
        }
        store.qccrs.for_each(|qccr| {
            if let Some(lineage) = &qccr.lineage {
                self.0.shipping.restore((**lineage).clone());
            }
            self.note_put_rules(&qccr.definition);
            catalog.restore(qccr, self.is_crowded());
        });
        if catalog.object(QMGR_OBJECT).is_none() {
            catalog.insert(QMGR_OBJECT, Definition::new(Kind::QueueManager, ""));
            catalog.mark_changed(QMGR_OBJECT);
        }
        Ok(())
    }

    /// An ECB that meets a fault just ends: the monitor tells everyone.
    fn start_ecbs(&self) {
        fn start(
            qmgr: &Qmgr,
            class: Class,
            program: &'static str,
            work: impl AsyncFnOnce(&Qmgr) -> Result<(), Fault> + 'static,
        ) {
            let own = qmgr.clone();
            let created = qmgr.0.ecbs.create(class, program, async move { _ = work(&own).await });
            created.expect("the least SWB setting has room for the system's ECBs");
        }
        start(self, Class::Urgent, "LOG", Self::write_log);
        start(self, Class::Urgent, "MONITOR", Self::monitor);
        start(self, Class::Background, "CHECKPOINT", Self::take_checkpoints);
        start(self, Class::Background, "SWEEP31", Self::sweep_swbs);
        start(self, Class::Background, "EXPIRY", Self::drop_expired);
        start(self, Class::Background, "REST", Self::end_rests);
        start(self, Class::Background, "SLEEP", Self::keep_few_awake);
        start(self, Class::Background, "TABLE", Self::keep_table);
        start(self, Class::Background, "SPILL", Self::spill_and_restore);
        start(self, Class::Background, "COMPACT", Self::compact);
        if self.0.ecbs.platform().holes().is_some() {
            start(self, Class::Background, "RETURN", Self::return_space);
        }
        if !self.syncs_off().is_empty() {
            start(self, Class::Urgent, "FLUSH", Self::flush_now_and_then);
        }
        if self.start_ceiling() {
            start(self, Class::Background, "DISKSCAN", Self::scan_disk_now_and_then);
        }
        for _ in 0..MOVER_ECBS {
            start(self, Class::Background, "DELAY", Self::move_delayed);
        }
        for _ in 0..SWEEP_ECBS {
            start(self, Class::Background, "SWEEP", Self::sweep);
        }
        for _ in 0..FIND_ECBS {
            start(self, Class::Background, "FIND", Self::find);
        }
        for _ in 0..UNSWEEP_ECBS {
            start(self, Class::Background, "UNSWEEP", Self::unsweep);
        }
    }
}
