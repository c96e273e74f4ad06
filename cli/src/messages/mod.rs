//! `highbar put`, `get`, `browse`, `unload` and `reload`: messages as lines or in files.

pub mod get;
pub mod put;
mod unloaded;
mod withheld;

use std::time::Duration;

use crate::url::UrlOption;

const RECONNECT_FOR: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
struct Queue {
    /// The queue's name; case matters
    #[arg(value_name = "QUEUE")]
    name: String,

    #[command(flatten)]
    url: UrlOption,

    /// For how long to replace a lost connection [default: 60 with several addresses or an HA
    /// pair, and otherwise 0]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    reconnect: Option<Duration>,
}

impl Queue {
    fn reconnect_limit(&self, has_other_address: bool) -> Option<Duration> {
        let limit = self.reconnect.or(has_other_address.then_some(RECONNECT_FOR));
        limit.filter(|limit| !limit.is_zero())
    }
}

pub(crate) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 30 or 0.5")
}
