//! Apache Artemis, as `artemis create` sets it up: a journal that is synced and tuned to the disk,
//! a 2 GB heap, and paging once half of that is full.

use std::fs;
use std::process::Command;

use highbar_tests::Process;

use super::{LOGIN, Recipe, Site};

/// The main acceptor speaks AMQP too, and is the only one whose port can be chosen.
const LEFT_OUT: [&str; 5] =
    ["web", "amqp-acceptor", "hornetq-acceptor", "mqtt-acceptor", "stomp-acceptor"];

pub fn prepare(site: &Site<'_>) -> Recipe {
    let instance = site.folder.join("artemis");
    let queues = Vec::from_iter(site.queues.iter().map(|name| format!("{name}:anycast")));
    let mut create = Command::new("artemis");
    create.arg("create").arg(&instance).args(LEFT_OUT.map(|part| format!("--no-{part}")));
    create.args(["--silent", "--require-login", "--user", LOGIN, "--password", LOGIN]);
    create.args(["--host", "127.0.0.1", "--default-port", &site.port.to_string()]);
    create.args(["--queues", &queues.join(",")]);
    Process::run(create, "").assert_success();

    let file = instance.join("etc/broker.xml");
    let settings = fs::read_to_string(&file).unwrap();
    // It would block its producers on a disk that is nine tenths full.
    fs::write(file, settings.replace("<max-disk-usage>90<", "<max-disk-usage>100<")).unwrap();
    assert!(settings.contains("<journal-datasync>true<"), "its journal would not be synced");
    if !settings.contains("<journal-type>ASYNCIO<") {
        eprintln!("libaio did not load, so Artemis has its NIO journal");
    }
    let command = move |_| {
        let mut command = Command::new(instance.join("bin/artemis"));
        command.arg("run");
        command
    };
    Recipe {
        command: Box::new(command),
        await_ready: Box::new(|process| drop(process.wait_for("Server is now active"))),
        address_prefix: "",
        needs_login: true,
        _helper: None,
    }
}
