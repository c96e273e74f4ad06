//! Checks a whole message, to any depth, while it streams past in parts of any size.
//!
//! The scanner moves in steps. A step reads a few bytes (a constructor, a size, a character) or
//! passes over a run of them. One that is cut short changes nothing, and its bytes are carried
//! over to the next part.

use alloc::vec::Vec;

use crate::format::*;
use crate::message::SectionKind;
use crate::{DecodeError, Fault, HEADER_BYTES_MAX, Header, Reader};

/// Room for the longest step: a section's descriptor given by name, and the code after it.
const CARRY_BYTES: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Items {
    /// Each has its own constructor, and together they fill the level: a list or a map.
    Sized,
    /// Each has its own constructor, and the level ends where they do: a described value.
    Unsized,
    /// An array whose constructor is still to come.
    ArrayStart,
    Array(u8),
}

#[derive(Clone, Copy)]
struct Level {
    items: Items,
    items_left: u32,
    end: u64,
}

#[derive(Default)]
struct Progress {
    position: u64,
    section: Option<SectionKind>,
    /// The section's descriptor has been read, and its value has not begun.
    value_due: bool,
    run_bytes: u64,
    run_is_text: bool,
    carried: usize,
    data_bytes: u64,
}

/// One scanner can check any number of messages, and allocates only to go deeper than before.
pub struct Scanner {
    progress: Progress,
    levels: Vec<Level>,
    carry: [u8; CARRY_BYTES],
    start: [u8; HEADER_BYTES_MAX],
}

impl Default for Scanner {
    fn default() -> Self {
        let (progress, levels) = Default::default();
        Self { progress, levels, carry: [0; CARRY_BYTES], start: [0; HEADER_BYTES_MAX] }
    }
}

impl Scanner {
    /// Checks a message that is all in one piece, and returns its header.
    pub fn check(&mut self, message: &[u8]) -> Result<Header, DecodeError> {
        self.restart();
        self.feed(message)?;
        self.finish()
    }

    /// Gets ready for another message.
    pub fn restart(&mut self) {
        self.progress = Progress::default();
        self.levels.clear();
    }

    /// Checks the next part. After an error, only [`Self::restart`] makes sense.
    pub fn feed(&mut self, part: &[u8]) -> Result<(), DecodeError> {
        let seen = usize::try_from(self.progress.position).unwrap_or(usize::MAX);
        if let Some(room) = self.start.get_mut(seen.saturating_add(self.progress.carried)..) {
            let count = room.len().min(part.len());
            room[..count].copy_from_slice(&part[..count]);
        }
        self.scan(part).map_err(|fault| self.locate(fault))
    }

    /// Checks that the message may end here, and returns its header.
    pub fn finish(&self) -> Result<Header, DecodeError> {
        if !self.is_between_sections() || self.progress.carried > 0 {
            return Err(self.locate(Fault::Truncated));
        }
        if self.progress.section.is_none() {
            return Err(Fault::EmptyMessage.into());
        }
        let kept = self.progress.position.min(HEADER_BYTES_MAX as u64) as usize;
        match Header::of(&self.start[..kept]) {
            Ok((header, _)) => Ok(header),
            // The section is known to be whole, so it is our copy that ended early.
            Err(error) if error.fault == Fault::Truncated => {
                Err(DecodeError { fault: Fault::HeaderTooLong, ..error })
            }
            Err(error) => Err(error),
        }
    }

    /// How much of what has been fed is not the content of a body section.
    pub fn envelope_bytes(&self) -> u64 {
        self.progress.position - self.progress.data_bytes
    }

    pub fn allocated_bytes(&self) -> usize {
        self.levels.capacity() * size_of::<Level>()
    }

    fn locate(&self, fault: Fault) -> DecodeError {
        let section = self.progress.section.filter(|_| !self.is_between_sections());
        DecodeError { fault, place: section.map_or("message", SectionKind::name) }
    }

    #[inline]
    fn is_between_sections(&self) -> bool {
        self.levels.is_empty() && self.progress.run_bytes == 0 && !self.progress.value_due
    }

    fn scan(&mut self, mut part: &[u8]) -> Result<(), Fault> {
        while let [first, rest @ ..] = part {
            if self.progress.carried == 0 {
                match self.step(part) {
                    Ok(used) => {
                        part = &part[used..];
                        continue;
                    }
                    Err(Fault::Truncated) => {}
                    Err(fault) => return Err(fault),
                }
            }
            // Byte by byte, so that the step that succeeds uses exactly what was carried.
            *self.carry.get_mut(self.progress.carried).ok_or(Fault::UnknownDescriptor)? = *first;
            self.progress.carried += 1;
            part = rest;
            let carry = self.carry;
            match self.step(&carry[..self.progress.carried]) {
                Ok(_) => self.progress.carried = 0,
                Err(Fault::Truncated) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Returns how many of `bytes` it used, which is at least one.
    #[inline]
    fn step(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        let mut reader = Reader::new(bytes);
        let is_content = self.progress.run_bytes > 0 || !self.levels.is_empty();
        if self.progress.run_bytes > 0 {
            self.run(&mut reader)?;
        } else if self.is_between_sections() {
            self.section(&mut reader)?;
        } else {
            self.item(&mut reader)?;
        }
        let used = bytes.len() - reader.rest().len();
        self.progress.position += used as u64;
        if is_content && self.progress.section.is_some_and(SectionKind::is_body) {
            self.progress.data_bytes += used as u64;
        }
        while self.progress.run_bytes == 0
            && let Some(level) = self.levels.last()
            && level.items_left == 0
            && level.items != Items::ArrayStart
        {
            if level.items != Items::Unsized && level.end != self.progress.position {
                return Err(Fault::SizeMismatch);
            }
            self.levels.pop();
        }
        Ok(used)
    }

    fn run(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        let mut count = self.progress.run_bytes.min(reader.rest().len() as u64) as usize;
        if self.progress.run_is_text
            && let Err(error) = str::from_utf8(&reader.rest()[..count])
        {
            if error.error_len().is_some() || count as u64 == self.progress.run_bytes {
                return Err(Fault::InvalidUtf8);
            }
            count = error.valid_up_to();
        }
        if count == 0 {
            return Err(Fault::Truncated);
        }
        self.progress.run_bytes -= reader.take(count)?.len() as u64;
        Ok(())
    }

    fn section(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        let kind = SectionKind::named_by(reader.descriptor()?)?;
        if self.progress.section.is_some_and(|earlier| !kind.may_follow(earlier)) {
            return Err(Fault::SectionOrder);
        }
        (self.progress.section, self.progress.value_due) = (Some(kind), true);
        Ok(())
    }

    /// Reads up to where a value's content begins.
    #[inline]
    fn item(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        let available = reader.rest().len();
        let parent = self.levels.last().copied();
        let parent_end = parent.map_or(u64::MAX, |level| level.end);
        let code = match parent.map(|level| level.items) {
            Some(Items::ArrayStart) => return self.array_constructor(reader.byte()?),
            Some(Items::Array(code)) => code,
            Some(_) => reader.byte()?,
            None => match reader.byte()? {
                code if self.progress.section.is_some_and(|kind| kind.may_hold(code)) => code,
                code => return Err(Fault::WrongType(code)),
            },
        };
        let (content_bytes, inner) = content(code, reader)?;
        let end = self.progress.position + (available - reader.rest().len()) as u64 + content_bytes;
        if end > parent_end {
            return Err(Fault::SizeMismatch);
        }

        self.progress.value_due = false;
        if let Some(parent) = self.levels.last_mut() {
            parent.items_left -= 1;
        }
        if let Some((items, items_left)) = inner {
            let end = if items == Items::Unsized { parent_end } else { end };
            return self.descend(Level { items, items_left, end });
        }
        self.progress.run_bytes = content_bytes;
        self.progress.run_is_text = matches!(code, STRING8 | STRING32 | SYMBOL8 | SYMBOL32);
        Ok(())
    }

    fn array_constructor(&mut self, code: u8) -> Result<(), Fault> {
        let position = self.progress.position;
        let array = self.levels.last_mut().filter(|array| position < array.end);
        let array = array.ok_or(Fault::SizeMismatch)?;
        if code == DESCRIBED {
            let descriptor = Level { items: Items::Unsized, items_left: 1, end: array.end };
            return self.descend(descriptor);
        }
        array.items = Items::Array(code);
        match layout(code)? {
            Layout::Fixed(0) if array.items_left > ZERO_WIDTH_ELEMENTS_MAX => {
                return Err(Fault::TooManyZeroWidthElements);
            }
            Layout::Fixed(width) if code != BOOLEAN => {
                let run_bytes = width as u64 * u64::from(array.items_left);
                if position + 1 + run_bytes != array.end {
                    return Err(Fault::SizeMismatch);
                }
                array.items_left = 0;
                (self.progress.run_bytes, self.progress.run_is_text) = (run_bytes, false);
            }
            _ => {}
        }
        Ok(())
    }

    fn descend(&mut self, level: Level) -> Result<(), Fault> {
        if self.levels.len() == NESTING_MAX {
            return Err(Fault::TooDeep);
        }
        self.levels.push(level);
        Ok(())
    }
}

/// Reads what stands between a format code and the content. Returns the content's length and,
/// if it is made of values, their form and number.
#[inline]
fn content(code: u8, reader: &mut Reader<'_>) -> Result<(u64, Option<(Items, u32)>), Fault> {
    let items = match code {
        DESCRIBED => return Ok((0, Some((Items::Unsized, 2)))),
        BOOLEAN => return if reader.byte()? <= 1 { Ok((0, None)) } else { Err(Fault::OutOfRange) },
        LIST8 | LIST32 | MAP8 | MAP32 => Items::Sized,
        ARRAY8 | ARRAY32 => Items::ArrayStart,
        _ => {
            return match layout(code)? {
                Layout::Fixed(width) => Ok((width as u64, None)),
                Layout::Sized(_) => Ok((reader.size(code)?.into(), None)),
            };
        }
    };
    let size = u64::from(reader.size(code)?);
    let content_bytes = size.checked_sub(size_width(code) as u64).ok_or(Fault::SizeMismatch)?;
    let count = reader.size(code)?;
    if matches!(code, MAP8 | MAP32) && !count.is_multiple_of(2) {
        return Err(Fault::OddMap);
    }
    Ok((content_bytes, Some((items, count))))
}
