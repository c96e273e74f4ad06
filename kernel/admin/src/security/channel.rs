//! DEFINE, ALTER and DELETE CHANNEL.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::channels;
use highbar_broker::registry::SenderState;
use highbar_broker::security::Security;
use highbar_broker::security::rules::{Change, Channel, ChannelKind, Secret, Sending};
use highbar_broker::system::System;

use super::{Attribute, Mode, Plan, absent, one};
use crate::objects::{not_found, warning};
use crate::reply::{Reply, id, yes_or_no};

const MOST: u32 = 999_999_999;

/// A keyword, its least and its most, and where it is kept.
pub type SenderNumber = (&'static str, u32, u32, fn(&mut Sending) -> &mut u32);

pub const SENDER_NUMBERS: [SenderNumber; 9] = [
    ("BATCHSZ", 1, 9999, |it| &mut it.batch_messages),
    ("DISCINT", 0, 999_999, |it| &mut it.disconnect_s),
    ("HBINT", 0, 999_999, |it| &mut it.heartbeat_s),
    ("LONGRTY", 0, MOST, |it| &mut it.long_retries),
    ("LONGTMR", 0, MOST, |it| &mut it.long_wait_s),
    ("MRRTY", 0, MOST, |it| &mut it.message_retries),
    ("MRTMR", 0, MOST, |it| &mut it.message_wait_ms),
    ("SHORTRTY", 0, MOST, |it| &mut it.short_retries),
    ("SHORTTMR", 0, MOST, |it| &mut it.short_wait_s),
];

#[derive(Debug, PartialEq)]
pub struct ChannelEdit {
    pub name: String,
    pub kind: ChannelKind,
    pub mode: Mode,
    pub like: Option<String>,
    pub settings: Vec<ChannelSetting>,
    pub without_effect: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum ChannelSetting {
    Description(String),
    AgentUser(String),
    InstancesMax(u32),
    InstancesPerClientMax(u32),
    Cipher(String),
    NeedsCertificate(bool),
    Subject(String),
    UsesDeadLetterQueue(bool),
    MessageBytesMax(u32),
    GivesUpOnQueue(bool),
    ConnectionName(String),
    TransmissionQueue(String),
    User(String),
    Password(Secret),
    /// With its index in [`SENDER_NUMBERS`].
    Number(usize, u32),
}

pub fn set(security: &Security, edit: ChannelEdit) -> Plan {
    let rules = security.rules();
    let ChannelEdit { name, kind, mode, like, settings, without_effect } = edit;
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
    // A dump gives SSLCAUTH(REQUIRED) with a blank SSLCIPH, and means nothing by it.
    let asks_for_certificate = settings.contains(&ChannelSetting::NeedsCertificate(true))
        && !settings.iter().any(|it| matches!(it, ChannelSetting::Cipher(_)));
    if asks_for_certificate && channel.cipher.is_empty() {
        return Err(Reply::failed(id::REFUSED, "SSLCAUTH(REQUIRED) needs SSLCIPH."));
    }
    let sets_password = settings.iter().any(|it| matches!(it, ChannelSetting::Password(_)));
    for setting in settings {
        match setting {
            ChannelSetting::Description(text) => channel.description = text,
            ChannelSetting::AgentUser(user) => channel.agent_user = user,
            ChannelSetting::InstancesMax(most) => channel.instances_max = most,
            ChannelSetting::InstancesPerClientMax(most) => channel.instances_per_client_max = most,
            ChannelSetting::Cipher(cipher) => channel.cipher = cipher,
            ChannelSetting::NeedsCertificate(needs) => channel.needs_certificate = needs,
            ChannelSetting::Subject(pattern) => channel.subject = pattern,
            ChannelSetting::UsesDeadLetterQueue(uses) => channel.spares_dead_letter_queue = !uses,
            ChannelSetting::MessageBytesMax(most) => channel.message_bytes_max = most,
            ChannelSetting::GivesUpOnQueue(gives_up) => {
                channel.sending.gives_up_on_queue = gives_up
            }
            ChannelSetting::ConnectionName(list) => channel.sending.conname = list,
            ChannelSetting::TransmissionQueue(queue) => channel.sending.xmitq = queue,
            ChannelSetting::User(user) => channel.sending.user = user,
            ChannelSetting::Password(Secret(password)) => security
                .set_password(&mut channel.sending, &password)
                .map_err(|cause| Reply::failed(id::REFUSED, cause))?,
            ChannelSetting::Number(index, number) => {
                *SENDER_NUMBERS[index].3(&mut channel.sending) = number;
            }
        }
    }
    if sets_password && channel.sending.has_password() && channel.sending.user.is_empty() {
        return Err(Reply::failed(id::REFUSED, "A PASSWORD needs a USERID."));
    }
    // It is no attribute, so neither REPLACE nor LIKE has a say.
    channel.switch = rules.channels.get(&name).map(|it| it.switch).unwrap_or_default();
    let is_unaddressed = channel.sending.conname.is_empty() || channel.sending.xmitq.is_empty();
    if kind == ChannelKind::Sender && name != kind.defaults() && is_unaddressed {
        return Err(Reply::failed(id::REFUSED, "A sender needs a CONNAME and an XMITQ."));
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
        Some(channel) if channel.kind.defaults() == name => Err(Reply::failed(
            id::REFUSED,
            format_args!("{name} holds the defaults. It can only be altered."),
        )),
        Some(_) => {
            let reply = Reply::done(id!("AMQ8015I"), format_args!("Channel deleted: {name}"));
            Ok(([Change::Channel(name, None)].into(), reply))
        }
    }
}

/// Never the password.
pub fn attributes((name, channel): (&String, &Channel)) -> Vec<Attribute> {
    let mut own = Vec::from([
        one("DESCR", &channel.description),
        one("MAXMSGL", channel.message_bytes_max),
        one("SSLCIPH", &channel.cipher),
        one("SSLPEER", &channel.subject),
    ]);
    if channel.kind == ChannelKind::Sender {
        let mut sending = channel.sending.clone();
        own.extend(SENDER_NUMBERS.map(|(keyword, _, _, field)| one(keyword, field(&mut sending))));
        own.push(one("DESTERR", if sending.gives_up_on_queue { "DEADQ" } else { "PAUSE" }));
        let Sending { conname, user, xmitq, .. } = sending;
        own.extend([one("CONNAME", conname), one("USERID", user), one("XMITQ", xmitq)]);
    } else {
        own.extend([
            one("MAXINST", channel.instances_max),
            one("MAXINSTC", channel.instances_per_client_max),
            one("MCAUSER", &channel.agent_user),
            one("SSLCAUTH", if channel.needs_certificate { "REQUIRED" } else { "OPTIONAL" }),
        ]);
    }
    if channel.kind.joins_queue_managers() {
        own.push(one("USEDLQ", yes_or_no(!channel.spares_dead_letter_queue)));
    }
    own.sort();
    [one("CHANNEL", name), one("CHLTYPE", channel.kind.keyword())].into_iter().chain(own).collect()
}
