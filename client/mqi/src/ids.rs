//! Between the MQI's 24-byte IDs and AMQP's, which have four types and any length.
//!
//! Printable text followed by zeros travels as a string, and any other 24 bytes as binary. An
//! AMQP ID of any other form is given a stand-in, which this process turns back into the original
//! when it puts or searches. So a reply finds a JMS requester that has a long message ID.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use highbar_client::amqp::Encode;
use highbar_client::amqp::id::{Id, spelling};
use ring::digest::{SHA256, digest};

use crate::remembered::Remembered;

pub type Bytes = [u8; 24];
pub const NONE: Bytes = [0; 24];

const REMEMBERED_LEAST: usize = 32_768;
const REMEMBERED_BYTES_MAX: usize = 512;
/// No text holds this byte.
const NOT_TEXT: u8 = 0xFF;

static ORIGINALS: Remembered<Bytes, Id> = Remembered::new(REMEMBERED_LEAST);

fn unpadded(bytes: &Bytes) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}

pub fn of_bytes(bytes: &Bytes) -> Option<Id> {
    (*bytes != NONE).then(|| ORIGINALS.get(bytes).unwrap_or_else(|| usual(bytes)))
}

/// Every ID that a search for these bytes must find. The server's index serves two hashes,
/// so a binary ID with only some of the final zeros is found only once it has been seen.
pub fn forms(bytes: &Bytes) -> Vec<Id> {
    let content = unpadded(bytes);
    let text = str::from_utf8(content).ok().map(|text| Id::String(text.into()));
    let plain = [Id::Binary(bytes.into()), Id::Binary(content.into())].into_iter().chain(text);
    match of_bytes(bytes) {
        None => Vec::new(),
        Some(id) if plain.clone().any(|form| form == id) => plain.collect(),
        Some(original) => vec![original, Id::Binary(bytes.into())],
    }
}

fn usual(bytes: &Bytes) -> Id {
    match str::from_utf8(unpadded(bytes)) {
        Ok(text) if !text.contains(char::is_control) => Id::String(text.into()),
        _ => Id::Binary(bytes.into()),
    }
}

pub fn to_bytes(id: Id) -> Bytes {
    let mut bytes = NONE;
    let content = match &id {
        Id::Binary(content) => Some(&content[..]),
        Id::String(text) => Some(text.as_bytes()),
        _ => None,
    };
    if let Some(content) = content.filter(|content| content.len() <= bytes.len()) {
        bytes[..content.len()].copy_from_slice(content);
    } else {
        bytes.copy_from_slice(&digest(&SHA256, &id.value().to_bytes()).as_ref()[..NONE.len()]);
        bytes[0] = NOT_TEXT;
    }
    if id == usual(&bytes) {
        ORIGINALS.remove(&bytes);
    } else if content.is_none_or(|content| content.len() <= REMEMBERED_BYTES_MAX) {
        ORIGINALS.insert(bytes, id, 1);
    }
    bytes
}

/// For a message with one of each. Empty if there are none of either.
pub fn selector(message_ids: &[Id], correlation_ids: &[Id]) -> String {
    let fields = [("JMSMessageID", message_ids), ("JMSCorrelationID", correlation_ids)];
    let terms = fields.into_iter().filter(|(_, ids)| !ids.is_empty()).map(|(field, ids)| {
        let spelt = ids.iter().filter_map(|id| spelling(id.value(), field == "JMSMessageID"));
        let literals: Vec<_> = spelt.map(|id| format!("'{}'", id.replace('\'', "''"))).collect();
        format!("{field} IN ({})", literals.join(", "))
    });
    terms.collect::<Vec<_>>().join(" AND ")
}

/// Makes IDs of 128 random bits, which are a connection's own, and a count.
pub struct Generator {
    random: [u64; 2],
    count: u64,
}

impl Generator {
    pub fn new() -> Self {
        // A forked process has its parent's keys, but not its ID.
        let random = || RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        Self { random: [random(), random()], count: 0 }
    }

    pub fn next(&mut self) -> Bytes {
        self.count += 1;
        let mut bytes = NONE;
        let words = [self.random[0], self.random[1], self.count].map(u64::to_be_bytes);
        bytes.copy_from_slice(words.as_flattened());
        bytes[16] = NOT_TEXT;
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_of_any_form_comes_back_from_its_24_bytes() {
        let text = |text: &str| Id::String(text.into());
        for id in [
            text("order-17"),
            text("ID:0b7e1c5a-3f0e-4d0b-9d53-0c2f4f3f8a11:1:1:1-1"),
            text("bell\x07"),
            Id::Binary(vec![1, 2, 3]),
            Id::Binary(vec![7; 40]),
            Id::Binary(Generator::new().next().into()),
            Id::Ulong(0),
            Id::Uuid([0; 16]),
        ] {
            assert_eq!(of_bytes(&to_bytes(id.clone())), Some(id));
        }
    }

    #[test]
    fn a_quote_in_an_id_stays_inside_its_literal() {
        let id = Id::String("a' OR 'b".into());
        assert_eq!(selector(&[], &[id]), "JMSCorrelationID IN ('a'' OR ''b')");
    }
}
