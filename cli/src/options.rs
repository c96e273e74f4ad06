//! The options that `run` and `ipl` share, and the volume that they describe.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use highbar_kernel::ctka::{self, Ctka, Setting};
use highbar_kernel::ipl::IplOptions;
use highbar_kernel::stream::{Entrance, PASSWORD_KEY_FILE, PLAINTEXT_PASSWORDS_FILE};
use highbar_linux::{CommandSocket, Volume};
use highbar_tls::Tls;

use crate::address::resolve;
use crate::keypoint::write_ctka;
use crate::log_format::log;
use crate::password_key;
use crate::replication::ReplicationOptions;
use crate::small_file::read_file;
use crate::tls::TlsOptions;

#[derive(clap::Args, Debug)]
pub struct Options {
    /// Where the volume lives; it is formatted on first use
    #[arg(long, value_name = "DIR", default_value = "./highbar-data")]
    pub data: PathBuf,

    /// Where AMQP clients connect; with port 0 the system picks one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:5672", value_parser = resolve)]
    pub listen: SocketAddr,

    /// Where to serve the web console, /metrics, /healthz and /readyz
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve)]
    pub http: Option<SocketAddr>,

    /// A file of keypoint A settings, KEY=VALUE on each line
    #[arg(long, value_name = "FILE")]
    pub ctka: Option<PathBuf>,

    /// A keypoint A setting, such as MQM=64M; it overrides --ctka, and the volume remembers it
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<Setting>,

    /// A file of commands to run before serving
    #[arg(long, value_name = "FILE")]
    pub mqsc: Option<PathBuf>,

    /// Until a user is defined, give full control to anyone who can connect, from any account or machine
    #[arg(long)]
    pub allow_anonymous_remote: bool,

    /// Take passwords from other machines, and let sender channels give theirs, without TLS
    #[arg(long)]
    pub allow_plaintext_passwords: bool,

    #[command(flatten)]
    pub tls: TlsOptions,

    #[command(flatten)]
    pub replication: ReplicationOptions,
}

/// A volume that is locked, formatted and ready for an IPL.
pub struct Prepared {
    /// Keep it for as long as anything uses the file: it is the lock.
    pub volume: Volume,
    /// With the memory configuration that suits this host.
    pub ctka: Ctka,
    pub ipl_options: IplOptions,
    /// What a guest needs to make the same entrance. It holds secret keys.
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Options {
    /// Reads the files that the options name, then locks the volume and writes its CTKA.
    pub fn prepare(&self) -> Result<Prepared> {
        self.prepare_with(|data, settings| {
            let volume = Volume::open_or_create(data)?;
            write_ctka(&volume, settings).map(|ctka| (volume, ctka))
        })
    }

    /// The same, with another way to lock the volume in a folder and write settings to it.
    pub fn prepare_with(
        &self,
        open: impl FnOnce(&Path, &[Setting]) -> Result<(Volume, Ctka)>,
    ) -> Result<Prepared> {
        let mut settings = match &self.ctka {
            Some(path) => ctka::parse_file(&read_file("--ctka", path)?)
                .with_context(|| format!("in the --ctka file {path:?}"))?,
            None => Vec::new(),
        };
        settings.extend(self.settings.iter().cloned());
        let startup_commands = self.mqsc.as_deref().map(|path| read_file("--mqsc", path));
        let (mut files, replication) = (self.tls.read()?, self.replication.read()?);
        let startup_commands = startup_commands.transpose()?.unwrap_or_default();
        let Tls { acceptor, connector } = Tls::of(&files).map_err(anyhow::Error::msg)?;

        let (volume, ctka) = open(&self.data, &settings)?;
        files.insert(PASSWORD_KEY_FILE.into(), password_key::of_machine(&volume, &replication)?);
        if self.allow_plaintext_passwords {
            files.insert(PLAINTEXT_PASSWORDS_FILE.into(), Vec::new());
        }
        let ipl_options = IplOptions {
            listen: self.listen,
            http: self.http,
            replication,
            startup_commands,
            allow_anonymous_remote: self.allow_anonymous_remote,
            entrance: Entrance::new(acceptor, &files).with_connector(connector),
        };
        Ok(Prepared { volume, ctka, ipl_options, files })
    }
}

/// Some file systems hold no sockets, which is no reason not to serve.
pub fn command_socket(volume: &Volume) -> Option<CommandSocket> {
    let report = |cause: &_| {
        let text = format_args!("highbar mqsc --data will not work, for want of a socket: {cause}");
        log(id!("HBAR0170W"), text);
    };
    CommandSocket::beside(volume).inspect_err(report).ok()
}
