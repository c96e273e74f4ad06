//! A connection's dealings with the registry: who it says it is, and whether it may stay.

use alloc::rc::Rc;

use highbar_amqp::{Open, Value, condition};
use highbar_broker::registry::{Identity, Origin, Work};
use highbar_broker::security::rules::Switch;

use super::context::Context;
use super::refusal::Refusal;

/// As in MQ.
const APPLTAG_BYTES_MAX: usize = 28;
const CLIENT_ID_BYTES_MAX: usize = 128;
/// Ours, then what Qpid's, OpenStack's and RabbitMQ's clients send.
const APPLTAG_KEYS: &[&str] = &["appltag", "qpid.client_process", "process", "connection_name"];
const PID_KEYS: &[&str] = &["pid", "qpid.client_pid"];
pub const COMMANDS_ONLY_KEY: &str = "commands-only";
const UNNAMED: &str = "AMQP client";

impl Context {
    /// Enters the connection, unless a limit forbids it.
    pub fn register(&mut self, open: &Open<'_>) -> Result<(), Refusal> {
        let identity = identify(open, self.origin.clone());
        self.program = identity.appltag.clone();
        let (name, rules) = (&self.origin.channel, self.system.security.rules());
        // Commands get in, or nobody could start it again.
        if rules.channels.get(&**name).is_some_and(|it| it.switch == Switch::Stopped)
            && !identity.is_commands_only
        {
            let cause = format_args!("2537 MQRC_CHANNEL_NOT_AVAILABLE: channel {name} is stopped");
            return Err(Refusal::new(condition::NOT_ALLOWED, cause));
        }
        let limits = self.system.instance_limits(&self.origin.channel);
        self.conn.enter(identity, limits).map_err(|limit| {
            Refusal::over_limit(format_args!("2537 MQRC_CHANNEL_NOT_AVAILABLE: {limit} is reached"))
        })
    }

    pub fn check_may_open(&self) -> Result<(), Refusal> {
        if self.conn.is_commands_only() {
            let cause = format_args!("a connection that is {COMMANDS_ONLY_KEY} cannot open queues");
            return Err(Refusal::new(condition::NOT_ALLOWED, cause));
        }
        Ok(())
    }

    /// What to tell the client, if an operator has stopped its connection.
    pub fn stop_notice(&self) -> Option<Refusal> {
        let cause = "2009 MQRC_CONNECTION_BROKEN: an operator ended the connection with STOP CONN \
                     or STOP CHANNEL, and its uncommitted work was backed out";
        let stopped = self.conn.poll_stopped(&self.waker);
        stopped.is_ready().then(|| Refusal::new(condition::CONNECTION_FORCED, cause))
    }

    /// Once a turn.
    pub fn report_work(&mut self) {
        self.conn.set_work(Work {
            unit_started_ns: self.transactions.oldest_work_ns(self.now_ns),
            unsettled: self.shares.unsettled.held(),
        });
    }
}

fn identify(open: &Open<'_>, origin: Origin) -> Identity {
    let property = |key: &str| {
        let mut properties = open.properties.into_iter().flatten().flatten();
        properties.find(|(name, _)| as_text(*name) == Some(key)).map(|(_, value)| value)
    };
    let text = |key: &str| property(key).and_then(as_text).filter(|text| !text.is_empty());
    let name = APPLTAG_KEYS.iter().find_map(|key| text(key)).or(chosen_part(open.container_id));
    Identity {
        origin,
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
    match value {
        Value::Ubyte(pid) => Some(pid.into()),
        Value::Ushort(pid) => Some(pid.into()),
        Value::Uint(pid) => Some(pid),
        Value::Ulong(pid) => pid.try_into().ok(),
        Value::Byte(pid) => pid.try_into().ok(),
        Value::Short(pid) => pid.try_into().ok(),
        Value::Int(pid) => pid.try_into().ok(),
        Value::Long(pid) => pid.try_into().ok(),
        other => as_text(other)?.parse().ok(),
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
