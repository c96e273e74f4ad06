//! Why bytes could not be decoded.

use crate::{HEADER_BYTES_MAX, NESTING_MAX, ZERO_WIDTH_ELEMENTS_MAX};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("a value is cut short")]
    Truncated,
    #[error("{0:#04x} is not an AMQP format code")]
    UnknownFormat(u8),
    /// A value of one type, given by its format code, stands where another must.
    #[error("wrong type (format code {0:#04x})")]
    WrongType(u8),
    #[error("a mandatory value is missing")]
    Missing,
    #[error("a value is out of range")]
    OutOfRange,
    #[error("a string is not valid UTF-8")]
    InvalidUtf8,
    #[error("the size of a value disagrees with its contents")]
    SizeMismatch,
    #[error("a map has a key without a value")]
    OddMap,
    #[error("values are nested more than {NESTING_MAX} deep")]
    TooDeep,
    #[error("an array has more than {ZERO_WIDTH_ELEMENTS_MAX} zero-width elements")]
    TooManyZeroWidthElements,
    #[error("a descriptor is unknown or out of place")]
    UnknownDescriptor,
    #[error("a section is repeated or out of order")]
    SectionOrder,
    #[error("the section is longer than {HEADER_BYTES_MAX} bytes")]
    HeaderTooLong,
    #[error("the message has no sections")]
    EmptyMessage,
    #[error("a frame of {bytes} bytes is over the limit of {bytes_max}")]
    FrameTooLong { bytes: u32, bytes_max: u32 },
    #[error("a frame's size, data offset or type is impossible")]
    FrameHeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}{}{fault}", if place.is_empty() { "" } else { ": " })]
pub struct DecodeError {
    pub fault: Fault,
    /// The innermost field or section that holds the fault, or "".
    pub place: &'static str,
}

impl DecodeError {
    pub(crate) fn within(self, place: &'static str) -> Self {
        if self.place.is_empty() { Self { place, ..self } } else { self }
    }
}

impl From<Fault> for DecodeError {
    fn from(fault: Fault) -> Self {
        Self { fault, place: "" }
    }
}
