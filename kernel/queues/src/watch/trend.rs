//! How fast queues fill and drain, where that leads, and the recent past of them all together.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::cell::OnceCell;

use highbar_hal::SECOND_NS;
use highbar_runtime::ecb::{Duration, Instant, nanos};
use highbar_store::layout::{ObjectId, RECORD_BYTES};
use serde::Serialize;

use crate::catalog::{Life, Queue};
use crate::{Census, Qmgr, attribute, is_private};

/// A rate is taken over one to two of these.
const SPAN: Duration = Duration::from_secs(3);
/// A quarter of an hour of the monitor's ticks.
const SAMPLES_MAX: usize = 900;

/// The counts of one moment.
#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    at: Instant,
    puts: u64,
    gets: u64,
    depth: u64,
    bytes: u64,
}

impl Reading {
    fn counts(&self) -> [u64; 3] {
        [self.puts, self.gets, self.depth]
    }
}

/// Three readings, the oldest first. There are none before the first tick.
#[derive(Clone, Copy, Debug, Default)]
struct Trend(Option<[Reading; 3]>);

/// What the last few seconds say of a queue, or of all queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// Rounded up, so that only an idle queue has 0.
    pub puts_per_s: u64,
    pub gets_per_s: u64,
    /// `None` unless it is growing.
    pub full_in_s: Option<u64>,
    /// `None` unless it is shrinking.
    pub empty_in_s: Option<u64>,
}

/// One tick of the whole queue manager.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sample {
    pub time_ms: u64,
    pub depth: u64,
    pub puts_per_s: u64,
    pub gets_per_s: u64,
    pub mqm_entries: u64,
    /// How long the last checkpoint took, if one has ended since the tick before.
    pub checkpoint_us: Option<u64>,
}

#[derive(Default)]
pub struct History {
    /// Only those that have lately changed.
    queues: BTreeMap<ObjectId, Trend>,
    /// Its puts and gets include those of queues that have since been deleted.
    total: Trend,
    /// The puts and gets, since the last tick, of queues that have fallen asleep.
    unseen: [u64; 2],
    checkpoints: u64,
    /// The machine is asked only if it is wanted, and at most once a tick.
    disk_records: OnceCell<Option<u64>>,
    samples: VecDeque<Sample>,
}

fn scaled(count: u64, times: u64, over: u64) -> Option<u64> {
    let product = u128::from(count) * u128::from(times);
    (over > 0).then(|| product.div_ceil(over.into()).try_into().unwrap_or(u64::MAX))
}

impl Trend {
    /// Returns the reading of the tick before.
    fn note(&mut self, now: Reading) -> Reading {
        // A resync may give a queue's ID to a new one, whose counts start again.
        if now.puts < self.latest().puts || now.gets < self.latest().gets {
            self.0 = Some([Reading { at: self.latest().at, ..Reading::default() }; 3]);
        }
        let [oldest, middle, latest] = self.0.get_or_insert([now; 3]);
        if now.at - middle.at >= SPAN {
            *oldest = core::mem::replace(middle, now);
        }
        core::mem::replace(latest, now)
    }

    fn latest(&self) -> Reading {
        self.0.unwrap_or_default()[2]
    }

    fn is_flat(&self) -> bool {
        self.0.iter().flatten().all(|reading| reading.counts() == self.latest().counts())
    }

    /// It is full when `filling` has reached `most`.
    fn outlook(&self, filling: fn(&Reading) -> u64, most: u64) -> Outlook {
        let [then, _, now] = self.0.unwrap_or_default();
        let span_ns = nanos(now.at - then.at);
        let per_s = |count| scaled(count, SECOND_NS, span_ns).unwrap_or(0);
        let seconds = |left, done: u64| scaled(left, span_ns, done.saturating_mul(SECOND_NS));
        let growth = filling(&now).saturating_sub(filling(&then));
        let gets_per_s = per_s(now.gets - then.gets);
        // What getters take within a second is only passing through, and its ups and downs are noise.
        let is_backlog = now.depth > gets_per_s;
        Outlook {
            puts_per_s: per_s(now.puts - then.puts),
            gets_per_s,
            full_in_s: seconds(most.saturating_sub(filling(&now)), growth).filter(|_| is_backlog),
            empty_in_s: seconds(now.depth, then.depth.saturating_sub(now.depth))
                .filter(|_| is_backlog),
        }
    }
}

fn is_listed(queue: &Queue) -> bool {
    queue.life != Life::Deleted && !is_private(&queue.name)
}

fn reading_of(queue: &Queue, at: Instant) -> Reading {
    let (puts, gets) = (queue.counts.puts.messages(), queue.counts.gets.messages());
    Reading { at, puts, gets, depth: queue.depth(), bytes: queue.body_bytes() }
}

impl Qmgr {
    /// Once a tick.
    pub(crate) fn note_trends(&self) {
        let (shared, at) = (&self.0, self.0.ecbs.now());
        let history = &mut *shared.history.borrow_mut();
        history.disk_records.take();
        let (catalog, latest) = (&mut *shared.catalog.borrow_mut(), history.total.latest());
        let [puts, gets] = core::mem::take(&mut history.unseen);
        let (depth, bytes) = (catalog.sleepers.depth, catalog.sleepers.body_bytes);
        let mut total =
            Reading { at, puts: latest.puts + puts, gets: latest.gets + gets, depth, bytes };
        for queue in catalog.queues_mut().filter(|queue| is_listed(queue)) {
            let now = reading_of(queue, at);
            let seen = queue.trend_seen.replace(now.counts());
            if let Some(trend) = history.queues.get_mut(&queue.id) {
                trend.note(now);
            } else if let Some([puts, gets, depth]) = seen.filter(|seen| *seen != now.counts()) {
                let idle = |it: Reading| Reading { at: it.at, puts, gets, depth, bytes: 0 };
                let mut trend = Trend(history.total.0.map(|readings| readings.map(idle)));
                trend.note(now);
                history.queues.insert(queue.id, trend);
            }
            let [puts, gets, _] = seen.unwrap_or_default();
            total.puts += now.puts - puts;
            total.gets += now.gets - gets;
            total.depth += now.depth;
            total.bytes += now.bytes;
        }
        history.queues.retain(|_, trend| trend.latest().at == at && !trend.is_flat());
        let before = history.total.note(total);
        let per_s = |count| scaled(count, SECOND_NS, nanos(at - before.at)).unwrap_or(0);
        let checkpoints = shared.checkpoints.counts();
        let seen = core::mem::replace(&mut history.checkpoints, checkpoints.completed);
        if history.samples.len() == SAMPLES_MAX {
            history.samples.pop_front();
        }
        history.samples.push_back(Sample {
            time_ms: shared.ecbs.wall().millis(),
            depth: total.depth,
            puts_per_s: per_s(total.puts - before.puts),
            gets_per_s: per_s(total.gets - before.gets),
            mqm_entries: shared.mqm.arena().in_use() as u64,
            checkpoint_us: (checkpoints.completed > seen).then_some(nanos(checkpoints.last) / 1000),
        });
    }

    /// For a queue that is falling asleep.
    pub(crate) fn note_last_reading(&self, queue: &mut Queue) {
        let now = reading_of(queue, Instant::PAST);
        let [puts, gets, _] = queue.trend_seen.replace(now.counts()).unwrap_or_default();
        let [unseen_puts, unseen_gets] = &mut self.0.history.borrow_mut().unseen;
        *unseen_puts += now.puts - puts;
        *unseen_gets += now.gets - gets;
    }

    pub fn samples_after(&self, time_ms: u64) -> Vec<Sample> {
        let history = self.0.history.borrow();
        history.samples.iter().filter(|sample| sample.time_ms > time_ms).copied().collect()
    }

    /// The most that the pool can grow to, without the log: what VOLUME and the disk allow.
    pub fn pool_records_max(&self) -> u64 {
        let history = self.0.history.borrow();
        let on_disk = history.disk_records.get_or_init(|| self.records_disk_allows());
        let most = self.ctka().pool_records_max().min(on_disk.unwrap_or(u64::MAX));
        most.saturating_sub(self.0.store.log_pool_records())
    }

    /// Of all queues together, which are full when the volume is.
    pub fn outlook(&self) -> Outlook {
        let (store, total) = (&self.0.store, self.0.history.borrow().total);
        let in_use = store.pool.busy_records().saturating_sub(store.log_pool_records());
        let free_bytes = self.pool_records_max().saturating_sub(in_use) * RECORD_BYTES as u64;
        total.outlook(|reading| reading.bytes, total.latest().bytes + free_bytes)
    }

    /// A queue that grows is full at its MAXDEPTH, or with the volume if that comes first.
    pub fn queue_outlook(&self, name: &str) -> Outlook {
        let catalog = self.0.catalog.borrow();
        let Some(queue) = catalog.find_queue(name) else { return Outlook::default() };
        let most = queue.definition.number(attribute::MAXDEPTH).and_then(|it| it.try_into().ok());
        let trend = self.0.history.borrow().queues.get(&queue.id).copied().unwrap_or_default();
        let own = trend.outlook(|reading| reading.depth, most.unwrap_or(u64::MAX));
        let sooner = |own_s: u64| own_s.min(self.outlook().full_in_s.unwrap_or(u64::MAX));
        Outlook { full_in_s: own.full_in_s.map(sooner), ..own }
    }

    pub fn total_depth(&self) -> u64 {
        let catalog = self.0.catalog.borrow();
        let awake = catalog.queues().filter(|queue| is_listed(queue)).map(Queue::depth);
        awake.fold(catalog.sleepers.depth, u64::saturating_add)
    }

    pub fn census(&self, name: &str) -> Census {
        let mut sum = Census::default();
        self.with_queue(name, |it| it.ready_lanes().for_each(|lane| lane.count_into(&mut sum)));
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each second so many are put and got, starting from a depth of 1,000.
    fn outlook_after(seconds: &[(u64, u64)]) -> Outlook {
        let (mut trend, mut reading) =
            (Trend::default(), Reading { depth: 1000, ..Reading::default() });
        trend.note(reading);
        for (puts, gets) in seconds {
            reading.at = reading.at + Duration::from_secs(1);
            (reading.puts, reading.gets) = (reading.puts + puts, reading.gets + gets);
            reading.depth = reading.depth + puts - gets;
            trend.note(reading);
        }
        trend.outlook(|reading| reading.depth, 5000)
    }

    #[test]
    fn a_queue_that_grows_or_shrinks_says_when_that_will_end() {
        let growing =
            Outlook { puts_per_s: 150, gets_per_s: 50, full_in_s: Some(30), empty_in_s: None };
        assert_eq!(outlook_after(&[(150, 50); 10]), growing);
        let shrinking =
            Outlook { puts_per_s: 5, gets_per_s: 25, full_in_s: None, empty_in_s: Some(40) };
        assert_eq!(outlook_after(&[(5, 25); 10]), shrinking);
    }

    #[test]
    fn a_queue_whose_getters_keep_up_is_not_filling() {
        let outlook = outlook_after(&[(5001, 5000); 10]);
        assert_eq!([outlook.full_in_s, outlook.empty_in_s], [None; 2]);
    }

    #[test]
    fn counts_that_start_again_are_taken_from_zero() {
        let mut trend = Trend::default();
        trend.note(Reading { puts: 900, gets: 800, ..Reading::default() });
        let before = trend.note(Reading {
            at: Instant::from_nanos(SECOND_NS),
            puts: 7,
            ..Reading::default()
        });
        let outlook = trend.outlook(|reading| reading.depth, 5000);
        assert_eq!(
            [before.puts, before.gets, outlook.puts_per_s, outlook.gets_per_s],
            [0, 0, 7, 0]
        );
    }

    #[test]
    fn a_burst_is_forgotten_and_one_message_is_not_overlooked() {
        let mut seconds = [(0, 0); 8];
        seconds[0] = (900, 0);
        assert_eq!([outlook_after(&seconds), outlook_after(&[])], [Outlook::default(); 2]);
        seconds[7] = (1, 1);
        assert_eq!(outlook_after(&seconds).puts_per_s, 1);
    }
}
