//! `highbar doctor`: prints what the queue manager's DISPLAY DOCTOR says.

use std::process::ExitCode;

use highbar_kernel::admin::Object;
use highbar_kernel::admin::doctor::STALLED_AFTER_S;
use serde::Serialize;

use super::display::{aligned, objects, shown};
use super::{connect, exit_status, print};
use crate::url::UrlOption;

const LINE_WIDTH: usize = 100;
const KEYWORDS: [&str; 8] =
    ["QUEUE", "USERID", "APPLTAG", "CONNS", "HANDLES", "IPPROCS", "OPPROCS", "BROWSERS"];
const HEADINGS: [&str; 8] =
    ["QUEUE", "USER", "APPLICATION", "CONNS", "HANDLES", "INPUT", "OUTPUT", "BROWSE"];
const TEXT_COLUMNS: [usize; 3] = [0, 1, 2];

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 no findings, 10 some findings, 20 could not run.")]
pub struct Args {
    #[command(flatten)]
    url: UrlOption,

    /// How long a queue or a unit of work may stand still before it is reported
    #[arg(long, value_name = "SECONDS", default_value_t = STALLED_AFTER_S)]
    stalled_after: u64,

    /// Print one JSON object, and nothing else
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    handles: Vec<Object>,
    findings: Vec<Object>,
}

pub fn run(args: Args) -> ExitCode {
    exit_status(examine(&args))
}

/// Returns whether all is well.
fn examine(args: &Args) -> anyhow::Result<bool> {
    let mut connection = connect(&args.url)?;
    let findings = format!("DISPLAY DOCTOR STALLED({})", args.stalled_after);
    let report = Report {
        handles: objects(&mut connection, "DISPLAY DOCTOR TYPE(HANDLE)")?,
        findings: objects(&mut connection, &findings)?,
    };
    if args.json {
        print([serde_json::to_string(&report)?])?;
    } else {
        print(table(&report.handles).into_iter().chain(paragraphs(&report.findings)))?;
    }
    Ok(report.findings.is_empty())
}

fn table(handles: &[Object]) -> Vec<String> {
    if handles.is_empty() {
        return ["No application has a queue open.".into()].into();
    }
    let rows = handles.iter().map(|sum| KEYWORDS.map(|keyword| shown(sum, keyword)));
    aligned(HEADINGS, rows, &TEXT_COLUMNS, usize::MAX)
}

fn paragraphs(findings: &[Object]) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in findings {
        let title = format!("{} {}", shown(finding, "SEVERITY"), shown(finding, "FINDING"));
        lines.extend([String::new(), title]);
        lines.extend(wrapped(&shown(finding, "TEXT")));
        lines.extend(wrapped(&format!("Advice: {}", shown(finding, "ADVICE"))));
    }
    let count = match findings.len() {
        0 => "No findings.".into(),
        1 => "One finding.".into(),
        count => format!("{count} findings."),
    };
    lines.extend([String::new(), count]);
    lines
}

fn wrapped(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LINE_WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("  {word}")),
        }
    }
    lines
}
