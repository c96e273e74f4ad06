//! Findings on the sync switches, the disk's ceiling and queues' memory limits.

use highbar_broker::system::System;
use highbar_store::ctka::Size;
use highbar_store::ctka::controls::FullPolicy;

use super::{Finding, FindingKind, Findings, Severity};
use crate::lexer::quote;

pub fn examine(system: &System, findings: &mut Findings) {
    [syncing(system), disk(system)].into_iter().flatten().for_each(|it| findings.add(it));
}

fn syncing(system: &System) -> Option<Finding> {
    let (warning, off) = (system.qmgr.sync_warning()?, system.qmgr.syncs_off());
    let keys = off.join("-YES ");
    let advice = format!("Unless such losses are acceptable, give ZCTKA ALTER {keys}-YES and IPL.");
    Some(Finding::new(FindingKind::NotSyncing, off.len() as u64, warning + ".", advice))
}

fn disk(system: &System) -> Option<Finding> {
    let controls = &system.qmgr.ctka().controls;
    let percent = system.qmgr.disk_percent().filter(|_| system.qmgr.is_at_disk_ceiling())?;
    let fate = if controls.disk_blocks { "are held" } else { "fail with reason 2192" };
    let most = controls.disk_percent_max;
    let text = format!("The disk is {percent}% full and DISKMAX is {most}%, so puts {fate}.");
    let advice = "Drain the largest queues, which DISPLAY QSTATUS(*) POOLS shows, free space on \
                  the disk, or raise the ceiling with ZCTKA ALTER DISKMAX-percent and IPL.";
    let finding = Finding::new(FindingKind::Limit, 100, text, advice);
    Some(Finding { severity: Severity::Critical, ..finding })
}

pub fn memory(system: &System, name: &str) -> Option<Finding> {
    let quota = system.qmgr.quota(name)?;
    let fate = match quota.policy {
        FullPolicy::Page => return None,
        FullPolicy::Block => "producers are held",
        FullPolicy::Fail => "puts fail with reason 2053",
    };
    let finding = Finding::if_near(quota.held_bytes, quota.bytes_max)?;
    let (held, most) = (quota.held_bytes, Size(quota.bytes_max));
    let text = format!("{name} holds {held} bytes, and at its memory limit of {most} {fate}.");
    let advice = format!(
        "Add consumers, or ALTER QLOCAL({}) with a higher MAXMEM(kilobytes) or with \
         FULLPOL(PAGE), which keeps the excess on disk.",
        quote(name)
    );
    Some(Finding { queue: Some(name.into()), text, advice, ..finding })
}
