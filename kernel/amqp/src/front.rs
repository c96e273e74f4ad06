//! The sections that come before a message's application properties and body.
//!
//! They hold all that a queue manager routes by, so it can act on a long message from its first
//! bytes.

use alloc::vec::Vec;
use core::ops::Range;

use crate::encode::describe;
use crate::message::SectionKind;
use crate::{
    Compound, DecodeError, Encode, Fault, List, Map, Properties, Reader, Timestamp, Value,
};

#[derive(Clone, Debug, Default)]
pub struct Front<'a> {
    header: List<'a>,
    header_end: usize,
    /// Where the message annotations are, or would go. Delivery annotations come just before.
    annotations_at: Range<usize>,
    annotations: Map<'a>,
    properties: List<'a>,
    /// The properties lie between the annotations and this.
    properties_end: usize,
    pub message_id: Value<'a>,
    pub correlation_id: Value<'a>,
    pub user_id: Option<&'a [u8]>,
    pub to: Option<&'a str>,
    pub absolute_expiry_time: Option<Timestamp>,
    /// Of any type.
    pub group_id: Value<'a>,
    pub group_sequence: Option<u32>,
}

/// Changes to a [`Front`], apart from those to its message annotations.
#[derive(Clone, Copy, Default)]
pub struct Edit {
    pub durable: Option<bool>,
    pub priority: Option<u8>,
    /// A new value in this field or the next overrules a drop.
    pub ttl_ms: Option<u32>,
    pub absolute_expiry: Option<Timestamp>,
    pub drops_ttl: bool,
    /// They are for one hop.
    pub drops_delivery_annotations: bool,
    pub drops_user_id: bool,
    pub drops_absolute_expiry: bool,
}

/// Places among the fields of the header, and of the properties.
const DURABLE_FIELD: usize = 0;
const PRIORITY_FIELD: usize = 1;
const TTL_FIELD: usize = 2;
const USER_ID_FIELD: usize = 1;
const ABSOLUTE_EXPIRY_FIELD: usize = 8;

impl<'a> Front<'a> {
    /// An annotation: what the header leaves out is the queue's to decide, whatever AMQP or JMS say.
    pub const QUEUE_DEFAULTS: &'static str = "x-opt-highbar-queue-defaults";

    /// Reads the `start` of a message. `None` if it takes more than that to tell.
    pub fn of(start: &'a [u8], is_whole: bool) -> Result<Option<Self>, DecodeError> {
        unless_cut(Self::read(start, is_whole), is_whole)
    }

    fn read(start: &'a [u8], is_whole: bool) -> Result<Self, DecodeError> {
        let (mut front, mut reader) = (Self::default(), Reader::new(start));
        let offset = |reader: &Reader<'_>| start.len() - reader.rest().len();
        while !(is_whole && reader.rest().is_empty()) {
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
                    (front.properties, front.properties_end) = (reader.read()?, offset(&reader));
                    let (properties, group_id) = Properties::with_sent_group(front.properties);
                    (front.group_id, front.group_sequence) = (group_id, properties.group_sequence);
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

    /// Where the sections after it begin.
    pub fn end(&self) -> usize {
        self.properties_end.max(self.annotations_at.end)
    }

    #[inline]
    pub fn properties(&self) -> Properties<'a> {
        Properties::tolerating(self.properties)
    }

    pub fn annotations(&self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> + use<'a> {
        self.annotations.map_while(Result::ok)
    }

    pub fn annotation(&self, key: &str) -> Option<Value<'a>> {
        self.annotations().find(|(its_key, _)| *its_key == Value::Symbol(key)).map(|(_, it)| it)
    }

    /// Whether its header gives `durable` a value.
    pub fn states_durability(&self) -> bool {
        field(self.header, DURABLE_FIELD) != Value::Null
    }

    pub fn states_priority(&self) -> bool {
        field(self.header, PRIORITY_FIELD) != Value::Null
    }

    pub fn ttl_ms(&self) -> Option<u32> {
        field(self.header, TTL_FIELD).integer()?.try_into().ok()
    }

    pub fn has_delivery_annotations(&self) -> bool {
        self.header_end < self.annotations_at.start
    }

    /// Copies `start`, from which this was read, with `added` in place of the annotations whose
    /// keys begin with `prefix`. The bare message does not change by a byte.
    pub fn annotated(&self, start: &[u8], prefix: &str, added: &[(&str, Value<'_>)]) -> Vec<u8> {
        self.edited(start, Edit::default(), |key| key.starts_with(prefix), added.iter().copied())
    }

    /// It keeps its `ttl`, which then counts from its next put.
    pub fn without_absolute_expiry(&self, start: &[u8]) -> Vec<u8> {
        self.edited(start, Edit { drops_absolute_expiry: true, ..Edit::default() }, |_| false, [])
    }

    /// Copies `start`, from which this was read, with `added` in place of the annotations whose keys
    /// are `removed`. A section that has no change keeps its bytes.
    pub fn edited<'e>(
        &self,
        start: &[u8],
        edit: Edit,
        removed: impl Fn(&str) -> bool,
        added: impl IntoIterator<Item = (&'e str, Value<'e>)>,
    ) -> Vec<u8> {
        let (mut out, null) = (Vec::with_capacity(start.len()), Some(Value::Null));
        let header = [
            (DURABLE_FIELD, edit.durable.map(Value::Boolean)),
            (PRIORITY_FIELD, edit.priority.map(Value::Ubyte)),
            (TTL_FIELD, edit.ttl_ms.map(Value::Uint).or(null.filter(|_| edit.drops_ttl))),
        ];
        copy_list(SectionKind::Header, (self.header, &start[..self.header_end]), header, &mut out);
        if !edit.drops_delivery_annotations {
            out.extend_from_slice(&start[self.header_end..self.annotations_at.start]);
        }

        let is_kept = |&(key, _): &_| !matches!(key, Value::Symbol(key) if removed(key));
        let mut added = added.into_iter().map(|(key, it)| (Value::Symbol(key), it)).peekable();
        if added.peek().is_none() && self.annotations().all(|it| is_kept(&it)) {
            out.extend_from_slice(&start[self.annotations_at.clone()]);
        } else {
            let mut annotations: Vec<_> = self.annotations().filter(is_kept).collect();
            added.for_each(|annotation| annotations.push(annotation));
            if !annotations.is_empty() {
                describe(&mut out, SectionKind::MessageAnnotations.code());
                annotations.encode(&mut out);
            }
        }

        let absolute_expiry = edit.absolute_expiry.map(|Timestamp(ms)| Value::Timestamp(ms));
        let properties = [
            (USER_ID_FIELD, null.filter(|_| edit.drops_user_id)),
            (
                ABSOLUTE_EXPIRY_FIELD,
                absolute_expiry.or(null.filter(|_| edit.drops_absolute_expiry)),
            ),
        ];
        let stored = (self.properties, &start[self.annotations_at.end..self.end()]);
        copy_list(SectionKind::Properties, stored, properties, &mut out);
        out.extend_from_slice(&start[self.end()..]);
        out
    }
}

/// `None` if what was read ends too soon, and more of the message is to come.
pub(crate) fn unless_cut<T>(
    read: Result<T, DecodeError>,
    is_whole: bool,
) -> Result<Option<T>, DecodeError> {
    match read {
        Err(error) if error.fault == Fault::Truncated && !is_whole => Ok(None),
        other => other.map(Some),
    }
}

#[inline]
fn field(mut fields: List<'_>, at: usize) -> Value<'_> {
    fields.nth(at).and_then(Result::ok).unwrap_or_default()
}

/// Copies a section that is a list, with other values for some of its fields.
fn copy_list<'a>(
    kind: SectionKind,
    (stored, bytes): (List<'a>, &[u8]),
    changes: impl IntoIterator<Item = (usize, Option<Value<'a>>)>,
    out: &mut Vec<u8>,
) {
    let changes = changes.into_iter().filter_map(|(at, new)| Some((at, new?)));
    let mut changes = changes.filter(|(at, new)| field(stored, *at) != *new).peekable();
    if changes.peek().is_none() {
        return out.extend_from_slice(bytes);
    }
    let mut fields: Vec<_> = stored.map_while(Result::ok).collect();
    for (at, new) in changes {
        fields.resize(fields.len().max(at + 1), Value::Null);
        fields[at] = new;
    }
    describe(out, kind.code());
    let list = Compound::list(out);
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
