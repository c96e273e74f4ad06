//! The options of every command that is a client: where to connect, and as whom.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use highbar_client::{Connection, Credentials, DEFAULT_URL, Options, Tls};

// It has no `Debug`, as the URL may hold a password.
#[derive(clap::Args)]
pub struct UrlOption {
    /// The queue manager, as amqp[s]://[USER:PASSWORD@]HOST:PORT; of several, with commas between
    /// them, the first that serves; or a file of endpoints, as file:PATH#QMNAME
    // Parsed late, because clap would repeat a bad value, password and all.
    #[arg(long, env = "HIGHBAR_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    url: String,
    /// Sign in as this user, with the password in --password-file or in HIGHBAR_PASSWORD
    #[arg(long, env = "HIGHBAR_USER")]
    user: Option<String>,
    /// A file whose first line is the user's password
    #[arg(long, env = "HIGHBAR_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The channel whose rules and limits apply [default: SYSTEM.DEF.AMQP]
    #[arg(long, env = "HIGHBAR_CHANNEL", value_name = "NAME")]
    channel: Option<String>,
    /// For amqps, trust the authorities in this PEM file, and not the system's
    #[arg(long, env = "HIGHBAR_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Show this PEM certificate; without a password, sign in by it
    #[arg(long, env = "HIGHBAR_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, if it is in a file of its own
    #[arg(long, env = "HIGHBAR_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The name that the server's certificate must have, if not the URL's host
    #[arg(long, env = "HIGHBAR_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
}

impl UrlOption {
    pub fn parse(&self) -> Result<Options> {
        let user = self.user.clone().filter(|user| !user.is_empty());
        let credentials =
            user.map(|user| Credentials::look_up(user, self.password_file.as_deref()));
        let tls = Tls {
            ca_file: self.tls_ca.clone(),
            certificate_file: self.tls_cert.clone(),
            key_file: self.tls_key.clone(),
            server_name: self.tls_server_name.clone(),
        };
        let (credentials, channel) = (credentials.transpose()?, self.channel.clone());
        let mut options = Options { credentials, channel, tls, ..self.url.parse()? };
        options.channels.retain(|_, _| self.channel.is_none());
        // One that is in the environment may be meant for other commands.
        let asks_for_tls = Self::typed().iter().any(|name| name.starts_with("tls-"));
        ensure!(
            options.urls.iter().any(|url| url.uses_tls) || !asks_for_tls,
            "a --tls- option has no effect on an amqp:// address, which is not encrypted; use amqps://"
        );
        Ok(options)
    }

    /// Those of these options that the command line has. To clap, one that is only in the
    /// environment would conflict with another option too.
    pub fn typed() -> Vec<String> {
        let options = <Self as clap::Args>::augment_args(clap::Command::default());
        let name = |word: &str| Some(word.strip_prefix("--")?.split('=').next()?.to_owned());
        let names = std::env::args_os().filter_map(|word| name(&word.to_string_lossy()));
        names.filter(|name| options.get_arguments().any(|it| it.get_long() == Some(name))).collect()
    }

    /// For a command that changes nothing, and so can make do with a standby.
    pub fn connect_to_read(&self) -> Result<Connection> {
        Ok(Connection::connect(&Options { accepts_standby: true, ..self.parse()? })?)
    }
}
