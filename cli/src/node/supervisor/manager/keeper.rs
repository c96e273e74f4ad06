//! The thread that runs one `highbar run`, logs its console, and restarts it when it fails.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use highbar_hal::console::{MessageId, Severity};
use highbar_kernel::admin::split_tag;
use highbar_linux::Child;

use super::{Manager, Process, lock, log, suspension};
use crate::node::folder::CONSOLE_LOG;

const COMMANDS_WAITING_MAX: usize = 64;
/// Then the log is put aside, in place of the one before.
const LOG_BYTES_MAX: u64 = 8 << 20;
/// One that ran for this long is restarted at once, before its standby would take over. One that
/// keeps failing waits for longer and longer, and so leaves the work to the standby.
const STEADY_AFTER: Duration = Duration::from_secs(30);
const PAUSE_LEAST: Duration = Duration::from_secs(2);
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// Said by each IPL, which ends the commands of the one before.
const IPL_MESSAGE: MessageId = id!("HBAR0104I");

pub fn keep(manager: &Manager, arguments: &[String]) {
    let (name, mut pause) = (manager.config().name, Duration::ZERO);
    loop {
        let began = Instant::now();
        let failure = run_once(manager, arguments);
        let failure = failure.unwrap_or_else(|error| Some(format!("it cannot be run: {error}")));
        let mut state = lock(&manager.state);
        if let Some(failure) = failure.filter(|_| !state.is_ending) {
            if began.elapsed() > STEADY_AFTER {
                pause = Duration::ZERO;
            }
            let text = format!("{name} failed, and restarts in {} s: {failure}", pause.as_secs());
            log(id!("NODE0005W"), text);
            state.report.failure = Some(failure);
            state.report.failures += 1;
            let waited = manager.changed.wait_timeout_while(state, pause, |it| !it.is_ending);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            pause = (pause * 2).clamp(PAUSE_LEAST, PAUSE_MAX);
            if !state.is_ending {
                continue;
            }
        }
        log(id!("NODE0006I"), format_args!("{name} has ended"));
        state.report.is_kept = false;
        return manager.changed.notify_all();
    }
}

/// Why it failed, unless it stopped cleanly.
fn run_once(manager: &Manager, arguments: &[String]) -> io::Result<Option<String>> {
    let ((keys, mut keyboard), (output, screen)) = (io::pipe()?, io::pipe()?);
    let (input, lines) = mpsc::sync_channel::<String>(COMMANDS_WAITING_MAX);
    let typist = move || lines.iter().try_for_each(|line| keyboard.write_all(line.as_bytes()));
    thread::Builder::new().spawn(typist)?;
    let mut command = Command::new(&manager.program);
    command.arg0("highbar").arg("run").args(arguments).current_dir(&manager.folder);
    command.stdin(keys).stdout(screen.try_clone()?).stderr(screen);

    let mut state = lock(&manager.state);
    if state.is_ending {
        return Ok(None);
    }
    let suspends = state.report.config.ha.as_ref().and_then(|ha| ha.suspend_at_start);
    suspends.into_iter().for_each(|it| drop(input.try_send(format!("{}\n", suspension(it)))));
    let mut child = Child::spawn(command, Vec::new())?;
    let name = &state.report.config.name;
    log(id!("NODE0007I"), format_args!("{name} is starting as process {}", child.id()));
    state.process = Some(Process { id: child.id(), input, waiting: BTreeMap::new() });
    drop(state);
    if suspends.is_some() {
        // If this fails, the command is only given once more.
        let _ = manager.change_ha(|ha| ha.suspend_at_start = None);
    }

    let complaint = follow(manager, output);
    lock(&manager.state).process = None;
    let status = child.wait()?;
    let complaint = complaint.filter(|_| status.code().is_some());
    Ok((!status.success()).then(|| complaint.unwrap_or(status.to_string())))
}

/// Reads its output to the end, and returns the last error in it.
fn follow(manager: &Manager, output: PipeReader) -> Option<String> {
    let path = manager.folder.join(CONSOLE_LOG);
    let (mut file, mut complaint, mut has_started) = (None, None, false);
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let with_process = |act: &dyn Fn(&mut Process)| {
            lock(&manager.state).process.iter_mut().for_each(act);
        };
        if let Some((tag, reply)) = split_tag(&line) {
            with_process(&|it| drop(it.waiting.remove(&tag).map(|to| to.send(reply.into()))));
            continue;
        }
        let (first_word, rest) = line.split_once(' ').unwrap_or_default();
        let id = MessageId::parse(first_word);
        if id == Some(IPL_MESSAGE) && std::mem::replace(&mut has_started, true) {
            with_process(&|process| process.waiting.clear());
        } else if matches!(first_word, "highbar:" | "error:") {
            complaint = Some(rest.into());
        } else if id.is_some_and(|id| id.severity() == Severity::Error) {
            complaint = Some(line.to_string());
        }
        // A full disk must not stop the queue manager, nor the reading.
        file = append(file, &path, &line).ok();
    }
    complaint
}

fn append(file: Option<File>, path: &Path, line: &str) -> io::Result<File> {
    let open = || File::options().create(true).append(true).mode(0o600).open(path);
    let mut file = file.map_or_else(open, Ok)?;
    if file.metadata()?.len() > LOG_BYTES_MAX {
        fs::rename(path, path.with_extension("log.1"))?;
        file = open()?;
    }
    file.write_all(format!("{line}\n").as_bytes()).map(|()| file)
}
