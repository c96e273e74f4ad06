//! `highbar doctor`: prints what the queue manager's DISPLAY DOCTOR says.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use highbar_client::Connection;
use highbar_kernel::admin::doctor::STALLED_AFTER_S;
use highbar_kernel::admin::{self, Datum, Object};
use serde::Serialize;

use super::{all_pages, connect, exit_status, print};
use crate::url::UrlOption;

const LINE_WIDTH: usize = 100;
/// Each keyword with its heading. Those after the third are numbers.
const COLUMNS: [(&str, &str); 8] = [
    ("QUEUE", "QUEUE"),
    ("USERID", "USER"),
    ("APPLTAG", "APPLICATION"),
    ("CONNS", "CONNS"),
    ("HANDLES", "HANDLES"),
    ("IPPROCS", "INPUT"),
    ("OPPROCS", "OUTPUT"),
    ("BROWSERS", "BROWSE"),
];
const TEXT_COLUMNS: usize = 3;

#[derive(clap::Args, Debug)]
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(exit_status(examine(&args)))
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

pub(super) fn objects(connection: &mut Connection, command: &str) -> anyhow::Result<Vec<Object>> {
    let reply = all_pages(connection, command).context("the queue manager did not answer")?;
    ensure!(reply.is_ok(), "{}", admin::mqsc_lines(&reply).join(" "));
    Ok(reply.objects)
}

pub(super) fn shown(object: &Object, keyword: &str) -> String {
    admin::printable(&object.get(keyword).map(Datum::to_string).unwrap_or_default())
}

fn table(handles: &[Object]) -> Vec<String> {
    if handles.is_empty() {
        return ["No application has a queue open.".into()].into();
    }
    let headings = COLUMNS.map(|(_, heading)| heading.to_owned());
    let cells = handles.iter().map(|sum| COLUMNS.map(|(keyword, _)| shown(sum, keyword)));
    let rows: Vec<_> = [headings].into_iter().chain(cells).collect();
    let widths: [usize; COLUMNS.len()] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let padded = |(column, (cell, width)): (usize, (&String, usize))| match column {
        ..TEXT_COLUMNS => format!("{cell:<width$}"),
        _ => format!("{cell:>width$}"),
    };
    let line = |row: &[String; COLUMNS.len()]| {
        row.iter().zip(widths).enumerate().map(padded).collect::<Vec<_>>().join("  ")
    };
    rows.iter().map(line).collect()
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
