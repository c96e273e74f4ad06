//! The HTTP/1.1 server: the web console, its API, `/metrics` and the health checks.
//!
//! - Each request is judged afresh, as an AMQP connection is when it opens (`guard`).
//! - A connection can be dropped at any point, as whatever must finish has an ECB of its own
//!   (`routes`). So a new one always finds a slot, and a health check is never crowded out.
//! - Nothing but a command or a browse waits for the volume.

mod assets;
mod browse;
mod connection;
mod guard;
mod limits;
mod metrics;
mod overview;
mod request;
mod response;
mod routes;
mod script;
mod slots;

use alloc::rc::Rc;
use alloc::string::ToString;
use core::net::SocketAddr;
use core::pin::pin;
use core::task::{Context, Poll};

pub use request::Request;

use highbar_broker::system::System;
use highbar_runtime::ecb::{Class, EcbLimit, Socket, defer, wait_for};
use highbar_runtime::stream::Entrance;
use limits::{ACCEPT_PAUSE, CONNECTIONS_MAX, JOBS_MAX, REPORTS_MAX};
use slots::{Permits, Slots};

struct Server {
    system: System,
    entrance: Entrance,
    slots: Slots,
    /// For answers that have a row for every queue.
    reports: Permits,
    /// For commands and browses, which last for as long as the volume hangs.
    jobs: Permits,
}

/// Serves until a stop is requested.
pub fn start(
    system: &System,
    (listener, address): (Socket, SocketAddr),
    entrance: Entrance,
) -> Result<(), EcbLimit> {
    let scheme = if entrance.offers_tls() { "https" } else { "http" };
    let server = Server {
        system: system.clone(),
        entrance,
        slots: Slots::new(CONNECTIONS_MAX),
        reports: Permits::new(REPORTS_MAX),
        jobs: Permits::new(JOBS_MAX),
    };
    system.ecbs.create(Class::Client, "HTTP listener", Rc::new(server).listen(listener))?;
    system.console.say(id!("HBAR0160I"), format!("web console at {scheme}://{address}/"));
    Ok(())
}

impl Server {
    async fn listen(self: Rc<Self>, listener: Socket) {
        let mut was_failing = false;
        while let Some(accepted) = self.system.accept(&listener).await {
            let admitted =
                accepted.map_err(|error| error.to_string()).and_then(|(socket, peer)| {
                    self.admit(socket, peer).map_err(|limit| limit.to_string())
                });
            match admitted {
                Ok(()) => was_failing = false,
                Err(cause) => {
                    if !core::mem::replace(&mut was_failing, true) {
                        let text = format!("an HTTP connection could not be accepted: {cause}");
                        self.system.console.say(id!("HBAR0161W"), text);
                    }
                    self.system.ecbs.sleep_for(ACCEPT_PAUSE).await;
                }
            }
            // Whoever lost its slot ends before the next is accepted.
            defer().await;
        }
    }

    fn admit(self: &Rc<Self>, socket: Socket, peer: SocketAddr) -> Result<(), EcbLimit> {
        let (server, slot) = (self.clone(), self.slots.take());
        self.system.ecbs.create(Class::Client, "HTTP connection", async move {
            let mut work = pin!(server.converse(socket, peer, &slot));
            wait_for(|waker| {
                let is_over = work.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
                    || slot.poll_lost(waker).is_ready()
                    // The reply to STOP QMGR must still leave.
                    || (!slot.is_busy() && server.system.poll_stopping(waker).is_ready());
                if is_over { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        })
    }
}
