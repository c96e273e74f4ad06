//! A child process that cannot outlive its owner.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::{env, io};

use rustix::process::{Signal, set_parent_process_death_signal};

/// A command for this program. Under a user-mode emulator it cannot run its own file, and
/// `HIGHBAR_LAUNCHER` names a script that can.
pub fn highbar() -> io::Result<Command> {
    let launcher = env::var_os("HIGHBAR_LAUNCHER");
    Ok(Command::new(launcher.map_or_else(env::current_exe, |launcher| Ok(launcher.into()))?))
}

/// Killed when it is dropped, or when the thread that started it ends in any way.
pub struct Child(process::Child);

impl Child {
    /// In a group of its own, so that Ctrl-C reaches only its owner, which then cleans up.
    /// `command` is taken because it would hold the child's pipes open.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let die_with_us = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_us) };
        command.process_group(0).spawn().map(Self)
    }

    /// With no input. Also returns the lines of both its output streams.
    pub fn with_console(mut command: Command) -> io::Result<(Self, impl Iterator<Item = String>)> {
        let (console, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        Ok((Self::spawn(command)?, BufReader::new(console).lines().map_while(Result::ok)))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.wait()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
