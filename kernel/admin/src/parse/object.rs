//! The commands that change objects.

use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;

use highbar_queues::{ADDRESS_BYTES_MAX, Kind, Value};
use highbar_runtime::ecb::WallTime;

use super::{Refusal, not_offered};
use crate::attributes::{self, Attribute, DEPTH_MAX, Shape};
use crate::command::{Command, Replay};
use crate::foreign::{self, Foreign, Restriction};
use crate::lexer::{Lexer, Parameter, Spelling, SyntaxError, Token};
use crate::objects::{Change, Target};
use crate::vocabulary::object_type;

pub fn define(kind: Kind, word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let target = target(kind, word, lexer)?;
    let mut operands = Operands::read(lexer)?;
    let like = operands.take("LIKE").map(|like| name(&like)).transpose()?;
    let replace = operands.flag("REPLACE")?.unwrap_or(false);
    Ok(Command::Define { target, like, replace, change: operands.change(kind)? })
}

pub fn alter(kind: Kind, word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let target = target(kind, word, lexer)?;
    let mut operands = Operands::read(lexer)?;
    let force = operands.flag("FORCE")?.unwrap_or(false);
    Ok(Command::Alter { target, force, change: operands.change(kind)? })
}

pub fn delete(kind: Kind, word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let target = target(kind, word, lexer)?;
    let mut operands = Operands::read(lexer)?;
    let purge = kind == Kind::LocalQueue && operands.flag("PURGE")?.unwrap_or(false);
    let may_be_missing = operands.choice("IGNSTATE", &["NO", "YES"])? == Some(1);
    let with_authority = operands.choice("AUTHREC", &["NO", "YES"])? != Some(0);
    operands.end(if kind == Kind::LocalQueue { "PURGE, IGNSTATE" } else { "IGNSTATE" })?;
    Ok(Command::Delete { target, purge, may_be_missing, with_authority })
}

pub fn clear(word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let queue = name(&lexer.operand(word)?)?;
    super::finished(lexer, Command::Clear { queue })
}

pub fn move_messages(word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let from = name(&lexer.operand(word)?)?;
    let mut operands = Operands::read(lexer)?;
    let to = operands.take("TOQLOCAL");
    let add = operands.choice("TYPE", &["MOVE", "ADD"])? == Some(1);
    operands.end("TOQLOCAL, TYPE")?;
    let to = to.ok_or_else(|| SyntaxError::new(lexer.text().len(), "TOQLOCAL(name)", ""))?;
    Ok(Command::Move { from, to: name(&to)?, add })
}

pub fn replay(word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let from = name(&lexer.operand(word)?)?;
    let mut operands = Operands::read(lexer)?;
    let to = operands.take("TOQLOCAL").map(|to| name(&to)).transpose()?;
    let origin = operands.take("ORIGIN").map(|origin| address(&origin)).transpose()?;
    let reason = operands.number("REASON")?;
    let until = operands.number("UNTIL")?.map(WallTime::from_millis);
    operands.end("TOQLOCAL, ORIGIN, REASON")?;
    Ok(Command::Replay(Replay { from, to, origin, reason, until }))
}

fn address(parameter: &Parameter) -> Result<String, SyntaxError> {
    let value = parameter.one_value()?;
    match value.text.len() {
        1..=ADDRESS_BYTES_MAX => Ok(value.text.clone()),
        _ => Err(value.unexpected("a queue's name, or an RNAME")),
    }
}

fn target(kind: Kind, word: Token, lexer: &mut Lexer<'_>) -> Result<Target, SyntaxError> {
    let parameter = lexer.operand(word)?;
    if kind == Kind::QueueManager {
        return parameter.no_value().map(|()| Target { kind, name: String::new() });
    }
    Ok(Target { kind, name: name(&parameter)? })
}

pub fn name(parameter: &Parameter) -> Result<String, SyntaxError> {
    let value = parameter.one_value()?;
    if value.text.is_empty() || !attributes::is_name_or_blank(&value.text) {
        return Err(value.unexpected(attributes::NAME_RULE));
    }
    Ok(value.text.clone())
}

/// The parameters that have not been understood yet.
pub struct Operands {
    pub parameters: Vec<Parameter>,
    spelling: Spelling,
}

impl Operands {
    pub fn read(lexer: &mut Lexer<'_>) -> Result<Self, SyntaxError> {
        Ok(Self { parameters: lexer.parameters()?, spelling: lexer.spelling })
    }

    pub fn take(&mut self, keyword: &str) -> Option<Parameter> {
        let index = self.parameters.iter().position(|parameter| parameter.name() == keyword)?;
        Some(self.parameters.remove(index))
    }

    pub fn choice(&mut self, keyword: &str, words: &[&str]) -> Result<Option<usize>, SyntaxError> {
        self.take(keyword).map(|parameter| parameter.one_value()?.one_of(words)).transpose()
    }

    pub fn number<T: FromStr>(&mut self, keyword: &str) -> Result<Option<T>, SyntaxError> {
        let Some(parameter) = self.take(keyword) else { return Ok(None) };
        let value = parameter.one_value()?;
        value.text.parse().map(Some).map_err(|_| value.unexpected("a whole number"))
    }

    pub fn flag(&mut self, keyword: &str) -> Result<Option<bool>, SyntaxError> {
        match (self.take(keyword), self.take(&format!("NO{keyword}"))) {
            (None, None) => Ok(None),
            (Some(one), None) | (None, Some(one)) => self.flag_value(&one, keyword).map(Some),
            (Some(yes), Some(no)) => {
                let later = if yes.end > no.end { yes } else { no };
                Err(later.keyword.unexpected(format_args!("only one of {keyword} and NO{keyword}")))
            }
        }
    }

    fn flag_value(&self, parameter: &Parameter, keyword: &str) -> Result<bool, SyntaxError> {
        let is_plain = parameter.name() == keyword;
        if is_plain && self.spelling == Spelling::Tpf && !parameter.values.is_empty() {
            return Ok(parameter.one_value()?.one_of(&["NO", "YES"])? == 1);
        }
        parameter.no_value().map(|()| is_plain)
    }

    pub fn end(self, allowed: &str) -> Result<(), SyntaxError> {
        let Some(extra) = self.parameters.first() else { return Ok(()) };
        Err(extra.keyword.unexpected(format_args!("{allowed} or the end of the command")))
    }

    /// Takes all that is left as attributes of `kind`.
    fn change(self, kind: Kind) -> Result<Change, Refusal> {
        let mut change = Change::default();
        for parameter in &self.parameters {
            let Some(attribute) = attributes::find_written(kind, parameter.name()) else {
                change.without_effect.extend(unstored(kind, parameter)?.map(String::from));
                continue;
            };
            if change.values.iter().any(|(earlier, _)| *earlier == attribute) {
                let expected = format!("{} only once", attribute.name);
                return Err(parameter.keyword.unexpected(expected).into());
            }
            let value = self.value(attribute, parameter)?;
            if let Some(restriction) = Restriction::of(attribute.name) {
                restrict(restriction, parameter)?;
            } else if !attribute.has_effect && value != attribute.default_value() {
                change.without_effect.push(attribute.name.into());
            }
            change.values.push((attribute, value));
        }
        Ok(change)
    }

    fn value(&self, attribute: &Attribute, parameter: &Parameter) -> Result<Value, SyntaxError> {
        if attribute.shape == Shape::Flag {
            return Ok(Value::Number(self.flag_value(parameter, attribute.name)?.into()));
        }
        let token = parameter.one_value()?;
        let expected =
            || token.unexpected(format_args!("{} for {}", attribute.shape, attribute.name));
        let value = attribute.shape.read(&token.text).ok_or_else(expected)?;
        // On z/TPF this means no limit; in MQSC it admits nothing.
        let is_depth = self.spelling == Spelling::Tpf && attribute.name == "MAXDEPTH";
        Ok(if is_depth && value == Value::Number(0) { Value::Number(DEPTH_MAX) } else { value })
    }
}

/// Succeeds if the parameter is one of IBM's that can be passed over. Returns its keyword if that
/// deserves a warning.
fn unstored(kind: Kind, parameter: &Parameter) -> Result<Option<&str>, Refusal> {
    let keyword = parameter.name();
    if (kind, keyword) == (Kind::LocalQueue, "COMMON") {
        if parameter.one_value()?.one_of(&["NO", "YES"])? == 0 {
            return Ok(None);
        }
        return Err(not_offered("COMMON(YES)", "a queue belongs to one queue manager"));
    }
    match foreign::queue_manager_attribute(keyword).filter(|_| kind == Kind::QueueManager) {
        Some(Foreign::WithoutEffect) => Ok(parameter.one_value().map(|_| Some(keyword))?),
        Some(Foreign::Restricted(restriction)) => restrict(restriction, parameter).map(|()| None),
        Some(Foreign::SecurityRule { harmless }) => match parameter.values.as_slice() {
            [] => Ok(parameter.one_value().map(|_| None)?),
            [value] if value.text.eq_ignore_ascii_case(harmless) => Ok(Some(keyword)),
            _ => Err(Refusal::security_rule(keyword)),
        },
        None => {
            let object = object_type(kind).keyword;
            let expected = format!("an attribute of {object} that can be set (see HELP {object})");
            Err(parameter.keyword.unexpected(expected).into())
        }
    }
}

fn restrict(restriction: &Restriction, parameter: &Parameter) -> Result<(), Refusal> {
    // EXCLMSG takes a list.
    let value = parameter.values.first().map_or_else(|| parameter.one_value(), Ok)?;
    if !restriction.allows(&value.text) {
        return Err(not_offered(
            format!("{}({})", parameter.name(), value.text),
            restriction.reason,
        ));
    }
    Ok(parameter.one_value().map(drop)?)
}
