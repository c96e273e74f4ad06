//! The operands of the CHANNEL commands.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::CIPHERS;
use highbar_broker::security::rules::{Channel, ChannelKind, MESSAGE_BYTES_MAX, Secret};
use highbar_broker::security::subject::SubjectPattern;

use super::{DESCRIPTION, NAME, Refusal, TextRule, Words, not_offered};
use crate::attributes::{NAME_RULE, is_name_or_blank};
use crate::lexer::{Parameter, alternatives};
use crate::query::Pattern;
use crate::reply::View;
use crate::security::{CHANNEL_ATTRIBUTES, ChannelEdit, Place, Request};

pub const NAME_BYTES_MAX: usize = 20;
const CONNAME_BYTES_MAX: usize = 1024;
const SUBJECT_BYTES_MAX: usize = 1024;

const CHANNEL_NAME: TextRule = TextRule("a name of 1 to 20 letters, digits and . / _ %", |text| {
    (1..=NAME_BYTES_MAX).contains(&text.len()) && highbar_store::ctka::is_name(text)
});
pub const SUBJECT: TextRule = TextRule("a distinguished name such as 'CN=app*,O=Acme'", |text| {
    text.len() <= SUBJECT_BYTES_MAX && SubjectPattern::parse(text).is_some()
});

const CONNECTION_NAME: TextRule =
    TextRule("up to 16 addresses, such as 'one.example(5672),10.0.0.2(5673)'", |text| {
        text.len() <= CONNAME_BYTES_MAX
            && highbar_broker::channels::addresses(text, false).is_some()
    });
const CREDENTIAL: TextRule = TextRule("text of at most 256 bytes", |text| text.len() <= 256);

const OTHER_KINDS: [&str; 6] = ["SVR", "RQSTR", "CLNTCONN", "CLUSSDR", "CLUSRCVR", "MQTT"];
/// They tune IBM's own protocol and monitoring, and change nothing about a message.
const WITHOUT_EFFECT: &str = "AMQPKA COMPHDR COMPMSG DISCINT HBINT KAINT MONCHL RCVDATA SCYDATA \
    SENDDATA SHARECNV STATCHL TPROOT";
/// And these, of senders and receivers. A receiver's retries are its sender's.
const WITHOUT_EFFECT_BETWEEN_QUEUE_MANAGERS: &str = "BATCHHB BATCHINT BATCHLIM BATCHSZ MCANAME \
    MCATYPE MCAUSER MODENAME MRDATA MRRTY MRTMR MSGDATA NPMSPEED SEQWRAP SSLCAUTH TPNAME";
/// Each with the values that ask for nothing else than what is done, and what that is.
const FIXED: [(&str, &[&str], &str); 10] = [
    ("CMDSCOPE", &[""], "a command acts on this queue manager"),
    ("CONVERT", &["NO"], "a message's data is sent as it is"),
    ("DEFCDISP", &["PRIVATE"], "there are no queue-sharing groups"),
    ("LOCLADDR", &[""], "the machine chooses the address that a sender dials from"),
    ("PORT", &["5672"], "every channel comes in at the --listen address"),
    ("PROPCTL", &["COMPAT", "ALL"], "a message keeps all its properties"),
    ("QSGDISP", &["QMGR"], "there are no queue-sharing groups"),
    ("TMPMODEL", &["SYSTEM.DEFAULT.MODEL.QUEUE", ""], "a client names any other model itself"),
    ("TMPQPRFX", &["AMQP.*", "AMQ.*", ""], "a temporary queue's name begins with AMQ."),
    ("TRPTYPE", &["TCP"], "channels use TCP"),
];
/// Each with the value that asks for nothing. Any other would promise what is not done.
const SECURITY_RULES: [(&str, &str); 4] = [
    ("CERTLABL MREXIT MSGEXIT RCVEXIT SCYEXIT SENDEXIT", ""),
    ("PUTAUT", "DEF"),
    ("SPLPROT", "PASSTHRU"),
    ("USECLTID", "NO"),
];

pub fn set(mut words: Words, alters: bool) -> Result<Request, Refusal> {
    let kind = kind(&words.required("CHLTYPE")?)?;
    let name = CHANNEL_NAME.read(words.head.one_value()?)?;
    let like = if alters { None } else { words.text("LIKE", CHANNEL_NAME)? };
    let (mut given, mut keywords) = (Box::new(Channel::new(kind)), Vec::new());
    for (keyword, _, place) in CHANNEL_ATTRIBUTES.iter().filter(|(_, has, _)| has(kind)) {
        let read = match place {
            Place::Text(of) => text(&mut words, keyword)?.map(|text| *of(&mut given) = text),
            Place::Number(least, most, of) => {
                words.number(keyword, *least, *most)?.map(|number| *of(&mut given) = number)
            }
            Place::Flag(choices, of) => {
                words.operands.choice(keyword, choices)?.map(|index| *of(&mut given) = index == 1)
            }
        };
        keywords.extend(read.map(|()| *keyword));
    }
    // As in IBM MQ, zero leaves it to the queue manager's.
    if given.message_bytes_max == 0 {
        given.message_bytes_max = MESSAGE_BYTES_MAX;
    }
    let password =
        if kind == ChannelKind::Sender { words.text("PASSWORD", CREDENTIAL)? } else { None };
    let (mode, password) = (words.mode(alters)?, password.map(Secret));
    let unstored = words.operands.parameters.iter().map(|it| unstored(kind, it));
    let without_effect = unstored.collect::<Result<_, _>>()?;
    let edit = ChannelEdit { name, mode, like, keywords, given, password, without_effect };
    Ok(Request::SetChannel(edit))
}

fn text(words: &mut Words, keyword: &str) -> Result<Option<String>, Refusal> {
    let rule = match keyword {
        "CONNAME" => CONNECTION_NAME,
        "DESCR" => DESCRIPTION,
        "MCAUSER" => NAME,
        "SSLCIPH" => return words.operands.take(keyword).map(cipher).transpose(),
        "SSLPEER" => SUBJECT,
        "XMITQ" => TextRule(NAME_RULE, is_name_or_blank),
        _ => CREDENTIAL,
    };
    Ok(words.text(keyword, rule)?)
}

fn kind(parameter: &Parameter) -> Result<ChannelKind, Refusal> {
    let value = parameter.one_value()?;
    if let Ok(index) = value.one_of(&OTHER_KINDS) {
        let what = format!("CHLTYPE({})", OTHER_KINDS[index]);
        return Err(not_offered(what, "a channel is SDR, RCVR, AMQP or SVRCONN"));
    }
    Ok(ChannelKind::ALL[value.one_of(&ChannelKind::ALL.map(ChannelKind::keyword))?])
}

fn cipher(parameter: Parameter) -> Result<String, Refusal> {
    let (value, offered) = (parameter.one_value()?, CIPHERS.map(|(name, _)| name));
    match value.one_of(&offered) {
        Ok(index) => Ok(offered[index].into()),
        Err(_) if value.text.is_empty() => Ok(String::new()),
        Err(_) => Err(Refusal::NotOffered(format!(
            "SSLCIPH is not offered with the name of one cipher: use {}.",
            alternatives(&offered)
        ))),
    }
}

/// Returns the keyword, if it is one of IBM's that can be passed over with a warning.
fn unstored(kind: ChannelKind, parameter: &Parameter) -> Result<String, Refusal> {
    let keyword = parameter.name();
    let is_in = |list: &str| list.split(' ').any(|name| name == keyword);
    let is_among = |words: &[&str]| parameter.values.iter().all(|it| it.one_of(words).is_ok());
    if let Some((_, harmless, instead)) = FIXED.iter().find(|(name, ..)| *name == keyword) {
        let text = format!("{keyword} is not offered with that value: {instead}.");
        return if is_among(harmless) {
            Ok(keyword.into())
        } else {
            Err(Refusal::NotOffered(text))
        };
    }
    let is_known = is_in(WITHOUT_EFFECT)
        || (kind.joins_queue_managers() && is_in(WITHOUT_EFFECT_BETWEEN_QUEUE_MANAGERS));
    match SECURITY_RULES.iter().find(|(names, _)| is_in(names)) {
        Some((_, harmless)) if !is_among(&[harmless]) => Err(Refusal::security_rule(keyword)),
        None if !is_known => {
            let expected = format!("an attribute of a channel of CHLTYPE({})", kind.keyword());
            Err(parameter.keyword.unexpected(expected).into())
        }
        _ => Ok(keyword.into()),
    }
}

pub fn delete(mut words: Words) -> Result<Request, Refusal> {
    let name = CHANNEL_NAME.read(words.head.one_value()?)?;
    let may_be_missing = words.is_yes("IGNSTATE")?;
    words.operands.end("IGNSTATE")?;
    Ok(Request::DeleteChannel { name, may_be_missing })
}

pub fn display(mut words: Words) -> Result<Request, Refusal> {
    let (pattern, mut conditions) = (Pattern::new(&words.head.one_value()?.text), Vec::new());
    let asked = words.operands.take("CHLTYPE").or_else(|| words.operands.take("TYPE"));
    if let Some(asked) = asked.filter(|it| it.values.iter().any(|value| value.text != "ALL")) {
        conditions.push(("CHLTYPE", kind(&asked)?.keyword().into()));
    }
    words.listing(View::Channel, pattern, conditions)
}
