//! How lately, and how steadily, a queue has been changed. Time is in ticks of the monitor.

/// A queue that is only passed through is changed in two ticks at most.
const STEADY_TICKS: u8 = 3;

#[derive(Default)]
pub struct Activity {
    /// While this stays the same, a get that found nothing would find nothing again.
    pub changes: u64,
    last_tick: u32,
    /// In how many ticks in a row, up to that one, it was changed.
    streak: u8,
}

impl Activity {
    #[inline]
    pub fn note_change(&mut self, tick: u32) {
        self.changes += 1;
        match self.idle_ticks(tick) {
            0 if self.streak > 0 => return,
            1 => self.streak = self.streak.saturating_add(1),
            _ => self.streak = 1,
        }
        self.last_tick = tick;
    }

    #[inline]
    pub fn idle_ticks(&self, tick: u32) -> u32 {
        tick.wrapping_sub(self.last_tick)
    }

    pub fn is_steady(&self, tick: u32) -> bool {
        self.streak >= STEADY_TICKS && self.idle_ticks(tick) <= 1
    }
}
