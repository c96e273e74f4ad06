//! A queue of jobs, some of them bad, and workers that prefetch, fail, decline and die.
//!
//! The `ledger` holds the promise that these seeds are for: a persistent message leaves only by a
//! worker's get or its own expiry, and only one that has failed becomes a dead letter.

mod ledger;
mod worker;

use std::cell::RefCell;
use std::rc::Rc;

use highbar_hal::Event;
use highbar_kernel::ecb::{Class, Duration, wait_for};
use highbar_kernel::qmgr::{
    Body, Definition, Got, Kind, OpenOptions, PutOptions, Qmgr, Reason, SYSTEM_DEAD_LETTER_QUEUE,
    Value, attribute,
};
use highbar_kernel::system::System;
use highbar_sim::{DiskTraits, MILLISECOND_NS, Outage, Random, ReadErrors, SECOND_NS};

use self::ledger::Ledger;
use crate::clients::Outsiders;
use crate::{Ending, Outcome, Rig, plan};

const JOBS: &str = "JOBS";
const BACKOUTS: &str = "BACKOUTS";

type Shared = Rc<RefCell<Ledger>>;

/// Runs one seed. Panics if the core breaks a promise.
pub fn simulate(seed: u64, tracing: bool) -> Outcome {
    let mut random = Random::new(seed);
    let mut rig = Rig::new(random.fork());
    let simulator = rig.simulator.clone();
    simulator.set_tracing(tracing);
    let latency_ns = random.skewed(20_000..=10 * MILLISECOND_NS);
    simulator.set_disk_traits(DiskTraits {
        latency_ns,
        slow_percent: 0,
        capacity_records: u64::MAX,
    });
    rig.configure(&plan::first_settings(&mut random)).expect("the settings are possible");

    let threshold = random.pick(&[0, 3, 3, 5]);
    let ledger = Shared::new(Ledger::new(simulator.clone(), threshold).into());
    let mut jobs = Definition::new(Kind::LocalQueue, JOBS)
        .with(attribute::BOTHRESH, Value::Number(threshold.into()))
        .with(attribute::BIT64, Value::Number(random.percent(75).into()));
    if random.percent(50) {
        jobs = jobs.with(attribute::BOQNAME, Value::Text(BACKOUTS.into()));
    }
    rig.ipl().expect("nothing stops the first IPL");
    let define = async move |System { qmgr, .. }| {
        qmgr.define(jobs).await.and(qmgr.define(Definition::new(Kind::LocalQueue, BACKOUTS)).await)
    };
    rig.perform("DEFINE", define).expect("it runs").expect("there is room");

    for lives_left in (0..random.within(1..=4)).rev() {
        live(&rig, &ledger, &mut random);
        rig.restart(random.pick(&[Outage::PowerCut, Outage::Kill]));
        simulator.cancel_outage();
        simulator.plan_read_errors(None);
        ledger.borrow_mut().outage();
        if lives_left == 0 {
            // Bad jobs could pin a small volume, and so have nowhere to go.
            rig.configure("VOLUME=AUTO").expect("a volume can grow");
        }
        rig.ipl().unwrap_or_else(|ending| panic!("recovery: {ending:?}"));
    }
    finish(&rig, &ledger, &mut random).unwrap_or_else(|ending| panic!("failure: {ending:?}"));
    let tally = std::mem::take(&mut ledger.borrow_mut().tally);
    Outcome { digest: simulator.digest(), tally }
}

fn system_of(rig: &Rig) -> Result<System, Ending> {
    rig.perform("the start", async |system| system)
}

/// Until an outage, a clean stop, or the end of its time.
fn live(rig: &Rig, ledger: &Shared, random: &mut Random) {
    let (simulator, Ok(system)) = (&rig.simulator, system_of(rig)) else { return };
    let producer = produce(system.clone(), ledger.clone(), random.fork());
    system.ecbs.create(Class::Client, "producer", producer).expect("an ECB is free");
    if random.percent(40) {
        let outage = random.pick(&[Outage::PowerCut, Outage::Kill]);
        simulator.plan_outage(outage, random.skewed(0..=600), random.below(MILLISECOND_NS));
    }
    if random.percent(30) {
        let (after_reads, percent) = (random.skewed(0..=20), random.pick(&[30, 100]));
        let duration_ns = random.skewed(MILLISECOND_NS..=5 * SECOND_NS);
        simulator.plan_read_errors(Some(ReadErrors { after_reads, duration_ns, percent }));
    }
    let mut workers = hire(ledger, true, random);
    let mut end_ns = Some(simulator.now_ns() + random.skewed(MILLISECOND_NS..=20 * SECOND_NS));
    let stops = random.percent(50);
    let ending = rig.run_until("the end of a life", || {
        workers.poll();
        end_ns.inspect(|end_ns| simulator.wake_at(*end_ns));
        let is_time = end_ns.take_if(|end_ns| simulator.now_ns() >= *end_ns).is_some();
        if is_time && stops {
            ledger.borrow_mut().tally.add("clean stops", 1);
            simulator.raise(Event::StopRequested);
        }
        (is_time && !stops).then_some(())
    });
    ledger.borrow_mut().check_counts(&system.qmgr);
    if let Err(Ending::Exited(highbar_kernel::ipl::Exit::Failed(cause))) = ending {
        panic!("failure: on a sound disk, {cause}");
    }
}

fn hire(ledger: &Shared, may_be_fickle: bool, random: &mut Random) -> Outsiders {
    let mut workers = Outsiders::default();
    for _ in 0..random.within(u64::from(!may_be_fickle)..=3) {
        let is_fickle = may_be_fickle && random.percent(50);
        workers.add(worker::run(ledger.clone(), is_fickle, random.fork()));
    }
    workers
}

async fn produce(System { ecbs, qmgr, .. }: System, ledger: Shared, mut random: Random) {
    let Ok(queue) = qmgr.open(JOBS, OpenOptions::OUTPUT) else { return };
    let bytes_max = random.pick(&[100, 100, 5000, 40_000]);
    for _ in 0..random.within(1..=6) {
        let (mut burst, mut ticket) = (Vec::new(), Default::default());
        for _ in 0..random.skewed(1..=200) {
            let (id, bytes, time_to_live) = ledger.borrow_mut().invent(bytes_max, &mut random);
            let options = PutOptions { persistent: Some(true), time_to_live, ..Default::default() };
            match wait_for(|waker| qmgr.put(&queue, &options, Body::Bytes(&bytes), waker)).await {
                Ok(put) => (ticket, ()) = (put, burst.push(id)),
                Err(Reason::StorageMediumFull) => {
                    ledger.borrow_mut().tally.add("full volumes", 1);
                    break;
                }
                Err(_) => return,
            }
        }
        if qmgr.wait_for_ticket(ticket).await.is_err() {
            return;
        }
        burst.into_iter().for_each(|id| ledger.borrow_mut().confirm(id));
        ecbs.sleep_for(Duration::from_nanos(random.skewed(1000..=2 * SECOND_NS))).await;
    }
}

/// Steady workers empty the queue, and then every job must be accounted for.
fn finish(rig: &Rig, ledger: &Shared, random: &mut Random) -> Result<(), Ending> {
    let (qmgr, mut workers) = (system_of(rig)?.qmgr, hire(ledger, false, random));
    rig.run_until("the workers to empty the queue", || {
        workers.poll();
        (qmgr.queue_status(JOBS)?.depth == 0).then_some(())
    })?;
    let read = async |System { ecbs, qmgr, .. }| {
        ecbs.sleep_for(Duration::from_nanos(
            ledger::TIME_TO_LIVE_MS_MAX * MILLISECOND_NS + 2 * SECOND_NS,
        ))
        .await;
        let backouts = contents(&qmgr, BACKOUTS).await?;
        Ok::<_, Reason>([backouts, contents(&qmgr, SYSTEM_DEAD_LETTER_QUEUE).await?].concat())
    };
    let letters = rig.perform("the dead letters", read)?;
    let ledger = &mut ledger.borrow_mut();
    ledger.check_counts(&qmgr);
    ledger.close(&letters.unwrap_or_else(|reason| panic!("refusal: {reason}")));
    Ok(())
}

async fn contents(qmgr: &Qmgr, name: &str) -> Result<Vec<Vec<u8>>, Reason> {
    let (queue, mut messages) = (qmgr.open(name, OpenOptions::BROWSE)?, Vec::new());
    loop {
        let got = wait_for(|waker| match qmgr.get(&queue, waker) {
            Ok(Got::NotYet) => std::task::Poll::Pending,
            got => got.into(),
        });
        let Got::Message(lease) = got.await? else { return Ok(messages) };
        let mut bytes = Vec::new();
        while let offset = bytes.len() as u32
            && offset < lease.length()
        {
            wait_for(|waker| qmgr.read(&lease, offset, usize::MAX, &mut bytes, waker)).await?;
        }
        messages.push(bytes);
    }
}
