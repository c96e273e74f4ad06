//! The AMQP 1.0 server: an ECB that listens, and one for each connection.
//!
//! - Nothing is confirmed before its ticket completes (`replies`).
//! - A message that a consumer holds is a lease, so however a connection ends, the message goes
//!   back to its place unless the consumer asked otherwise (`settle`).
//! - Whatever a peer can make us hold is counted against a limit (`limits`, `quota`).

mod admit;
mod arrival;
mod attach;
mod backup;
mod commands;
mod connection;
mod consumer;
mod content;
mod context;
mod extensions;
mod handshake;
mod limits;
mod numbered;
mod open;
mod outlet;
mod output;
mod probation;
mod producer;
mod pump;
mod quota;
mod receipt;
mod receiver;
mod refusal;
mod register;
mod replies;
mod selector;
mod session;
mod settle;
mod standby;
mod transaction;

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::fmt::Display;
use core::net::SocketAddr;
use core::pin::pin;
use core::task::{Context, Poll};

pub use commands::Interpreter;
pub use connection::{Connection, NextTurn};
use highbar_broker::security::Applicant;
use highbar_broker::system::System;
use highbar_hal::NetError;
use highbar_runtime::ecb::{Class, Socket, defer, wait_for};
use highbar_runtime::stream::{Entrance, Stream};
use limits::{CONNECTIONS_MAX, HANDSHAKE_NS, RECHECK_NS, SECOND_NS, TURNED_AWAY_MAX};
use pump::{Buffers, Pump};
pub use quota::Shares;

/// Connections that are accepted before other ECBs get a turn.
const ACCEPTS_PER_TURN: usize = 32;

struct Channel {
    system: System,
    entrance: Entrance,
    interpreter: Interpreter,
    shares: Shares,
    buffers: RefCell<Buffers>,
    sockets: Cell<usize>,
    sockets_max: usize,
    quiet_until_ns: Cell<u64>,
}

/// Accepts clients until a stop is requested. Each connection then ends by itself.
pub async fn serve(system: System, listener: Socket, entrance: Entrance, interpreter: Interpreter) {
    let sockets_max =
        system.ecbs.platform().connections_max().min(CONNECTIONS_MAX + TURNED_AWAY_MAX);
    system.registry.set_capacity(sockets_max - TURNED_AWAY_MAX.min(sockets_max / 8));
    let channel = Rc::new(Channel {
        system,
        entrance,
        interpreter,
        shares: Shares::default(),
        buffers: RefCell::default(),
        sockets: Cell::new(0),
        sockets_max,
        quiet_until_ns: Cell::new(0),
    });
    for attempt in 1.. {
        let accepted = wait_for(|waker| match channel.system.poll_stopping(waker) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => listener.poll_accept(waker).map(Some),
        });
        match accepted.await {
            None => break,
            Some(Ok((socket, peer))) => channel.admit(socket, peer),
            Some(Err(error)) => {
                channel.warn(format_args!("a connection could not be accepted: {error}"));
                channel.system.ecbs.sleep_for(RECHECK_NS).await;
            }
        }
        if usize::is_multiple_of(attempt, ACCEPTS_PER_TURN) {
            defer().await;
        }
    }
}

impl Channel {
    fn admit(self: &Rc<Self>, socket: Socket, peer: SocketAddr) {
        let (ecbs, most) = (&self.system.ecbs, self.sockets_max);
        if self.sockets.get() >= most {
            return self.warn(format_args!(
                "client {peer} was disconnected: all {most} sockets are in use"
            ));
        }
        let channel = self.clone();
        let work = async move {
            // Boxed, so that a connection does not keep the room that its start needed.
            if let Some((stream, applicant)) = Box::pin(channel.meet(socket, peer)).await {
                channel.converse(stream, applicant).await;
            }
            channel.sockets.update(|count| count - 1);
        };
        match ecbs.create(Class::Client, "connection", work) {
            Ok(()) => self.sockets.update(|count| count + 1),
            Err(limit) => self.warn(format_args!("client {peer} was disconnected: {limit}")),
        }
    }

    /// Everything that comes before AMQP. `None` if the client gets no further.
    async fn meet(&self, socket: Socket, mut peer: SocketAddr) -> Option<(Stream, Applicant)> {
        let System { ecbs, security, .. } = &self.system;
        let patience = ecbs.sleep_for(HANDSHAKE_NS);
        let met = {
            let mut meeting =
                pin!(security.meet(&self.entrance, socket, &mut peer, security.refresh()));
            wait_for(|waker| match meeting.as_mut().poll(&mut Context::from_waker(waker)) {
                Poll::Pending if self.system.poll_stopping(waker).is_ready() => {
                    Poll::Ready(Err(NetError::Closed))
                }
                Poll::Pending => patience.poll_elapsed(waker).map(|()| {
                    Err(NetError::Failed("it did not finish its handshake in time".into()))
                }),
                met => met,
            })
            .await
        };
        if let Err(NetError::Failed(cause)) = &met {
            security.log_failed_handshake(peer, cause);
        }
        met.ok()
    }

    async fn converse(&self, stream: Stream, applicant: Applicant) {
        let (system, peer) = (self.system.clone(), applicant.address);
        let (shares, now_ns) = (self.shares.another(), system.ecbs.now_ns());
        let mut pump = Pump::new(Connection::new(system, self.interpreter, shares, now_ns), stream);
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
        let now_ns = self.system.ecbs.now_ns();
        if now_ns >= self.quiet_until_ns.get() {
            self.quiet_until_ns.set(now_ns + SECOND_NS);
            self.system.console.say("AMQP0001W", text);
        }
    }
}
