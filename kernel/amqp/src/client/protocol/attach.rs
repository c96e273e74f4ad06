//! Asks for links.

use alloc::string::ToString;
use alloc::vec::Vec;

use crate::extension::map;
use crate::{
    Attach, Compound, Coordinator, DESCRIBED, Encode, Reader, Role, SELECTOR_FILTER,
    SenderSettleMode, Source, Symbol, Symbols, Target, TargetKind, Value, extension,
};

use super::{Link, LinkId, Phase, Protocol};
use crate::client::{Access, Error, Opening};

/// What an attach may need of its frame beside an address.
const ATTACH_BYTES: usize = 256;
/// Half of Highbar's frame, so that the server can name its own, lower limit.
const SELECTOR_BYTES_MAX: usize = 32 << 10;

impl Protocol {
    pub fn attach_sender(&mut self, address: &str) -> Result<LinkId, Error> {
        self.attach_node(&Opening::new(address, Access::Put), false)
    }

    pub fn attach_receiver(&mut self, address: &str) -> Result<LinkId, Error> {
        self.attach_queue(&Opening::new(address, Access::Get))
    }

    /// Any link to a queue. A put that is refused on it does not doom its transaction, so the
    /// caller must look at every outcome before it commits.
    pub fn attach_queue(&mut self, opening: &Opening) -> Result<LinkId, Error> {
        self.attach_node(opening, opening.access == Access::Put)
    }

    /// A sender to a queue of any broker. Without the capability, some would make a topic.
    pub fn attach_forwarder(&mut self, address: &str) -> Result<LinkId, Error> {
        let (address, capabilities) = (Some(self.checked(address)?), Symbols::One("queue"));
        let target = TargetKind::Node(Target { address, capabilities, ..Target::default() });
        self.attach(Role::Sender, Source::default(), target, &[])
    }

    /// The one link from a sender channel to a Highbar.
    pub fn attach_channel(&mut self, introduction: &[u8]) -> Result<LinkId, Error> {
        let properties = map(&[(extension::INTRODUCTION, Some(Value::Binary(introduction)))]);
        let target = TargetKind::Node(Target::default());
        self.attach(Role::Sender, Source::default(), target, &properties)
    }

    /// The link on which transactions are declared and discharged.
    pub fn attach_coordinator(&mut self) -> Result<LinkId, Error> {
        let coordinator = Coordinator { capabilities: Symbols::One("amqp:local-transactions") };
        self.attach(Role::Sender, Source::default(), TargetKind::Coordinator(coordinator), &[])
    }

    fn attach_node(&mut self, opening: &Opening, checks_outcomes: bool) -> Result<LinkId, Error> {
        let Opening { queue, access, dynamic, selector } = opening;
        let exclusive = match access {
            Access::GetShared => Some(false),
            Access::GetExclusive => Some(true),
            _ => None,
        };
        let dynamic_name =
            dynamic.as_ref().map(|dynamic| self.checked(&dynamic.name)).transpose()?;
        let properties = map(&[
            (extension::EXCLUSIVE, exclusive.map(Value::Boolean)),
            (extension::DYNAMIC_NAME, dynamic_name.map(Value::String)),
            (extension::CHECKS_OUTCOMES, checks_outcomes.then_some(Value::Boolean(true))),
        ]);
        let address = Some(self.checked(queue)?);
        if *access == Access::Put {
            let target = TargetKind::Node(Target { address, ..Target::default() });
            return self.attach(Role::Sender, Source::default(), target, &properties);
        }
        let filters = filter_set(selector)?;
        let source = Source {
            address,
            distribution_mode: (*access == Access::Browse).then_some(Symbol("copy")),
            filter: Reader::new(&filters).read().ok().filter(|_| !selector.is_empty()),
            // Without it, Artemis subscribes to a topic, and makes one if need be.
            capabilities: Symbols::One("queue"),
            ..Source::default()
        };
        self.attach(Role::Receiver, source, TargetKind::Node(Target::default()), &properties)
    }

    fn checked<'a>(&self, address: &'a str) -> Result<&'a str, Error> {
        let fits = address.len() + ATTACH_BYTES <= self.peer_frame_bytes_max as usize;
        fits.then_some(address)
            .ok_or(Error::Usage("the address is too long for the server's frames"))
    }

    fn attach(
        &mut self,
        role: Role,
        source: Source<'_>,
        target: TargetKind<'_>,
        properties: &[u8],
    ) -> Result<LinkId, Error> {
        if self.phase != Phase::Open {
            return Err(Error::Closed(None));
        }
        let (id, is_sender) = (LinkId(self.links_attached), role == Role::Sender);
        self.links_attached += 1;
        let handle = self.free_handles.pop_first().unwrap_or(self.links.len() as u32);
        self.links.insert(id, Link { handle, is_sender, ..Link::default() });
        self.write(&Attach {
            name: &id.0.to_string(),
            handle,
            role,
            snd_settle_mode: SenderSettleMode::Unsettled,
            source: Some(source),
            target: Some(target),
            initial_delivery_count: is_sender.then_some(0),
            max_message_size: if is_sender { 0 } else { self.settings.message_bytes_max },
            properties: Reader::new(properties).read().ok(),
            ..Attach::default()
        });
        Ok(id)
    }
}

/// An encoded map, which is empty if the selector is.
pub(super) fn filter_set(selector: &str) -> Result<Vec<u8>, Error> {
    if selector.len() > SELECTOR_BYTES_MAX {
        return Err(Error::Usage("the selector is longer than 32 KiB"));
    }
    let mut filters = Vec::new();
    let map = Compound::map(&mut filters);
    if !selector.is_empty() {
        Symbol("jms-selector").encode(&mut filters);
        filters.push(DESCRIBED);
        Value::Ulong(SELECTOR_FILTER).encode(&mut filters);
        selector.encode(&mut filters);
    }
    map.end(&mut filters, if selector.is_empty() { 0 } else { 2 });
    Ok(filters)
}
