//! Whom an `amqps` connection trusts, and the certificate that it shows.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::Error;

/// MQ's CipherSpecs that rustls has, with their IANA numbers.
const TLS_13: &[(&str, u16)] = &[
    ("TLS_AES_128_GCM_SHA256", 0x1301),
    ("TLS_AES_256_GCM_SHA384", 0x1302),
    ("TLS_CHACHA20_POLY1305_SHA256", 0x1303),
];
const TLS_12: &[(&str, u16)] = &[
    ("ECDHE_ECDSA_AES_128_GCM_SHA256", 0xC02B),
    ("ECDHE_ECDSA_AES_256_GCM_SHA384", 0xC02C),
    ("ECDHE_RSA_AES_128_GCM_SHA256", 0xC02F),
    ("ECDHE_RSA_AES_256_GCM_SHA384", 0xC030),
];

/// What [`crate::Options::cipher_suites`] is for one of MQ's CipherSpecs.
pub fn cipher_suites(cipher_spec: &str) -> Result<Vec<u16>, Error> {
    let numbers = |suites: &[(&str, u16)]| suites.iter().map(|(_, number)| *number).collect();
    match cipher_spec {
        "" | "ANY" | "ANY_TLS12_OR_HIGHER" => Ok(Vec::new()),
        "ANY_TLS12" => Ok(numbers(TLS_12)),
        "ANY_TLS13" | "ANY_TLS13_OR_HIGHER" => Ok(numbers(TLS_13)),
        _ => match TLS_13.iter().chain(TLS_12).find(|(name, _)| *name == cipher_spec) {
            Some((_, number)) => Ok(vec![*number]),
            None => Err(Error::Settings(format!("CipherSpec {cipher_spec:?} is not offered"))),
        },
    }
}

/// The files are PEM, and are read at each connection, so a renewed certificate is picked up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate, then any intermediate ones.
    pub certificate_file: Option<PathBuf>,
    /// Its private key, if that is not in `certificate_file`.
    pub key_file: Option<PathBuf>,
    /// The name that the server's certificate must have, if not the URL's host.
    pub server_name: Option<String>,
}

impl Tls {
    pub(crate) fn session(&self, host: &str, suites: &[u16]) -> Result<ClientConnection, Error> {
        let name = self.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| Error::Settings(format!("{name:?} is not a TLS server name")))?;
        #[allow(deprecated, reason = "ring builds wherever Highbar runs, and the server uses it")]
        let mut provider = rustls::crypto::ring::default_provider();
        provider
            .cipher_suites
            .retain(|it| suites.is_empty() || suites.contains(&it.suite().into()));
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .with_root_certificates(self.roots()?);
        let config = match (&self.certificate_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(key)) => return Err(unusable(key, "a key needs its certificate")),
            (Some(file), key_file) => {
                let (chain, key_file) = (certificates(file)?, key_file.as_ref().unwrap_or(file));
                let key = PrivateKeyDer::from_pem_slice(read_pem(key_file)?.as_bytes())
                    .map_err(|_| unreadable(key_file, "unencrypted private key"))?;
                builder.with_client_auth_cert(chain, key).map_err(|error| unusable(file, error))?
            }
        };
        ClientConnection::new(Arc::new(config), name).map_err(failed)
    }

    fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        match &self.ca_file {
            Some(file) => certificates(file)?
                .into_iter()
                .try_for_each(|root| roots.add(root).map_err(|error| unusable(file, error)))?,
            None => {
                _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            }
        }
        if roots.is_empty() {
            let cause = "this system trusts no certificate authority: name a CA file";
            return Err(Error::Settings(cause.into()));
        }
        Ok(roots)
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read_pem(file)?.as_bytes()).collect();
    found.ok().filter(|all| !all.is_empty()).ok_or_else(|| unreadable(file, "certificate"))
}

fn read_pem(file: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(file).map_err(|error| unusable(file, error))?;
    Ok(highbar_text::decode_pem(&bytes))
}

/// The parser's own errors may quote a line of the file, which may be a key.
fn unreadable(file: &Path, wanted: &str) -> Error {
    unusable(file, format_args!("it holds no well-formed PEM {wanted}"))
}

fn unusable(file: &Path, cause: impl Display) -> Error {
    Error::Settings(format!("cannot use {file:?}: {cause}"))
}

pub(crate) fn failed(error: rustls::Error) -> Error {
    Error::Tls(error.to_string())
}
