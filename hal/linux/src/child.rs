//! A child process that cannot outlive its owner.

use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::{env, io};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// A command for this program. Under a user-mode emulator it cannot run its own file, and
/// `HIGHBAR_LAUNCHER` names a script that can.
pub fn own_command() -> io::Result<Command> {
    let launcher = env::var_os("HIGHBAR_LAUNCHER");
    Ok(Command::new(launcher.map_or_else(env::current_exe, |launcher| Ok(launcher.into()))?))
}

/// Killed when it is dropped, or when the thread that started it ends in any way.
pub struct Child(process::Child);

impl Child {
    /// In a group of its own, so that Ctrl-C reaches only its owner, which then cleans up.
    /// `command` is taken because it would hold the child's pipes open. `inherited` must stay open
    /// until this returns.
    pub fn spawn(mut command: Command, inherited: Vec<RawFd>) -> io::Result<Self> {
        let parent = getpid();
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                return Err(ErrorKind::Interrupted.into());
            }
            for &descriptor in &inherited {
                // SAFETY: their owners stay open until `spawn` has returned.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
        command.process_group(0).spawn().map(Self)
    }

    /// With no input. Also returns the lines of both its output streams.
    pub fn with_console(mut command: Command) -> io::Result<(Self, impl Iterator<Item = String>)> {
        let (console, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let lines = BufReader::new(console).lines().map_while(Result::ok);
        Ok((Self::spawn(command, Vec::new())?, lines))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.wait()
    }

    /// Kills it, unless it has ended by itself.
    pub fn end(&mut self) -> io::Result<ExitStatus> {
        let _ = self.0.kill();
        self.0.wait()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
