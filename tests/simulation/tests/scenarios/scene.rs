//! AMQP clients of one simulated queue manager, which act a step at a time.

use std::ops::Range;

use highbar_client::protocol::{Event, LinkId, NewSearch, Outcome, Protocol, Settings, SignIn};
use highbar_client::{Access, DeliveryId, Opening, Settlement};
use highbar_hal::Proportions;
use highbar_kernel::admin;
use highbar_kernel::ecb::wait_for;
use highbar_kernel::layout::geometry::FULL_SIZE;
use highbar_kernel::message::{PRIORITY_IF_ABSENT, Properties, compose};
use highbar_kernel::qmgr::{Body, OpenOptions, PutOptions};
use highbar_kernel::session::LocalSession;
use highbar_sim::{ClientSocket, MILLISECOND_NS, Outage, Random, WireTraits};
use highbar_simulation::Rig;

use crate::site::{Site, options};

pub const ENOUGH_MS: u64 = 200;

/// Its body ends with its ID.
pub fn message(id: u32, group: Option<&str>, sequence: Option<u32>, length: usize) -> Vec<u8> {
    let properties = Properties { group_id: group, group_sequence: sequence, ..Default::default() };
    compose(true, properties, &[], &[&vec![0; length][..], &id.to_be_bytes()].concat())
}

/// With `is_old` they are stored as release 0.1.0 stored them, with no group in the header.
pub fn store(site: &Site, messages: Vec<Vec<u8>>, is_old: bool) {
    site.run(async move |system| {
        let (mut session, qmgr) = (LocalSession::own(&system), &system.qmgr);
        let mut outlet = session.open("A", OpenOptions::OUTPUT).unwrap().unwrap().into();
        let (handle, mut ticket) = (qmgr.open("A", OpenOptions::OUTPUT).unwrap(), <_>::default());
        let old = PutOptions { protocol_priority: PRIORITY_IF_ABSENT, ..options(true) };
        for bytes in &messages {
            if is_old {
                let put = wait_for(|it| qmgr.put(&handle, &old, Body::Bytes(bytes), it));
                ticket = put.await.unwrap();
            } else {
                wait_for(|waker| session.poll_put(&mut outlet, bytes, waker)).await.unwrap();
            }
        }
        session.commit().await.unwrap();
        qmgr.wait_for_ticket(ticket).await.unwrap();
    });
}

pub struct Client {
    pub protocol: Protocol,
    socket: ClientSocket,
    pub link: Option<LinkId>,
    events: Vec<Event>,
    /// In the order in which they came.
    pub held: Vec<(u32, DeliveryId)>,
}

impl Client {
    /// Returns whether anything came.
    pub fn exchange(&mut self) -> bool {
        let (mut buffer, mut has_heard) = ([0; 4096], false);
        while let Ok(count) = self.socket.receive(&mut buffer) {
            self.protocol.receive(&buffer[..count], 0).unwrap();
            has_heard = true;
        }
        while let Some(event) = self.protocol.next_event() {
            match event {
                Event::Message { delivery, .. } => {
                    let id = u32::from_be_bytes(*delivery.message.last_chunk().unwrap());
                    self.held.push((id, delivery.id));
                }
                other => self.events.push(other),
            }
        }
        while let output @ [_, ..] = self.protocol.output()
            && let Ok(count) = self.socket.send(output)
        {
            self.protocol.wrote(count, 0);
        }
        has_heard
    }
}

/// Clients of queue A, by their numbers. Each step runs until the queue manager has answered.
pub struct Scene {
    pub site: Site,
    pub clients: Vec<Client>,
}

impl Scene {
    pub fn new(attributes: &str) -> Self {
        Self::seeded(0, attributes, FULL_SIZE.set_aside_messages)
    }

    /// Groups lag once so many messages are set aside.
    pub fn seeded(seed: u64, attributes: &str, set_aside_messages: usize) -> Self {
        let rig = Rig::new(Random::new(seed));
        rig.simulator.set_proportions(Some(Proportions { set_aside_messages, ..FULL_SIZE }));
        let site = Site::on(rig, "MQM=8M");
        site.command(&format!("ALTER QLOCAL(A) DESCR('groups') {attributes}"));
        Self { site, clients: Vec::new() }
    }

    /// Until nothing has come for so long.
    pub fn wait(&mut self, quiet_ms: u64) {
        let (Self { site, clients }, quiet_ns) = (self, quiet_ms * MILLISECOND_NS);
        let simulator = &site.rig.simulator;
        let mut end_ns = simulator.now_ns() + quiet_ns;
        let ended = site.rig.run_until("quiet", || {
            for client in &mut *clients {
                if client.exchange() {
                    end_ns = simulator.now_ns() + quiet_ns;
                }
            }
            simulator.wake_at(end_ns);
            (simulator.now_ns() >= end_ns).then_some(())
        });
        ended.unwrap();
    }

    pub fn attach(&mut self, opening: &Opening) -> usize {
        let traits = WireTraits { latency_ns: 1000, ..WireTraits::default() };
        let socket = self.site.rig.simulator.connect(traits).unwrap();
        let settings =
            Settings { sign_in: SignIn::NoSasl, idle_time_out_ms: 0, ..Settings::default() };
        let (protocol, (link, events, held)) = (Protocol::new(settings, 0), Default::default());
        self.clients.push(Client { protocol, socket, link, events, held });
        self.wait(1);
        let number = self.clients.len() - 1;
        let client = &mut self.clients[number];
        client.link = Some(client.protocol.attach_queue(opening).unwrap());
        self.wait(1);
        number
    }

    pub fn consumer(&mut self, address: &str, selector: &str, credit: u32) -> usize {
        let opening = Opening { selector: selector.into(), ..Opening::new(address, Access::Get) };
        let number = self.attach(&opening);
        self.grant(number, credit);
        number
    }

    pub fn grant(&mut self, number: usize, credit: u32) {
        let client = &mut self.clients[number];
        client.protocol.grant(client.link.unwrap(), credit, false);
        self.wait(ENOUGH_MS);
    }

    /// As an MQGET that does not wait.
    pub fn get(&mut self, number: usize) -> Vec<u32> {
        let client = &mut self.clients[number];
        client.protocol.search(client.link.unwrap(), NewSearch::default(), true).unwrap();
        self.wait(ENOUGH_MS);
        self.held(number)
    }

    /// As `highbar get` does. It accepts what comes.
    pub fn fetch(&mut self, number: usize) -> Vec<u32> {
        let client = &mut self.clients[number];
        client.protocol.grant(client.link.unwrap(), 1, true);
        self.wait(ENOUGH_MS);
        self.accept(number)
    }

    pub fn put(&mut self, ids: Range<u32>, group: &str) {
        let group = Some(group).filter(|group| !group.is_empty());
        store(&self.site, ids.map(|id| message(id, group, None, 0)).collect(), false);
        self.wait(ENOUGH_MS);
    }

    pub fn held(&self, number: usize) -> Vec<u32> {
        self.clients[number].held.iter().map(|(id, _)| *id).collect()
    }

    /// Gives one outcome to all that it holds, and returns those.
    pub fn settle(&mut self, number: usize, settlement: Settlement) -> Vec<u32> {
        let (ids, client) = (self.held(number), &mut self.clients[number]);
        client.held.drain(..).for_each(|(_, id)| client.protocol.settle(id, settlement, None));
        self.wait(ENOUGH_MS);
        ids
    }

    pub fn accept(&mut self, number: usize) -> Vec<u32> {
        self.settle(number, Settlement::Accept)
    }

    pub fn detach(&mut self, number: usize) {
        let client = &mut self.clients[number];
        client.protocol.detach(client.link.take().unwrap());
        client.held.clear();
        self.wait(ENOUGH_MS);
    }

    /// Accepts in a transaction all that it holds, and detaches. Returns what ends the transaction.
    pub fn leave_work_open(&mut self, number: usize) -> impl FnOnce(&mut Self, bool) + use<> {
        let coordinator = self.clients[number].protocol.attach_coordinator().unwrap();
        self.wait(1);
        self.clients[number].protocol.declare(coordinator).unwrap();
        self.wait(ENOUGH_MS);
        let client = &mut self.clients[number];
        let Some(Event::Outcome { outcome: Outcome::Declared(work), .. }) = client.events.pop()
        else {
            panic!("no transaction began")
        };
        for (_, id) in client.held.drain(..) {
            client.protocol.settle(id, Settlement::Accept, Some(&work));
        }
        self.detach(number);
        move |scene, fails| {
            scene.clients[number].protocol.discharge(coordinator, &work, fails).unwrap();
            scene.wait(ENOUGH_MS);
        }
    }

    pub fn column(&self, command: &'static str, keyword: &str) -> Vec<String> {
        let reply = self.site.run(async move |system| admin::execute(&system, command).await);
        reply.objects.iter().filter_map(|it| Some(it.get(keyword)?.to_string())).collect()
    }

    pub fn handles(&self, keyword: &str) -> Vec<String> {
        self.column("DISPLAY QSTATUS(A) TYPE(HANDLE) ALL", keyword)
    }

    /// Each wait's CALL and CAUSE.
    pub fn waits(&self) -> Vec<String> {
        let [calls, causes] =
            ["CALL", "CAUSE"].map(|it| self.column("DISPLAY DOCTOR TYPE(WAIT)", it));
        calls.iter().zip(causes).map(|(call, cause)| format!("{call} {cause}")).collect()
    }

    pub fn cut_power(&mut self) {
        self.clients.clear();
        self.site.restart(Outage::PowerCut);
    }
}
