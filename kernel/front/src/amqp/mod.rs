//! The AMQP 1.0 server: an ECB that listens, and one for each connection.
//!
//! It turns frames into calls on the connection's `Session`, and their results into frames. Nothing
//! is confirmed before its ticket completes (`replies`).

mod attach;
mod backup;
mod commands;
mod connection;
mod consumer;
mod context;
mod coordinator;
mod extensions;
mod handshake;
mod identity;
mod limits;
mod link_group;
mod output;
mod producer;
mod pump;
mod receipt;
mod replies;
mod settle;
mod standby;
mod window;

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::fmt::Display;
use core::net::SocketAddr;
use core::pin::pin;

pub use commands::Interpreter;
pub use connection::{Connection, NextTurn};
use highbar_broker::registry::Call;
use highbar_broker::security::Applicant;
pub use highbar_broker::session::Shares;
use highbar_broker::system::System;
use highbar_queues::Wait;
use highbar_runtime::ecb::{Class, Duration, Instant, Socket, defer, race, wait_for};
use highbar_runtime::stream::{Entrance, Stream};
use limits::{CONNECTIONS_MAX, HANDSHAKE_TIME, RECHECK, TURNED_AWAY_MAX};
use pump::{Buffers, Pump};

/// Connections that are accepted before other ECBs get a turn.
const ACCEPTS_PER_TURN: usize = 32;

struct Server {
    system: System,
    entrance: Entrance,
    interpreter: Interpreter,
    shares: Shares,
    buffers: RefCell<Buffers>,
    sockets: Cell<usize>,
    sockets_max: usize,
    quiet_until: Cell<Instant>,
}

/// Accepts clients until a stop is requested. Each connection then ends by itself.
pub async fn serve(system: System, listener: Socket, entrance: Entrance, interpreter: Interpreter) {
    let sockets_max =
        system.ecbs.platform().connections_max().min(CONNECTIONS_MAX + TURNED_AWAY_MAX);
    system.registry.set_capacity(sockets_max - TURNED_AWAY_MAX.min(sockets_max / 8));
    let server = Rc::new(Server {
        system,
        entrance,
        interpreter,
        shares: Shares::default(),
        buffers: RefCell::default(),
        sockets: Cell::new(0),
        sockets_max,
        quiet_until: Cell::new(Instant::PAST),
    });
    for attempt in 1.. {
        let waits = server.system.registry.waits();
        let accepted =
            waits.watch(Call::Connect, &Rc::default(), pin!(server.accept(&listener))).await;
        let Some((socket, peer)) = accepted else { break };
        server.admit(socket, peer);
        if usize::is_multiple_of(attempt, ACCEPTS_PER_TURN) {
            defer().await;
        }
    }
}

impl Server {
    /// `None` once a stop is requested.
    async fn accept(&self, listener: &Socket) -> Option<(Socket, SocketAddr)> {
        loop {
            match self.system.accept(listener).await? {
                Ok(accepted) => return Some(accepted),
                Err(error) => {
                    self.warn(format_args!("a connection could not be accepted: {error}"))
                }
            }
            self.system.qmgr.awaiting(Wait::Listener, self.system.ecbs.sleep_for(RECHECK)).await;
        }
    }

    fn admit(self: &Rc<Self>, socket: Socket, peer: SocketAddr) {
        let (ecbs, most) = (&self.system.ecbs, self.sockets_max);
        if self.sockets.get() >= most {
            return self.warn(format_args!(
                "client {peer} was disconnected: all {most} sockets are in use"
            ));
        }
        let server = self.clone();
        let work = async move {
            // Boxed, so that a connection does not keep the room that its start needed.
            if let Some((stream, applicant)) = Box::pin(server.meet(socket, peer)).await {
                server.converse(stream, applicant).await;
            }
            server.sockets.update(|count| count - 1);
        };
        match ecbs.create(Class::Client, "connection", work) {
            Ok(()) => self.sockets.update(|count| count + 1),
            Err(limit) => self.warn(format_args!("client {peer} was disconnected: {limit}")),
        }
    }

    /// Everything that comes before AMQP. `None` if the client gets no further.
    async fn meet(&self, socket: Socket, mut peer: SocketAddr) -> Option<(Stream, Applicant)> {
        let System { ecbs, security, .. } = &self.system;
        let meeting = security.meet(&self.entrance, socket, &mut peer, security.refresh());
        let stopping = wait_for(|waker| self.system.poll_stopping(waker).map(|()| None));
        let met = ecbs.within(HANDSHAKE_TIME, race(meeting, stopping)).await;
        if met.is_none() {
            security.log_failed_handshake(peer, "it did not finish its handshake in time");
        }
        met?
    }

    async fn converse(&self, stream: Stream, applicant: Applicant) {
        let (system, peer) = (self.system.clone(), applicant.address);
        let (shares, now) = (self.shares.another(), system.ecbs.now());
        let mut pump = Pump::new(Connection::new(system, self.interpreter, shares, now), stream);
        pump.connection.introduce(applicant, self.entrance.needs_tls());
        wait_for(|waker| {
            let over = pump.poll(&self.system.ecbs, &mut self.buffers.borrow_mut(), waker);
            if let Some(refusal) = pump.connection.take_complaint() {
                self.warn(format_args!("client {peer} was disconnected: {refusal}"));
            }
            over
        })
        .await;
    }

    /// At most once a second, so that clients cannot flood the console.
    fn warn(&self, text: impl Display) {
        let now = self.system.ecbs.now();
        if now >= self.quiet_until.get() {
            self.quiet_until.set(now + Duration::from_secs(1));
            self.system.console.say(id!("AMQP0001W"), text);
        }
    }
}
