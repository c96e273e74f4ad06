//! What the standard does not name: capabilities, addresses, and the keys of properties, of
//! annotations and of errors' `info`.

use alloc::vec::Vec;

use crate::{Encode, Map, Symbol, Value};

/// Among the server's capabilities: it takes a link with an [`INTRODUCTION`].
pub const CHANNELS: &str = "HIGHBAR-CHANNELS";
/// Among the server's capabilities: it drops a put whose [`NUMBER_ANNOTATION`] it has had.
pub const DUPLICATE_DETECTION: &str = "HIGHBAR-DUPLICATE-DETECTION";
/// It is for one hop, and is not stored. False stands for a message that is never sent again.
pub const NUMBER_ANNOTATION: &str = "x-opt-highbar-sequence";
pub const ADMIN_ADDRESS: &str = "$admin";

pub fn find<'a>(properties: Option<Map<'a>>, key: &str) -> Option<Value<'a>> {
    let mut properties = properties?.map_while(Result::ok);
    properties.find(|(its_key, _)| *its_key == Value::Symbol(key)).map(|(_, value)| value)
}

/// Encodes the entries that have a value. If none has, it gives no bytes, which read as no map.
pub fn map(entries: &[(&str, Option<Value<'_>>)]) -> Vec<u8> {
    let present: Vec<_> =
        entries.iter().filter_map(|(key, value)| Some((Symbol(key), (*value)?))).collect();
    if present.is_empty() { Vec::new() } else { present.to_bytes() }
}

pub fn is_set(properties: Option<Map<'_>>, key: &str) -> bool {
    find(properties, key) == Some(Value::Boolean(true))
}

/// On a receiver's attach: true for sole input, false to share it whatever DEFSOPT says.
pub const EXCLUSIVE: &str = "highbar:exclusive";
/// On an attach to a model: the new queue's name, in which a final `*` is made unique.
pub const DYNAMIC_NAME: &str = "highbar:dynamic-name";
/// On a client's open: the name of the sender channel whose connection it is.
pub const SENDER: &str = "highbar:sender";
/// On a sender channel's attach: which transmission queue it is, and which epoch begins.
pub const INTRODUCTION: &str = "highbar:introduction";
/// On the answer to that: how far the last epoch's messages were committed.
pub const POSITION: &str = "highbar:position";
/// On that answer too: a `ulong` that differs for each queue manager, and each of its users.
pub const QUEUE_MANAGER_ID: &str = "highbar:queue-manager-id";
/// On a sender's attach: the client looks at every outcome before it commits, so a rejected
/// message need not doom its transaction.
pub const CHECKS_OUTCOMES: &str = "highbar:checks-outcomes";
/// On a receiver's flow: a filter set that replaces the link's.
pub const FILTER: &str = "highbar:filter";
/// On a receiver's flow: true to browse from the head of the queue again.
pub const REWIND: &str = "highbar:rewind";
/// On a browser's flow: true to be sent the last message again, if it is still there, and no other.
pub const REPEAT: &str = "highbar:repeat";
/// On a receiver's flow: true to keep the link, and so its hold on the queue, when a get is refused
/// for the time being.
pub const KEEPS_LINK: &str = "highbar:keeps-link";
/// On the flow that then uses up the link's credit: the description of that refusal.
pub const REFUSED: &str = "highbar:refused";
/// On that flow too, and in an error's `info`: MQ's reason code, as a `uint`.
pub const REASON: &str = "highbar:reason";
/// In an error's `info`: true if the message's `user-id` is another's, and SETID would allow that.
pub const LACKS_SETID: &str = "highbar:lacks-setid";
/// On a client's open: it is an administrator's tool, which a standby admits.
pub const ADMIN: &str = "highbar:admin";
/// On the server's open: it is an HA standby or a DR secondary.
pub const STANDBY: &str = "highbar:standby";

/// On the server's open, as Qpid JMS reads it: a list of maps, each with the two keys below.
pub const FAILOVER_SERVERS: &str = "failover-server-list";
pub const NETWORK_HOST: &str = "network-host";
pub const PORT: &str = "port";
