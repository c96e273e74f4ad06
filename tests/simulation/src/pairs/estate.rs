//! The machines of a layout, with a client on each that serves.

use std::rc::Rc;

use highbar_kernel::ipl::{Exit, IplOptions};
use highbar_kernel::offline;
use highbar_kernel::replica::{Mode, Status};
use highbar_sim::{Outage, Random};

use super::client::{Books, Client, Inbox};
use super::etcd::Etcd;
use super::history::StateId;
use super::{Contents, Layout, Order, Weather};
use crate::{Cluster, Job, Outcome, Rig, ipl_options};

/// In spells of detection time: how long anything that must happen may take.
const PATIENCE: u64 = 100;
/// A read that keeps failing is waited for, before the partner is turned to.
const READ_PATIENCE_NS: u64 = 30 * highbar_sim::SECOND_NS;
const TURNS_MAX: u64 = 2_000_000;

#[derive(Default)]
pub(super) struct Post {
    pub inbox: Rc<Inbox>,
    client: Option<Job<()>>,
    pub disk_may_fail: bool,
    pub is_asked_to_stop: bool,
}

pub struct Estate {
    pub cluster: Cluster,
    pub layout: Layout,
    pub(super) random: Random,
    pub(super) books: Rc<Books>,
    /// By node.
    pub(super) posts: Vec<Post>,
    /// Each command that has not been answered holds a clone.
    pub(super) commands: Rc<()>,
    etcds: [Rc<Etcd>; 2],
    turns: u64,
}

impl Estate {
    /// Formats every volume, and begins every IPL.
    pub fn new(mut random: Random, layout: Layout, tracing: bool) -> Self {
        let mut estate = Self {
            cluster: Cluster::new(random.fork(), layout.witness() + 1),
            books: Books::new(layout.clone()),
            posts: layout.nodes().map(|_| Post::default()).collect(),
            etcds: [Etcd::new(random.fork()), Etcd::new(random.fork())],
            commands: Rc::new(()),
            turns: 0,
            layout,
            random,
        };
        let Self { cluster, layout, books, .. } = &mut estate;
        books.history.borrow_mut().may_split = layout.mode == Mode::Pair;
        cluster.lan.set_wire_traits(layout.wire);
        for node in layout.nodes() {
            cluster.simulator(node).set_proportions(layout.proportions);
            cluster.configure(node, &layout.settings).expect("a blank disk can be formatted");
            cluster.simulator(node).set_disk_traits(layout.disk);
        }
        (0..=layout.witness()).for_each(|it| cluster.simulator(it).set_tracing(tracing));
        cluster.simulator(0).trace(format_args!("{layout:#?}"));
        estate.start_all();
        estate
    }

    pub(super) fn trace(&self, text: std::fmt::Arguments<'_>) {
        self.cluster.simulator(self.layout.witness()).trace(text);
    }

    /// Whatever runs there is killed.
    pub fn start(&mut self, machine: usize) {
        self.trace(format_args!("machine {machine} starts"));
        if machine == self.layout.witness() {
            let ecbs = self.cluster.start_other(machine);
            for (site, etcd) in self.etcds.iter().enumerate() {
                let members = self.layout.etcd_members(&self.cluster, site);
                members.into_iter().for_each(|address| etcd.serve(&ecbs, address));
            }
            return;
        }
        let replication = self.layout.options(&self.cluster, machine);
        self.cluster.start(machine, IplOptions { replication, ..ipl_options() });
        self.posts[machine] = Post::default();
    }

    pub fn start_all(&mut self) {
        for machine in 0..=self.layout.witness() {
            if !self.cluster.is_running(machine) {
                self.start(machine);
            }
        }
    }

    pub fn set_weather(&self, weather: Weather) {
        self.etcds.iter().for_each(|etcd| etcd.weather.set(weather));
    }

    /// `None` while it is down, or in IPL.
    pub fn status(&self, node: usize) -> Option<Status> {
        Some(self.cluster.system(node)?.replica.status())
    }

    pub fn is_serving(&self, node: usize) -> bool {
        self.cluster.system(node).is_some_and(|system| system.replica.is_serving())
    }

    pub fn serving(&self) -> Vec<usize> {
        self.layout.nodes().filter(|node| self.is_serving(*node)).collect()
    }

    /// It waits for the machine's next spell, if need be.
    pub fn order(&self, node: usize, order: Order) {
        self.trace(format_args!("machine {node} is ordered: {order:?}"));
        self.posts[node].inbox.order(order);
        self.cluster.simulator(node).wake_at(0);
    }

    /// The state that the machine's client has had confirmed, if it has nothing left to do.
    pub(super) fn resting_at(&self, node: usize) -> Option<StateId> {
        let Post { inbox, client, .. } = &self.posts[node];
        let is_there = client.as_ref().is_some_and(|client| !client.has_ended());
        inbox.resting_at.get().filter(|_| is_there && self.cluster.is_running(node))
    }

    /// What the machine's client has had confirmed, if it has nothing left to do.
    pub fn confirmed(&self, node: usize) -> Option<Contents> {
        Some(self.books.history.borrow().contents(self.resting_at(node)?).clone())
    }

    fn attend(&mut self, node: usize) {
        let post = &self.posts[node];
        match self.cluster.exit(node) {
            Some(Exit::Stopped) => assert!(post.is_asked_to_stop, "failure: {node} stops unasked"),
            Some(Exit::Failed(cause)) => assert!(post.disk_may_fail, "failure: {node}: {cause}"),
            None => {}
        }
        let is_vacant = post.client.as_ref().is_none_or(Job::has_ended);
        if is_vacant && !post.is_asked_to_stop && self.is_serving(node) {
            let (books, inbox, random) =
                (self.books.clone(), post.inbox.clone(), self.random.fork());
            let simulator = self.cluster.simulator(node).clone();
            inbox.resting_at.set(None);
            let work = async move |system| {
                Client::new(books, node, simulator, system, random).run(inbox).await;
            };
            self.posts[node].client = Some(self.cluster.spawn(node, "client", work));
        }
    }

    /// Returns whether `is_so` came true in time. It is asked after every turn.
    pub fn run_while_not(&mut self, limit_ns: u64, mut is_so: impl FnMut(&Self) -> bool) -> bool {
        let end_ns = self.cluster.now_ns() + limit_ns;
        while !is_so(self) {
            let Some(machine) = self.cluster.step(end_ns) else { return false };
            if machine != self.layout.witness() {
                self.attend(machine);
            }
            self.turns += 1;
            assert!(self.turns < TURNS_MAX, "liveness: the dispatcher of machine {machine} spins");
        }
        true
    }

    pub(super) fn patience_ns(&self) -> u64 {
        PATIENCE * self.layout.detection_ns() + READ_PATIENCE_NS
    }

    pub fn run_for(&mut self, duration_ns: u64) {
        self.run_while_not(duration_ns, |_| false);
    }

    #[track_caller]
    pub fn await_that(&mut self, what: &str, is_so: impl FnMut(&Self) -> bool) {
        let came = self.run_while_not(self.patience_ns(), is_so);
        assert!(came, "liveness: still waiting for {what}: {:?}", self.statuses());
    }

    pub(super) fn statuses(&self) -> Vec<Option<Status>> {
        self.layout.nodes().map(|node| self.status(node)).collect()
    }

    /// Takes a copy of the volume as a power cut would leave it, verifies that, and starts it alone.
    pub fn volume_contents(&mut self, node: usize) -> Contents {
        let mut rig = Rig::new(self.random.fork());
        rig.simulator.replace_medium(self.cluster.simulator(node).medium().clone());
        rig.restart(Outage::PowerCut);
        let report = offline::verify(rig.simulator.clone(), &mut |_| {});
        let report = report.unwrap_or_else(|error| panic!("verify: machine {node}: {error}"));
        assert!(report.is_whole(), "verify: machine {node}: {}", report.findings[0]);
        rig.ipl().unwrap_or_else(|ending| panic!("recovery: machine {node}'s copy: {ending:?}"));
        let found = rig.perform("a browse", async |system| Contents::browse(&system.qmgr).await);
        self.books.count("volumes verified and read");
        let found = found.expect("nothing goes wrong on the spare machine");
        found.unwrap_or_else(|reason| panic!("recovery: machine {node}'s copy gives {reason}"))
    }

    /// Panics unless the volume holds a state that a commit left. Gives the first and last such.
    pub(super) fn check_volume(&mut self, node: usize) -> (StateId, StateId) {
        let found = self.volume_contents(node);
        self.books.history.borrow().identify(&found, node)
    }

    /// Panics unless every volume is usable, and they hold all confirmed work between them.
    pub fn check_volumes(&mut self) {
        let copies: Vec<_> = self.layout.nodes().map(|node| self.check_volume(node).1).collect();
        self.books.history.borrow().check_kept(&copies);
    }

    /// For an estate that has settled: every volume must hold what every machine shows, and leak nothing.
    pub fn finish(mut self) -> Outcome {
        self.check_volumes();
        for node in self.layout.nodes() {
            let audit = self
                .cluster
                .spawn(node, "audit", async |it| highbar_formats::audit(&it.qmgr).await);
            self.await_that("an audit", |_| audit.has_ended());
            if let Some(Err(flaw)) = audit.take() {
                panic!("ownership: machine {node}: {flaw}");
            }
        }
        let mut tally = self.books.tally.take();
        tally.add("turns", self.turns);
        tally.add("swaps at the witness", self.etcds.iter().map(|etcd| etcd.swaps()).sum());
        let digests = self.layout.nodes().map(|node| self.cluster.simulator(node).digest());
        Outcome { digest: digests.fold(0, |sum, digest| sum.rotate_left(1) ^ digest), tally }
    }
}
