//! A child process whose output can be waited for, and that cannot be left behind.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, set_parent_process_death_signal, waitid,
};

use crate::Usage;

/// Only there to turn a hang into a failure, so it allows for an emulator on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);
const EXIT_POLL: Duration = Duration::from_millis(2);
const LINES_SHOWN_ON_FAILURE: usize = 60;

pub struct Process {
    child: Child,
    description: String,
    /// Standard output and standard error, as a terminal would interleave them.
    lines: Receiver<String>,
    transcript: Vec<String>,
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    /// All of standard output and standard error.
    pub output: String,
}

impl Ended {
    #[track_caller]
    pub fn assert_success(&self) -> &str {
        assert!(self.status.success(), "{}:\n{}", self.status, self.output);
        &self.output
    }

    /// An orderly failure, not a panic or a signal, that mentions `cause`.
    #[track_caller]
    pub fn assert_refusal(&self, cause: &str) {
        let orderly = matches!(self.status.code(), Some(1..=99));
        assert!(orderly && self.output.contains(cause), "expected {cause:?} from {self:#?}");
    }
}

impl Process {
    /// The child is killed when this is dropped, or when the calling thread ends in any way.
    pub fn spawn(mut command: Command) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        Self::spawn_reading(command, reader)
    }

    /// For a command whose output the caller has directed.
    pub fn spawn_reading(mut command: Command, output: impl io::Read + Send + 'static) -> Self {
        let die_with_us = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_us) };
        let description = format!("{command:?}");
        let child = command.stdin(Stdio::piped()).spawn();
        let child = child.unwrap_or_else(|cause| panic!("cannot start {description}: {cause}"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self { child, description, lines, transcript: Vec::new() }
    }

    /// Runs a command to its end with `input` as its standard input.
    pub fn run(command: Command, input: impl Into<Vec<u8>>) -> Ended {
        let mut process = Self::spawn(command);
        let (mut stdin, input) = (process.child.stdin.take().unwrap(), input.into());
        // It may end without reading everything.
        thread::spawn(move || stdin.write_all(&input));
        process.wait()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn usage(&self) -> Usage {
        Usage::of(self.id())
    }

    pub fn type_line(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().expect("standard input is still open");
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// Reads on to the next line that contains `text`, and returns that line.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.next_line(deadline) {
                Some(line) if line.contains(text) => return line.into(),
                Some(_) => {}
                None => panic!("the output ended without {text:?}"),
            }
        }
    }

    /// Reads the lines that have come, and tells whether one of them contains `text`.
    pub fn has_said(&mut self, text: &str) -> bool {
        let first = self.transcript.len();
        self.transcript.extend(self.lines.try_iter());
        self.transcript[first..].iter().any(|line| line.contains(text))
    }

    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(None))
    }

    /// The lines that have been read so far.
    pub fn transcript(&self) -> &[String] {
        &self.transcript
    }

    #[track_caller]
    fn next_line(&mut self, deadline: Instant) -> Option<&str> {
        match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => self.transcript.push(line),
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => panic!("the expected output never came"),
        }
        self.transcript.last().map(String::as_str)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it has ended, and so has everything that shares its output.
    #[track_caller]
    pub fn wait(self) -> Ended {
        self.wait_at_most(PATIENCE)
    }

    #[track_caller]
    pub fn wait_at_most(mut self, limit: Duration) -> Ended {
        let deadline = Instant::now() + limit;
        while self.next_line(deadline).is_some() {}
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                let output = self.transcript.iter().flat_map(|line| [line, "\n"]).collect();
                return Ended { status, output };
            }
            assert!(Instant::now() < deadline, "the process never ended");
            thread::sleep(EXIT_POLL);
        }
    }

    /// Adds the transcript to a file that is named for the running test.
    fn save(&self, folder: &Path) -> io::Result<()> {
        let test = thread::current().name().unwrap_or("unnamed").replace("::", "-");
        let mut file =
            File::options().create(true).append(true).open(folder.join(test + ".log"))?;
        writeln!(file, "--- {}\n{}", self.description, self.transcript.join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.transcript.extend(self.lines.try_iter());
        if let Some(folder) = env::var_os("HIGHBAR_CONSOLE_LOGS") {
            // A panic in a drop could abort the other tests.
            self.save(folder.as_ref()).unwrap_or_else(|cause| eprintln!("{folder:?}: {cause}"));
        }
        if thread::panicking() {
            let first = self.transcript.len().saturating_sub(LINES_SHOWN_ON_FAILURE);
            eprintln!("--- {}\n{}", self.description, self.transcript[first..].join("\n"));
        }
    }
}
