//! The commands for users, authority records, channels and channel rules.

mod channel;
mod channel_rule;
mod grant;
mod user;

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::is_name;

use super::object::Operands;
use super::{Refusal, not_offered};
use crate::attributes::NO_YES;
use crate::lexer::{Lexer, Parameter, SyntaxError, Token};
use crate::query::{Filter, Pattern};
use crate::reply::View;
use crate::security::{Listing, Mode, Request, keywords_of};
use crate::vocabulary::Subject;

const DESCRIPTION_BYTES_MAX: usize = 64;
const NAMES_MAX: usize = 64;

/// The object type of a command with its value, and the other operands.
struct Words {
    head: Parameter,
    operands: Operands,
    /// The command with no AFTER.
    stem: String,
    end: usize,
}

pub fn request(
    (verb, noun): (&str, &str),
    subject: Subject,
    word: Token,
    lexer: &mut Lexer<'_>,
) -> Result<Request, Refusal> {
    let parse: fn(Words) -> Result<Request, Refusal> = match (verb, subject) {
        ("DEFINE", Subject::User) => |words| user::set(words, false),
        ("ALTER", Subject::User) => |words| user::set(words, true),
        ("DELETE", Subject::User) => user::delete,
        ("DISPLAY", Subject::User) => user::display,
        ("DEFINE", Subject::Channel) => |words| channel::set(words, false),
        ("ALTER", Subject::Channel) => |words| channel::set(words, true),
        ("DELETE", Subject::Channel) => channel::delete,
        ("DISPLAY", Subject::Channel) => channel::display,
        ("SET", Subject::AuthorityRecord) => grant::set,
        ("DELETE", Subject::AuthorityRecord) => grant::delete,
        ("DISPLAY", Subject::AuthorityRecord) => grant::display,
        ("DISPLAY", Subject::EntityAuthority) => grant::display_effective,
        ("SET", Subject::ChannelRule) => channel_rule::set,
        ("DISPLAY", Subject::ChannelRule) => channel_rule::display,
        ("REFRESH", Subject::Security) => refresh,
        ("RESET", Subject::Security) => reset,
        _ => return Err(Refusal::NotOffered(format!("{verb} {noun} is not offered."))),
    };
    let (head, operands) = (lexer.operand(word)?, Operands::read(lexer)?);
    let stem = super::stem(lexer, &head, &operands.parameters);
    parse(Words { head, operands, stem, end: lexer.text().len() })
}

fn refresh(Words { mut operands, .. }: Words) -> Result<Request, Refusal> {
    if operands.choice("TYPE", &["SSL", "AUTHSERV", "CONNAUTH", "CLASSES"])? == Some(0) {
        return Err(not_offered("REFRESH SECURITY TYPE(SSL)", "certificates are read at start"));
    }
    operands.end("TYPE")?;
    Ok(Request::Refresh)
}

fn reset(Words { head, operands, .. }: Words) -> Result<Request, Refusal> {
    head.no_value()?;
    operands.end("nothing")?;
    Ok(Request::Reset)
}

impl Words {
    fn missing(&self, what: &str) -> SyntaxError {
        SyntaxError::new(self.end, what, "")
    }

    fn required(&mut self, keyword: &str) -> Result<Parameter, SyntaxError> {
        self.operands.take(keyword).ok_or_else(|| self.missing(keyword))
    }

    /// The one value of a keyword, which must be blank or keep to `rule`.
    fn text(&mut self, keyword: &str, rule: TextRule) -> Result<Option<String>, SyntaxError> {
        let Some(parameter) = self.operands.take(keyword) else { return Ok(None) };
        let value = parameter.one_value()?;
        if value.text.is_empty() { Ok(String::new()) } else { rule.read(value) }.map(Some)
    }

    /// The values of a keyword, less blank ones.
    fn list(&mut self, keyword: &str, rule: TextRule) -> Result<Option<Vec<String>>, SyntaxError> {
        let Some(parameter) = self.operands.take(keyword) else { return Ok(None) };
        if parameter.values.is_empty() {
            parameter.one_value()?;
        }
        let values = parameter.values.iter().filter(|value| !value.text.is_empty());
        values.map(|value| rule.read(value)).collect::<Result<_, _>>().map(Some)
    }

    fn names(&mut self, keyword: &str) -> Result<Option<Vec<String>>, SyntaxError> {
        let names = self.list(keyword, NAME)?;
        if names.as_ref().is_some_and(|names| names.len() > NAMES_MAX) {
            return Err(self.missing(&format!("at most {NAMES_MAX} names for {keyword}")));
        }
        Ok(names)
    }

    fn is_yes(&mut self, keyword: &str) -> Result<bool, SyntaxError> {
        Ok(self.operands.choice(keyword, NO_YES)? == Some(1))
    }

    fn mode(&mut self, alters: bool) -> Result<Mode, SyntaxError> {
        Ok(match alters {
            true => Mode::Alter,
            false if self.operands.flag("REPLACE")? == Some(true) => Mode::Replace,
            false => Mode::Create,
        })
    }

    fn number(&mut self, keyword: &str, least: u32, most: u32) -> Result<Option<u32>, SyntaxError> {
        let Some(parameter) = self.operands.take(keyword) else { return Ok(None) };
        let value = parameter.one_value()?;
        let number = value.text.parse().ok().filter(|number| (least..=most).contains(number));
        let expected =
            || value.unexpected(format!("a number from {least} to {most} for {keyword}"));
        number.map(Some).ok_or_else(expected)
    }

    /// Takes all that is left as the operands of a display.
    fn listing(
        mut self,
        view: View,
        pattern: Pattern,
        conditions: Vec<(&'static str, String)>,
    ) -> Result<Request, Refusal> {
        let sort_of = |wanted: &str| keywords_of(view).find(|it| it.0 == wanted).map(|it| it.1);
        let filter =
            self.operands.take("WHERE").map(|it| Filter::parse(&it, sort_of)).transpose()?;
        let shown = self.operands.number("AFTER")?.unwrap_or(0);
        let (is_all, mut keywords) = (self.operands.take("ALL").is_some(), Vec::new());
        for parameter in &self.operands.parameters {
            let expected = "ALL, WHERE or a keyword that this display shows";
            sort_of(parameter.name()).ok_or_else(|| parameter.keyword.unexpected(expected))?;
            parameter.no_value()?;
            keywords.extend((!is_all).then(|| parameter.name().into()));
        }
        let stem = self.stem;
        Ok(Request::Display(Listing { view, pattern, conditions, filter, keywords, shown, stem }))
    }
}

/// What a value must be, in words and as a test.
#[derive(Clone, Copy)]
struct TextRule(&'static str, fn(&str) -> bool);

impl TextRule {
    fn read(self, value: &Token) -> Result<String, SyntaxError> {
        if self.1(&value.text) { Ok(value.text.clone()) } else { Err(value.unexpected(self.0)) }
    }
}

const NAME: TextRule = TextRule("a name of 1 to 64 letters, digits and . _ - @ / %", is_name);
const DESCRIPTION: TextRule =
    TextRule("text of at most 64 bytes", |text| text.len() <= DESCRIPTION_BYTES_MAX);
