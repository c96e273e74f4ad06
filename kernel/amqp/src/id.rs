//! Message and correlation IDs as Qpid JMS spells them, such as `ID:AMQP_ULONG:7`.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;

use crate::Value;

const TYPES: [&str; 5] = ["ULONG", "UUID", "BINARY", "STRING", "NO_PREFIX"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Id {
    Ulong(u64),
    Uuid([u8; 16]),
    Binary(Vec<u8>),
    String(String),
}

fn type_and_value(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix("ID:AMQP_")?.split_once(':').filter(|(kind, _)| TYPES.contains(kind))
}

impl Id {
    /// A string ID may also be given bare.
    pub fn parse(text: &str) -> Self {
        let typed = type_and_value(text).and_then(|typed| match typed {
            ("ULONG", digits) => digits.parse().ok().map(Self::Ulong),
            ("UUID", digits) => from_hex(&digits.replace('-', ""))?.try_into().ok().map(Self::Uuid),
            ("BINARY", digits) => from_hex(digits).map(Self::Binary),
            (_, text) => Some(Self::String(text.into())),
        });
        typed.unwrap_or_else(|| Self::String(text.into()))
    }

    /// `None` if it is not of a type that an ID may have.
    pub fn of_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Ulong(number) => Some(Self::Ulong(number)),
            Value::Uuid(bytes) => Some(Self::Uuid(bytes)),
            Value::Binary(bytes) => Some(Self::Binary(bytes.into())),
            Value::String(text) => Some(Self::String(text.into())),
            _ => None,
        }
    }

    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Ulong(number) => Value::Ulong(*number),
            Self::Uuid(bytes) => Value::Uuid(*bytes),
            Self::Binary(bytes) => Value::Binary(bytes),
            Self::String(text) => Value::String(text),
        }
    }
}

/// A JMSMessageID always begins with `ID:`. A JMSCorrelationID need not.
pub fn spelling(id: Value<'_>, needs_prefix: bool) -> Option<Cow<'_, str>> {
    Some(Cow::Owned(match id {
        Value::Ulong(number) => format!("ID:AMQP_ULONG:{number}"),
        Value::Uuid(bytes) => {
            let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| to_hex(&bytes[group]));
            format!("ID:AMQP_UUID:{}", groups.join("-"))
        }
        Value::Binary(bytes) => format!("ID:AMQP_BINARY:{}", to_hex(bytes).to_ascii_uppercase()),
        Value::String(text) if type_and_value(text).is_some() => format!("ID:AMQP_STRING:{text}"),
        Value::String(text) if needs_prefix && !text.starts_with("ID:") => {
            format!("ID:AMQP_NO_PREFIX:{text}")
        }
        Value::String(text) => return Some(Cow::Borrowed(text)),
        _ => return None,
    }))
}

/// In lower case.
pub fn to_hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

pub fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|[high, low]| Some((digit(*high)? << 4 | digit(*low)?) as u8)).collect()
}
