//! TLS as the core sees it: something that turns bytes into other bytes.
//!
//! The machine supplies it, because it needs C code and real entropy. A simulated machine has
//! neither, and goes without.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use crate::NetError;

/// The names under which a machine is given what it needs for TLS.
pub mod tls_file {
    pub const CERTIFICATE: &str = "tls-cert";
    pub const KEY: &str = "tls-key";
    pub const CLIENT_CA: &str = "tls-client-ca";
    /// Who vouches for the servers that we connect to. Without it, [`CLIENT_CA`] does.
    pub const TRUST: &str = "tls-trust";
    /// If it is there, clients may also connect without TLS.
    pub const OPTIONAL: &str = "tls-optional";
    /// With any of these there can be handshakes, and they take secret random numbers.
    pub const NEEDING_ENTROPY: [&str; 2] = [KEY, TRUST];
}

/// A server's certificate and key, and whom it trusts to vouch for clients.
pub trait TlsAcceptor {
    /// The session judges certificates by `wall_ms`.
    fn accept(&self, wall_ms: u64) -> Result<Box<dyn TlsSession>, NetError>;
}

/// Whom a client trusts to vouch for servers, and the certificate that it shows if asked.
pub trait TlsConnector {
    /// The server's certificate must name `host`, and be valid at `wall_ms`.
    fn connect(&self, host: &str, wall_ms: u64) -> Result<Box<dyn TlsSession>, NetError>;
}

/// One end of one connection. After an error only `outgoing`, which may say why, is of any use.
pub trait TlsSession {
    /// Takes the whole records from `incoming`, and adds their data to `plain` and any answers to
    /// `outgoing`. Gives [`NetError::Closed`] once the peer has said that no more will come.
    fn decrypt(&mut self, buffers: &mut TlsBuffers) -> Result<(), NetError>;

    /// Adds all of `data` to `outgoing`. The handshake must be over.
    fn encrypt(&mut self, data: &[u8], buffers: &mut TlsBuffers) -> Result<(), NetError>;

    /// Adds to `outgoing` the notice that no more will come.
    fn close(&mut self, buffers: &mut TlsBuffers);

    /// `None` until the handshake is over.
    fn facts(&self) -> Option<TlsFacts>;
}

#[derive(Default)]
pub struct TlsBuffers {
    pub incoming: Vec<u8>,
    pub plain: Vec<u8>,
    pub outgoing: Vec<u8>,
}

/// What a handshake has settled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFacts {
    pub is_version_1_3: bool,
    /// As IANA names it.
    pub cipher: String,
    /// Of the peer's certificate, if it showed one, which has then been verified. Each part is a
    /// type such as `CN` and a value, the most significant last.
    pub subject: Option<Vec<(String, String)>>,
}
