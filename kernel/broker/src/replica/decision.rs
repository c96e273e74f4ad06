//! What a machine is to do next about its role. Nothing here does I/O: the governor does.

use alloc::rc::Rc;

use super::election;
use super::report::{Report, Stage};
use super::role::Standby;

pub const DEPOSED: &str = "the witness names the partner";

/// The texts are reasons, for the console.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    TakeOver,
    /// For the leader of a DR secondary. It has no clients, and so can step down with no IPL.
    StandBack,
    BecomeSecondary,
    StepDown(&'static str),
    HandOver(&'static str),
    /// Gives the standby up, in a new epoch.
    GoAlone,
    Await(u64),
    /// Names the standby to the witness, once it is in sync.
    Vouch(u64),
}

/// All that a decision depends on.
#[derive(Default)]
pub struct Situation {
    pub mine: Report,
    /// The other half of the pair, unless it is silent.
    pub partner: Option<Rc<Report>>,
    /// The IPL is so recent that a partner may just not have been heard yet.
    pub is_early: bool,
    pub was_in_sync: bool,
    /// This machine writes the log, which the leader of a DR secondary does not.
    pub writes: bool,
    pub is_deposed: bool,
    pub is_made_ha_primary: bool,
    pub is_made_dr_primary: bool,
    pub is_made_dr_secondary: bool,
    pub standby: Standby,
    /// The volume that is being sent the log, if it keeps up.
    pub caught_up: Option<u64>,
    /// The standby has gone too long without a stream, or without a flush.
    pub is_stalled: bool,
    pub wants_new_epoch: bool,
}

impl Situation {
    pub fn decide(&self) -> Option<Action> {
        match self.mine.facts.stage {
            Stage::Waiting => self.should_take_over().then_some(Action::TakeOver),
            Stage::Leading if self.writes => self.keep_leading(),
            Stage::Leading if self.is_made_dr_primary => Some(Action::TakeOver),
            Stage::Leading => self.should_stand_back().then_some(Action::StandBack),
            Stage::Leaving => None,
        }
    }

    pub fn should_take_over(&self) -> bool {
        let is_forced = self.is_made_ha_primary || self.is_made_dr_primary;
        match &self.partner {
            Some(theirs) if theirs.leads() => false,
            _ if is_forced || self.mine.facts.mode.is_none() => true,
            Some(theirs) => election::wins(&self.mine, theirs),
            None => !self.is_early && election::wins_alone(&self.mine, self.was_in_sync),
        }
    }

    fn should_stand_back(&self) -> bool {
        let is_outranked = self.must_yield() || self.reason_to_hand_over().is_some();
        is_outranked || self.mine.is_suspended() || !self.mine.is_dr_secondary()
    }

    fn keep_leading(&self) -> Option<Action> {
        Some(match self.standby {
            _ if self.is_made_dr_secondary || self.mine.is_dr_secondary() => {
                Action::BecomeSecondary
            }
            _ if self.is_deposed => Action::StepDown(DEPOSED),
            _ if self.must_yield() => Action::StepDown("the partner is to lead"),
            _ if self.wants_new_epoch => Action::GoAlone,
            Standby::Absent => Action::Await(self.caught_up.filter(|it| self.is_present(*it))?),
            Standby::Awaited(it) | Standby::InSync(it) if !self.is_present(it) => Action::GoAlone,
            Standby::Awaited(volume) => Action::Vouch(volume),
            Standby::InSync(_) => Action::HandOver(self.reason_to_hand_over()?),
        })
    }

    fn must_yield(&self) -> bool {
        self.partner.as_ref().is_some_and(|theirs| election::yields(&self.mine, theirs))
    }

    fn reason_to_hand_over(&self) -> Option<&'static str> {
        self.caught_up.and(election::reason_to_hand_over(&self.mine, self.partner.as_ref()?))
    }

    fn is_present(&self, volume: u64) -> bool {
        let takes_part = |it: &Report| {
            it.facts.volume == volume && it.facts.stage != Stage::Leaving && !it.is_suspended()
        };
        self.partner.as_deref().is_some_and(takes_part) && !self.is_stalled
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;
    use crate::replica::election::tests::{half, leading};
    use crate::replica::options::Mode;

    /// Volume 1 leads, and volume 2 keeps up with it.
    fn leader(standby: Standby) -> Situation {
        Situation {
            mine: leading(half(1, Mode::Witness, &[(1, 5)])),
            partner: Some(half(2, Mode::Witness, &[(1, 5)]).into()),
            writes: true,
            standby,
            caught_up: Some(2),
            ..Situation::default()
        }
    }

    #[test]
    fn a_standby_is_awaited_once_it_keeps_up_and_only_then_vouched_for() {
        assert_eq!(Situation { caught_up: None, ..leader(Standby::Absent) }.decide(), None);
        assert_eq!(leader(Standby::Absent).decide(), Some(Await(2)));
        assert_eq!(leader(Standby::Awaited(2)).decide(), Some(Vouch(2)));
        assert_eq!(leader(Standby::InSync(2)).decide(), None);
    }

    #[test]
    fn a_standby_that_is_silent_stalled_or_replaced_is_given_up_and_not_awaited_again() {
        let losses: [fn(&mut Situation); 3] = [
            |it| it.partner = None,
            |it| it.is_stalled = true,
            |it| it.partner = Some(half(3, Mode::Witness, &[]).into()),
        ];
        for lose in losses {
            let after = [Standby::InSync(2), Standby::Awaited(2), Standby::Absent].map(|standby| {
                let mut situation = leader(standby);
                lose(&mut situation);
                situation.decide()
            });
            assert_eq!(after, [Some(GoAlone), Some(GoAlone), None]);
        }
    }

    #[test]
    fn a_deposed_leader_steps_down_rather_than_go_on_alone() {
        let cut_off = Situation { partner: None, is_deposed: true, ..leader(Standby::InSync(2)) };
        assert_eq!(cut_off.decide(), Some(StepDown(DEPOSED)));
    }

    #[test]
    fn a_leader_hands_over_only_to_a_standby_that_is_in_sync_and_keeps_up() {
        let suspended = |standby, caught_up| {
            let mut situation = Situation { caught_up, ..leader(standby) };
            situation.mine.standing.is_suspended = 1;
            situation.decide()
        };
        assert_eq!(suspended(Standby::InSync(2), Some(2)), Some(HandOver("it is suspended")));
        assert_eq!(suspended(Standby::InSync(2), None), None);
        assert_eq!(suspended(Standby::Awaited(2), Some(2)), Some(Vouch(2)));
    }

    #[test]
    fn an_order_to_take_over_waits_for_no_silence_but_never_makes_a_second_leader() {
        let early = || Situation {
            mine: half(2, Mode::Witness, &[(1, 5)]),
            is_early: true,
            ..Situation::default()
        };
        assert_eq!(early().decide(), None);
        assert_eq!(Situation { is_early: false, ..early() }.decide(), Some(TakeOver));
        let forced = Situation { is_made_ha_primary: true, ..early() };
        assert_eq!(forced.decide(), Some(TakeOver));
        let partner = Some(leader(Standby::Absent).mine.into());
        assert_eq!(Situation { partner, ..forced }.decide(), None);
    }
}
