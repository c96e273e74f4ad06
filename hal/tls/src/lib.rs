//! The HAL's TLS, by rustls's unbuffered API and ring. It is the same on Linux and on bare metal.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod session;
mod subject;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;

use highbar_hal::{NetError, TlsAcceptor, TlsConnector, TlsSession, tls_file};
use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, UnbufferedServerConnection, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, Error, InconsistentKeys, RootCertStore, ServerConfig};

use session::{Session, failure};

/// What a machine can do with the files that it was given.
pub struct Tls {
    /// If it has a certificate and its key.
    pub acceptor: Option<Rc<dyn TlsAcceptor>>,
    /// If it trusts an authority.
    pub connector: Option<Rc<dyn TlsConnector>>,
}

impl Tls {
    /// No error repeats any of the files' text.
    pub fn of(files: &BTreeMap<String, Vec<u8>>) -> Result<Self, String> {
        #[allow(deprecated, reason = "the providers with post-quantum key exchange need std")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let file = |name| files.get(name).map(Vec::as_slice);
        let chain = file(tls_file::CERTIFICATE).unwrap_or_default();
        let own = file(tls_file::KEY).map(|key| identity(chain, key, &provider)).transpose()?;
        let authorities = |name, title| file(name).map(|pem| roots(pem, title)).transpose();
        let of_clients = authorities(tls_file::CLIENT_CA, "the client CA file")?;
        let of_servers = authorities(tls_file::TRUST, "the TLS trust file")?.or(of_clients.clone());

        let acceptor = own.clone().map(|own| acceptor(own, of_clients, provider.clone()));
        let connector = of_servers.map(|roots| connector(own, roots, provider));
        Ok(Self { acceptor: acceptor.transpose()?, connector: connector.transpose()? })
    }
}

/// rustls wants a clock that threads can share, and a machine's is not one.
#[derive(Debug, Default)]
struct LastKnownTime {
    wall_ms: AtomicU64,
}

impl TimeProvider for LastKnownTime {
    fn current_time(&self) -> Option<UnixTime> {
        let since_1970 = Duration::from_millis(self.wall_ms.load(Ordering::Relaxed));
        Some(UnixTime::since_unix_epoch(since_1970))
    }
}

/// A client's or a server's configuration, and the clock that it reads.
struct Clocked<Config> {
    config: Arc<Config>,
    clock: Arc<LastKnownTime>,
}

impl<Config> Clocked<Config> {
    fn at(&self, wall_ms: u64) -> Arc<Config> {
        self.clock.wall_ms.store(wall_ms, Ordering::Relaxed);
        self.config.clone()
    }
}

impl TlsAcceptor for Clocked<ServerConfig> {
    fn accept(&self, wall_ms: u64) -> Result<Box<dyn TlsSession>, NetError> {
        let connection = UnbufferedServerConnection::new(self.at(wall_ms));
        Ok(Box::new(Session::new(connection.map_err(failure)?)))
    }
}

impl TlsConnector for Clocked<ClientConfig> {
    fn connect(&self, host: &str, wall_ms: u64) -> Result<Box<dyn TlsSession>, NetError> {
        let name = ServerName::try_from(host.to_string())
            .map_err(|_| failure(format_args!("no certificate can name {host:?}")))?;
        let connection = UnbufferedClientConnection::new(self.at(wall_ms), name);
        Ok(Box::new(Session::new(connection.map_err(failure)?)))
    }
}

/// With `roots`, clients are asked for a certificate, and one that is shown must be good.
fn acceptor(
    own: Arc<SingleCertAndKey>,
    roots: Option<Arc<RootCertStore>>,
    provider: Arc<CryptoProvider>,
) -> Result<Rc<dyn TlsAcceptor>, String> {
    let verifier = match roots {
        Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, provider.clone())
            .allow_unauthenticated()
            .build()
            .map_err(|error| error.to_string())?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let clock = Arc::<LastKnownTime>::default();
    let mut config = ServerConfig::builder_with_details(provider, clock.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(own);
    // Connections last long, and without resumption each one's certificate is checked.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Rc::new(Clocked { config: Arc::new(config), clock }))
}

fn connector(
    own: Option<Arc<SingleCertAndKey>>,
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
) -> Result<Rc<dyn TlsConnector>, String> {
    let clock = Arc::<LastKnownTime>::default();
    let builder = ClientConfig::builder_with_details(provider, clock.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots);
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(own),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(Rc::new(Clocked { config: Arc::new(config), clock }))
}

fn identity(
    chain: &[u8],
    key: &[u8],
    provider: &CryptoProvider,
) -> Result<Arc<SingleCertAndKey>, String> {
    let chain = certificates(chain, "the TLS certificate file")?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| "the TLS key file holds no unencrypted private key in PEM form")?;
    match CertifiedKey::from_der(chain, key, provider) {
        Ok(certified) => Ok(Arc::new(certified.into())),
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err("the TLS key does not belong to the first certificate".into())
        }
        Err(other) => Err(format!("the TLS certificate and key cannot be used: {other}")),
    }
}

fn certificates(pem: &[u8], file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{file} holds no certificate in PEM form, or a damaged one"))
}

fn roots(pem: &[u8], file: &str) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, file)? {
        roots.add(certificate).map_err(|error| format!("{file} cannot be used: {error}"))?;
    }
    Ok(Arc::new(roots))
}
