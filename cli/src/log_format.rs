//! `--log-format json`: the console as one JSON object a line.
//!
//! Standard output is led through a pipe and rewritten, so it makes no difference who wrote a
//! line: the core, its machine, a guest or the emulator's runner.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use highbar_kernel::console::{escape_controls, split_message};
use serde::Serialize;
use time::UtcDateTime;

/// For a line that goes on from a message, such as a row of a display or of a dump.
const CONTINUATION: &str = "HBAR0141I";
const NOT_STARTED: &str = "HBAR0142E";
/// How long the end waits for the reader to take the last lines.
const LAST_LINES_WAIT: Duration = Duration::from_secs(2);

/// A console line from before the IPL.
pub fn warn(id: &str, text: impl Display) {
    let _ = writeln!(io::stdout(), "{id} {text}");
}

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct LogOptions {
    /// How the console's lines are written to standard output
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// A message ID, the time of day and the text
    Text,
    /// One object a line: time, id, severity and text
    Json,
}

#[derive(Serialize)]
struct Entry<'a> {
    time: &'a str,
    id: &'a str,
    severity: &'a str,
    text: &'a str,
}

impl LogOptions {
    pub fn around(
        self,
        work: impl FnOnce() -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        if self.log_format == Format::Text {
            return work();
        }
        let _rewriter = Rewriter::start().context("cannot set up --log-format json")?;
        // Standard error gets the cause as well, but a collector may be reading only this.
        work().inspect_err(|cause| {
            let cause = escape_controls(&format!("{cause:#}"));
            let _ = writeln!(io::stdout(), "{NOT_STARTED} {cause}");
        })
    }
}

/// Dropping it gives standard output back.
struct Rewriter {
    original: OwnedFd,
    /// Disconnects when the last line has been written.
    finished: Receiver<()>,
}

impl Rewriter {
    fn start() -> io::Result<Self> {
        let original = io::stdout().as_fd().try_clone_to_owned()?;
        let (mut sink, (lines, inlet)) = (File::from(original.try_clone()?), io::pipe()?);
        let (working, finished) = mpsc::channel();
        thread::Builder::new().name("console-json".into()).spawn(move || {
            for line in BufReader::new(lines).split(b'\n').map_while(Result::ok) {
                let json = to_json(String::from_utf8_lossy(&line).trim_end(), SystemTime::now());
                highbar_linux::write_patiently(&mut sink, json.as_bytes());
            }
            drop(working);
        })?;
        highbar_linux::redirect_stdout(inlet.as_fd())?;
        Ok(Self { original, finished })
    }
}

impl Drop for Rewriter {
    fn drop(&mut self) {
        let _ = highbar_linux::redirect_stdout(self.original.as_fd());
        let _ = self.finished.recv_timeout(LAST_LINES_WAIT);
    }
}

fn to_json(line: &str, now: SystemTime) -> String {
    let (id, text) = split_message(line).unwrap_or((CONTINUATION, line));
    let severity = match id.chars().last() {
        Some('W') => "warning",
        Some('E') => "error",
        Some('T') => "fatal",
        _ => "info",
    };
    let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let at = UtcDateTime::from_unix_timestamp(since_1970.as_secs() as i64);
    let at = at.unwrap_or(UtcDateTime::UNIX_EPOCH);
    let ((hour, minute, second), ms) = (at.as_hms(), since_1970.subsec_millis());
    let time = format!("{}T{hour:02}:{minute:02}:{second:02}.{ms:03}Z", at.date());
    serde_json::to_string(&Entry { time: &time, id, severity, text }).expect("it is all text")
        + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_split_into_its_parts_and_its_text_stays_text() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_millis(1_708_016_701_009);
        for (line, rest) in [
            (
                "HBAR0402W 17.05.01 \"Q\" \\",
                r#""HBAR0402W","severity":"warning","text":"\"Q\" \\""#,
            ),
            ("CPSE0001T 1 é", r#""CPSE0001T","severity":"fatal","text":"1 é""#),
            ("AMQ8147E: Not found.", r#""AMQ8147E","severity":"error","text":"Not found.""#),
            ("   HBAR0100I x", r#""HBAR0141I","severity":"info","text":"   HBAR0100I x""#),
        ] {
            let expected = format!("{{\"time\":\"2024-02-15T17:05:01.009Z\",\"id\":{rest}}}\n");
            assert_eq!(to_json(line, now), expected);
        }
    }
}
