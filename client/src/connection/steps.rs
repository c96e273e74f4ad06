//! What [`crate::Client`] needs of a connection beyond its public calls. Each says for itself
//! whether it belongs to the unit of work.

use std::time::Duration;

use super::Connection;
use crate::protocol::{LinkId, NewSearch, TransactionId};
use crate::{Delivery, DeliveryId, Error, Opening, Settlement, Unit};

/// More than the heartbeats of a long pause take.
const READS_TO_CATCH_UP_MAX: usize = 64;

impl Connection {
    /// Whether it has been lost or closed.
    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub(crate) fn cut(&self) {
        self.wire.lock().stream.cut();
    }

    pub(crate) fn is_in_unit(&self) -> bool {
        self.transaction.is_some()
    }

    pub(crate) fn offers(&self, capability: &str) -> bool {
        self.wire.lock().protocol.peer.capabilities.contains(capability)
    }

    /// Reads what has arrived, to learn whether the connection ended while nobody was looking.
    pub(crate) fn catch_up(&mut self) -> Result<(), Error> {
        for _ in 0..READS_TO_CATCH_UP_MAX {
            if self.has_ended() || !self.exchange(Duration::ZERO) {
                break;
            }
        }
        self.ended.clone().map_or(Ok(()), Err)
    }

    /// With the address that the server gave it.
    pub(crate) fn open_link(&mut self, opening: &Opening) -> Result<(LinkId, String), Error> {
        let link = self.attach(|protocol| protocol.attach_queue(opening))?;
        Ok((link, self.wire.lock().protocol.address(link).unwrap_or(&opening.queue).into()))
    }

    pub(crate) fn message_bytes_max(&self, link: LinkId) -> Option<u64> {
        self.wire.lock().protocol.message_bytes_max(link)
    }

    pub(crate) fn is_attached(&self, link: LinkId) -> bool {
        self.inboxes.get(&link).is_some_and(|inbox| inbox.detached.is_none())
    }

    pub(crate) fn close_link(&mut self, link: LinkId) -> Result<(), Error> {
        self.inbox(link).in_flight = 0;
        self.detach(link)
    }

    fn transaction_of(&mut self, unit: Unit) -> Result<Option<TransactionId>, Error> {
        if unit == Unit::Inside && !self.is_in_unit() {
            self.begin()?;
        }
        Ok(self.transaction.clone().filter(|_| unit == Unit::Inside))
    }

    pub(crate) fn send_in(
        &mut self,
        unit: Unit,
        link: LinkId,
        message: &[u8],
    ) -> Result<DeliveryId, Error> {
        let transaction = self.transaction_of(unit)?;
        self.transfer(link, |protocol| protocol.send(link, message, transaction.as_ref()))
    }

    /// Asks for one message, and leaves no credit.
    pub(crate) fn take_one(
        &mut self,
        link: LinkId,
        search: NewSearch<'_>,
        wait: Duration,
    ) -> Result<Option<Delivery>, Error> {
        self.inbox(link).drained = false;
        self.wire.lock().protocol.search(link, search, wait.is_zero())?;
        let answer = |this: &mut Self| {
            let inbox = this.inbox(link);
            inbox.messages.pop_front().map(Some).or(inbox.drained.then_some(None))
        };
        let mut early = None;
        if !wait.is_zero() {
            early = self.wait_for(wait, Some(link), answer)?;
            if early.is_none() {
                let protocol = &mut self.wire.lock().protocol;
                protocol.grant(link, protocol.credit(link), true);
            }
        }
        let delivery = early.map_or_else(|| self.wait("a drain", Some(link), answer), Ok)?;
        let refusal = self.wire.lock().protocol.take_refusal(link);
        refusal.map_or(Ok(delivery), |refusal| Err(Error::Refused(refusal)))
    }

    /// With `confirmed`, it returns only once the server has logged the settlement.
    pub(crate) fn settle_in(
        &mut self,
        unit: Unit,
        id: DeliveryId,
        settlement: Settlement,
        confirmed: bool,
    ) -> Result<(), Error> {
        if confirmed {
            self.wire.lock().protocol.propose(id, settlement);
            return self.wait("a settlement", None, |this| {
                (!this.wire.lock().protocol.is_proposed(id)).then_some(())
            });
        }
        let transaction = self.transaction_of(unit)?;
        self.wire.lock().protocol.settle(id, settlement, transaction.as_ref());
        self.flush()
    }
}
