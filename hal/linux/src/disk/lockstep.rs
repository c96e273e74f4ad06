//! Tells when the dispatcher and the log's worker should poll for each other, and not sleep.
//!
//! Waking a sleeping thread adds a quarter to a fast disk's flush. That matters only to a client
//! that sends one message as soon as the last is confirmed, so only such a client, in lockstep with
//! the log, is polled for.

use std::time::{Duration, Instant};

const SHORT_WRITE_FRAMES_MAX: usize = 4;
/// From one short write's end to the next one's start.
const TURNAROUND_MAX: Duration = Duration::from_micros(200);
/// A disk that takes longer gains too little.
const FLUSH_MAX: Duration = Duration::from_micros(400);
const PROMPT_WRITES_MIN: u32 = 8;

#[derive(Default)]
pub struct Lockstep {
    /// How many have come in a row.
    prompt_writes: u32,
    /// The one that is under way, by its serial number.
    writing: Option<(u64, Instant)>,
    last_end: Option<Instant>,
    last_was_quick: bool,
}

impl Lockstep {
    /// Returns how long the worker should poll for the next write, once it has made this one.
    pub fn note_start(&mut self, serial: u64, frames: usize, now: Instant) -> Duration {
        if frames > SHORT_WRITE_FRAMES_MAX {
            return Duration::ZERO;
        }
        let is_prompt = self.last_end.is_some_and(|end| now - end <= TURNAROUND_MAX);
        self.prompt_writes = if is_prompt { self.prompt_writes.saturating_add(1) } else { 0 };
        self.writing = Some((serial, now));
        if self.is_worth_polling(|| now) { TURNAROUND_MAX } else { Duration::ZERO }
    }

    pub fn note_end(&mut self, serial: u64, now: impl FnOnce() -> Instant) {
        if let Some((_, start)) = self.writing.take_if(|(writing, _)| *writing == serial) {
            let now = now();
            (self.last_end, self.last_was_quick) = (Some(now), now - start <= FLUSH_MAX);
        }
    }

    pub fn is_worth_polling(&self, now: impl FnOnce() -> Instant) -> bool {
        let next_event_by = match self.writing {
            Some((_, start)) => Some(start + FLUSH_MAX),
            None => self.last_end.map(|end| end + TURNAROUND_MAX),
        };
        self.prompt_writes >= PROMPT_WRITES_MIN
            && self.last_was_quick
            && next_event_by.is_some_and(|due| now() <= due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 20 writes are polled for.
    fn polled(frames: usize, flush_us: u64, turnaround_us: u64) -> usize {
        let (mut lockstep, mut now) = (Lockstep::default(), Instant::now());
        let write = |serial: &u64| {
            let worker_polls_for = lockstep.note_start(*serial, frames, now);
            let is_polled = lockstep.is_worth_polling(|| now);
            assert_eq!(worker_polls_for > Duration::ZERO, is_polled);
            assert!(!lockstep.is_worth_polling(|| now + 2 * FLUSH_MAX), "a hung disk is not");
            now += Duration::from_micros(flush_us);
            lockstep.note_end(*serial, || now);
            assert!(!lockstep.is_worth_polling(|| now + 2 * TURNAROUND_MAX), "nor a silent client");
            now += Duration::from_micros(turnaround_us);
            is_polled
        };
        (0..20).filter(write).count()
    }

    #[test]
    fn only_quick_short_writes_in_close_succession_are_polled_for() {
        assert_eq!(polled(1, 100, 50), 12);
        assert_eq!([polled(64, 100, 50), polled(1, 5000, 50), polled(1, 100, 1000)], [0; 3]);
    }
}
