//! A node that is in no group, and the options that need no node.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use highbar_tests::{Process, highbar};
use rustix::process::{Pid, Signal, kill_process};

use super::{Node, SMALL};

#[test]
fn half_a_set_of_options_is_refused_before_a_volume_is_made() {
    let node = Node::unstarted();
    fs::write(node.file("secret"), "s").unwrap();
    fs::write(node.file("blank"), " \r\n").unwrap();
    let links = "--ha-listen 127.0.0.1:1 --ha-peer 127.0.0.1:2";
    let ha = format!("{links} --ha-secret-file secret");
    for (options, cause) in [
        (links, "need --ha-secret-file"),
        ("--ha-preferred", "need --ha-listen and --ha-peer and --ha-secret-file"),
        ("--dr-secondary --dr-peer a:1,b:2", "need --dr-listen and --dr-secret-file"),
        (&format!("{links} --ha-secret-file blank"), "is empty"),
        (&format!("{links} --ha-secret-file absent"), "cannot read the --ha-secret-file"),
        (&format!("{ha} --ha-mode witness"), "needs --ha-witness"),
        (&ha, "needs --ha-witness or --ha-mode, because two machines cannot tell"),
        (&format!("{ha} --ha-detection-ms 900"), "With --ha-mode pair, the standby takes over"),
        (&format!("{ha} --ha-mode pair --ha-witness 127.0.0.1:3"), "only with --ha-mode witness"),
        (&format!("{ha} --ha-mode witness --ha-witness https://a:3"), "only plain HTTP"),
        (&format!("{ha} --ha-mode pair --ha-peer 127.0.0.1:1"), "both to listen on and as a peer"),
        (&format!("{ha} --ha-peer a:1 --ha-peer b:1"), "at most twice"),
        (&format!("{ha} --ha-listen 127.0.0.2:0"), "other than 0"),
    ] {
        let mut command = node.command(&format!("run --data data --listen 127.0.0.1:0 {options}"));
        command.current_dir(node.folder.path());
        Process::run(command, "").assert_refusal(cause);
    }
    assert!(!node.file("data").exists());
}

#[test]
fn a_queue_manager_is_restarted_in_place_and_administered_whatever_its_users() {
    let mut node = Node::new();
    let create = format!("crtmqm {SMALL} --listen {}:5672", node.host);
    node.ok(&format!("{create} --set LOGDIR={} QM", node.file("logs").display()));
    node.refuses(&format!("{create} QM"), "exists already");
    node.refuses(&format!("{create} TWO"), "belongs to another queue manager");
    node.refuses("crtmqm --listen 0.0.0.0:5672 TWO", "not a loopback address");
    node.refuses("crtmqm --set MQM=1 TWO", "MQM");
    node.refuses("crtmqm -sx TWO", "in no HA group");
    node.refuses("runmqsc QM", "not running");
    node.refuses("node", "running already");
    assert_eq!(node.ok("dspmq").lines().count(), 1);

    node.ok("strmqm QM");
    node.mqsc("DEFINE QLOCAL(Q) DESCR('\u{e9}')");
    node.put("kept\n");
    node.refuses("dltmqm QM", "is running");
    let process = node.report()["process_id"].as_i64().unwrap();
    kill_process(Pid::from_raw(process as i32).unwrap(), Signal::KILL).unwrap();
    node.await_status(&["Status(Running)", "Failures: 1"]);
    node.kill();
    node.await_output("dspmq", &["QMNAME(QM) STATUS(Ended until the node starts)"]);
    node.start();
    node.await_status(&["Status(Running)"]);
    assert_eq!(node.browse(), "kept\n");

    node.mqsc("DEFINE USER('ann') PASSWORD('forgotten') ROUNDS(1000)");
    node.refuses(&format!("mqsc --url {}", node.url()), "2035");
    assert!(node.mqsc("DISPLAY QLOCAL(Q) CURDEPTH DESCR").contains("DESCR(\u{e9})"));
    node.ok("endmqm -w QM");
    node.refuses("strmqm QM -- --tls-cert absent --tls-key absent", "cannot read the --tls-cert");
    node.await_status(&["Status(Ended normally)"]);
    let counts = || ["qmgrs", "logs"].map(|name| fs::read_dir(node.file(name)).unwrap().count());
    assert_eq!(counts(), [1, 1]);
    node.ok("dltmqm QM");
    assert_eq!(counts(), [0, 0]);
}

#[test]
fn a_link_runs_the_command_of_its_name_and_starts_the_supervisor() {
    struct Stopper<'a>(&'a dyn Fn(&str) -> Command);
    impl Drop for Stopper<'_> {
        fn drop(&mut self) {
            let _ = self.0("highbar node --stop").output();
        }
    }
    let node = Node::unstarted();
    let (program, names) = (highbar().get_program().to_owned(), node.ok("node --list-commands"));
    names.lines().chain(["highbar"]).for_each(|it| symlink(&program, node.file(it)).unwrap());
    let linked = |words: &str| {
        let (name, rest) = words.split_once(' ').unwrap_or((words, ""));
        let mut command = Command::new(node.file(name));
        // Longer than a socket's address can be.
        command.args(rest.split_whitespace()).env("HIGHBAR_NODE", node.file(&"n".repeat(120)));
        command
    };
    let _stopper = Stopper(&linked);
    let run = |words: &str| Process::run(linked(words), "").assert_success().to_owned();
    run(&format!("crtmqm {SMALL} --listen {}:5672 ../up", node.host));
    run("strmqm ../up");
    assert!(run("dspmq").contains("STATUS(Running)"));
    run("highbar node --stop");
    node.refuses(&format!("mqsc --url {}", node.url()), "no queue manager is available");
}
