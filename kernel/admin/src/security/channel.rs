//! DEFINE, ALTER and DELETE CHANNEL.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::channels;
use highbar_broker::registry::SenderState;
use highbar_broker::security::Security;
use highbar_broker::security::rules::{
    Change, Channel, ChannelKind, INSTANCES_MAX, MESSAGE_BYTES_MAX, Secret,
};
use highbar_broker::system::System;

use self::Place::{Flag, Number, Text};
use super::{Attribute, Mode, Plan, absent, one};
use crate::objects::{holds_defaults, not_found, warning};
use crate::reply::{Reply, id};

const MOST: u32 = 999_999_999;

/// Where a channel keeps an attribute.
pub enum Place {
    Text(fn(&mut Channel) -> &mut String),
    /// With its least and its most.
    Number(u32, u32, fn(&mut Channel) -> &mut u32),
    /// With the words for false and for true.
    Flag([&'static str; 2], fn(&mut Channel) -> &mut bool),
}

/// A keyword, whether a kind of channel has it, and its place.
pub type ChannelAttribute = (&'static str, fn(ChannelKind) -> bool, Place);

const ANY: fn(ChannelKind) -> bool = |_| true;
const SENDER: fn(ChannelKind) -> bool = |kind| kind == ChannelKind::Sender;
const LISTENER: fn(ChannelKind) -> bool = |kind| kind != ChannelKind::Sender;

/// Commands, displays and dumps all read it. PASSWORD is not here, as it is never shown.
#[rustfmt::skip]
pub static CHANNEL_ATTRIBUTES: &[ChannelAttribute] = &[
    ("BATCHSZ",  SENDER,   Number(1, 9999, |it| &mut it.sending.batch_messages)),
    ("CONNAME",  SENDER,   Text(|it| &mut it.sending.conname)),
    ("DESCR",    ANY,      Text(|it| &mut it.description)),
    ("DESTERR",  SENDER,   Flag(["PAUSE", "DEADQ"], |it| &mut it.sending.gives_up_on_queue)),
    ("DISCINT",  SENDER,   Number(0, 999_999, |it| &mut it.sending.disconnect_s)),
    ("HBINT",    SENDER,   Number(0, 999_999, |it| &mut it.sending.heartbeat_s)),
    ("LONGRTY",  SENDER,   Number(0, MOST, |it| &mut it.sending.long_retries)),
    ("LONGTMR",  SENDER,   Number(0, MOST, |it| &mut it.sending.long_wait_s)),
    ("MAXINST",  LISTENER, Number(0, INSTANCES_MAX, |it| &mut it.instances_max)),
    ("MAXINSTC", LISTENER, Number(0, INSTANCES_MAX, |it| &mut it.instances_per_client_max)),
    ("MAXMSGL",  ANY,      Number(0, MESSAGE_BYTES_MAX, |it| &mut it.message_bytes_max)),
    ("MCAUSER",  LISTENER, Text(|it| &mut it.agent_user)),
    ("MRRTY",    SENDER,   Number(0, MOST, |it| &mut it.sending.message_retries)),
    ("MRTMR",    SENDER,   Number(0, MOST, |it| &mut it.sending.message_wait_ms)),
    ("SHORTRTY", SENDER,   Number(0, MOST, |it| &mut it.sending.short_retries)),
    ("SHORTTMR", SENDER,   Number(0, MOST, |it| &mut it.sending.short_wait_s)),
    ("SSLCAUTH", LISTENER, Flag(["OPTIONAL", "REQUIRED"], |it| &mut it.needs_certificate)),
    ("SSLCIPH",  ANY,      Text(|it| &mut it.cipher)),
    ("SSLPEER",  ANY,      Text(|it| &mut it.subject)),
    ("USEDLQ",   ChannelKind::joins_queue_managers, Flag(["YES", "NO"], |it| &mut it.spares_dead_letter_queue)),
    ("USERID",   SENDER,   Text(|it| &mut it.sending.user)),
    ("XMITQ",    SENDER,   Text(|it| &mut it.sending.xmitq)),
];

#[derive(Debug, PartialEq)]
pub struct ChannelEdit {
    pub name: String,
    pub mode: Mode,
    pub like: Option<String>,
    /// Those that the command has. Their values are in `given`.
    pub keywords: Vec<&'static str>,
    pub given: Box<Channel>,
    pub password: Option<Secret>,
    pub without_effect: Vec<String>,
}

impl ChannelEdit {
    pub fn asks_for_certificate(&self) -> bool {
        self.keywords.contains(&"SSLCAUTH") && self.given.needs_certificate
    }
}

pub fn set(security: &Security, edit: ChannelEdit) -> Plan {
    // A dump gives SSLCAUTH(REQUIRED) with a blank SSLCIPH, and means nothing by it.
    let asks_for_certificate = edit.asks_for_certificate() && !edit.keywords.contains(&"SSLCIPH");
    let ChannelEdit { name, mode, like, keywords, mut given, password, without_effect } = edit;
    let (rules, kind) = (security.rules(), given.kind);
    let find = |name: &str| match rules.channel(name) {
        Some(other) if other.kind != kind => Err(Reply::failed(
            id::WRONG_TYPE,
            format_args!("{name} has CHLTYPE({}), not {}.", other.kind.keyword(), kind.keyword()),
        )),
        found => Ok(found),
    };
    let like = like.as_deref().unwrap_or(kind.defaults());
    let mut channel = match mode.start("Channel", &name, find(&name)?)? {
        Some(existing) => existing,
        None => find(like)?.ok_or_else(|| not_found(like))?,
    };
    if asks_for_certificate && channel.cipher.is_empty() {
        return Err(Reply::refusal("SSLCAUTH(REQUIRED) needs SSLCIPH."));
    }
    for (.., place) in CHANNEL_ATTRIBUTES.iter().filter(|it| keywords.contains(&it.0)) {
        match place {
            Text(of) => of(&mut channel).clone_from(of(&mut given)),
            Number(.., of) => *of(&mut channel) = *of(&mut given),
            Flag(_, of) => *of(&mut channel) = *of(&mut given),
        }
    }
    if let Some(Secret(password)) = password {
        let sealed = security.set_password(&mut channel.sending, &password);
        sealed.map_err(Reply::refusal)?;
        if channel.sending.has_password() && channel.sending.user.is_empty() {
            return Err(Reply::refusal("A PASSWORD needs a USERID."));
        }
    }
    // It is no attribute, so neither REPLACE nor LIKE has a say.
    channel.switch = rules.channels.get(&name).map(|it| it.switch).unwrap_or_default();
    let is_unaddressed = channel.sending.conname.is_empty() || channel.sending.xmitq.is_empty();
    if kind == ChannelKind::Sender && name != kind.defaults() && is_unaddressed {
        return Err(Reply::refusal("A sender needs a CONNAME and an XMITQ."));
    }
    let id = if mode == Mode::Alter { id!("AMQ8016I") } else { id!("AMQ8014I") };
    let mut reply = Reply::done(id, format_args!("Channel {}: {name}", mode.deed()));
    reply.messages.extend(warning(&without_effect));
    Ok(([Change::Channel(name, Some(channel))].into(), reply))
}

pub fn delete(system: &System, name: String, may_be_missing: bool) -> Plan {
    let state = channels::status(system, &name).map(|status| status.state);
    if let Some(state) =
        state.filter(|it| ![SenderState::Inactive, SenderState::Stopped].contains(it))
    {
        let text = format_args!("{name} is {}. STOP it first.", state.keyword());
        return Err(Reply::failed(id::IN_USE, text));
    }
    match system.security.rules().channel(&name) {
        None => absent(&name, may_be_missing),
        Some(channel) if channel.kind.defaults() == name => Err(holds_defaults(&name)),
        Some(_) => {
            let reply = Reply::done(id!("AMQ8015I"), format_args!("Channel deleted: {name}"));
            Ok(([Change::Channel(name, None)].into(), reply))
        }
    }
}

pub fn attributes((name, channel): (&String, &Channel)) -> Vec<Attribute> {
    let (kind, mut copy) = (channel.kind, channel.clone());
    let own = CHANNEL_ATTRIBUTES.iter().filter(|(_, has, _)| has(kind));
    let own = own.map(|(keyword, _, place)| match place {
        Text(of) => one(keyword, of(&mut copy)),
        Number(.., of) => one(keyword, of(&mut copy)),
        Flag(words, of) => one(keyword, words[usize::from(*of(&mut copy))]),
    });
    [one("CHANNEL", name), one("CHLTYPE", kind.keyword())].into_iter().chain(own).collect()
}
