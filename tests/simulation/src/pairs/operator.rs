//! The operator, who knows only what the status shows.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use highbar_kernel::replica::{Command, DrRole, HaRole, Mode, Refusal, Replication, State, Status};

use super::history::StateId;
use super::{Contents, Estate, Layout, Order, Weather};
use crate::Job;

/// In spells of detection time: how long the operator watches a state before acting on it.
const HESITATION: u64 = 3;

fn is_split(replication: &Replication) -> bool {
    matches!(replication.state, State::Partitioned(_))
}

fn is_active(status: &Status) -> bool {
    status.ha.as_ref().is_none_or(|ha| ha.role == HaRole::Active)
}

fn is_normal(status: &Status) -> bool {
    status.ha.as_ref().is_none_or(|ha| ha.replication.state == State::Normal)
        && (status.dr.as_ref())
            .is_none_or(|dr| dr.replication.state == State::Normal || !is_active(status))
}

/// The machines whose own work the command gives up, if it is entered at this status.
fn named_losers(layout: &Layout, node: usize, command: Command, status: &Status) -> Vec<usize> {
    match (command, &status.ha, &status.dr) {
        (Command::MakeHaPrimary, Some(ha), _) if is_split(&ha.replication) => {
            Vec::from_iter(layout.partner(node))
        }
        (Command::MakeDrPrimary, _, Some(dr)) if is_split(&dr.replication) => {
            layout.site(1 - layout.site_of(node)).collect()
        }
        _ => Vec::new(),
    }
}

impl Estate {
    /// Tells the history what the command permits, and does not wait for the answer.
    pub fn issue(&self, node: usize, command: Command) -> Job<Result<(), Refusal>> {
        let (books, simulator) = (self.books.clone(), self.cluster.simulator(node).clone());
        let unanswered = self.commands.clone();
        self.cluster.spawn(node, "operator", async move |system| {
            let _unanswered = unanswered;
            let mut answer = pin!(system.replica.command(command));
            let answer = poll_fn(|context| {
                let history = &mut books.history.borrow_mut();
                history.may_split |=
                    matches!(command, Command::MakeHaPrimary | Command::MakeDrPrimary);
                history.has_new_secondary |= command == Command::MakeDrSecondary;
                let named = named_losers(&books.layout, node, command, &system.replica.status());
                history.losers.extend(named);
                answer.as_mut().poll(context)
            });
            let answer = answer.await;
            simulator.trace(format_args!("operator: {command:?} gets {answer:?}"));
            books.count(if answer.is_ok() { "commands obeyed" } else { "commands refused" });
            answer
        })
    }

    /// `None` if the machine's IPL ends first.
    pub fn command(&mut self, node: usize, command: Command) -> Option<Result<(), Refusal>> {
        let job = self.issue(node, command);
        self.await_that("the answer to a command", |_| job.has_ended());
        job.take()
    }

    /// Ends every trouble, and starts every machine that is down or whose disk is to fail.
    pub fn heal(&mut self) {
        self.trace(format_args!("all is healed"));
        self.cluster.lan.heal();
        self.set_weather(Weather::default());
        for node in self.layout.nodes() {
            let post = &self.posts[node];
            post.inbox.cancel_orders();
            if post.disk_may_fail || post.is_asked_to_stop || !self.cluster.is_running(node) {
                self.start(node);
            }
            self.cluster.simulator(node).cancel_outage();
        }
        self.start_all();
    }

    /// Heals all, and does what the status asks for until one machine serves and every other holds
    /// the same. Returns the one that serves.
    pub fn settle(&mut self) -> usize {
        const LOOKS_PER_DETECTION: u64 = 4;
        self.heal();
        let (mut unchanged, mut before, mut has_probed) = (0, Vec::new(), false);
        let deadline_ns = self.cluster.now_ns() + self.patience_ns();
        while self.cluster.now_ns() < deadline_ns {
            self.run_for(self.layout.detection_ns() / LOOKS_PER_DETECTION);
            let Some(statuses) = Option::<Vec<_>>::from_iter(self.statuses()) else { continue };
            if statuses.iter().all(is_normal)
                && Rc::strong_count(&self.commands) == 1
                && let Some((node, state)) = self.agreement()
            {
                // A machine shows what a resync has brought a moment before its volume has it.
                if !std::mem::replace(&mut has_probed, true) {
                    self.order(node, Order::Put(1));
                    continue;
                }
                let history = &mut self.books.history.borrow_mut();
                history.agree(state);
                history.may_split = self.layout.mode == Mode::Pair;
                history.has_new_secondary = false;
                return node;
            }
            unchanged = if statuses == before { unchanged + 1 } else { 0 };
            if self.intervene(&statuses, unchanged >= HESITATION * LOOKS_PER_DETECTION) {
                unchanged = 0;
            }
            before = statuses;
        }
        let shown: Vec<_> = self.layout.nodes().map(|node| self.browse(node)).collect();
        panic!("sync: the machines never agree: {:?} hold {shown:?}", self.statuses())
    }

    /// What a running machine shows.
    pub fn browse(&mut self, node: usize) -> Option<Contents> {
        let job = self.cluster.spawn(node, "browse", async |it| Contents::browse(&it.qmgr).await);
        self.await_that("a browse", |_| job.has_ended());
        job.take()?.ok()
    }

    /// The one machine that serves and its state, if that is confirmed and every machine shows it.
    fn agreement(&mut self) -> Option<(usize, StateId)> {
        let [leader] = self.serving()[..] else { return None };
        let state = self.resting_at(leader)?;
        if !self.books.history.borrow().is_claimed(state) {
            self.order(leader, Order::Put(1));
            return None;
        }
        let expected = self.confirmed(leader);
        let is_same = self.layout.nodes().all(|node| self.browse(node) == expected);
        let is_calm = self.statuses().iter().all(|it| it.as_ref().is_some_and(is_normal));
        (is_same && is_calm && self.resting_at(leader) == Some(state)).then_some((leader, state))
    }

    /// Returns whether it gave a command.
    fn intervene(&mut self, statuses: &[Status], is_stuck: bool) -> bool {
        for node in self.layout.nodes() {
            let (Some(ha), Some(partner)) = (&statuses[node].ha, self.layout.partner(node)) else {
                continue;
            };
            let other = statuses[partner].ha.as_ref().expect("both halves have HA");
            let either = self.random.pick(&[node, partner]);
            if ha.is_suspended {
                self.command(node, Command::Resume);
            } else if other.is_suspended {
                continue;
            } else if is_split(&ha.replication) && is_split(&other.replication) {
                self.before_naming_a_winner("HA splits");
                self.command(either, Command::MakeHaPrimary);
            } else if is_stuck
                && self.layout.mode == Mode::Manual
                && [ha.role, other.role] == [HaRole::Standby; 2]
            {
                self.command(either, Command::MakeHaPrimary);
            } else {
                continue;
            }
            return true;
        }
        self.layout.has_dr() && self.intervene_in_dr(statuses, is_stuck)
    }

    fn intervene_in_dr(&mut self, statuses: &[Status], is_stuck: bool) -> bool {
        let leader = |site| {
            let mut active = self.layout.site(site).filter(|node| is_active(&statuses[*node]));
            active.next().filter(|_| active.next().is_none())
        };
        let (Some(main), Some(recovery)) = (leader(0), leader(1)) else { return false };
        let [winner, loser] = self.random.pick(&[[main, recovery], [recovery, main]]);
        let drs = [winner, loser].map(|node| statuses[node].dr.as_ref().expect("it has DR"));
        if drs.iter().all(|dr| is_split(&dr.replication)) {
            self.before_naming_a_winner("DR splits");
            self.command(loser, Command::MakeDrSecondary);
        } else if !is_stuck || drs.iter().any(|dr| dr.role == DrRole::Primary) {
            return false;
        }
        self.command(winner, Command::MakeDrPrimary);
        true
    }

    fn before_naming_a_winner(&mut self, what: &'static str) {
        self.books.count(what);
        // Nothing shows that the partner has what was in a last log block that cannot be read.
        if self.layout.nodes().any(|node| !self.cluster.simulator(node).harms().is_empty()) {
            return;
        }
        let (may_split, is_split) = {
            let history = self.books.history.borrow();
            (history.may_split || history.has_new_secondary, history.is_split())
        };
        assert!(may_split, "split: nobody has allowed one, but {:?}", self.statuses());
        self.check_volumes();
        if is_split {
            self.books.count("splits with confirmed work on both sides");
        }
    }
}
