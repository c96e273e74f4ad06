//! High availability and disaster recovery: shipping the log, and deciding who leads.
//!
//! Each machine sends its partners a report, as a heartbeat, and decides from theirs what to do.
//! Whoever follows asks the leader for a stream: a resync if the log does not reach, then batches.
//!
//! Invariants:
//! - Work that only one side has is discarded only after an operator has named the other.
//! - A leader confirms nothing alone until the witness, if there is one, has forgotten the standby.
//! - The standby is named to the witness only while the leader waits for it.
//! - A leader steps down only by way of an IPL, which leaves nothing of its clients behind.

mod clock;
mod decision;
mod describe;
mod election;
pub mod etcd;
mod feed;
mod follower;
mod governor;
mod heartbeat;
mod inlet;
pub mod link;
mod message;
mod node;
mod operator;
mod options;
mod report;
mod resync;
mod role;
mod side;
mod status;
mod witness;

use alloc::rc::Rc;
use core::future::pending;
use core::net::SocketAddr;

pub use node::Recollection;
pub use options::{DETECTION_MS, DrOptions, HaOptions, Mode, Options, Peering};
pub use status::{
    Command, DrRole, DrStatus, HaRole, HaStatus, Location, Progress, Refusal, Replication, Split,
    State, Status,
};

use highbar_hal::NetError;
use highbar_queues::Qmgr;
use highbar_runtime::ecb::{EcbLimit, Ecbs};
use highbar_store::Fault;
use node::Node;
use report::Tier;
use role::Service;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Volume(Fault),
    #[error("cannot listen for {0} on {1}: {2}")]
    Listen(Tier, SocketAddr, NetError),
    #[error(transparent)]
    NoEcb(#[from] EcbLimit),
}

/// This machine's part in replication; by default, none. Clones share it.
#[derive(Clone, Default)]
pub struct Replica(Option<Rc<Node>>);

impl Replica {
    /// Listens for partners, and starts the ECBs. Clients come to `address`.
    pub async fn start(
        ecbs: &Ecbs,
        qmgr: &Qmgr,
        options: &Options,
        address: SocketAddr,
        recollection: Rc<Recollection>,
    ) -> Result<Self, StartError> {
        let Some(powers) = qmgr.take_replication() else { return Ok(Self(None)) };
        let node = Rc::new(Node::new(ecbs, qmgr, powers, options, address, recollection));
        node.store_standing().await.map_err(StartError::Volume)?;
        for side in node.sides() {
            let tier = side.tier;
            for wanted in &side.peering.listen {
                let listening = ecbs.platform().listen(*wanted);
                let (id, address) =
                    listening.map_err(|error| StartError::Listen(tier, *wanted, error))?;
                node.console.say(id!("REPL0001I"), format_args!("{tier}: listening on {address}"));
                node.spawn("PARTNERS", heartbeat::listen(node.clone(), tier, ecbs.socket(id)))?;
            }
            for index in 0..side.peering.peers.len() {
                node.spawn("HEARTBEAT", heartbeat::dial(node.clone(), tier, index))?;
            }
        }
        node.spawn("TICKS", clock::tick(node.clone()))?;
        node.spawn("STANDING", clock::keep_standing(node.clone()))?;
        node.spawn("WITNESS", clock::watch_witness(node.clone()))?;
        node.spawn("FOLLOWER", follower::follow(node.clone()))?;
        node.spawn("GOVERNOR", governor::govern(node.clone()))?;
        Ok(Self(Some(node)))
    }

    pub fn is_replicated(&self) -> bool {
        self.0.is_some()
    }

    pub fn status(&self) -> Status {
        self.0.as_deref().map(Node::status).unwrap_or_default()
    }

    /// If it leads to an IPL, it returns a moment before.
    pub async fn command(&self, command: Command) -> Result<(), Refusal> {
        self.0.as_deref().ok_or(Refusal::NotConfigured)?.obey(command).await
    }

    /// Whether applications are welcome.
    pub fn is_serving(&self) -> bool {
        self.0.as_ref().is_none_or(|node| node.is_serving())
    }

    /// Returns once this machine is to serve. IPL then readies it, and calls [`Self::open_doors`].
    pub async fn promotion(&self) {
        if let Some(node) = &self.0 {
            node.until(|| node.role.service() == Service::Starting).await;
        }
    }

    pub fn open_doors(&self) {
        if let Some(node) = &self.0 {
            assert!(node.role.service() >= Service::Starting, "only a promoted machine serves");
            node.role.advance(Service::Open);
            node.stir();
        }
    }

    /// Returns once every ECB must end, and IPL run again.
    pub async fn demotion(&self) {
        match &self.0 {
            Some(node) => node.until(|| node.role.wants_ipl.get()).await,
            None => pending().await,
        }
    }

    /// Whether commits are being made. They are not if the standby and the witness are both gone.
    pub async fn can_commit(&self) -> bool {
        let Some(node) = &self.0 else { return true };
        node.ecbs.within(node.patience(), node.qmgr.wait_for_commits()).await.is_some()
    }

    /// Lets the partners go on at once, without this machine.
    pub async fn leave(&self) {
        if let Some(node) = &self.0 {
            node.leave().await;
        }
    }
}
