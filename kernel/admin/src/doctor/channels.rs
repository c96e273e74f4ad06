//! Findings on sender channels behind which messages are piling up.

use alloc::string::String;

use highbar_broker::channels;
use highbar_broker::registry::{SenderState, SenderStatus};
use highbar_broker::system::System;
use highbar_queues::Outflow;

use super::{Finding, FindingKind, Findings};
use crate::lexer::quote;

pub fn examine(system: &System, stalled_after_s: u64, findings: &mut Findings) {
    for status in channels::statuses(system).iter().filter(|it| it.depth > 0) {
        let age_s = (system.ecbs.wall() - status.since).as_secs();
        let is_growing =
            status.state == SenderState::Retrying && status.depth > status.depth_at_failure;
        let needs_operator = status.state == SenderState::Paused && status.unusable_queue.is_some();
        if (is_growing || needs_operator || age_s >= stalled_after_s)
            && let Some(advice) = advice(system, status)
        {
            let SenderStatus { name, xmitq, depth, depth_at_failure, last_error, .. } = status;
            let mut text = format!(
                "Channel {name} has been {} for {age_s} s, and {xmitq} has a depth of {depth}",
                status.state.keyword()
            );
            if is_growing {
                text += &format!(", up from {depth_at_failure}");
            }
            text += &if last_error.is_empty() { ".".into() } else { format!(". {last_error}.") };
            let finding = Finding::new(FindingKind::Channel, *depth, text, advice);
            findings.add(Finding { queue: Some(xmitq.as_str().into()), ..finding });
        }
    }
}

fn advice(system: &System, status: &SenderStatus) -> Option<String> {
    let (name, xmitq) = (quote(&status.name), quote(&status.xmitq));
    let swing = format!("SWING QLOCAL({xmitq}) TOQLOCAL(name) sends its messages another way.");
    Some(match (status.state, system.qmgr.outflow(&status.xmitq)) {
        (_, Outflow::Swung) if status.in_doubt > 0 => format!(
            "{} are in doubt. If {} will not come back, RESOLVE CHANNEL({name}) ACTION(BACKOUT) \
             lets them follow the swing.",
            status.in_doubt, status.conname
        ),
        (_, Outflow::Swung) => format!("It is swung: DISPLAY QLOCAL({xmitq}) SWINGTO."),
        (_, Outflow::Inhibited) => format!("ALTER QLOCAL({xmitq}) GET(ENABLED)"),
        (SenderState::Retrying, _) => {
            format!("Mend the far end, and it goes on by itself. {swing}")
        }
        (SenderState::Paused, _) if let Some(queue) = &status.unusable_queue => format!(
            "Define {} at the far end, or give the channel's user the authority that it lacks, and the channel goes on \
             in order. If the name is wrong, ALTER CHANNEL({name}) CHLTYPE(SDR) DESTERR(DEADQ) \
             makes dead letters of the messages for it.",
            quote(queue)
        ),
        (SenderState::Paused, _) => format!("See that the far queue can take messages. {swing}"),
        (SenderState::Stopped | SenderState::Inactive, _) => format!("START CHANNEL({name})"),
        _ => return None,
    })
}

/// Tells whether a queue is left to the findings here.
pub fn explained(system: &System) -> impl Fn(&str) -> bool + use<> {
    let statuses = channels::statuses(system);
    move |queue| statuses.iter().any(|it| it.xmitq == queue && it.state != SenderState::Running)
}
