//! Other projects' clients, unchanged. Their cases are in `tests/interop`, in their own languages.

mod access;
mod examples;
mod jms;
mod spring;
mod web;

use std::process::Command;

use highbar_tests::{Host, Process, Setup, compile_with_proton, python, repository};

use access::passes_with_every_access;

/// Runs a script whose npm packages `tests/run` has installed.
fn node(script: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(repository().join(script));
    command
}

fn proton_python(host: Host) {
    passes_with_every_access(host, "MQM=64M", |_| python("tests/interop/python/proton_test.py"));
}

fn deep_queues(host: Host) {
    let setup = Setup::new(host).set("MQM=4M").set("VOLUME=256M");
    let (server, mut script) = (setup.start(), python("tests/interop/python/deep_test.py"));
    script.env("HIGHBAR_URL", server.url());
    Process::run(script, "").assert_success();
    server.stop();
}

fn proton_c(host: Host) {
    let program = compile_with_proton(&repository().join("tests/interop/c/proton_test.c"));
    passes_with_every_access(host, "MQM=8M", |_| Command::new(&program));
}

#[test]
fn qpid_proton_for_python_works_on_linux() {
    proton_python(Host::Linux);
}

#[test]
fn qpid_proton_for_python_works_on_bare_metal() {
    proton_python(Host::Qemu);
}

#[test]
fn swept_messages_are_delayed_grouped_sought_expired_and_spilled_on_linux() {
    deep_queues(Host::Linux);
}

#[test]
fn swept_messages_are_delayed_grouped_sought_expired_and_spilled_on_bare_metal() {
    deep_queues(Host::Qemu);
}

#[test]
fn qpid_proton_for_c_works_on_linux() {
    proton_c(Host::Linux);
}

#[test]
fn qpid_proton_for_c_works_on_bare_metal() {
    proton_c(Host::Qemu);
}

#[test]
fn rhea_works_on_linux() {
    passes_with_every_access(Host::Linux, "MQM=8M", |_| node("tests/interop/node/rhea.test.js"));
}

#[test]
fn fe2o3_amqp_works_on_linux() {
    passes_with_every_access(Host::Linux, "MQM=8M", |_| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["test", "--locked", "--manifest-path", "tests/interop/fe2o3/Cargo.toml"]);
        cargo.args(["--target-dir", "target/fe2o3"]).current_dir(repository());
        cargo
    });
}
