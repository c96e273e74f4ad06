//! The bytes so far of a message that comes in several frames.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::{Scanner, condition};
use highbar_queues::Staged;

use super::arrival::Arrival;
use super::context::Context;
use super::limits::REQUEST_BYTES_MAX;
use super::numbered::Work;
use super::outlet::Outlet;
use super::producer::Sink;
use super::refusal::Refusal;

#[derive(Default)]
pub struct Content {
    pub scanner: Scanner,
    /// For a queue.
    pub staged: Staged,
    /// Known once the message's properties have arrived.
    pub arrival: Option<Arrival>,
    /// What has arrived until then, or all of it for the other sinks.
    pub request: Vec<u8>,
    /// All of a numbered message, while its commit waits.
    pub held: Option<Box<Work>>,
}

impl Content {
    /// What it holds outside MQM.
    pub fn buffer_bytes(&self) -> usize {
        size_of::<Self>() + self.scanner.allocated_bytes() + self.request.capacity()
    }

    pub fn append(
        &mut self,
        sink: &mut Sink,
        part: &[u8],
        more: bool,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        if let Sink::Queue(outlet) = sink {
            ready!(self.stage(outlet, part, more, context))?;
        } else if self.request.len() + part.len() > REQUEST_BYTES_MAX {
            let cause =
                format_args!("a command or request may take at most {REQUEST_BYTES_MAX} bytes");
            return Poll::Ready(Err(Refusal::new(condition::MESSAGE_SIZE_EXCEEDED, cause)));
        } else {
            context.charge_request(part.len())?;
            self.request.extend_from_slice(part);
        }
        Poll::Ready(self.scanner.feed(part).map_err(Refusal::malformed_message))
    }

    fn stage(
        &mut self,
        outlet: &mut Outlet,
        part: &[u8],
        more: bool,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        let held_bytes = self.request.len();
        let (arrival, stored) = match self.arrival {
            Some(arrival) => (arrival, Cow::Borrowed(part)),
            None => {
                if held_bytes > 0 {
                    self.request.extend_from_slice(part);
                }
                let start = if held_bytes > 0 { &self.request } else { part };
                let Poll::Ready(known) = Arrival::of(start, !more, outlet, context)? else {
                    self.request.truncate(held_bytes);
                    return Poll::Pending;
                };
                let Some(known) = known else {
                    self.request.truncate(held_bytes);
                    self.request.extend_from_slice(part);
                    return Poll::Ready(context.charge_request(part.len()));
                };
                known
            }
        };
        let Context { system, shares, waker, now_ns, .. } = context;
        let staged = system.qmgr.stage(&mut self.staged, &stored, waker);
        // If it must wait, the same part is offered again.
        self.request.truncate(held_bytes);
        ready!(shares.note_if_waiting(staged, *now_ns))?;
        (self.arrival, self.request) = (Some(arrival), Vec::new());
        Poll::Ready(Ok(()))
    }
}
