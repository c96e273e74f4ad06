//! Findings on HA and DR: whatever leaves the messages with fewer copies than were asked for.

use alloc::string::String;

use highbar_broker::replica::{DrStatus, HaRole, HaStatus, Progress, Replication, Split, State};
use highbar_broker::system::System;

use super::{Finding, FindingKind, Findings, Severity};

pub fn examine(system: &System, findings: &mut Findings) {
    let status = system.replica.status();
    if let Some(ha) = &status.ha {
        pair(ha).into_iter().chain(witness(ha)).for_each(|it| findings.add(it));
        // With every link down, the partner is what is missing.
        if ha.links.iter().any(|(_, answers)| *answers) {
            for (address, _) in ha.links.iter().filter(|(_, answers)| !answers) {
                let text = format!("The heartbeat link to {address} is down.");
                let advice = "Repair it. If the other link fails too, each half takes the other \
                              for dead.";
                findings.add(Finding::new(FindingKind::Ha, 0, text, advice));
            }
        }
    }
    let is_standby = status.ha.is_some_and(|ha| ha.role == HaRole::Standby);
    status.dr.filter(|_| !is_standby).iter().filter_map(recovery).for_each(|it| findings.add(it));
}

fn pair(ha: &HaStatus) -> Option<Finding> {
    const RESUME: &str = "When the work on it is done, RESUME HA there (sethagrp -r).";
    let finding = |text: &str, advice| of(FindingKind::Ha, &ha.replication, text, advice);
    Some(match ha.replication.state {
        State::Partitioned(split) => critical(finding(
            &partitioned("The HA pair", split),
            "Choose the winner. Export what the loser holds with highbar unload or backup, then \
             SET HA ROLE(PRIMARY) on the winner (makehaprimary).",
        )),
        _ if ha.role == HaRole::Standby && ha.partner_role != Some(HaRole::Active) => {
            critical(finding(
                "This half is a standby, and no active partner is seen.",
                "Start or resume the partner. If it is gone for good, SET HA ROLE(PRIMARY) here \
                 (makehaprimary); what only the partner had is then missing.",
            ))
        }
        _ if ha.is_suspended => finding("This half is suspended, and will not take over.", RESUME),
        _ if ha.partner_is_suspended => finding("The HA partner is suspended.", RESUME),
        State::Normal => return None,
        State::Synchronizing(progress) => finding(
            &synchronizing("The standby", progress),
            "Keep the active half running: until this ends the standby cannot take over.",
        ),
        State::Unavailable | State::Inactive => finding(
            "The standby is not following, so new messages have only one copy.",
            "Start the partner, and check its --ha-peer, its secret and the network between.",
        ),
    })
}

fn witness(ha: &HaStatus) -> Option<Finding> {
    let advice = "Bring etcd back. A healthy pair goes on without it, but if either half then \
                  fails, nothing more is confirmed.";
    let text = "The witness does not answer.";
    (ha.witness_answers == Some(false))
        .then(|| Finding::new(FindingKind::Ha, 0, text.into(), advice))
}

fn recovery(dr: &DrStatus) -> Option<Finding> {
    let finding = |text: &str, advice| of(FindingKind::Dr, &dr.replication, text, advice);
    Some(match dr.replication.state {
        State::Normal => return None,
        State::Partitioned(split) => critical(finding(
            &partitioned("Disaster recovery", split),
            "Choose the winner. Export what the loser holds with highbar unload or backup, then \
             SET DR ROLE(SECONDARY) on the loser and SET DR ROLE(PRIMARY) on the winner.",
        )),
        State::Synchronizing(progress) => finding(
            &synchronizing("The DR secondary", progress),
            "A takeover before this ends would start from the secondary's older copy.",
        ),
        State::Unavailable => finding(
            "The other DR site cannot be reached.",
            "Start it, and check its --dr-peer, its secret and the network between. If the \
             primary is lost, SET DR ROLE(PRIMARY) on the secondary (makedrprimary).",
        ),
        State::Inactive => critical(finding(
            "Neither DR site is the primary.",
            "SET DR ROLE(PRIMARY) on the site that should serve (makedrprimary).",
        )),
    })
}

/// Its count is the bytes that are out of sync.
fn of(kind: FindingKind, replication: &Replication, text: &str, advice: &str) -> Finding {
    let is_split = matches!(replication.state, State::Partitioned(_));
    let cause = replication.cause.as_ref().filter(|_| !is_split);
    let cause = cause.map(|cause| format!(" The cause: {cause}."));
    let text = format!("{text}{}", cause.unwrap_or_default());
    Finding::new(kind, replication.out_of_sync_bytes, text, advice)
}

fn critical(finding: Finding) -> Finding {
    Finding { severity: Severity::Critical, ..finding }
}

fn partitioned(what: &str, Split { bytes_here, bytes_there }: Split) -> String {
    format!(
        "{what} is partitioned: since they last agreed, this side has logged {bytes_here} bytes \
         and the other {bytes_there}."
    )
}

fn synchronizing(what: &str, Progress { percent_done, seconds_left }: Progress) -> String {
    let left = seconds_left.map(|seconds| format!(", with about {seconds} s to go"));
    format!("{what} is synchronizing: {percent_done}% is done{}.", left.unwrap_or_default())
}
