//! A command's line to its node's supervisor, which it starts if need be.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::addresses::is_this_machine;
use super::config::{Config, Group, NO_GROUP, Name};
use super::folder::Folder;
use super::protocol::{Action, Overview, Report, Request, decode_answer};
use super::say;

pub const RETRY_PAUSE: Duration = Duration::from_millis(40);
const START_PATIENCE: Duration = Duration::from_secs(120);

pub struct Session {
    pub folder: Folder,
    /// Commands that change a node take turns.
    _turn: Option<File>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Here,
    Partner,
}

impl Session {
    /// It starts nothing.
    pub fn for_looking(folder: Folder) -> Self {
        Self { folder, _turn: None }
    }

    pub fn for_changes(folder: Folder) -> Result<Self> {
        let mut session = Self::for_looking(folder);
        let root = session.folder.root.clone();
        let is_ours = |it: fs::Metadata| it.uid() == rustix::process::geteuid().as_raw();
        let may_start = root.metadata().map_or(true, is_ours);
        if may_start {
            session.folder.create()?;
        }
        let turn = File::open(&root).and_then(|turn| turn.lock().map(|()| turn));
        session._turn = Some(turn.with_context(|| format!("cannot use the node {root:?}"))?);
        if !session.is_supervised()? {
            ensure!(may_start, "the node {root:?} is not running, and only its owner may start it");
            session.start_supervisor()?;
        }
        Ok(session)
    }

    fn connect(&self) -> Result<Option<UnixStream>> {
        use ErrorKind::{ConnectionRefused, NotFound};
        let unreachable = || format!("cannot reach the node {:?}", self.folder.root);
        match self.folder.with_socket(|path| UnixStream::connect(path)) {
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
            stream => stream.map(Some).with_context(unreachable),
        }
    }

    pub fn is_supervised(&self) -> Result<bool> {
        Ok(self.connect()?.is_some())
    }

    fn start_supervisor(&self) -> Result<()> {
        let path = self.folder.root.join("node.log");
        let log = File::options().create(true).append(true).mode(0o600).open(&path);
        let log = log.with_context(|| format!("cannot write {path:?}"))?;
        let mut command = highbar_linux::own_command()?;
        command.arg0("highbar").args(["node", "--node"]).arg(&self.folder.root).current_dir("/");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let (mut child, began) =
            (command.spawn().context("cannot start the node")?, Instant::now());
        while !self.is_supervised()? {
            if child.try_wait()?.is_some() || began.elapsed() > START_PATIENCE {
                let log = fs::read_to_string(&path).unwrap_or_default();
                bail!("the node did not start: {}", log.lines().last().unwrap_or_default());
            }
            thread::sleep(RETRY_PAUSE);
        }
        Ok(())
    }

    pub fn stop_supervisor(&self) -> Result<()> {
        if !self.is_supervised()? {
            return say("The node is not running.");
        }
        self.ask::<()>(Side::Here, Request::Stop)?;
        while self.is_supervised()? {
            thread::sleep(RETRY_PAUSE);
        }
        say("The node has stopped.")
    }

    pub fn ask<T: DeserializeOwned>(&self, side: Side, request: Request) -> Result<T> {
        let request = if side == Side::Here { request } else { Request::Partner(request.into()) };
        let not_running = || format!("the node {:?} is not running", self.folder.root);
        let (mut stream, mut answer) = (self.connect()?.with_context(not_running)?, Vec::new());
        let mut exchange = || -> io::Result<usize> {
            stream.write_all(&serde_json::to_vec(&request)?)?;
            stream.shutdown(Shutdown::Write)?;
            stream.read_to_end(&mut answer)
        };
        ensure!(exchange().is_ok_and(|bytes| bytes > 0), "the node's supervisor did not answer");
        let answer = decode_answer(&answer);
        if side == Side::Here { answer } else { answer.context("the other node") }
    }

    pub fn act<T: DeserializeOwned>(
        &self,
        side: Side,
        Config { name, ha, .. }: &Config,
        action: Action,
    ) -> Result<T> {
        let pair = ha.as_ref().filter(|_| side == Side::Partner).map(|ha| ha.pair.clone());
        self.ask(side, Request::Act { name: name.clone(), pair, action })
    }

    pub fn overview(&self) -> Result<Overview> {
        Ok(Overview { group: self.folder.group()?, configs: self.folder.configs()? })
    }

    pub fn group(&self) -> Result<Group> {
        self.folder.group()?.context(NO_GROUP)
    }

    pub fn config(&self, name: &Name) -> Result<Config> {
        let found = self.folder.configs()?.into_iter().find(|config| config.name == *name);
        found.with_context(|| format!("the node {:?} has no {name}", self.folder.root))
    }

    pub fn inspect(&self, side: Side, config: &Config) -> Result<Report> {
        match side == Side::Here && !self.is_supervised()? {
            true => Ok(Report::of_ended(config.clone())),
            false => self.act(side, config, Action::Inspect),
        }
    }

    /// What the node on the other side of `side` listens on, if the two share a machine.
    pub fn taken_beside(&self, side: Side) -> Result<Vec<SocketAddr>> {
        let here = self.overview()?;
        let peers = here.group.iter().flat_map(|group| &group.peers);
        Ok(match (peers.map(SocketAddr::ip).any(is_this_machine), side) {
            (false, _) => Vec::new(),
            (true, Side::Partner) => here.addresses(),
            (true, Side::Here) => {
                let there = self.ask::<Overview>(Side::Partner, Request::Describe);
                there.map(|there| there.addresses()).unwrap_or_default()
            }
        })
    }
}
