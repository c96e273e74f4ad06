//! Real IPLs of the s390x image under QEMU.

mod backlog;
mod console;
mod dumps;
mod emulator;
mod network;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use highbar_tests::{Host, Server, Setup, repository};
use rustix::process::{Pid, Signal, kill_process};

/// A small machine with one queue, `Q`.
fn small() -> Setup {
    Setup::new(Host::Qemu).set("MQM=8M").set("VOLUME=128M").queue("Q")
}

fn build_image(name: &str) -> PathBuf {
    let mut build = Command::new(repository().join("emu/build-image"));
    let output = build.arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{name} does not build");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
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
