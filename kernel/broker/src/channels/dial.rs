//! From a CONNAME to an open AMQP connection.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use core::net::IpAddr;

use highbar_amqp::client::protocol::{Event, Settings, SignIn};
use highbar_amqp::extension;
use highbar_hal::{Endpoint, NetError};
use highbar_queues::Reason;
use highbar_runtime::ecb::Duration;

use super::wire::Wire;
use crate::security::rules::Channel;
use crate::security::{check_partner, subject};
use crate::system::System;

const ADDRESSES_MAX: usize = 16;
const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;
/// For each of the TLS handshake, the AMQP open and an attach.
pub const PATIENCE: Duration = Duration::from_secs(15);
const FRAME_BYTES_MAX: u32 = 64 << 10;
const WORDS_BYTES_MAX: usize = 64;

/// Who has answered.
pub struct Partner {
    /// As in a CONNAME.
    pub address: String,
    /// Its container ID, which for a Highbar is the queue manager's name.
    pub name: String,
    pub product: String,
    pub is_highbar: bool,
    pub cipher: String,
    pub subject: String,
}

/// `None` unless it is a list such as `one.example(5673),10.0.0.2`.
pub fn addresses(conname: &str, uses_tls: bool) -> Option<Vec<Endpoint>> {
    let read = |text: &str| {
        let (host, port) = match text.trim().strip_suffix(')') {
            Some(rest) => rest.split_once('(').and_then(|(host, port)| {
                Some((host.trim().trim_matches(['[', ']']), port.trim().parse().ok()?))
            })?,
            None => (text.trim().trim_matches(['[', ']']), if uses_tls { TLS_PORT } else { PORT }),
        };
        Endpoint { host: host.into(), port }.to_string().parse().ok()
    };
    let list: Vec<_> = conname.split(',').map(read).collect::<Option<_>>()?;
    (list.len() <= ADDRESSES_MAX).then_some(list)
}

/// Tries each address in turn, until one answers and `meet` is content with it.
pub async fn first_to_answer<T>(
    system: &System,
    (name, channel): (&str, &Channel),
    mut meet: impl AsyncFnMut(Wire, Partner) -> Result<T, String>,
) -> Result<T, String> {
    let mut causes = Vec::new();
    let list = addresses(&channel.sending.conname, !channel.cipher.is_empty());
    for endpoint in list.ok_or("its CONNAME names no address")? {
        let met = match open(system, name, channel, &endpoint).await {
            Ok((wire, partner)) => meet(wire, partner).await,
            Err(cause) => Err(cause),
        };
        match met {
            Ok(met) => return Ok(met),
            Err(cause) => causes.push(format!("{endpoint}: {cause}")),
        }
    }
    Err(causes.join("; "))
}

/// Connects and signs in, and sends nothing.
pub async fn ping(system: &System, name: &str, channel: &Channel) -> Result<Partner, String> {
    let meet = async |wire: Wire, partner| {
        wire.close().await;
        Ok(partner)
    };
    first_to_answer(system, (name, channel), meet).await
}

pub async fn in_time<T>(
    system: &System,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let late = || Err(format!("no answer in {} s", PATIENCE.as_secs()));
    system.ecbs.within(PATIENCE, work).await.unwrap_or_else(late)
}

async fn open(
    system: &System,
    name: &str,
    channel: &Channel,
    endpoint: &Endpoint,
) -> Result<(Wire, Partner), String> {
    let entrance = system.registry.senders().entrance.get();
    let entrance = entrance.ok_or_else(|| Reason::Quiescing.to_string())?;
    let settings = settings(system, name, channel, endpoint)?;
    let dialled = entrance.dial(&system.ecbs, endpoint, !channel.cipher.is_empty());
    let explained = |error| match error {
        NetError::Closed => "it hung up in the TLS handshake; does it offer TLS?".into(),
        other => other.to_string(),
    };
    let stream = in_time(system, async { dialled.await.map_err(explained) }).await?;
    let tls = stream.tls_facts();
    // Before the password is sent.
    check_partner(channel, tls.as_ref())?;
    let mut wire = Wire::new(&system.ecbs, stream, settings);
    let opened = async {
        while wire.event().await? != Event::Opened {}
        Ok(())
    };
    in_time(system, opened).await?;
    let cut = |text: &str| text[..text.floor_char_boundary(WORDS_BYTES_MAX)].into();
    let subject = tls.as_ref().and_then(|tls| tls.subject.as_deref());
    let partner = Partner {
        address: format!("{}({})", endpoint.host, endpoint.port),
        name: cut(&wire.protocol.peer.container_id),
        product: cut(&wire.protocol.peer.product),
        is_highbar: wire.protocol.peer.capabilities.contains(extension::CHANNELS),
        subject: subject.map(subject::spelt).unwrap_or_default(),
        cipher: tls.map(|tls| tls.cipher).unwrap_or_default(),
    };
    Ok((wire, partner))
}

fn settings(
    system: &System,
    name: &str,
    channel: &Channel,
    endpoint: &Endpoint,
) -> Result<Settings, String> {
    let sending = &channel.sending;
    let sign_in = match (sending.user.as_str(), channel.cipher.as_str()) {
        ("", "") => SignIn::Anonymous,
        ("", _) => SignIn::WithoutPassword,
        (_, "") if sending.has_password() && !may_go_in_the_clear(system, endpoint) => {
            let cause = "a PASSWORD for another machine needs SSLCIPH, unless the queue manager \
                         is started with --allow-plaintext-passwords";
            return Err(cause.into());
        }
        (user, _) => {
            SignIn::Plain { user: user.into(), password: system.security.password(sending)? }
        }
    };
    Ok(Settings {
        container_id: system.qmgr.ctka().qmname.clone(),
        hostname: Some(endpoint.host.clone()),
        sign_in,
        application: name.into(),
        sender: Some(name.into()),
        frame_bytes_max: FRAME_BYTES_MAX,
        idle_time_out_ms: sending.heartbeat_s.saturating_mul(2000),
        ..Settings::default()
    })
}

/// Any other name than `localhost` may come to stand for any address.
fn may_go_in_the_clear(system: &System, Endpoint { host, .. }: &Endpoint) -> bool {
    host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
        || host.eq_ignore_ascii_case("localhost")
        || system.security.allows_plaintext_passwords()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conname_is_a_list_of_hosts_with_their_ports_in_parentheses() {
        let spelt = |conname, uses_tls| {
            let list = addresses(conname, uses_tls)?;
            Some(list.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(
            spelt("a.b(1), ::1(2),[::2],c", false).unwrap(),
            "a.b:1 [::1]:2 [::2]:5672 c:5672"
        );
        assert_eq!(spelt("10.0.0.1", true).unwrap(), "10.0.0.1:5671");
        for bad in ["", "a,", "a(0)", "a(65536)", "a(1", "a)", "a b", "a:1", &["a"; 17].join(",")] {
            assert_eq!(spelt(bad, false), None, "{bad}");
        }
    }
}
