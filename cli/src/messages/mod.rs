//! `highbar put`, `get`, `browse`, `unload` and `reload`: messages as lines or in files.

pub mod get;
pub mod put;
mod unloaded;

use crate::url::UrlOption;

#[derive(clap::Args, Debug)]
struct Queue {
    /// The queue's name; case matters
    #[arg(value_name = "QUEUE")]
    name: String,

    #[command(flatten)]
    url: UrlOption,
}
