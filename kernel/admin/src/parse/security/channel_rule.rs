//! The operands of the CHLAUTH commands.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use highbar_broker::security::rules::{ClientCheck, Rule, RuleKey, RuleType, UserSource};
use highbar_broker::security::subject::SubjectPattern;
use highbar_broker::security::{ANY_ADMINISTRATOR, AddressPattern, Applicant, is_name};
use highbar_hal::{Account, TlsFacts};

use super::channel::{NAME_BYTES_MAX, SUBJECT};
use super::{DESCRIPTION, NAME, Refusal, TextRule, Words, not_offered};
use crate::attributes::is_name_or_blank;
use crate::lexer::{Parameter, SyntaxError};
use crate::query::Pattern;
use crate::reply::View;
use crate::security::{Action, Request, RuleEdit};

const ADDRESS_BYTES_MAX: usize = 80;

const PROFILE: TextRule =
    TextRule("a channel's name, in which * may stand for characters", |text| {
        (1..=NAME_BYTES_MAX).contains(&text.len()) && is_name_or_blank(&text.replace('*', ""))
    });
const ADDRESS: TextRule = TextRule(
    "an IP address, or a pattern such as '10.1.*', '10.1.2.1-9' or '10.0.0.0/8'",
    |text| text.len() <= ADDRESS_BYTES_MAX && AddressPattern::parse(text).is_some(),
);
const BLOCKED_USER: TextRule =
    TextRule("a user's name or *MQADMIN", |text| is_name(text) || text == ANY_ADMINISTRATOR);

pub fn set(mut words: Words) -> Result<Request, Refusal> {
    let kind = kind(&words.required("TYPE")?)?;
    let profile = words.head.one_value()?;
    if kind == RuleType::BlockAddress && profile.text != "*" {
        let expected = "'*', as an address is blocked before it names a channel";
        return Err(profile.unexpected(expected).into());
    }
    let channel = PROFILE.read(profile)?;
    let action = words.operands.choice("ACTION", &["ADD", "REPLACE", "REMOVE", "REMOVEALL"])?;
    let action =
        [Action::Add, Action::Replace, Action::Remove, Action::RemoveAll][action.unwrap_or(0)];
    for keyword in ["SSLCERTI", "CUSTOM"] {
        let given = words.operands.take(keyword);
        if given.is_some_and(|it| it.values.iter().any(|it| !it.text.is_empty())) {
            return Err(Refusal::security_rule(keyword));
        }
    }
    let mut key = RuleKey { channel, kind, client: String::new(), address: String::new() };
    let mut rule = Rule {
        description: words.text("DESCR", DESCRIPTION)?.unwrap_or_default(),
        warns: words.is_yes("WARN")?,
        ..Rule::default()
    };
    if !kind.blocks() {
        key.address = words.text("ADDRESS", ADDRESS)?.unwrap_or_default();
        let check =
            words.operands.choice("CHCKCLNT", &ClientCheck::ALL.map(ClientCheck::keyword))?;
        rule.check = ClientCheck::ALL[check.unwrap_or(0)];
        rule.source = source(&mut words, action)?;
    }
    let (keyword, text_rule) = match kind {
        RuleType::SubjectMap => ("SSLPEER", SUBJECT),
        RuleType::UserMap => ("CLNTUSER", NAME),
        RuleType::AddressMap => ("ADDRESS", ADDRESS),
        RuleType::BlockUser => ("USERLIST", BLOCKED_USER),
        RuleType::BlockAddress => ("ADDRLIST", ADDRESS),
    };
    let is_blank = if kind.blocks() {
        rule.blocked = words.list(keyword, text_rule)?.unwrap_or_default();
        rule.blocked.is_empty()
    } else {
        key.client = words.text(keyword, text_rule)?.unwrap_or_default();
        if kind == RuleType::AddressMap { &key.address } else { &key.client }.is_empty()
    };
    if is_blank && action != Action::RemoveAll {
        return Err(words.missing(keyword).into());
    }
    words.operands.end("an attribute of this TYPE")?;
    Ok(Request::SetRule(RuleEdit { key, action, rule }))
}

fn source(words: &mut Words, action: Action) -> Result<UserSource, SyntaxError> {
    let source = words.operands.choice("USERSRC", &["MAP", "NOACCESS", "CHANNEL"])?.unwrap_or(0);
    match (source, words.text("MCAUSER", NAME)?.filter(|user| !user.is_empty())) {
        _ if matches!(action, Action::Remove | Action::RemoveAll) => Ok(UserSource::NoAccess),
        (0, Some(user)) => Ok(UserSource::Map(user)),
        (0, None) => Err(words.missing("MCAUSER, or USERSRC(CHANNEL) or USERSRC(NOACCESS)")),
        (_, Some(_)) => Err(words.missing("USERSRC(MAP) with MCAUSER")),
        (1, None) => Ok(UserSource::NoAccess),
        (_, None) => Ok(UserSource::Channel),
    }
}

fn kind(parameter: &Parameter) -> Result<RuleType, Refusal> {
    let value = parameter.one_value()?;
    if value.one_of(&["QMGRMAP"]).is_ok() {
        return Err(not_offered("CHLAUTH TYPE(QMGRMAP)", "no channel comes from a queue manager"));
    }
    Ok(RuleType::ALL[value.one_of(&RuleType::ALL.map(RuleType::keyword))?])
}

pub fn display(mut words: Words) -> Result<Request, Refusal> {
    let (name, mut conditions) = (PROFILE.read(words.head.one_value()?)?, Vec::new());
    let pattern = match words.operands.choice("MATCH", &["GENERIC", "EXACT", "RUNCHECK"])? {
        None | Some(0) => Pattern::new(&name),
        Some(1) => Pattern { stem: name, is_generic: false },
        Some(_) => return run_check(words, name),
    };
    let asked = words.operands.take("TYPE");
    if let Some(asked) = asked.filter(|it| it.values.iter().any(|value| value.text != "ALL")) {
        conditions.push(("TYPE", kind(&asked)?.keyword().into()));
    }
    words.listing(View::ChannelRule, pattern, conditions)
}

/// For a client with TLS 1.3 that, if it is named, has given its password. On loopback it is
/// taken to be an owner's.
fn run_check(mut words: Words, channel: String) -> Result<Request, Refusal> {
    let address = words.required("ADDRESS")?;
    let address = address.one_value()?;
    let address: IpAddr = address.text.parse().map_err(|_| address.unexpected("an IP address"))?;
    let subject = words.text("SSLPEER", SUBJECT)?.and_then(|text| SubjectPattern::parse(&text));
    let subject = subject.map(SubjectPattern::into_subject);
    let applicant = Applicant {
        address: SocketAddr::new(address, 0),
        account: if address.is_loopback() { Account::Owner } else { Account::Unknown },
        tls: Some(TlsFacts { is_version_1_3: true, cipher: String::new(), subject }),
        logged_in_as: words.text("CLNTUSER", NAME)?.map(Into::into),
    };
    words.operands.end("ADDRESS, CLNTUSER, SSLPEER")?;
    Ok(Request::RunCheck { channel, applicant })
}
