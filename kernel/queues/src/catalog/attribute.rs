//! The attributes that the queue manager acts on. Any other is only stored.
//!
//! A switch is the number 1 for yes or enabled, and 0 otherwise.

use highbar_runtime::ecb::Duration;
use highbar_store::ctka::controls::FullPolicy;
use highbar_store::layout::LaneId;
use highbar_store::layout::definition::{AttributeId, Definition, Kind};
use highbar_store::layout::template::SharedDefinition;

pub const MAXDEPTH: AttributeId = AttributeId(1);
pub const MAXMSGL: AttributeId = AttributeId(2);
pub const PUT: AttributeId = AttributeId(3);
pub const GET: AttributeId = AttributeId(4);
pub const DEFPSIST: AttributeId = AttributeId(5);
pub const DEFPRTY: AttributeId = AttributeId(6);
/// 0 PRIORITY, 1 FIFO.
pub const MSGDLVSQ: AttributeId = AttributeId(7);
pub const SHARE: AttributeId = AttributeId(8);
/// 0 SHARED, 1 EXCL.
pub const DEFSOPT: AttributeId = AttributeId(9);
pub const MAXUMSGS: AttributeId = AttributeId(10);
pub const BOTHRESH: AttributeId = AttributeId(11);
pub const BOQNAME: AttributeId = AttributeId(12);
pub const DEADQ: AttributeId = AttributeId(13);
pub const DLQ64: AttributeId = AttributeId(14);
pub const QDEPTHHI: AttributeId = AttributeId(15);
/// 0 NORMAL, 1 XMITQ.
pub const USAGE: AttributeId = AttributeId(16);
pub const TARGET: AttributeId = AttributeId(17);
pub const RNAME: AttributeId = AttributeId(18);
pub const RQMNAME: AttributeId = AttributeId(19);
pub const XMITQ: AttributeId = AttributeId(20);
pub const DEFXMITQ: AttributeId = AttributeId(21);
/// 0 PREDEFINED, 1 PERMDYN, 2 TEMPDYN.
pub const DEFTYPE: AttributeId = AttributeId(22);
pub const TRIGGER: AttributeId = AttributeId(23);
/// 0 NONE, 1 FIRST, 2 EVERY, 3 DEPTH.
pub const TRIGTYPE: AttributeId = AttributeId(24);
pub const TRIGDPTH: AttributeId = AttributeId(25);
pub const TRIGMPRI: AttributeId = AttributeId(26);
pub const TRIGDATA: AttributeId = AttributeId(27);
pub const INITQ: AttributeId = AttributeId(28);
pub const PROCESS: AttributeId = AttributeId(29);
pub const TRIGINT: AttributeId = AttributeId(30);
pub const APPLICID: AttributeId = AttributeId(31);
pub const APPLTYPE: AttributeId = AttributeId(32);
pub const ENVRDATA: AttributeId = AttributeId(33);
pub const USERDATA: AttributeId = AttributeId(34);
pub const BIT64: AttributeId = AttributeId(35);
pub const QDEPTHLO: AttributeId = AttributeId(36);
/// Kilobytes; 0 follows QMAXMEM.
pub const MAXMEM: AttributeId = AttributeId(57);
/// 0 QMGR, 1 PAGE, 2 BLOCK, 3 FAIL.
pub const FULLPOL: AttributeId = AttributeId(58);
pub const MAXCHL: AttributeId = AttributeId(60);
/// 0 OFF, 1 ON.
pub const ACCTMQI: AttributeId = AttributeId(61);
pub const STATMQI: AttributeId = AttributeId(62);
/// Seconds.
pub const ACCTINT: AttributeId = AttributeId(65);
pub const STATINT: AttributeId = AttributeId(66);
/// Milliseconds; 0 for none.
pub const BODELAY: AttributeId = AttributeId(75);
/// Each pause as a percentage of the one before.
pub const BOMULT: AttributeId = AttributeId(76);
/// Milliseconds; 0 for ten times BODELAY.
pub const BOMAXDLY: AttributeId = AttributeId(77);
/// Of a queue: 0 QMGR, 1 OFF, 2 ON. Of the queue manager: 0 OFF, 1 ON, 2 NONE.
pub const ACCTQ: AttributeId = AttributeId(110);
pub const STATQ: AttributeId = AttributeId(139);
/// 0 NORMAL, 1 HIGH.
pub const NPMCLASS: AttributeId = AttributeId(130);
/// 0 ALL, 1 SINGLE.
pub const ACTCONS: AttributeId = AttributeId(80);
pub const MSGGROUP: AttributeId = AttributeId(81);
/// Of a queue, or for those that name none of the queue manager.
pub const EXPIRYQ: AttributeId = AttributeId(85);
/// Tenths of a second, or the text NOLIMIT.
pub const CAPEXPRY: AttributeId = AttributeId(86);
/// Blank, or IBM's older way to write that: see [`custom_cap`].
pub const CUSTOM: AttributeId = AttributeId(87);
pub const STREAMQ: AttributeId = AttributeId(88);
/// 0 BESTEF, 1 MUSTDUP.
pub const STRMQOS: AttributeId = AttributeId(89);
/// Of a transmission queue: the one that its messages move on to.
pub const SWINGTO: AttributeId = AttributeId(90);
/// Of a model: the generic name of the queues that are made from it on first use.
pub const ONDEMAND: AttributeId = AttributeId(160);
/// Wall-clock times.
pub const CREATED_MS: AttributeId = AttributeId(100);
pub const ALTERED_MS: AttributeId = AttributeId(101);

pub const PERMDYN: i64 = 1;
pub const TEMPDYN: i64 = 2;

pub const CAP_TENTHS_MAX: u32 = 999_999_999;

/// The number in `CAPEXPRY(number)`.
pub fn custom_cap(text: &str) -> Option<u32> {
    let (name, tenths) = text.trim().strip_suffix(')')?.split_once('(')?;
    let tenths = tenths.trim().parse().ok().filter(|it| (1..=CAP_TENTHS_MAX).contains(it));
    tenths.filter(|_| name.trim().eq_ignore_ascii_case("CAPEXPRY"))
}

pub fn is_temporary(definition: &Definition) -> bool {
    definition.kind == Kind::LocalQueue && definition.number(DEFTYPE) == Some(TEMPDYN)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TriggerType {
    First,
    Every,
    Depth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TriggerRule {
    pub kind: TriggerType,
    pub depth: u64,
    pub least_priority: u8,
}

/// How long a message that has been backed out is kept from getters. `None` if BODELAY is not set.
pub(crate) fn backout_pause(definition: &SharedDefinition, backouts: u32) -> Option<Duration> {
    let number = |id| definition.number(id).filter(|it| *it > 0).map(i64::unsigned_abs);
    let first = Duration::from_millis(number(BODELAY)?);
    let longest = number(BOMAXDLY).map_or(first.saturating_mul(10), Duration::from_millis);
    let percent = number(BOMULT).map_or(200, |it| it.clamp(100, u32::MAX.into()) as u32);
    let mut pause = first;
    // The least growth there is takes 1 ms to any limit in fewer steps than this.
    for _ in 1..backouts.min(4096) {
        if pause >= longest || percent == 100 {
            break;
        }
        pause = pause.saturating_mul(percent) / 100;
    }
    Some(pause.min(longest))
}

/// What put and get need of a definition, with the default for whatever it leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub depth_max: u64,
    pub data_bytes_max: u64,
    /// For these two, `None` follows CTKA.
    pub memory_bytes_max: Option<u64>,
    pub full_policy: Option<FullPolicy>,
    /// CAPEXPRY.
    pub life_tenths_max: Option<u32>,
    pub put_enabled: bool,
    pub get_enabled: bool,
    pub persistent_by_default: bool,
    /// Over a clean stop.
    pub keeps_nonpersistent: bool,
    pub default_priority: u8,
    pub fifo: bool,
    pub is_transmission_queue: bool,
    pub is_shareable: bool,
    pub exclusive_by_default: bool,
    pub has_single_consumer: bool,
    pub keeps_groups: bool,
    pub unit_messages_max: u64,
    pub is_temporary: bool,
    /// Zero for none.
    pub backout_threshold: u64,
    /// Zero for no depth warnings.
    pub high_percent: u64,
    pub low_percent: u64,
    pub trigger: Option<TriggerRule>,
    pub trigger_interval: Duration,
}

impl Settings {
    /// The priority of a message's lane. As in IBM MQ, a FIFO queue holds all at its default.
    pub fn place_of(&self, priority: u8) -> u8 {
        if self.fifo { self.default_priority } else { priority }
    }

    pub fn of(definition: &SharedDefinition) -> Self {
        let number = |id, default| definition.number(id).map_or(default, |n| n.max(0) as u64);
        let switch = |id, default: bool| number(id, default.into()) != 0;
        let priority = |id| number(id, 0).min(LaneId::PRIORITY_MAX.into()) as u8;
        let trigger_type = match number(TRIGTYPE, 1) {
            _ if !switch(TRIGGER, false) || definition.kind != Kind::LocalQueue => None,
            1 => Some(TriggerType::First),
            2 => Some(TriggerType::Every),
            3 => Some(TriggerType::Depth),
            _ => None,
        };
        let is_temporary =
            definition.kind == Kind::LocalQueue && definition.number(DEFTYPE) == Some(TEMPDYN);
        let cap = definition.number(CAPEXPRY).and_then(|tenths| u32::try_from(tenths).ok());
        let custom_cap = definition.text(CUSTOM).and_then(custom_cap);
        let rule = |kind| TriggerRule {
            kind,
            depth: number(TRIGDPTH, 1),
            least_priority: priority(TRIGMPRI),
        };
        Self {
            depth_max: number(MAXDEPTH, 999_999_999),
            data_bytes_max: number(MAXMSGL, 4 << 20),
            memory_bytes_max: Some(number(MAXMEM, 0).saturating_mul(1024)).filter(|most| *most > 0),
            full_policy: (number(FULLPOL, 0).checked_sub(1))
                .and_then(|place| FullPolicy::ALL.get(place as usize).copied()),
            life_tenths_max: cap.into_iter().chain(custom_cap).min(),
            put_enabled: switch(PUT, true),
            get_enabled: switch(GET, true),
            persistent_by_default: switch(DEFPSIST, false),
            keeps_nonpersistent: switch(NPMCLASS, true) && !is_temporary,
            default_priority: priority(DEFPRTY),
            fifo: switch(MSGDLVSQ, false),
            is_transmission_queue: switch(USAGE, false),
            is_shareable: switch(SHARE, true),
            exclusive_by_default: switch(DEFSOPT, false),
            has_single_consumer: switch(ACTCONS, false),
            keeps_groups: switch(MSGGROUP, true),
            unit_messages_max: number(MAXUMSGS, 10_000),
            is_temporary,
            backout_threshold: number(BOTHRESH, 0),
            high_percent: number(QDEPTHHI, 80),
            low_percent: number(QDEPTHLO, 20),
            trigger: trigger_type.map(rule),
            trigger_interval: Duration::from_millis(number(TRIGINT, 999_999_999)),
        }
    }
}
