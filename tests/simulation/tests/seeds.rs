//! The seeded simulation, as CI runs it.

use highbar_simulation::{Campaign, Outcome, Tally, pairs, simulate, workers};

/// Big-endian means an emulator, which is far slower.
const SEEDS: u64 = if cfg!(target_endian = "big") { 12 } else { 2000 };
const PAIR_SEEDS: u64 = if cfg!(target_endian = "big") { 3 } else { 200 };
const WORKER_SEEDS: u64 = if cfg!(target_endian = "big") { 3 } else { 400 };

fn pass(simulate: fn(u64) -> Outcome, count: u64, flags: &str) -> Tally {
    let campaign = Campaign::run(simulate, 0..count, None, 1, |_| {});
    if let Some((seed, cause)) = campaign.failures.first_key_value() {
        panic!("seed {seed} failed: {cause}\nTo replay it: tools/simulate {flags}{seed}");
    }
    assert_eq!(campaign.passed, count);
    campaign.tally
}

#[test]
fn no_seed_breaks_a_promise_and_together_they_reach_every_hard_case() {
    let tally = pass(|seed| simulate(seed, false), SEEDS, "");
    let hard_cases = [
        "MQRC_STORAGE_MEDIUM_FULL",
        "at scale: backups restored",
        "at scale: CLEARs",
        "at scale: gets by message ID",
        "at scale: outages in a checkpoint",
        "at scale: queues unswept",
        "at scale: salvages",
        "at scale: volumes verified",
        "audits of ID indexes",
        "audits of QCCRs in the pool",
        "backups restored",
        "changes to the table on a full volume",
        "clean stops",
        "delayed messages found on time",
        "delayed messages got after an outage",
        "delayed messages restored",
        "delayed messages salvaged",
        "expired messages moved",
        "gets ahead of a lower priority",
        "gets beside another consumer's group",
        "gets by correlation ID",
        "gets by message ID from the pool",
        "gets while a standby waited",
        "gets while the consumer's groups lagged",
        "indexes of three levels or more",
        "IPLs stopped by damage",
        "IPLs that found security records lost",
        "lives after a discard",
        "lives that compacted runs",
        "lives that filled MQM",
        "messages expired",
        "messages got after a pause",
        "messages got under CAPEXPRY",
        "messages lost to damage",
        "migrations",
        "outages in a format",
        "outages in a stop",
        "outages in recovery",
        "outages with work spilled",
        "passing read errors",
        "queues deleted",
        "queues left to expire",
        "queues sifted to sparse runs",
        "queues put to sleep",
        "records torn",
        "runs filed directly",
        "sorts of delayed messages",
        "stops for a failed disk",
        "stops that kept nonpersistent messages",
        "stream copies got after an outage",
        "stream copies missed",
        "sweeps of SWBs",
        "units committed from a spill",
        "units committed over AMQP",
        "unsweeps that waited for a failing read",
        "unsweeps, proactive",
        "unsweeps, reactive",
        "volumes salvaged",
    ];
    let rare = hard_cases.iter().find(|case| tally.get(case) < SEEDS / 200);
    assert_eq!(rare, None, "too seldom reached:\n{tally}");
}

#[test]
fn no_seed_of_several_machines_loses_confirmed_work_or_hides_a_split() {
    let tally = pass(|seed| pairs::simulate(seed, None, false), PAIR_SEEDS, "--pairs any ");
    let hard_cases = [
        "at scale: resyncs",
        "delayed messages got",
        "DR splits",
        "expired messages got",
        "floods",
        "groups shared out",
        "HA splits",
        "outages planned in a resync",
        "pages damaged",
        "spells that found messages delayed",
        "splits with confirmed work on both sides",
        "stream copies",
        "swaps at the witness",
    ];
    let rare = hard_cases.iter().find(|case| tally.get(case) < PAIR_SEEDS / 200);
    assert_eq!(rare, None, "too seldom reached:\n{tally}");
}

#[test]
fn no_seed_of_failing_workers_loses_a_job_or_blames_the_wrong_one() {
    let tally = pass(|seed| workers::simulate(seed, false), WORKER_SEEDS, "--workers ");
    let hard_cases = [
        "clean stops",
        "dead letters",
        "full volumes",
        "jobs declined",
        "jobs swept",
        "orderly closes",
        "redeliveries",
        "releases",
        "workers killed by a job",
    ];
    let rare = hard_cases.iter().find(|case| tally.get(case) < WORKER_SEEDS / 200);
    assert_eq!(rare, None, "too seldom reached:\n{tally}");
}

/// `tests/run` compares the line that this prints on x86-64 and on s390x.
#[test]
fn a_seed_replays_exactly() {
    let alone = |seed| simulate(seed, false);
    let run = move || Vec::from_iter((0..6).map(alone).chain([pairs::simulate(0, None, false)]));
    let first = run();
    assert_eq!(first, std::thread::spawn(run).join().unwrap());
    let digests = Vec::from_iter(first.iter().map(|outcome| outcome.digest));
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
    println!("digests of the first seeds: {digests:x?}");
}
