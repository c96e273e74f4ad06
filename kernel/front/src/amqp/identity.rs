//! What a client's `open` says: the channel that it wants, and who it is.

use alloc::rc::Rc;

use highbar_amqp::{Open, Value, condition, extension};
use highbar_broker::registry::{Identity, Origin};
use highbar_broker::security::DEFAULT_CHANNEL;
use highbar_broker::security::rules::ChannelKind;
use highbar_broker::session::{COMMANDS_ONLY_KEY, Refusal};

use super::context::Context;

/// As in MQ.
const APPLTAG_BYTES_MAX: usize = 28;
const CLIENT_ID_BYTES_MAX: usize = 128;
/// Ours, then what Qpid's, OpenStack's and RabbitMQ's clients send.
const APPLTAG_KEYS: &[&str] = &["appltag", "qpid.client_process", "process", "connection_name"];
const PID_KEYS: &[&str] = &["pid", "qpid.client_pid"];
const CHANNEL_PROPERTY: &str = "channel";
/// For clients that can set a virtual host but no property.
const CHANNEL_HOST_PREFIX: &str = "channel:";
const UNNAMED: &str = "AMQP client";

impl Context {
    /// A sender that has no receiver of its name comes in as any client does.
    fn receiver_for<'a>(&self, open: &Open<'a>) -> Option<&'a str> {
        let Value::String(name) = extension::find(open.properties, extension::SENDER)? else {
            return None;
        };
        let rules = self.system.security.rules();
        rules.channels.get(name).filter(|it| it.kind == ChannelKind::Receiver).and(Some(name))
    }

    pub fn connect(&mut self, open: &Open<'_>) -> Result<(), Refusal> {
        let channel = self.receiver_for(open).map_or_else(|| channel_of(open), Ok)?;
        self.session.connect(channel, identify(open))
    }
}

pub fn channel_of<'a>(open: &Open<'a>) -> Result<&'a str, Refusal> {
    let is_channel =
        |key| matches!(key, Value::Symbol(CHANNEL_PROPERTY) | Value::String(CHANNEL_PROPERTY));
    match open.properties.into_iter().flatten().flatten().find(|(key, _)| is_channel(*key)) {
        Some((_, Value::String(name) | Value::Symbol(name))) => Ok(name),
        Some(_) => Err(Refusal::new(condition::INVALID_FIELD, "the channel property must be text")),
        None => {
            let named = open.hostname.and_then(|host| host.strip_prefix(CHANNEL_HOST_PREFIX));
            Ok(named.unwrap_or(DEFAULT_CHANNEL))
        }
    }
}

fn identify(open: &Open<'_>) -> Identity {
    let property = |key: &str| {
        let mut properties = open.properties.into_iter().flatten().flatten();
        properties.find(|(name, _)| as_text(*name) == Some(key)).map(|(_, value)| value)
    };
    let text = |key: &str| property(key).and_then(as_text).filter(|text| !text.is_empty());
    let name = APPLTAG_KEYS.iter().find_map(|key| text(key)).or(chosen_part(open.container_id));
    Identity {
        origin: Origin::default(),
        appltag: cut(name.or(text("product")).unwrap_or(UNNAMED), APPLTAG_BYTES_MAX),
        is_named: name.is_some(),
        pid: PID_KEYS.iter().find_map(|key| as_pid(property(key)?)).unwrap_or(0),
        client_id: cut(open.container_id, CLIENT_ID_BYTES_MAX),
        product: cut(text("product").unwrap_or_default(), APPLTAG_BYTES_MAX),
        version: cut(text("version").unwrap_or_default(), APPLTAG_BYTES_MAX),
        is_commands_only: property(COMMANDS_ONLY_KEY) == Some(Value::Boolean(true)),
    }
}

fn cut(text: &str, bytes_max: usize) -> Rc<str> {
    text[..text.floor_char_boundary(bytes_max)].into()
}

fn as_text(value: Value<'_>) -> Option<&str> {
    match value {
        Value::String(text) | Value::Symbol(text) => Some(text.trim()),
        _ => None,
    }
}

fn as_pid(value: Value<'_>) -> Option<u32> {
    match value.integer() {
        Some(pid) => pid.try_into().ok(),
        None => as_text(value)?.parse().ok(),
    }
}

/// What comes before the UUID that libraries put in a container ID. With the UUID, no two
/// connections of a program would have the same tag. `ID:` is JMS's own prefix.
fn chosen_part(container_id: &str) -> Option<&str> {
    const SHAPE: &[u8] = b"00000000-0000-0000-0000-000000000000";
    let is_uuid = |bytes: &[u8]| {
        let fits = |(byte, shape): (&u8, &u8)| match shape {
            b'-' => *byte == b'-',
            _ => byte.is_ascii_hexdigit(),
        };
        bytes.iter().zip(SHAPE).all(fits)
    };
    let mut windows = container_id.as_bytes().windows(SHAPE.len()).take(CLIENT_ID_BYTES_MAX);
    let chosen = match windows.position(is_uuid) {
        Some(start) => container_id[..start].trim_end_matches(|it: char| !it.is_alphanumeric()),
        None => container_id.trim(),
    };
    Some(chosen).filter(|chosen| !matches!(*chosen, "" | "ID"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_leaves_out_what_a_library_generated() {
        let chosen = |before: &str, after: &str| {
            let id = [before, "0f8e2b1c-77aa-4c1d-9E55-0123456789ab", after].concat();
            chosen_part(&id).map(Rc::<str>::from)
        };
        assert_eq!([chosen("", ""), chosen("ID:", ":1")], [None, None]);
        assert_eq!(chosen("payroll:", ":17").as_deref(), Some("payroll"));
        assert_eq!(chosen("caf\u{e9}-", "").as_deref(), Some("caf\u{e9}"));
        assert_eq!([chosen_part("payroll-7"), chosen_part(" ")], [Some("payroll-7"), None]);
    }
}
