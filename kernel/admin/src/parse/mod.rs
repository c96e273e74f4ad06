//! Turns the text of one command into a [`Command`]. It needs no queue manager.

mod channels;
mod diagnostics;
mod display;
mod object;
mod operator;
mod security;

use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::Kind;

use super::attributes::{NAME_RULE, is_name_or_blank};
use super::command::{Command, Topic};
use super::lexer::{Lexer, Parameter, Spelling, SyntaxError, Token, alternatives};
use super::query::{Pattern, Query};
use super::reply::{Reply, View};
use super::script::Statement;
use super::secrets::without_secrets;
use super::vocabulary::{self, NOUNS, Noun, OBJECT_TYPES, Subject, VERBS, Verb, Word};

#[derive(Debug, PartialEq)]
pub struct Parsed {
    pub spelling: Spelling,
    /// An error is the whole reply.
    pub command: Result<Command, Reply>,
}

#[derive(Debug)]
enum Refusal {
    Syntax(SyntaxError),
    NotOffered(String),
}

impl Refusal {
    fn security_rule(keyword: &str) -> Self {
        Self::NotOffered(format!(
            "{keyword} is a security rule that is not offered, so nothing was changed."
        ))
    }
}

fn not_offered(what: impl core::fmt::Display, why: &str) -> Refusal {
    Refusal::NotOffered(format!("{what} is not offered: {why}."))
}

impl From<SyntaxError> for Refusal {
    fn from(error: SyntaxError) -> Self {
        Self::Syntax(error)
    }
}

pub fn parse(statement: &Statement) -> Parsed {
    if let Some(fault) = statement.fault() {
        return Parsed { spelling: Spelling::Mqsc, command: Err(fault) };
    }
    let mut lexer = Lexer::new(statement.text());
    let command = command(&mut lexer).map_err(|refusal| match refusal {
        Refusal::Syntax(mut error) => {
            if without_secrets(statement.text()).is_some() {
                error.text.truncate(error.text.find(", found \"").unwrap_or(usize::MAX));
            }
            Reply::syntax_error(statement.locate(error.offset), error.text)
        }
        Refusal::NotOffered(text) => Reply::failed(id!("MQSC9001E"), text),
    });
    Parsed { spelling: lexer.spelling, command }
}

fn command(lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let mut first = lexer.required_keyword("a command")?;
    if first.text == "ZMQSC" {
        lexer.spelling = Spelling::Tpf;
        first = lexer.required_keyword("a verb after ZMQSC")?;
    } else if first.text.starts_with('Z') {
        lexer.spelling = Spelling::Tpf;
        return operator::command(&first, lexer);
    }
    let Some(Word(verb_name, _, verb)) = vocabulary::find_verb(&first.text, lexer.spelling) else {
        let offered = vocabulary::each(VERBS).filter(|verb| verb.2 != Verb::Foreign);
        let offered: Vec<_> = offered.map(|verb| verb.0).collect();
        return Err(first.unexpected(alternatives(&offered)).into());
    };
    match verb {
        Verb::Help => return help(None, lexer),
        Verb::End => return finished(lexer, Command::End),
        Verb::Dump => return dump(lexer),
        _ => {}
    }
    let expected = || format!("{} after {verb_name}", objects_of(verb));
    let word = lexer.required_keyword(expected())?;
    if is_help(&word) {
        return help(Some(verb), lexer);
    }
    let Word(noun_name, _, noun) =
        vocabulary::find(NOUNS, &word.text).ok_or_else(|| word.unexpected(expected()))?;
    if lexer.eat_last_word(&["?", "HELP"]) {
        return Ok(Command::Help(topic(Some(verb), Some(noun))));
    }
    const QMGR: Noun = Noun::Object(Kind::QueueManager);
    match (verb, noun) {
        (_, Noun::Foreign(why)) => Err(not_offered(format!("{verb_name} {noun_name}"), why)),
        (
            Verb::Start | Verb::Stop | Verb::Reset | Verb::Ping | Verb::Resolve,
            Noun::Security(Subject::Channel),
        ) => channels::control(verb, word, lexer),
        (Verb::Swing, Noun::Object(Kind::LocalQueue)) => channels::swing(word, lexer),
        (_, Noun::Security(subject)) => {
            security::request((verb_name, noun_name), subject, word, lexer).map(Command::Security)
        }
        (Verb::Alter, Noun::Object(kind)) => object::alter(kind, word, lexer),
        (Verb::Define, Noun::Object(kind)) if noun != QMGR => object::define(kind, word, lexer),
        (Verb::Delete, Noun::Object(kind)) if noun != QMGR => object::delete(kind, word, lexer),
        (Verb::Clear, Noun::Object(Kind::LocalQueue)) => object::clear(word, lexer),
        (Verb::Move, Noun::Object(Kind::LocalQueue)) => object::move_messages(word, lexer),
        (Verb::Replay, Noun::Object(Kind::LocalQueue)) => object::replay(word, lexer),
        (Verb::Display, Noun::Diagnostic(view)) => Ok(diagnostics::display(view, word, lexer)?),
        (Verb::Display, _) => display::command(noun, word, lexer),
        (Verb::Stop, Noun::Diagnostic(View::Connection)) => Ok(diagnostics::stop(word, lexer)?),
        (Verb::Reset, QMGR) => Ok(diagnostics::reset(lexer)?),
        (Verb::Set, Noun::Dr) | (Verb::Set | Verb::Suspend | Verb::Resume, Noun::Ha) => {
            Ok(Command::Replicate(super::replication::parse((verb, noun), word, lexer)?))
        }
        (Verb::Checkpoint, QMGR) => finished(lexer, Command::Checkpoint),
        (Verb::Ping, QMGR) => finished(lexer, Command::Ping),
        (Verb::Start, QMGR) => finished(lexer, Command::Cycle { to_norm: true }),
        (Verb::Stop, QMGR) => finished(lexer, Command::Stop),
        (Verb::Foreign | Verb::Refresh | Verb::Suspend | Verb::Resume, _) => {
            Err(Refusal::NotOffered(format!("{verb_name} {noun_name} is not offered.")))
        }
        _ => Err(word.unexpected(expected()).into()),
    }
}

fn objects_of(verb: Verb) -> &'static str {
    match verb {
        Verb::Define | Verb::Delete => "QLOCAL, QALIAS, QMODEL, QREMOTE, PROCESS, CHANNEL or USER",
        Verb::Alter => "QLOCAL, QALIAS, QMODEL, QREMOTE, PROCESS, CHANNEL, USER or QMGR",
        Verb::Display => {
            "QUEUE, QLOCAL, QALIAS, QMODEL, QREMOTE, PROCESS, QSTATUS, CONN, CHSTATUS, DOCTOR, \
             CHANNEL, USER, AUTHREC, ENTAUTH, CHLAUTH, QMGR, QMSTATUS, HASTATUS, DRSTATUS or USAGE"
        }
        Verb::Clear | Verb::Move | Verb::Replay | Verb::Swing => "QLOCAL",
        Verb::Resolve => "CHANNEL",
        Verb::Start | Verb::Reset | Verb::Ping => "CHANNEL or QMGR",
        Verb::Stop => "CHANNEL, CONN or QMGR",
        Verb::Set => "AUTHREC, CHLAUTH, HA or DR",
        Verb::Suspend | Verb::Resume => "HA",
        Verb::Foreign | Verb::Refresh => "an object type",
        _ => "QMGR",
    }
}

fn finished(lexer: &mut Lexer<'_>, command: Command) -> Result<Command, Refusal> {
    lexer.end()?;
    Ok(command)
}

fn whole_display(lexer: &mut Lexer<'_>, view: View) -> Result<Command, Refusal> {
    finished(lexer, Command::Display(Query::everything(view)))
}

fn is_help(word: &Token) -> bool {
    matches!(word.text.as_str(), "?" | "HELP")
}

fn help(mut verb: Option<Verb>, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let mut noun = None;
    while let Some(word) = lexer.keyword()? {
        if let Some(found) = vocabulary::find(NOUNS, &word.text) {
            noun = Some(found.2);
        } else if let Some(found) = vocabulary::find_verb(&word.text, Spelling::Tpf) {
            verb = Some(found.2);
        } else if !word.text.starts_with('Z') {
            return Err(word.unexpected("a verb or an object type").into());
        }
    }
    Ok(Command::Help(topic(verb, noun)))
}

fn topic(verb: Option<Verb>, noun: Option<Noun>) -> Topic {
    let kind = match noun {
        Some(Noun::Object(kind)) => Some(kind),
        _ => None,
    };
    Topic { verb, kind, view: noun.and_then(display::view_of) }
}

fn dump(lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let mut after = None;
    for parameter in lexer.parameters()? {
        let ("AFTER", [keyword, name]) = (parameter.name(), parameter.values.as_slice()) else {
            let expected = "AFTER(type name) or the end of the command";
            return Err(parameter.keyword.unexpected(expected).into());
        };
        let index = keyword.one_of(&OBJECT_TYPES.map(|row| row.keyword))?;
        after = Some((OBJECT_TYPES[index].kind, name.text.clone()));
    }
    Ok(Command::Dump { after })
}

fn pattern(name: &Token, spelling: Spelling) -> Result<Pattern, SyntaxError> {
    if spelling == Spelling::Tpf && name.text == "ALL" && !name.quoted {
        return Ok(Pattern::any());
    }
    let pattern = Pattern::new(&name.text);
    if name.text.is_empty() || !is_name_or_blank(&pattern.stem) {
        return Err(name.unexpected(format!("{NAME_RULE}, or the start of one and a star")));
    }
    Ok(pattern)
}

fn stem(lexer: &Lexer<'_>, subject: &Parameter, parameters: &[Parameter]) -> String {
    let text = lexer.text();
    let mut stem = String::from(&text[..subject.end]);
    for parameter in parameters.iter().filter(|parameter| parameter.name() != "AFTER") {
        stem.push(' ');
        stem.push_str(&text[parameter.keyword.offset..parameter.end]);
    }
    stem
}
