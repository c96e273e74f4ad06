//! Real IPLs of the s390x image under QEMU. What every machine must do is in `tests/machines`.

mod backlog;
mod bench;
mod console;
mod dumps;
mod emulator;
mod firmware;
mod network;

use std::fs;

use highbar_tests::{Host, Server, Setup};
use rustix::process::{Pid, Signal, kill_process};

/// A small machine with one queue, `Q`.
fn small() -> Setup {
    Setup::new(Host::Qemu).set("MQM=8M").set("VOLUME=128M").queue("Q")
}

/// The only child of `highbar ipl`.
fn emulator_id(server: &Server) -> u32 {
    let id = server.process.id();
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    children.trim().parse().expect("one child")
}

fn signal_emulator(server: &Server, signal: Signal) {
    kill_process(Pid::from_raw(emulator_id(server) as i32).unwrap(), signal).unwrap();
}
