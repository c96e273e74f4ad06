//! The ECB that defines, alters, clears and deletes queues, and takes backups.

use std::rc::Rc;

use highbar_kernel::ecb::Duration;
use highbar_kernel::qmgr::{AttributeId, Definition, Kind, Reason, Value, attribute};
use highbar_kernel::snapshot::back_up;
use highbar_kernel::system::System;
use highbar_sim::{Random, SECOND_NS};

use super::{Crowd, Doing, Stopped};
use crate::scale;
use crate::tools::Backup;

/// Only stored. It tells every version of a definition from every other.
const VERSION: AttributeId = AttributeId(60_000);

#[derive(Clone, Copy)]
enum Step {
    Alter,
    Restrict,
    Clear,
    Delete,
}

const STEPS: &[((&str, Step), u64)] = &[
    (("ALTER", Step::Alter), 8),
    (("ALTER with limits", Step::Restrict), 2),
    (("CLEAR", Step::Clear), 3),
    (("DELETE", Step::Delete), 3),
];

pub struct Administrator {
    crowd: Rc<Crowd>,
    random: Random,
}

impl Administrator {
    pub fn new(crowd: Rc<Crowd>, random: Random) -> Self {
        Self { crowd, random }
    }

    pub(super) async fn run(mut self, doing: Doing) -> Result<(), Stopped> {
        let pause_ns_max = self.random.skewed(1_000_000..=5 * SECOND_NS);
        for _ in 0..self.random.skewed(1..=12) {
            self.crowd
                .system
                .ecbs
                .sleep_for(Duration::from_nanos(self.random.within(0..=pause_ns_max)))
                .await;
            let queue = self.random.index(self.crowd.world.plan.queues.len());
            let exists = self.crowd.world.model().definition(queue).is_some();
            let (name, step) = if exists { self.random.weighted(STEPS) } else { STEPS[0].0 };
            doing.set(Some(name));
            match step {
                Step::Alter => self.define(queue, false).await?,
                Step::Restrict => self.define(queue, true).await?,
                Step::Clear => self.clear(queue).await?,
                Step::Delete => self.delete(queue).await?,
            }
        }
        Ok(())
    }

    /// To a slow reader, while the other clients work.
    pub(super) async fn back_up(mut self) -> Result<(), Stopped> {
        let (world, System { ecbs, qmgr, .. }) = (&self.crowd.world, &self.crowd.system);
        let latency_ns = world.plan.disk.latency_ns;
        ecbs.sleep_for(Duration::from_nanos(self.random.skewed(latency_ns..=1000 * latency_ns)))
            .await;
        let (mut file, mut snapshot) = (Vec::new(), world.model().begin_snapshot());
        let mut is_at_scale = false;
        let taken = back_up(qmgr, async |part: &[u8]| {
            is_at_scale |= file.is_empty() && !scale::deep_queues(&world.simulator).is_empty();
            file.extend_from_slice(part);
            ecbs.sleep_for(Duration::from_nanos(self.random.skewed(1..=100 * latency_ns))).await;
            Ok(())
        });
        if let Err(error) = taken.await {
            world.simulator.trace(format_args!("backup: {error}"));
            world.count("backups that failed");
            return Ok(());
        }
        world.model().end_snapshot(&mut snapshot);
        world.backup.set(Some(Backup { file, snapshot, is_at_scale }));
        Ok(())
    }

    /// Leaves every queue defined and, if `open` is set, without limits.
    pub async fn define_all(&mut self, open: bool) -> Result<(), Stopped> {
        let world = self.crowd.world.clone();
        for queue in 0..world.plan.queues.len() {
            if world.model().definition(queue).is_none() || (open && world.plan.administered) {
                self.define(queue, false).await?;
            }
        }
        Ok(())
    }

    async fn define(&mut self, queue: usize, restricted: bool) -> Result<(), Stopped> {
        let (world, random) = (&self.crowd.world, &mut self.random);
        let plan = &world.plan.queues[queue];
        let limits = [
            (attribute::MAXDEPTH, random.skewed(0..=200)),
            (attribute::MAXMSGL, random.skewed(0..=20_000)),
            (attribute::PUT, 0),
            (attribute::GET, 0),
        ];
        let attributes = [
            (attribute::MSGDLVSQ, plan.fifo.into()),
            (attribute::DEFPRTY, plan.default_priority.into()),
            (attribute::DEFPSIST, plan.persistent_by_default.into()),
            (attribute::NPMCLASS, plan.keeps_nonpersistent.into()),
            (attribute::BIT64, (!random.percent(world.plan.below_bar_percent)).into()),
            (VERSION, world.model().tick()),
        ];
        let pauses = plan.pause.into_iter().flat_map(|it| {
            [
                (attribute::BODELAY, it.first_ms),
                (attribute::BOMULT, it.percent),
                (attribute::BOMAXDLY, it.longest_ms),
            ]
        });
        let attributes = (attributes.into_iter().chain(pauses))
            .chain(plan.has_single_consumer.then_some((attribute::ACTCONS, 1)))
            .chain(plan.life_ms_max.map(|ms| (attribute::CAPEXPRY, ms / 100)))
            .chain(plan.stream.map(|it| (attribute::STRMQOS, it.is_required.into())))
            .chain(restricted.then(|| random.pick(&limits)));
        let mut definition = Definition::new(Kind::LocalQueue, &plan.name);
        definition.attributes.extend(attributes.map(|(id, n)| (id, Value::Number(n as i64))));
        let stream_queue = plan.stream.map(|it| it.queue);
        for (id, target) in
            [(attribute::EXPIRYQ, plan.expiry_queue), (attribute::STREAMQ, stream_queue)]
        {
            let name = target.map(|target| world.plan.queues[target].name.clone());
            definition.attributes.extend(name.map(|name| (id, Value::Text(name))));
        }

        world.model().propose(queue, Some(definition.clone()));
        let outcome = self.crowd.system.qmgr.define(definition).await;
        let defined = succeeded(outcome, &[])?;
        world.model().answer_proposal(queue, defined);
        Ok(())
    }

    pub async fn clear(&self, queue: usize) -> Result<(), Stopped> {
        let world = &self.crowd.world;
        world.model().begin_purge(queue);
        let name = &world.plan.queues[queue].name;
        let is_at_scale = scale::deep_queues(&world.simulator).contains(name);
        let outcome = self.crowd.system.qmgr.clear(name).await;
        let cleared = succeeded(outcome, &[])?;
        world.model().end_purge(queue, cleared);
        world.count("queues cleared");
        world.add("at scale: CLEARs", is_at_scale.into());
        Ok(())
    }

    async fn delete(&mut self, queue: usize) -> Result<(), Stopped> {
        let (world, qmgr) = (&self.crowd.world, &self.crowd.system.qmgr);
        let name = &world.plan.queues[queue].name;
        // A refused attempt would cost the model its certainty, so most of them are not made.
        let counts = qmgr.queue_status(name).expect("the queue is defined").counts;
        if counts.input_handles + counts.output_handles > 0 && self.random.percent(90) {
            return Ok(());
        }
        world.model().propose(queue, None);
        world.model().begin_purge(queue);
        let outcome = qmgr.delete(name, self.random.percent(90)).await;
        let deleted = succeeded(outcome, &[Reason::ObjectInUse, Reason::QueueNotEmpty])?;
        world.model().end_purge(queue, deleted);
        world.model().answer_proposal(queue, deleted);
        world.add("queues deleted", deleted.into());
        Ok(())
    }
}

fn succeeded(outcome: Result<(), Reason>, possible: &[Reason]) -> Result<bool, Stopped> {
    match outcome {
        Ok(()) => Ok(true),
        Err(Reason::VolumeFailed) => Err(Stopped),
        Err(reason) if possible.contains(&reason) => Ok(false),
        Err(reason) => panic!("refusal: a command gets {reason}"),
    }
}
