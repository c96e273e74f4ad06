//! What the client says.

use alloc::vec::Vec;

use crate::extension::map;
use crate::frame::{self, Layer};
use crate::{
    Accepted, Begin, Close, Declare, DeliveryState, Detach, Discharge, Disposition, Encode, Flow,
    Map, Modified, Open, Outcome, Reader, Rejected, Released, Role, Section, TransactionalState,
    Transfer, Value, condition, extension,
};

use super::attach::filter_set;
use super::{
    DeliveryId, Held, Link, LinkId, NewSearch, Phase, Protocol, Settings, SettledRange, Settlement,
    TransactionId,
};
use crate::client::{Error, Refusal};

/// Link credit is what holds the peer back, so the session's window is as wide as may be.
const WINDOW: u32 = i32::MAX.cast_unsigned();
/// MQ's limit on an application's name.
const APPLICATION_BYTES_MAX: usize = 28;

impl Protocol {
    /// Sends a message, whose outcome comes as an event. Ask [`Self::can_send`] first.
    pub fn send(
        &mut self,
        link: LinkId,
        message: &[u8],
        transaction: Option<&TransactionId>,
    ) -> Result<DeliveryId, Error> {
        self.check_length(link, message.len() as u64).map_err(Error::Refused)?;
        let tag = self.next_delivery_id.to_be_bytes();
        let state = transaction.map(|transaction| transaction.state(None));
        let transfer = Transfer { delivery_tag: Some(&tag), state, ..Transfer::default() };
        self.deliver(link, transfer, message)
    }

    pub fn check_length(&self, link: LinkId, bytes: u64) -> Result<(), Refusal> {
        let Some(limit) = self.message_bytes_max(link).filter(|max| bytes > *max) else {
            return Ok(());
        };
        let description = format!(
            "2031 MQRC_MSG_TOO_BIG_FOR_Q_MGR: the message is {bytes} bytes and the limit is {limit}"
        );
        Err(Refusal::new(condition::MESSAGE_SIZE_EXCEEDED, Some(2031), description))
    }

    /// As [`Self::send`], for a message that is not all at hand. If there is `more`, nothing else
    /// may be sent on the link until [`Self::send_next_part`] has had the rest.
    pub fn send_first_part(
        &mut self,
        link: LinkId,
        tag: &[u8],
        part: &[u8],
        more: bool,
    ) -> Result<DeliveryId, Error> {
        self.deliver(link, Transfer { delivery_tag: Some(tag), more, ..Transfer::default() }, part)
    }

    /// On a link that has ended it does nothing.
    pub fn send_next_part(&mut self, link: LinkId, part: &[u8], more: bool) {
        let usable = |link: &&Link| !link.detaching && self.phase == Phase::Open;
        if let Some(&Link { handle, .. }) = self.links.get(&link).filter(usable) {
            self.write_transfers(Transfer { handle, more, ..Transfer::default() }, part);
        }
    }

    fn deliver(
        &mut self,
        link: LinkId,
        transfer: Transfer<'_>,
        payload: &[u8],
    ) -> Result<DeliveryId, Error> {
        let can_send = self.can_send(link);
        let state = self.links.get_mut(&link).filter(|_| can_send);
        let state = state.ok_or(Error::Usage("the link has no credit, or is not a sender"))?;
        let handle = state.handle;
        state.credit -= 1;
        state.delivery_count = state.delivery_count.wrapping_add(1);
        let id = self.next_delivery_id;
        self.next_delivery_id = id.wrapping_add(1);
        self.unsettled.insert(id, link);
        self.write_settled_range();

        let (delivery_id, message_format) = (Some(id), Some(0));
        self.write_transfers(Transfer { handle, delivery_id, message_format, ..transfer }, payload);
        Ok(DeliveryId(id))
    }

    fn write_transfers(&mut self, transfer: Transfer<'_>, mut payload: &[u8]) {
        let frame_bytes_max = self.peer_frame_bytes_max as usize;
        loop {
            let start = frame::write(&mut self.output, Layer::Amqp, 0, &transfer);
            if self.output.len() - start + payload.len() > frame_bytes_max {
                self.output.truncate(start);
                let unfinished = Transfer { more: true, ..transfer };
                frame::write(&mut self.output, Layer::Amqp, 0, &unfinished);
            }
            let room = frame_bytes_max - (self.output.len() - start);
            let part;
            (part, payload) = payload.split_at(room.min(payload.len()));
            self.output.extend_from_slice(part);
            frame::finish(&mut self.output, start);
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
            self.admit(start, true);
            if payload.is_empty() {
                return;
            }
        }
    }

    /// The outcome is [`super::Outcome::Declared`].
    pub fn declare(&mut self, coordinator: LinkId) -> Result<DeliveryId, Error> {
        self.request(coordinator, &Declare::default())
    }

    /// Commits a transaction or, with `fail`, backs it out.
    pub fn discharge(
        &mut self,
        coordinator: LinkId,
        transaction: &TransactionId,
        fail: bool,
    ) -> Result<DeliveryId, Error> {
        self.request(coordinator, &Discharge { txn_id: &transaction.0, fail })
    }

    fn request(&mut self, coordinator: LinkId, body: &impl Encode) -> Result<DeliveryId, Error> {
        let mut message = Vec::new();
        Section::encode_value(body, &mut message);
        self.send(coordinator, &message, None)
    }

    /// Sets how many more messages a receiver takes. With `drain`, the peer sends those that it
    /// has and gives the rest of the credit back.
    pub fn grant(&mut self, link: LinkId, credit: u32, drain: bool) {
        self.grant_with(link, credit, drain, None);
    }

    /// Grants credit for one message, once the link's search has been changed.
    pub fn search(
        &mut self,
        link: LinkId,
        search: NewSearch<'_>,
        drain: bool,
    ) -> Result<(), Error> {
        if self.links.get(&link).is_some_and(|link| link.is_sender) {
            return Err(Error::Usage("the queue is open for puts only"));
        }
        let filters = search.selector.map(filter_set).transpose()?;
        let filters = filters.as_ref().map(|bytes| Reader::new(bytes).read()).transpose()?;
        let properties = map(&[
            (extension::FILTER, filters.map(Value::Map)),
            (extension::REWIND, search.rewinds.then_some(Value::Boolean(true))),
            (extension::REPEAT, search.repeats.then_some(Value::Boolean(true))),
            (extension::KEEPS_LINK, Some(Value::Boolean(true))),
        ]);
        self.grant_with(link, 1, drain, Reader::new(&properties).read().ok());
        Ok(())
    }

    fn grant_with(&mut self, link: LinkId, credit: u32, drain: bool, properties: Option<Map<'_>>) {
        let usable = |state: &&mut Link| !state.is_sender && !state.detaching;
        if let Some(state) = self.links.get_mut(&link).filter(usable) {
            (state.credit, state.draining) = (credit, drain);
            self.write_flow(Some(link), properties);
        }
    }

    pub(super) fn write_flow(&mut self, link: Option<LinkId>, properties: Option<Map<'_>>) {
        let state = link.and_then(|link| self.links.get(&link));
        self.write(&Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            handle: state.map(|state| state.handle),
            delivery_count: state.map(|state| state.delivery_count),
            link_credit: state.map(|state| state.credit),
            drain: state.is_some_and(|state| state.draining),
            properties,
            ..Flow::default()
        });
    }

    pub fn settle(
        &mut self,
        DeliveryId(id): DeliveryId,
        settlement: Settlement,
        transaction: Option<&TransactionId>,
    ) {
        if let Some(range) = &mut self.settled
            && range.last.wrapping_add(1) == id
            && (range.settlement, range.transaction.as_ref()) == (settlement, transaction)
        {
            range.last = id;
            return;
        }
        self.write_settled_range();
        let transaction = transaction.cloned();
        self.settled = Some(SettledRange { first: id, last: id, settlement, transaction });
    }

    /// Gives an outcome for the peer to confirm. See [`Self::is_proposed`].
    pub fn propose(&mut self, DeliveryId(first): DeliveryId, settlement: Settlement) {
        self.proposed.insert(first);
        let state = Some(settlement.outcome().into());
        self.write(&Disposition { role: Role::Receiver, first, state, ..Disposition::default() });
    }

    pub(super) fn write_settled_range(&mut self) {
        let Some(range) = self.settled.take() else { return };
        let outcome = range.settlement.outcome();
        let state = range.transaction.as_ref().map_or(outcome.into(), |id| id.state(Some(outcome)));
        self.write(&Disposition {
            role: Role::Receiver,
            first: range.first,
            last: Some(range.last),
            settled: true,
            state: Some(state),
            batchable: false,
        });
    }

    pub fn detach(&mut self, link: LinkId) {
        if let Some(state) = self.links.get_mut(&link).filter(|state| !state.detaching) {
            state.detaching = true;
            let handle = state.handle;
            self.write(&Detach { handle, closed: true, error: None });
        }
    }

    pub fn close(&mut self) {
        self.write(&Close::default());
        if self.phase == Phase::Open {
            self.phase = Phase::Closing;
        }
    }

    pub(super) fn open(&mut self) {
        self.phase = Phase::AmqpProtocol;
        self.output.extend(frame::AMQP_PROTOCOL);
        let Settings { application, process_id, channel, commands_only, .. } = &self.settings;
        let application = &application[..application.floor_char_boundary(APPLICATION_BYTES_MAX)];
        let properties = map(&[
            ("appltag", (!application.is_empty()).then_some(Value::String(application))),
            ("channel", channel.as_deref().map(Value::String)),
            (extension::SENDER, self.settings.sender.as_deref().map(Value::String)),
            ("pid", process_id.map(Value::Uint)),
            ("commands-only", commands_only.then_some(Value::Boolean(true))),
            (extension::ADMIN, self.settings.accepts_standby.then_some(Value::Boolean(true))),
        ]);
        let open = Open {
            properties: Reader::new(&properties).read().ok(),
            container_id: &self.settings.container_id,
            hostname: self.settings.hostname.as_deref(),
            max_frame_size: self.settings.frame_bytes_max,
            channel_max: 0,
            // The standard asks for half of the real time-out.
            idle_time_out_ms: self.settings.idle_time_out_ms.div_ceil(2),
            ..Open::default()
        };
        let begin = Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() };
        frame::write(&mut self.output, Layer::Amqp, 0, &open);
        frame::write(&mut self.output, Layer::Amqp, 0, &begin);
    }

    pub(super) fn write(&mut self, performative: &impl Encode) {
        if self.phase == Phase::Open {
            self.write_settled_range();
            let start = frame::write(&mut self.output, Layer::Amqp, 0, performative);
            self.admit(start, false);
        }
    }

    /// Takes the frame at `start` back out of the output if it must wait for the window.
    fn admit(&mut self, start: usize, is_transfer: bool) {
        if !self.held.is_empty() || (is_transfer && self.peer_window == 0) {
            self.held.push_back(Held { is_transfer, bytes: self.output.split_off(start) });
        } else if is_transfer {
            self.peer_window -= 1;
        }
    }

    pub(super) fn move_window(&mut self, flow: &Flow<'_>) {
        let unsent = self.held.iter().filter(|held| held.is_transfer).count() as u32;
        self.peer_window = flow.window_left(self.next_outgoing_id.wrapping_sub(unsent));
        while let Some(held) =
            self.held.pop_front_if(|held| !held.is_transfer || self.peer_window > 0)
        {
            self.peer_window -= u32::from(held.is_transfer);
            self.output.extend_from_slice(&held.bytes);
        }
    }
}

impl Settlement {
    fn outcome(self) -> Outcome<'static> {
        match self {
            Self::Accept => Outcome::Accepted(Accepted {}),
            Self::Reject => Outcome::Rejected(Rejected::default()),
            Self::Release => Outcome::Released(Released {}),
            Self::BackOut | Self::Decline => Outcome::Modified(Modified {
                delivery_failed: true,
                undeliverable_here: self == Self::Decline,
                message_annotations: None,
            }),
        }
    }
}

impl TransactionId {
    fn state<'a>(&'a self, outcome: Option<Outcome<'a>>) -> DeliveryState<'a> {
        DeliveryState::Transactional(TransactionalState { txn_id: &self.0, outcome })
    }
}
