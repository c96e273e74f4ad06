//! A stream of bytes in the payloads of frames: a message that is arriving, or a log batch.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use highbar_hal::Frame;
use zerocopy::{FromBytes, IntoBytes};

use crate::layout::{CUT_SHORT, Flaw, HEADER_BYTES, PAYLOAD_BYTES};

#[derive(Default)]
pub struct Chain {
    frames: VecDeque<Frame>,
    /// Bytes of the first frame that have been drained.
    drained: usize,
    len: usize,
}

impl Chain {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    /// How many more frames it would take to append this much.
    pub fn frames_to_grow(&self, bytes: usize) -> usize {
        (self.drained + self.len + bytes).div_ceil(PAYLOAD_BYTES) - self.frames.len()
    }

    pub fn append(&mut self, mut bytes: &[u8], mut new_frame: impl FnMut() -> Frame) {
        while !bytes.is_empty() {
            let at = (self.drained + self.len) % PAYLOAD_BYTES;
            if at == 0 {
                self.frames.push_back(new_frame());
            }
            let (part, rest) = bytes.split_at(bytes.len().min(PAYLOAD_BYTES - at));
            let frame = self.frames.back_mut().expect("there is a frame with room");
            frame[HEADER_BYTES + at..][..part.len()].copy_from_slice(part);
            self.len += part.len();
            bytes = rest;
        }
    }

    /// Hands the first `count` bytes to `sink`, freeing each frame once it is passed. Moving a
    /// chain therefore needs only a frame or two more than holding it.
    pub fn drain(&mut self, mut count: usize, mut sink: impl FnMut(&[u8])) {
        assert!(count <= self.len);
        while count > 0 {
            let part = count.min(PAYLOAD_BYTES - self.drained);
            sink(&self.frames[0][HEADER_BYTES + self.drained..][..part]);
            (count, self.len, self.drained) = (count - part, self.len - part, self.drained + part);
            if self.drained == PAYLOAD_BYTES || self.len == 0 {
                self.frames.pop_front();
                self.drained = 0;
            }
        }
    }

    /// Takes up to `count` frames off the start, and returns how many bytes they hold too.
    pub fn take_frames(&mut self, count: usize) -> (Vec<Frame>, usize) {
        assert_eq!(self.drained, 0);
        let bytes = self.len.min(count * PAYLOAD_BYTES);
        self.len -= bytes;
        let frames = self.frames.drain(..count.min(self.frames.len())).collect();
        self.frames.shrink_to(2 * self.frames.len());
        (frames, bytes)
    }

    pub fn reader(&mut self) -> ChainReader<'_> {
        let (at, end) = (self.drained, self.drained + self.len);
        ChainReader { frames: self.frames.make_contiguous(), at, end }
    }

    pub fn into_frames(self) -> Vec<Frame> {
        assert_eq!(self.drained, 0);
        self.frames.into()
    }
}

/// Reads the first `len` bytes of the payloads of some frames.
#[derive(Clone)]
pub struct ChainReader<'a> {
    frames: &'a [Frame],
    at: usize,
    end: usize,
}

impl<'a> ChainReader<'a> {
    pub fn new(frames: &'a [Frame], len: usize) -> Self {
        assert!(len <= frames.len() * PAYLOAD_BYTES);
        Self { frames, at: 0, end: len }
    }

    pub fn remaining(&self) -> usize {
        self.end - self.at
    }

    /// Splits off the next `count` bytes.
    pub fn split(&mut self, count: usize) -> Result<Self, Flaw> {
        if count > self.remaining() {
            return Err(CUT_SHORT);
        }
        self.at += count;
        Ok(Self { frames: self.frames, at: self.at - count, end: self.at })
    }

    pub fn read<T: FromBytes + IntoBytes>(&mut self) -> Result<T, Flaw> {
        let mut value = T::new_zeroed();
        let mut filled = 0;
        for part in self.split(size_of::<T>())? {
            value.as_mut_bytes()[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
        }
        Ok(value)
    }
}

/// The remaining bytes, a frame's worth at a time.
impl<'a> Iterator for ChainReader<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (frame, offset) = (self.at / PAYLOAD_BYTES, self.at % PAYLOAD_BYTES);
        let count = self.remaining().min(PAYLOAD_BYTES - offset);
        self.at += count;
        (count > 0).then(|| &self.frames[frame][HEADER_BYTES + offset..][..count])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_as_they_went_in_wherever_they_are_cut() {
        let bytes: Vec<u8> = (0..3 * PAYLOAD_BYTES).map(|n| (n % 251) as u8).collect();
        for cut in [0, 1, PAYLOAD_BYTES - 1, PAYLOAD_BYTES, PAYLOAD_BYTES + 1, bytes.len()] {
            let (mut first, mut second) = (Chain::default(), Chain::default());
            first.append(&bytes[..cut], Frame::on_heap);
            assert_eq!(first.frame_count() + first.frames_to_grow(bytes.len() - cut), 3);
            first.append(&bytes[cut..], Frame::on_heap);
            for count in [cut, bytes.len() - cut] {
                first.drain(count, |part| second.append(part, Frame::on_heap));
            }
            assert_eq!(first.frame_count(), 0);

            let frames = second.into_frames();
            let mut reader = ChainReader::new(&frames, bytes.len());
            let head = reader.split(cut).unwrap();
            assert_eq!(head.chain(reader).collect::<Vec<_>>().concat(), bytes);
        }
    }
}
