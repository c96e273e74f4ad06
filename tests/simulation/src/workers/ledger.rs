//! What has become of each job, going only by what its producer and the workers did.

use std::rc::Rc;

use highbar_client::amqp::Header;
use highbar_client::{Settlement, message};
use highbar_kernel::ecb::Duration;
use highbar_kernel::qmgr::{Qmgr, SYSTEM_DEAD_LETTER_QUEUE};
use highbar_sim::{Random, SECOND_NS, Simulator};

use crate::{Body, Tally};

pub const TIME_TO_LIVE_MS_MAX: u64 = 10_000;
/// So many backouts of one job in one life must take a second.
const BACKOUTS_PER_SECOND_MAX: u32 = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Nature {
    Good,
    /// It is backed out so often, and is then good.
    Flaky(u32),
    /// The same, for a worker that releases what it fails on.
    Released(u32),
    Rejected,
    /// Fickle workers decline it.
    Unwelcome,
    Deadly,
}

#[derive(Debug)]
struct Job {
    nature: Nature,
    length: usize,
    expires: bool,
    is_confirmed: bool,
    is_done: bool,
    /// A worker has begun it, and has not handed it back.
    was_begun: bool,
    tries: u32,
    /// What the queue manager may hold against it.
    failures: u32,
    /// In this life: how many, and when the first was.
    backouts: (u32, u64),
}

pub struct Ledger {
    pub simulator: Rc<Simulator>,
    threshold: u32,
    jobs: Vec<Job>,
    pub tally: Tally,
}

impl Ledger {
    pub fn new(simulator: Rc<Simulator>, threshold: u32) -> Self {
        Self { simulator, threshold, jobs: Vec::new(), tally: Tally::default() }
    }

    /// A job's ID, its message, and its time to live.
    pub fn invent(
        &mut self,
        bytes_max: u64,
        random: &mut Random,
    ) -> (u32, Vec<u8>, Option<Duration>) {
        let nature = random.weighted(&[
            (Nature::Good, 200),
            (Nature::Flaky(2), 3),
            (Nature::Flaky(12), 1),
            (Nature::Released(14), 1),
            (Nature::Rejected, 3),
            (Nature::Unwelcome, 5),
            // With no threshold it would kill workers for ever.
            (Nature::Deadly, if self.threshold > 0 { 2 } else { 0 }),
        ]);
        let time_to_live_ms = random.percent(10).then(|| random.skewed(1..=TIME_TO_LIVE_MS_MAX));
        let (id, length) = (self.jobs.len() as u32, random.within(8..=bytes_max) as usize);
        self.jobs.push(Job {
            nature,
            length,
            expires: time_to_live_ms.is_some(),
            is_confirmed: false,
            is_done: false,
            was_begun: false,
            tries: 0,
            failures: 0,
            backouts: (0, 0),
        });
        let ttl_ms = time_to_live_ms.map(|ms| ms as u32);
        let header = Header { durable: true, ttl_ms, ..Header::default() };
        (
            id,
            message::data(header, &Body { id, length }.bytes()),
            time_to_live_ms.map(Duration::from_millis),
        )
    }

    pub fn confirm(&mut self, id: u32) {
        self.jobs[id as usize].is_confirmed = true;
    }

    pub fn outage(&mut self) {
        self.jobs.iter_mut().for_each(|job| job.backouts = (0, 0));
    }

    fn identify(&self, bytes: &[u8]) -> u32 {
        let data = message::body(bytes).expect("content: a message is not well formed");
        let id = Body::claimed_by(&data).expect("content: a message was never put").id;
        let length = self.jobs[id as usize].length;
        assert!(*data == Body { id, length }.bytes(), "content: job {id} is not as it was put");
        id
    }

    /// A message has come into a worker's prefetch.
    pub fn receive(&mut self, bytes: &[u8]) -> u32 {
        let (id, header) = (self.identify(bytes), message::header(bytes).expect("it has a body"));
        let job = &mut self.jobs[id as usize];
        job.is_confirmed = true;
        let is_marked = header.delivery_count > 0;
        assert!(is_marked || !job.was_begun, "redelivery: job {id} comes again unmarked");
        self.tally.add("redeliveries", is_marked.into());
        id
    }

    /// What a worker makes of a job. `None` if it dies.
    pub fn work(&mut self, id: u32, is_fickle: bool) -> Option<Settlement> {
        let (job, now_ns) = (&mut self.jobs[id as usize], self.simulator.now_ns());
        job.tries += 1;
        let (settlement, what) = match job.nature {
            Nature::Flaky(times) if job.tries <= times => (Some(Settlement::BackOut), "backouts"),
            Nature::Released(times) if job.tries <= times => {
                (Some(Settlement::Release), "releases")
            }
            Nature::Rejected => (Some(Settlement::Reject), "rejections"),
            Nature::Unwelcome if is_fickle => (Some(Settlement::Decline), "jobs declined"),
            Nature::Deadly => (None, "workers killed by a job"),
            _ => (Some(Settlement::Accept), "jobs done"),
        };
        match settlement {
            Some(Settlement::Accept) => (job.is_done, job.was_begun) = (true, true),
            Some(Settlement::Release) => {}
            None => (job.failures, job.was_begun) = (job.failures + 1, true),
            Some(_) => job.failures += 1,
        }
        if settlement == Some(Settlement::BackOut) {
            let (count, since_ns) = &mut job.backouts;
            *since_ns = if *count == 0 { now_ns } else { *since_ns };
            *count += 1;
            let is_paced = *count < BACKOUTS_PER_SECOND_MAX || now_ns >= *since_ns + SECOND_NS;
            assert!(is_paced, "spin: job {id} has failed {count} times in a second");
        }
        self.simulator.trace(format_args!("worker: job {id} is {:?}: {settlement:?}", job.nature));
        self.tally.add(what, 1);
        settlement
    }

    pub fn check_counts(&mut self, qmgr: &Qmgr) {
        for name in [super::BACKOUTS, SYSTEM_DEAD_LETTER_QUEUE] {
            let expired = qmgr.queue_status(name).map(|queue| queue.counts.expired_messages);
            assert_eq!(expired, Some(0), "loss: dead letters have expired on {name}");
        }
        let counts = qmgr.queue_status(super::JOBS).expect("it is defined").counts;
        self.tally.add("jobs swept", counts.sweeps.count + counts.swb_sweeps.count);
    }

    /// The queue is empty, and these are all the dead letters.
    pub fn close(&mut self, letters: &[Vec<u8>]) {
        let mut is_dead = vec![false; self.jobs.len()];
        for id in letters.iter().map(|bytes| self.identify(bytes) as usize) {
            let job = &self.jobs[id];
            let least = if job.nature == Nature::Rejected { 1 } else { self.threshold };
            assert!((1..=job.failures).contains(&least), "blame: job {id} is moved: {job:?}");
            let was_dead = std::mem::replace(&mut is_dead[id], true);
            assert!(!was_dead, "duplicate: job {id} is a dead letter twice");
        }
        for (id, job) in self.jobs.iter().enumerate().filter(|(_, job)| job.is_confirmed) {
            assert!(job.is_done || job.expires || is_dead[id], "loss: job {id} is gone: {job:?}");
        }
        self.tally.add("dead letters", letters.len() as u64);
    }
}
