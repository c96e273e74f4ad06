//! The virtio network device: Ethernet frames, with no offloads.

use alloc::vec;
use alloc::vec::Vec;

use super::ring::{DEVICE_WRITES, Descriptor, Ring};
use crate::tcp::{ETHERNET_FRAME_BYTES_MAX, Link};

pub const FEATURE_MAC: u64 = 1 << 5;
pub const RECEIVE_QUEUE: u16 = 0;
pub const TRANSMIT_QUEUE: u16 = 1;

/// Precedes each frame. All zeros asks for nothing.
const HEADER_BYTES: usize = 12;
const BUFFER_BYTES: usize = HEADER_BYTES + ETHERNET_FRAME_BYTES_MAX;

pub struct Net {
    pub incoming: Ring<Vec<u8>>,
    pub outgoing: Ring<Vec<u8>>,
}

impl Net {
    pub fn new(incoming: Ring<Vec<u8>>, mut outgoing: Ring<Vec<u8>>) -> Self {
        outgoing.want_interruptions(false);
        let mut net = Self { incoming, outgoing };
        while !net.incoming.is_full() {
            net.offer(vec![0; BUFFER_BYTES]);
        }
        net
    }

    fn offer(&mut self, mut buffer: Vec<u8>) {
        let descriptor = Descriptor::new(buffer.as_mut_ptr(), buffer.len(), DEVICE_WRITES);
        // SAFETY: the vector owns the bytes, which stay put when it moves.
        unsafe { self.incoming.lend(descriptor, buffer) };
    }
}

impl Link for Net {
    fn receive(&mut self, frame: &mut Vec<u8>) -> bool {
        let Some((buffer, written)) = self.incoming.reclaim() else { return false };
        frame.clear();
        frame.extend_from_slice(buffer.get(HEADER_BYTES..written).unwrap_or_default());
        self.offer(buffer);
        true
    }

    fn can_transmit(&mut self) -> bool {
        if self.outgoing.is_full() {
            // Only a full ring makes a sent frame worth an interruption.
            self.outgoing.want_interruptions(true);
            while self.outgoing.reclaim().is_some() {}
            self.outgoing.want_interruptions(self.outgoing.is_full());
        }
        !self.outgoing.is_full()
    }

    fn transmit<R>(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let sent = self.outgoing.reclaim();
        let mut buffer = sent.map_or_else(|| vec![0; BUFFER_BYTES], |(buffer, _)| buffer);
        let result = fill(&mut buffer[HEADER_BYTES..][..length]);
        let descriptor = Descriptor::new(buffer.as_ptr(), HEADER_BYTES + length, 0);
        // SAFETY: the vector owns the bytes, which stay put when it moves.
        unsafe { self.outgoing.lend(descriptor, buffer) };
        result
    }
}
