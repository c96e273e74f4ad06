//! One queue manager of a node. Commands go to its console, so they need no user.

mod keeper;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use highbar_kernel::admin::{Object, Reply, mqsc_lines};
use highbar_kernel::qmgr::Reason;
use highbar_linux::{Volume, VolumeError};
use rustix::process::{Pid, Signal, kill_process};

use super::{lock, log, separate_log};
use crate::node::config::{Config, DATA, Displays, Group, Ha};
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
    program: OsString,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// It is kept while a keeper's thread is alive. Its process ID and displays are filled in
    /// when it is asked for.
    report: Report,
    is_ending: bool,
    process: Option<Process>,
    tags_used: u64,
}

/// It has not been waited for, so its ID is still its own.
struct Process {
    id: u32,
    input: SyncSender<String>,
    waiting: BTreeMap<u64, Sender<String>>,
}

impl Manager {
    pub fn new(folder: PathBuf, config: Config, program: &OsStr) -> Arc<Self> {
        let report = Report::of_ended(config);
        let state = State { report, is_ending: false, process: None, tags_used: 0 }.into();
        Arc::new(Self { folder, program: program.into(), state, changed: Condvar::new() })
    }

    pub fn config(&self) -> Config {
        lock(&self.state).report.config.clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut Config)) -> Result<Config> {
        let mut state = lock(&self.state);
        let mut config = state.report.config.clone();
        change(&mut config);
        folder::write_json(&self.folder.join(CONFIG), &config)?;
        state.report.config = config.clone();
        Ok(config)
    }

    pub fn change_ha(&self, change: impl FnMut(&mut Ha)) -> Result<Config> {
        self.change(|config| config.ha.iter_mut().for_each(change))
    }

    /// Does nothing to one that is running.
    pub fn start(self: &Arc<Self>, group: Option<&Group>, is_hidden: bool) -> Result<()> {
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
        ensure!(!(state.report.is_kept && state.is_ending), "{} is still ending", config.name);
        if !state.report.is_kept {
            let manager = self.clone();
            thread::Builder::new().spawn(move || keeper::keep(&manager, &arguments))?;
            (state.report.is_kept, state.is_ending) = (true, false);
            (state.report.failure, state.report.failures) = (None, 0);
        }
        Ok(())
    }

    /// Stops it, and it stays stopped when the supervisor next starts.
    pub fn end(&self) -> Result<()> {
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
            let waited =
                self.changed.wait_timeout_while(state, patience, |state| state.report.is_kept);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn delete(&self) -> Result<()> {
        let state = lock(&self.state);
        let name = &state.report.config.name;
        ensure!(!state.report.is_kept, "{name} is running: end it first");
        let data = self.folder.join(DATA);
        // One that is missing or damaged can still be deleted. One that was run by hand cannot.
        let volume = match Volume::open_read_only(&data) {
            Err(in_use @ VolumeError::InUse(_)) => return Err(in_use.into()),
            volume => volume.ok(),
        };
        if let Some(Err(cause)) = volume.as_ref().map(separate_log::remove) {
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
        let process_id = state.process.as_ref().map(|process| process.id);
        Report { process_id, displays, ..state.report.clone() }
    }

    fn displays(&self) -> Result<Displays> {
        let display = |what: &str| -> Result<Option<Object>> {
            let reply = self.command(&format!("DISPLAY {what}"), DISPLAY_PATIENCE)?;
            Ok(Reply::from_json(&reply)?.objects.pop())
        };
        let (hastatus, drstatus) = (display("HASTATUS")?, display("DRSTATUS")?);
        Ok(Displays { qmstatus: display("QMSTATUS")?, hastatus, drstatus })
    }

    /// The reply, as JSON.
    pub fn command(&self, command: &str, patience: Duration) -> Result<String> {
        ensure!(!command.contains(['\n', '\r']), "a command must be one line");
        ensure!(command.len() <= COMMAND_BYTES_MAX, "the command is too long for the console");
        let (sender, reply) = mpsc::channel();
        let mut state = lock(&self.state);
        state.tags_used += 1;
        let (tag, name) = (state.tags_used, state.report.config.name.clone());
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
    pub fn order(&self, command: &str) -> Result<()> {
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
    pub fn suspend(&self, suspends: bool) -> Result<()> {
        if lock(&self.state).process.is_some() {
            return self.order(suspension(suspends));
        }
        self.change_ha(|ha| ha.suspend_at_start = Some(suspends)).map(drop)
    }
}

fn suspension(suspends: bool) -> &'static str {
    if suspends { "SUSPEND HA" } else { "RESUME HA" }
}
