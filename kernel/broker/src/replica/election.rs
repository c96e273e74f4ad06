//! What two reports say about who should lead. Both sides ask, and get answers that agree.

use highbar_store::layout::lineage::MarkFlags;

use super::options::Mode;
use super::report::{Report, Stage, Tier};
use super::status::Split;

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
pub fn wins(mine: &Report, theirs: &Report) -> bool {
    let Split { bytes_here, bytes_there } = split(mine, theirs);
    let is_manual = mine.facts.mode == Some(Mode::Manual);
    let has_only_stopped = theirs.facts.stage == Stage::Leaving && !theirs.facts.hands_over;
    let is_open = mine.facts.may_lead
        && !theirs.leads()
        && !theirs.facts.is_following
        && !overrules(theirs, mine)
        && (!is_manual || !has_only_stopped);
    let rank = |one: &Report| {
        let lineage = one.with_tail();
        let led = lineage.flags().contains(MarkFlags::OWN);
        // A longer log comes first: damage to a last flush looks as if it had never been made.
        let health = (one.facts.may_lead, lineage.reached().work_bytes, !one.facts.is_damaged);
        (health, led && is_manual, is_preferred(one, mine), led, one.facts.volume)
    };
    // What a DR secondary lacks, it will be sent again.
    let lacks_work = bytes_there > 0 && (theirs.facts.may_lead || !mine.is_dr_secondary());
    let is_better = !lacks_work && (bytes_here > 0 || rank(mine) > rank(theirs));
    is_open && (is_better || overrules(mine, theirs))
}

/// Whether to take over from a partner that has been silent. A witness still has to agree.
pub fn wins_alone(mine: &Report, was_in_sync: bool) -> bool {
    let flags = mine.with_tail().flags();
    let was_alone = flags.contains(MarkFlags::OWN) && !flags.contains(MarkFlags::AWAITED);
    let is_entitled = match mine.facts.mode {
        Some(Mode::Pair) => was_alone || was_in_sync,
        Some(Mode::Manual) | None => was_alone,
        Some(Mode::Witness) => true,
    };
    mine.facts.may_lead && (is_entitled || mine.is_dr_secondary())
}

/// Whether to step down, for a partner that leads too or that has work which this machine lacks.
/// If both have done work, it takes an operator.
pub fn yields(mine: &Report, theirs: &Report) -> bool {
    let has_witness = mine.facts.mode == Some(Mode::Witness) && !mine.is_dr_secondary();
    let Split { bytes_here, bytes_there } = split(mine, theirs);
    let seniority = |one: &Report| (one.lineage.counter(), one.facts.volume);
    let is_needless = bytes_here == 0 && (bytes_there > 0 || seniority(mine) < seniority(theirs));
    let is_rival = theirs.leads()
        || bytes_there > 0
            && (overrules(theirs, mine) || theirs.facts.may_lead && !mine.is_dr_secondary());
    is_rival && (overrules(theirs, mine) || is_needless && !has_witness && !overrules(mine, theirs))
}

/// Why the leader should hand over to a standby that is in sync, if it should.
pub fn reason_to_hand_over(mine: &Report, theirs: &Report) -> Option<&'static str> {
    let is_healthier = !theirs.facts.is_damaged;
    let is_wanted = is_preferred(theirs, mine) && !is_preferred(mine, mine);
    let is_automatic = mine.facts.mode != Some(Mode::Manual) && !mine.is_dr_secondary();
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

#[cfg(test)]
pub mod tests {
    use highbar_store::layout::lineage::{Epoch, Mark, Point};

    use super::*;
    use crate::replica::report::Facts;

    const MODES: [Mode; 3] = [Mode::Pair, Mode::Witness, Mode::Manual];
    /// Blank, behind, ahead in one epoch, and three ways on from there, one of them without work.
    const HISTORIES: [&[(u64, u64)]; 6] = [
        &[],
        &[(1, 5)],
        &[(1, 5), (1, 7)],
        &[(1, 5), (2, 0)],
        &[(1, 5), (3, 4)],
        &[(1, 5), (3, 4), (4, 1)],
    ];

    fn next_mark(report: &Report, (id, bytes): (u64, u64), flags: MarkFlags) -> Mark {
        let (start, counter) = (report.lineage.reached(), report.lineage.counter() + 1);
        let begun = Epoch { counter: counter.into(), id: id.into(), start };
        Mark {
            epoch: report.lineage.epoch().filter(|it| it.id == id).unwrap_or(begun),
            follows: start.sequence,
            reaches: Point { sequence: start.sequence + 1, work_bytes: start.work_bytes + bytes },
            flags: flags.bits().into(),
            ..Mark::default()
        }
    }

    /// A waiting half that has been sent these batches: each an epoch's ID, and its bytes of work.
    pub fn half(volume: u64, mode: Mode, batches: &[(u64, u64)]) -> Report {
        let facts = Facts { volume, mode: Some(mode), may_lead: true, ..Facts::default() };
        let mut report = Report { facts, ..Report::default() };
        for batch in batches {
            let mark = next_mark(&report, *batch, MarkFlags::AWAITED);
            report.lineage.advance(&mark);
        }
        report
    }

    pub fn leading(mut report: Report) -> Report {
        report.facts.stage = Stage::Leading;
        report
    }

    /// Every two histories in every mode, with either half damaged, preferred or unable to lead.
    fn for_all_pairs(check: impl Fn(Report, Report)) {
        let variants = |volume, mode| {
            (0..HISTORIES.len() * 8).map(move |index| {
                let mut report = half(volume, mode, HISTORIES[index / 8]);
                let Facts { is_damaged, asks_to_be_preferred, may_lead, .. } = &mut report.facts;
                [*is_damaged, *asks_to_be_preferred, *may_lead] =
                    [1, 2, 4].map(|bit| index & bit != 0);
                report
            })
        };
        for mode in MODES {
            for one in variants(1, mode) {
                variants(2, mode).for_each(|other| check(one.clone(), other));
            }
        }
    }

    #[test]
    fn of_two_that_wait_one_wins_unless_it_would_lose_the_others_work() {
        for_all_pairs(|one, other| {
            let won = [wins(&one, &other), wins(&other, &one)];
            let Split { bytes_here, bytes_there } = split(&one, &other);
            assert!(!(won[0] && bytes_there > 0 || won[1] && bytes_here > 0), "{one:?} {other:?}");
            assert_ne!(won, [true; 2], "{one:?} {other:?}");
            let is_split = partition(&one, &other, Tier::Ha).is_some();
            assert_eq!(is_split, bytes_here > 0 && bytes_there > 0);
            if one.facts.may_lead && other.facts.may_lead {
                assert_eq!(won == [false; 2], is_split, "{one:?} {other:?}");
            }
        });
    }

    #[test]
    fn nobody_wins_against_a_leader_or_against_a_log_that_may_yet_grow() {
        for_all_pairs(|one, mut other| {
            assert!(!wins(&one, &leading(other.clone())));
            other.facts.is_following = true;
            assert!(!wins(&one, &other));
        });
    }

    #[test]
    fn of_two_leaders_the_one_without_work_yields_unless_a_witness_decides() {
        for mode in MODES {
            let [idle, busy] =
                [(1, 3), (2, 4)].map(|(id, at)| leading(half(id, mode, HISTORIES[at])));
            assert_eq!(
                [yields(&idle, &busy), yields(&busy, &idle)],
                [mode != Mode::Witness, false]
            );
        }
    }

    #[test]
    fn only_an_operator_ends_a_split() {
        let [mut named, other] =
            [(1, 2), (2, 5)].map(|(id, at)| half(id, Mode::Pair, HISTORIES[at]));
        let yielded = |one: &Report, other: &Report| {
            let (one, other) = (leading(one.clone()), leading(other.clone()));
            [yields(&one, &other), yields(&other, &one)]
        };
        let found = partition(&named, &other, Tier::Ha);
        assert_eq!(found, Some(Split { bytes_here: 7, bytes_there: 5 }));
        assert_eq!(yielded(&named, &other), [false, false]);
        named.facts.winner_rank = 1;
        assert_eq!(yielded(&named, &other), [false, true]);
        assert_eq!([wins(&named, &other), wins(&other, &named)], [true, false]);
    }

    #[test]
    fn the_mode_says_who_may_take_over_from_a_silent_partner() {
        let by_mode = |flags, was_in_sync| {
            MODES.map(|mode| {
                let mut mine = half(1, mode, &[(1, 5)]);
                mine.tail = Some(next_mark(&mine, (1, 1), flags));
                wins_alone(&mine, was_in_sync)
            })
        };
        assert_eq!(by_mode(MarkFlags::OWN, false), [true, true, true]);
        assert_eq!(by_mode(MarkFlags::OWN | MarkFlags::AWAITED, false), [false, true, false]);
        assert_eq!(by_mode(MarkFlags::AWAITED, false), [false, true, false]);
        assert_eq!(by_mode(MarkFlags::AWAITED, true), [true, true, false]);
    }

    #[test]
    fn a_tail_is_stale_only_once_the_partner_has_gone_on_without_it() {
        let mut mine = half(1, Mode::Pair, &[(1, 5)]);
        mine.tail = Some(next_mark(&mine, (1, 7), MarkFlags::AWAITED));
        let is_stale = |batches| is_tail_stale(&mine, &half(2, Mode::Pair, batches));
        assert!(!is_stale(&[(1, 5)]));
        assert!(!is_stale(&[(1, 5), (1, 7), (2, 0)]));
        assert!(is_stale(&[(1, 5), (2, 0)]));
    }
}
