//! Chooses which of a broker's listeners becomes Highbar's one.

use super::node::Node;
use super::plan::Plan;

pub const ONLY_AMQP: &str = "Highbar speaks only AMQP 1.0; JMS programs can change to Qpid JMS";
const ONE_LISTENER: &str = "There is one listener; with --tls-optional it is both plain and TLS";
const OFF_LOOPBACK: &str =
    ", once a user is defined; passwords need TLS there, or --allow-plaintext-passwords";
const TLS: &str = "--tls-cert and --tls-key, with the key store converted to PEM";

pub struct Listener<'a> {
    /// What is judged if another is chosen.
    pub element: &'a Node,
    /// Its children are the URL's parameters.
    pub url: &'a Node,
    pub has_amqp: bool,
    pub has_others: bool,
}

pub fn choose(listeners: &[Listener<'_>], plan: &mut Plan) -> anyhow::Result<()> {
    let chosen = listeners.iter().filter(|it| it.has_amqp).min_by_key(|it| it.has_others);
    for listener in listeners {
        match chosen {
            Some(chosen) if std::ptr::eq(chosen, listener) => map(listener, plan)?,
            _ if listener.has_amqp && !listener.has_others => {
                listener.element.unsupported(ONE_LISTENER);
            }
            _ => listener.element.unsupported(ONLY_AMQP),
        }
    }
    Ok(())
}

fn map(Listener { url, has_others, .. }: &Listener<'_>, plan: &mut Plan) -> anyhow::Result<()> {
    let (scheme, address) = url.value.split_once("://").unwrap_or(("", &url.value));
    let address = address.rsplit('@').next().unwrap_or(address).trim_end_matches('/');
    let is_local = ["127.", "localhost:", "[::1]"].iter().any(|it| address.starts_with(it));
    let condition = if is_local { "" } else { OFF_LOOPBACK };
    let tls = if scheme.contains("ssl") { format!("; {TLS}") } else { String::new() };
    url.mapped(format!("--listen {address}{condition}{tls}"));
    for parameter in &url.children {
        match &*parameter.name {
            "protocols" if *has_others => parameter.unsupported(ONLY_AMQP),
            "protocols" => parameter.not_needed("Highbar speaks AMQP 1.0"),
            "sslEnabled" if !parameter.flag()? => parameter.usual(),
            "sslEnabled" | "keyStorePath" => parameter.mapped(TLS),
            "trustStorePath" => {
                parameter.mapped("--tls-client-ca, with the store converted to PEM")
            }
            "connectionsAllowed" | "maximumConnections" => match parameter.number()? {
                Some(count) => plan.limit_connections(parameter, count),
                None => parameter.usual(),
            },
            _ => {}
        }
    }
    Ok(())
}
