//! The `--url` option of every command that is a client.

use highbar_client::{Connection, Url};

#[derive(clap::Args, Debug)]
pub struct UrlOption {
    /// The queue manager, as amqp://[USER:PASSWORD@]HOST:PORT
    // Parsed late, because clap would repeat a bad value, password and all.
    #[arg(
        long,
        env = "HIGHBAR_URL",
        hide_env_values = true,
        default_value = "amqp://127.0.0.1:5672"
    )]
    url: String,
}

impl UrlOption {
    pub fn parse(&self) -> anyhow::Result<Url> {
        Ok(self.url.parse()?)
    }

    pub fn connect(&self) -> anyhow::Result<Connection> {
        Ok(Connection::open(&self.parse()?)?)
    }
}
