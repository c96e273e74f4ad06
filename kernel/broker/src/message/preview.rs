//! The start of an AMQP message, as text for a person to read.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{self, Write};

use highbar_amqp::{Fault, Map, Properties, Reader, Section, Symbol, Timestamp, Value};
use highbar_hal::Utc;
use serde::Serialize;

use super::id;

/// Of a body that is not text.
const HEX_BYTES_MAX: usize = 1024;
const HEX_BYTES_PER_LINE: usize = 16;
/// Of a value that is spelt out. A few bytes can stand for very many elements.
const BODY_SPELLING_BYTES_MAX: usize = 32 << 10;
const FIELD_SPELLING_BYTES_MAX: usize = 512;
const FIELDS_MAX: usize = 128;
const DEPTH_MAX: usize = 8;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Preview {
    /// Names and values: annotations, properties and application properties.
    pub fields: Vec<(String, String)>,
    pub body: String,
    pub is_hex: bool,
    /// Whether the message has more than is shown.
    pub is_cut: bool,
}

impl Preview {
    pub fn of(start: &[u8], is_whole: bool) -> Self {
        let mut preview = Self { is_cut: !is_whole, ..Self::default() };
        let (mut reader, mut bytes) = (Reader::new(start), Vec::new());
        while !reader.rest().is_empty() {
            let rest = reader.rest();
            match reader.read() {
                Ok(Section::MessageAnnotations(map) | Section::ApplicationProperties(map)) => {
                    preview.add_map(map);
                }
                Ok(Section::Properties(properties)) => preview.add_properties(properties),
                Ok(Section::Data(part) | Section::Value(Value::Binary(part))) => bytes.extend(part),
                Ok(Section::Value(Value::String(text))) => bytes.extend(text.as_bytes()),
                Ok(Section::Value(value)) => preview.add_value(value, &mut bytes),
                Ok(Section::Sequence(list)) => preview.add_value(Value::List(list), &mut bytes),
                Ok(_) => {}
                Err(_) => {
                    bytes.extend(content_of_cut_section(rest).unwrap_or(rest));
                    break;
                }
            }
        }
        preview.set_body(&bytes);
        preview
    }

    fn add_value(&mut self, value: Value<'_>, body: &mut Vec<u8>) {
        let (text, is_whole) = spelt(value, BODY_SPELLING_BYTES_MAX.saturating_sub(body.len()));
        self.is_cut |= !is_whole;
        body.extend(text.as_bytes());
    }

    fn add(&mut self, name: Value<'_>, value: Value<'_>) {
        if self.fields.len() == FIELDS_MAX {
            self.is_cut = true;
            return;
        }
        let shown = |value| match spelt(value, FIELD_SPELLING_BYTES_MAX) {
            (text, true) => text,
            (text, false) => text + "…",
        };
        self.fields.push((shown(name), shown(value)));
    }

    fn add_map(&mut self, map: Map<'_>) {
        map.map_while(Result::ok).for_each(|(name, value)| self.add(name, value));
    }

    fn add_properties(&mut self, it: Properties<'_>) {
        let symbol = |Symbol(text)| Value::String(text);
        let time = |Timestamp(ms)| Value::Timestamp(ms);
        // As a selector or `highbar get --message-id` takes them.
        let ids = [id::spelling(it.message_id, true), id::spelling(it.correlation_id, false)];
        for (name, value) in [
            ("message-id", ids[0].as_deref().map(Value::String)),
            ("correlation-id", ids[1].as_deref().map(Value::String)),
            ("to", it.to.map(Value::String)),
            ("subject", it.subject.map(Value::String)),
            ("reply-to", it.reply_to.map(Value::String)),
            ("content-type", it.content_type.map(symbol)),
            ("content-encoding", it.content_encoding.map(symbol)),
            ("creation-time", it.creation_time.map(time)),
            ("group-id", it.group_id.map(Value::String)),
            ("group-sequence", it.group_sequence.map(Value::Uint)),
        ] {
            value.into_iter().for_each(|value| self.add(Value::String(name), value));
        }
    }

    fn set_body(&mut self, bytes: &[u8]) {
        let text = match str::from_utf8(bytes) {
            // The cut may fall inside a character.
            Err(error) if self.is_cut && error.error_len().is_none() => {
                str::from_utf8(&bytes[..error.valid_up_to()]).ok()
            }
            text => text.ok(),
        };
        let is_unreadable = |it: char| it.is_control() && !it.is_whitespace();
        if let Some(text) = text.filter(|text| !text.contains(is_unreadable)) {
            self.body = text.into();
            return;
        }
        (self.is_hex, self.is_cut) = (true, self.is_cut || bytes.len() > HEX_BYTES_MAX);
        for line in bytes[..bytes.len().min(HEX_BYTES_MAX)].chunks(HEX_BYTES_PER_LINE) {
            let digits: String = line.iter().map(|byte| format!("{byte:02x} ")).collect();
            let letter = |byte: &u8| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' };
            let letters: String = line.iter().map(letter).collect();
            self.body += &format!("{digits:width$} {letters}\n", width = 3 * HEX_BYTES_PER_LINE);
        }
    }
}

/// What there is of a section that holds one long binary or string.
fn content_of_cut_section(section: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader::new(section.strip_prefix(&[highbar_amqp::DESCRIBED])?);
    reader.value().ok()?;
    match reader.rest() {
        [0xa0 | 0xa1, _, content @ ..] | [0xb0 | 0xb1, _, _, _, _, content @ ..] => Some(content),
        _ => None,
    }
}

/// Also returns whether that is all of it.
fn spelt(value: Value<'_>, bytes_max: usize) -> (String, bool) {
    let mut out = Bounded { text: String::new(), bytes_max };
    let is_whole = spell(value, 0, &mut out).is_ok();
    (out.text, is_whole)
}

/// Fails when it is full, which ends the spelling.
struct Bounded {
    text: String,
    bytes_max: usize,
}

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        let fitting = more.floor_char_boundary(self.bytes_max - self.text.len());
        self.text.push_str(&more[..fitting]);
        if fitting == more.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

fn spell(value: Value<'_>, depth: usize, out: &mut Bounded) -> fmt::Result {
    let hex = |bytes: &[u8], out: &mut Bounded| {
        out.write_str("0x").and_then(|()| bytes.iter().try_for_each(|it| write!(out, "{it:02x}")))
    };
    match value {
        _ if depth > DEPTH_MAX => Err(fmt::Error),
        Value::Null => out.write_str("null"),
        Value::Boolean(truth) => write!(out, "{truth}"),
        Value::Float(number) => write!(out, "{number:?}"),
        Value::Double(number) => write!(out, "{number:?}"),
        Value::Decimal32(bytes) => hex(&bytes, out),
        Value::Decimal64(bytes) => hex(&bytes, out),
        Value::Decimal128(bytes) | Value::Uuid(bytes) => hex(&bytes, out),
        Value::Binary(bytes) => hex(bytes, out),
        Value::Char(code) => out.write_char(char::from_u32(code).unwrap_or('\u{fffd}')),
        Value::Timestamp(ms) => match Utc::at(ms) {
            Some(at) => write!(out, "{} UTC", at.date_and_time()),
            None => write!(out, "{ms} ms"),
        },
        Value::String(text) | Value::Symbol(text) if depth == 0 => out.write_str(text),
        Value::String(text) | Value::Symbol(text) => write!(out, "{text:?}"),
        Value::List(items) => spell_all(["[", "]"], items.map(unnamed), depth, out),
        Value::Array(items) => spell_all(["[", "]"], items.map(unnamed), depth, out),
        Value::Map(pairs) => {
            let items = pairs.map(|pair| pair.map(|(key, value)| (Some(key), value)));
            spell_all(["{", "}"], items, depth, out)
        }
        Value::Described(it) => {
            let item = it.descriptor().and_then(|name| Ok((Some(name), it.value()?)));
            spell_all(["(", ")"], [item].into_iter(), depth, out)
        }
        integer => write!(out, "{}", integer.integer().ok_or(fmt::Error)?),
    }
}

type Item<'a> = Result<(Option<Value<'a>>, Value<'a>), Fault>;

fn unnamed(value: Result<Value<'_>, Fault>) -> Item<'_> {
    value.map(|value| (None, value))
}

fn spell_all<'a>(
    [opening, closing]: [&str; 2],
    items: impl Iterator<Item = Item<'a>>,
    depth: usize,
    out: &mut Bounded,
) -> fmt::Result {
    out.write_str(opening)?;
    for (index, item) in items.enumerate() {
        let (name, value) = item.map_err(|_| fmt::Error)?;
        out.write_str(if index > 0 { ", " } else { "" })?;
        if let Some(name) = name {
            spell(name, depth + 1, out).and_then(|()| out.write_str(": "))?;
        }
        spell(value, depth + 1, out)?;
    }
    out.write_str(closing)
}

#[cfg(test)]
mod tests {
    use highbar_amqp::Encode;

    use super::*;

    #[test]
    fn a_long_text_is_shown_as_far_as_it_was_read() {
        let mut message =
            Properties { message_id: Value::Ulong(7), ..Properties::default() }.to_bytes();
        Section::Value(Value::String(&"é".repeat(200))).encode(&mut message);
        let preview = Preview::of(&message[..message.len() - 395], false);
        assert_eq!(preview.fields, [("message-id".into(), "ID:AMQP_ULONG:7".into())]);
        assert_eq!((preview.body.as_str(), preview.is_hex, preview.is_cut), ("éé", false, true));
    }

    #[test]
    fn bytes_are_shown_in_hexadecimal_and_a_map_is_spelt_out() {
        let preview = Preview::of(&Section::Data(b"A\0\xff").to_bytes(), true);
        assert!(preview.is_hex && !preview.is_cut);
        assert_eq!(preview.body, format!("{:48} A..\n", "41 00 ff"));
        let pairs = [("a", Value::Int(-1)), ("b", Value::String("\""))].to_bytes();
        let message = Section::Value(Reader::new(&pairs).value().unwrap()).to_bytes();
        assert_eq!(Preview::of(&message, true).body, r#"{"a": -1, "b": "\""}"#);
    }
}
