//! `amqp[s]://[USER:PASSWORD@]HOST[:PORT]`. Neither errors nor displays repeat the password.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::Error;

const DEFAULT_PORT: u16 = 5672;
const DEFAULT_TLS_PORT: u16 = 5671;
const BAD_PORT: Error = Error::Url("the port is not a number from 1 to 65535");

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub credentials: Option<Credentials>,
    pub host: String,
    pub port: u16,
    pub uses_tls: bool,
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (rest, uses_tls) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("amqp") => (rest, false),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("amqps") => (rest, true),
            _ => return Err(Error::Url("the scheme is not amqp or amqps")),
        };
        let (credentials, address) = match rest.rsplit_once('@') {
            Some((credentials, address)) => (Some(parse_credentials(credentials)?), address),
            None => (None, rest),
        };
        let address = address.strip_suffix('/').unwrap_or(address);
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| BAD_PORT)?)),
            None => (address, None),
        };
        Ok(Self { credentials, ..Self::of(parse_host(host)?, port, uses_tls)? })
    }
}

impl Url {
    /// An IPv6 `host` has no brackets.
    pub fn of(host: &str, port: Option<u16>, uses_tls: bool) -> Result<Self, Error> {
        let host = if host.parse::<Ipv6Addr>().is_ok() { host } else { parse_host(host)? };
        match port.unwrap_or(if uses_tls { DEFAULT_TLS_PORT } else { DEFAULT_PORT }) {
            0 => Err(BAD_PORT),
            port => Ok(Self { credentials: None, host: host.into(), port, uses_tls }),
        }
    }
}

fn parse_host(text: &str) -> Result<&str, Error> {
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => Ok(inner),
        None if !text.is_empty() && text.bytes().all(is_name) => Ok(text),
        _ => Err(Error::Url("the host is not a name or an IP address")),
    }
}

fn parse_credentials(text: &str) -> Result<Credentials, Error> {
    let decode = |part| match percent_decode_str(part).decode_utf8() {
        // SASL PLAIN separates its fields with NUL.
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(Error::Url("the user or password is not text")),
    };
    match text.split_once(':') {
        Some(("", _)) => Err(Error::Url("the user is empty")),
        Some((user, password)) => {
            Ok(Credentials { user: decode(user)?, password: decode(password)? })
        }
        None => Err(Error::Url("the user has no password")),
    }
}

impl From<SocketAddr> for Url {
    fn from(address: SocketAddr) -> Self {
        let (host, port) = (address.ip().to_string(), address.port());
        Self { credentials: None, host, port, uses_tls: false }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.uses_tls { "amqps" } else { "amqp" };
        match self.host.contains(':') {
            true => write!(f, "{scheme}://[{}]:{}", self.host, self.port),
            false => write!(f, "{scheme}://{}:{}", self.host, self.port),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_host_port_and_credentials() {
        let url: Url = "amqp://ann:p%40ss:w@rd@[::1]:5673/".parse().unwrap();
        let credentials = Credentials { user: "ann".into(), password: "p@ss:w@rd".into() };
        assert_eq!(
            url,
            Url { credentials: Some(credentials), host: "::1".into(), port: 5673, uses_tls: false }
        );
        assert_eq!(url.to_string(), "amqp://[::1]:5673");
        assert!(!format!("{url:?}").contains("p@ss"));
        assert_eq!("AMQP://mq-1".parse::<Url>().unwrap().to_string(), "amqp://mq-1:5672");
    }

    #[test]
    fn a_bad_url_is_refused_with_the_cause() {
        for (text, cause) in [
            ("localhost:5672", "scheme"),
            ("amqp://", "host"),
            ("amqp://localhost/ORDERS", "host"),
            ("amqp://::1", "host"),
            ("amqp://localhost:65536", "port"),
            ("amqp://ann@localhost", "no password"),
            ("amqp://ann:%00@localhost", "not text"),
        ] {
            assert!(text.parse::<Url>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
