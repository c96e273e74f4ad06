//! One queue manager of a node. Commands go to its console, so they need no user.

mod keeper;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, bail, ensure};
use highbar_kernel::admin::{Object, Reply, mqsc_lines};
use highbar_kernel::qmgr::Reason;
use highbar_linux::{Volume, VolumeError};
use rustix::process::{Pid, Signal, kill_process};

use super::{lock, log, separate_log};
use crate::node::config::{Config, DATA, Displays, Group};
use crate::node::folder::{self, CONFIG, SCRIPT};
use crate::node::protocol::Report;
use crate::node::session::RETRY_PAUSE;

/// One that is recovering reads no commands.
const DISPLAY_PATIENCE: Duration = Duration::from_secs(3);
const ORDER_PATIENCE: Duration = Duration::from_secs(60);
/// Then it is killed, which loses nothing that was confirmed.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// The console's limit, less a tag.
const COMMAND_BYTES_MAX: usize = (32 << 10) - 32;

pub struct Manager {
    pub folder: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    config: Config,
    /// A keeper's thread is alive.
    is_kept: bool,
    is_ending: bool,
    process: Option<Process>,
    failure: Option<String>,
    failures: u64,
    tags_used: u64,
}

/// It has not been waited for, so its ID is still its own.
struct Process {
    id: u32,
    input: SyncSender<String>,
    waiting: BTreeMap<u64, Sender<String>>,
}

impl Manager {
    pub fn new(folder: PathBuf, config: Config) -> Arc<Self> {
        let state = State {
            config,
            is_kept: false,
            is_ending: false,
            process: None,
            failure: None,
            failures: 0,
            tags_used: 0,
        };
        Arc::new(Self { folder, state: state.into(), changed: Condvar::new() })
    }

    pub fn config(&self) -> Config {
        lock(&self.state).config.clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut Config)) -> anyhow::Result<Config> {
        let mut state = lock(&self.state);
        let mut config = state.config.clone();
        change(&mut config);
        folder::write_json(&self.folder.join(CONFIG), &config)?;
        state.config = config.clone();
        Ok(config)
    }

    /// Does nothing to one that is running.
    pub fn start(
        self: &Arc<Self>,
        program: &OsStr,
        group: Option<&Group>,
        is_hidden: bool,
    ) -> anyhow::Result<()> {
        let config = self.config();
        let mut arguments = config.arguments(group)?;
        if is_hidden {
            arguments.push("--listen=127.0.0.1:0".into());
        } else {
            arguments.push(format!("--listen={}", config.listen));
            arguments.extend(self.folder.join(SCRIPT).exists().then(|| format!("--mqsc={SCRIPT}")));
        }
        self.change(|it| (it.is_started, it.ended_as) = (!is_hidden, Displays::default()))?;
        let mut state = lock(&self.state);
        ensure!(!(state.is_kept && state.is_ending), "{} is still ending", config.name);
        if !state.is_kept {
            let (manager, program) = (self.clone(), program.to_owned());
            thread::Builder::new().spawn(move || keeper::keep(&manager, &program, &arguments))?;
            (state.is_kept, state.is_ending) = (true, false);
            (state.failure, state.failures) = (None, 0);
        }
        Ok(())
    }

    /// Stops it, and it stays stopped when the supervisor next starts.
    pub fn end(&self) -> anyhow::Result<()> {
        let ended_as = self.inspect().last_known().clone();
        self.change(|config| (config.is_started, config.ended_as) = (false, ended_as))?;
        self.stop();
        Ok(())
    }

    pub fn stop(&self) {
        let mut state = lock(&self.state);
        state.is_ending = true;
        self.changed.notify_all();
        for (signal, patience) in [(Signal::TERM, STOP_PATIENCE), (Signal::KILL, Duration::MAX)] {
            let id = state.process.as_ref().and_then(|it| Pid::from_raw(it.id.cast_signed()));
            id.into_iter().for_each(|id| _ = kill_process(id, signal));
            let waited = self.changed.wait_timeout_while(state, patience, |state| state.is_kept);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn delete(&self) -> anyhow::Result<()> {
        let state = lock(&self.state);
        ensure!(!state.is_kept, "{} is running: end it first", state.config.name);
        let data = self.folder.join(DATA);
        // One that is missing or damaged can still be deleted. One that was run by hand cannot.
        let volume = match Volume::open_read_only(&data) {
            Err(in_use @ VolumeError::InUse(_)) => return Err(in_use.into()),
            volume => volume.ok(),
        };
        if let Some(Err(cause)) = volume.as_ref().map(separate_log::remove) {
            let name = &state.config.name;
            log(
                id!("NODE0009W"),
                format_args!("any log that {name} has in LOGDIR stays: {cause:#}"),
            );
        }
        // The configuration goes last, so that after a failure the command can be given again.
        let mut paths = [data, self.folder.clone()].into_iter().filter(|path| path.exists());
        paths.try_for_each(|it| fs::remove_dir_all(&it).context(format!("cannot remove {it:?}")))
    }

    pub fn inspect(&self) -> Report {
        let displays = self.displays().unwrap_or_default();
        let state = lock(&self.state);
        Report {
            config: state.config.clone(),
            is_kept: state.is_kept,
            process_id: state.process.as_ref().map(|process| process.id),
            failure: state.failure.clone(),
            failures: state.failures,
            displays,
        }
    }

    fn displays(&self) -> anyhow::Result<Displays> {
        let display = |what: &str| -> anyhow::Result<Option<Object>> {
            let reply = self.command(&format!("DISPLAY {what}"), DISPLAY_PATIENCE)?;
            Ok(Reply::from_json(&reply)?.objects.pop())
        };
        let (hastatus, drstatus) = (display("HASTATUS")?, display("DRSTATUS")?);
        Ok(Displays { qmstatus: display("QMSTATUS")?, hastatus, drstatus })
    }

    /// The reply, as JSON.
    pub fn command(&self, command: &str, patience: Duration) -> anyhow::Result<String> {
        ensure!(!command.contains(['\n', '\r']), "a command must be one line");
        ensure!(command.len() <= COMMAND_BYTES_MAX, "the command is too long for the console");
        let (sender, reply) = mpsc::channel();
        let mut state = lock(&self.state);
        state.tags_used += 1;
        let (tag, name) = (state.tags_used, state.config.name.clone());
        let process = state.process.as_mut().with_context(|| format!("{name} is not running"))?;
        let sent = process.input.try_send(format!("@{tag} {command}\n"));
        sent.ok().with_context(|| format!("{name} is not reading commands"))?;
        process.waiting.insert(tag, sender);
        drop(state);
        let reply = reply.recv_timeout(patience);
        lock(&self.state).process.iter_mut().for_each(|it| drop(it.waiting.remove(&tag)));
        match reply {
            Ok(reply) => Ok(reply),
            Err(RecvTimeoutError::Timeout) => bail!("{name} has not answered, and may yet act"),
            Err(RecvTimeoutError::Disconnected) => bail!("{name} restarted before it answered"),
        }
    }

    /// A command that must succeed. It is given again if it meets an IPL, as one does just after a
    /// half has stepped down.
    pub fn order(&self, command: &str) -> anyhow::Result<()> {
        let began = Instant::now();
        loop {
            let reply = self.command(command, ORDER_PATIENCE);
            let (may_pass, failure) = match reply.and_then(|json| Ok(Reply::from_json(&json)?)) {
                Ok(reply) if reply.is_ok() => return Ok(()),
                Ok(reply) => {
                    let text = mqsc_lines(&reply).join(" ");
                    (reply.reason == Some(Reason::Quiescing.code()), anyhow::Error::msg(text))
                }
                Err(failure) => (lock(&self.state).process.is_some(), failure),
            };
            if !may_pass || began.elapsed() > ORDER_PATIENCE {
                return Err(failure);
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    /// Now if it is running, and otherwise at its next start. Its volume remembers it from then on.
    pub fn suspend(&self, suspends: bool) -> anyhow::Result<()> {
        if lock(&self.state).process.is_some() {
            return self.order(suspension(suspends));
        }
        let at_start = Some(suspends);
        self.change(|it| it.ha.iter_mut().for_each(|ha| ha.suspend_at_start = at_start)).map(drop)
    }
}

fn suspension(suspends: bool) -> &'static str {
    if suspends { "SUSPEND HA" } else { "RESUME HA" }
}
