//! The operands of the AUTHREC commands and of DISPLAY ENTAUTH.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::generic::is_profile;
use highbar_broker::security::rules::CLASS_PROFILE;
use highbar_broker::security::{Authority, Grant, Holder, ObjectType};

use super::{NAME, Refusal, TextRule, Words, not_offered};
use crate::attributes::GENERIC_NAME_RULE;
use crate::lexer::Parameter;
use crate::query::Pattern;
use crate::reply::View;
use crate::security::Request;

const OTHER_TYPES: [&str; 8] =
    ["AUTHINFO", "CLNTCONN", "COMMINFO", "LISTENER", "NAMELIST", "RQMNAME", "SERVICE", "TOPIC"];

const PROFILE: TextRule = TextRule(GENERIC_NAME_RULE, |text| {
    is_profile(text) || text.eq_ignore_ascii_case(CLASS_PROFILE)
});
const AUTHORITY: TextRule = TextRule(
    "an authority such as CONNECT, PUT, GET, BROWSE, INQ, SET, DSP, CRT, ALLMQI or ALLADM",
    |text| Authority::named(&text.to_ascii_uppercase()).is_some(),
);

pub fn set(mut words: Words) -> Result<Request, Refusal> {
    let grants = grants(&mut words, "PROFILE")?;
    let mut authority = |keyword| {
        let named = |word: String| Authority::named(&word.to_ascii_uppercase());
        words.list(keyword, AUTHORITY).map(|list| Some(list?.into_iter().flat_map(named).collect()))
    };
    let (added, removed): (Option<Authority>, _) = (authority("AUTHADD")?, authority("AUTHRMV")?);
    if added.or(removed).is_none() {
        return Err(words.missing("AUTHADD or AUTHRMV").into());
    }
    words.operands.end("PROFILE, OBJTYPE, PRINCIPAL, GROUP, AUTHADD, AUTHRMV")?;
    let mut removed = removed.unwrap_or_default();
    // Who takes everything away does not mean to leave what ALL would not have given.
    if Authority::named("ALL").is_some_and(|all| removed.contains(all)) {
        removed = Authority::all();
    }
    Ok(Request::SetAuthority { grants, added: added.unwrap_or_default(), removed })
}

pub fn delete(mut words: Words) -> Result<Request, Refusal> {
    let (grants, may_be_missing) = (grants(&mut words, "PROFILE")?, words.is_yes("IGNSTATE")?);
    words.operands.end("PROFILE, OBJTYPE, PRINCIPAL, GROUP, IGNSTATE")?;
    Ok(Request::DeleteAuthority { grants, may_be_missing })
}

pub fn display(mut words: Words) -> Result<Request, Refusal> {
    words.head.no_value()?;
    let mut conditions = Vec::new();
    conditions.extend(words.text("PROFILE", PROFILE)?.map(|profile| ("PROFILE", profile)));
    if let Some(parameter) = words.operands.take("OBJTYPE") {
        conditions.push(("OBJTYPE", object_type(&parameter)?.keyword().into()));
    }
    for kind in ["PRINCIPAL", "GROUP"] {
        if let Some(name) = words.text(kind, NAME)? {
            conditions.extend([("ENTTYPE", kind.into()), ("ENTITY", name)]);
        }
    }
    words.listing(View::Authority, Pattern::any(), conditions)
}

pub fn display_effective(mut words: Words) -> Result<Request, Refusal> {
    let Ok([grant]) = <[Grant; 1]>::try_from(grants(&mut words, "OBJNAME")?) else {
        return Err(words.missing("just one PRINCIPAL or GROUP").into());
    };
    words.operands.take("ALL");
    words.operands.end("OBJNAME, OBJTYPE, PRINCIPAL, GROUP")?;
    Ok(Request::DisplayEntityAuthority(grant))
}

/// One for each user and group that is named.
fn grants(words: &mut Words, profile_keyword: &str) -> Result<Vec<Grant>, Refusal> {
    words.head.no_value()?;
    let object_type = object_type(&words.required("OBJTYPE")?)?;
    let profile = match words.text(profile_keyword, PROFILE)?.filter(|text| !text.is_empty()) {
        Some(class) if class.eq_ignore_ascii_case(CLASS_PROFILE) => CLASS_PROFILE.into(),
        _ if object_type == ObjectType::QueueManager => String::new(),
        profile => profile.ok_or_else(|| words.missing(profile_keyword))?,
    };
    let users = words.names("PRINCIPAL")?.into_iter().flatten().map(Holder::Principal);
    let groups = words.names("GROUP")?.into_iter().flatten().map(Holder::Group);
    let grant = |holder| Grant { holder, object_type, profile: profile.clone() };
    let grants: Vec<_> = users.chain(groups).map(grant).collect();
    if grants.is_empty() { Err(words.missing("PRINCIPAL or GROUP").into()) } else { Ok(grants) }
}

fn object_type(parameter: &Parameter) -> Result<ObjectType, Refusal> {
    let value = parameter.one_value()?;
    if let Ok(index) = value.one_of(&OTHER_TYPES) {
        let what = format!("AUTHREC OBJTYPE({})", OTHER_TYPES[index]);
        return Err(not_offered(what, "there is no such object here"));
    }
    Ok(ObjectType::ALL[value.one_of(&ObjectType::ALL.map(ObjectType::keyword))?])
}
