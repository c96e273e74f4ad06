//! One life: from an IPL, through the work of its clients, to an outage or a stop.

use std::rc::Rc;

use highbar_hal::Event;
use highbar_kernel::ecb::{Class, Duration, nanos};
use highbar_kernel::ipl::Exit;
use highbar_kernel::qmgr::{FAILED_IO_AGE, Kind, Qmgr, VolumeState};
use highbar_kernel::system::System;
use highbar_sim::{Mishap, Outage, SECOND_NS};

use crate::clients::{Administrator, Crowd, Local, Stopped, records};
use crate::model::Keeping;
use crate::seed::Seed;
use crate::world::World;
use crate::{Ending, damage, scale};

/// Freeing what a CLEAR or a sweep left takes more than one.
const SETTLING_CHECKPOINTS_MAX: usize = 8;

impl Seed {
    /// The last has no clients and no trouble, and always drains.
    pub fn live(&mut self, system: System, is_last: bool) {
        let changes_before = self.world.simulator.disk_counts().changes;
        if !is_last {
            self.plan_trouble();
        }
        self.plan_read_errors(100);
        self.world.model().volume_may_fill |= system.qmgr.ctka().volume_bytes.is_some();
        self.world.model().begin_life(self.disk_may_fail);
        attend_to_bad_sectors(&self.world, &system);
        let crowd = Crowd::new(self.world.clone(), system.clone());
        let deep_queues = scale::deep_queues(&self.world.simulator);
        let ending = self.serve(&crowd, is_last).err();
        tally(&self.world, &system.qmgr, &deep_queues);
        match ending {
            Some(Ending::Down) if self.world.model().keeping == Keeping::InDoubt => {
                self.world.count("outages in a stop");
            }
            Some(Ending::Down) => {
                self.world.count("outages in service");
                let has_spills = system.qmgr.staging_use().pool_records > 0;
                self.world.add("outages with work spilled", has_spills.into());
                if system.qmgr.status().checkpoints.in_progress {
                    self.world.count_at_scale("at scale: outages in a checkpoint");
                }
            }
            Some(Ending::Exited(Exit::Stopped)) => {
                self.world.model().keeping = Keeping::Sure;
                self.world.count("clean stops");
            }
            Some(Ending::Exited(Exit::Failed(cause))) => {
                let explained = self.disk_may_fail || self.world.model().excuses.is_severe();
                assert!(explained, "failure: on a sound disk, {cause}");
                self.world.count("stops for a failed disk");
            }
            None => {
                self.changes_per_life = self.world.simulator.disk_counts().changes - changes_before;
                self.world.count("outages at rest");
            }
        }
        self.restart();
    }

    fn plan_trouble(&mut self) {
        let changes_max =
            self.random.pick(&[30, 100, self.changes_per_life, self.changes_per_life * 3]);
        if self.random.percent(70) {
            self.plan_outage(changes_max);
        }
        let duration_ns = self.random.skewed(SECOND_NS..=2 * nanos(FAILED_IO_AGE));
        let flushes = Mishap::FailFlushes(self.random.pick(&[1, u64::MAX]));
        let mishap = if self.world.plan.damaging && self.random.percent(40) {
            self.random.pick(&[Mishap::DropWrite, Mishap::MisdirectWrite])
        } else if self.random.percent(12) {
            self.disk_may_fail = true;
            self.random.pick(&[Mishap::FailWrite, flushes, Mishap::Hang { duration_ns }])
        } else {
            return;
        };
        self.world.simulator.plan_mishap(mishap, self.random.within(0..=changes_max));
    }

    /// `Ok` if the machine is still running at the end.
    fn serve(&mut self, crowd: &Rc<Crowd>, is_last: bool) -> Result<(), Ending> {
        let mut administrator = Administrator::new(crowd.clone(), self.random.fork());
        self.audit()?;
        let world = self.world.clone();
        self.perform("RESET", async move |system| {
            records::reset_if_damaged(&world, &system).await
        })?;
        self.perform("DEFINE", async move |_| administrator.define_all(false).await)?;
        if !is_last {
            self.serve_clients(crowd)?;
            self.audit()?;
        }
        if is_last || self.random.percent(15) {
            self.drain(crowd)?;
        }
        Ok(())
    }

    fn serve_clients(&mut self, crowd: &Rc<Crowd>) -> Result<(), Ending> {
        let Self { rig, world, random, .. } = self;
        world.renew_allowance();
        let (mut outsiders, mut turn) = (crowd.gather(random), 0);
        let stops = random.percent(world.plan.stopping_percent);
        let mut stop_turn = stops.then(|| random.skewed(1..=2000));
        let damage_turn =
            (world.plan.damaging && random.percent(30)).then(|| random.skewed(1..=1000));
        let mut is_served = || {
            if crowd.has_progressed.take() {
                return Some(false);
            }
            turn += 1;
            outsiders.poll();
            if damage_turn == Some(turn) {
                damage::inflict(&world.simulator, random);
            }
            if stop_turn.take_if(|stop_turn| turn == *stop_turn || crowd.is_done()).is_some() {
                world.simulator.raise(Event::StopRequested);
                world.model().keeping = Keeping::InDoubt;
                if random.percent(40) {
                    let delay_ns = random.within(0..=world.plan.disk.latency_ns);
                    world.simulator.plan_outage(Outage::PowerCut, random.skewed(0..=60), delay_ns);
                }
            }
            (!stops && crowd.is_done()).then_some(true)
        };
        // The rig's patience is for one step, as a long life on a slow disk may take hours.
        let mut served = Ok(false);
        while served == Ok(false) {
            served = rig.run_until(crowd, &mut is_served);
        }
        // They hear what was sent before the machine went down.
        outsiders.poll();
        served.map(drop)
    }

    /// If the queue manager stops serving meanwhile, waits for the machine to end.
    fn perform(
        &self,
        what: &'static str,
        work: impl AsyncFnOnce(System) -> Result<(), Stopped> + 'static,
    ) -> Result<(), Ending> {
        self.rig.perform(what, work)?.or_else(|Stopped| self.rig.run_until("the exit", || None))
    }

    fn audit(&self) -> Result<(), Ending> {
        let world = self.world.clone();
        self.perform("the audit", async move |System { qmgr, .. }| audit(&world, &qmgr).await)
    }

    /// Takes everything off every queue, and checks that it leaves nothing behind.
    fn drain(&mut self, crowd: &Rc<Crowd>) -> Result<(), Ending> {
        let mut administrator = Administrator::new(crowd.clone(), self.random.fork());
        let (mut drainer, world) =
            (Local::new(crowd.clone(), self.random.fork()), self.world.clone());
        self.perform("the drain", async move |system| {
            records::delete_all(&world, &system).await?;
            let qmgr = system.qmgr;
            administrator.define_all(true).await?;
            drainer.drain().await?;
            qmgr.checkpoint().await.map_err(|_| Stopped)?;
            for (index, queue) in world.plan.queues.iter().enumerate() {
                let status = qmgr.queue_status(&queue.name).expect("it is defined");
                if status.damaged_messages > 0 {
                    assert!(world.model().excuses.is_harmed(), "loss: damage on a sound disk");
                    administrator.clear(index).await?;
                }
            }
            // Salvage makes up a name for a queue whose definition or deletion it cannot find.
            for name in qmgr.names(Kind::LocalQueue) {
                let is_planned = world.plan.queues.iter().any(|queue| queue.name == name);
                if !is_planned && world.model().excuses.is_harmed() {
                    qmgr.clear(&name).await.map_err(|_| Stopped)?;
                }
            }
            drainer.probe().await?;
            check_nothing_is_left(&world, &qmgr).await
        })
    }
}

/// An operator who gives up the records that will never read again, and only those.
fn attend_to_bad_sectors(world: &World, system: &System) {
    let (simulator, System { ecbs, qmgr, .. }) = (world.simulator.clone(), system.clone());
    let work = async move {
        loop {
            ecbs.sleep_for(Duration::from_secs(2)).await;
            if qmgr.unreadable_records().into_iter().all(|record| simulator.is_ruined(record)) {
                qmgr.give_up_unreadable();
            }
        }
    };
    if world.plan.damaging {
        system.ecbs.create(Class::Background, "operator", work).expect("an ECB is free");
    }
}

async fn audit(world: &World, qmgr: &Qmgr) -> Result<(), Stopped> {
    match highbar_formats::audit(qmgr).await {
        Ok(audit) => {
            world.count("audits");
            world.add("audits of ID indexes", (audit.id_tables > 0).into());
            world.add("indexes of two levels or more", (audit.index_levels >= 2).into());
            world.add("indexes of three levels or more", (audit.index_levels >= 3).into());
            world.add("indexes of six levels or more", (audit.index_levels >= 6).into());
            world.add("audits of QCCRs in the pool", (audit.qccr_pool_records > 0).into());
            world.add("audits of short-term records", (audit.short_term_records > 0).into());
        }
        Err(_) if qmgr.status().volume != VolumeState::Running => return Err(Stopped),
        Err(_) if world.simulator.is_down() || world.model().excuses.is_severe() => {}
        Err(flaw) => panic!("ownership: {flaw}"),
    }
    Ok(())
}

async fn check_nothing_is_left(world: &World, qmgr: &Qmgr) -> Result<(), Stopped> {
    let of_qccrs = || qmgr.store().qccrs.pool_extents().len() as u64;
    let left =
        || (qmgr.status().pool_records_in_use.saturating_sub(of_qccrs()), qmgr.status().mqm.in_use);
    for _ in 0..SETTLING_CHECKPOINTS_MAX {
        qmgr.checkpoint().await.map_err(|_| Stopped)?;
        // A read that is still under way holds freed records.
        audit(world, qmgr).await?;
        if left() == (0, 0) {
            world.count("drains that left nothing");
            return Ok(());
        }
    }
    let (pool, mqm) = left();
    assert!(world.model().excuses.is_severe(), "leak: {pool} pool records, {mqm} MQM entries");
    Ok(())
}

/// `deep_queues` are those that the IPL found.
fn tally(world: &World, qmgr: &Qmgr, deep_queues: &[String]) {
    let status = qmgr.status();
    for queue in deep_queues.iter().filter_map(|name| qmgr.queue_status(name)) {
        world.add("at scale: queues unswept", (queue.counts.reactive_unsweeps.count > 0).into());
    }
    for (what, said) in [
        ("migrations", "-bit queue"),
        ("stops that kept nonpersistent messages", "HBAR0107I"),
        ("unsweeps that waited for a failing read", "HBAR0204E"),
    ] {
        world.add(
            what,
            world.simulator.console().iter().filter(|it| it.contains(said)).count() as u64,
        );
    }
    world.add("runs filed directly", status.runs_filed_directly);
    world.add("queues put to sleep", qmgr.sleep_use().sleeps);
    world.add("sorts of delayed messages", status.delays_sorted);
    world.add("lives that compacted runs", (status.runs_compacted > 0).into());
    world.add("runs compacted", status.runs_compacted);
    let has_discarded = world.simulator.disk_counts().records_discarded > 0;
    world.add("lives after a discard", has_discarded.into());
    world.add("checkpoints", status.checkpoints.completed);
    world.add("log blocks replayed", status.restart.log_blocks_replayed);
    world.add("lives that filled MQM", (status.mqm.high_water * 10 > status.mqm.total * 8).into());
    for queue in world.plan.queues.iter().filter_map(|it| qmgr.queue_status(&it.name)) {
        world.add("sweeps", queue.counts.sweeps.count);
        world.add("sweeps of SWBs", queue.counts.swb_sweeps.count);
        world.add("unsweeps, proactive", queue.counts.proactive_unsweeps.count);
        world.add("unsweeps, reactive", queue.counts.reactive_unsweeps.count);
        world.add("messages expired", queue.counts.expired_messages);
        world.add("stream copies missed", queue.counts.missed_copies);
    }
}
