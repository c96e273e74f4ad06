//! From MQCONNX's structures and the environment to a connection.

use std::time::Duration;

use highbar_client::amqp::mq::DATA_BYTES_MAX;
use highbar_client::{
    Client, Credentials, Error, Options, RECONNECT_FOR, Table, Url, cipher_suites,
};

use crate::connection::Connection;
use crate::constants::*;
use crate::environment::variable;
use crate::failure::{Failure, OrFail, Result, check_options, failed, reason_of, require};
use crate::structures::{MQCD, MQSCO};
use crate::{field, tls};

const DEFAULT_TABLE: &str = "AMQCLCHL.TAB";
const RECONNECTS: i32 = MQCNO_RECONNECT | MQCNO_RECONNECT_Q_MGR;
/// They choose how MQ carries the calls, or what an administrator may let it record.
const WITHOUT_EFFECT: [i32; 7] = [
    MQCNO_FASTPATH_BINDING | MQCNO_SHARED_BINDING | MQCNO_ISOLATED_BINDING,
    MQCNO_LOCAL_BINDING | MQCNO_CLIENT_BINDING,
    MQCNO_NO_CONV_SHARING | MQCNO_ALL_CONVS_SHARE,
    MQCNO_ACCOUNTING_MQI_ENABLED | MQCNO_ACCOUNTING_MQI_DISABLED,
    MQCNO_ACCOUNTING_Q_ENABLED | MQCNO_ACCOUNTING_Q_DISABLED,
    MQCNO_ACTIVITY_TRACE_ENABLED | MQCNO_ACTIVITY_TRACE_DISABLED,
    MQCNO_USE_CD_SELECTION,
];

/// What the program gave.
#[derive(Default)]
pub struct Request {
    pub queue_manager: String,
    /// MQCNO's options.
    pub flags: i32,
    pub application: String,
    pub cd: Option<MQCD>,
    pub sco: Option<MQSCO>,
    pub credentials: Option<Credentials>,
    /// MQCNO's CCDTUrl.
    pub table: Option<String>,
}

pub struct Plan {
    pub options: Options,
    /// MQCNO's options.
    pub flags: i32,
    data_bytes_max: usize,
    /// The reason to give if no address answers.
    if_unreachable: i32,
}

impl Request {
    pub fn plan(self) -> Result<Plan> {
        let table = self.table()?;
        let flags = self.flags(table.as_ref())?;
        let data_bytes_max = self.data_bytes_max(table.as_ref())?;
        let (label, (mut options, if_unreachable)) = match table {
            Some(table) => (table.certificate_label, (table.options, MQRC_HOST_NOT_AVAILABLE)),
            None => (self.cd.map(|cd| field::text(&cd.CertificateLabel)), self.addresses()?),
        };
        if options.urls.iter().any(|url| url.uses_tls) {
            options.tls = tls::files(self.sco.as_ref(), label)?;
        }
        if self.credentials.is_some() {
            options.urls.iter_mut().for_each(|url| url.credentials = None);
        }
        options.credentials = self.credentials.or(options.credentials);
        let is_any = self.queue_manager.is_empty() || self.queue_manager.starts_with('*');
        options.queue_manager = (!is_any).then_some(self.queue_manager).or(options.queue_manager);
        let application = Some(self.application).filter(|name| !name.is_empty());
        options.application = application.or(variable("MQAPPLNAME")).unwrap_or(options.application);
        options.keeps_queue_manager = flags & MQCNO_RECONNECT_Q_MGR != 0;
        options.reconnect_for = (flags & RECONNECTS != 0).then(reconnect_for).transpose()?;
        let options = options.with_environment().map_err(bad_environment)?;
        Ok(Plan { options, flags, data_bytes_max, if_unreachable })
    }

    fn data_bytes_max(&self, table: Option<&Table>) -> Result<usize> {
        let by_channel = self.cd.map(|cd| usize::try_from(cd.MaxMsgLength)).transpose();
        let by_channel =
            by_channel.map_err(|_| failed(MQRC_CD_ERROR, "MaxMsgLength is negative"))?;
        let stated = by_channel.or(table.map(|table| table.data_bytes_max));
        // As in MQ, zero leaves it to the queue manager.
        Ok(stated.filter(|bytes| *bytes != 0).unwrap_or(usize::MAX).min(DATA_BYTES_MAX as usize))
    }

    fn flags(&self, table: Option<&Table>) -> Result<i32> {
        let sharing =
            MQCNO_HANDLE_SHARE_NONE | MQCNO_HANDLE_SHARE_BLOCK | MQCNO_HANDLE_SHARE_NO_BLOCK;
        let reconnection = RECONNECTS | MQCNO_RECONNECT_DISABLED;
        let flags = self.flags;
        check_options(flags, 0, &[&WITHOUT_EFFECT[..], &[sharing, reconnection]].concat())?;
        let by_table = match table.map(|table| &*table.default_reconnect) {
            Some("yes") => MQRCN_YES,
            Some("queueManager") => MQRCN_Q_MGR,
            Some("disabled") => MQRCN_DISABLED,
            _ => MQRCN_NO,
        };
        Ok(match self.cd.map_or(by_table, |cd| cd.DefReconnect) {
            MQRCN_DISABLED => flags & !RECONNECTS,
            MQRCN_YES if flags & reconnection == 0 => flags | MQCNO_RECONNECT,
            MQRCN_Q_MGR if flags & reconnection == 0 => flags | MQCNO_RECONNECT_Q_MGR,
            _ => flags,
        })
    }

    /// `None` if none is named, or if something that comes first says where to connect.
    fn table(&self) -> Result<Option<Table>> {
        let in_folder = || match (variable("MQCHLLIB"), variable("MQCHLTAB")) {
            (None, file) => file,
            (Some(folder), file) => {
                Some(format!("{folder}/{}", file.as_deref().unwrap_or(DEFAULT_TABLE)))
            }
        };
        let has_address = variable("HIGHBAR_URL").or(variable("MQSERVER")).is_some();
        let named = variable("MQCCDTURL").or_else(in_folder).filter(|_| !has_address);
        let location = self.table.clone().or(named).filter(|_| self.cd.is_none());
        let table = location.map(|location| Table::read(&location, &self.queue_manager));
        table.transpose().map_err(|error| match error {
            Error::NotInTable(_) => failed(MQRC_Q_MGR_NAME_ERROR, error),
            _ => failed(MQRC_CCDT_URL_ERROR, error),
        })
    }

    fn addresses(&self) -> Result<(Options, i32)> {
        if let Some(cd) = &self.cd {
            return Ok((channel_definition(cd)?, MQRC_HOST_NOT_AVAILABLE));
        }
        let has_url = variable("HIGHBAR_URL").is_some();
        if let Some(server) = variable("MQSERVER").filter(|_| !has_url) {
            let options = match server.splitn(3, '/').collect::<Vec<_>>()[..] {
                [name, transport, addresses] if transport.eq_ignore_ascii_case("TCP") => {
                    channel(name, addresses, false)
                }
                _ => None,
            };
            let options =
                options.or_fail(MQRC_Q_MGR_NAME_ERROR, "MQSERVER is not CHANNEL/TCP/HOST(PORT)")?;
            return Ok((options, MQRC_HOST_NOT_AVAILABLE));
        }
        let url = variable("HIGHBAR_URL").unwrap_or(highbar_client::DEFAULT_URL.into());
        Ok((url.parse().map_err(bad_environment)?, MQRC_Q_MGR_NOT_AVAILABLE))
    }
}

fn bad_environment(error: Error) -> Failure {
    failed(MQRC_ENVIRONMENT_ERROR, error)
}

fn reconnect_for() -> Result<Duration> {
    let Some(seconds) = variable("HIGHBAR_RECONNECT_SECONDS") else { return Ok(RECONNECT_FOR) };
    let malformed = |_| failed(MQRC_ENVIRONMENT_ERROR, "HIGHBAR_RECONNECT_SECONDS is not a number");
    seconds.parse().map(Duration::from_secs).map_err(malformed)
}

fn channel_definition(cd: &MQCD) -> Result<Options> {
    require(cd.TransportType == MQXPT_TCP, MQRC_CD_ERROR, "TransportType is not TCP")?;
    let has_exit =
        [cd.SecurityExit, cd.SendExit, cd.ReceiveExit].iter().any(|it| !field::is_blank(it));
    let has_exit = has_exit || cd.SendExitsDefined != 0 || cd.ReceiveExitsDefined != 0;
    require(!has_exit, MQRC_CD_ERROR, "channel exits are not offered")?;
    require(field::is_blank(&cd.LocalAddress), MQRC_CD_ERROR, "LocalAddress is not offered")?;
    require(cd.SSLPeerNameLength == 0, MQRC_SSL_PEER_NAME_ERROR, "SSLPeerName is not offered")?;
    let addresses =
        field::text(if cd.Version == 1 { &cd.ShortConnectionName } else { &cd.ConnectionName });
    let cipher = field::text(&cd.SSLCipherSpec);
    let options = channel(&field::text(&cd.ChannelName), &addresses, !cipher.is_empty());
    let mut options = options.or_fail(MQRC_CD_ERROR, "ConnectionName is not HOST(PORT),...")?;
    options.cipher_suites =
        cipher_suites(&cipher).map_err(|error| failed(MQRC_SSL_INITIALIZATION_ERROR, error))?;
    options.credentials = (!field::is_blank(&cd.Password)).then(|| Credentials {
        user: field::text(&cd.UserIdentifier),
        password: field::text(&cd.Password),
    });
    Ok(options)
}

/// `addresses` is a CONNAME: `HOST(PORT)` or `HOST`, with commas between several.
fn channel(name: &str, addresses: &str, uses_tls: bool) -> Option<Options> {
    let url = |address: &str| {
        let (host, port) = match address.split_once('(') {
            Some((host, port)) => (host, Some(port.trim().strip_suffix(')')?.trim().parse().ok()?)),
            None => (address, None),
        };
        Url::of(host.trim(), port, uses_tls).ok()
    };
    let options = Options::new(addresses.split(',').map(url).collect::<Option<_>>()?);
    Some(Options { channel: (!name.is_empty()).then(|| name.into()), ..options })
}

impl Plan {
    pub fn connect(&self) -> Result<Connection> {
        let client = Client::connect(self.options.clone()).map_err(|error| {
            let reason = match &error {
                Error::Authentication(_) => MQRC_NOT_AUTHORIZED,
                Error::Settings(_) => MQRC_KEY_REPOSITORY_ERROR,
                Error::Tls(_) => MQRC_SSL_INITIALIZATION_ERROR,
                Error::WrongQueueManager(_) => MQRC_Q_MGR_NAME_ERROR,
                Error::Closed(Some(refusal)) if reason_of(refusal) != MQRC_UNEXPECTED_ERROR => {
                    reason_of(refusal)
                }
                Error::Network(_) | Error::TimedOut { .. } => self.if_unreachable,
                _ => MQRC_Q_MGR_NOT_AVAILABLE,
            };
            failed(reason, error)
        })?;
        Ok(Connection::new(client, &self.options, self.data_bytes_max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conname_is_a_list_of_hosts_with_or_without_ports() {
        let urls = channel("C", "one(1414), ::1 ( 5 ) ,two", true).unwrap().urls;
        let shown: Vec<_> = urls.iter().map(Url::to_string).collect();
        assert_eq!(shown, ["amqps://one:1414", "amqps://[::1]:5", "amqps://two:5671"]);
        for bad in ["", "one(", "one(x)", "one(1),", "a:b@one(1)", "one(1)x"] {
            assert!(channel("C", bad, false).is_none(), "{bad}");
        }
    }
}
