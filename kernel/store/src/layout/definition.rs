//! An object's name and attributes, as the log and its QCCR hold them.
//!
//! ```text
//! kind u8 | name length u16 | name | attributes...
//! attribute:  ID u16 | 1 | i64        or        ID u16 | 2 | length u16 | UTF-8
//! ```

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use zerocopy::TryFromBytes;
use zerocopy::byteorder::big_endian as be;

use super::{Flaw, ensure, take, take_bytes};

/// What a QCCR has left beside its lanes.
pub const DEFINITION_BYTES_MAX: usize = 1504;
pub const NAME_BYTES_MAX: usize = 255;

/// Only where a definition differs from its template.
const ABSENT_TAG: u8 = 0;
const NUMBER_TAG: u8 = 1;
const TEXT_TAG: u8 = 2;

/// Whether a queue or a process can have this name: one of MQ's, or a longer one with `-` or `:`.
pub fn is_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"./_%-:".contains(&byte);
    (1..=NAME_BYTES_MAX).contains(&text.len()) && text.bytes().all(allowed)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// There is one, and its name is empty.
    QueueManager = 1,
    LocalQueue = 2,
    AliasQueue = 3,
    RemoteQueue = 4,
    ModelQueue = 5,
    Process = 6,
}

impl Kind {
    /// Queues of every kind share one set of names; this is the kind that stands for the set.
    pub fn namespace(self) -> Self {
        match self {
            Self::AliasQueue | Self::RemoteQueue | Self::ModelQueue => Self::LocalQueue,
            other => other,
        }
    }
}

/// Stored, so never renumbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttributeId(pub u16);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(i64),
    Text(String),
}

impl Value {
    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// `None` for a blank text too.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) if !text.trim().is_empty() => Some(text),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub kind: Kind,
    pub name: String,
    pub attributes: BTreeMap<AttributeId, Value>,
}

impl Definition {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into(), attributes: BTreeMap::new() }
    }

    pub fn with(mut self, id: AttributeId, value: Value) -> Self {
        self.attributes.insert(id, value);
        self
    }

    pub fn number(&self, id: AttributeId) -> Option<i64> {
        self.attributes.get(&id)?.number()
    }

    /// `None` for a blank text too.
    pub fn text(&self, id: AttributeId) -> Option<&str> {
        self.attributes.get(&id)?.text()
    }

    pub fn encoded_bytes(&self) -> usize {
        let attributes = self.attributes.values().map(|value| attribute_bytes(Some(value)));
        size_of::<Kind>() + text_bytes(&self.name) + attributes.sum::<usize>()
    }

    /// `None` if it is longer than [`DEFINITION_BYTES_MAX`].
    pub fn encode(&self) -> Option<Vec<u8>> {
        let mut bytes = alloc::vec![self.kind as u8];
        push_text(&mut bytes, &self.name)?;
        for (id, value) in &self.attributes {
            push_attribute(&mut bytes, *id, Some(value))?;
        }
        (bytes.len() <= DEFINITION_BYTES_MAX).then_some(bytes)
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Flaw> {
        ensure(bytes.len() <= DEFINITION_BYTES_MAX, TOO_LONG)?;
        let bytes = &mut bytes;
        let kind = Kind::try_read_from_bytes(take_bytes(bytes, 1)?).ok();
        let kind = kind.ok_or(Flaw::Malformed("an unknown kind of object"))?;
        let mut definition = Self::new(kind, take_text(bytes)?);
        while !bytes.is_empty() {
            let (id, value) = take_attribute(bytes)?;
            definition.attributes.insert(id, value.ok_or(UNKNOWN_TYPE)?);
        }
        Ok(definition)
    }
}

pub(super) const TOO_LONG: Flaw = Flaw::Malformed("too long a definition");
const UNKNOWN_TYPE: Flaw = Flaw::Malformed("an unknown type of attribute");

pub(super) fn text_bytes(text: &str) -> usize {
    size_of::<u16>() + text.len()
}

pub(super) fn push_text(bytes: &mut Vec<u8>, text: &str) -> Option<()> {
    bytes.extend(u16::try_from(text.len()).ok()?.to_be_bytes());
    bytes.extend(text.as_bytes());
    Some(())
}

pub(super) fn take_text<'a>(bytes: &mut &'a [u8]) -> Result<&'a str, Flaw> {
    let length = take::<be::U16>(bytes)?.get().into();
    str::from_utf8(take_bytes(bytes, length)?)
        .map_err(|_| Flaw::Malformed("text that is not UTF-8"))
}

pub(super) fn attribute_bytes(value: Option<&Value>) -> usize {
    let value_bytes = match value {
        None => 0,
        Some(Value::Number(number)) => size_of_val(number),
        Some(Value::Text(text)) => text_bytes(text),
    };
    size_of::<AttributeId>() + size_of_val(&ABSENT_TAG) + value_bytes
}

pub(super) fn push_attribute(
    bytes: &mut Vec<u8>,
    id: AttributeId,
    value: Option<&Value>,
) -> Option<()> {
    bytes.extend(id.0.to_be_bytes());
    match value {
        None => bytes.push(ABSENT_TAG),
        Some(Value::Number(number)) => {
            bytes.push(NUMBER_TAG);
            bytes.extend(number.to_be_bytes());
        }
        Some(Value::Text(text)) => {
            bytes.push(TEXT_TAG);
            push_text(bytes, text)?;
        }
    }
    Some(())
}

pub(super) fn take_attribute(bytes: &mut &[u8]) -> Result<(AttributeId, Option<Value>), Flaw> {
    let id = AttributeId(take::<be::U16>(bytes)?.get());
    let value = match take::<u8>(bytes)? {
        ABSENT_TAG => None,
        NUMBER_TAG => Some(Value::Number(take::<be::I64>(bytes)?.get())),
        TEXT_TAG => Some(Value::Text(take_text(bytes)?.into())),
        _ => return Err(UNKNOWN_TYPE),
    };
    Ok((id, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_has_these_bytes() {
        let definition = Definition::new(Kind::LocalQueue, "Q")
            .with(AttributeId(1), Value::Number(-2))
            .with(AttributeId(256), Value::Text("é".into()));
        let bytes = b"\x02\x00\x01Q\x00\x01\x01\xff\xff\xff\xff\xff\xff\xff\xfe\x01\x00\x02\x00\x02\xc3\xa9";
        assert_eq!(definition.encode().unwrap(), bytes);
        assert_eq!(definition.encoded_bytes(), bytes.len());
        assert_eq!(Definition::decode(bytes), Ok(definition));
        assert_eq!(Definition::decode(&bytes[..bytes.len() - 1]), Err(super::super::CUT_SHORT));
    }
}
