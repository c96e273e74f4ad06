//! What the first bytes of a value say about it, for a reader that cannot hold all of it.

use core::ops::Range;

use crate::format::*;
use crate::{Fault, Reader};

/// Enough for the outline of any value, and for the whole of one of [`Form::Fixed`].
pub const OUTLINE_BYTES_MAX: usize = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// It has no content of its own. A descriptor and a value follow.
    Described,
    Fixed,
    /// A string or a symbol.
    Text,
    /// Its content is its keys and values.
    Map,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    pub form: Form,
    /// From the start of the value. The next one starts at its end.
    pub content: Range<u64>,
}

impl Outline {
    pub fn of(start: &[u8]) -> Result<Self, Fault> {
        let mut reader = Reader::new(start);
        let code = match reader.byte()? {
            DESCRIBED => return Ok(Self { form: Form::Described, content: 1..1 }),
            code => code,
        };
        let width = match layout(code)? {
            Layout::Fixed(bytes) => {
                return Ok(Self { form: Form::Fixed, content: 1..1 + bytes as u64 });
            }
            Layout::Sized(width) => width as u64,
        };
        let (form, count_bytes) = match code {
            STRING8 | STRING32 | SYMBOL8 | SYMBOL32 => (Form::Text, 0),
            MAP8 | MAP32 => (Form::Map, width),
            _ => (Form::Other, 0),
        };
        let end = 1 + width + u64::from(reader.size(code)?);
        Ok(Self { form, content: end.min(1 + width + count_bytes)..end })
    }
}
