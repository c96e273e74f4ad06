//! The sections that come before a message's application properties and body.
//!
//! They hold all that a queue manager routes by, so it can act on a long message from its first
//! bytes.

use alloc::vec::Vec;
use core::ops::Range;

use crate::encode::describe;
use crate::message::SectionKind;
use crate::{
    Compound, DecodeError, Encode, Fault, List, Map, Properties, Reader, Symbol, Timestamp, Value,
};

#[derive(Clone, Debug, Default)]
pub struct Front<'a> {
    header: List<'a>,
    header_end: usize,
    /// Where the message annotations are, or would go. Delivery annotations come just before.
    annotations_at: Range<usize>,
    annotations: Map<'a>,
    properties: List<'a>,
    properties_at: Range<usize>,
    pub message_id: Value<'a>,
    pub correlation_id: Value<'a>,
    pub user_id: Option<&'a [u8]>,
    pub to: Option<&'a str>,
    pub absolute_expiry_time: Option<Timestamp>,
}

/// Places among the fields of the header, and of the properties.
const DURABLE_FIELD: usize = 0;
const PRIORITY_FIELD: usize = 1;
const TTL_FIELD: usize = 2;
const ABSOLUTE_EXPIRY_FIELD: usize = 8;

impl<'a> Front<'a> {
    /// An annotation: what the header leaves out is the queue's to decide, whatever AMQP or JMS say.
    pub const QUEUE_DEFAULTS: &'static str = "x-opt-highbar-queue-defaults";

    /// Reads the `start` of a message. `None` if it takes more than that to tell.
    pub fn of(start: &'a [u8], is_whole: bool) -> Result<Option<Self>, DecodeError> {
        match Self::read(start, is_whole) {
            Err(error) if error.fault == Fault::Truncated && !is_whole => Ok(None),
            other => other.map(Some),
        }
    }

    fn read(start: &'a [u8], is_whole: bool) -> Result<Self, DecodeError> {
        let (mut front, mut reader) = (Self::default(), Reader::new(start));
        let offset = |reader: &Reader<'_>| start.len() - reader.rest().len();
        while !(is_whole && reader.rest().is_empty()) {
            let section_start = offset(&reader);
            match SectionKind::named_by(reader.descriptor()?)? {
                SectionKind::Header => {
                    (front.header, front.header_end) = (reader.read()?, offset(&reader));
                    front.annotations_at = front.header_end..front.header_end;
                }
                SectionKind::DeliveryAnnotations => {
                    reader.skip()?;
                    front.annotations_at = offset(&reader)..offset(&reader);
                }
                SectionKind::MessageAnnotations => {
                    front.annotations = reader.read::<Option<_>>()?.unwrap_or_default();
                    front.annotations_at.end = offset(&reader);
                }
                SectionKind::Properties => {
                    front.properties = reader.read()?;
                    front.properties_at = section_start..offset(&reader);
                    let properties = Properties::tolerating(front.properties);
                    front.user_id = properties.user_id;
                    front.absolute_expiry_time = properties.absolute_expiry_time;
                    front.message_id = properties.message_id;
                    front.correlation_id = properties.correlation_id;
                    front.to = properties.to;
                    break;
                }
                _ => break,
            }
        }
        Ok(front)
    }

    pub fn annotations(&self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> + use<'a> {
        self.annotations.map_while(Result::ok)
    }

    pub fn annotation(&self, key: &str) -> Option<Value<'a>> {
        self.annotations().find(|(its_key, _)| *its_key == Value::Symbol(key)).map(|(_, it)| it)
    }

    /// Whether its header gives `durable` a value.
    pub fn states_durability(&self) -> bool {
        !matches!({ self.header }.next(), None | Some(Ok(Value::Null)))
    }

    pub fn states_priority(&self) -> bool {
        !matches!({ self.header }.nth(PRIORITY_FIELD), None | Some(Ok(Value::Null)))
    }

    pub fn has_delivery_annotations(&self) -> bool {
        self.header_end < self.annotations_at.start
    }

    /// Copies `start`, from which this was read, without its delivery annotations, which are for
    /// one hop. If `makes_durable`, the copy says that it is durable, and it has any `priority`.
    pub fn relayed(&self, start: &[u8], makes_durable: bool, priority: Option<u8>) -> Vec<u8> {
        let mut out = Vec::with_capacity(start.len());
        if makes_durable || priority.is_some() {
            let durable = makes_durable.then_some((DURABLE_FIELD, Value::Boolean(true)));
            let priority = priority.map(|priority| (PRIORITY_FIELD, Value::Ubyte(priority)));
            write_with(
                SectionKind::Header,
                self.header,
                durable.into_iter().chain(priority),
                &mut out,
            );
        } else {
            out.extend_from_slice(&start[..self.header_end]);
        }
        out.extend_from_slice(&start[self.annotations_at.start..]);
        out
    }

    /// Copies `start`, from which this was read, with neither `ttl` nor `absolute-expiry-time`.
    pub fn without_expiry(&self, start: &[u8]) -> Vec<u8> {
        self.without(start, &[SectionKind::Header, SectionKind::Properties])
    }

    /// The same, but it keeps its `ttl`, which then counts from its next put.
    pub fn without_absolute_expiry(&self, start: &[u8]) -> Vec<u8> {
        self.without(start, &[SectionKind::Properties])
    }

    fn without(&self, start: &[u8], kinds: &[SectionKind]) -> Vec<u8> {
        let (mut out, mut copied) = (Vec::with_capacity(start.len()), 0);
        for (kind, fields, at, field) in [
            (SectionKind::Header, self.header, 0..self.header_end, TTL_FIELD),
            (
                SectionKind::Properties,
                self.properties,
                self.properties_at.clone(),
                ABSOLUTE_EXPIRY_FIELD,
            ),
        ] {
            if kinds.contains(&kind)
                && !matches!({ fields }.nth(field), None | Some(Ok(Value::Null)))
            {
                out.extend_from_slice(&start[copied..at.start]);
                write_with(kind, fields, [(field, Value::Null)], &mut out);
                copied = at.end;
            }
        }
        out.extend_from_slice(&start[copied..]);
        out
    }

    /// Copies `start`, from which this was read, with `added` in place of the annotations whose
    /// keys begin with `prefix`. The bare message does not change by a byte.
    pub fn annotated(&self, start: &[u8], prefix: &str, added: &[(&str, Value<'_>)]) -> Vec<u8> {
        let is_ours =
            |key: &Value<'_>| matches!(key, Value::Symbol(key) if key.starts_with(prefix));
        let kept = self.annotations.map_while(Result::ok).filter(|(key, _)| !is_ours(key));
        let mut out = start[..self.annotations_at.start].to_vec();
        let count = kept.clone().count() + added.len();
        if count > 0 {
            describe(&mut out, SectionKind::MessageAnnotations.code());
            let map = Compound::map(&mut out);
            for (key, value) in kept {
                key.encode(&mut out);
                value.encode(&mut out);
            }
            for (key, value) in added {
                Symbol(key).encode(&mut out);
                value.encode(&mut out);
            }
            map.end(&mut out, 2 * count as u32);
        }
        out.extend_from_slice(&start[self.annotations_at.end..]);
        out
    }
}

/// Writes a section that is a list, with other values for some of its fields.
fn write_with<'a>(
    kind: SectionKind,
    fields: List<'a>,
    changes: impl IntoIterator<Item = (usize, Value<'a>)>,
    out: &mut Vec<u8>,
) {
    describe(out, kind.code());
    let (list, mut fields) =
        (Compound::list(out), fields.map_while(Result::ok).collect::<Vec<_>>());
    for (at, new) in changes {
        fields.resize(fields.len().max(at + 1), Value::Null);
        fields[at] = new;
    }
    fields.iter().for_each(|field| field.encode(out));
    list.end(out, fields.len() as u32);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Header, Section};

    fn message() -> Vec<u8> {
        let mut message = Header { durable: true, ..Header::default() }.to_bytes();
        let (message_id, correlation_id) = (Value::Ulong(7), Value::String("request"));
        Properties { message_id, correlation_id, ..Properties::default() }.encode(&mut message);
        Section::Data(b"body").encode(&mut message);
        message
    }

    #[test]
    fn the_ids_are_known_as_soon_as_the_properties_are_whole() {
        let message = message();
        let body_at = message.len() - Section::Data(b"body").to_bytes().len();
        for length in 0..=message.len() {
            let ids = Front::of(&message[..length], false)
                .unwrap()
                .map(|it| (it.message_id, it.correlation_id));
            assert_eq!(
                ids,
                (length >= body_at).then_some((Value::Ulong(7), Value::String("request")))
            );
        }
    }

    #[test]
    fn annotations_are_replaced_by_prefix_and_can_be_taken_off_again() {
        let annotate = |message: &[u8], prefix, added: &[_]| {
            Front::of(message, true).unwrap().unwrap().annotated(message, prefix, added)
        };
        let theirs = annotate(&message(), "x-a", &[("x-a", Value::Uint(1))]);
        let once = annotate(&theirs, "x-b-", &[("x-b-1", Value::Uint(2))]);
        let twice = annotate(&once, "x-b-", &[("x-b-2", Value::Uint(3))]);
        let front = Front::of(&twice, true).unwrap().unwrap();
        let found = ["x-a", "x-b-1", "x-b-2"].map(|key| front.annotation(key));
        assert_eq!(found, [Some(Value::Uint(1)), None, Some(Value::Uint(3))]);
        assert_eq!(annotate(&twice, "x-b-", &[]), theirs);
        assert_eq!(annotate(&theirs, "x-a", &[]), message());
    }
}
