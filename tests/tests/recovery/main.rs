//! `highbar verify`, `salvage`, `dump`, `backup` and `restore`, as an operator uses them.

mod backup;
mod damage;

use std::path::Path;

use highbar_tests::{Ended, Host, Process, Setup, highbar};

const RECORD_BYTES: usize = 4096;

fn setup(host: Host) -> Setup {
    Setup::new(host).set("MQM=4M").set("LOG=2M").set("VOLUME=48M")
}

/// Runs `highbar ARGUMENTS --data DATA`.
fn tool(arguments: &[&str], data: &Path) -> Ended {
    let mut command = highbar();
    command.args(arguments).arg("--data").arg(data);
    Process::run(command, "")
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
