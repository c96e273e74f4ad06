//! `--log-format json`: the console as one JSON object a line.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use highbar_hal::Utc;
use highbar_hal::console::{Message, MessageId, Severity};
use highbar_kernel::console::escape_controls;
use highbar_linux::{LAYOUT, laid_out};
use serde::Serialize;

/// For a line that goes on from a message, such as a row of a display or of a dump.
const CONTINUATION: MessageId = id!("HBAR0141I");

/// A console line from outside a queue manager.
pub fn log(id: MessageId, text: impl Display) {
    let line = laid_out(Message::new(id, &escape_controls(&text.to_string())));
    let _ = io::stdout().write_all(line.as_bytes());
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
    /// One object a line: time, id, severity, text, and any queue or channel
    Json,
}

#[derive(Serialize)]
struct Entry<'a> {
    time: &'a str,
    id: MessageId,
    severity: Severity,
    text: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<&'a str>,
}

impl LogOptions {
    pub fn around(self, work: impl FnOnce() -> Result<ExitCode>) -> Result<ExitCode> {
        if self.log_format == Format::Text {
            return work();
        }
        LAYOUT.get_or_init(|| |message| to_json(message, SystemTime::now()));
        // Standard error gets the cause as well, but a collector may be reading only this.
        work().inspect_err(|cause| log(id!("HBAR0142E"), format_args!("{cause:#}")))
    }
}

fn to_json(Message { id, text, queue, channel, .. }: Message<'_>, now: SystemTime) -> String {
    let (id, text) = (id.unwrap_or(CONTINUATION), text.trim_end());
    let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let time = Utc::at(since_1970.as_millis() as u64).map(Utc::rfc_3339).unwrap_or_default();
    let entry = Entry { time: &time, id, severity: id.severity(), text, queue, channel };
    serde_json::to_string(&entry).expect("it is all text")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
            let expected = format!("{{\"time\":\"2024-02-15T17:05:01.009Z\",\"id\":{rest}}}");
            assert_eq!(to_json(Message::read(line), now), expected);
        }
    }
}
