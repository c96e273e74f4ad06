//! The operands of the USER commands.

use alloc::vec::Vec;

use highbar_broker::security::password::{
    PASSWORD_BYTES_MAX, ROUNDS_LEAST, ROUNDS_MAX, ROUNDS_USUAL,
};
use highbar_broker::security::rules::Secret;

use super::{DESCRIPTION, NAME, Refusal, Words};
use crate::query::Pattern;
use crate::reply::View;
use crate::security::{Request, UserEdit};

pub fn set(mut words: Words, alters: bool) -> Result<Request, Refusal> {
    let name = NAME.read(words.head.one_value()?)?;
    let password = match words.operands.take("PASSWORD") {
        Some(parameter) => {
            let value = parameter.one_value()?;
            // Without quotes it would have been made upper case.
            if !value.quoted || value.text.len() > PASSWORD_BYTES_MAX {
                let rule = format!("a password of at most {PASSWORD_BYTES_MAX} bytes, in quotes");
                return Err(value.unexpected(rule).into());
            }
            Some(Secret(value.text.clone()))
        }
        None => None,
    };
    let rounds = words.number("ROUNDS", ROUNDS_LEAST, ROUNDS_MAX)?;
    if rounds.is_some() && password.is_none() {
        return Err(words.missing("PASSWORD with ROUNDS").into());
    }
    let edit = UserEdit {
        name,
        mode: words.mode(alters)?,
        password,
        rounds: rounds.unwrap_or(ROUNDS_USUAL),
        groups: words.names("GROUPS")?,
        description: words.text("DESCR", DESCRIPTION)?,
    };
    words.operands.end("PASSWORD, GROUPS, DESCR, ROUNDS")?;
    Ok(Request::SetUser(edit))
}

pub fn delete(mut words: Words) -> Result<Request, Refusal> {
    let (name, may_be_missing) = (NAME.read(words.head.one_value()?)?, words.is_yes("IGNSTATE")?);
    words.operands.end("IGNSTATE")?;
    Ok(Request::DeleteUser { name, may_be_missing })
}

pub fn display(words: Words) -> Result<Request, Refusal> {
    let pattern = Pattern::new(&words.head.one_value()?.text);
    words.listing(View::User, pattern, Vec::new())
}
