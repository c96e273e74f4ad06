//! Getters that sleep between messages drain a backlog, perhaps while putters add to it.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_hal::{FRAME_BYTES, SWB_BYTES};
use highbar_kernel::ecb::{Class, Duration, Instant, nanos};
use highbar_kernel::qmgr::QueueCounts;
use serde::{Deserialize, Serialize};

use crate::queue::Queue;
use crate::{Failure, Rig, Width};

const FILL_STEP_MESSAGES: u64 = 5000;
const FIRST_SECOND: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Putters stop at this many times the backlog, or a machine whose getters cannot gain on them
/// would never finish.
const ARRIVALS_PER_BACKLOG_MAX: u64 = 3;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub width: Width,
    pub body_bytes: u64,
    pub backlog_messages: u64,
    pub getters: u64,
    pub getter_sleep_ns: u64,
    pub putters: u64,
    pub putter_sleep_ns: u64,
}

/// Of one kind of call or sleep. All are 0 if there was none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    pub count: u64,
    pub mean_ns: u64,
    pub median_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

impl Times {
    pub fn of(mut times_ns: Vec<u64>) -> Self {
        times_ns.sort_unstable();
        let Some(&max_ns) = times_ns.last() else { return Self::default() };
        let count = times_ns.len() as u64;
        let at = |percent: usize| times_ns[(times_ns.len() * percent).div_ceil(100) - 1];
        let mean_ns = times_ns.iter().sum::<u64>() / count;
        Self { count, mean_ns, median_ns: at(50), p99_ns: at(99), max_ns }
    }
}

/// From the first get until a getter finds the queue empty.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// At the start, by the share of the backlog's bytes that memory did not hold.
    pub swept_messages: u64,
    pub elapsed_ns: u64,
    pub cpu_ns: u64,
    pub gets: Times,
    pub getter_sleeps: Times,
    /// Until the put is accepted, and then whatever of its flush outlasts the sleep.
    pub puts: Times,
    pub putter_sleeps: Times,
    pub putters_gave_up: bool,
    pub proactive_unsweeps: u64,
    pub reactive_unsweeps: u64,
    pub reactive_unsweeps_after_first_second: u64,
    /// Calls that found their message swept or still being read.
    pub unsweep_waits: u64,
    pub records_read: u64,
    pub records_written: u64,
    /// Those left when the drain ended too.
    pub checked_messages: u64,
}

/// A moment, by every counter that a drain reports.
#[derive(Clone, Copy)]
struct Reading {
    now: Instant,
    cpu_ns: u64,
    counts: QueueCounts,
    records_read: u64,
    records_written: u64,
}

/// What the ECBs of one drain share.
struct Race {
    rig: Rig,
    plan: Plan,
    queue: Queue,
    end: Cell<Option<Reading>>,
    get_ns: RefCell<Vec<u64>>,
    getter_sleep_ns: RefCell<Vec<u64>>,
    put_ns: RefCell<Vec<u64>>,
    putter_sleep_ns: RefCell<Vec<u64>>,
}

pub(crate) async fn run(rig: &Rig, plan: Plan) -> Result<Drain, Failure> {
    let queue = Queue::define(&rig.system, plan.width, plan.body_bytes).await?;
    let (end, get_ns, getter_sleep_ns, put_ns, putter_sleep_ns) = Default::default();
    let rig = rig.clone();
    let race = Race { rig, plan, queue, end, get_ns, getter_sleep_ns, put_ns, putter_sleep_ns };
    let (race, mut applications) = (Rc::new(race), Vec::new());
    let swept_messages = race.fill().await?;

    let start = race.read();
    for index in 0..plan.getters + plan.putters {
        let (own, is_getter) = (race.clone(), index < plan.getters);
        let program = if is_getter { "getter" } else { "putter" };
        applications.push(race.rig.ecbs.spawn(Class::Client, program, async move {
            let ended = if is_getter { own.get_all().await } else { own.keep_putting().await };
            ended.inspect_err(|_| own.finish())
        })?);
    }
    race.rig.ecbs.sleep_until(start.now + FIRST_SECOND).await;
    let first_second = race.end.get().unwrap_or_else(|| race.read());
    let end = race.watch().await?;
    for application in applications {
        application.join().await?;
    }
    race.queue.empty(&mut race.queue.getter()?).await?;

    let reactive = |reading: Reading| reading.counts.reactive_unsweeps.count;
    Ok(Drain {
        swept_messages,
        elapsed_ns: nanos(end.now - start.now),
        cpu_ns: end.cpu_ns - start.cpu_ns,
        gets: Times::of(race.get_ns.take()),
        getter_sleeps: Times::of(race.getter_sleep_ns.take()),
        puts: Times::of(race.put_ns.take()),
        putter_sleeps: Times::of(race.putter_sleep_ns.take()),
        putters_gave_up: !race.takes_more_puts(),
        proactive_unsweeps: end.counts.proactive_unsweeps.count,
        reactive_unsweeps: reactive(end),
        reactive_unsweeps_after_first_second: reactive(end) - reactive(first_second),
        unsweep_waits: end.counts.unsweep_waits,
        records_read: end.records_read - start.records_read,
        records_written: end.records_written - start.records_written,
        checked_messages: race.queue.gets(),
    })
}

impl Race {
    /// Returns how many messages are swept.
    async fn fill(&self) -> Result<u64, Failure> {
        let Plan { backlog_messages, body_bytes, .. } = self.plan;
        let mut putter = self.queue.putter()?;
        while self.queue.puts() < backlog_messages {
            self.rig.observer.progress(0, backlog_messages)?;
            let left = backlog_messages - self.queue.puts();
            self.queue.fill(&mut putter, left.min(FILL_STEP_MESSAGES)).await?;
        }
        self.rig.qmgr.checkpoint().await?;
        // The sweeper may still be at the fill's work.
        self.rig.ecbs.sleep_for(PROGRESS_INTERVAL).await;
        self.rig.observer.evict_volume();
        let status = self.queue.status();
        let resident_bytes =
            status.swbs * SWB_BYTES as u64 + status.mqm_entries * FRAME_BYTES as u64;
        Ok(backlog_messages.saturating_sub(resident_bytes / body_bytes))
    }

    fn read(&self) -> Reading {
        let Rig { ecbs, qmgr, observer, .. } = &self.rig;
        let (now, cpu_ns, io) = (ecbs.now(), observer.cpu_ns(), qmgr.status().io);
        let (records_read, records_written) = (io.records_read, io.records_written);
        let counts = self.queue.status().counts;
        Reading { now, cpu_ns, counts, records_read, records_written }
    }

    fn is_over(&self) -> bool {
        self.end.get().is_some()
    }

    fn finish(&self) {
        if !self.is_over() {
            self.end.set(Some(self.read()));
        }
    }

    fn takes_more_puts(&self) -> bool {
        self.queue.puts() < (1 + ARRIVALS_PER_BACKLOG_MAX) * self.plan.backlog_messages
    }

    /// Shows progress until the drain ends.
    async fn watch(&self) -> Result<Reading, Failure> {
        let backlog = self.plan.backlog_messages;
        loop {
            if let Some(end) = self.end.get() {
                return Ok(end);
            }
            let depth = self.queue.puts() - self.queue.gets();
            self.rig.observer.progress(backlog.saturating_sub(depth), backlog)?;
            self.rig.ecbs.sleep_for(PROGRESS_INTERVAL).await;
        }
    }

    /// Returns what `work` gave, and how long it took.
    async fn time<T>(&self, work: impl Future<Output = T>) -> (T, u64) {
        let started = self.rig.ecbs.now();
        (work.await, nanos(self.rig.ecbs.now() - started))
    }

    async fn sleep(&self, duration_ns: u64, record: &RefCell<Vec<u64>>) {
        let sleep = self.rig.ecbs.sleep_for(Duration::from_nanos(duration_ns));
        let ((), slept_ns) = self.time(sleep).await;
        record.borrow_mut().push(slept_ns);
    }

    async fn get_all(&self) -> Result<(), Failure> {
        let mut getter = self.queue.getter()?;
        while !self.is_over() {
            let (got, get_ns) = self.time(self.queue.get(&mut getter)).await;
            let Some(number) = got? else { break };
            self.get_ns.borrow_mut().push(get_ns);
            self.queue.check(number, &getter)?;
            self.sleep(self.plan.getter_sleep_ns, &self.getter_sleep_ns).await;
        }
        self.finish();
        Ok(())
    }

    /// A putter sleeps while its put is flushed. Were it to wait first, a slow disk would mean
    /// fewer arrivals, and so a quicker drain.
    async fn keep_putting(&self) -> Result<(), Failure> {
        let mut putter = self.queue.putter()?;
        while !self.is_over() && self.takes_more_puts() {
            let (put, put_ns) = self.time(self.queue.put(&mut putter)).await;
            put?;
            self.sleep(self.plan.putter_sleep_ns, &self.putter_sleep_ns).await;
            let (flushed, flush_ns) = self.time(putter.session.commit()).await;
            flushed?;
            self.put_ns.borrow_mut().push(put_ns + flush_ns);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_summed_up_by_nearest_rank() {
        let times = Times::of((1..=200).rev().collect());
        let expected = Times { count: 200, mean_ns: 100, median_ns: 100, p99_ns: 198, max_ns: 200 };
        assert_eq!(times, expected);
        assert_eq!(Times::of([7].into()).p99_ns, 7);
        assert_eq!(Times::of(Vec::new()), Times::default());
    }
}
