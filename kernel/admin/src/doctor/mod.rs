//! What an experienced operator would conclude from the displays. It changes nothing.

mod applications;
mod channels;
mod controls;
mod expiry;
mod groups;
mod limits;
mod media;
mod replication;
mod sleep;
mod staging;
mod stalls;
mod streams;
mod waits;

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use highbar_broker::system::System;
use highbar_queues::OpenOptions;

pub use self::waits::{Delay, delays};
use crate::status::keywords;

/// How long a queue or a unit of work may stand still, unless the caller says otherwise.
pub const STALLED_AFTER_S: u64 = 60;
/// The worst are kept. With more, one kind of trouble would bury the others.
const FINDINGS_OF_A_KIND_MAX: usize = 16;
const NEARLY_PERCENT: u64 = 80;

keywords! {
    FindingKind {
        Unreadable = "UNREADABLE",
        Damaged = "DAMAGED",
        Ha = "HA",
        Dr = "DR",
        NotSyncing = "NOSYNC",
        Limit = "LIMIT",
        Channel = "CHANNEL",
        Overdue = "OVERDUE",
        Poison = "POISON",
        Expiry = "EXPIRY",
        Stream = "STREAM",
        Group = "GROUP",
        Spill = "SPILL",
        Wait = "WAIT",
        StalledQueue = "STALLED",
        LongUnit = "LONGUOW",
        NotPooled = "NOTPOOLED",
        Reopened = "REOPENED",
        SharedPool = "SHAREDPOOL",
    }
}

keywords! {
    /// It is critical if applications are being refused, messages cannot be had, or two copies of
    /// the messages have parted.
    Severity {
        Critical = "CRITICAL",
        Warning = "WARNING",
    }
}

/// Its tag, text and advice may hold a client's own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub queue: Option<Rc<str>>,
    pub appltag: Option<Rc<str>>,
    /// The figure that its text is about. The higher, the worse.
    pub count: u64,
    pub text: String,
    pub advice: String,
}

impl Finding {
    fn new(kind: FindingKind, count: u64, text: String, advice: impl Into<String>) -> Self {
        let (severity, advice) = (Severity::Warning, advice.into());
        Self { kind, severity, queue: None, appltag: None, count, text, advice }
    }

    /// Its count is the percentage in use. The caller gives it its words.
    fn of_limit(used: u64, most: u64) -> Self {
        let percent = (used * 100).checked_div(most).unwrap_or(100);
        let severity = if used >= most { Severity::Critical } else { Severity::Warning };
        Self { severity, ..Self::new(FindingKind::Limit, percent, String::new(), "") }
    }

    /// The same, if the limit is near enough to be a finding.
    fn if_near(used: u64, most: u64) -> Option<Self> {
        ((used * 100).checked_div(most)? >= NEARLY_PERCENT).then(|| Self::of_limit(used, most))
    }
}

/// Keeps the worst findings of each kind.
#[derive(Default)]
struct Findings(BTreeMap<FindingKind, Vec<Finding>>);

impl Findings {
    fn add(&mut self, finding: Finding) {
        let of_kind = self.0.entry(finding.kind).or_default();
        let rank = |it: &Finding| (it.severity, Reverse(it.count));
        of_kind.insert(of_kind.partition_point(|it| rank(it) <= rank(&finding)), finding);
        of_kind.truncate(FINDINGS_OF_A_KIND_MAX);
    }
}

/// The most urgent first.
pub async fn examine(system: &System, stalled_after_s: u64) -> Vec<Finding> {
    let mut findings = Findings::default();
    media::examine(system, &mut findings);
    waits::examine(system, stalled_after_s, &mut findings);
    applications::examine(system, &mut findings);
    replication::examine(system, &mut findings);
    controls::examine(system, &mut findings);
    expiry::examine(system, &mut findings);
    streams::examine(system, &mut findings);
    staging::examine(system, stalled_after_s, &mut findings);
    sleep::examine(system, stalled_after_s, &mut findings);
    limits::examine(system, &mut findings).await;
    channels::examine(system, stalled_after_s, &mut findings);
    groups::examine(system, stalled_after_s, &mut findings);
    stalls::examine(system, stalled_after_s, &mut findings).await;
    findings.0.into_values().flatten().collect()
}

/// The handles that one application has on one queue as one user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub queue: Rc<str>,
    pub user: Rc<str>,
    pub appltag: Rc<str>,
    pub connections: u64,
    pub handles: u64,
    pub input: u64,
    pub output: u64,
    pub browse: u64,
}

/// In order of queue, user and application.
pub fn holdings(system: &System) -> Vec<Holding> {
    let mut sums = BTreeMap::new();
    for conn in system.registry.connections() {
        let (user, appltag) = (&conn.identity.origin.user, &conn.identity.appltag);
        for handle in conn.handles() {
            let key = (handle.queue.clone(), user.clone(), appltag.clone());
            let (sum, last_conn) = sums.entry(key).or_insert((Holding::default(), None));
            sum.connections += u64::from(last_conn.replace(conn.id) != Some(conn.id));
            sum.handles += 1;
            sum.input += u64::from(handle.options.contains(OpenOptions::INPUT));
            sum.output += u64::from(handle.options.contains(OpenOptions::OUTPUT));
            sum.browse += u64::from(handle.options.contains(OpenOptions::BROWSE));
        }
    }
    let named = |((queue, user, appltag), (sum, _))| Holding { queue, user, appltag, ..sum };
    sums.into_iter().map(named).collect()
}
