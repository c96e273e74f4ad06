//! Joins a network driver to smoltcp.

use alloc::vec::Vec;

use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;

pub const ETHERNET_FRAME_BYTES_MAX: usize = 1514;

pub trait Link {
    /// Replaces `frame` with the next one that has arrived. Returns false if none has.
    fn receive(&mut self, frame: &mut Vec<u8>) -> bool;

    /// If this is false, an interruption follows when it is worth asking again.
    fn can_transmit(&mut self) -> bool;

    /// Sends the frame that `fill` writes. Call it only after [`Self::can_transmit`] says yes.
    fn transmit<R>(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R;
}

/// A device that receives only the frame it is given, which we have already looked at.
pub(super) struct LinkDevice<'a, L> {
    pub link: &'a mut L,
    pub arrived: Option<&'a [u8]>,
}

pub(super) struct Arriving<'a>(&'a [u8]);
pub(super) struct Departing<'a, L>(&'a mut L);

impl<L: Link> Device for LinkDevice<'_, L> {
    type RxToken<'a>
        = Arriving<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Departing<'a, L>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Arriving<'_>, Departing<'_, L>)> {
        Some((Arriving(self.arrived.take()?), self.transmit(now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Departing<'_, L>> {
        self.link.can_transmit().then_some(Departing(self.link))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = ETHERNET_FRAME_BYTES_MAX;
        capabilities
    }
}

impl RxToken for Arriving<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<L: Link> TxToken for Departing<'_, L> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        self.0.transmit(length, fill)
    }
}
