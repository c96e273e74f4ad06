//! `highbar run` and `highbar demo`, as a user meets them. One binary, since each takes a link.

mod backlog;
mod bench;
mod configurations;
mod controls;
mod demo;
mod log_folder;
mod logs;
mod nodes;
mod operating;
mod refusals;
mod space;

use std::process::Command;

/// `command`, started by a shell that runs `script` first. `launcher` starts that shell.
fn after_script(launcher: &[&str], script: &str, command: &Command) -> Command {
    let mut wrapped = Command::new("env");
    wrapped.args(launcher).args(["bash", "-c", &format!("{script} && exec \"$0\" \"$@\"")]);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped
}
