//! The ECB that changes records of the table, and the model of what a restart may then find.
//!
//! Channels stand for the security records, which must be whole or refused. Ledgers stand for the
//! others, which damage may take.

use std::collections::BTreeMap;
use std::rc::Rc;

use highbar_kernel::ecb::Duration;
use highbar_kernel::qmgr::{Reason, TableChange, TableKind};
use highbar_kernel::security::rules::{Change, Channel, ChannelKind};
use highbar_kernel::system::System;
use highbar_sim::Random;

use super::{Crowd, Stopped};
use crate::world::World;

const KINDS: [TableKind; 2] = [TableKind::Channel, TableKind::Ledger];
const QUEUE: &str = "SYSTEM.PRIVATE.TABLE";

type State = BTreeMap<String, String>;
type Edits = BTreeMap<String, Option<String>>;

/// For each of [`KINDS`].
pub struct Records([History; 2]);

struct History {
    /// Every state that has been asked for, oldest first.
    states: Vec<State>,
    /// Those that the volume may have.
    possible: Vec<State>,
}

impl Default for Records {
    fn default() -> Self {
        let empty = || vec![State::new()];
        Self(KINDS.map(|_| History { states: empty(), possible: empty() }))
    }
}

fn found(system: &System) -> [State; 2] {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let (rules, table) = (system.security.rules(), system.qmgr.table());
    [
        rules.channels.iter().map(|(name, it)| (name.clone(), it.description.clone())).collect(),
        table.iter(TableKind::Ledger).map(|(key, value)| (text(key), text(value))).collect(),
    ]
}

impl Records {
    /// `in_doubt` if damage may have undone confirmed work.
    pub fn check_recovery(&mut self, world: &World, system: &System, in_doubt: bool) {
        let ([channels, ledgers], Self([of_channels, of_ledgers])) = (found(system), self);
        let is_harmed = !world.simulator.harms().is_empty();
        if in_doubt {
            of_channels.possible.clone_from(&of_channels.states);
        }
        if system.security.is_damaged() {
            // Salvage takes what it can of a batch that a power cut has torn.
            let is_torn =
                of_channels.possible.len() > 1 && world.tally.borrow().get("volumes salvaged") > 0;
            assert!(is_harmed || is_torn, "table: security is closed on a sound disk");
            world.count("IPLs that found security records lost");
        } else {
            assert!(
                of_channels.possible.contains(&channels),
                "table: channels {:?}",
                channels.keys()
            );
            of_channels.possible = vec![channels];
        }
        let was_stored =
            |(key, value)| of_ledgers.states.iter().any(|it| it.get(key) == Some(value));
        let is_right =
            of_ledgers.possible.contains(&ledgers) || is_harmed && ledgers.iter().all(was_stored);
        assert!(is_right, "table: ledgers {:?}", ledgers.keys());
        of_ledgers.possible = vec![ledgers];
    }

    pub fn salvaged(&mut self) {
        self.0[1].possible = vec![State::new()];
    }

    pub fn check_restored(&self, system: &System) {
        let [channels, ledgers] = found(system);
        let is_right = !system.security.is_damaged() && self.0[0].states.contains(&channels);
        assert!(is_right && ledgers.is_empty(), "backup: the table is not as it was");
    }
}

/// Tells the model of `next`, and of whether `work` brought it about.
async fn attempt(
    world: &World,
    which: usize,
    next: State,
    work: impl Future<Output = Result<(), Reason>>,
) -> Result<Result<(), Reason>, Stopped> {
    {
        let history = &mut world.records.borrow_mut().0[which];
        history.states.push(next.clone());
        history.possible.push(next.clone());
    }
    let outcome = work.await;
    let possible = &mut world.records.borrow_mut().0[which].possible;
    match outcome {
        Ok(()) => *possible = vec![next],
        Err(Reason::VolumeFailed) => return Err(Stopped),
        Err(_) => drop(possible.pop()),
    }
    Ok(outcome)
}

async fn edit(world: &World, system: &System, which: usize, edits: Edits) -> Result<(), Stopped> {
    let before = found(system)[which].clone();
    let grows = |(key, value): (_, &Option<String>)| {
        value.as_ref().map(String::len) > before.get(key).map(String::len)
    };
    let (grows, mut next) = (edits.iter().any(grows), before.clone());
    for (key, value) in edits.clone() {
        next.remove(&key);
        next.extend(value.map(|value| (key, value)));
    }
    let channel = |description| Channel { description, ..Channel::new(ChannelKind::Amqp) };
    let work = async {
        let (kind, edits) = (KINDS[which], edits.into_iter());
        if kind == TableKind::Channel {
            let changes = edits.map(|(name, text)| Change::Channel(name, text.map(channel)));
            return system
                .security
                .change(&system.qmgr.admin_turn().await, changes.collect())
                .await;
        }
        let change = |(key, value): (String, Option<String>)| TableChange {
            kind,
            key: key.as_bytes().into(),
            value: value.map(String::into_bytes),
        };
        system.qmgr.change_table(edits.map(change).collect()).await
    };
    match attempt(world, which, next, work).await? {
        Ok(()) => world.count("changes to the table"),
        Err(Reason::StorageMediumFull) if grows || world.plan.resizing => {}
        Err(reason) => {
            assert!(world.model().excuses.is_severe(), "refusal: the table gives {reason}")
        }
    }
    Ok(())
}

pub(super) async fn change(crowd: Rc<Crowd>, mut random: Random) -> Result<(), Stopped> {
    let (world, system) = (&crowd.world, &crowd.system);
    let (keys, latency_ns) = (random.skewed(1..=60), world.plan.disk.latency_ns);
    let refusals = || world.tally.borrow().get(Reason::StorageMediumFull.name());
    let refusals_before = refusals();
    for _ in 0..random.skewed(1..=60) {
        system.ecbs.sleep_for(Duration::from_nanos(random.skewed(1..=200 * latency_ns))).await;
        let (which, mut edits) = (random.index(KINDS.len()), Edits::new());
        for _ in 0..random.skewed(1..=4) {
            let key = random.below(keys);
            // Most are as long as the last of their key, and so must never be refused.
            let length = if random.percent(80) { key * 37 } else { random.skewed(0..=9000) };
            let value = format!("{:016x}{}", random.any(), ".".repeat(length as usize));
            edits.insert(format!("R.{key}"), random.percent(85).then_some(value));
        }
        edit(world, system, which, edits).await?;
        world.add("changes to the table on a full volume", (refusals() > refusals_before).into());
        if random.percent(4) {
            _ = system.qmgr.compact_table().await;
        }
    }
    Ok(())
}

/// Does as the console says, so that clients can connect.
pub async fn reset_if_damaged(world: &World, system: &System) -> Result<(), Stopped> {
    if system.security.is_damaged() {
        let turn = system.qmgr.admin_turn().await;
        let outcome = attempt(world, 0, State::new(), system.security.reset(&turn)).await?;
        outcome.unwrap_or_else(|reason| panic!("refusal: RESET SECURITY gets {reason}"));
    }
    Ok(())
}

/// With the records gone, the table must hold nothing of the pool.
pub async fn delete_all(world: &World, system: &System) -> Result<(), Stopped> {
    for (which, state) in found(system).into_iter().enumerate().filter(|it| !it.1.is_empty()) {
        edit(world, system, which, state.into_keys().map(|key| (key, None)).collect()).await?;
    }
    if system.qmgr.queue_status(QUEUE).is_some_and(|queue| queue.damaged_messages > 0) {
        assert!(world.model().excuses.is_harmed(), "loss: damage on a sound disk");
        system.qmgr.clear(QUEUE).await.map_err(|_| Stopped)?;
    }
    Ok(())
}
