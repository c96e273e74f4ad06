//! What two reports say about who should lead. Both sides ask, and get answers that agree.

use highbar_store::layout::lineage::MarkFlags;

use super::report::{Report, Stage, Tier};
use super::{Mode, Split};

/// What each may have confirmed, and the other does not have.
pub fn split(mine: &Report, theirs: &Report) -> Split {
    Split {
        bytes_here: unshared_bytes(mine, theirs, theirs.leads()),
        bytes_there: unshared_bytes(theirs, mine, false),
    }
}

fn unshared_bytes(one: &Report, other: &Report, other_goes_on: bool) -> u64 {
    let other = other.with_tail();
    let may_have_lost_work =
        one.facts.lost_counter.is_some_and(|lost| lost > other.awaited_counter());
    one.lineage.work_bytes_since(one.lineage.common(&other, other_goes_on))
        + u64::from(may_have_lost_work)
}

/// The split, if only an operator can resolve it.
pub fn partition(mine: &Report, theirs: &Report, tier: Tier) -> Option<Split> {
    let split = split(mine, theirs);
    // One whose log is damaged can never lead.
    let is_stranded = |one: &Report, bytes: u64, other: &Report| {
        bytes > 0 && (is_passed_over(one, other, tier) || one.facts.lost_counter.is_some())
    };
    let is_partitioned = split.bytes_here > 0 && split.bytes_there > 0
        || tier == Tier::Dr && mine.is_source(tier) && theirs.is_source(tier)
        || is_stranded(mine, split.bytes_here, theirs)
        || is_stranded(theirs, split.bytes_there, mine);
    is_partitioned.then_some(split)
}

/// Whether `other` leads, and will go on leading without the work that only `one` has.
fn is_passed_over(one: &Report, other: &Report, tier: Tier) -> bool {
    let (own, leader) = (&one.lineage, &other.lineage);
    let has_witness = tier == Tier::Ha && other.facts.mode == Some(Mode::Witness);
    let goes_on = match other.is_dr_secondary() {
        // It will catch up by itself, unless its primary has taken another way.
        true => leader.common(own, false).sequence < leader.reached().sequence,
        // One in an earlier epoch has yet to hear from the witness.
        false => !has_witness || leader.counter() >= own.counter(),
    };
    other.is_source(tier) && !one.is_source(tier) && goes_on
}

/// Whether the partner has begun a later epoch without this tail, which then was never confirmed.
pub fn is_tail_stale(mine: &Report, theirs: &Report) -> bool {
    let (own, other) = (mine.with_tail(), theirs.with_tail());
    mine.tail.is_some()
        && other.counter() > own.counter()
        && own.common(&other, false).sequence < own.reached().sequence
}

pub fn overrules(one: &Report, other: &Report) -> bool {
    one.facts.winner_rank > other.facts.winner_rank
}

/// `mine` has had `theirs` merged into its standing.
pub fn is_preferred(one: &Report, mine: &Report) -> bool {
    let chosen = mine.standing.preferred.get();
    chosen.map_or(one.facts.asks_to_be_preferred, |volume| volume == one.facts.volume)
}

/// Whether to take over, for a machine that is waiting and hears its partner.
pub fn wins(mine: &Report, theirs: &Report, mode: Mode) -> bool {
    let Split { bytes_here, bytes_there } = split(mine, theirs);
    let has_only_stopped = theirs.facts.stage == Stage::Leaving && !theirs.facts.hands_over;
    let is_open = mine.facts.may_lead
        && !theirs.leads()
        && !theirs.facts.is_following
        && !overrules(theirs, mine)
        && (mode != Mode::Manual || !has_only_stopped);
    let rank = |one: &Report| {
        let lineage = one.with_tail();
        let led = lineage.flags().contains(MarkFlags::OWN);
        // A longer log comes first: damage to a last flush looks as if it had never been made.
        let health = (one.facts.may_lead, lineage.reached().work_bytes, !one.facts.is_damaged);
        (health, led && mode == Mode::Manual, is_preferred(one, mine), led, one.facts.volume)
    };
    // What a DR secondary lacks, it will be sent again.
    let lacks_work = bytes_there > 0 && (theirs.facts.may_lead || !mine.is_dr_secondary());
    let is_better = !lacks_work && (bytes_here > 0 || rank(mine) > rank(theirs));
    is_open && (is_better || overrules(mine, theirs))
}

/// Whether to take over from a partner that has been silent. A witness still has to agree.
pub fn wins_alone(mine: &Report, mode: Mode, was_in_sync: bool) -> bool {
    let flags = mine.with_tail().flags();
    let was_alone = flags.contains(MarkFlags::OWN) && !flags.contains(MarkFlags::AWAITED);
    let is_entitled = match mode {
        Mode::Pair => was_alone || was_in_sync,
        Mode::Manual => was_alone,
        Mode::Witness => true,
    };
    mine.facts.may_lead && (is_entitled || mine.is_dr_secondary())
}

/// Whether to step down, for a partner that leads too or that has work which this machine lacks.
/// If both have done work, it takes an operator.
pub fn yields(mine: &Report, theirs: &Report, has_witness: bool) -> bool {
    let Split { bytes_here, bytes_there } = split(mine, theirs);
    let seniority = |one: &Report| (one.lineage.counter(), one.facts.volume);
    let is_needless = bytes_here == 0 && (bytes_there > 0 || seniority(mine) < seniority(theirs));
    let is_rival = theirs.leads()
        || bytes_there > 0
            && (overrules(theirs, mine) || theirs.facts.may_lead && !mine.is_dr_secondary());
    is_rival && (overrules(theirs, mine) || is_needless && !has_witness && !overrules(mine, theirs))
}

/// Why the leader should hand over to a standby that is in sync, if it should.
pub fn reason_to_hand_over(mine: &Report, theirs: &Report, mode: Mode) -> Option<&'static str> {
    let is_healthier = !theirs.facts.is_damaged;
    let is_wanted = is_preferred(theirs, mine) && !is_preferred(mine, mine);
    let is_automatic = mode != Mode::Manual && !mine.is_dr_secondary();
    let reasons = [
        (mine.is_suspended(), "it is suspended"),
        (
            is_healthier && mine.facts.is_damaged,
            "it has damaged records, which the partner will replace",
        ),
        (is_healthier && is_wanted && is_automatic, "the partner is the preferred location"),
    ];
    let is_able = theirs.facts.may_lead && theirs.facts.stage == Stage::Waiting;
    reasons.into_iter().find(|(applies, _)| *applies && is_able).map(|(_, reason)| reason)
}
