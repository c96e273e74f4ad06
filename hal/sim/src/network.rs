//! The listeners and connections of every machine on a LAN, and the routes between them.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use highbar_hal::{Endpoint, Event, NetError, SocketId};

use crate::wire::{End, Phase, Wire};
use crate::{ClientSocket, Outage, Random, Route, WireTraits};

pub const CONNECTIONS_MAX: usize = 64;
/// Every machine has an address on each.
pub const LINKS: usize = 2;
const FIRST_FREE_PORT: u16 = 49_152;

pub fn address(machine: usize, link: usize) -> Ipv4Addr {
    assert!(link < LINKS);
    Ipv4Addr::new(10, 0, link as u8, u8::try_from(machine + 1).expect("a LAN is small"))
}

#[derive(Default)]
struct Host {
    /// Without power, it answers nothing.
    is_dark: bool,
    ready: Vec<SocketId>,
    /// A client outside the machines has something to hear from this one.
    outsider_has_news: bool,
}

struct Listener {
    machine: usize,
    address: SocketAddr,
    waits: bool,
    unaccepted: VecDeque<(SocketId, SocketAddr)>,
}

struct Connection {
    wire: Rc<RefCell<Wire>>,
    server: usize,
    /// `None` for a client outside the machines.
    client: Option<usize>,
    link: usize,
    dialled: SocketAddr,
    /// By end, while it is open.
    sockets: [Option<SocketId>; 2],
}

impl Connection {
    fn machine(&self, end: End) -> Option<usize> {
        if end == End::Server { Some(self.server) } else { self.client }
    }
}

pub struct Network {
    random: Random,
    /// Of new connections between machines.
    pub traits: WireTraits,
    last_id: u64,
    hosts: Vec<Host>,
    listeners: BTreeMap<SocketId, Listener>,
    connections: Vec<Connection>,
    /// By the machine from, the machine to, and the link.
    routes: BTreeMap<(usize, usize, usize), Route>,
}

impl Network {
    pub fn new(random: Random) -> Self {
        let (traits, last_id, hosts, listeners, connections, routes) = Default::default();
        Self { random, traits, last_id, hosts, listeners, connections, routes }
    }

    pub fn add_host(&mut self) -> usize {
        self.hosts.push(Host::default());
        self.hosts.len() - 1
    }

    fn new_id(&mut self) -> SocketId {
        self.last_id += 1;
        SocketId(self.last_id)
    }

    fn listener_at(&self, machine: usize, wanted: SocketAddr) -> Option<SocketId> {
        let overlaps =
            |ip: IpAddr| ip == wanted.ip() || ip.is_unspecified() || wanted.ip().is_unspecified();
        let listens = |(_, it): &(_, &Listener)| {
            it.machine == machine && it.address.port() == wanted.port() && overlaps(it.address.ip())
        };
        self.listeners.iter().find(listens).map(|(id, _)| *id)
    }

    fn sockets_of(&self, machine: usize) -> impl Iterator<Item = SocketId> {
        self.connections.iter().flat_map(move |connection| {
            let ends = End::BOTH.into_iter();
            ends.filter(move |end| connection.machine(*end) == Some(machine))
                .filter_map(|end| connection.sockets[end as usize])
        })
    }

    fn is_full(&self, machine: usize) -> bool {
        self.sockets_of(machine).count() >= CONNECTIONS_MAX
    }

    fn find(&self, socket: SocketId) -> Option<(usize, End)> {
        self.connections.iter().enumerate().find_map(|(index, connection)| {
            let mut ends = End::BOTH.into_iter();
            Some((index, ends.find(|end| connection.sockets[*end as usize] == Some(socket))?))
        })
    }

    pub fn listen(
        &mut self,
        machine: usize,
        mut address: SocketAddr,
    ) -> Result<(SocketId, SocketAddr), NetError> {
        if address.port() == 0 {
            address.set_port(FIRST_FREE_PORT | self.last_id as u16);
        }
        if self.listener_at(machine, address).is_some() {
            return Err(NetError::Failed("the address is in use".into()));
        }
        let (id, unaccepted) = (self.new_id(), VecDeque::new());
        self.listeners.insert(id, Listener { machine, address, waits: false, unaccepted });
        Ok((id, address))
    }

    /// Gives the connection its server's socket, if something listens there and has room.
    fn answer(&mut self, index: usize) -> bool {
        let Connection { server, client, link, dialled, .. } = self.connections[index];
        let Some(listener) = self.listener_at(server, dialled).filter(|_| !self.is_full(server))
        else {
            return false;
        };
        let remote = client.filter(|_| !dialled.ip().is_loopback());
        let ip = remote.map_or(Ipv4Addr::LOCALHOST, |client| address(client, link));
        let id = self.new_id();
        self.connections[index].sockets[End::Server as usize] = Some(id);
        let listener = self.listeners.get_mut(&listener).expect("it was just found");
        listener.unaccepted.push_back((id, (ip, id.0 as u16).into()));
        true
    }

    pub fn admit_outsider(
        &mut self,
        server: usize,
        port: u16,
        traits: WireTraits,
    ) -> Option<ClientSocket> {
        let dialled = (Ipv4Addr::UNSPECIFIED, port).into();
        self.listener_at(server, dialled).filter(|_| !self.is_full(server))?;
        let wire = Rc::new(RefCell::new(Wire::new(self.random.fork(), traits, Phase::Open)));
        let (socket, sockets) = (ClientSocket(wire.clone()), [None; 2]);
        self.connections.push(Connection { wire, server, client: None, link: 0, dialled, sockets });
        self.answer(self.connections.len() - 1).then_some(socket)
    }

    pub fn dial(&mut self, client: usize, endpoint: &Endpoint) -> Result<SocketId, NetError> {
        let failure = |cause: &str| NetError::Failed(cause.into());
        let ip: Ipv4Addr = endpoint.host.parse().map_err(|_| failure("the name is unknown"))?;
        let mut places =
            (0..self.hosts.len()).flat_map(|it| (0..LINKS).map(move |link| (it, link)));
        let (server, link) = match places.find(|(machine, link)| address(*machine, *link) == ip) {
            Some(place) => place,
            None if ip.is_loopback() => (client, 0),
            None => return Err(failure("no route to the host")),
        };
        if self.is_full(client) {
            return Err(failure("too many connections are open"));
        }
        let wire = Wire::new(self.random.fork(), self.traits, Phase::Dialling);
        let id = self.new_id();
        self.connections.push(Connection {
            wire: Rc::new(RefCell::new(wire)),
            server,
            client: Some(client),
            link,
            dialled: (ip, endpoint.port).into(),
            sockets: [None, Some(id)],
        });
        self.apply_routes();
        Ok(id)
    }

    pub fn accept(&mut self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError> {
        // One that has closed with its machine stays silent, so that its ECB does not spin.
        let listener = self.listeners.get_mut(&listener).ok_or(NetError::WouldBlock)?;
        listener.waits = listener.unaccepted.is_empty();
        listener.unaccepted.pop_front().ok_or(NetError::WouldBlock)
    }

    pub fn receive(&self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError> {
        let (index, end) = self.find(socket).ok_or(NetError::Closed)?;
        self.connections[index].wire.borrow_mut().receive(end, buffer)
    }

    pub fn send(&self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError> {
        let (index, end) = self.find(socket).ok_or(NetError::Closed)?;
        self.connections[index].wire.borrow_mut().send(end, bytes)
    }

    pub fn close(&mut self, socket: SocketId) {
        self.give_up(socket, Wire::close);
    }

    fn give_up(&mut self, socket: SocketId, leave: fn(&mut Wire, End)) {
        if let Some(listener) = self.listeners.remove(&socket) {
            listener.unaccepted.into_iter().for_each(|(id, _)| self.give_up(id, leave));
        } else if let Some((index, end)) = self.find(socket) {
            let connection = &mut self.connections[index];
            connection.sockets[end as usize] = None;
            match connection.client {
                Some(_) => leave(&mut connection.wire.borrow_mut(), end),
                None => connection.wire.borrow_mut().close_on_outsider(),
            }
            if connection.sockets == [None; 2] {
                self.connections.remove(index);
            }
        }
    }

    /// The system closes the sockets of a process that is killed. A power cut tells nobody.
    pub fn go_down(&mut self, machine: usize, outage: Outage) {
        let listeners = self.listeners.iter().filter(|(_, it)| it.machine == machine);
        let sockets: Vec<_> = self.sockets_of(machine).chain(listeners.map(|it| *it.0)).collect();
        let is_dark = outage == Outage::PowerCut;
        for socket in sockets {
            self.give_up(socket, if is_dark { Wire::vanish } else { Wire::close });
        }
        self.hosts[machine] = Host { is_dark, ..Host::default() };
        self.apply_routes();
    }

    pub fn switch_on(&mut self, machine: usize) {
        self.hosts[machine] = Host::default();
        self.apply_routes();
    }

    pub fn set_route(&mut self, from: usize, to: usize, link: usize, route: Route) {
        self.routes.insert((from, to, link), route);
        self.apply_routes();
    }

    pub fn open_routes(&mut self) {
        self.routes.clear();
        self.apply_routes();
    }

    fn apply_routes(&mut self) {
        for &Connection { ref wire, server, client, link, .. } in &self.connections {
            let Some(client) = client else { continue };
            for (from, to, end) in [(client, server, End::Server), (server, client, End::Client)] {
                let route = self.routes.get(&(from, to, link)).copied().unwrap_or_default();
                let route = if self.hosts[to].is_dark { Route::Cut } else { route };
                wire.borrow_mut().set_route(end, route);
            }
        }
    }

    /// The connections between two machines, whichever of them dialled.
    pub fn wires_between(&self, a: usize, b: usize) -> impl Iterator<Item = &RefCell<Wire>> {
        let joins =
            move |it: &&Connection| [(a, Some(b)), (b, Some(a))].contains(&(it.server, it.client));
        self.connections.iter().filter(joins).map(|connection| &*connection.wire)
    }

    /// When it next needs [`Network::carry`].
    pub fn plan(&mut self, now_ns: u64) -> u64 {
        let knocking = self.listeners.values().any(|it| it.waits && !it.unaccepted.is_empty());
        let times = self.connections.iter().map(|it| it.wire.borrow_mut().plan(now_ns));
        times.chain(knocking.then_some(now_ns)).min().unwrap_or(u64::MAX)
    }

    pub fn carry(&mut self, now_ns: u64) {
        for (id, listener) in &mut self.listeners {
            if !listener.unaccepted.is_empty() && std::mem::take(&mut listener.waits) {
                self.hosts[listener.machine].ready.push(*id);
            }
        }
        for index in 0..self.connections.len() {
            if self.connections[index].wire.borrow_mut().carry(now_ns) {
                let phase = if self.answer(index) { Phase::Open } else { Phase::Refused };
                self.connections[index].wire.borrow_mut().phase = phase;
            }
            let connection = &self.connections[index];
            let wire = &mut *connection.wire.borrow_mut();
            for end in End::BOTH.into_iter().filter(|end| wire.take_wake(*end)) {
                match connection.machine(end) {
                    Some(it) => self.hosts[it].ready.extend(connection.sockets[end as usize]),
                    None => self.hosts[connection.server].outsider_has_news = true,
                }
            }
        }
    }

    pub fn has_news(&self, machine: usize) -> bool {
        !self.hosts[machine].ready.is_empty() || self.hosts[machine].outsider_has_news
    }

    pub fn take_news(&mut self, machine: usize, events: &mut Vec<Event>) {
        let host = &mut self.hosts[machine];
        host.outsider_has_news = false;
        events.extend(host.ready.drain(..).map(Event::SocketReady));
    }
}
