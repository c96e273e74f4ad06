//! Queue managers on temporary volumes.

use std::fmt::Display;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::PATIENCE;
use crate::{Certificates, Ended, Load, Process, highbar, scratch_folder};

const READY: &str = "READY amqp://";
const STATUS_POLL: Duration = Duration::from_millis(100);
/// The user and password with which the helpers log in, once a setup has users.
pub const ADMINISTRATOR: (&str, &str) = ("tester", "tester-s3cret");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// `highbar run`
    Linux,
    /// `highbar ipl`
    Qemu,
}

/// A volume and the way to start a queue manager on it, as often as wanted.
pub struct Setup {
    folder: TempDir,
    host: Host,
    arguments: Vec<String>,
    startup_commands: String,
    has_users: bool,
}

impl Setup {
    pub fn new(host: Host) -> Self {
        let folder = scratch_folder();
        Self {
            folder,
            host,
            arguments: Vec::new(),
            startup_commands: String::new(),
            has_users: false,
        }
    }

    /// The same volume under another host.
    pub fn on(self, host: Host) -> Self {
        Self { host, ..self }
    }

    pub fn argument(mut self, argument: &str) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub fn option(self, name: &str, value: impl Display) -> Self {
        self.argument(name).argument(&value.to_string())
    }

    pub(crate) fn has_option(&self, name: &str) -> bool {
        self.arguments.iter().any(|argument| argument.starts_with(name))
    }

    /// What `--listen` is given.
    pub fn address(&self) -> SocketAddr {
        let value = self.arguments.iter().skip_while(|argument| *argument != "--listen").nth(1);
        value.expect("the setup has a fixed address").parse().unwrap()
    }

    /// A keypoint A setting, such as `MQM=8M`.
    pub fn set(self, setting: &str) -> Self {
        self.argument("--set").argument(setting)
    }

    /// A command for the `--mqsc` file of every start.
    pub fn at_start(mut self, command: &str) -> Self {
        self.startup_commands += &format!("{command}\n");
        self
    }

    pub fn queue(self, name: &str) -> Self {
        self.at_start(&format!("DEFINE QLOCAL('{name}') REPLACE"))
    }

    /// Serves TLS and accepts client certificates. Clients may do without, as the helpers do.
    pub fn tls(self) -> Self {
        self.tls_only().argument("--tls-optional")
    }

    pub fn tls_only(self) -> Self {
        let (server, ca) = (self.certificates().server(), self.certificates().ca());
        let files = [("cert", server.certificate), ("key", server.key), ("client-ca", ca)];
        files.iter().fold(self, |setup, (option, file)| {
            setup.argument(&format!("--tls-{option}")).argument(file.to_str().unwrap())
        })
    }

    pub fn certificates(&self) -> Certificates {
        Certificates::in_folder(&self.folder().join("certificates"))
    }

    /// A user who may do anything.
    pub fn user(self, name: &str, password: &str) -> Self {
        self.plain_user(name, password).at_start(&format!("ALTER USER('{name}') GROUPS('mqm')"))
    }

    /// A user with no authority. Its hash is a quick one.
    pub fn plain_user(mut self, name: &str, password: &str) -> Self {
        if !std::mem::replace(&mut self.has_users, true) {
            self = self.user(ADMINISTRATOR.0, ADMINISTRATOR.1);
        }
        self.at_start(&format!("DEFINE USER('{name}') PASSWORD('{password}') ROUNDS(1000) REPLACE"))
    }

    /// A place for the test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What `--data` is given.
    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// The command that `start` runs. It listens on port 0 unless an argument says otherwise.
    pub fn command(&self) -> Command {
        let mut command = highbar();
        command.arg(if self.host == Host::Linux { "run" } else { "ipl" });
        command.arg("--data").arg(self.data()).args(&self.arguments);
        if !self.has_option("--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        if !self.startup_commands.is_empty() {
            let script = self.folder().join("start.mqsc");
            fs::write(&script, &self.startup_commands).unwrap();
            command.arg("--mqsc").arg(script);
        }
        command
    }

    #[track_caller]
    pub fn start(&self) -> Server {
        Server { login: self.has_users.then_some(ADMINISTRATOR), ..Server::start(self.command()) }
    }

    /// It must end, naming `cause`, and never have served.
    #[track_caller]
    pub fn assert_refused(&self, cause: &str) {
        let ended = Process::run(self.command(), "");
        ended.assert_refusal(cause);
        assert!(!ended.output.contains("READY"), "{}", ended.output);
    }

    /// Waits for nothing, as a standby says no READY. The address must be a fixed one.
    pub fn spawn(&self) -> Server {
        let login = self.has_users.then_some(ADMINISTRATOR);
        Server { process: Process::spawn(self.command()), address: self.address(), login }
    }
}

/// A running queue manager. Dropping it kills it.
pub struct Server {
    /// Its standard input and output are the operator's console.
    pub process: Process,
    pub address: SocketAddr,
    /// The user and password of the helpers' clients.
    pub login: Option<(&'static str, &'static str)>,
}

/// Runs `highbar ARGUMENTS --data DATA`.
pub fn tool(arguments: &[&str], data: &Path) -> Ended {
    let mut command = highbar();
    command.args(arguments).arg("--data").arg(data);
    Process::run(command, "")
}

impl Server {
    #[track_caller]
    pub fn start(command: Command) -> Self {
        Self::when_ready(Process::spawn(command))
    }

    #[track_caller]
    pub fn when_ready(mut process: Process) -> Self {
        let line = process.wait_for(READY);
        let address = line.split_once(READY).unwrap().1.split_whitespace().next().unwrap();
        Self { process, address: address.parse().expect("HOST:PORT after READY"), login: None }
    }

    /// Reads on to the next READY.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        self.process.wait_for(READY);
    }

    /// Repeats a command, through any restart, until it shows `text`. Returns all that it showed.
    #[track_caller]
    pub fn wait_until_shown(&self, command: &str, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let shown = self.client(&["mqsc"], command).output;
            if shown.contains(text) {
                return shown;
            }
            assert!(!self.process.has_ended(), "it ended without showing {text}");
            assert!(Instant::now() < deadline, "{text} never came; the last was:\n{shown}");
            thread::sleep(STATUS_POLL);
        }
    }

    pub fn url(&self) -> String {
        let login = self.login.map(|(user, password)| format!("{user}:{password}@"));
        format!("amqp://{}{}", login.unwrap_or_default(), self.address)
    }

    /// The independent client, aimed at one queue.
    pub fn load(&self, queue: &str) -> Load {
        let load = Load::new(self.address.port(), queue).host(self.address.ip());
        self.login.into_iter().fold(load, |load, (user, password)| load.login(user, password))
    }

    /// Runs `highbar ARGUMENTS --url URL` with `input` as its standard input.
    pub fn client(&self, arguments: &[&str], input: impl Into<Vec<u8>>) -> Ended {
        let mut command = highbar();
        command.args(arguments).args(["--url", &self.url()]);
        Process::run(command, input)
    }

    /// Runs commands that must all succeed, and returns what they printed.
    #[track_caller]
    pub fn mqsc(&self, script: &str) -> String {
        self.client(&["mqsc"], script).assert_success().into()
    }

    /// The number that a command shows as `NAME(number)`.
    #[track_caller]
    pub fn number(&self, command: &str, name: &str) -> u64 {
        let shown = self.mqsc(command);
        let value = |word: &str| word.strip_prefix(name)?.trim_matches(['(', ')']).parse().ok();
        shown.split_whitespace().find_map(value).unwrap_or_else(|| panic!("no {name} in {shown}"))
    }

    #[track_caller]
    pub fn depth(&self, queue: &str) -> u64 {
        self.number(&format!("DISPLAY QLOCAL('{queue}') CURDEPTH"), "CURDEPTH")
    }

    /// `kill -9`. Fails if the queue manager had already ended by itself.
    #[track_caller]
    pub fn kill(self) {
        self.process.signal(Signal::KILL);
        let ended = self.process.wait();
        assert_eq!(ended.status.signal(), Some(Signal::KILL.as_raw()), "{}", ended.output);
    }

    /// SIGTERM. Fails unless the stop is clean; returns all that the console showed.
    #[track_caller]
    pub fn stop(self) -> String {
        self.process.signal(Signal::TERM);
        self.process.wait().assert_success().into()
    }
}
