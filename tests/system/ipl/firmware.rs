//! One disk file as a whole guest, started by the manual's own QEMU line.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use highbar_tests::{Ended, Host, Process, Server, Setup};
use highbar_tests::{boot_image, faults_image, highbar, repository};

fn tool(setup: &Setup, arguments: &str) -> Ended {
    let mut command = highbar();
    command.current_dir(setup.folder()).env("HIGHBAR_IMAGE", boot_image());
    command.args(arguments.split_whitespace());
    Process::run(command, "")
}

/// A folder that holds `guest.img`.
fn with_disk(arguments: &str) -> Setup {
    let setup = Setup::new(Host::Linux);
    fs::write(setup.folder().join("start.mqsc"), "DEFINE QLOCAL(Q) REPLACE").unwrap();
    let make = "disk make guest.img --set MQM=8M --set VOLUME=64M --mqsc start.mqsc";
    tool(&setup, &format!("{make} {arguments}")).assert_success();
    setup
}

/// `forward` is the rest of the user-mode network's options, and `more` the rest of QEMU's.
fn qemu(setup: &Setup, forward: &str, more: &str) -> Process {
    const DOCUMENTED: &str = "hostfwd=tcp:127.0.0.1:5672-:5672";
    let manual = fs::read_to_string(repository().join("docs/linuxone.md")).unwrap();
    let line = manual.split_once("\nqemu-system-s390x").unwrap().1.split_once("\n```").unwrap().0;
    assert!(line.contains(DOCUMENTED));
    let line = line.replace(DOCUMENTED, &format!("restrict=on,{forward}")).replace('\\', "");
    let mut command = Command::new("qemu-system-s390x");
    command.current_dir(setup.folder()).args(line.split_whitespace()).args(more.split_whitespace());
    Process::spawn(command)
}

const TO_DHCP_CLIENT: &str = "hostfwd=tcp:127.0.0.1:0-:5672";

/// Waits for console lines, which may come in any order, and asks the monitor for the host's port.
fn when_it_says(mut process: Process, lines: &[&str]) -> Server {
    for text in ["READY amqp://0.0.0.0:"].iter().chain(lines) {
        if !process.transcript().iter().any(|line| line.contains(text)) {
            process.wait_for(text);
        }
    }
    process.type_line("\x01cinfo usernet\n\x01c");
    let row = process.wait_for("TCP[HOST_FORWARD]");
    let port: u16 = row.split_whitespace().nth(3).unwrap().parse().unwrap();
    Server { process, address: (Ipv4Addr::LOCALHOST, port).into(), login: None }
}

#[test]
fn the_firmware_ipls_a_disk_that_keeps_its_backlog_and_gives_it_up_to_linux() {
    let setup = with_disk("--allow-anonymous-remote");
    let start = || when_it_says(qemu(&setup, TO_DHCP_CLIENT, ""), &["DHCP gave 10.0.2.15/24"]);
    let server = start();
    server.load("Q").size(7168).send(0..5000).assert_exactly(0..5000);
    tool(&setup, "disk extract guest.img --data data").assert_refusal("a guest is using it");
    server.kill();

    let mut server = start();
    server.load("Q").size(7168).receive(2500).assert_exactly(0..2500);
    server.process.type_line("STOP QMGR");
    assert!(server.process.wait().assert_success().contains("queue manager stopped"));
    tool(&setup, "disk extract guest.img --data data").assert_success();
    setup.start().load("Q").size(7168).drain().assert_exactly(2500..5000);
}

#[test]
fn a_disk_made_from_a_volume_serves_it_at_a_static_address_and_connects_out() {
    let setup = crate::small().on(Host::Linux);
    let server = setup.start();
    server.load("Q").send(0..500).assert_exactly(0..500);
    server.kill();
    let network = "--address 192.168.77.9/24 --gateway 192.168.77.2 --listen 0.0.0.0:7001";
    tool(&setup, &format!("disk make guest.img --data data --allow-anonymous-remote {network}"))
        .assert_success();
    let forward = "restrict=off,net=192.168.77.0/24,hostfwd=tcp:127.0.0.1:0-192.168.77.9:7001";
    let server = when_it_says(qemu(&setup, forward, ""), &["192.168.77.9/24 via 192.168.77.2"]);
    server.load("Q").drain().assert_exactly(0..500);

    // The gateway is the host's loopback.
    let far = setup.start();
    server.mqsc("DEFINE QLOCAL(X) USAGE(XMITQ)");
    for (host, outcome) in [("192.168.77.2", "answers"), ("localhost", "looks up no names")] {
        let conname = format!("{host}({})", far.address.port());
        let define =
            format!("DEFINE CHANNEL(C) CHLTYPE(SDR) XMITQ(X) CONNAME('{conname}') REPLACE");
        let shown = server.client(&["mqsc"], define + "\nPING CHANNEL(C)").output;
        assert!(shown.contains(outcome), "{shown}");
    }
}

#[test]
fn the_memory_configuration_follows_the_storage_that_the_guest_finds() {
    let setup = with_disk("--allow-anonymous-remote --set MQM.BIG=2G --set PREFER=BIG");
    for (size, lines) in [
        ("-m 3G", ["3072 MB of storage", "BASE: it is the largest that fits; BIG is preferred"]),
        ("-m 6G", ["6144 MB of storage", "configuration BIG: it is preferred"]),
    ] {
        when_it_says(qemu(&setup, TO_DHCP_CLIENT, size), &lines).kill();
    }
}

#[test]
fn a_machine_that_will_not_do_is_told_what_it_lacks() {
    let setup = with_disk("");
    for (machine, cause) in [
        ("-m 1G", "1024 MB of storage leaves too little above the 2 GB bar"),
        ("-machine accel=tcg -cpu qemu,exrl=off", "the CPU lacks the execute-extensions facility"),
        ("", "is not a loopback address, and no user is defined"),
    ] {
        let console = qemu(&setup, TO_DHCP_CLIENT, machine).wait().output;
        assert!(console.contains(cause) && !console.contains("READY"), "{console}");
    }
}

#[test]
fn code_is_protected_on_a_cpu_with_only_small_frames_and_the_console_log_serves_as_a_dump() {
    let setup = Setup::new(Host::Linux);
    fs::write(setup.folder().join("fault"), "code").unwrap();
    fs::copy(faults_image(), setup.folder().join("faults.elf")).unwrap();
    tool(&setup, "disk make guest.img --set VOLUME=16M --mqsc fault --image faults.elf")
        .assert_success();
    let plain_cpu = "-machine accel=tcg -cpu qemu,iep=off";
    let console = qemu(&setup, TO_DHCP_CLIENT, plain_cpu).wait().output;
    assert!(console.contains("frames are up to 4 KB") && console.contains("protection exception"));

    fs::write(setup.folder().join("console.log"), console).unwrap();
    let shown = tool(&setup, "dump --failure console.log --image faults.elf");
    assert!(shown.assert_success().contains("highbar_s390x_faults::store_at"), "{shown:?}");
}

#[test]
fn a_disk_that_could_not_work_or_would_lose_messages_is_not_made() {
    let setup = with_disk("");
    let pair = "make new.img --ha-mode pair --ha-secret-file start.mqsc \
        --ha-listen 0.0.0.0:7000 --ha-peer";
    for (arguments, cause) in [
        (&*format!("{pair} partner.example:7000"), "give an IPv4 address"),
        (&format!("{pair} 192.0.2.8:7000 --http 0.0.0.0:7000"), "needs a port of its own"),
        ("make new.img --http 127.0.0.1:8080", "give --http as 0.0.0.0:PORT"),
        ("make guest.img", "exists, and may hold messages"),
        ("make new.img --listen 127.0.0.1:5672", "give --listen as 0.0.0.0:PORT"),
        ("make new.img --address 10.1.1.255/24", "no machine can have that address"),
        ("make new.img --address 10.1.1.2/24 --gateway 10.2.0.1", "in the same network"),
        ("make new.img --address 10.1.1.2", "such as 192.0.2.7/24"),
        ("make new.img --data mistyped", "mistyped"),
        ("make new.img --set MQM=8M --set LOG=64M --set VOLUME=8M", "VOLUME=8M is impossible"),
        ("extract start.mqsc --data data", "not a raw disk from highbar disk make"),
    ] {
        tool(&setup, &format!("disk {arguments}")).assert_refusal(cause);
    }
    assert!(!setup.folder().join("new.img").exists() && !setup.data().join("volume").exists());
}
