//! Fails a pair over again and again under a JMS application, which accounts for every message.
//!
//! Each half has a network namespace, and a third holds the application and the witness:
//!
//! ```text
//!   half 0 ═══ ha1, ha2 ═══ half 1
//!      └─ lan0 ─ clients ─ lan1 ─┘
//!                 etcd
//! ```

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::{
    ADMINISTRATOR, Etcd, Host, Namespace, Process, Server, Setup, java, wait_until_in_sync,
};

const ETCD: &str = "10.9.0.100:2379";
const DETECTION: Duration = Duration::from_millis(1500);
const EVERYTHING: &str = "drop";
const FAULTS: [Fault; 5] =
    [Fault::Isolated, Fault::Killed, Fault::Stranded, Fault::Deaf, Fault::Paused];

/// What befalls the active half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No packet comes or goes.
    Isolated,
    Killed,
    /// It keeps its clients, but loses its partner and the witness.
    Stranded,
    /// Its packets leave, but none comes to it.
    Deaf,
    Paused,
}

#[derive(Debug)]
pub struct Failover {
    pub fault: Fault,
    /// From the fault to the other half's READY.
    pub takeover: Duration,
}

struct Rig {
    halves: [Server; 2],
    active: usize,
    application: Process,
    setups: [Setup; 2],
    namespaces: [Namespace; 2],
}

/// Needs root. Returns the application's own account, once it has checked every message.
pub fn fail_over_repeatedly(failovers: usize, mut after_each: impl FnMut(Failover)) -> String {
    let clients = Namespace::create();
    let namespaces = [Namespace::create(), Namespace::create()];
    for (index, own) in namespaces.iter().enumerate() {
        let [half, gateway] = [1, 100].map(|host| format!("10.9.{index}.{host}"));
        Namespace::cable(&format!("lan{index}"), [(own, &half), (&clients, &gateway)]);
        own.ip(&format!("route add default via {gateway}"));
    }
    for link in [1, 2] {
        let [near, far] = [0, 1].map(|index| ha_address(link, index).ip().to_string());
        Namespace::cable(&format!("ha{link}"), [(&namespaces[0], &near), (&namespaces[1], &far)]);
    }
    clients.inside(|| {
        let etcd = Etcd::start_at(ETCD.parse().unwrap());
        let mut rig = Rig::start(namespaces, &etcd);
        rig.lose_one_link();
        for fault in FAULTS.into_iter().cycle().take(failovers) {
            after_each(rig.fail_over(fault));
        }
        rig.finish()
    })
}

fn ha_address(link: usize, half: usize) -> SocketAddr {
    format!("10.8.{link}.{}:5680", half + 1).parse().unwrap()
}

fn setup(half: usize, etcd: &Etcd) -> Setup {
    // The log is small, so that it wraps.
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("LOG=2M").set("VOLUME=256M");
    let setup = setup.queue("FROM").queue("TO").user("app", "app-s3cret").witness(etcd);
    let setup = setup.option("--listen", format!("10.9.{half}.1:5672"));
    let setup = setup.argument("--allow-plaintext-passwords");
    [1, 2].into_iter().fold(setup.option("--ha-detection-ms", DETECTION.as_millis()), |it, link| {
        it.ha_link(ha_address(link, half), ha_address(link, 1 - half))
    })
}

impl Rig {
    fn start(namespaces: [Namespace; 2], etcd: &Etcd) -> Self {
        let setups = [0, 1].map(|half| setup(half, etcd));
        let halves = [0, 1].map(|half| namespaces[half].inside(|| setups[half].spawn()));
        let [first, second] = halves.each_ref().map(|half| half.address);
        let mut command = java("tests/interop/jms", "Mover");
        command.arg(format!(
            "failover:(amqp://{first},amqp://{second})?failover.maxReconnectDelay=200\
             &failover.nested.amqp.idleTimeout=2000&failover.nested.transport.connectTimeout=500"
        ));
        command.args([ADMINISTRATOR.0, ADMINISTRATOR.1]);
        wait_until_in_sync(halves.each_ref());
        let application = Process::spawn(command);
        let mut rig = Self { halves, active: 0, application, setups, namespaces };
        rig.settle();
        rig
    }

    /// Waits until the pair is whole and the application is at work.
    fn settle(&mut self) {
        self.await_progress();
        wait_until_in_sync(self.halves.each_ref());
        let first_is_active = self.halves[0].wait_for_ha("LINKSUP(2)").contains("HAROLE(Primary)");
        self.active = usize::from(!first_is_active);
        self.halves.iter_mut().for_each(|half| _ = half.process.has_said(""));
    }

    fn await_progress(&mut self) {
        self.application.type_line("");
        self.application.wait_for("both have committed");
    }

    fn lose_one_link(&mut self) {
        let active = self.active;
        self.namespaces[active].filter("iifname ha1 drop", "oifname ha1 drop");
        thread::sleep(DETECTION);
        self.halves[active].wait_for_ha("LINKSUP(1)");
        self.await_progress();
        wait_until_in_sync(self.halves.each_ref());
        self.namespaces[active].filter("", "");
        self.settle();
        assert_eq!(self.active, active, "one link of two is enough");
    }

    fn fail_over(&mut self, fault: Fault) -> Failover {
        let (old, new, began) = (self.active, 1 - self.active, Instant::now());
        let (namespace, process) = (&self.namespaces[old], &self.halves[old].process);
        match fault {
            Fault::Isolated => namespace.filter(EVERYTHING, EVERYTHING),
            Fault::Killed => process.signal(Signal::KILL),
            Fault::Stranded => namespace.filter("tcp dport != 5672 drop", "tcp sport != 5672 drop"),
            Fault::Deaf => namespace.filter(EVERYTHING, ""),
            Fault::Paused => process.signal(Signal::STOP),
        }
        self.halves[new].wait_until_ready();
        let takeover = began.elapsed();
        // After the other faults the application may be waiting on a half that still looks alive.
        if matches!(fault, Fault::Isolated | Fault::Killed) {
            self.await_progress();
        }
        match fault {
            Fault::Isolated | Fault::Stranded | Fault::Deaf => self.namespaces[old].filter("", ""),
            Fault::Killed => {
                assert!(self.halves[old].process.has_ended());
                self.halves[old] = self.namespaces[old].inside(|| self.setups[old].spawn());
            }
            Fault::Paused => self.halves[old].process.signal(Signal::CONT),
        }
        self.halves[old].wait_for_ha("HAROLE(Secondary)");
        self.settle();
        Failover { fault, takeover }
    }

    fn finish(mut self) -> String {
        self.application.close_input();
        let ended = self.application.wait();
        let account = ended.assert_success().lines().last().unwrap().into();
        let active = &self.halves[self.active];
        assert_eq!([active.depth("FROM"), active.depth("TO")], [0, 0]);
        account
    }
}
