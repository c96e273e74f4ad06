//! The HA and DR options of `run` and `ipl`.

mod policy;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use highbar_hal::Endpoint;
use highbar_kernel::replica::{self, DrOptions, HaOptions, Peering};

use crate::address::resolve;
use crate::small_file::read_file;
pub use policy::Policy;

pub const LINKS_MAX: usize = 2;
/// Both halves of the other site, each on both of its links.
const DR_PEERS_MAX: usize = 2 * LINKS_MAX;
const SECRET_BYTES_MAX: usize = 4096;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "High availability and disaster recovery")]
pub struct ReplicationOptions {
    /// Be one half of an HA pair, and listen here for the other; twice for two heartbeat links
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve)]
    ha_listen: Vec<SocketAddr>,

    /// The other half's --ha-listen; twice for two heartbeat links
    #[arg(long, value_name = "HOST:PORT")]
    ha_peer: Vec<Endpoint>,

    /// A secret that both halves have, such as the output of: openssl rand -hex 32
    #[arg(long, value_name = "FILE")]
    ha_secret_file: Option<PathBuf>,

    #[command(flatten)]
    policy: Policy,

    /// Be the active half whenever this one is able
    #[arg(long)]
    ha_preferred: bool,

    /// Where the other half tells its clients to find this one, if not at --listen
    #[arg(long, value_name = "HOST:PORT")]
    ha_advertise: Option<Endpoint>,

    /// Take part in disaster recovery, and listen here for the other site
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve)]
    dr_listen: Vec<SocketAddr>,

    /// The other site's --dr-listen; for an HA pair, both, with a comma between
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    dr_peer: Vec<Endpoint>,

    /// A secret that both sites have
    #[arg(long, value_name = "FILE")]
    dr_secret_file: Option<PathBuf>,

    /// Begin as the DR secondary; once the volume has a role, it keeps that
    #[arg(long)]
    dr_secondary: bool,

    #[command(flatten)]
    end: EndOfHeading,
}

/// Without it, clap would list every later option under this file's heading.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = None)]
struct EndOfHeading {}

impl ReplicationOptions {
    pub fn read(&self) -> Result<replica::Options> {
        let options = replica::Options { ha: self.ha()?, dr: self.dr()? };
        let own = [&self.ha_listen[..], &self.dr_listen].concat();
        for (index, address) in own.iter().enumerate() {
            ensure!(!own[..index].contains(address), "{address} is given for two links");
            let is_peer = [&self.ha_peer, &self.dr_peer].map(|it| it.contains(&(*address).into()));
            ensure!(is_peer == [false; 2], "{address} is given both to listen on and as a peer");
        }
        Ok(options)
    }

    fn ha(&self) -> Result<Option<HaOptions>> {
        let has_more =
            self.ha_preferred || self.ha_advertise.is_some() || self.policy != Policy::default();
        let secret_file = self.ha_secret_file.as_deref();
        let Some(peering) = peering("ha", &self.ha_listen, &self.ha_peer, secret_file, has_more)?
        else {
            return Ok(None);
        };
        ensure!(peering.peers.len() <= LINKS_MAX, "--ha-peer may be given at most twice");
        let (mode, witnesses) = self.policy.read()?;
        Ok(Some(HaOptions {
            peering,
            mode,
            is_preferred: self.ha_preferred,
            witnesses,
            detection_ms: self.policy.detection_ms(),
            advertised: self.ha_advertise.clone(),
        }))
    }

    fn dr(&self) -> Result<Option<DrOptions>> {
        ensure!(self.dr_peer.len() <= DR_PEERS_MAX, "--dr-peer takes at most {DR_PEERS_MAX}");
        let (secret_file, starts_as_secondary) =
            (self.dr_secret_file.as_deref(), self.dr_secondary);
        let peering =
            peering("dr", &self.dr_listen, &self.dr_peer, secret_file, starts_as_secondary)?;
        Ok(peering.map(|peering| DrOptions { peering, starts_as_secondary }))
    }
}

/// `None` if no option of the kind is given. `has_more` is whether one that needs these is.
fn peering(
    kind: &str,
    listen: &[SocketAddr],
    peers: &[Endpoint],
    secret_file: Option<&Path>,
    has_more: bool,
) -> Result<Option<Peering>> {
    let lacks = [listen.is_empty(), peers.is_empty(), secret_file.is_none()];
    if lacks == [true; 3] && !has_more {
        return Ok(None);
    }
    let options = ["listen", "peer", "secret-file"].map(|name| format!("--{kind}-{name}"));
    let missing = options.iter().zip(lacks).filter_map(|(name, lacks)| lacks.then_some(&**name));
    let missing = missing.collect::<Vec<_>>().join(" and ");
    let secret_file = secret_file.filter(|_| missing.is_empty());
    let secret_file =
        secret_file.with_context(|| format!("the --{kind} options need {missing}"))?;
    ensure!(listen.len() <= LINKS_MAX, "--{kind}-listen may be given at most twice");
    let has_ports = listen.iter().all(|address| address.port() != 0);
    ensure!(has_ports, "--{kind}-listen needs a port other than 0, for the other side to name");
    let secret = read_secret(&options[2], secret_file)?;
    Ok(Some(Peering { listen: listen.into(), peers: peers.into(), secret }))
}

/// How an editor or `echo` saved a secret is no part of it. A file of random bytes is a secret too.
pub fn read_secret(option: &str, path: &Path) -> Result<Vec<u8>> {
    let bytes = read_file(option, path)?;
    let bytes = highbar_text::decode(&bytes).map_or(bytes, String::into_bytes);
    let secret = bytes.trim_ascii();
    ensure!(!secret.is_empty(), "the {option} file {path:?} is empty");
    ensure!(
        secret.len() <= SECRET_BYTES_MAX,
        "the {option} file {path:?} is longer than {SECRET_BYTES_MAX} bytes"
    );
    Ok(secret.into())
}
