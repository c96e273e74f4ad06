//! Kills a queue manager under load, round after round, and accounts for every message.
//!
//! Nobody reads the `KEPT` queues until the end, so they must hold each confirmed message once and
//! in order. `BUSY` has a consumer, whose accepts a crash may undo: it may repeat, but not lose.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use crate::{Load, Report, Server, Setup};

/// The queue, its messages' size and its producer's window.
const STREAMS: [(&str, u64, u64); 3] =
    [("KEPT.SMALL", 200, 100), ("KEPT.LARGE", 20_000, 1), ("BUSY", 3000, 100)];
const BUSY: usize = 2;
/// Each round has its own numbers, as nobody knows how many of the last round's were stored.
const NUMBERS_PER_ROUND: u64 = 1 << 32;

#[derive(Debug, Default)]
pub struct CrashTally {
    pub confirmed: u64,
    /// Stored, though the crash took the confirmation.
    pub unconfirmed_but_kept: u64,
    /// Delivered again because a crash undid the accept.
    pub redelivered: u64,
}

/// Each round lasts up to `longest`. `after_round` is told how many are done.
pub fn crash_repeatedly(
    setup: Setup,
    rounds: u64,
    longest: Duration,
    mut after_round: impl FnMut(u64),
) -> CrashTally {
    let setup = STREAMS.iter().fold(setup, |setup, (queue, ..)| setup.queue(queue));
    let mut sent: [Vec<Report>; 3] = Default::default();
    let mut received: [Vec<Report>; 3] = Default::default();
    for round in 0..rounds {
        // Golden-ratio steps spread the moments evenly, however few rounds there are.
        let share = (round as f64 * 0.618_034 + 0.5).fract();
        if round % 5 == 4 {
            let recovering = crate::Process::spawn(setup.command());
            thread::sleep(longest.mul_f64(share / 10.0));
            drop(recovering);
        }
        let server = setup.start();
        let numbers = round * NUMBERS_PER_ROUND..(round + 1) * NUMBERS_PER_ROUND;
        let producers = loads(&server).map(|load| load.start_sending(numbers.clone()));
        let consumer = loads(&server)[BUSY].start_receiving(i64::MAX as u64);
        thread::sleep(longest.mul_f64(share));
        server.kill();
        for (reports, producer) in sent.iter_mut().zip(producers) {
            reports.push(producer.finish());
        }
        received[BUSY].push(consumer.finish());
        after_round(round + 1);
    }

    let server = setup.start();
    let mut tally = CrashTally::default();
    for (stream, load) in loads(&server).into_iter().enumerate() {
        let rest = load.window(1000).time_limit(Duration::from_secs(3600)).drain();
        assert_eq!(rest.error, "");
        received[stream].push(rest);
        account(STREAMS[stream].0, &sent[stream], &received[stream], &mut tally);
        assert_eq!(server.depth(STREAMS[stream].0), 0);
    }
    server.stop();
    tally
}

fn loads(server: &Server) -> [Load; 3] {
    STREAMS.map(|(queue, size, window)| server.load(queue).size(size).window(window))
}

/// `sent` has a report for each round, and `received` one for each consumer that there was.
fn account(queue: &str, sent: &[Report], received: &[Report], tally: &mut CrashTally) {
    // For each round, where its unbroken run of delivered numbers has reached.
    let mut reached: Vec<u64> = (0..sent.len() as u64).map(|n| n * NUMBERS_PER_ROUND).collect();
    for report in received {
        assert_eq!(report.corrupt, 0, "{queue}: {report:?}");
        let in_order = report.runs.is_sorted_by(|earlier, later| earlier.end <= later.start);
        assert!(in_order, "{queue}: out of order or doubled: {report:?}");
        for &Range { start, end } in &report.runs {
            let reach = &mut reached[(start / NUMBERS_PER_ROUND) as usize];
            assert!(start <= *reach, "{queue}: {:?} were skipped", *reach..start);
            tally.redelivered += end.min(*reach) - start;
            *reach = end.max(*reach);
        }
    }
    for (report, reach) in sent.iter().zip(reached) {
        assert_eq!(report.refused, 0, "{queue}: {report:?}");
        let confirmed_end = report.runs.iter().map(|run| run.end).max().unwrap_or(0);
        assert!(confirmed_end <= reach, "{queue}: {:?} were lost", reach..confirmed_end);
        let delivered = reach % NUMBERS_PER_ROUND;
        assert!(delivered <= report.started, "{queue}: more came than {report:?}");
        tally.confirmed += report.count();
        tally.unconfirmed_but_kept += delivered - report.count();
    }
}
