//! What is inside a stored message. It is stored as AMQP 1.0 sections, whoever put it, and this
//! module finds, changes and writes them. To the queues below, a message is only bytes.

pub mod arrival;
pub mod copy;
pub mod departure;
pub mod group;
pub mod lifetime;
mod parcel;
mod preview;
pub mod properties;
pub mod reading;
pub mod routing;
pub mod window;

use alloc::vec::Vec;

use highbar_amqp::{Encode, Reader, Section};
pub use highbar_amqp::{Front, Header, Properties, Scanner, Symbol, Timestamp, Value, id};
use highbar_queues::IdHash;
pub use parcel::Parcel;
pub use preview::Preview;

/// The most that a message may have before its application properties.
pub const FRONT_BYTES_MAX: usize = 128 << 10;
/// Clients leave the header's field out when they are asked for this.
pub const PRIORITY_IF_ABSENT: u8 = 4;
pub const PRIORITY_MAX: u8 = 9;

/// [`IdHash::NONE`] for what AMQP does not allow as an ID.
pub fn hash(id: Value<'_>) -> IdHash {
    match id {
        Value::Ulong(number) => IdHash::of(&number.to_be_bytes()),
        Value::Uuid(bytes) => IdHash::of(&bytes),
        Value::Binary(bytes) => IdHash::of(bytes),
        Value::String(text) => IdHash::of(text.as_bytes()),
        _ => IdHash::NONE,
    }
}

/// A message of the queue manager's own. `fields` are its application properties.
pub fn compose(
    durable: bool,
    properties: Properties<'_>,
    fields: &[(&str, Value<'_>)],
    body: &[u8],
) -> Vec<u8> {
    let mut message = Header { durable, ..Header::default() }.to_bytes();
    properties.encode(&mut message);
    if !fields.is_empty() {
        let map = fields.to_bytes();
        let map = Reader::new(&map).read().expect("we wrote it");
        Section::ApplicationProperties(map).encode(&mut message);
    }
    Section::Data(body).encode(&mut message);
    message
}
