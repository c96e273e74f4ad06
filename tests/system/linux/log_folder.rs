//! LOGDIR: the log in a file of its own, and what each tool makes of that.

use std::fs;
use std::path::{Path, PathBuf};

use highbar_tests::{Host, Process, Server, Setup, tool};

fn small() -> Setup {
    Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=32M").set("CKPTINT=3600s").queue("Q")
}

fn start_with(setup: &Setup, folder: &Path) -> Server {
    let mut command = setup.command();
    command.arg("--set").arg(format!("LOGDIR={}", folder.display()));
    Server::start(command)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Five messages are checkpointed, and five more are only in the log. Returns the log's path.
fn crashed(setup: &Setup) -> PathBuf {
    let server = start_with(setup, &setup.folder().join("logs/Fast"));
    server.load("Q").send(0..5).assert_exactly(0..5);
    server.mqsc("CHECKPOINT QMGR");
    server.load("Q").send(5..10).assert_exactly(5..10);
    server.kill();
    files_in(&setup.folder().join("logs/Fast")).pop().unwrap()
}

#[test]
fn the_log_is_remembered_and_can_be_moved_by_hand_or_by_command_and_folded_back() {
    let setup = small();
    let (log, by_hand) = (crashed(&setup), setup.folder().join("by hand"));
    assert!(fs::metadata(&log).unwrap().len() > 8 << 20);
    fs::rename(log.parent().unwrap(), &by_hand).unwrap();
    let server = start_with(&setup, &by_hand);
    assert_eq!(server.depth("Q"), 10);

    let third = setup.folder().join("Third");
    server.client(&["mqsc"], "ZCTKA ALTER LOGDIR-/Third").assert_refusal("in quotes");
    server.mqsc(&format!("ZCTKA ALTER LOGDIR-'{}'", third.display()));
    server.load("Q").send(10..15).assert_exactly(10..15);
    server.kill();
    let server = setup.start();
    assert_eq!((files_in(&by_hand).len(), files_in(&third).len()), (0, 1));
    server.load("Q").send(15..20).assert_exactly(15..20);
    server.kill();

    tool(&["convert", "--to", "eckd"], &setup.data()).assert_refusal("--set LOGDIR=NONE");
    start_with(&setup, Path::new("NONE")).stop();
    assert!(files_in(&third).is_empty());
    setup.start().load("Q").drain().assert_exactly(0..20);
}

#[test]
fn verify_dump_and_salvage_read_the_log_and_say_so_when_it_is_gone() {
    let setup = small();
    let (log, data) = (crashed(&setup), setup.data());
    assert!(tool(&["verify"], &data).assert_success().contains("messages 10,"));
    assert!(tool(&["dump"], &data).assert_success().contains(log.to_str().unwrap()));
    let records = tool(&["dump", "1000000000000", "1000000000004"], &data);
    assert!(records.assert_success().contains("LS (log file stamp)"), "{records:?}");
    assert!(records.output.contains("LG (log block)"));
    let salvage = |name| {
        let to = setup.folder().join(name);
        let said = tool(&["salvage", "--to", to.to_str().unwrap()], &data);
        said.assert_success().to_owned()
    };
    assert!(salvage("whole").contains("recovered 10, lost 0"));

    fs::File::options().write(true).open(&log).unwrap().set_len(1 << 20).unwrap();
    Process::run(setup.command(), "").assert_refusal("is cut short");
    fs::remove_file(&log).unwrap();
    Process::run(setup.command(), "").assert_refusal("No such file");
    tool(&["verify"], &data).assert_refusal("No such file");
    assert!(!log.exists());
    let said = salvage("partial");
    assert!(said.contains("recovered 5,") && said.contains("may be missing"), "{said}");
}

#[test]
fn a_restored_volume_has_the_settings_and_gets_a_log_of_its_own() {
    let (setup, restored) = (small().set("BATCHWAIT=1ms"), Setup::new(Host::Linux));
    let (folder, backup) = (setup.folder().join("logs"), setup.folder().join("backup"));
    let server = start_with(&setup, &folder);
    server.load("Q").send(0..10).assert_exactly(0..10);
    server.client(&["backup", backup.to_str().unwrap()], "").assert_success();
    tool(&["restore", backup.to_str().unwrap()], &restored.data()).assert_success();
    assert_eq!(files_in(&folder).len(), 1);

    let copy = restored.start();
    assert!(copy.mqsc("ZCTKA DISPLAY").contains("1ms"));
    assert_eq!(files_in(&folder).len(), 2);
    copy.load("Q").drain().assert_exactly(0..10);
    server.kill();
    setup.start().load("Q").drain().assert_exactly(0..10);
}

#[test]
fn a_folder_that_cannot_hold_the_log_is_refused_and_nothing_is_lost() {
    let setup = small();
    crashed(&setup);
    let mut command = setup.command();
    command.arg("--set").arg(format!("LOGDIR={}/volume/logs", setup.data().display()));
    Process::run(command, "").assert_refusal("the log cannot be made there: Not a directory");
    start_with(&setup, Path::new("NONE")).load("Q").drain().assert_exactly(0..10);
}
