//! Makes and reads the common kinds of message. [`crate::amqp`] has the rest.

use std::borrow::Cow;

use highbar_amqp::{DecodeError, Encode, Fault, Header, Section, Sections, Value};

/// More than a header and the start of a body section take.
const OVERHEAD_BYTES: usize = 48;

pub fn persistent(body: &[u8]) -> Vec<u8> {
    data(Header { durable: true, ..Header::default() }, body)
}

pub fn nonpersistent(body: &[u8]) -> Vec<u8> {
    data(Header::default(), body)
}

/// A message whose body is bytes: to JMS, a `BytesMessage`.
pub fn data(header: Header, body: &[u8]) -> Vec<u8> {
    encode(header, Section::Data(body), body.len())
}

/// A message whose body is a string: to JMS, a `TextMessage`.
pub fn text(header: Header, body: &str) -> Vec<u8> {
    encode(header, Section::Value(Value::String(body)), body.len())
}

fn encode(header: Header, body: Section<'_>, body_bytes: usize) -> Vec<u8> {
    let mut message = Vec::with_capacity(body_bytes + OVERHEAD_BYTES);
    header.encode(&mut message);
    body.encode(&mut message);
    message
}

pub fn header(message: &[u8]) -> Result<Header, DecodeError> {
    Header::of(message).map(|(header, _)| header)
}

/// The body's bytes or text. A body of any other type is given in its AMQP encoding.
pub fn body(message: &[u8]) -> Result<Cow<'_, [u8]>, DecodeError> {
    if message.is_empty() {
        return Err(Fault::EmptyMessage.into());
    }
    let mut body = Cow::Borrowed(&[][..]);
    for section in Sections::new(message) {
        let part = match section? {
            Section::Data(bytes) | Section::Value(Value::Binary(bytes)) => Cow::Borrowed(bytes),
            Section::Value(Value::String(text)) => Cow::Borrowed(text.as_bytes()),
            Section::Value(Value::Null) => continue,
            Section::Value(value) => Cow::Owned(value.to_bytes()),
            Section::Sequence(list) => Cow::Owned(list.to_bytes()),
            _ => continue,
        };
        if body.is_empty() { body = part } else { body.to_mut().extend_from_slice(&part) }
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_of_the_wrong_type_does_not_hide_the_body_or_the_other_properties() {
        // message-id 7, then a number where user-id's bytes belong, then `to`.
        let mut message = b"\x00\x53\x73\xc0\x08\x03\x53\x07\x50\x01\xa1\x01Q".to_vec();
        Section::Data(b"body").encode(&mut message);
        assert_eq!(*body(&message).unwrap(), *b"body");
        let read = Sections::new(&message).properties().unwrap();
        assert_eq!((read.message_id, read.user_id, read.to), (Value::Ulong(7), None, Some("Q")));
    }

    #[test]
    fn a_body_is_all_of_its_sections() {
        let mut message = persistent(b"one ");
        Section::Data(b"two").encode(&mut message);
        assert_eq!(*body(&message).unwrap(), *b"one two");
        assert!(header(&message).unwrap().durable);
        assert_eq!(*body(&text(Header::default(), "é")).unwrap(), *"é".as_bytes());
        assert_eq!(*body(&Section::Value(Value::Int(7)).to_bytes()).unwrap(), [0x54, 7]);
    }
}
