//! The two buffers of a link.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::{Poll, ready};

use highbar_hal::NetError;
use highbar_seal::{Digest, Series, TAG_BYTES};

use super::handshake::LinkError;

pub const MESSAGE_BYTES_MAX: usize = 160 << 10;
const LENGTH_BYTES: usize = 4;
/// One read fetches many short messages. The rest of a long one is read straight into its place.
const READ_AHEAD_BYTES: usize = 16 << 10;
/// What an empty outgoing buffer keeps for the next burst.
const SPARE_BYTES_MAX: usize = 2 << 20;

pub struct Outgoing {
    series: Box<Series>,
    bytes: Vec<u8>,
    sent: usize,
}

impl Outgoing {
    pub fn new(key: Digest) -> Self {
        Self { series: Box::new(Series::new(key)), bytes: Vec::new(), sent: 0 }
    }

    pub fn queue(&mut self, parts: &[&[u8]]) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        assert!(length <= MESSAGE_BYTES_MAX);
        // A buffer that never empties must not grow for ever.
        if self.sent > self.unsent().len() {
            self.bytes.drain(..core::mem::take(&mut self.sent));
        }
        self.bytes.reserve(LENGTH_BYTES + length + TAG_BYTES);
        self.bytes.extend_from_slice(&(length as u32).to_be_bytes());
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let tag = self.series.seal(&mut self.bytes[start..]);
        self.bytes.extend_from_slice(&tag);
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub fn advance(&mut self, sent: usize) {
        self.sent += sent;
        if self.unsent().is_empty() {
            self.sent = 0;
            self.bytes.clear();
            self.bytes.shrink_to(SPARE_BYTES_MAX);
        }
    }
}

pub struct Incoming {
    series: Box<Series>,
    ahead: Vec<u8>,
    unread: Range<usize>,
    /// With its tag. Empty until the length is known.
    message: Vec<u8>,
    filled: usize,
    is_forged: bool,
}

impl Incoming {
    pub fn new(key: Digest) -> Self {
        Self {
            series: Box::new(Series::new(key)),
            ahead: vec![0; READ_AHEAD_BYTES],
            unread: 0..0,
            message: Vec::new(),
            filled: 0,
            is_forged: false,
        }
    }

    pub fn poll_message(
        &mut self,
        mut receive: impl FnMut(&mut [u8]) -> Poll<Result<usize, NetError>>,
    ) -> Poll<Result<Vec<u8>, LinkError>> {
        loop {
            self.take_unread();
            let missing = self.message.len() - self.filled;
            if self.is_forged {
                return Poll::Ready(Err(LinkError::Forged));
            } else if missing == 0 && !self.message.is_empty() {
                return Poll::Ready(self.open());
            } else if missing >= READ_AHEAD_BYTES {
                self.filled += ready!(receive(&mut self.message[self.filled..]))?;
            } else {
                self.ahead.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
                self.unread.end += ready!(receive(&mut self.ahead[self.unread.end..]))?;
            }
        }
    }

    fn take_unread(&mut self) {
        if self.message.is_empty() {
            let Some(length) = self.ahead[self.unread.clone()].first_chunk() else { return };
            let length = u32::from_be_bytes(*length) as usize;
            if length > MESSAGE_BYTES_MAX {
                self.is_forged = true;
                return;
            }
            self.unread.start += LENGTH_BYTES;
            self.message = vec![0; length + TAG_BYTES];
        }
        let room = &mut self.message[self.filled..];
        let count = room.len().min(self.unread.len());
        room[..count].copy_from_slice(&self.ahead[self.unread.start..][..count]);
        self.unread.start += count;
        self.filled += count;
    }

    fn open(&mut self) -> Result<Vec<u8>, LinkError> {
        let mut message = core::mem::take(&mut self.message);
        self.filled = 0;
        let (text, tag) = message.split_last_chunk_mut().expect("there is room for a tag");
        if !self.series.open(text, tag) {
            self.is_forged = true;
            return Err(LinkError::Forged);
        }
        message.truncate(message.len() - TAG_BYTES);
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Digest = [1; 32];

    fn sealed(messages: &[&[u8]]) -> Vec<u8> {
        let mut outgoing = Outgoing::new(KEY);
        messages.iter().for_each(|message| outgoing.queue(&[message]));
        outgoing.unsent().into()
    }

    /// Every other read has to wait.
    fn opened(mut wire: &[u8], read_bytes: usize) -> (Vec<Vec<u8>>, LinkError) {
        let (mut incoming, mut messages, mut waits) = (Incoming::new(KEY), Vec::new(), false);
        let mut receive = |room: &mut [u8]| {
            waits = !waits;
            if waits {
                return Poll::Pending;
            }
            let count = room.len().min(read_bytes).min(wire.len());
            room[..count].copy_from_slice(wire.split_off(..count).unwrap());
            Poll::Ready(if count == 0 { Err(NetError::Closed) } else { Ok(count) })
        };
        loop {
            match incoming.poll_message(&mut receive) {
                Poll::Ready(Ok(message)) => messages.push(message),
                Poll::Ready(Err(error)) => return (messages, error),
                Poll::Pending => {}
            }
        }
    }

    #[test]
    fn messages_arrive_whole_however_the_stream_is_cut() {
        let long: Vec<u8> = (0..MESSAGE_BYTES_MAX).map(|index| (index % 251) as u8).collect();
        let messages: [&[u8]; 5] = [b"one", b"", &long, &long[..READ_AHEAD_BYTES - 22], b"last"];
        let wire = sealed(&messages);
        for read_bytes in [7, 1000, READ_AHEAD_BYTES, usize::MAX] {
            let (arrived, end) = opened(&wire, read_bytes);
            assert!(arrived == messages && end == NetError::Closed.into(), "{read_bytes}");
        }
    }

    #[test]
    fn no_changed_repeated_or_reordered_message_is_delivered() {
        let wire = sealed(&[b"first", b"other"]);
        assert!(!wire.windows(5).any(|window| window == b"first"));
        let (first, second) = wire.split_at(wire.len() / 2);
        for index in 0..first.len() {
            let mut changed = wire.clone();
            changed[index] ^= 1;
            assert!(opened(&changed, 1).0.is_empty(), "byte {index}");
        }
        assert_eq!(opened(&[first, first].concat(), 9), (vec![b"first".into()], LinkError::Forged));
        assert_eq!(opened(second, 9), (vec![], LinkError::Forged));
        assert_eq!(opened(&[0xff; 4], 9), (vec![], LinkError::Forged));
    }

    #[test]
    fn a_buffer_that_never_empties_stays_small() {
        let (mut outgoing, mut wire) = (Outgoing::new(KEY), Vec::new());
        for _ in 0..200 {
            outgoing.queue(&[&[1; 50], &[2; 50]]);
            let all_but_one = outgoing.unsent().len() - 1;
            wire.extend_from_slice(&outgoing.unsent()[..all_but_one]);
            outgoing.advance(all_but_one);
        }
        assert!(outgoing.bytes.capacity() < 1000);
        assert_eq!(opened(&wire, 1000).0, vec![[[1; 50], [2; 50]].concat(); 199]);
    }
}
