//! The state that the ECBs of replication share, and the report that sums it up.

use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::SocketAddr;
use core::task::Waker;

use highbar_queues::{Follower, Leader, Qmgr};
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Class, Duration, EcbLimit, Ecbs, Instant, WaitList, nanos};
use highbar_store::Fault;
use highbar_store::ctka::Size;
use highbar_store::layout::ObjectId;
use highbar_store::layout::lineage::Standing;

use super::election;
use super::etcd::Etcd;
use super::link::Link;
use super::message::Break;
use super::options::{DETECTION_MS, Mode, Options};
use super::report::{Facts, Feeding, Report, Stage, Tier};
use super::role::{Role, Service};
use super::side::Side;
use super::witness::Witness;

/// How many times the detection time is allowed for what is slow, and not dead.
pub const PATIENT_DETECTIONS: u64 = 5;
/// For the last report, and the last replies to clients, to be sent.
pub const PARTING_TIME: Duration = Duration::from_millis(100);
const TICKS_PER_DETECTION_LEAST: u32 = 6;
/// Heartbeats and retries go by the tick, and a partner may be less patient than this machine.
const TICK_MAX: Duration = Duration::from_millis(250);
/// Nothing fails over between sites, so there is no hurry there, however hasty the pair is.
const DR_SILENCE_MAX: Duration = Duration::from_secs(3);

/// What lasts from one IPL to the next, while the machine runs.
#[derive(Default)]
pub struct Recollection {
    /// By [`Tier`].
    pub(super) memos: [Memo; 2],
    pub(super) damaged: RefCell<BTreeSet<ObjectId>>,
    /// The leader could not replace them, and is not asked again before its next IPL.
    pub(super) repair_has_failed: Cell<bool>,
    /// A batch could not be taken, and what it leads to may be.
    pub(super) wants_resync: Cell<bool>,
    pub(super) follows_again_at: Cell<Instant>,
}

#[derive(Default)]
pub struct Memo {
    /// An operator has told this machine to take over.
    pub is_forced: Cell<bool>,
    pub winner_rank: Cell<u32>,
    /// What last went wrong, for the operator.
    pub cause: RefCell<Option<String>>,
}

pub struct Node {
    pub ecbs: Ecbs,
    pub qmgr: Qmgr,
    pub leader: Leader,
    pub follower: Follower,
    pub console: Console,
    pub recollection: Rc<Recollection>,
    pub ha: Option<Side>,
    pub dr: Option<Side>,
    pub witness: Option<Witness>,
    pub tick: Duration,
    pub detection_ticks: u64,
    /// What never changes in a report.
    identity: Facts,

    /// The volume may not have it yet.
    pub standing: Cell<Standing>,
    pub role: Role,
    /// An order to take over that has not been carried out by then lapses.
    pub forced_until_tick: Cell<u64>,

    pub ticks: Cell<u64>,
    /// Rises when a report must go out before the next tick.
    pub version: Cell<u64>,
    /// Rises whenever anything here may have changed.
    pub revision: Cell<u64>,
    pub changes: WaitList,
    serial: Cell<u64>,
}

impl Node {
    pub fn new(
        ecbs: &Ecbs,
        qmgr: &Qmgr,
        (leader, follower): (Leader, Follower),
        options: &Options,
        address: SocketAddr,
        recollection: Rc<Recollection>,
    ) -> Self {
        let (pair, name) = (options.ha.as_ref(), qmgr.ctka().qmname.to_string());
        let detection =
            Duration::from_millis(pair.map_or(DETECTION_MS, |it| it.detection_ms).max(1));
        let tick = (detection / TICKS_PER_DETECTION_LEAST).min(TICK_MAX);
        let detection_ticks = nanos(detection) / nanos(tick);
        let ha = pair.map(|it| Side::new(Tier::Ha, &it.peering, detection_ticks));
        let witness =
            pair.filter(|it| it.mode == Mode::Witness).zip(ha.as_ref()).map(|(it, side)| {
                let key = format!("highbar/{name}/{:016x}", side.key.name());
                Witness::new(
                    Etcd::new(ecbs, it.witnesses.clone(), key, detection),
                    qmgr.volume_id(),
                )
            });
        let (dr, mut standing) = (options.dr.as_ref(), qmgr.standing());
        if let Some(dr) = dr.filter(|_| standing.is_dr_secondary.get().is_none()) {
            standing.is_dr_secondary.set(dr.starts_as_secondary.into());
        }
        let advertised = pair.and_then(|it| it.advertised.clone());
        let identity = Facts {
            volume: qmgr.volume_id(),
            incarnation: ecbs.platform().nonce(),
            name,
            mode: pair.map(|it| it.mode),
            client_address: advertised.unwrap_or(address.into()).to_string(),
            unit_bytes: follower.batch_limits().1 as u64,
            asks_to_be_preferred: pair.is_some_and(|it| it.is_preferred),
            ..Facts::default()
        };
        Self {
            ecbs: ecbs.clone(),
            qmgr: qmgr.clone(),
            leader,
            follower,
            console: Console::new(ecbs.clone()),
            recollection,
            ha,
            dr: dr.map(|it| Side::new(Tier::Dr, &it.peering, nanos(DR_SILENCE_MAX) / nanos(tick))),
            witness,
            tick,
            detection_ticks,
            identity,
            standing: Cell::new(standing),
            role: Role::default(),
            forced_until_tick: Cell::new(detection_ticks * PATIENT_DETECTIONS),
            ticks: Cell::default(),
            version: Cell::default(),
            revision: Cell::default(),
            changes: WaitList::default(),
            serial: Cell::default(),
        }
    }

    /// They are urgent: a late heartbeat is a failover, and a late batch holds up every commit.
    pub fn spawn(
        &self,
        program: &'static str,
        work: impl Future<Output = ()> + 'static,
    ) -> Result<(), EcbLimit> {
        self.ecbs.create(Class::Urgent, program, work)
    }

    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        self.ha.iter().chain(&self.dr)
    }

    pub fn side(&self, tier: Tier) -> &Side {
        self.sides().find(|side| side.tier == tier).expect("only a side's own ECBs ask for it")
    }

    fn span_of(&self, ticks: u64) -> Duration {
        Duration::from_nanos(nanos(self.tick).saturating_mul(ticks))
    }

    pub fn detection(&self) -> Duration {
        self.span_of(self.detection_ticks)
    }

    pub fn patience(&self) -> Duration {
        self.span_of(self.detection_ticks * PATIENT_DETECTIONS)
    }

    pub fn silence(&self, side: &Side) -> Duration {
        self.span_of(side.silent_ticks_max)
    }

    pub async fn connect(&self, side: &Side, index: usize) -> Result<Link, Break> {
        let dialled = Link::dial(&self.ecbs, &side.peering.peers[index], &side.key);
        let link = self.ecbs.within(self.silence(side), dialled).await;
        Ok(link.ok_or_else(|| Break::Link("no answer".into()))??)
    }

    pub fn stir(&self) {
        self.revision.update(|revision| revision + 1);
        self.changes.wake_all();
    }

    pub fn announce(&self) {
        self.version.update(|version| version + 1);
        self.stir();
    }

    pub async fn until(&self, is_so: impl Fn() -> bool) {
        self.changes.until(|| is_so().then_some(())).await;
    }

    pub async fn ipl_again(&self) {
        self.announce();
        self.ecbs.sleep_for(PARTING_TIME).await;
        self.role.wants_ipl.set(true);
        self.stir();
        core::future::pending().await
    }

    pub fn is_serving(&self) -> bool {
        self.role.service() == Service::Open
    }

    pub fn change_standing(&self, change: impl FnOnce(&mut Standing)) {
        let mut standing = self.standing.get();
        change(&mut standing);
        if self.standing.replace(standing) != standing {
            self.announce();
        }
    }

    pub async fn store_standing(&self) -> Result<(), Fault> {
        self.follower.store_standing(|| self.standing.get()).await
    }

    pub fn is_suspended(&self) -> bool {
        self.standing.get().is_suspended != 0
    }

    pub fn is_dr_secondary(&self) -> bool {
        self.standing.get().is_dr_secondary.get() == Some(1)
    }

    pub fn is_source(&self, tier: Tier) -> bool {
        self.role.stage.get() == Stage::Leading && (tier == Tier::Ha || self.qmgr.leads())
    }

    pub fn memo(&self, tier: Tier) -> &Memo {
        &self.recollection.memos[tier as usize]
    }

    pub fn is_damaged(&self) -> bool {
        !self.recollection.damaged.borrow().is_empty() || self.qmgr.has_lost_objects()
    }

    pub fn wants_repair(&self) -> bool {
        self.is_damaged() && !self.recollection.repair_has_failed.get()
    }

    /// What was sent on from here may no longer be this volume's history.
    pub fn end_feeds(&self) {
        self.sides().for_each(|side| side.feed.end());
        self.announce();
    }

    /// A DR secondary confirms nothing, so it has no use for one.
    pub fn witness_in_charge(&self) -> Option<&Witness> {
        self.witness.as_ref().filter(|_| !self.is_dr_secondary())
    }

    pub fn set_cause(&self, tier: Tier, cause: Option<String>) {
        if cause.is_some() {
            self.memo(tier).cause.replace(cause);
        }
    }

    pub fn partner(&self) -> Option<Rc<Report>> {
        self.ha.as_ref()?.heard(self.ticks.get())
    }

    pub fn report(&self, tier: Tier) -> Report {
        let (qmgr, standby) = (&self.qmgr, self.role.standby.get());
        let facts = Facts {
            serial: self.serial.get(),
            stage: self.role.stage.get(),
            may_lead: self.role.stage.get() != Stage::Leaving
                && self.ecbs.poll_stopping(Waker::noop()).is_pending()
                && !self.is_suspended()
                && qmgr.lost_counter().is_none()
                && self.witness_in_charge().is_none_or(Witness::may_name_us),
            is_damaged: self.is_damaged(),
            is_following: self.role.intake.get().tier() == Some(tier),
            winner_rank: self.memo(tier).winner_rank.get(),
            hands_over: self.role.service() == Service::HandedOver,
            lost_counter: qmgr.lost_counter(),
            vouches_for: standby.awaited().filter(|_| standby.is_in_sync()),
            feeding: self.feeding(tier),
            ..self.identity.clone()
        };
        let tail = qmgr.tail().or_else(|| self.leader.shipment().map(|shipment| shipment.mark));
        Report { standing: self.standing.get(), lineage: qmgr.lineage(), tail, facts }
    }

    pub fn report_to_send(&self, tier: Tier) -> Vec<u8> {
        self.serial.update(|serial| serial + 1);
        self.report(tier).encode()
    }

    fn feeding(&self, tier: Tier) -> Option<Feeding> {
        let feed = &self.sides().find(|side| side.tier == tier)?.feed;
        let is_awaited = tier == Tier::Ha && self.qmgr.leads();
        let keeps_up = feed.is_caught_up.get()
            && !feed.awaits_root.get()
            && (!is_awaited || self.role.standby.get().is_in_sync());
        let progress = (!keeps_up).then(|| feed.meter.get().progress(self.ecbs.now()));
        Some(Feeding { volume: feed.follower.get()?, progress })
    }

    /// Takes note of a partner's report, unless the two cannot be partners.
    pub fn hear(&self, side: &Side, theirs: &Rc<Report>) -> Result<(), Break> {
        self.check_terms(side.tier, &theirs.facts)?;
        let Some(is_first) = side.note(theirs, self.ticks.get()) else { return Ok(()) };
        if side.tier == Tier::Ha {
            self.change_standing(|standing| {
                standing.preferred.merge(theirs.standing.preferred);
                standing.is_dr_secondary.merge(theirs.standing.is_dr_secondary);
            });
            if theirs.leads() {
                self.role.was_in_sync.set(theirs.facts.vouches_for == Some(self.identity.volume));
            }
        }
        let mine = self.report(side.tier);
        if mine.facts.is_following || side.tier == Tier::Dr && !mine.leads() {
            side.partition.set(None);
        } else if side.tier == Tier::Ha || theirs.leads() {
            side.partition.set(election::partition(&mine, theirs, side.tier));
            let is_rival = side.tier == Tier::Ha && theirs.leads();
            if !is_rival && election::split(&mine, theirs).bytes_there == 0 {
                self.memo(side.tier).winner_rank.set(0);
            }
        }
        if is_first {
            self.recollection.repair_has_failed.set(false);
            self.warn_of_differences(side.tier, &theirs.facts);
        }
        self.stir();
        Ok(())
    }

    fn check_terms(&self, tier: Tier, theirs: &Facts) -> Result<(), Break> {
        let (mine, name) = (&self.identity, &theirs.name);
        Err(Break::Unable(if theirs.volume == mine.volume {
            "the partner's volume is a copy of this one's file; give it a blank one".into()
        } else if tier == Tier::Ha && theirs.mode != mine.mode {
            "the partner has another --ha-mode".into()
        } else if tier == Tier::Ha && self.witness.is_some() && *name != mine.name {
            format!("the partner's QMNAME is {name:?}, and the witness knows a pair by its name")
        } else {
            return Ok(());
        }))
    }

    fn warn_of_differences(&self, tier: Tier, theirs: &Facts) {
        let (console, name) = (&self.console, &theirs.name);
        if *name != self.identity.name {
            console.say(id!("REPL0002W"), format_args!("{tier}: the partner's QMNAME is {name:?}"));
        }
        if theirs.unit_bytes < self.identity.unit_bytes {
            let most = Size::rounded_up(theirs.unit_bytes);
            let risk = format_args!("a unit of work of over {most} can put it out of sync");
            let text = format_args!("{tier}: the partner has less MQM or LOG, and {risk}");
            console.say(id!("REPL0003W"), text);
        }
    }
}
