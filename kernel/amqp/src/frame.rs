//! Protocol headers and frames.

use alloc::vec::Vec;

use crate::{Decode, DecodeError, Encode, Fault, Reader, Transfer, format};

pub const AMQP_PROTOCOL: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub const SASL_PROTOCOL: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
pub const HEAD_BYTES: usize = 8;
/// Every peer must take frames of this size.
pub const FRAME_BYTES_LEAST_MAX: u32 = 512;
/// An empty frame, which only shows that its sender is alive.
pub const HEARTBEAT: [u8; HEAD_BYTES] = [0, 0, 0, 8, 2, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    Amqp = 0,
    Sasl = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub layer: Layer,
    pub channel: u16,
    /// Empty for a heartbeat.
    pub body: &'a [u8],
    /// The length of the whole frame.
    pub bytes: usize,
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` if more must arrive first. A bad frame
    /// header is an error as soon as it is there.
    #[inline]
    pub fn parse(input: &'a [u8], bytes_max: u32) -> Result<Option<Self>, Fault> {
        let Some(&[size @ .., offset_words, layer, channel_high, channel_low]) =
            input.first_chunk::<HEAD_BYTES>()
        else {
            return Ok(None);
        };
        let bytes = u32::from_be_bytes(size);
        if bytes > bytes_max {
            return Err(Fault::FrameTooLong { bytes, bytes_max });
        }
        let layer = match layer {
            0 => Layer::Amqp,
            1 => Layer::Sasl,
            _ => return Err(Fault::FrameHeader),
        };
        let (offset, bytes) = (usize::from(offset_words) * 4, bytes as usize);
        if offset < HEAD_BYTES || offset > bytes {
            return Err(Fault::FrameHeader);
        }
        let channel = u16::from_be_bytes([channel_high, channel_low]);
        Ok(input.get(offset..bytes).map(|body| Self { layer, channel, body, bytes }))
    }

    /// The performative, and the payload after it.
    #[inline]
    pub fn decode<T: Decode<'a>>(&self) -> Result<(T, &'a [u8]), DecodeError> {
        let mut reader = Reader::new(self.body);
        let performative = reader.read().map_err(|error| error.within("frame"))?;
        Ok((performative, reader.rest()))
    }
}

/// Appends a frame and returns where it starts. If a payload is added, call [`finish`].
#[inline]
pub fn write(out: &mut Vec<u8>, layer: Layer, channel: u16, performative: &impl Encode) -> usize {
    let start = out.len();
    let [channel_high, channel_low] = channel.to_be_bytes();
    out.extend_from_slice(&[0, 0, 0, 0, 2, layer as u8, channel_high, channel_low]);
    performative.encode(out);
    finish(out, start);
    start
}

/// Makes the frame at `start` reach to the end of `out`.
#[inline]
pub fn finish(out: &mut [u8], start: usize) {
    let bytes = u32::try_from(out.len() - start).expect("a frame is shorter than 4 GiB");
    out[start..start + 4].copy_from_slice(&bytes.to_be_bytes());
}

/// A transfer frame whose payload is being appended, before it is known whether more will follow.
#[must_use]
pub struct OpenTransfer {
    start: usize,
    payload_start: usize,
}

impl OpenTransfer {
    /// `transfer` has no field after `more`, which is therefore its last byte.
    #[inline]
    pub fn begin(out: &mut Vec<u8>, channel: u16, transfer: &Transfer<'_>) -> Self {
        let start = write(out, Layer::Amqp, channel, &Transfer { more: true, ..*transfer });
        assert!(transfer.state.is_none() && out.last() == Some(&format::TRUE));
        Self { start, payload_start: out.len() }
    }

    pub fn start(&self) -> usize {
        self.start
    }

    pub fn has_payload(&self, out: &[u8]) -> bool {
        out.len() > self.payload_start
    }

    #[inline]
    pub fn end(self, out: &mut [u8], more: bool) {
        out[self.payload_start - 1] = if more { format::TRUE } else { format::FALSE };
        finish(out, self.start);
    }

    pub fn cancel(self, out: &mut Vec<u8>) {
        out.truncate(self.start);
    }
}
