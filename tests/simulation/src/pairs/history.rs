//! The model: a tree of every state that any machine was asked to reach.
//!
//! A spell is one machine's time of serving. Its one client finds the state that it starts from,
//! and adds a child for each commit, so the tree forks wherever a spell starts short of another's
//! end. Every copy must at all times be some state of the tree. What a client is told has happened
//! is a claim, and the state that survives must descend from every claim, but for those of a
//! machine that an operator has named the loser.

use std::collections::BTreeSet;

use super::contents::{Change, Contents};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StateId(usize);

#[derive(Default)]
struct State {
    parent: StateId,
    contents: Contents,
    /// The machine that was asked to reach it.
    maker: usize,
}

pub struct History {
    states: Vec<State>,
    /// What every machine held when they last agreed.
    agreed: StateId,
    /// Since then, the last of each line.
    claims: Vec<StateId>,
    pub losers: BTreeSet<usize>,
    /// Whether two machines may have confirmed work that the other lacks.
    pub may_split: bool,
    /// A half that is made DR secondary may lead with no witness, and keep a batch that is in doubt.
    pub has_new_secondary: bool,
}

impl History {
    pub fn new() -> Self {
        let (agreed, claims, losers) = Default::default();
        Self {
            states: vec![State::default()],
            agreed,
            claims,
            losers,
            may_split: false,
            has_new_secondary: false,
        }
    }

    pub fn contents(&self, state: StateId) -> &Contents {
        &self.states[state.0].contents
    }

    /// The changes happen together or not at all.
    pub fn offer(&mut self, maker: usize, parent: StateId, changes: &[(usize, Change)]) -> StateId {
        let mut contents = self.contents(parent).clone();
        changes.iter().for_each(|(queue, change)| contents.apply(*queue, *change));
        self.states.push(State { parent, contents, maker });
        StateId(self.states.len() - 1)
    }

    fn includes(&self, mut state: StateId, earlier: StateId) -> bool {
        while state > earlier {
            state = self.states[state.0].parent;
        }
        state == earlier
    }

    /// The first and the last state that are like this. They are of one spell, and a put that was
    /// got again may lie between them.
    pub fn identify(&self, found: &Contents, machine: usize) -> (StateId, StateId) {
        let all = (0..self.states.len()).map(StateId);
        let mut alike = all.filter(|state| self.contents(*state) == found);
        let first = alike.next().unwrap_or_else(|| {
            panic!("prefix: machine {machine} holds {found:?}, which no commit ever left")
        });
        let last = alike.next_back().unwrap_or(first);
        let agreed = self.agreed;
        assert!(
            self.includes(last, agreed),
            "loss: machine {machine} is at {last:?}, not {agreed:?}"
        );
        (first, last)
    }

    pub fn is_claimed(&self, state: StateId) -> bool {
        self.claims.iter().chain([&self.agreed]).any(|claim| self.includes(*claim, state))
    }

    /// Somebody has been shown that the state was committed.
    pub fn claim(&mut self, state: StateId) {
        if self.is_claimed(state) {
            return;
        }
        let maker = |state: StateId| self.states[state.0].maker;
        let rival = self.claims.iter().chain([&self.agreed]).find(|it| !self.includes(state, **it));
        if let Some(rival) = rival.filter(|rival| !self.may_split || **rival == self.agreed) {
            panic!(
                "loss: machine {} confirms {state:?}, which lacks {rival:?} of machine {}",
                maker(state),
                maker(*rival)
            );
        }
        let stands =
            |claim: &StateId| maker(*claim) != maker(state) || !self.includes(state, *claim);
        self.claims = self.claims.iter().copied().filter(stands).chain([state]).collect();
    }

    /// Whether two machines have each confirmed what the other lacks.
    pub fn is_split(&self) -> bool {
        let last = self.claims.iter().max();
        last.is_some_and(|last| self.claims.iter().any(|claim| !self.includes(*last, *claim)))
    }

    /// Panics unless each claim is in one of these copies, or is a loser's.
    pub fn check_kept(&self, copies: &[StateId]) {
        for claim in &self.claims {
            let maker = self.states[claim.0].maker;
            assert!(
                self.losers.contains(&maker) || copies.iter().any(|it| self.includes(*it, *claim)),
                "loss: machine {maker} confirmed {claim:?} and is no loser, but {copies:?} are left"
            );
        }
    }

    /// Every machine holds this state.
    pub fn agree(&mut self, state: StateId) {
        self.check_kept(&[state]);
        self.agreed = state;
        self.claims.clear();
        self.losers.clear();
    }
}
