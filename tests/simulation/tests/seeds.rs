//! The seeded simulation, as CI runs it.

use highbar_simulation::{Campaign, simulate};

/// Big-endian means an emulator, which is far slower.
const SEEDS: u64 = if cfg!(target_endian = "big") { 12 } else { 2000 };

#[test]
fn no_seed_breaks_a_promise_and_together_they_reach_every_hard_case() {
    let campaign = Campaign::run(|seed| simulate(seed, false), 0..SEEDS, None, 1, |_| {});
    if let Some((seed, cause)) = campaign.failures.first_key_value() {
        panic!("seed {seed} failed: {cause}\nTo replay it: tests/simulate {seed}");
    }
    assert_eq!(campaign.passed, SEEDS);
    let hard_cases = [
        "MQRC_STORAGE_MEDIUM_FULL",
        "backups restored",
        "clean stops",
        "indexes of two levels or more",
        "IPLs stopped by damage",
        "lives that filled MQM",
        "messages expired",
        "messages lost to damage",
        "migrations",
        "outages in a format",
        "outages in recovery",
        "queues deleted",
        "records torn",
        "runs filed directly",
        "stops for a failed disk",
        "sweeps of SWBs",
        "units committed over AMQP",
        "unsweeps, proactive",
        "unsweeps, reactive",
        "volumes salvaged",
    ];
    let rare = hard_cases.iter().find(|case| campaign.tally.get(case) < SEEDS / 200);
    assert_eq!(rare, None, "too seldom reached:\n{}", campaign.tally);
}

/// `tests/run` compares the line that this prints on x86-64 and on s390x.
#[test]
fn a_seed_replays_exactly() {
    let run = || Vec::from_iter((0..6).map(|seed| simulate(seed, false)));
    let first = run();
    assert_eq!(first, std::thread::spawn(run).join().unwrap());
    let digests = Vec::from_iter(first.iter().map(|outcome| outcome.digest));
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
    println!("digests of the first seeds: {digests:x?}");
}
