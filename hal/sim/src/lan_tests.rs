//! The network between machines is as unkind as it claims to be, and no more.

use highbar_hal::{NetError, Network, Processor, SocketId};

use super::*;

const PORT: u16 = 7000;

struct Two {
    lan: Rc<Lan>,
    machines: [Rc<Simulator>; 2],
    listener: SocketId,
}

impl Two {
    /// The second listens.
    fn new() -> Self {
        let lan = Lan::new(Random::new(0));
        let machines = [1, 2].map(|seed| lan.add_machine(Random::new(seed)));
        let (listener, _) = machines[1].listen(([0; 4], PORT).into()).unwrap();
        Self { lan, machines, listener }
    }

    /// Returns when each machine was first told that a socket was ready.
    fn pass_a_second(&self) -> [Option<u64>; 2] {
        let (end_ns, mut told_ns) = (self.lan.now_ns() + SECOND_NS, [None; 2]);
        while let Some(number) = self.lan.next_turn(end_ns) {
            let mut events = Vec::new();
            self.machines[number].wait(u64::MAX, &mut events);
            told_ns[number] = told_ns[number].or(events.first().map(|_| self.lan.now_ns()));
        }
        told_ns
    }

    fn dial(&self, link: usize, port: u16) -> SocketId {
        let endpoint = self.machines[1].address(link, port).into();
        let socket = Network::connect(&*self.machines[0], &endpoint).unwrap();
        assert_eq!(self.machines[0].send(socket, b"?"), Err(NetError::WouldBlock));
        socket
    }

    fn join(&self, link: usize) -> [SocketId; 2] {
        let client = self.dial(link, PORT);
        assert!(self.pass_a_second()[0].is_some());
        let (server, peer) = self.machines[1].accept(self.listener).unwrap();
        assert_eq!(peer.ip(), self.machines[0].address(link, 0).ip());
        [client, server]
    }

    fn say(&self, from: usize, sockets: [SocketId; 2]) {
        assert_eq!(self.machines[from].send(sockets[from], b"!"), Ok(1));
    }

    fn hear(&self, at: usize, sockets: [SocketId; 2]) -> Result<usize, NetError> {
        self.pass_a_second();
        self.machines[at].receive(sockets[at], &mut [0; 8])
    }
}

#[test]
fn a_call_is_refused_where_nothing_listens_and_unanswered_across_a_cut() {
    let two = Two::new();
    let refused = two.dial(0, PORT + 1);
    assert!(matches!(two.hear(0, [refused; 2]), Err(NetError::Failed(_))));

    two.lan.set_route(1, 0, 0, Route::Cut);
    let held = two.dial(0, PORT);
    assert_eq!(two.pass_a_second(), [None; 2]);
    two.lan.heal();
    assert!(two.pass_a_second()[0].is_some());
    two.say(0, [held; 2]);
}

#[test]
fn a_cut_holds_back_bytes_and_the_close_on_one_way_of_one_link() {
    let two = Two::new();
    let (cut, other) = (two.join(0), two.join(1));
    two.lan.set_route(0, 1, 0, Route::Cut);
    for (from, sockets) in [(0, other), (1, cut)] {
        two.say(from, sockets);
        assert_eq!(two.hear(1 - from, sockets), Ok(1));
    }
    two.say(0, cut);
    two.machines[0].close(cut[0]);
    assert_eq!(two.hear(1, cut), Err(NetError::WouldBlock));
    two.lan.heal();
    assert_eq!([two.hear(1, cut), two.hear(1, cut)], [Ok(1), Err(NetError::Closed)]);
}

#[test]
fn a_kill_closes_connections_and_a_power_cut_says_nothing_until_it_is_over() {
    let two = Two::new();
    let sockets = two.join(0);
    two.machines[1].go_down(Outage::Kill);
    assert_eq!(two.hear(0, sockets), Err(NetError::Closed));

    let two = Two::new();
    let sockets = two.join(0);
    two.machines[1].go_down(Outage::PowerCut);
    two.say(0, sockets);
    assert_eq!(two.hear(0, sockets), Err(NetError::WouldBlock));
    two.machines[1].switch_on();
    assert_eq!(two.hear(0, sockets), Err(NetError::Closed));
}

#[test]
fn a_slow_route_and_a_paused_machine_each_make_news_late() {
    let (two, late_ns) = (Two::new(), 300 * MILLISECOND_NS);
    let sockets = two.join(0);
    let wait_ns = |hindrance: &dyn Fn()| {
        while two.hear(1, sockets).is_ok() {}
        hindrance();
        two.say(0, sockets);
        let sent_ns = two.lan.now_ns();
        two.pass_a_second()[1].unwrap() - sent_ns
    };
    assert!(wait_ns(&|| {}) < MILLISECOND_NS);
    assert!(wait_ns(&|| two.machines[1].pause(late_ns)) >= late_ns);
    assert!(wait_ns(&|| two.lan.set_routes(0, 1, Route::Slow { delay_ns: late_ns })) >= late_ns);
}
