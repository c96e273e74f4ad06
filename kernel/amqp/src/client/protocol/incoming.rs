//! What the client hears.

use alloc::string::String;
use alloc::vec::Vec;

use crate::frame::{self, FRAME_BYTES_LEAST_MAX, Frame, Layer};
use crate::{
    Attach, DecodeError, DeliveryState, Detach, Disposition, End, Flow, Map, Performative, Role,
    Sasl, SaslInit, SaslOutcome, Symbol, TargetKind, Transfer, Value, condition, extension,
};

use super::{
    Delivery, DeliveryId, Event, Link, LinkId, Outcome, Phase, Protocol, SignIn, TransactionId,
};
use crate::client::{Error, Refusal};
use crate::extension::find as property;

const FAILOVER_SERVERS_MAX: usize = 8;
/// The standard's limit.
const TRANSACTION_ID_BYTES_MAX: usize = 32;
const CAPABILITIES_MAX: usize = 64;
/// The first byte of a TLS server's complaint.
const TLS_ALERT: u8 = 21;

fn broken(cause: &str) -> Error {
    Error::Protocol(cause.into())
}

impl Protocol {
    /// Takes any number of bytes from the peer. Events from before an error are still valid.
    pub fn receive(&mut self, bytes: &[u8], now_ms: u64) -> Result<(), Error> {
        self.last_received_ms = now_ms;
        let mut input = core::mem::take(&mut self.input);
        input.extend_from_slice(bytes);
        let mut used = 0;
        while let Some(bytes) =
            self.step(&input[used..]).inspect_err(|_| self.phase = Phase::Closed)?
        {
            used += bytes;
        }
        input.drain(..used);
        self.input = input;
        Ok(())
    }

    /// Acts on one protocol header or frame and returns its length, if all of it is there.
    fn step(&mut self, input: &[u8]) -> Result<Option<usize>, Error> {
        let Some(head) = input.first_chunk() else { return Ok(None) };
        self.phase = match (self.phase, *head) {
            (Phase::Closed, _) => return Ok(Some(input.len())),
            (Phase::SaslProtocol, frame::SASL_PROTOCOL) => Phase::Sasl,
            (Phase::AmqpProtocol, frame::AMQP_PROTOCOL) => Phase::Opening,
            (Phase::SaslProtocol | Phase::AmqpProtocol, [TLS_ALERT, 3, ..]) => {
                return Err(Error::Tls("the server asks for it, so the URL must be amqps".into()));
            }
            (Phase::SaslProtocol | Phase::AmqpProtocol, _) => {
                return Err(broken(&format!("it began with \"{}\"", head.escape_ascii())));
            }
            _ => return self.frame(input),
        };
        Ok(Some(head.len()))
    }

    fn frame(&mut self, input: &[u8]) -> Result<Option<usize>, Error> {
        let frame = Frame::parse(input, self.settings.frame_bytes_max);
        let Some(frame) = frame.map_err(DecodeError::from)? else { return Ok(None) };
        match (frame.layer, self.phase == Phase::Sasl) {
            _ if frame.body.is_empty() => {}
            (Layer::Sasl, true) => self.on_sasl(frame.decode()?.0)?,
            (Layer::Amqp, false) => {
                let (performative, payload) = frame.decode()?;
                self.on_performative(performative, payload)?;
            }
            _ => return Err(broken("a frame is of the wrong layer")),
        }
        Ok(Some(frame.bytes))
    }

    fn on_sasl(&mut self, sasl: Sasl<'_>) -> Result<(), Error> {
        let (mechanism, response) = match &self.settings.sign_in {
            SignIn::Plain { user, password } if user.contains('\0') || password.contains('\0') => {
                return Err(Error::Authentication("the user or password holds a NUL".into()));
            }
            SignIn::Plain { user, password } => ("PLAIN", format!("\0{user}\0{password}")),
            SignIn::External => ("EXTERNAL", String::new()),
            SignIn::WithoutPassword if matches!(&sasl, Sasl::Mechanisms(it) if it.mechanisms.contains("EXTERNAL")) => {
                ("EXTERNAL", String::new())
            }
            _ => ("ANONYMOUS", String::new()),
        };
        let cause = match sasl {
            Sasl::Mechanisms(offer) if offer.mechanisms.contains(mechanism) => {
                let init = SaslInit {
                    mechanism: Symbol(mechanism),
                    initial_response: Some(response.as_bytes()),
                    hostname: self.settings.hostname.as_deref(),
                };
                frame::write(&mut self.output, Layer::Sasl, 0, &init);
                return Ok(());
            }
            Sasl::Outcome(SaslOutcome { code: SaslOutcome::OK, .. }) => {
                self.open();
                return Ok(());
            }
            Sasl::Mechanisms(_) if mechanism == "PLAIN" => {
                "the server does not offer SASL PLAIN, so no password was sent; from another \
                 machine it may need TLS (amqps://, or a sender's SSLCIPH)"
                    .into()
            }
            Sasl::Mechanisms(_) => format!("the server does not offer SASL {mechanism}"),
            Sasl::Outcome(SaslOutcome { code: SaslOutcome::AUTHENTICATION_FAILED, .. }) => {
                "the server refused the credentials".into()
            }
            Sasl::Outcome(SaslOutcome { code: SaslOutcome::TRY_LATER, .. }) => {
                let description = "the server refused the credentials for now, as a standby does \
                                   if they are wrong or have not reached it";
                let refusal = Refusal::new(condition::CONNECTION_FORCED, None, description);
                return Err(Error::Closed(Some(refusal)));
            }
            Sasl::Outcome(outcome) => format!("the server gave SASL code {}", outcome.code),
            _ => return Err(broken("a SASL frame is out of place")),
        };
        Err(Error::Authentication(cause))
    }

    fn on_performative(
        &mut self,
        performative: Performative<'_>,
        payload: &[u8],
    ) -> Result<(), Error> {
        match (performative, self.phase == Phase::Opening) {
            (Performative::Open(open), true) => {
                self.peer_frame_bytes_max = open.max_frame_size.max(FRAME_BYTES_LEAST_MAX);
                self.peer.container_id = open.container_id.into();
                if let Some(Value::String(product)) = property(open.properties, "product") {
                    self.peer.product = product.into();
                }
                self.peer.capabilities =
                    open.offered_capabilities.take(CAPABILITIES_MAX).map(Into::into).collect();
                self.peer_idle_time_out_ms = open.idle_time_out_ms;
                self.peer.is_standby = extension::is_set(open.properties, extension::STANDBY);
                self.peer.failover_servers = failover_servers(open.properties);
            }
            (Performative::Begin(begin), true) => {
                self.next_incoming_id = begin.next_outgoing_id;
                self.peer_window = begin.incoming_window;
                self.phase = Phase::Open;
                self.events.push_back(Event::Opened);
            }
            (Performative::Close(close), _) => {
                self.held.clear();
                self.close();
                self.phase = Phase::Closed;
                // What we had sent by then may give it a second complaint, which explains nothing.
                let first = self.session_refusal.clone().filter(|it| *it != Refusal::default());
                let refusal = first.or(close.error.map(Into::into)).or(self.session_refusal.take());
                self.events.push_back(Event::Closed(refusal));
            }
            (Performative::End(end), false) => {
                self.session_refusal = Some(end.error.map(Into::into).unwrap_or_default());
                self.held.clear();
                self.write(&End::default());
                self.close();
            }
            (Performative::Attach(attach), false) => self.on_attach(&attach)?,
            (Performative::Flow(flow), false) => self.on_flow(&flow)?,
            (Performative::Transfer(transfer), false) => self.on_transfer(&transfer, payload)?,
            (Performative::Disposition(disposition), false) => self.on_disposition(&disposition)?,
            (Performative::Detach(detach), false) => self.on_detach(&detach)?,
            _ => return Err(broken("a frame is out of place")),
        }
        Ok(())
    }

    fn link_of(&mut self, peer_handle: u32) -> Result<(LinkId, &mut Link), Error> {
        let id = self.peer_handles.get(&peer_handle);
        let link = id.and_then(|id| Some((*id, self.links.get_mut(id)?)));
        link.ok_or_else(|| broken("a frame names a link that is not attached"))
    }

    fn on_attach(&mut self, attach: &Attach<'_>) -> Result<(), Error> {
        let id = attach.name.parse().ok().map(LinkId).filter(|id| self.links.contains_key(id));
        let id = id.ok_or_else(|| broken("it attached a link that nobody asked for"))?;
        self.peer_handles.insert(attach.handle, id);
        let (_, link) = self.link_of(attach.handle)?;
        link.message_bytes_max = attach.max_message_size;
        if let Some(Value::Binary(position)) = property(attach.properties, extension::POSITION) {
            link.position = position.into();
        }
        if let Some(Value::Ulong(id)) = property(attach.properties, extension::QUEUE_MANAGER_ID) {
            link.queue_manager_id = Some(id);
        }
        if !link.is_sender {
            link.delivery_count = attach.initial_delivery_count.unwrap_or(0);
            link.address = attach.source.and_then(|source| source.address).map(Into::into);
        } else if let Some(TargetKind::Node(target)) = attach.target {
            link.address = target.address.map(Into::into);
        }
        // Without its terminus, this is a refusal, and a detach with the reason follows.
        if if link.is_sender { attach.target.is_some() } else { attach.source.is_some() } {
            self.events.push_back(Event::Attached(id));
        }
        Ok(())
    }

    fn on_flow(&mut self, flow: &Flow<'_>) -> Result<(), Error> {
        self.move_window(flow);
        let (mut must_answer, mut answer_for) = (flow.echo, None);
        if let Some(handle) = flow.handle {
            let (id, link) = self.link_of(handle)?;
            if link.is_sender {
                link.credit = flow.credit_left(link.delivery_count).unwrap_or(link.credit);
                link.draining = flow.drain;
                if flow.drain {
                    link.delivery_count = link.delivery_count.wrapping_add(link.credit);
                    (link.credit, must_answer) = (0, true);
                }
            } else if let Some(count) = flow.delivery_count {
                link.credit = link.credit.saturating_sub(count.wrapping_sub(link.delivery_count));
                link.delivery_count = count;
                if let Some(Value::String(cause)) =
                    extension::find(flow.properties, extension::REFUSED)
                {
                    let refusal = Refusal::told(condition::NOT_ALLOWED, cause, flow.properties);
                    (link.refused, link.draining) = (Some(refusal), true);
                }
                self.notice_drained(id);
            }
            answer_for = Some(id);
        }
        if must_answer {
            self.write_flow(answer_for, None);
        }
        Ok(())
    }

    fn notice_drained(&mut self, id: LinkId) {
        let is_drained =
            |link: &&mut Link| link.draining && link.credit == 0 && link.partial.is_none();
        if let Some(link) = self.links.get_mut(&id).filter(is_drained) {
            link.draining = false;
            self.events.push_back(Event::Drained(id));
        }
    }

    fn on_transfer(&mut self, transfer: &Transfer<'_>, payload: &[u8]) -> Result<(), Error> {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        let message_bytes_max = self.settings.message_bytes_max;
        let (id, link) = self.link_of(transfer.handle)?;
        let mut delivery = match (link.partial.take(), transfer.delivery_id) {
            _ if link.is_sender => return Err(broken("it sent a message to a sender")),
            (Some(delivery), _) => delivery,
            (None, Some(delivery_id)) => {
                link.credit = link.credit.saturating_sub(1);
                link.delivery_count = link.delivery_count.wrapping_add(1);
                Delivery { id: DeliveryId(delivery_id), message: Vec::new() }
            }
            (None, None) => return Err(broken("a message begins without a delivery-id")),
        };
        if (delivery.message.len() + payload.len()) as u64 > message_bytes_max {
            return Err(broken("a message is longer than the link's max-message-size"));
        }
        delivery.message.extend_from_slice(payload);
        match (transfer.aborted, transfer.more) {
            // The application never sees it, so would wait with no credit, or think the queue empty.
            (true, _) => {
                let (credit, drain) = (link.credit.saturating_add(1), link.draining);
                self.grant(id, credit, drain);
            }
            (false, true) => link.partial = Some(delivery),
            (false, false) => self.events.push_back(Event::Message { link: id, delivery }),
        }
        self.notice_drained(id);
        Ok(())
    }

    fn on_disposition(&mut self, disposition: &Disposition<'_>) -> Result<(), Error> {
        let outcome = match (disposition.state, disposition.state.and_then(DeliveryState::outcome))
        {
            _ if disposition.role == Role::Sender => {
                for ids in disposition.ranges().filter(|_| disposition.settled) {
                    self.proposed.retain(|id| !ids.contains(id));
                }
                return Ok(());
            }
            (Some(DeliveryState::Declared(declared)), _) => {
                if declared.txn_id.len() > TRANSACTION_ID_BYTES_MAX {
                    return Err(broken("a transaction ID is longer than 32 bytes"));
                }
                Outcome::Declared(TransactionId(declared.txn_id.into()))
            }
            (_, Some(crate::Outcome::Accepted(_))) => Outcome::Accepted,
            (_, Some(crate::Outcome::Rejected(rejected))) => {
                Outcome::Rejected(rejected.error.map(Into::into).unwrap_or_default())
            }
            (_, None) if !disposition.settled => return Ok(()),
            _ => Outcome::NotTaken,
        };
        for ids in disposition.ranges() {
            for (id, link) in self.unsettled.extract_if(ids, |_, _| true) {
                let (delivery, outcome) = (DeliveryId(id), outcome.clone());
                self.events.push_back(Event::Outcome { link, delivery, outcome });
            }
        }
        if !disposition.settled {
            let Disposition { first, last, .. } = *disposition;
            self.write(&Disposition { first, last, settled: true, ..Disposition::default() });
        }
        Ok(())
    }

    fn on_detach(&mut self, detach: &Detach<'_>) -> Result<(), Error> {
        let (link, _) = self.link_of(detach.handle)?;
        self.detach(link);
        self.peer_handles.remove(&detach.handle);
        self.free_handles.extend(self.links.remove(&link).map(|link| link.handle));
        self.unsettled.retain(|_, owner| *owner != link);
        self.events.push_back(Event::Detached { link, refusal: detach.error.map(Into::into) });
        Ok(())
    }
}

/// An entry that makes no sense is passed over.
fn failover_servers(properties: Option<Map<'_>>) -> Vec<(String, u16)> {
    let Some(Value::List(servers)) = property(properties, extension::FAILOVER_SERVERS) else {
        return Vec::new();
    };
    let read = |server| {
        let Value::Map(server) = server else { return None };
        let Value::String(host) = property(Some(server), extension::NETWORK_HOST)? else {
            return None;
        };
        Some((host.into(), property(Some(server), extension::PORT)?.integer()?.try_into().ok()?))
    };
    servers.flatten().take(FAILOVER_SERVERS_MAX).filter_map(read).collect()
}
