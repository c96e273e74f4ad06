//! At `open`: finds the channel that a client names, and asks whether it may come in.

use alloc::rc::Rc;

use highbar_amqp::{Open, Value, condition, extension};
use highbar_broker::registry::Origin;
use highbar_broker::security::rules::ChannelKind;
use highbar_broker::security::{Authority, DEFAULT_CHANNEL, Denial, ObjectType, subject};

use super::context::Context;
use super::refusal::{Quoted, Refusal};

const CHANNEL_PROPERTY: &str = "channel";
/// For clients that can set a virtual host but no property.
const CHANNEL_HOST_PREFIX: &str = "channel:";

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::new(condition::UNAUTHORIZED_ACCESS, denial)
    }
}

impl Context {
    /// A sender that has no receiver of its name comes in as any client does.
    fn receiver_for<'a>(&self, open: &Open<'a>) -> Option<&'a str> {
        let Value::String(name) = extension::find(open.properties, extension::SENDER)? else {
            return None;
        };
        let rules = self.system.security.rules();
        rules.channels.get(name).filter(|it| it.kind == ChannelKind::Receiver).and(Some(name))
    }

    pub fn admit(&mut self, open: &Open<'_>) -> Result<(), Refusal> {
        let channel = self.receiver_for(open).map_or_else(|| channel_of(open), Ok)?;
        let applicant = &self.applicant;
        let caller = self.system.security.admit(applicant, channel).ok_or_else(|| {
            let cause = "2540 MQRC_UNKNOWN_CHANNEL_NAME: no channel has that name";
            Refusal::new(condition::NOT_FOUND, cause).and(Quoted(channel))
        })??;
        let held = self.system.security.authority(&caller, ObjectType::QueueManager, "");
        self.origin = Origin {
            user: caller.user.clone(),
            channel: caller.channel.clone(),
            address: caller.address,
            cipher: applicant
                .tls
                .as_ref()
                .map(|tls| tls.cipher.as_str().into())
                .unwrap_or_default(),
            peer_name: applicant.subject().map(subject::spelt).unwrap_or_default().into(),
            is_operator: held.contains(Authority::DSP),
        };
        if let Some(channel) = self.system.security.rules().channels.get(channel) {
            self.message_bytes_max = channel.message_bytes_max;
        }
        self.caller = Rc::new(caller);
        Ok(())
    }
}

pub fn channel_of<'a>(open: &Open<'a>) -> Result<&'a str, Refusal> {
    let is_channel =
        |key| matches!(key, Value::Symbol(CHANNEL_PROPERTY) | Value::String(CHANNEL_PROPERTY));
    match open.properties.into_iter().flatten().flatten().find(|(key, _)| is_channel(*key)) {
        Some((_, Value::String(name) | Value::Symbol(name))) => Ok(name),
        Some(_) => Err(Refusal::new(condition::INVALID_FIELD, "the channel property must be text")),
        None => {
            let named = open.hostname.and_then(|host| host.strip_prefix(CHANNEL_HOST_PREFIX));
            Ok(named.unwrap_or(DEFAULT_CHANNEL))
        }
    }
}
