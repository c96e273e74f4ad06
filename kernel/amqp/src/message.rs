//! The sections of a message.

use alloc::vec::Vec;

use crate::decode::Descriptor;
use crate::encode::describe;
use crate::format::*;
use crate::{Decode, DecodeError, Encode, Fault, List, Map, Reader, Symbol, Timestamp, Value};

/// The longest encoding of the header's five fields takes 47 bytes.
pub const HEADER_BYTES_MAX: usize = 64;

composite! {
    Header = 0x70 "header" {
        /// A queue manager gives a message that does not say its queue's default.
        durable: bool = false => always,
        priority: Option<u8>,
        ttl_ms: Option<u32>,
        first_acquirer: bool = false,
        delivery_count: u32 = 0,
    }
    Properties<'a> = 0x73 "properties" {
        message_id: Value<'a>,
        user_id: Option<&'a [u8]>,
        to: Option<&'a str>,
        subject: Option<&'a str>,
        reply_to: Option<&'a str>,
        correlation_id: Value<'a>,
        content_type: Option<Symbol<'a>>,
        content_encoding: Option<Symbol<'a>>,
        absolute_expiry_time: Option<Timestamp>,
        creation_time: Option<Timestamp>,
        group_id: Option<&'a str>,
        group_sequence: Option<u32>,
        reply_to_group_id: Option<&'a str>,
    }
}

impl Header {
    /// A message's header, the default if it has none, and how many bytes that takes up.
    /// `start` need hold no more than the first [`HEADER_BYTES_MAX`] bytes of the message.
    #[inline]
    pub fn of(start: &[u8]) -> Result<(Self, usize), DecodeError> {
        let mut reader = Reader::new(start);
        if !reader.descriptor()?.is(Self::DESCRIPTOR) {
            return Ok((Self::default(), 0));
        }
        Ok((Self::decode_fields(&mut reader)?, start.len() - reader.rest().len()))
    }
}

impl<'a> Properties<'a> {
    /// A field of the wrong type counts as absent. The scanner passes such a message, so refusing
    /// it here would leave it stuck on its queue.
    pub(crate) fn tolerating(fields: List<'a>) -> Self {
        Self::with_sent_group(fields).0
    }

    /// Also returns the `group-id` as it was sent, whatever its type.
    #[inline]
    pub(crate) fn with_sent_group(fields: List<'a>) -> (Self, Value<'a>) {
        let mut fields = fields.map_while(Result::ok);
        let mut next = || fields.next().unwrap_or_default();
        let text = |value| match value {
            Value::String(text) | Value::Symbol(text) => Some(text),
            _ => None,
        };
        let time =
            |value| if let Value::Timestamp(ms) = value { Some(Timestamp(ms)) } else { None };
        let group_id;
        let properties = Self {
            message_id: next(),
            user_id: if let Value::Binary(bytes) = next() { Some(bytes) } else { None },
            to: text(next()),
            subject: text(next()),
            reply_to: text(next()),
            correlation_id: next(),
            content_type: text(next()).map(Symbol),
            content_encoding: text(next()).map(Symbol),
            absolute_expiry_time: time(next()),
            creation_time: time(next()),
            group_id: {
                group_id = next();
                text(group_id)
            },
            group_sequence: if let Value::Uint(number) = next() { Some(number) } else { None },
            reply_to_group_id: text(next()),
        };
        (properties, group_id)
    }
}

/// In the order in which sections must come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SectionKind {
    Header,
    DeliveryAnnotations,
    MessageAnnotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

impl SectionKind {
    const NAMES: [(Self, &'static str); 9] = [
        (Self::Header, "amqp:header:list"),
        (Self::DeliveryAnnotations, "amqp:delivery-annotations:map"),
        (Self::MessageAnnotations, "amqp:message-annotations:map"),
        (Self::Properties, "amqp:properties:list"),
        (Self::ApplicationProperties, "amqp:application-properties:map"),
        (Self::Data, "amqp:data:binary"),
        (Self::Sequence, "amqp:amqp-sequence:list"),
        (Self::Value, "amqp:amqp-value:*"),
        (Self::Footer, "amqp:footer:map"),
    ];

    #[inline]
    pub(crate) fn named_by(descriptor: Descriptor<'_>) -> Result<Self, Fault> {
        let found = Self::NAMES.iter().find(|(kind, name)| descriptor.is((kind.code(), name)));
        found.map(|(kind, _)| *kind).ok_or(Fault::UnknownDescriptor)
    }

    pub(crate) fn code(self) -> u8 {
        Header::DESCRIPTOR.0 + self as u8
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub(crate) fn is_body(self) -> bool {
        matches!(self, Self::Data | Self::Sequence | Self::Value)
    }

    pub(crate) fn may_follow(self, earlier: Self) -> bool {
        match earlier {
            Self::Data | Self::Sequence if self == earlier => true,
            Self::Data | Self::Sequence | Self::Value => self == Self::Footer,
            _ => self > earlier,
        }
    }

    /// Some clients write an empty section as null.
    pub(crate) fn may_hold(self, code: u8) -> bool {
        match self {
            Self::Header | Self::Properties => matches!(code, LIST0 | LIST8 | LIST32),
            Self::Sequence => matches!(code, NULL | LIST0 | LIST8 | LIST32),
            Self::Data => matches!(code, NULL | BINARY8 | BINARY32),
            Self::Value => true,
            _ => matches!(code, NULL | MAP8 | MAP32),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a box would allocate")]
pub enum Section<'a> {
    Header(Header),
    DeliveryAnnotations(Map<'a>),
    MessageAnnotations(Map<'a>),
    Properties(Properties<'a>),
    ApplicationProperties(Map<'a>),
    Data(&'a [u8]),
    Sequence(List<'a>),
    Value(Value<'a>),
    Footer(Map<'a>),
}

impl<'a> Decode<'a> for Section<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        fn or_empty<'a, T: Decode<'a> + Default>(from: &mut Reader<'a>) -> Result<T, DecodeError> {
            from.read().map(Option::unwrap_or_default)
        }
        let kind = SectionKind::named_by(reader.descriptor()?)?;
        match kind {
            SectionKind::Header => Header::decode_fields(reader).map(Self::Header),
            SectionKind::DeliveryAnnotations => or_empty(reader).map(Self::DeliveryAnnotations),
            SectionKind::MessageAnnotations => or_empty(reader).map(Self::MessageAnnotations),
            SectionKind::Properties => {
                reader.read().map(Properties::tolerating).map(Self::Properties)
            }
            SectionKind::ApplicationProperties => or_empty(reader).map(Self::ApplicationProperties),
            SectionKind::Data => or_empty(reader).map(Self::Data),
            SectionKind::Sequence => or_empty(reader).map(Self::Sequence),
            SectionKind::Value => reader.read().map(Self::Value),
            SectionKind::Footer => or_empty(reader).map(Self::Footer),
        }
        .map_err(|error| error.within(kind.name()))
    }
}

impl Encode for Section<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let (kind, content): (_, &dyn Encode) = match self {
            Self::Header(header) => return header.encode(out),
            Self::Properties(properties) => return properties.encode(out),
            Self::DeliveryAnnotations(map) => (SectionKind::DeliveryAnnotations, map),
            Self::MessageAnnotations(map) => (SectionKind::MessageAnnotations, map),
            Self::ApplicationProperties(map) => (SectionKind::ApplicationProperties, map),
            Self::Data(bytes) => (SectionKind::Data, bytes),
            Self::Sequence(list) => (SectionKind::Sequence, list),
            Self::Value(value) => (SectionKind::Value, value),
            Self::Footer(map) => (SectionKind::Footer, map),
        };
        describe(out, kind.code());
        content.encode(out);
    }
}

impl Section<'_> {
    /// Appends an amqp-value section that holds `content`.
    pub fn encode_value(content: &impl Encode, out: &mut Vec<u8>) {
        describe(out, SectionKind::Value.code());
        content.encode(out);
    }
}

/// The sections of a whole message. Iteration ends after an error.
#[derive(Clone)]
pub struct Sections<'a>(Reader<'a>);

impl<'a> Sections<'a> {
    pub fn new(message: &'a [u8]) -> Self {
        Self(Reader::new(message))
    }

    /// Decodes what the message's amqp-value section holds.
    pub fn value<T: Decode<'a>>(mut self) -> Result<T, DecodeError> {
        while !self.0.rest().is_empty() {
            if SectionKind::named_by(self.0.descriptor()?)? == SectionKind::Value {
                return self.0.read().map_err(|error| error.within(SectionKind::Value.name()));
            }
            self.0.skip()?;
        }
        Err(DecodeError { fault: Fault::Missing, place: SectionKind::Value.name() })
    }

    /// The message's properties, all absent if it has no such section.
    pub fn properties(self) -> Result<Properties<'a>, DecodeError> {
        for section in self {
            if let Section::Properties(properties) = section? {
                return Ok(properties);
            }
        }
        Ok(Properties::default())
    }
}

impl<'a> Iterator for Sections<'a> {
    type Item = Result<Section<'a>, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.0.rest().is_empty() {
            return None;
        }
        Some(self.0.read().inspect_err(|_| self.0 = Reader::default()))
    }
}
