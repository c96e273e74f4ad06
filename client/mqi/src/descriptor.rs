//! Between an MQMD with its data and an AMQP message.
//!
//! What AMQP has no field for travels as application properties, under the names that IBM's JMS
//! gives the fields of an MQMD. One is left out if a reader would assume its value.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use highbar_client::amqp::id::{Id, from_hex};
use highbar_client::amqp::mq::{DESCRIPTOR_PREFIX, ORIGIN_ANNOTATION};
use highbar_client::amqp::{
    Edit, Encode, Front, Header, Map, Properties, Reader, Section, Sections, Timestamp, Value,
    extension,
};
use highbar_client::message;
use time::OffsetDateTime;

use crate::charset::{self, UTF_8};
use crate::constants::*;
use crate::extras::{Body, Encoded, Extras};
use crate::field::{self, padded};
use crate::structures::{MQMD, Versioned};
use crate::{ids, names};

/// AMQP's, for a message that states none.
const PRIORITY_IF_ABSENT: u8 = 4;
const MS_PER_TENTH: i64 = 100;

pub struct Message<'a> {
    pub md: MQMD,
    /// Without any MQRFH2.
    pub data: Cow<'a, [u8]>,
    /// All of the name that UserIdentifier has the start of. The server vouches for it.
    pub user: &'a [u8],
    pub extras: Arc<Extras>,
}

enum Field<'a> {
    Number(&'a mut i32),
    Text(&'a mut [u8]),
    /// In hexadecimal, as JMS has no binary properties.
    Bytes(&'a mut [u8]),
}

/// UserIdentifier is not one of them, as any sender can set a property.
fn fields(md: &mut MQMD) -> [(&'static str, Field<'_>); 15] {
    use Field::{Bytes, Number, Text};
    [
        ("Report", Number(&mut md.Report)),
        ("MsgType", Number(&mut md.MsgType)),
        ("Feedback", Number(&mut md.Feedback)),
        ("Encoding", Number(&mut md.Encoding)),
        ("CodedCharSetId", Number(&mut md.CodedCharSetId)),
        ("Format", Text(&mut md.Format)),
        ("ReplyToQMgr", Text(&mut md.ReplyToQMgr)),
        ("AccountingToken", Bytes(&mut md.AccountingToken)),
        ("ApplIdentityData", Text(&mut md.ApplIdentityData)),
        ("PutApplType", Number(&mut md.PutApplType)),
        ("PutApplName", Text(&mut md.PutApplName)),
        ("PutDate", Text(&mut md.PutDate)),
        ("PutTime", Text(&mut md.PutTime)),
        ("ApplOriginData", Text(&mut md.ApplOriginData)),
        ("MsgFlags", Number(&mut md.MsgFlags)),
    ]
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// PutDate and PutTime, in UTC.
fn date_and_time(ms: Option<i64>) -> ([u8; 8], [u8; 8]) {
    let at = ms
        .and_then(|ms| OffsetDateTime::from_unix_timestamp_nanos(i128::from(ms) * 1_000_000).ok());
    let Some(at) = at.filter(|at| at.year() >= 0) else { return (padded(""), padded("")) };
    let date = format!("{:04}{:02}{:02}", at.year(), u8::from(at.month()), at.day());
    let time =
        format!("{:02}{:02}{:02}{:02}", at.hour(), at.minute(), at.second(), at.millisecond() / 10);
    (padded(date), padded(time))
}

/// An MQMD with nothing but a context. The fields that the arguments do not give are blank.
pub fn with_context(user: &[u8], kind: i32, application: &str, put_ms: Option<i64>) -> MQMD {
    let (date, time) = date_and_time(put_ms);
    MQMD {
        UserIdentifier: padded(user),
        ApplIdentityData: padded(""),
        PutApplType: kind,
        PutApplName: padded(application),
        PutDate: date,
        PutTime: time,
        ApplOriginData: padded(""),
        ..MQMD::initial()
    }
}

/// The MQMD of a message that has none of our properties.
fn assumed(header: &Header, properties: &Properties<'_>, format: [u8; 8]) -> MQMD {
    let put_ms = properties.creation_time.map(|it| it.0).filter(|ms| *ms != 0);
    let (reply_queue, reply_qmgr) = names::split(properties.reply_to.unwrap_or_default());
    MQMD {
        MsgType: if properties.reply_to.is_some() { MQMT_REQUEST } else { MQMT_DATAGRAM },
        Encoding: if format == MQFMT_TRIGGER { MQENC_NORMAL } else { MQENC_NATIVE },
        CodedCharSetId: UTF_8,
        Format: format,
        Priority: header.priority.unwrap_or(PRIORITY_IF_ABSENT).into(),
        Persistence: header.durable.into(),
        BackoutCount: header.delivery_count.try_into().unwrap_or(i32::MAX),
        ReplyToQ: reply_queue,
        ReplyToQMgr: reply_qmgr,
        ..with_context(properties.user_id.unwrap_or_default(), MQAT_AMQP, "", put_ms)
    }
}

/// `local` is the queue manager that it is put on.
pub fn encode(
    Message { md, data, user, extras }: &Message<'_>,
    local: &str,
    now_ms: i64,
) -> Vec<u8> {
    let life_ms = (md.Expiry != MQEI_UNLIMITED).then(|| i64::from(md.Expiry) * MS_PER_TENTH);
    let header = Header {
        durable: md.Persistence == MQPER_PERSISTENT,
        priority: (md.Priority != MQPRI_PRIORITY_AS_Q_DEF)
            .then(|| md.Priority.try_into().unwrap_or(u8::MAX)),
        ttl_ms: life_ms.and_then(|ms| ms.try_into().ok()),
        ..Header::default()
    };
    // An absolute time is by this machine's clock, so it is only for a life too long for `ttl`.
    let end_ms = life_ms.filter(|_| header.ttl_ms.is_none()).map(|ms| now_ms + ms);
    let (message_id, correlation_id) = (ids::of_bytes(&md.MsgId), ids::of_bytes(&md.CorrelId));
    let reply_to = names::address(&md.ReplyToQ, &md.ReplyToQMgr, local);
    let properties = Properties {
        message_id: message_id.as_ref().map(Id::value).unwrap_or_default(),
        user_id: Some(*user).filter(|user| !user.is_empty()),
        correlation_id: correlation_id.as_ref().map(Id::value).unwrap_or_default(),
        reply_to: Some(&*reply_to).filter(|name| !name.is_empty()),
        creation_time: Some(Timestamp(now_ms)),
        absolute_expiry_time: end_ms.map(Timestamp),
        ..extras.fields()
    };
    let format = padded(field::trimmed(&md.Format));
    let text = (format == MQFMT_STRING).then(|| charset::decode(data, md.CodedCharSetId)).flatten();
    let body = body_sections(format, data, text.as_deref(), extras.body);
    let format = format_of(body[0], &properties);
    let mut assumed = assumed(&header, &properties, format);
    if text.is_none() {
        // The reader's own byte order may not be ours, so this one is always stated.
        assumed.Encoding = !md.Encoding;
    }
    let named = differences(*md, assumed);
    let named = named.iter().chain(&extras.properties);
    let named: Vec<_> = named.map(|(name, value)| (name.as_str(), value.value())).collect();
    let leaves_durability = md.Persistence == MQPER_PERSISTENCE_AS_Q_DEF;
    let mut message = if leaves_durability { without_durable(header) } else { header.to_bytes() };
    extras.encode_annotations(leaves_durability || header.priority.is_none(), &mut message);
    properties.encode(&mut message);
    if let Ok(named) = Reader::new(&named.to_bytes()).read() {
        Section::ApplicationProperties(named).encode(&mut message);
    }
    body.iter().for_each(|section| section.encode(&mut message));
    extras.footer.iter().for_each(|footer| footer.encode(&mut message));
    message
}

/// A [`Header`] always states it. With nothing else to state, there is no header.
fn without_durable(Header { priority, ttl_ms, .. }: Header) -> Vec<u8> {
    Front::default().edited(&[], Edit { priority, ttl_ms, ..Edit::default() }, |_| false, [])
}

/// At least one.
fn body_sections<'a>(
    format: [u8; 8],
    data: &'a [u8],
    text: Option<&'a str>,
    body: Body,
) -> Vec<Section<'a>> {
    let mut reader = Reader::new(data);
    let values = std::iter::from_fn(|| (!reader.rest().is_empty()).then(|| reader.read()));
    let typed = |value| match (body, value) {
        (Body::Sequences, Ok(Value::List(list))) => Some(Section::Sequence(list)),
        (Body::Usual, Ok(value)) => Some(Section::Value(value)),
        _ => None,
    };
    let sections = (format == MQFMT_AMQP).then(|| values.map(typed).collect::<Option<Vec<_>>>());
    let is_whole = |it: &Vec<_>| it.len() == 1 || (body == Body::Sequences && !it.is_empty());
    let is_typed =
        |it: &Vec<_>| is_whole(it) && format_of(it[0], &Properties::default()) == MQFMT_AMQP;
    sections.flatten().filter(is_typed).unwrap_or_else(|| {
        vec![match (body, text) {
            (_, Some(text)) => Section::Value(Value::String(text)),
            (Body::Binary, _) => Section::Value(Value::Binary(data)),
            (Body::Null, _) if data.is_empty() => Section::Value(Value::Null),
            _ => Section::Data(data),
        }]
    })
}

fn format_of(body: Section<'_>, properties: &Properties<'_>) -> [u8; 8] {
    match body {
        Section::Value(Value::String(_)) => MQFMT_STRING,
        Section::Data(_) | Section::Value(Value::Binary(_) | Value::Null) => {
            if properties.subject == Some("MQTRIG") { MQFMT_TRIGGER } else { MQFMT_NONE }
        }
        _ => MQFMT_AMQP,
    }
}

fn differences(mut md: MQMD, mut assumed: MQMD) -> Vec<(String, Encoded)> {
    let pairs = fields(&mut md).into_iter().zip(fields(&mut assumed));
    let entries = pairs.filter_map(|((name, ours), (_, assumed))| {
        let value = match (ours, assumed) {
            (Field::Number(ours), Field::Number(assumed)) if ours != assumed => Encoded::of(*ours),
            (Field::Bytes(ours), Field::Bytes(assumed)) if ours != assumed => {
                Encoded::of(&*field::hex(ours))
            }
            (Field::Text(ours), Field::Text(assumed))
                if field::trimmed(ours) != field::trimmed(assumed) =>
            {
                let ours = field::trimmed(ours);
                Encoded::of(str::from_utf8(ours).map_or(Value::Binary(ours), Value::String))
            }
            _ => return None,
        };
        Some((format!("{DESCRIPTOR_PREFIX}{name}"), value))
    });
    entries.collect()
}

/// With the data as it was put. The server has checked that the message is well formed, and a
/// field of the wrong type counts as absent, so that nothing blocks a queue.
pub fn decode(message: &[u8], now_ms: i64) -> Message<'_> {
    let (mut header, mut annotations, mut properties, mut named) = Default::default();
    let (mut body, mut extras) = (Section::Data(&[]), Extras::default());
    for section in Sections::new(message).map_while(Result::ok) {
        extras.gather(section);
        match section {
            Section::Header(it) => header = it,
            Section::MessageAnnotations(it) => annotations = it,
            Section::Properties(it) => properties = it,
            Section::ApplicationProperties(it) => named = it,
            Section::Value(_) | Section::Sequence(_) => body = section,
            _ => {}
        }
    }
    let mut md = assumed(&header, &properties, format_of(body, &properties));
    let bytes = |id| Id::of_value(id).map_or(ids::NONE, ids::to_bytes);
    (md.MsgId, md.CorrelId) = (bytes(properties.message_id), bytes(properties.correlation_id));
    md.Expiry = tenths_left(&header, &properties, now_ms);
    if let Some(Value::String(origin)) = extension::find(Some(annotations), ORIGIN_ANNOTATION)
        && field::is_blank(&md.ReplyToQMgr)
    {
        md.ReplyToQMgr = padded(origin);
    }
    apply(named, &mut md);
    let data = match body {
        Section::Value(Value::String(text)) => charset::encode(text, md.CodedCharSetId)
            .unwrap_or_else(|| {
                md.CodedCharSetId = UTF_8;
                text.as_bytes().into()
            }),
        _ => message::body(message).unwrap_or(message.into()),
    };
    Message { md, data, user: properties.user_id.unwrap_or_default(), extras: extras.into() }
}

/// The server has taken the wait off `ttl`, which cannot say more than 49 days.
fn tenths_left(header: &Header, properties: &Properties<'_>, now_ms: i64) -> i32 {
    let end_ms = properties.absolute_expiry_time.map(|it| it.0).filter(|ms| *ms != 0);
    let by_clock = end_ms.map(|ms| ms.saturating_sub(now_ms));
    let left_ms = match header.ttl_ms {
        None | Some(0) => by_clock,
        Some(u32::MAX) => by_clock.or(Some(u32::MAX.into())),
        Some(ms) => Some(ms.into()),
    };
    left_ms.map_or(MQEI_UNLIMITED, |ms| (ms / MS_PER_TENTH).clamp(1, 999_999_999) as i32)
}

fn apply(properties: Map<'_>, md: &mut MQMD) {
    let mut fields = fields(md);
    for (key, value) in properties.map_while(Result::ok) {
        let name =
            if let Value::String(key) = key { key.strip_prefix(DESCRIPTOR_PREFIX) } else { None };
        let fill = |field: &mut [u8], text: &[u8]| {
            let padded = text.iter().chain(std::iter::repeat(&b' '));
            field.iter_mut().zip(padded).for_each(|(to, from)| *to = *from);
        };
        match (fields.iter_mut().find(|(it, _)| Some(*it) == name).map(|(_, field)| field), value) {
            (Some(Field::Number(field)), Value::Int(number)) => **field = number,
            (Some(Field::Text(field)), Value::String(text)) => fill(field, text.as_bytes()),
            (Some(Field::Text(field)), Value::Binary(bytes)) => fill(field, bytes),
            (Some(Field::Bytes(field)), Value::String(digits)) => {
                let bytes = from_hex(digits).unwrap_or_default();
                field.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_cut_anywhere_or_with_any_byte_changed_is_read_without_a_panic() {
        let md = MQMD {
            Format: MQFMT_STRING,
            CodedCharSetId: 37,
            Expiry: 50,
            AccountingToken: [9; 32],
            ..MQMD::initial()
        };
        let extras = Extras { folders: Some(vec!["<usr/>".into()]), ..Extras::default() };
        let sent = Message { md, data: b"\xC8\x89".into(), user: b"ann", extras: extras.into() };
        let message = encode(&sent, "QM1", 1_000_000);
        let Message { md: read, data, user, extras } = decode(&message, 1_001_000);
        assert_eq!((user, extras), (sent.user, sent.extras));
        assert_eq!((read.Expiry, read.AccountingToken, &*data), (50, [9; 32], &b"\xC8\x89"[..]));
        for index in 0..message.len() {
            decode(&message[..index], 0);
            for byte in [0x00, 0x40, 0x7F, 0x80, 0xFF] {
                let mut changed = message.clone();
                changed[index] = byte;
                decode(&changed, i64::MAX);
            }
        }
    }
}
