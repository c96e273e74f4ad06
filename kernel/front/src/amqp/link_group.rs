//! What AMQP calls a session: a group of links, their window, and the frames that go to them.
//!
//! We answer on the peer's own channel and handle numbers, so one number names both ends.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::task::{Poll, ready};

use highbar_amqp::{Begin, Detach, Error, Flow, Transfer, condition};
use highbar_broker::session::{Delivery, Parting, Refusal};

use super::consumer::{Consumer, Sent};
use super::context::Context;
use super::coordinator;
use super::limits::LINKS;
use super::output::Output;
use super::producer::{Producer, Sink};
use super::replies::Ending;
use super::window::{WINDOW, Window};

pub enum Link {
    Producer(Box<Producer>),
    Consumer(Box<Consumer>),
    /// We have detached, and ignore what the peer sends until it does too.
    Detached,
}

/// By channel.
pub type LinkGroups = BTreeMap<u16, Box<LinkGroup>>;

#[derive(Default)]
pub struct LinkGroup {
    pub window: Window,
    pub handle_max: u32,
    pub links: BTreeMap<u32, Link>,
    /// By delivery ID.
    pub unsettled: BTreeMap<u32, Delivery>,
    /// We have ended it, and ignore what the peer sends until it does too.
    pub ended: bool,
    /// A link has ended that had unsettled deliveries, which the peer may yet try to accept.
    pub has_revoked: bool,
    /// We have detached a link of our own accord, which fe2o3-amqp answers twice.
    has_refused: bool,
    /// The peer has given an outcome inside a transaction.
    pub is_transacted: bool,
}

impl Link {
    pub fn has_queue(&self) -> bool {
        match self {
            Self::Producer(producer) => matches!(producer.sink, Sink::Queue(_)),
            Self::Consumer(consumer) => consumer.has_queue(),
            Self::Detached => false,
        }
    }
}

impl LinkGroup {
    pub fn begin(channel: u16, begin: &Begin<'_>, output: &mut Output) -> Self {
        let handle_max = begin.handle_max.min(LINKS.each as u32 - 1);
        let answer = Begin {
            remote_channel: Some(channel),
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max,
            ..Begin::default()
        };
        output.frame(channel, &answer);
        let (next_incoming_id, peer_room) = (begin.next_outgoing_id, begin.incoming_window);
        let window = Window { channel, next_incoming_id, peer_room, ..Window::default() };
        Self { window, handle_max, ..Self::default() }
    }

    pub fn on_flow(&mut self, flow: &Flow<'_>, context: &mut Context) -> Result<(), Refusal> {
        self.window.peer_room = flow.window_left(self.window.next_outgoing_id);
        let state = match flow.handle {
            None => Flow::default(),
            Some(handle) => match self.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
                Link::Producer(producer) => producer.on_flow(flow, &self.window, context),
                Link::Consumer(consumer) => match consumer.on_flow(flow, context) {
                    Ok(state) => state,
                    Err(refusal) => {
                        self.detach_with(handle, refusal, context);
                        return Ok(());
                    }
                },
                Link::Detached => return Ok(()),
            },
        };
        if flow.echo {
            self.window.write_flow(state, &mut context.output);
        }
        Ok(())
    }

    /// After `Pending`, the same frame must be offered again.
    pub fn on_transfer(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &[u8],
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        let handle = transfer.handle;
        let mut producer = match self.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
            Link::Producer(producer) => Some(producer),
            Link::Consumer(_) => {
                return Poll::Ready(Err(Refusal::illegal("a receiver sent a transfer")));
            }
            Link::Detached => None,
        };
        let taken = match &mut producer {
            Some(producer) => {
                ready!(producer.on_transfer(self.window.channel, transfer, payload, context))
            }
            None => Ok(()),
        };
        self.window.next_incoming_id = self.window.next_incoming_id.wrapping_add(1);
        match (taken, producer) {
            (Err(refusal), _) => self.detach_with(handle, refusal, context),
            (Ok(()), Some(producer)) => producer.renew_credit(&self.window, context),
            (Ok(()), None) => {}
        }
        Poll::Ready(Ok(()))
    }

    pub fn on_detach(&mut self, detach: &Detach<'_>, context: &mut Context) -> Result<(), Refusal> {
        let Detach { handle, closed, .. } = *detach;
        let Some(link) = self.links.remove(&handle) else {
            return if self.has_refused { Ok(()) } else { Err(unattached(handle)) };
        };
        context.session.shares.links.set(context.session.shares.links.held() - 1);
        if !matches!(link, Link::Detached) {
            self.wind_up(handle, link, parting_of(detach.error), context);
            context.end(Ending::Link { channel: self.window.channel, handle, closed }, None);
        }
        Ok(())
    }

    pub fn detach_with(&mut self, handle: u32, refusal: Refusal, context: &mut Context) {
        self.has_refused = true;
        if let Some(link) = self.links.insert(handle, Link::Detached) {
            self.wind_up(handle, link, Parting::Interrupted, context);
        }
        let ending = Ending::Link { channel: self.window.channel, handle, closed: true };
        context.end(ending, Some(refusal));
    }

    /// A frame that names no link ends only its group. Other errors are left to the connection.
    pub fn contain(&mut self, refusal: Refusal, context: &mut Context) -> Result<(), Refusal> {
        if refusal.condition != condition::UNATTACHED_HANDLE {
            return Err(refusal);
        }
        self.end(Parting::Interrupted, context);
        self.ended = true;
        context.end(Ending::LinkGroup { channel: self.window.channel }, Some(refusal));
        Ok(())
    }

    /// Gives back everything that the group holds.
    pub fn end(&mut self, parting: Parting, context: &mut Context) {
        self.give_back(None, self.unsettled.len(), parting, context);
        while let Some((handle, link)) = self.links.pop_first() {
            context.session.shares.links.set(context.session.shares.links.held() - 1);
            self.wind_up(handle, link, parting, context);
        }
    }

    fn wind_up(&mut self, handle: u32, link: Link, parting: Parting, context: &mut Context) {
        match link {
            Link::Consumer(consumer) => {
                self.give_back(Some(handle), self.unsettled.len(), parting, context);
                consumer.wind_up(context);
            }
            Link::Producer(producer) => match producer.sink {
                Sink::Coordinator => coordinator::orphan(self.window.channel, handle, context),
                Sink::Admin => context.commands.has_sender = false,
                Sink::Queue(_) => producer.wind_up(context),
            },
            Link::Detached => {}
        }
    }

    /// Sends on the links whose handles pass `wanted`, until the output holds `output_bytes_max`.
    /// Returns the last that sent anything.
    pub fn send(
        &mut self,
        wanted: impl Fn(u32) -> bool,
        output_bytes_max: usize,
        context: &mut Context,
    ) -> Option<u32> {
        let (mut last_sender, mut from) = (None, 0);
        loop {
            let refused = self.links.range_mut(from..).find_map(|(&handle, link)| {
                let Link::Consumer(consumer) = link else { return None };
                let before = self.window.next_outgoing_id;
                let sent = Sent { window: &mut self.window, unsettled: &mut self.unsettled };
                let outcome =
                    wanted(handle).then(|| consumer.send(sent, output_bytes_max, context))?;
                if self.window.next_outgoing_id != before {
                    last_sender = Some(handle);
                }
                outcome.err().map(|refusal| (handle, refusal))
            });
            let Some((handle, refusal)) = refused else { return last_sender };
            self.detach_with(handle, refusal, context);
            from = handle;
        }
    }
}

pub fn parting_of(error: Option<Error<'_>>) -> Parting {
    if error.is_some() { Parting::Lost } else { Parting::Orderly }
}

fn unattached(handle: u32) -> Refusal {
    Refusal::new(condition::UNATTACHED_HANDLE, format_args!("no link has handle {handle}"))
}
