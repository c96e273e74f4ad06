//! Findings on messages that are on the volume and cannot be had.

use highbar_broker::system::System;
use highbar_queues::{GIVE_UP, Withheld};

use super::{Finding, FindingKind, Findings, Severity};
use crate::lexer::quote;

fn table(system: &System) -> Option<Finding> {
    let lost = Some(system.qmgr.damaged_records()).filter(|lost| *lost > 0)?;
    let (severity, effect, advice) = match system.qmgr.security_digest() {
        None => (
            Severity::Critical,
            "Security records are among them, so no client is admitted.",
            "Stop the queue manager: highbar salvage recovers what it can. Or enter RESET \
                 SECURITY, and define users, authority and channels again.",
        ),
        Some(_) => (
            Severity::Warning,
            "Security is whole, but messages that were in doubt may have arrived twice.",
            "Nothing waits for them. To be rid of them, stop the queue manager and run \
                 highbar salvage.",
        ),
    };
    let text = format!("Up to {lost} records of the table are damaged. {effect}");
    Some(Finding { severity, ..Finding::new(FindingKind::Damaged, lost, text, advice) })
}

pub fn examine(system: &System, findings: &mut Findings) {
    table(system).into_iter().for_each(|it| findings.add(it));
    let mut add = |queue, finding| {
        findings.add(Finding { severity: Severity::Critical, queue, ..finding });
    };
    for (name, Withheld { unreadable, damaged }) in system.qmgr.withheld() {
        if unreadable > 0 {
            let text = format!(
                "The disk fails to read up to {unreadable} messages of {name}. Gets wait for them, \
                 so that the order is kept."
            );
            let advice = format!(
                "Mend the disk: the read is tried again every second. If it never succeeds, \
                 {GIVE_UP} passes over those messages and no others."
            );
            let finding = Finding::new(FindingKind::Unreadable, unreadable, text, advice);
            add(Some(name.clone()), finding);
        }
        if damaged > 0 {
            let text = format!("{name} has {damaged} damaged messages, which gets pass over.");
            let advice = format!(
                "Stop the queue manager: highbar salvage recovers what it can. Or give them up: \
                 get the other messages, then CLEAR QLOCAL({}).",
                quote(&name)
            );
            add(Some(name), Finding::new(FindingKind::Damaged, damaged, text, advice));
        }
    }
    if system.qmgr.filing_awaits_read() {
        let text = "The disk fails to read a record that a checkpoint needs.".into();
        let advice = "Mend the disk. After 60 s the volume stops; what was confirmed is safe.";
        add(None, Finding::new(FindingKind::Unreadable, 1, text, advice));
    }
    if system.qmgr.has_lost_objects() {
        let text =
            "Both copies of a record of QCCRs are damaged, so its objects are left out.".into();
        let advice = "Stop the queue manager: highbar salvage recovers the messages.";
        add(None, Finding::new(FindingKind::Damaged, 1, text, advice));
    }
}
