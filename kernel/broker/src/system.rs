//! What every ECB above the queue manager is given.

use core::net::SocketAddr;
use core::task::{Poll, Waker};

use highbar_hal::NetError;
use highbar_queues::Qmgr;
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Ecbs, Socket, wait_for};

use crate::registry::Registry;
use crate::replica::Replica;
use crate::security::Security;

#[derive(Clone)]
pub struct System {
    pub ecbs: Ecbs,
    pub qmgr: Qmgr,
    pub console: Console,
    pub registry: Registry,
    pub security: Security,
    pub replica: Replica,
}

impl System {
    pub fn new(ecbs: &Ecbs, qmgr: Qmgr) -> Self {
        let (security, console) = (Security::new(ecbs, &qmgr), Console::new(ecbs.clone()));
        let registry = Registry::new(ecbs, &qmgr, &security);
        Self { ecbs: ecbs.clone(), qmgr, console, registry, security, replica: Replica::default() }
    }

    /// CHLTYPE. A channel that is deleted under its connections counts as AMQP.
    pub fn channel_type(&self, channel: &str) -> &'static str {
        self.security.rules().channel(channel).map_or("AMQP", |channel| channel.kind.keyword())
    }

    /// A listener's next client. `None` once a stop has been requested.
    pub async fn accept(
        &self,
        listener: &Socket,
    ) -> Option<Result<(Socket, SocketAddr), NetError>> {
        wait_for(|waker| match self.poll_stopping(waker) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => listener.poll_accept(waker).map(Some),
        })
        .await
    }

    /// Begins a clean stop. Client ECBs get a few seconds to end; then a checkpoint is taken.
    pub fn request_stop(&self) {
        self.ecbs.request_stop();
    }

    pub fn poll_stopping(&self, waker: &Waker) -> Poll<()> {
        self.ecbs.poll_stopping(waker)
    }
}
