//! Commands for the clients that are written in other languages. Paths are in the repository.

use std::process::Command;

use crate::repository;

/// Runs `class` from `folder/*.java` with Qpid JMS, after compiling them if they have changed.
pub fn java(folder: &str, class: &str) -> Command {
    let mut command = Command::new(repository().join("tests/harness/bin/java"));
    command.arg(repository().join(folder)).arg(class);
    command
}

/// Runs a script that can import Qpid Proton.
pub fn python(script: &str) -> Command {
    // Debian's python3-qpid-proton is installed for this interpreter only.
    let mut command = Command::new("/usr/bin/python3");
    command.arg("-B").arg(repository().join(script));
    command
}
