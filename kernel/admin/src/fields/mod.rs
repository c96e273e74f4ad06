//! What displays show beside attributes: names, dates and the queue manager's counters.

mod replication;

use alloc::string::{String, ToString};
use core::cell::OnceCell;

use self::replication::{DR, DR_PROGRESS, DR_SUMMARY, HA, HA_PROGRESS, HA_SUMMARY};
use super::attributes::{self, ALTERED_MS, CREATED_MS, NO_YES};
use super::query::Sort;
use super::reply::{Datum, Object, View, yes_or_no};
use super::status::{Condition, Keyword};
use super::vocabulary::object_type;

/// One object at one moment.
pub struct Source<'a> {
    pub system: &'a System,
    pub status: &'a Status,
    pub definition: &'a Definition,
    /// Only a local queue has it.
    queue: Option<QueueStatus>,
    /// If it was asked for and could be found.
    pub oldest_age_s: Option<u64>,
    /// Taken when it is first wanted.
    census: OnceCell<Census>,
}

impl<'a> Source<'a> {
    pub fn new(
        system: &'a System,
        status: &'a Status,
        definition: &'a Definition,
        oldest_age_s: Option<u64>,
    ) -> Self {
        let is_local = definition.kind == Kind::LocalQueue;
        let queue = system.qmgr.queue_status(&definition.name).filter(|_| is_local);
        Self { system, status, definition, queue, oldest_age_s, census: OnceCell::new() }
    }
}

enum Read {
    Number(fn(&Source<'_>) -> u64),
    /// Blank if it is not known.
    MaybeNumber(fn(&Source<'_>) -> Option<u64>),
    Text(fn(&Source<'_>) -> String),
    QueueNumber(fn(&QueueStatus) -> u64),
    QueueText(fn(&QueueStatus, &Definition) -> String),
}

use Read::{MaybeNumber, Number, QueueNumber, QueueText, Text};
use highbar_broker::services::duplicates;
use highbar_broker::system::System;
use highbar_hal::Utc;
use highbar_queues::{
    AttributeId, Census, Definition, GetDiagnostics, GetHabits, Kind, Outlook, QueueStatus, Status,
    VolumeState, attribute,
};
use highbar_runtime::ecb::{Class, ECBS_MAX, WallTime, millis};
use highbar_store::layout::LaneId;

pub struct Field {
    pub keyword: &'static str,
    /// What the z/TPF layout calls it.
    label: &'static str,
    /// Shown whatever was asked for.
    pub identifies: bool,
    read: Read,
}

impl Field {
    pub fn read(&self, source: &Source<'_>) -> Option<Datum> {
        let number = |count: u64| Datum::Number(count.try_into().unwrap_or(i64::MAX));
        Some(match self.read {
            Number(read) => number(read(source)),
            MaybeNumber(read) => read(source).map_or(Datum::Text(String::new()), number),
            Text(read) => Datum::Text(read(source)),
            QueueNumber(read) => number(read(source.queue.as_ref()?)),
            QueueText(read) => Datum::Text(read(source.queue.as_ref()?, source.definition)),
        })
    }
}

const fn key(keyword: &'static str, label: &'static str, read: Read) -> Field {
    Field { keyword, label, identifies: true, read }
}

const fn field(keyword: &'static str, label: &'static str, read: Read) -> Field {
    Field { keyword, label, identifies: false, read }
}

const QUEUE_NAME: Field = key("QUEUE", "Queue Name", Text(|s| s.definition.name.clone()));
const STATUS_TYPE: Field = key("TYPE", "Type", Text(|_| "QUEUE".into()));
const QMGR_NAME: Field = key("QMNAME", "QMNAME", Text(|s| s.system.qmgr.ctka().qmname.clone()));
const PROCESS_NAME: Field = key("PROCESS", "Process Name", Text(|s| s.definition.name.clone()));

#[rustfmt::skip]
const DATES: &[Field] = &[
    field("CRDATE",  "Creation Date",   Text(|s| date(stored_time(s, CREATED_MS)))),
    field("CRTIME",  "Creation Time",   Text(|s| time(stored_time(s, CREATED_MS)))),
    field("ALTDATE", "Alteration Date", Text(|s| date(stored_time(s, ALTERED_MS)))),
    field("ALTTIME", "Alteration Time", Text(|s| time(stored_time(s, ALTERED_MS)))),
];

#[rustfmt::skip]
const QUEUE: &[Field] = &[
    QUEUE_NAME,
    key("TYPE",     "Type",         Text(|s| object_type(s.definition.kind).keyword.into())),
    field("QMNAME", "QManagerName", Text(|s| s.system.qmgr.ctka().qmname.clone())),
    field("MQM",    "MQM",          QueueText(|q, _| yes_or_no(q.uses_mqm).into())),
    field("DEFTYPE", "DEFTYPE",     QueueText(|_, definition| definition_type(definition))),
];

#[rustfmt::skip]
const DEPTH: &[Field] = &[
    field("CURDEPTH", "Current Depth",     QueueNumber(|q| q.depth)),
    field("IPPROCS",  "Open Input Count",  QueueNumber(|q| q.counts.input_handles)),
    field("OPPROCS",  "Open Output Count", QueueNumber(|q| q.counts.output_handles)),
];

#[rustfmt::skip]
const STATISTICS: &[Field] = &[
    field("BROWSERS", "Open Browse Count",   QueueNumber(|q| q.counts.browse_handles)),
    field("UNCOM",    "Uncommitted Msgs",    QueueNumber(|q| q.counts.uncommitted_puts + q.counts.leased_messages + q.counts.resting_messages)),
    field("DELAYED",  "Delayed Msgs",        QueueNumber(|q| q.delayed_messages)),
    field("MSGAGE",   "Oldest Msg Age",      MaybeNumber(|s| s.oldest_age_s)),
    field("PDEPTH",   "Persistent Depth",    QueueNumber(|q| q.persistent_messages)),
    field("CURBYTES", "Current Bytes",       Number(|s| s.system.qmgr.body_bytes(&s.definition.name))),
    field("RESMSGS",  "Resident Msgs",       Number(|s| census(s).resident)),
    field("CHKMSGS",  "Checkpointed Msgs",   Number(|s| census(s).checkpointed)),
    field("SWPMSGS",  "Swept Msgs",          Number(|s| census(s).swept)),
    field("PMSGS",    "Persistent Msgs",     QueueNumber(|q| q.counts.puts.persistent_messages)),
    field("PBYTES",   "Persistent Bytes",    QueueNumber(|q| q.counts.puts.persistent_bytes)),
    field("NPMSGS",   "Nonpersistent Msgs",  QueueNumber(|q| q.counts.puts.nonpersistent_messages)),
    field("NPBYTES",  "Nonpersistent Bytes", QueueNumber(|q| q.counts.puts.nonpersistent_bytes)),
    field("GETS",     "Msgs Got",            QueueNumber(|q| q.counts.gets.messages())),
    field("EXPIRED",  "Expired Msgs",        QueueNumber(|q| q.counts.expired_messages)),
    field("DEADMSGS", "Dead Letters Made",   QueueNumber(|q| q.counts.dead_letters)),
    field("STRMMISS", "Copies Not Made",     QueueNumber(|q| q.counts.missed_copies)),
    field("DUPMSGS",  "Duplicates Dropped",  QueueNumber(|q| q.counts.duplicates_dropped)),
    field("POISON",   "Failing Msgs",        Number(|s| s.system.qmgr.poison(&s.definition.name).messages)),
    field("DAMAGED",  "Damaged Msgs",        QueueNumber(|q| q.damaged_messages)),
    field("UNREAD",   "Unreadable Msgs",     QueueNumber(|q| q.unreadable_messages)),
    field("LPUTDATE", "Date Last Put",       QueueText(|q, _| date(q.counts.last_put))),
    field("LPUTTIME", "Time Last Put",       QueueText(|q, _| time(q.counts.last_put))),
    field("LGETDATE", "Date Last Get",       QueueText(|q, _| date(q.counts.last_get))),
    field("LGETTIME", "Time Last Get",       QueueText(|q, _| time(q.counts.last_get))),
    field("SWBS",     "Num of SWBs in use",  QueueNumber(|q| q.swbs)),
    field("MQMS",     "Num of MQMs in use",  QueueNumber(|q| q.mqm_entries)),
    field("UNFILED",  "Num of MQMs unfiled", QueueNumber(|q| q.unfiled_entries)),
    field("POOLS",    "Num of pools in use", QueueNumber(|q| q.pool_records)),
    field("NOIDINDX", "Msgs not ID indexed", QueueNumber(|q| q.unindexed_messages)),
    field("SPARSE",   "Pools to compact",    QueueNumber(|q| q.sparse_records)),
    field("SWEEPS",   "Sweep Count",         QueueNumber(|q| q.counts.sweeps.count + q.counts.swb_sweeps.count)),
    field("SWPABORT", "Aborted Sweep Count", QueueNumber(|q| q.counts.aborted_sweeps)),
    field("PROUNSWP", "Proactive UnSwp Count", QueueNumber(|q| q.counts.proactive_unsweeps.count)),
    field("REAUNSWP", "Reactive UnSwp Count",  QueueNumber(|q| q.counts.reactive_unsweeps.count)),
    field("CHKPTHI",  "Checkpoint High",     QueueNumber(|q| millis(q.counts.checkpoints.longest))),
    field("CHKPTLST", "Checkpoint Last",     QueueNumber(|q| millis(q.counts.checkpoints.last))),
    field("CHKPTACT", "Chkpt in Progress",   QueueText(|q, _| yes_or_no(q.counts.checkpoints.in_progress).into())),
    field("LSWEEP",   "Time Last 64Bit Swp", QueueText(|q, _| stamp(q.counts.sweeps.last))),
    field("LPROUNSW", "Time Last 64Bit Proactive UnSwp", QueueText(|q, _| stamp(q.counts.proactive_unsweeps.last))),
    field("LREAUNSW", "Time Last 64Bit Reactive UnSwp",  QueueText(|q, _| stamp(q.counts.reactive_unsweeps.last))),
];

/// Of a queue, or of all queues together.
#[rustfmt::skip]
const OUTLOOK: &[Field] = &[
    field("PUTRATE", "Puts per Second",     Number(|s| outlook(s).puts_per_s)),
    field("GETRATE", "Gets per Second",     Number(|s| outlook(s).gets_per_s)),
    field("FULLIN",  "Seconds until Full",  MaybeNumber(|s| outlook(s).full_in_s)),
    field("EMPTYIN", "Seconds until Empty", MaybeNumber(|s| outlook(s).empty_in_s)),
];

#[rustfmt::skip]
const GET_DIAGNOSTICS: &[Field] = &[
    QUEUE_NAME,
    field("SEARCH",   "Search/Browse", Text(searches)),
    field("XMITQGET", "XMITQ Get",     Text(transmission_gets)),
    field("LASTPROG", "Last Program",  Text(|s| diagnostics(s).program.as_deref().unwrap_or_default().into())),
];

#[rustfmt::skip]
const QUEUE_MANAGER: &[Field] = &[
    QMGR_NAME,
    field("VERSION", "VERSION", Text(|_| env!("CARGO_PKG_VERSION").into())),
    field("MAXPRTY", "MAXPRTY", Number(|_| LaneId::PRIORITY_MAX.into())),
];

#[rustfmt::skip]
const MQM: &[Field] = &[
    field("MQMTOTAL", "Total MQM",           Number(|s| s.status.mqm.total)),
    field("MQMINUSE", "In Use MQM",          Number(|s| s.status.mqm.in_use)),
    field("MQMHW",    "HW In Use Count MQM", Number(|s| s.status.mqm.high_water)),
    field("MQMHWTIM", "HW In Use Time MQM",  Text(|s| stamp(Some(s.status.mqm_high_water_time)))),
    field("MQMSWPL",  "MQMSWPL(%)",          Number(|s| s.system.qmgr.ctka().sweep_level_percent.into())),
    field("MQMSWPT",  "MQMSWPT(%)",          Number(|s| s.system.qmgr.ctka().sweep_target_percent.into())),
];

const STATE: Field = field("STATE", "System State", Text(|s| state(s.status.serving).into()));

#[rustfmt::skip]
const QUEUE_MANAGER_STATUS: &[Field] = &[
    QMGR_NAME,
    key("STATUS",     "Status",               Text(|s| Condition::of(s.system).keyword().into())),
    STATE,
    field("VOLUME",   "Volume",               Text(|s| volume(&s.status.volume))),
    field("SYNC",     "Log Syncing",          Text(|s| syncing(&s.system.qmgr.syncs_off()))),
    field("DISKUSE",  "Disk In Use(%)",       MaybeNumber(|s| s.system.qmgr.disk_percent())),
    field("DISKSTOP", "Puts Stopped by DISKMAX", Text(|s| yes_or_no(s.system.qmgr.is_at_disk_ceiling()).into())),
    field("CONNS",    "Connections",          Number(|s| s.system.registry.connection_count() as u64)),
    field("STARTDA",  "Start Date",           Text(|s| date(Some(s.status.restart.finished)))),
    field("STARTTI",  "Start Time",           Text(|s| time(Some(s.status.restart.finished)))),
    field("RSTTIME",  "Restart Took",         Number(|s| millis(s.status.restart.duration))),
    field("RSTREAD",  "Restart Records Read", Number(|s| s.status.restart.records_read)),
    field("DUPFORGT", "Series Forgotten",     Number(|s| duplicates::series_forgotten(&s.system.qmgr))),
    field("LOGTOTAL", "Total Log Records",    Number(|s| s.status.log_blocks)),
    field("LOGUSED",  "In Use Log Records",   Number(|s| s.status.log_blocks_in_use)),
    field("POOLSIZE", "Total Pool Records",   Number(|s| s.status.pool_records)),
    field("POOLMAX",  "Most Pool Records",    Number(|s| s.system.qmgr.pool_records_max())),
    field("POOLUSED", "In Use Pool Records",  Number(|s| s.status.pool_records_in_use)),
    field("CHKPTS",   "Checkpoint Count",     Number(|s| s.status.checkpoints.completed)),
    field("CHKPTHI",  "Checkpoint High",      Number(|s| millis(s.status.checkpoints.longest))),
    field("CHKPTLST", "Checkpoint Last",      Number(|s| millis(s.status.checkpoints.last))),
    field("CHKPTACT", "Chkpt in Progress",    Text(|s| yes_or_no(s.status.checkpoints.in_progress).into())),
    field("RECREAD",  "Records Read",         Number(|s| s.status.io.records_read)),
    field("RECWRITE", "Records Written",      Number(|s| s.status.io.records_written)),
    field("RECBAD",   "Records Damaged",      Number(|s| s.status.io.damaged_records)),
    field("FLUSHES",  "Flushes",              Number(|s| s.status.io.flushes)),
    field("IOACTIVE", "I/Os in Flight",       Number(|s| s.status.ios_in_flight)),
    field("CURDEPTH", "Msgs on All Queues",   Number(|s| s.system.qmgr.total_depth())),
];

#[rustfmt::skip]
const USAGE: &[Field] = &[
    field("MQMINDEX", "MQM Holding Index",   Number(|s| s.status.index_cache_entries)),
    field("POOLBACK", "Pool Given Back",     Number(|s| s.status.pool_records_returned)),
    field("COMPACTS", "Runs Compacted",      Number(|s| s.status.runs_compacted)),
    field("UOWMQMS",  "MQM Uncommitted",     Number(|s| s.system.qmgr.staging_use().mqm_entries)),
    field("UOWPOOLS", "Pool Uncommitted",    Number(|s| s.system.qmgr.staging_use().pool_records)),
    field("UOWITEMS", "Items in Open UOWs",  Number(|s| s.system.qmgr.staging_use().unit_items)),
    field("ASLEEPQS", "Sleeping Queues",     Number(|s| s.system.qmgr.sleep_use().sleeping_queues)),
    field("AWAKELNS", "Lanes Awake",         Number(|s| s.system.qmgr.sleep_use().awake_lanes)),
    field("MQMADDR",  "MQM Address",         Text(|s| format!("{:#X}", s.status.mqm.base_address))),
    field("SWBTOTAL", "Total SWB",           Number(|s| s.status.swbs.total)),
    field("SWBINUSE", "In Use SWB",          Number(|s| s.status.swbs.in_use)),
    field("SWBHW",    "HW In Use Count SWB", Number(|s| s.status.swbs.high_water)),
    field("SWBADDR",  "SWB Address",         Text(|s| format!("{:#X}", s.status.swbs.base_address))),
    field("ECBMAX",   "Total ECB",           Number(|_| ECBS_MAX as u64)),
    field("ECBS",     "In Use ECB",          Number(|s| ecbs(s, |_| true))),
    field("CLNTECBS", "In Use Client ECB",   Number(|s| ecbs(s, |class| class == Class::Client))),
    field("PROGRAMS", "ECBs by Program",     Text(programs)),
];

/// Keypoint A and the diagnostic displays have no fields here: they list their own.
pub fn of_view(view: View) -> impl Iterator<Item = &'static Field> {
    let groups: &[&[Field]] = match view {
        View::Queue => &[QUEUE, DEPTH, DATES],
        View::QueueStatus => &[&[QUEUE_NAME, STATUS_TYPE], DEPTH, STATISTICS, OUTLOOK],
        View::GetDiagnostics => &[GET_DIAGNOSTICS],
        View::Process => &[&[PROCESS_NAME], DATES],
        View::QueueManager => &[QUEUE_MANAGER, MQM, DATES],
        View::QueueManagerStatus => &[QUEUE_MANAGER_STATUS, OUTLOOK, HA_SUMMARY, DR_SUMMARY],
        View::HaStatus => &[&[QMGR_NAME], HA_SUMMARY, HA, HA_PROGRESS],
        View::DrStatus => &[&[QMGR_NAME], DR_SUMMARY, DR, DR_PROGRESS],
        View::Usage => &[MQM, USAGE],
        View::SystemState => &[&[STATE]],
        _ => &[],
    };
    groups.iter().copied().flatten()
}

pub fn shows_attributes(view: View) -> bool {
    matches!(view, View::Queue | View::Process | View::QueueManager)
}

/// `None` if a display of these kinds has no such keyword.
pub fn sort_of(view: View, kinds: &[Kind], keyword: &str) -> Option<Sort> {
    let attribute = kinds.iter().find_map(|&kind| attributes::find(kind, keyword));
    if let Some(attribute) = attribute.filter(|_| shows_attributes(view)) {
        return Some(attribute.shape.sort());
    }
    Some(match of_view(view).find(|field| field.keyword == keyword)?.read {
        Number(_) | MaybeNumber(_) | QueueNumber(_) => Sort::Number,
        _ if matches!(keyword, "MQM" | "CHKPTACT") => Sort::OneOf(NO_YES),
        _ => Sort::Text,
    })
}

/// The label and value in the z/TPF layout, or `None` if another line already says it.
pub fn tpf_row(
    view: View,
    object: &Object,
    keyword: &str,
    datum: &Datum,
) -> Option<(String, String)> {
    let label = match of_view(view).find(|field| field.keyword == keyword) {
        Some(field) => field.label,
        None if keyword == "DESCR" && view == View::Queue => "Descr",
        None => keyword,
    };
    let traffic = [("PMSGS", "PBYTES"), ("NPMSGS", "NPBYTES")];
    let bytes = traffic.iter().find(|it| it.0 == keyword).and_then(|(_, bytes)| object.get(bytes));
    let is_told =
        traffic.iter().any(|(count, bytes)| *bytes == keyword && object.get(count).is_some());
    let value = match (keyword, datum, bytes) {
        ("QUEUE" | "TYPE", ..) if view == View::QueueStatus => return None,
        _ if is_told => return None,
        (_, _, Some(Datum::Number(bytes))) => format!("{datum} ({} megabytes)", bytes >> 20),
        ("SWBS" | "MQMS" | "POOLS", Datum::Number(0), _) => "NONE".into(),
        ("CHKPTHI" | "CHKPTLST" | "RSTTIME", Datum::Number(ms), _) => {
            format!("{}.{:03} seconds", ms / 1000, ms % 1000)
        }
        ("LSWEEP" | "LPROUNSW" | "LREAUNSW", Datum::Text(never), _) if never.is_empty() => {
            "0".into()
        }
        _ => datum.to_string(),
    };
    Some((label.into(), value))
}

pub fn state(serving: bool) -> &'static str {
    if serving { "NORM" } else { "1052" }
}

fn volume(state: &VolumeState) -> String {
    match state {
        VolumeState::Running => "OK".into(),
        VolumeState::Hung { age } => {
            format!("HUNG: an I/O has been out for {} ms", age.as_millis())
        }
        VolumeState::Failed(cause) => format!("FAILED: {cause}"),
    }
}

fn syncing(switches_off: &[&str]) -> String {
    match switches_off {
        [] => "ON".into(),
        keys => format!("OFF: {} - CONFIRMED WORK CAN BE LOST", keys.join(" ")),
    }
}

fn census(source: &Source<'_>) -> Census {
    *source.census.get_or_init(|| source.system.qmgr.census(&source.definition.name))
}

fn outlook(Source { system, definition, .. }: &Source<'_>) -> Outlook {
    match definition.kind {
        Kind::QueueManager => system.qmgr.outlook(),
        _ => system.qmgr.queue_outlook(&definition.name),
    }
}

/// Each with its letter in GETDIAG, and in words.
pub const HABITS: [(GetHabits, &str, &str); 4] = [
    (GetHabits::BY_CORRELATION_ID, "C", "searched by correlation ID"),
    (GetHabits::BY_MESSAGE_ID, "M", "searched by message ID"),
    (GetHabits::BROWSE, "B", "browsed"),
    (GetHabits::FROM_TRANSMISSION_QUEUE, "", "a transmission queue that an application reads"),
];

fn diagnostics(source: &Source<'_>) -> GetDiagnostics {
    source.system.qmgr.get_diagnostics(&source.definition.name).unwrap_or_default()
}

fn searches(source: &Source<'_>) -> String {
    let shown = HABITS.iter().filter(|(habit, ..)| diagnostics(source).habits.contains(*habit));
    let letters: String = shown.map(|(_, letter, _)| *letter).collect();
    if letters.is_empty() { "NO".into() } else { letters }
}

fn transmission_gets(source: &Source<'_>) -> String {
    let is_read = diagnostics(source).habits.contains(GetHabits::FROM_TRANSMISSION_QUEUE);
    let is_transmission_queue = source.definition.number(attribute::USAGE) == Some(1);
    if is_transmission_queue { yes_or_no(is_read) } else { "N/A" }.into()
}

fn definition_type(definition: &Definition) -> String {
    let code = definition.number(attribute::DEFTYPE).unwrap_or(0);
    attributes::DEFINITION_TYPE.show(highbar_queues::Value::Number(code)).to_string()
}

fn ecbs(source: &Source<'_>, is_wanted: fn(Class) -> bool) -> u64 {
    let programs = source.system.ecbs.programs();
    programs.iter().filter(|used| is_wanted(used.class)).map(|used| used.ecbs as u64).sum()
}

fn programs(source: &Source<'_>) -> String {
    let programs = source.system.ecbs.programs();
    let counts = programs.iter().map(|used| format!("{}={}", used.program, used.ecbs));
    counts.collect::<alloc::vec::Vec<_>>().join(",")
}

fn stored_time(source: &Source<'_>, id: AttributeId) -> Option<WallTime> {
    source.definition.number(id)?.try_into().ok().map(WallTime::from_millis)
}

/// Blank for never, as in MQ, and for a clock that is beyond the calendar.
fn formatted(when: Option<WallTime>, format: fn(Utc) -> String) -> String {
    when.and_then(|it| Utc::at(it.millis())).map(format).unwrap_or_default()
}

pub fn date(when: Option<WallTime>) -> String {
    formatted(when, Utc::date)
}

pub fn time(when: Option<WallTime>) -> String {
    formatted(when, |at| at.time('.'))
}

fn stamp(when: Option<WallTime>) -> String {
    formatted(when, Utc::date_and_time)
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    #[test]
    fn times_are_in_utc_and_never_is_blank() {
        let at = Some(WallTime::from_millis(1_708_016_701_999));
        assert_eq!(
            [date(at), time(at), stamp(at)],
            ["2024-02-15", "17.05.01", "2024-02-15 17:05:01"]
        );
        assert_eq!([date(None), stamp(Some(WallTime::NEVER))], ["", ""]);
    }

    #[test]
    fn a_hung_or_failed_volume_is_shown_with_its_cause() {
        assert_eq!(
            volume(&VolumeState::Hung { age: Duration::from_secs(12) }),
            "HUNG: an I/O has been out for 12000 ms"
        );
        assert_eq!(volume(&VolumeState::Failed("no space".into())), "FAILED: no space");
    }
}
