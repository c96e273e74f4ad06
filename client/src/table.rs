//! A file of endpoints, which does the job of MQ's client channel definition table.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::{Error, Options, RECONNECT_FOR, Url, cipher_suites};

const FILE_BYTES_MAX: u64 = 4 << 20;
const RECONNECTS: [&str; 5] = ["", "yes", "queueManager", "no", "disabled"];

/// What a file says of one queue manager. The file is a JSON CCDT, or has lines such as
/// `QM1 amqp://one:5672, amqp://two:5672`, with `#` first for a comment.
#[derive(Clone, Debug)]
pub struct Table {
    pub options: Options,
    pub certificate_label: Option<String>,
    /// As in a CCDT: `yes`, `queueManager`, `no`, `disabled` or empty.
    pub default_reconnect: String,
    /// The least `maximumMessageLength` of its channels. Zero for none.
    pub data_bytes_max: usize,
}

#[derive(Deserialize)]
struct Ccdt {
    channel: Vec<Channel>,
}

/// What is left out here only describes the channel, or tunes MQ's own protocol.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Channel {
    name: String,
    r#type: Option<String>,
    general: General,
    client_connection: ClientConnection,
    transmission_security: Security,
    connection_management: Management,
    exits: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConnection {
    connection: Vec<Address>,
    queue_manager: String,
}

#[derive(Deserialize, Hash)]
struct Address {
    host: String,
    port: Option<u16>,
}

/// A misspelt key here would turn TLS off.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Security {
    cipher_specification: String,
    certificate_label: String,
    certificate_peer_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Management {
    default_reconnect: String,
    client_weight: u8,
    affinity: String,
    local_address: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct General {
    maximum_message_length: usize,
}

impl Table {
    /// `location` is a path or a `file:` URL. As in MQ, `*NAME` is any queue manager at the
    /// addresses listed under NAME. No name chooses the entries that have none, or the only name.
    pub fn read(location: &str, queue_manager: &str) -> Result<Self, Error> {
        let path = match location.strip_prefix("file:") {
            Some(rest) => {
                let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//"));
                percent_decode_str(path.unwrap_or(rest)).decode_utf8_lossy()
            }
            None if location.contains("://") => {
                return Err(Error::Settings("a table of endpoints must be a local file".into()));
            }
            None => location.into(),
        };
        let unusable = |cause| Error::Settings(format!("cannot use the table {path:?}: {cause}"));
        let mut bytes = Vec::new();
        File::open(&*path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| unusable(error.to_string()))?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(unusable(format!("it is longer than {FILE_BYTES_MAX} bytes")));
        }
        let not_text = |error| unusable(format!("{error} (a binary CCDT is not offered)"));
        let text = highbar_text::decode(&bytes).map_err(not_text)?;
        Self::parse(&text, queue_manager).map_err(|error| match error {
            Error::NotInTable(_) => error,
            _ => unusable(error.to_string()),
        })
    }

    fn parse(text: &str, name: &str) -> Result<Self, Error> {
        let wanted = name.strip_prefix('*').unwrap_or(name);
        let mut table = match text.trim_start().starts_with('{') {
            true => Self::of_ccdt(text, wanted)?,
            false => Self::of_lines(text, wanted)?,
        };
        table.options.queue_manager = (wanted == name && !name.is_empty()).then(|| name.into());
        Ok(table)
    }

    fn of_lines(text: &str, wanted: &str) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for (index, line) in text.lines().map(str::trim).enumerate() {
            let named = line.split_once(char::is_whitespace).filter(|(it, _)| !it.contains("://"));
            let (name, urls) = named.unwrap_or(("", line));
            if !line.is_empty() && !line.starts_with('#') {
                let at_line = |error| Error::Settings(format!("line {}: {error}", index + 1));
                entries.push((name, Options::of_list(urls).map_err(at_line)?.urls));
            }
        }
        let urls = chosen(entries, |entry| entry.0, wanted)?.into_iter().flat_map(|it| it.1);
        let (options, default_reconnect) = (Options::new(urls.collect()), String::new());
        Ok(Self { options, certificate_label: None, default_reconnect, data_bytes_max: 0 })
    }

    fn of_ccdt(text: &str, wanted: &str) -> Result<Self, Error> {
        let mut ccdt: Ccdt = serde_json::from_str(text)
            .map_err(|error| Error::Settings(format!("it is not a JSON CCDT: {error}")))?;
        ccdt.channel.retain(|it| it.r#type.as_deref().is_none_or(|it| it == "clientConnection"));
        let mut channels = chosen(ccdt.channel, |it| &it.client_connection.queue_manager, wanted)?;
        let default_reconnect = channels[0].connection_management.default_reconnect.clone();
        order_by_weight(&mut channels);
        let (security, mut options) =
            (&channels[0].transmission_security, Options::new(Vec::new()));
        for channel in &channels {
            let refuse =
                |cause: &str| Error::Settings(format!("channel {:?} {cause}", channel.name));
            let management = &channel.connection_management;
            if names_anything(&channel.exits) {
                return Err(refuse("has exits, which are not offered"));
            } else if names_anything(&management.local_address) {
                return Err(refuse("has a localAddress, which is not offered"));
            } else if !RECONNECTS.contains(&&*management.default_reconnect) {
                return Err(refuse("has an unknown defaultReconnect"));
            } else if !channel.transmission_security.certificate_peer_name.is_empty() {
                return Err(refuse("has a certificatePeerName, which is not offered"));
            } else if channel.transmission_security != *security {
                return Err(refuse("differs in transmissionSecurity from the one before it"));
            } else if channel.client_connection.connection.is_empty() {
                return Err(refuse("has no connection"));
            }
            for Address { host, port } in &channel.client_connection.connection {
                let url = Url::of(host, *port, !security.cipher_specification.is_empty())?;
                if !channel.name.is_empty() {
                    options.channels.entry(url.to_string()).or_insert(channel.name.clone());
                }
                options.urls.push(url);
            }
        }
        options.keeps_queue_manager = default_reconnect == "queueManager";
        options.cipher_suites = cipher_suites(&security.cipher_specification)?;
        options.reconnect_for =
            matches!(&*default_reconnect, "yes" | "queueManager").then_some(RECONNECT_FOR);
        let label = Some(security.certificate_label.clone()).filter(|label| !label.is_empty());
        options.needs_certificate = label.is_some();
        let lengths = channels.iter().map(|it| it.general.maximum_message_length);
        let data_bytes_max = lengths.filter(|bytes| *bytes != 0).min().unwrap_or(0);
        Ok(Self { options, certificate_label: label, default_reconnect, data_bytes_max })
    }
}

/// As in MQ, those with no weight come first, in the file's order, and the rest are drawn by their
/// weights: once for the process or, if their affinity is `none`, for each connection.
fn order_by_weight(channels: &mut [Channel]) {
    static FOR_PROCESS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let for_connection = RandomState::new();
    channels.sort_by_cached_key(|channel| {
        let Channel { name, client_connection, connection_management: it, .. } = channel;
        let random = if it.affinity == "none" { &for_connection } else { &FOR_PROCESS };
        // The least of as many draws as its weight wins in proportion to that weight.
        let draws = (0..it.client_weight).map(|draw| (name, &client_connection.connection, draw));
        draws.map(|draw| random.hash_one(draw)).min()
    });
}

/// At least one, in the file's order.
fn chosen<T>(mut all: Vec<T>, name: fn(&T) -> &str, wanted: &str) -> Result<Vec<T>, Error> {
    let has_one_name = all.windows(2).all(|two| name(&two[0]) == name(&two[1]));
    all.retain(|entry| name(entry) == wanted || (wanted.is_empty() && has_one_name));
    if all.is_empty() { Err(Error::NotInTable(wanted.into())) } else { Ok(all) }
}

/// MQ's own tools write exits with empty names.
fn names_anything(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::String(text) => !text.trim().is_empty(),
        serde_json::Value::Array(items) => items.iter().any(names_anything),
        serde_json::Value::Object(fields) => fields.values().any(names_anything),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, name: &str) -> String {
        let with_channel = |options: &Options, url: &Url| {
            format!("{url}/{} ", options.settings(url).channel.unwrap_or_default())
        };
        match Table::parse(text, name) {
            Ok(Table { options, .. }) => {
                let urls: String =
                    options.urls.iter().map(|it| with_channel(&options, it)).collect();
                urls + &options.queue_manager.unwrap_or_default()
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn lines_give_each_queue_manager_its_addresses() {
        let text = "# sites\r\nA\tamqp://one:1, amqp://two:2\r\n\r\nB amqps://b\nA amqp://dr:3";
        assert_eq!(shown(text, "A"), "amqp://one:1/ amqp://two:2/ amqp://dr:3/ A");
        assert_eq!(shown(text, "*B"), "amqps://b:5671/ ");
        assert_eq!(shown("amqp://one:1, amqp://two:2", ""), "amqp://one:1/ amqp://two:2/ ");
        assert_eq!(shown("A amqp://one:1", ""), "amqp://one:1/ ");
        assert!(shown(text, "").contains("must be named") && shown(text, "C").contains("\"C\""));
        assert!(shown("\nA file:other", "A").starts_with("line 2: the scheme"));
    }

    fn channel(name: &str, host: &str, more: &str) -> String {
        let connection = format!(r#""connection": [{{"host": "{host}", "port": 1414}}]"#);
        let client = format!(r#""clientConnection": {{{connection}, "queueManager": "Q"}}"#);
        format!(r#"{{"name": "{name}", "type": "clientConnection", {client}{more}}}"#)
    }

    fn managed(fields: &str) -> String {
        format!(r#", "connectionManagement": {{{fields}}}"#)
    }

    fn ccdt(channels: &[String]) -> String {
        format!(r#"{{"channel": [{}]}}"#, channels.join(","))
    }

    #[test]
    fn channels_come_first_as_often_as_their_weights_say() {
        let times_first = |affinity: &str| {
            let weighed = |name, weight| {
                let fields = format!(r#""clientWeight": {weight}, "affinity": "{affinity}""#);
                channel(name, name, &managed(&fields))
            };
            let text = ccdt(&[weighed("light", 1), weighed("heavy", 3), weighed("always", 0)]);
            let start = "amqp://always:1414/always amqp://heavy";
            (0..1000).filter(|_| shown(&text, "Q").starts_with(start)).count()
        };
        assert!((650..850).contains(&times_first("none")));
        assert!([0, 1000].contains(&times_first("preferred")));
    }

    #[test]
    fn a_channel_that_names_a_certificate_does_not_connect_without_one() {
        let tls = r#", "transmissionSecurity": {"cipherSpecification": "ANY", "certificateLabel": "app"}"#;
        let table = Table::parse(&ccdt(&[channel("C", "127.0.0.1", tls)]), "Q").unwrap();
        let error = crate::Connection::connect(&table.options).err().unwrap();
        assert!(error.to_string().contains("certificateLabel"), "{error}");
    }

    #[test]
    fn a_ccdt_gives_addresses_channels_and_tls_and_is_refused_for_what_would_be_ignored() {
        let no_exit = r#", "exits": {"security": {"name": ""}, "send": [{"name": ""}]}"#;
        let two = ccdt(&[channel("ONE", "one", no_exit), channel("TWO", "::1", "")]);
        assert_eq!(shown(&two, "Q"), "amqp://one:1414/ONE amqp://[::1]:1414/TWO Q");
        let tls = r#", "transmissionSecurity": {"cipherSpecification": "ANY_TLS13"}"#;
        assert_eq!(shown(&ccdt(&[channel("C", "one", tls)]), ""), "amqps://one:1414/C ");
        for (channels, cause) in [
            (vec![channel("C", "one", tls), channel("D", "two", "")], "\"D\" differs"),
            (vec![channel("C", "one", r#", "exits": {"send": [{"name": "x"}]}"#)], "exits"),
            (
                vec![channel("C", "one", &managed(r#""localAddress": [{"host": "h"}]"#))],
                "localAddress",
            ),
            (
                vec![channel("C", "one", &managed(r#""defaultReconnect": "YES""#))],
                "defaultReconnect",
            ),
            (vec![channel("C", "a@b", "")], "the host"),
            (vec![channel("C", "one", &tls.replace("Specification", "Spec"))], "cipherSpec`"),
            (vec!["7".into()], "not a JSON CCDT"),
        ] {
            assert!(shown(&ccdt(&channels), "Q").contains(cause), "{cause}");
        }
    }
}
