//! Puts and gets by an ECB, on the Linux machine with a real volume.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;

use criterion::{Criterion, Throughput};
use highbar_kernel::ctka::Setting;
use highbar_kernel::ecb::{Class, Ecbs, wait_for};
use highbar_kernel::ipl::write_ctka;
use highbar_kernel::qmgr::{Body, Definition, Got, Kind, OpenOptions, PutOptions, Qmgr};
use highbar_linux::{Linux, Volume};
use highbar_tests::{MIB, scratch_folder};
use tempfile::TempDir;

use crate::BODY_BYTES;

/// Messages that share one wait for the log.
const BATCH: u64 = 1000;
/// Far more than its MQM holds, and enough runs for an index of two levels.
const BACKLOG: u64 = 100_000;

pub fn benchmarks(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("queue");
    group.throughput(Throughput::Elements(BATCH));
    let rig = Rig::new(&[]);
    // Nonpersistent messages reach no disk, so they show the packing of pages and the search in them.
    for (kind, persistent, bytes) in [
        ("nonpersistent 64-byte", false, 64),
        ("nonpersistent 1 KB", false, BODY_BYTES),
        ("nonpersistent 7 KB", false, 7 * BODY_BYTES),
        ("persistent 1 KB", true, BODY_BYTES),
    ] {
        let put_and_get = async move |qmgr: Qmgr| {
            put(&qmgr, BATCH, bytes, persistent).await;
            get(&qmgr, OpenOptions::INPUT, BATCH).await;
        };
        group.bench_function(format!("put and get 1,000 {kind} messages"), |bencher| {
            bencher.iter(|| rig.run(put_and_get));
        });
    }

    // A browse leaves the backlog for the next one. It looks up, reads and checks every run.
    let rig = Rig::new(&[Setting::Mqm(8 * MIB)]);
    rig.run(async |qmgr| {
        put(&qmgr, BACKLOG, BODY_BYTES, true).await;
        qmgr.checkpoint().await.unwrap();
    });
    group.throughput(Throughput::Elements(BACKLOG)).sample_size(10);
    group.bench_function("find and unsweep 100,000 1 KB messages", |bencher| {
        bencher.iter(|| rig.run(async |qmgr| get(&qmgr, OpenOptions::BROWSE, BACKLOG).await));
    });
}

/// A queue manager with one queue, `Q`.
struct Rig {
    ecbs: Ecbs,
    qmgr: Qmgr,
    _folder: TempDir,
}

impl Rig {
    fn new(settings: &[Setting]) -> Self {
        let folder = scratch_folder();
        let linux = Rc::new(Linux::new(&Volume::open_or_create(folder.path()).unwrap()).unwrap());
        write_ctka(linux.clone(), settings).unwrap();
        let ecbs = Ecbs::new(linux);
        let own = ecbs.clone();
        let qmgr = run(&ecbs, async move { Qmgr::start(&own).await.unwrap() });
        let rig = Self { ecbs, qmgr, _folder: folder };
        rig.run(async |qmgr| qmgr.define(Definition::new(Kind::LocalQueue, "Q")).await.unwrap());
        rig
    }

    fn run(&self, work: impl AsyncFnOnce(Qmgr) + 'static) {
        let qmgr = self.qmgr.clone();
        run(&self.ecbs, async move { work(qmgr).await });
    }
}

/// Turns the dispatcher until an ECB has done `work`.
fn run<T: 'static>(ecbs: &Ecbs, work: impl Future<Output = T> + 'static) -> T {
    let outcome = Rc::new(Cell::new(None));
    let report = outcome.clone();
    ecbs.create(Class::Client, "BENCH", async move { report.set(Some(work.await)) }).unwrap();
    loop {
        ecbs.turn();
        if let Some(outcome) = outcome.take() {
            return outcome;
        }
    }
}

async fn put(qmgr: &Qmgr, messages: u64, body_bytes: usize, persistent: bool) {
    let handle = qmgr.open("Q", OpenOptions::OUTPUT).unwrap();
    let options = PutOptions { persistent: Some(persistent), ..PutOptions::default() };
    let (body, mut last) = (vec![7; body_bytes], None);
    for _ in 0..messages {
        let put = wait_for(|waker| qmgr.put(&handle, &options, Body::Bytes(&body), waker));
        last = Some(put.await.unwrap());
    }
    qmgr.wait_for_ticket(last.unwrap()).await.unwrap();
}

async fn get(qmgr: &Qmgr, options: OpenOptions, messages: u64) {
    let handle = qmgr.open("Q", options).unwrap();
    let (mut body, mut last) = (Vec::new(), None);
    for _ in 0..messages {
        let get = wait_for(|waker| match qmgr.get(&handle, waker).unwrap() {
            Got::Message(lease) => Poll::Ready(lease),
            Got::NotYet => Poll::Pending,
            Got::Empty => panic!("a message is missing"),
        });
        let lease = get.await;
        body.clear();
        while body.len() < lease.length() as usize {
            let offset = body.len() as u32;
            let read = wait_for(|waker| qmgr.read(&lease, offset, usize::MAX, &mut body, waker));
            read.await.unwrap();
        }
        last = options.contains(OpenOptions::INPUT).then(|| qmgr.remove(lease));
    }
    qmgr.wait_for_ticket(last.unwrap_or_default()).await.unwrap();
}
