//! The z/TPF operator commands other than ZMQSC.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_store::ctka::configurations::{self, Change, NONE};
use highbar_store::ctka::{CtkaError, Setting};

use super::{Refusal, finished, not_offered, whole_display};
use crate::command::{Command, Topic};
use crate::lexer::{Lexer, Parameter, SyntaxError, Token};
use crate::reply::View;
use crate::vocabulary::{self, Verb};

pub fn command(first: &Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    if lexer.eat_last_word(&["?", "HELP"]) {
        return Ok(Command::Help(Topic::default()));
    }
    match first.text.as_str() {
        "ZCTKA" => keypoint(lexer),
        "ZCYCL" => cycle(lexer),
        "ZDSYS" => whole_display(lexer, View::SystemState),
        "ZSTAT" => whole_display(lexer, View::Usage),
        _ => Err(first.unexpected("ZMQSC, ZCTKA, ZCYCL, ZDSYS or ZSTAT").into()),
    }
}

fn keypoint(lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    const EXPECTED: &str = "DISPLAY, ALTER, DEFINE, COPY, DELETE or PREFER after ZCTKA";
    let word = lexer.required_keyword(EXPECTED)?;
    let verb = vocabulary::find_verb(&word.text, lexer.spelling).map(|verb| verb.2);
    let settings = match (verb, word.text.as_str()) {
        (Some(Verb::Display), _) => return finished(lexer, Command::DisplayKeypoint),
        (Some(Verb::Alter), _) => match &lexer.parameters()?[..] {
            [first, rest @ ..] if first.values.is_empty() && !rest.is_empty() => {
                sizes(lexer, &configuration(&first.keyword)?, Change::Known, rest)?
            }
            all => settings(lexer, "", all)?,
        },
        (Some(Verb::Define), _) => {
            let (name, parameters) = (next_configuration(lexer)?, lexer.parameters()?);
            sizes(lexer, &name, Change::New, &parameters)?
        }
        (Some(Verb::Delete), _) => {
            let changes = [Change::Known, Change::Mqm(None), Change::Swb(None)];
            named(&next_configuration(lexer)?, changes)
        }
        (_, "COPY") => {
            let original = next_configuration(lexer)?;
            named(&next_configuration(lexer)?, [Change::New, Change::CopyOf(original)])
        }
        (_, "PREFER") if lexer.eat_last_word(&[NONE]) => [Setting::Prefer(None)].into(),
        (_, "PREFER") => [Setting::Prefer(Some(next_configuration(lexer)?))].into(),
        _ => return Err(word.unexpected(EXPECTED).into()),
    };
    finished(lexer, Command::AlterKeypoint(settings))
}

fn refusal_at(token: &Token) -> impl Fn(CtkaError) -> SyntaxError {
    |error| SyntaxError { offset: token.offset, text: error.0 }
}

fn configuration(name: &Token) -> Result<String, SyntaxError> {
    configurations::name(&name.text).map_err(refusal_at(name))
}

fn next_configuration(lexer: &mut Lexer<'_>) -> Result<String, SyntaxError> {
    configuration(&lexer.required_keyword("the name of a memory configuration")?)
}

fn named(name: &str, changes: impl IntoIterator<Item = Change>) -> Vec<Setting> {
    changes.into_iter().map(|change| Setting::Named(name.into(), change)).collect()
}

fn sizes(
    lexer: &Lexer<'_>,
    name: &str,
    condition: Change,
    parameters: &[Parameter],
) -> Result<Vec<Setting>, SyntaxError> {
    Ok([named(name, [condition]), settings(lexer, &format!(".{name}"), parameters)?].concat())
}

fn settings(
    lexer: &Lexer<'_>,
    key_suffix: &str,
    parameters: &[Parameter],
) -> Result<Vec<Setting>, SyntaxError> {
    if parameters.is_empty() {
        return Err(SyntaxError::new(lexer.text().len(), "a setting such as MQM-64M", ""));
    }
    let setting = |parameter: &Parameter| {
        let value = parameter.one_value()?;
        if lexer.text()[value.offset..].starts_with('/') && parameter.name() == "LOGDIR" {
            return Err(value.unexpected("the path in quotes, or it would be read in capitals"));
        }
        Setting::new(&[parameter.name(), key_suffix].concat(), &value.text)
            .map_err(refusal_at(&parameter.keyword))
    };
    parameters.iter().map(setting).collect()
}

fn cycle(lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    const EXPECTED: &str = "1052 or NORM";
    let state = lexer.required_keyword(EXPECTED)?;
    match state.text.as_str() {
        name @ ("1052" | "NORM") => finished(lexer, Command::Cycle { to_norm: name == "NORM" }),
        name @ ("UTIL" | "CRAS" | "MESW") => {
            Err(not_offered(format!("ZCYCL {name}"), "the states are 1052 and NORM"))
        }
        _ => Err(state.unexpected(EXPECTED).into()),
    }
}
