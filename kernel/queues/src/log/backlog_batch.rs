//! How long a batch may grow when all of it is for one backlog.

use core::cell::Cell;

use highbar_store::layout::PAYLOAD_BYTES;

const SHORT_BYTES: usize = 128 * PAYLOAD_BYTES;
/// A disk may finish a backlog's runs before it starts on a short put. So while there are such
/// puts, and for this many filings after the last, the backlog's batches are kept short.
const CONSIDERATE_FILINGS: u8 = 16;

#[derive(Default)]
pub struct BacklogBatch {
    /// The two that were last filed.
    recent_bytes: Cell<[Option<usize>; 2]>,
    considerate_filings: Cell<u8>,
}

impl BacklogBatch {
    pub fn note_filing(&self, bytes: usize) {
        self.recent_bytes.update(|[last, _]| [Some(bytes), last]);
        self.considerate_filings.update(|left| left.saturating_sub(1));
    }

    pub fn note_short_put(&self) {
        self.considerate_filings.set(CONSIDERATE_FILINGS);
    }

    /// Two batches in a row hold about all that the producers leave unsettled. If one held most of
    /// that, they and the disk would take turns to idle. A little over half lets full batches grow.
    pub fn limit_bytes(&self, ceiling_bytes: usize) -> usize {
        match self.recent_bytes.get() {
            _ if self.considerate_filings.get() > 0 => SHORT_BYTES,
            [Some(last), Some(before)] => SHORT_BYTES.max((last + before) / 8 * 5),
            _ => ceiling_bytes,
        }
        .min(ceiling_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CEILING_BYTES: usize = 8 * SHORT_BYTES;

    /// Each batch takes what it may of the window that the one before has left.
    fn batches_after_a_lull(window_bytes: usize) -> [Option<usize>; 2] {
        let (batch, mut last) = (BacklogBatch::default(), PAYLOAD_BYTES);
        (0..2).for_each(|_| batch.note_filing(last));
        for _ in 0..20 {
            last = batch.limit_bytes(CEILING_BYTES).min(window_bytes - last);
            batch.note_filing(last);
        }
        batch.recent_bytes.get()
    }

    #[test]
    fn batches_share_a_small_window_and_grow_to_the_ceiling_in_a_large_one() {
        let window_bytes = 4 * SHORT_BYTES;
        for bytes in batches_after_a_lull(window_bytes) {
            assert!((3..=5).contains(&(8 * bytes.unwrap() / window_bytes)), "{bytes:?}");
        }
        assert_eq!(batches_after_a_lull(usize::MAX), [Some(CEILING_BYTES); 2]);
    }
}
