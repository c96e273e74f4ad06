//! Emptying every queue, once the other clients have gone.

use highbar_kernel::ecb::{Duration, Instant};
use highbar_kernel::qmgr::{QueueStatus, SYSTEM_DEAD_LETTER_QUEUE};

use super::{Administrator, Local, Stopped, contents};

/// Between two rounds it waits this long, doubling up to six times.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const ROUNDS_MAX: u32 = 100;
/// By this round every delay is over, and every move has been tried several times.
const LATE_ROUND: u32 = 30;
const EXPIRY_SECONDS_MAX: u32 = 600;
/// The pool that is kept for moves is given up within this time of the last.
const RESERVE_TIME: Duration = Duration::from_millis(200);

impl Local {
    /// Empties every queue. They must all allow it.
    pub async fn drain(&mut self) -> Result<(), Stopped> {
        self.doing.set(None);
        if self.random.percent(50) {
            self.await_expiry().await?;
        }
        self.drain_all().await
    }

    /// An empty system must pass a small message, whatever it has been through.
    pub async fn probe(&mut self) -> Result<(), Stopped> {
        if self.world.plan.delayed_percent > 0 {
            self.crowd.system.ecbs.sleep_for(RESERVE_TIME).await;
        }
        self.put_probe().await?;
        self.drain_all().await
    }

    fn status(&self, queue: usize) -> QueueStatus {
        self.qmgr.queue_status(&self.world.plan.queues[queue].name).expect("it is defined")
    }

    fn is_expiry_stuck(&self) -> bool {
        let is_stuck = self.qmgr.expiry_troubles().iter().any(|trouble| trouble.is_stuck);
        is_stuck && self.world.model().volume_may_fill
    }

    /// With no getter, whatever has expired must go by itself.
    async fn await_expiry(&mut self) -> Result<(), Stopped> {
        for queue in 0..self.world.plan.queues.len() {
            let mut seconds = 0;
            while self.world.model().holds_expired(queue, self.status(queue).depth) {
                if self.is_expiry_stuck() || self.world.model().excuses.is_harmed() {
                    return Ok(());
                }
                seconds += 1;
                assert!(
                    seconds < EXPIRY_SECONDS_MAX,
                    "expiry: some stay: {:?}",
                    self.status(queue)
                );
                self.crowd.system.ecbs.sleep_for(Duration::from_secs(1)).await;
                self.allow(self.qmgr.wait_for_commits().await)?;
            }
            self.world.add("queues left to expire", (seconds > 0).into());
        }
        Ok(())
    }

    /// Messages that are delayed, that rest or that are being moved take further rounds.
    async fn drain_all(&mut self) -> Result<(), Stopped> {
        let (ecbs, queues) = (self.crowd.system.ecbs.clone(), 0..self.world.plan.queues.len());
        for round in 0.. {
            for queue in queues.clone() {
                let rests_end = self.world.model().rests_end(queue);
                ecbs.sleep_until(Instant::from_nanos(rests_end)).await;
                self.check_depth(queue);
                self.drain_queue(queue).await?;
            }
            self.await_ticket().await?;
            let left =
                |it: QueueStatus| it.depth + it.delayed_messages + it.counts.uncommitted_puts;
            let Some(queue) = queues.clone().find(|it| left(self.status(*it)) > 0) else { break };
            assert!(round < ROUNDS_MAX, "liveness: a drained queue has {:?}", self.status(queue));
            if round >= LATE_ROUND && self.world.model().excuses.is_severe() {
                return Ok(());
            }
            // Expired messages fill the volume, so that none can be moved.
            if round >= LATE_ROUND && self.is_expiry_stuck() {
                Administrator::new(self.crowd.clone(), self.random.fork()).clear(queue).await?;
                self.world.count("queues cleared for a stuck expiry");
            }
            ecbs.sleep_for(FIRST_PAUSE * (1 << round.min(6))).await;
        }
        self.allow(self.qmgr.wait_for_commits().await)?;
        self.collect_dead_letters().await?;
        self.world.model().check_drained();
        Ok(())
    }

    async fn collect_dead_letters(&mut self) -> Result<(), Stopped> {
        let (world, name) = (&self.world, SYSTEM_DEAD_LETTER_QUEUE);
        let expiry_queue = world.plan.queues.iter().find_map(|queue| queue.expiry_queue);
        let Some(queue) = expiry_queue.filter(|_| self.qmgr.queue_status(name).is_some()) else {
            return Ok(());
        };
        let letters = contents(world, &self.qmgr, name, queue).await;
        if letters.is_ok() || !world.model().excuses.is_harmed() {
            let letters = self.allow(letters)?.unwrap_or_default();
            world.model().find_refused(queue, &letters);
        }
        self.allow(self.qmgr.clear(name).await).map(drop)
    }
}
