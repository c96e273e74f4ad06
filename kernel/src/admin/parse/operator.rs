//! The z/TPF operator commands other than ZMQSC.

use alloc::format;
use alloc::vec::Vec;

use super::{Refusal, finished, whole_display};
use crate::admin::command::{Command, Topic};
use crate::admin::lexer::{Lexer, Parameter, SyntaxError, Token};
use crate::admin::reply::View;
use crate::admin::vocabulary::{self, Verb};
use crate::ctka::Setting;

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
    const EXPECTED: &str = "DISPLAY or ALTER after ZCTKA";
    let word = lexer.required_keyword(EXPECTED)?;
    let verb = vocabulary::find_verb(&word.text, lexer.spelling).map(|verb| verb.2);
    match (verb, word.text.as_str()) {
        (Some(Verb::Display), _) => finished(lexer, Command::DisplayKeypoint),
        (Some(Verb::Alter), _) => {
            let settings =
                lexer.parameters()?.iter().map(setting).collect::<Result<Vec<_>, _>>()?;
            if settings.is_empty() {
                return Err(
                    SyntaxError::new(lexer.text().len(), "a setting such as MQM-64M", "").into()
                );
            }
            Ok(Command::AlterKeypoint(settings))
        }
        (Some(Verb::Define | Verb::Delete), name) | (_, name @ ("COPY" | "PREFER")) => {
            Err(Refusal::NotOffered(format!(
                "ZCTKA {name} is not offered: keypoint A holds one memory configuration."
            )))
        }
        _ => Err(word.unexpected(EXPECTED).into()),
    }
}

fn setting(parameter: &Parameter) -> Result<Setting, SyntaxError> {
    Setting::new(parameter.name(), &parameter.one_value()?.text)
        .map_err(|error| SyntaxError { offset: parameter.keyword.offset, text: format!("{error}") })
}

fn cycle(lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    const EXPECTED: &str = "1052 or NORM";
    let state = lexer.required_keyword(EXPECTED)?;
    match state.text.as_str() {
        name @ ("1052" | "NORM") => finished(lexer, Command::Cycle { to_norm: name == "NORM" }),
        name @ ("UTIL" | "CRAS" | "MESW") => Err(Refusal::NotOffered(format!(
            "ZCYCL {name} is not offered: the states are 1052 and NORM."
        ))),
        _ => Err(state.unexpected(EXPECTED).into()),
    }
}
