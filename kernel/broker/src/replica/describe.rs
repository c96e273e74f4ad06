//! The state of replication in the operator's terms, for displays and for the console.

use alloc::string::String;
use core::mem::{Discriminant, discriminant};
use core::net::IpAddr;

use highbar_hal::Endpoint;

use super::election;
use super::node::Node;
use super::report::{Report, Stage, Tier};
use super::side::Side;
use super::status::{
    DrRole, DrStatus, HaRole, HaStatus, Location, Progress, Replication, Split, State, Status,
};

/// How often the console hears of progress, and of a cause that keeps changing.
const TICKS_PER_PROGRESS: u64 = 12;
const TICKS_PER_CAUSE: u64 = 120;

fn role(report: &Report) -> HaRole {
    if report.leads() { HaRole::Active } else { HaRole::Standby }
}

impl Node {
    pub fn status(&self) -> Status {
        let dr = self.dr.as_ref().map(|side| DrStatus {
            role: if self.is_dr_secondary() { DrRole::Secondary } else { DrRole::Primary },
            peers: side.peering.peers.clone(),
            replication: self.replication(side),
        });
        Status { ha: self.ha_status(), dr }
    }

    fn ha_status(&self) -> Option<HaStatus> {
        let side = self.ha.as_ref()?;
        let (mine, last) = (self.report(Tier::Ha), side.last_heard());
        let is_here = election::is_preferred(&mine, &mine);
        let is_there = match &last {
            Some(theirs) => election::is_preferred(theirs, &mine),
            None => !is_here && mine.standing.preferred.get().is_some_and(|it| it != 0),
        };
        let location = if is_here { Location::Here } else { Location::Partner };
        let links =
            side.peering.peers.iter().cloned().zip(side.links.iter().map(|it| it.get().is_some()));
        Some(HaStatus {
            mode: mine.facts.mode?,
            role: role(&mine),
            partner_role: self.reached(side).as_deref().map(role),
            is_suspended: self.is_suspended(),
            is_waiting: mine.facts.stage == Stage::Waiting,
            partner_is_suspended: last.as_ref().is_some_and(|it| it.is_suspended()),
            preferred: (is_here != is_there).then_some(location),
            links: links.collect(),
            witness_answers: self.witness.as_ref().map(|it| it.answers.get() == Some(true)),
            partner_address: last.and_then(|it| client_address(&it, side)),
            epoch: mine.lineage.counter(),
            replication: self.replication(side),
        })
    }

    fn reached(&self, side: &Side) -> Option<alloc::rc::Rc<Report>> {
        side.heard(self.ticks.get())
            .filter(|it| side.is_connected() && it.facts.stage != Stage::Leaving)
    }

    fn replication(&self, side: &Side) -> Replication {
        let (mine, theirs) = (self.report(side.tier), self.reached(side));
        let state = state(&mine, theirs.as_deref(), side);
        let lacking_bytes = match theirs.clone().or_else(|| side.last_heard()) {
            // From their side, as a DR secondary leads its site and yet has no more than it reports.
            Some(theirs) if mine.is_source(side.tier) => {
                election::split(&theirs, &mine).bytes_there
            }
            Some(theirs) => election::split(&mine, &theirs).bytes_there,
            None => mine
                .lineage
                .epoch()
                .filter(|_| self.qmgr.leads())
                .map_or(0, |it| mine.lineage.work_bytes_since(it.start)),
        };
        let out_of_sync_bytes = match state {
            State::Normal if side.tier == Tier::Ha && !self.is_dr_secondary() => 0,
            State::Inactive if !mine.leads() && side.tier == Tier::Dr => 0,
            State::Synchronizing(it) => {
                lacking_bytes - lacking_bytes / 100 * u64::from(it.percent_done.min(99))
            }
            _ => lacking_bytes,
        };
        let noted = self.memo(side.tier).cause.borrow().clone();
        let cause = match state {
            State::Normal => None,
            State::Partitioned(_) => Some(remedy(side.tier).into()),
            _ => self.explain(&mine, theirs.as_deref(), side.tier).map(String::from).or(noted),
        };
        Replication { state, out_of_sync_bytes, cause }
    }

    fn explain(&self, mine: &Report, theirs: Option<&Report>, tier: Tier) -> Option<&'static str> {
        let has_no_leader = !mine.is_source(tier) && theirs.is_some_and(|it| !it.is_source(tier));
        let witnessed = self.witness_in_charge().zip(theirs);
        let is_disowned = witnessed.is_some_and(|(it, other)| it.names_neither(other.facts.volume));
        let reasons = [
            (tier == Tier::Dr && !mine.leads(), "DR runs on the active half of the pair"),
            (tier == Tier::Dr && has_no_leader, "neither site is an active primary"),
            (tier == Tier::Ha && mine.is_suspended(), "this machine is suspended"),
            (
                tier == Tier::Ha && theirs.is_some_and(Report::is_suspended),
                "the partner is suspended",
            ),
            (
                tier == Tier::Ha && has_no_leader && is_disowned,
                "the witness names neither volume as up to date, so one must be made the HA primary",
            ),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
    }
}

fn state(mine: &Report, theirs: Option<&Report>, side: &Side) -> State {
    let tier = side.tier;
    if tier == Tier::Dr && !mine.leads() {
        return State::Inactive;
    }
    let fed = theirs
        .and_then(|it| it.facts.feeding)
        .filter(|it| it.volume == mine.facts.volume && mine.facts.is_following);
    let is_suspended = |it: &Report| tier == Tier::Ha && it.is_suspended();
    match (theirs, mine.facts.feeding.or(fed), side.partition.get()) {
        (Some(_), Some(feeding), _) => feeding.progress.map_or(State::Normal, State::Synchronizing),
        (_, _, Some(split)) => State::Partitioned(split),
        (None, ..) => State::Unavailable,
        (Some(theirs), ..) if is_suspended(mine) || is_suspended(theirs) => State::Unavailable,
        (Some(theirs), ..) if mine.is_source(tier) != theirs.is_source(tier) => {
            State::Synchronizing(Progress::default())
        }
        _ => State::Inactive,
    }
}

fn remedy(tier: Tier) -> &'static str {
    match tier {
        Tier::Ha => {
            "nothing is discarded until one side is made the HA primary; unload or back up the other first"
        }
        Tier::Dr => {
            "nothing is discarded until one site is made secondary and the other primary; unload or back up the first"
        }
    }
}

/// A partner that listens on all its addresses is known by the one that we dial.
fn client_address(theirs: &Report, side: &Side) -> Option<Endpoint> {
    let Endpoint { host, port } = theirs.facts.client_address.parse().ok()?;
    let is_any = host.parse().is_ok_and(|address: IpAddr| address.is_unspecified());
    let host = if is_any { side.peering.peers.first()?.host.clone() } else { host };
    Some(Endpoint { host, port })
}

/// Tells the console when a side's state changes, and how a synchronization goes.
#[derive(Default)]
pub struct Narrator {
    told: Option<(Discriminant<State>, Option<String>)>,
    told_tick: u64,
}

impl Narrator {
    pub fn tell(&mut self, node: &Node, side: &Side) {
        let (Replication { state, cause, .. }, tier) = (node.replication(side), side.tier);
        if state == State::Normal {
            node.memo(tier).cause.take();
        }
        let is_due = node.ticks.get() - self.told_tick >= TICKS_PER_PROGRESS;
        let is_moving = matches!(state, State::Synchronizing(it) if it.percent_done > 0);
        let is_news = self.told.as_ref().is_none_or(|(kind, told_cause)| {
            // Two links may fail for different reasons, and take turns.
            let is_due_again = node.ticks.get() - self.told_tick >= TICKS_PER_CAUSE;
            let has_new_cause = *told_cause != cause && (told_cause.is_none() || is_due_again);
            *kind != discriminant(&state) || has_new_cause || is_due && is_moving
        });
        if !is_news {
            return;
        }
        let (id, text) = match state {
            State::Normal if node.is_source(tier) => {
                (id!("REPL0020I"), "Normal: the copy is in sync".into())
            }
            State::Normal => (id!("REPL0021I"), "Normal: this copy is in sync".into()),
            State::Synchronizing(Progress { percent_done, seconds_left }) => {
                let left =
                    seconds_left.map(|seconds| format!(", {seconds} s left")).unwrap_or_default();
                (
                    id!("REPL0022I"),
                    format!("Synchronization in progress: {percent_done}% done{left}"),
                )
            }
            State::Unavailable if node.role.stage.get() == Stage::Waiting => {
                (id!("REPL0023W"), "waiting for the partner, which may have later work".into())
            }
            State::Unavailable => (id!("REPL0024W"), "the partner is unavailable".into()),
            State::Inactive => (id!("REPL0025I"), "Inactive".into()),
            State::Partitioned(Split { bytes_here, bytes_there }) => (
                id!("REPL0026E"),
                format!(
                    "Partitioned: {bytes_here} bytes of work are only here, and {bytes_there} only there"
                ),
            ),
        };
        let because = cause.as_ref().map(|cause| format!("; {cause}")).unwrap_or_default();
        node.console.say(id, format_args!("{tier}: {text}{because}"));
        (self.told, self.told_tick) = (Some((discriminant(&state), cause)), node.ticks.get());
    }
}
