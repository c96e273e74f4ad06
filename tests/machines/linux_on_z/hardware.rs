//! `emu/linuxone`, with emulation where the hardware would be.

use std::fs;
use std::process::Command;
use std::time::Duration;

use highbar_tests::{Ended, Process, repository};

use crate::sshd::{HOST, Sshd};

const RUN_TIME_MAX: Duration = Duration::from_secs(1500);

fn run(sshd: &Sshd, host_key: &str, arguments: &[&str]) -> Ended {
    let mut runner = Command::new(repository().join("emu/linuxone"));
    runner.current_dir(sshd.home()).args(["--dev", "--results", "the results", "--ssh-config"]);
    runner.arg(sshd.client_configuration(host_key)).args(arguments);
    Process::spawn(runner).wait_at_most(RUN_TIME_MAX)
}

#[test]
fn the_suite_and_the_benchmark_run_on_the_host_and_their_results_come_back() {
    const FOLDER: &str = "it's $(touch here), \"quoted\"; `touch here`";
    let sshd = Sshd::start();
    let (folder, results) = (sshd.home().join(FOLDER), sshd.home().join("the results"));
    fs::create_dir(&folder).unwrap();
    let arguments = ["--emulate", "--folder", FOLDER, HOST, "--scale=0.001", "--only=unsweep"];
    let ended = run(&sshd, "known", &arguments);
    let read = |name: &str| fs::read_to_string(results.join(name)).unwrap_or_default();
    assert!(ended.status.success(), "{}{}{}", ended.output, read("linux.xml"), read("guest.xml"));

    assert!(read("summary.txt").contains("Linux: EMULATED by qemu-s390x\nGuest: EMULATED"));
    for (junit, runner) in [("linux.xml", "linux"), ("guest.xml", "qemu")] {
        let case = format!("name=\"{runner}::power_cut\"");
        assert!(read(junit).contains(&case) && read(junit).contains("failures=\"0\""));
        assert!(read(&format!("consoles/{runner}-backlog.log")).contains("READY amqp://"));
    }
    for figures in ["bench-linux.json", "bench-guest.json"] {
        let report: serde_json::Value = serde_json::from_str(&read(figures)).unwrap();
        assert!(report.to_string().contains("unsweep"), "{report}");
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0, "the host was left untidy");
    assert!(!sshd.home().join("here").exists(), "the folder's name was run");
}

#[test]
fn a_host_whose_key_is_unknown_or_has_changed_is_refused() {
    let sshd = Sshd::start();
    for host_key in ["unknown", "mistaken"] {
        run(&sshd, host_key, &[HOST]).assert_refusal("Host key verification failed");
    }
}

#[test]
fn a_host_that_cannot_run_the_build_says_why_and_leaves_no_results() {
    let sshd = Sshd::start();
    run(&sshd, "known", &["--folder", "absent", HOST]).assert_refusal("absent: No such file");
    if cfg!(not(target_arch = "s390x")) {
        run(&sshd, "known", &[HOST]).assert_refusal("not s390x");
    }
    assert!(!sshd.home().join("the results").exists());
}
