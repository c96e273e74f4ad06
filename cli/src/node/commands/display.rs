//! `dspmq` and `status`.

use highbar_kernel::admin::Condition::{Failed, Hung, Quiescing, Running, Standby};
use highbar_kernel::replica::DrRole;
use indicatif::{HumanBytes, HumanDuration};

use crate::node::config::{Displays, Name};
use crate::node::protocol::Report;
use crate::node::say;
use crate::node::session::{Session, Side};

const NAME_WIDTH: usize = 57;
const LABEL_WIDTH: usize = 40;

#[derive(clap::Args, Debug)]
pub struct Dspmq {
    /// Only this queue manager
    #[arg(short = 'm', value_name = "QMNAME")]
    name: Option<Name>,

    /// What to show beside the status; all includes where clients connect
    #[arg(short = 'o', value_name = "WHAT", value_parser = ["status", "ha", "dr", "all"])]
    output: Vec<String>,
}

#[derive(clap::Args, Debug)]
pub struct Status {
    /// Only this queue manager
    #[arg(value_name = "QMNAME")]
    name: Option<Name>,

    /// Print one line of JSON for each queue manager
    #[arg(long)]
    json: bool,
}

fn reports(session: &Session, name: Option<&Name>) -> anyhow::Result<Vec<Report>> {
    let configs = match name {
        Some(name) => vec![session.config(name)?],
        None => session.overview()?.configs,
    };
    configs.iter().map(|config| session.inspect(Side::Here, config)).collect()
}

pub fn summary(report: &Report) -> &'static str {
    let displays = &report.displays;
    match displays.condition() {
        None if report.is_kept && report.process_id.is_none() => "Ended unexpectedly",
        None if report.is_kept => "Starting",
        None if report.config.lacks_ha_mode() => "Needs sethagrp --ha-mode or --ha-witness",
        None if report.config.is_started => "Ended until the node starts",
        None => "Ended normally",
        Some(Standby) if displays.dr_role() == Some(DrRole::Secondary) => "Running as DR secondary",
        Some(Standby) if displays.partner_is_primary() => "Running elsewhere",
        Some(Standby) => "Running as standby",
        Some(Quiescing) => "Quiescing",
        Some(Hung | Failed) => "Volume not working",
        Some(Running) => "Running",
    }
}

pub fn dspmq(session: &Session, args: Dspmq) -> anyhow::Result<()> {
    let wants = |what: &str| args.output.iter().any(|asked| asked == what || asked == "all");
    for report in reports(session, args.name.as_ref())? {
        let (config, known) = (&report.config, report.last_known());
        let name = format!("QMNAME({})", config.name);
        let mut line = format!("{name:NAME_WIDTH$} STATUS({})", summary(&report));
        if wants("ha") {
            let kind = if config.ha.is_some() { "Replicated" } else { "" };
            line += &format!(" HA({kind}) HAROLE({})", known.ha("HAROLE"));
        }
        if wants("dr") {
            line += &format!(" DRROLE({})", known.dr("DRROLE"));
        }
        if wants("all") {
            line += &format!(" LISTEN({})", config.listen);
        }
        say(line)?;
    }
    Ok(())
}

pub fn status(session: &Session, args: Status) -> anyhow::Result<()> {
    let reports = reports(session, args.name.as_ref())?;
    if reports.is_empty() && !args.json {
        return say(format!("The node {:?} has no queue managers.", session.folder.root));
    }
    for (index, report) in reports.iter().enumerate() {
        if args.json {
            say(serde_json::to_string(report)?)?;
            continue;
        }
        let (name, gap) =
            (format!("QM({})", report.config.name), if index > 0 { "\n" } else { "" });
        say(format!("{gap}{name:LABEL_WIDTH$} Status({})", summary(report)))?;
        for (label, value) in rows(session, report).iter().filter(|row| !row.1.is_empty()) {
            say(format!("{:LABEL_WIDTH$} {value}", format!("{label}:")))?;
        }
    }
    Ok(())
}

fn rows(session: &Session, report: &Report) -> Vec<(String, String)> {
    let (config, displays) = (&report.config, &report.displays);
    let failure =
        report.failure.as_ref().map(|last| format!("{}; the last: {last}", report.failures));
    let mut rows: Vec<_> = [
        ("Clients", format!("amqp://{}", config.listen)),
        ("Folder", session.folder.manager(&config.name).display().to_string()),
        ("Process", report.process_id.map(|id| id.to_string()).unwrap_or_default()),
        ("Failures", failure.unwrap_or_default()),
    ]
    .map(|(label, value)| (label.to_owned(), value))
    .into();
    if config.ha.is_some() {
        rows.extend(replication_rows("HA", report, Displays::ha));
        let preferred = match &*displays.ha("PREFLOC") {
            "Here" => "This appliance".into(),
            "Partner" => "Other appliance".into(),
            other => other.to_owned(),
        };
        let unless_none = |text: String| if text == "None" { String::new() } else { text };
        let more = [
            ("HA mode", displays.ha("HAMODE")),
            ("HA preferred location", preferred),
            ("HA heartbeat links", displays.ha("LINKS")),
            ("HA witness", unless_none(displays.ha("WITNESS"))),
            ("HA partner's clients", displays.ha("PARTADDR")),
        ];
        rows.extend(more.map(|(label, value)| (label.to_owned(), value)));
    }
    if config.dr.is_some() {
        rows.extend(replication_rows("DR", report, Displays::dr));
        rows.push(("DR peers".into(), displays.dr("PEERS")));
    }
    rows
}

/// `kind` is HA or DR. Of one that is ended, only the role is still true.
fn replication_rows(
    kind: &str,
    report: &Report,
    read: fn(&Displays, &str) -> String,
) -> [(String, String); 8] {
    let shown = |keyword: &str| read(&report.displays, keyword);
    let number = |keyword: &str, show: fn(u64) -> String| {
        shown(keyword).parse().map(show).unwrap_or_default()
    };
    let bytes = |bytes: u64| HumanBytes(bytes).to_string();
    let time = |seconds| HumanDuration(std::time::Duration::from_secs(seconds)).to_string();
    let role = Some(read(report.last_known(), &format!("{kind}ROLE"))).filter(|it| !it.is_empty());
    [
        ("role", role.unwrap_or("Unknown".into())),
        ("status", shown(&format!("{kind}STATUS"))),
        ("cause", shown("CAUSE")),
        ("synchronization progress", number("SYNCPCT", |percent| format!("{percent}% complete"))),
        ("estimated synchronization time", number("SYNCLEFT", time)),
        ("out of sync data", number("OUTOFSYNC", bytes)),
        ("data only on this side", number("SPLITHERE", bytes)),
        ("data only on the other side", number("SPLITTHERE", bytes)),
    ]
    .map(|(label, value)| (format!("{kind} {label}"), value))
}
