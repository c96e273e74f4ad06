//! The TLS options of `run` and `ipl`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use highbar_hal::tls_file;

use crate::small_file::read_file;

#[derive(clap::Args, Debug)]
pub struct TlsOptions {
    /// Serve TLS on --listen, with this PEM certificate and any that vouch for it
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM and not encrypted
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Ask clients for certificates, and accept those issued by the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Trust the authorities in this PEM file when connecting out; by default, --tls-client-ca
    #[arg(long, value_name = "FILE")]
    tls_trust: Option<PathBuf>,

    /// Also accept clients that do not use TLS, on the same port
    #[arg(long, requires = "tls_cert")]
    tls_optional: bool,
}

impl TlsOptions {
    /// By the names in [`tls_file`], which are those of the options.
    pub fn read(&self) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for (name, path) in [
            (tls_file::CERTIFICATE, &self.tls_cert),
            (tls_file::KEY, &self.tls_key),
            (tls_file::CLIENT_CA, &self.tls_client_ca),
            (tls_file::TRUST, &self.tls_trust),
        ] {
            if let Some(path) = path {
                let bytes = read_file(&format!("--{name}"), path)?;
                files.insert(name.into(), highbar_text::decode_pem(&bytes).into());
            }
        }
        files.extend(self.tls_optional.then(|| (tls_file::OPTIONAL.into(), Vec::new())));
        Ok(files)
    }
}
