//! `highbar put`, `get`, `browse`, `unload` and `reload`: messages as lines or in files.

pub mod get;
pub mod put;
mod unloaded;

use highbar_client::Connection;

#[derive(clap::Args, Debug)]
struct Queue {
    /// The queue's name; case matters
    #[arg(value_name = "QUEUE")]
    name: String,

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

impl Queue {
    fn connect(&self) -> anyhow::Result<Connection> {
        Ok(Connection::open(&self.url.parse()?)?)
    }
}
