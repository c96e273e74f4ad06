//! `highbar verify`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use highbar_kernel::offline::{self, Finding, QueueSummary};

use super::{Meter, Stopped, say};

pub fn run(stopped: Stopped) -> Result<ExitCode> {
    let (volume, linux) = stopped.open()?;
    let mut meter = Meter::new();
    let report = offline::verify(linux, &mut move |progress| meter.show(progress))
        .map_err(|cause| anyhow!("cannot verify {:?}: {cause}", volume.path()))?;

    for remnant in &report.remnants {
        say(format!("note: {remnant}. A power cut can leave that, and the next IPL copes"))?;
    }
    report.findings.iter().try_for_each(say)?;
    for QueueSummary { name, depth, damaged_messages } in &report.queues {
        if *damaged_messages > 0 {
            say(format!("queue {name}: up to {damaged_messages} of {depth} messages are damaged"))?;
        }
    }
    if report.is_whole() {
        let messages = report.queues.iter().map(|queue| u128::from(queue.depth)).sum::<u128>();
        say(format!(
            "the volume is whole: queues {}, messages {messages}, pool records {}, log blocks to \
             replay {}",
            report.queues.len(),
            report.pool_records,
            report.log_blocks,
        ))?;
        return Ok(ExitCode::SUCCESS);
    }
    let faults = report.findings.len() as u64 + report.findings_left_out;
    let advice = if report
        .findings
        .iter()
        .all(|finding| matches!(finding, Finding::BadCopy(_) | Finding::BadIds(_)))
    {
        "Nothing is lost, and highbar salvage writes a whole volume"
    } else {
        "Restore a backup, or let highbar salvage recover every undamaged message"
    };
    say(format!("the volume is NOT whole: faults {faults}. {advice}"))?;
    Ok(ExitCode::FAILURE)
}
