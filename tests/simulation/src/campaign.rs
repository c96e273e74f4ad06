//! Many seeds, on every core.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{Write, stderr};
use std::ops::Range;
use std::panic::{PanicHookInfo, RefUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;
use std::{process, thread};

use crate::{Outcome, Tally};

/// By the real clock, and far more than any seed takes, even under an emulator on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);

thread_local! {
    static FIRST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Campaign {
    pub passed: u64,
    pub failures: BTreeMap<u64, String>,
    /// Of the seeds that passed.
    pub tally: Tally,
}

impl Campaign {
    /// Seeds start in order, so the lowest that fails is always among the failures.
    pub fn run(
        simulate: impl Fn(u64) -> Outcome + RefUnwindSafe + Sync,
        seeds: Range<u64>,
        threads: Option<usize>,
        failures_max: usize,
        progress: impl Fn(u64) + Sync,
    ) -> Self {
        let shared = Mutex::new((seeds, Self::default()));
        let lock = || shared.lock().expect("no seed runs under the lock");
        let next_seed = || {
            let (seeds, campaign) = &mut *lock();
            seeds.next().filter(|_| campaign.failures.len() < failures_max)
        };
        let work = |starts: Sender<u64>| {
            while let Some(seed) = next_seed() {
                _ = starts.send(seed);
                let outcome = catch_unwind(|| simulate(seed));
                let campaign = &mut lock().1;
                match outcome {
                    Ok(outcome) => {
                        campaign.passed += 1;
                        campaign.tally.absorb(&outcome.tally);
                    }
                    Err(panic) => {
                        let cause = FIRST_PANIC.take().or(panic.downcast_ref().cloned());
                        campaign.failures.insert(seed, cause.unwrap_or("a panic".into()));
                    }
                }
                progress(campaign.passed + campaign.failures.len() as u64);
            }
        };
        let threads = threads.unwrap_or(thread::available_parallelism().map_or(1, Into::into));
        thread::scope(|scope| {
            for (starts, started) in (0..threads).map(|_| channel()) {
                scope.spawn(move || work(starts));
                scope.spawn(move || watch(&started));
            }
        });
        std::mem::take(&mut lock().1)
    }

    /// As a panic hook, it keeps the console quiet and adds the place to each failure.
    pub fn note_panic(panic: &PanicHookInfo<'_>) {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let cause = format!("{} ({place})", panic.payload_as_str().unwrap_or("a panic"));
        // A second panic, while the first unwinds, ends the process before any report.
        let first = FIRST_PANIC.take().inspect(|first| eprintln!("{first}, and then {cause}"));
        FIRST_PANIC.set(first.or(Some(cause)));
    }
}

/// A loop within one turn of the dispatcher passes no check, and only the process's end stops it.
fn watch(started: &Receiver<u64>) {
    let Ok(mut seed) = started.recv() else { return };
    loop {
        match started.recv_timeout(PATIENCE) {
            Ok(next) => seed = next,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                // A test's harness would keep what `eprintln!` writes, and never show it.
                _ = writeln!(stderr(), "seed {seed} failed: liveness: it runs for {PATIENCE:?}");
                process::exit(1);
            }
        }
    }
}
