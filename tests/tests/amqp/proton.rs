//! Runs `client/proton_test.py`, whose client is Qpid Proton's and shares no code with ours.

use std::process::Command;

use highbar_tests::{Process, repository};

use crate::start;

#[test]
fn qpid_proton_for_python_works_unchanged() {
    let (_setup, server) = start();
    // Debian's python3-qpid-proton is installed for this interpreter only.
    let mut python = Command::new("/usr/bin/python3");
    python.arg(repository().join("tests/client/proton_test.py")).env("HIGHBAR_URL", server.url());
    Process::run(python, "").assert_success();
}
