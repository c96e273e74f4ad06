//! Bytes on their way to the peer.

use alloc::vec::Vec;

use highbar_amqp::Encode;
use highbar_amqp::frame::{self, FRAME_BYTES_LEAST_MAX, Layer};

pub struct Output {
    /// Transfers are written here directly.
    pub bytes: Vec<u8>,
    taken: usize,
    /// What has been added in answer to the peer since the buffer was last empty.
    answer_bytes: usize,
    pub frame_bytes_max: usize,
}

impl Default for Output {
    fn default() -> Self {
        let frame_bytes_max = FRAME_BYTES_LEAST_MAX as usize;
        Self { bytes: Vec::new(), taken: 0, answer_bytes: 0, frame_bytes_max }
    }
}

impl Output {
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    pub fn answer_bytes(&self) -> usize {
        self.answer_bytes
    }

    pub fn take(&mut self, count: usize) {
        self.taken += count;
        if self.pending().is_empty() {
            self.bytes.clear();
            (self.taken, self.answer_bytes) = (0, 0);
        }
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.answer_bytes += bytes.len();
    }

    pub fn sasl(&mut self, body: &impl Encode) {
        frame::write(&mut self.bytes, Layer::Sasl, 0, body);
    }

    /// For a frame that fits the smallest frame size.
    pub fn frame(&mut self, channel: u16, performative: &impl Encode) {
        let fits = self.frame_if_it_fits(channel, performative);
        debug_assert!(fits);
    }

    pub fn frame_if_it_fits(&mut self, channel: u16, performative: &impl Encode) -> bool {
        let start = frame::write(&mut self.bytes, Layer::Amqp, channel, performative);
        let fits = self.bytes.len() - start <= self.frame_bytes_max;
        if !fits {
            self.bytes.truncate(start);
        }
        self.answer_bytes += self.bytes.len() - start;
        fits
    }

    /// Uses `spare` as the buffer for a turn, unless there are bytes in the buffer already.
    pub fn borrow_buffer(&mut self, spare: &mut Vec<u8>) -> bool {
        let is_empty = self.bytes.is_empty();
        if is_empty {
            self.bytes = core::mem::take(spare);
        }
        is_empty
    }

    /// Keeps only what the peer has not taken, so that an idle connection has no buffer.
    pub fn return_buffer(&mut self) -> Vec<u8> {
        let left = self.pending().to_vec();
        self.taken = 0;
        let mut spare = core::mem::replace(&mut self.bytes, left);
        spare.clear();
        spare
    }

    pub fn release_if_empty(&mut self) {
        if self.bytes.is_empty() {
            self.bytes = Vec::new();
        }
    }
}
