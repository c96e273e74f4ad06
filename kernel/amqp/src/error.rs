//! Why bytes could not be decoded.

use core::fmt;

use crate::{HEADER_BYTES_MAX, NESTING_MAX, ZERO_WIDTH_ELEMENTS_MAX};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Truncated,
    UnknownFormat(u8),
    /// A value of one type, given by its format code, stands where another must.
    WrongType(u8),
    Missing,
    OutOfRange,
    InvalidUtf8,
    SizeMismatch,
    OddMap,
    TooDeep,
    TooManyZeroWidthElements,
    UnknownDescriptor,
    SectionOrder,
    HeaderTooLong,
    EmptyMessage,
    FrameTooLong {
        bytes: u32,
        bytes_max: u32,
    },
    FrameHeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("a value is cut short"),
            Self::UnknownFormat(code) => write!(f, "{code:#04x} is not an AMQP format code"),
            Self::WrongType(code) => write!(f, "wrong type (format code {code:#04x})"),
            Self::Missing => f.write_str("a mandatory value is missing"),
            Self::OutOfRange => f.write_str("a value is out of range"),
            Self::InvalidUtf8 => f.write_str("a string is not valid UTF-8"),
            Self::SizeMismatch => f.write_str("the size of a value disagrees with its contents"),
            Self::OddMap => f.write_str("a map has a key without a value"),
            Self::TooDeep => write!(f, "values are nested more than {NESTING_MAX} deep"),
            Self::TooManyZeroWidthElements => {
                write!(f, "an array has more than {ZERO_WIDTH_ELEMENTS_MAX} zero-width elements")
            }
            Self::UnknownDescriptor => f.write_str("a descriptor is unknown or out of place"),
            Self::SectionOrder => f.write_str("a section is repeated or out of order"),
            Self::HeaderTooLong => write!(f, "the section is longer than {HEADER_BYTES_MAX} bytes"),
            Self::EmptyMessage => f.write_str("the message has no sections"),
            Self::FrameTooLong { bytes, bytes_max } => {
                write!(f, "a frame of {bytes} bytes is over the limit of {bytes_max}")
            }
            Self::FrameHeader => f.write_str("a frame's size, data offset or type is impossible"),
        }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            "" => self.fault.fmt(f),
            place => write!(f, "{place}: {}", self.fault),
        }
    }
}

impl core::error::Error for DecodeError {}
