//! Where to connect, and as whom.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use crate::protocol::{Settings, SignIn};
use crate::{Credentials, DEFAULT_TIMEOUT, Error, Table, Tls, Url};

pub const DEFAULT_URL: &str = "amqp://127.0.0.1:5672";
/// MQ's own default.
pub const RECONNECT_FOR: Duration = Duration::from_secs(1800);
const NO_PASSWORD: &str = "the user has no password: name a password file, or set HIGHBAR_PASSWORD";

/// Parse one from a URL, from several with commas between them, or from `file:PATH#QMNAME`, which
/// names a [`Table`] and, if it has several, a queue manager in it.
#[derive(Clone, Debug)]
pub struct Options {
    /// Tried in order.
    pub urls: Vec<Url>,
    /// Those of `urls` that a server gave, and not the user.
    pub learnt: Vec<Url>,
    /// For each URL that has none of its own. Without any, the client signs in by its
    /// certificate (SASL EXTERNAL) if it has one, and otherwise anonymously.
    pub credentials: Option<Credentials>,
    pub tls: Tls,
    /// A CCDT has named a client certificate, so TLS without one will not do.
    pub needs_certificate: bool,
    /// The IANA numbers of the TLS cipher suites to offer. Empty for all that rustls has.
    pub cipher_suites: Vec<u16>,
    /// The channel whose rules and limits apply, if not the default one.
    pub channel: Option<String>,
    /// The channels of URLs that have their own, by how each URL is displayed.
    pub channels: BTreeMap<String, String>,
    /// Only a queue manager of this name will do.
    pub queue_manager: Option<String>,
    /// A [`crate::Client`] reconnects only to the queue manager that first answered.
    pub keeps_queue_manager: bool,
    /// What DISPLAY CONN shows as APPLTAG. The default is the program's file name.
    pub application: String,
    /// The connection will only run commands, so the limits on connections do not shut it out.
    pub commands_only: bool,
    /// If no address serves applications, an HA standby or a DR secondary will do. It takes
    /// commands, browsers and backups. `commands_only` implies this.
    pub accepts_standby: bool,
    /// For each address to answer.
    pub timeout: Duration,
    /// A server that is silent for this long counts as lost.
    pub idle_time_out: Duration,
    /// How long a [`crate::Client`] tries to replace a lost connection. `None`: it does not.
    pub reconnect_for: Option<Duration>,
}

impl Options {
    pub fn new(urls: Vec<Url>) -> Self {
        let program = env::current_exe().unwrap_or_default();
        Self {
            urls,
            learnt: Vec::new(),
            credentials: None,
            tls: Tls::default(),
            needs_certificate: false,
            cipher_suites: Vec::new(),
            channel: None,
            channels: BTreeMap::new(),
            queue_manager: None,
            keeps_queue_manager: false,
            application: program.file_name().unwrap_or_default().to_string_lossy().into(),
            commands_only: false,
            accepts_standby: false,
            timeout: DEFAULT_TIMEOUT,
            idle_time_out: DEFAULT_TIMEOUT,
            reconnect_for: None,
        }
    }

    /// `HIGHBAR_URL`, and all that [`Self::with_environment`] reads.
    pub fn from_environment() -> Result<Self, Error> {
        let url = variable("HIGHBAR_URL")?;
        url.as_deref().unwrap_or(DEFAULT_URL).parse::<Self>()?.with_environment()
    }

    /// Fills what is unset from `HIGHBAR_USER` with `HIGHBAR_PASSWORD` or `HIGHBAR_PASSWORD_FILE`,
    /// and from `HIGHBAR_CHANNEL`, `HIGHBAR_TLS_CA`, `HIGHBAR_TLS_CERT`, `HIGHBAR_TLS_KEY` and
    /// `HIGHBAR_TLS_SERVER_NAME`. `HIGHBAR_IDLE_SECONDS` replaces the idle time-out.
    pub fn with_environment(mut self) -> Result<Self, Error> {
        if self.credentials.is_none()
            && let Some(user) = variable("HIGHBAR_USER")?
        {
            self.credentials = Some(Credentials::look_up(user, None)?);
        }
        self.channel = self.channel.or(variable("HIGHBAR_CHANNEL")?);
        let Tls { ca_file, certificate_file, key_file, server_name } = &mut self.tls;
        for (file, name) in [
            (ca_file, "HIGHBAR_TLS_CA"),
            (certificate_file, "HIGHBAR_TLS_CERT"),
            (key_file, "HIGHBAR_TLS_KEY"),
        ] {
            *file = file.take().or(variable(name)?.map(Into::into));
        }
        *server_name = server_name.take().or(variable("HIGHBAR_TLS_SERVER_NAME")?);
        if let Some(seconds) = variable("HIGHBAR_IDLE_SECONDS")? {
            let malformed = |_| Error::Settings("HIGHBAR_IDLE_SECONDS is not a number".into());
            self.idle_time_out = Duration::from_secs(seconds.parse().map_err(malformed)?);
        }
        Ok(self)
    }

    pub(crate) fn of_list(text: &str) -> Result<Self, Error> {
        // A password may hold a comma, so only one that a scheme follows ends a URL.
        let lower = text.to_ascii_lowercase();
        let starts_url = |rest: &str| ["amqp://", "amqps://"].iter().any(|it| rest.starts_with(it));
        let commas = lower.match_indices(',').map(|(at, _)| at);
        let ends = commas.filter(|at| starts_url(lower[at + 1..].trim_start())).chain([text.len()]);
        let mut start = 0;
        let urls = ends.map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim().parse());
        urls.collect::<Result<_, _>>().map(Self::new)
    }

    pub(crate) fn settings(&self, url: &Url) -> Settings {
        let sign_in = match url.credentials.as_ref().or(self.credentials.as_ref()) {
            Some(Credentials { user, password }) => {
                SignIn::Plain { user: user.clone(), password: password.clone() }
            }
            None if url.uses_tls && self.tls.certificate_file.is_some() => SignIn::External,
            None => SignIn::Anonymous,
        };
        Settings {
            container_id: format!("highbar-client-{}", std::process::id()),
            hostname: Some(url.host.clone()),
            sign_in,
            application: self.application.clone(),
            channel: self.channels.get(&url.to_string()).or(self.channel.as_ref()).cloned(),
            process_id: Some(std::process::id()),
            commands_only: self.commands_only,
            accepts_standby: self.accepts_standby,
            idle_time_out_ms: self.idle_time_out.as_millis().try_into().unwrap_or(u32::MAX),
            ..Settings::default()
        }
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if !text.starts_with("file:") {
            return Self::of_list(text);
        }
        let (location, queue_manager) = text.rsplit_once('#').unwrap_or((text, ""));
        Ok(Table::read(location, queue_manager)?.options)
    }
}

impl Credentials {
    /// The password is the first line of `file`, or else of `HIGHBAR_PASSWORD_FILE`, or else is
    /// `HIGHBAR_PASSWORD`.
    pub fn look_up(user: String, file: Option<&Path>) -> Result<Self, Error> {
        let named = variable("HIGHBAR_PASSWORD_FILE")?;
        let password = match file.or(named.as_deref().map(Path::new)) {
            Some(file) => first_line(file)
                .map_err(|error| Error::Settings(format!("cannot read {file:?}: {error}")))?,
            None => {
                variable("HIGHBAR_PASSWORD")?.ok_or_else(|| Error::Settings(NO_PASSWORD.into()))?
            }
        };
        Ok(Self { user, password })
    }
}

fn first_line(file: &Path) -> Result<String, Box<dyn std::error::Error>> {
    Ok(highbar_text::decode(&std::fs::read(file)?)?.lines().next().unwrap_or_default().into())
}

/// `VarError` would show the value, which may be a password.
fn variable(name: &str) -> Result<Option<String>, Error> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(Error::Settings(format!("{name} is not UTF-8"))),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_split_only_before_a_scheme_and_never_shows_a_password() {
        let options: Options = "amqp://ann:se,cret@one:1, AMQPS://two".parse().unwrap();
        let shown: Vec<_> = options.urls.iter().map(Url::to_string).collect();
        assert_eq!(shown, ["amqp://one:1", "amqps://two:5671"]);
        assert_eq!(options.urls[0].credentials.as_ref().unwrap().password, "se,cret");
        assert!(!format!("{options:?} {:?}", options.settings(&options.urls[0])).contains("cret"));
        for bad in ["amqp://ann:secret", "amqp://ann:secret@", "amqp://a:secret@b,c", "secret"] {
            let error = bad.parse::<Options>().unwrap_err();
            assert!(!format!("{error} {error:?}").contains("secret"), "{bad}");
        }
    }
}
