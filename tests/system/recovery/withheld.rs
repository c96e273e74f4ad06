//! Messages that are unreadable or damaged, and nonpersistent ones that a stop has kept.

use std::fs;
use std::process::Command;

use highbar_tests::{Host, Process, Server, Setup, Signal};

use crate::damage::flip_page_of_message_1000;
use crate::{put, setup, text, tool};

fn with_backlog(length: u64) -> Setup {
    let setup = setup(Host::Linux).queue("Q");
    let server = setup.start();
    server.load("Q").size(length).send(0..3000).assert_exactly(0..3000);
    server.stop();
    setup
}

/// Until it is dropped.
fn fail_reads(server: &Server) -> Process {
    let mut strace = Command::new("strace");
    let calls = "pread64,preadv,preadv2";
    strace.args(["-f", "-o/dev/null", &format!("-etrace={calls}")]);
    strace.args([format!("-einject={calls}:error=EIO"), format!("-p{}", server.process.id())]);
    let mut strace = Process::spawn(strace);
    strace.wait_for("attached");
    strace
}

#[test]
fn get_and_unload_fail_while_reads_do_and_then_all_messages_come_in_order() {
    if !rustix::process::geteuid().is_root() {
        return highbar_tests::skip("only root can be sure of attaching strace");
    }
    let setup = with_backlog(1000);
    let (server, file) = (setup.start(), setup.folder().join("unloaded"));
    let strace = fail_reads(&server);
    server.client(&["get", "Q"], "").assert_refusal("the disk fails to read");
    server.client(&["unload", "Q", text(&file)], "").assert_refusal("the disk fails to read");
    assert!(server.client(&["doctor"], "").output.contains("TYPE(UNREADABLE)"));
    strace.signal(Signal::TERM);
    strace.wait();
    server.load("Q").size(1000).receive(3000).assert_exactly(0..3000);
    server.client(&["get", "Q"], "").assert_success();
}

#[test]
fn get_and_unload_write_what_is_whole_and_fail_if_a_message_is_damaged() {
    let setup = with_backlog(4000);
    flip_page_of_message_1000(&setup);
    let (server, file) = (setup.start(), setup.folder().join("unloaded"));
    server.client(&["unload", "Q", text(&file)], "").assert_refusal("damaged messages");
    assert!(fs::metadata(&file).unwrap().len() > 2998 * 4000);
    server.mqsc("DEFINE QALIAS(ALIAS) TARGET(Q)");
    let folder = setup.folder().join("got");
    let get = ["get", "ALIAS", "--count=1", "--to", text(&folder)];
    server.client(&get, "").assert_refusal("damaged messages");
    assert!(server.client(&["doctor"], "").output.contains("DAMAGED"));
}

#[test]
fn kept_messages_outlast_the_tools_and_a_start_that_is_refused() {
    let setup = setup(Host::Linux).queue("Q");
    let (server, data) = (setup.start(), setup.data());
    put(&server, 0..10);
    server.load("Q").nonpersistent().send(10..5000).assert_exactly(10..5000);
    put(&server, 5000..5010);
    assert!(server.stop().contains("4990 nonpersistent messages are kept"));

    assert!(tool(&["verify"], &data).assert_success().contains("messages 5010"));
    let map = tool(&["dump"], &data).assert_success().to_owned();
    let line = map.lines().find(|line| line.contains("kept list")).unwrap();
    let record = line.trim_start().split('-').next().unwrap();
    assert!(tool(&["dump", record], &data).assert_success().contains("depth 4990"));
    let salvaged = tool(&["salvage"], &data).assert_success().to_owned();
    assert!(salvaged.contains("recovered 20") && salvaged.contains("nonpersistent"), "{salvaged}");

    // A rule that takes no effect is found out only once the queues are open.
    let script = setup.folder().join("refused.mqsc");
    fs::write(&script, "ALTER USER('nobody') GROUPS('staff')").unwrap();
    let refused = tool(&["run", "--listen=127.0.0.1:0", "--mqsc", text(&script)], &data);
    refused.assert_refusal("IPL stopped");
    assert!(refused.output.contains("4990 nonpersistent messages are kept"), "{refused:?}");
    setup.start().load("Q").drain().assert_exactly(0..5010);
}
