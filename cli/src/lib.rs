//! The `highbar` command, a module to a subcommand.
//!
//! Each has its clap `Args` and a `run`. An error that is returned is shown with its causes on
//! standard error, and the exit status is 1.

#[macro_use(id)]
extern crate highbar_hal;

mod address;
pub mod bench;
pub mod demo;
pub mod import;
mod interrupt;
pub mod ipl;
mod keypoint;
mod log_format;
pub mod manual;
pub mod messages;
mod meter;
pub mod mqsc;
pub mod node;
pub mod offline;
pub mod options;
mod password_key;
mod proc;
mod replication;
pub mod run;
mod small_file;
mod tls;
mod url;
