//! The operands of DISPLAY CONN, CHSTATUS, DOCTOR and QSTATUS TYPE(HANDLE), STOP CONN and RESET.

use alloc::boxed::Box;
use alloc::vec::Vec;

use highbar_broker::registry::ConnId;
use highbar_queues::OpenOptions;

use super::{pattern, stem};
use crate::command::Command;
use crate::diagnostics::{Choice, Listing, Parts, Request, columns};
use crate::doctor::STALLED_AFTER_S;
use crate::lexer::{Lexer, Parameter, SyntaxError, Token};
use crate::query::{Filter, Pattern, Query};
use crate::reply::View;

const CONN_ID_DIGITS: usize = 16;

/// `view` is the one that the noun has without TYPE.
pub fn display(view: View, word: Token, lexer: &mut Lexer<'_>) -> Result<Command, SyntaxError> {
    let subject = lexer.operand(word)?;
    let mut parameters = lexer.parameters()?;
    let mut query = Query { stem: stem(lexer, &subject, &parameters), ..Query::everything(view) };
    let mut take = |keyword| take_value(&mut parameters, keyword);
    let choice = match view {
        View::Connection => {
            let name = pattern(subject.one_value()?, lexer.spelling)?;
            query.pattern = Pattern { stem: name.stem.to_ascii_uppercase(), ..name };
            take("EXTCONN")?;
            let kind = take("TYPE")?.map(|kind| kind.one_of(&["CONN", "HANDLE", "ALL", "*"]));
            let parts = [Parts::Conn, Parts::Handle, Parts::All, Parts::All];
            Choice::Connections { parts: parts[kind.transpose()?.unwrap_or(0)] }
        }
        View::ChannelStatus => {
            query.pattern = pattern(subject.one_value()?, lexer.spelling)?;
            Choice::Channels { conname: take("CONNAME")?.map(|name| name.text) }
        }
        _ => {
            subject.no_value()?;
            let kind = take("TYPE")?.map(|kind| kind.one_of(&["FINDING", "HANDLE", "WAIT"]));
            let kind = kind.transpose()?;
            if kind == Some(1) {
                query.view = View::Holding;
                Choice::Holdings
            } else if kind == Some(2) {
                query.view = View::Wait;
                Choice::Waits
            } else {
                let read = |time: Token| time.text.parse().map_err(|_| time.unexpected("seconds"));
                let stalled_after_s = take("STALLED")?.map(read).transpose()?;
                Choice::Findings { stalled_after_s: stalled_after_s.unwrap_or(STALLED_AFTER_S) }
            }
        }
    };
    listing(query, choice, &parameters)
}

/// Takes over a DISPLAY QSTATUS that has TYPE(HANDLE).
pub fn handle_status(query: Query, mut parameters: Vec<Parameter>) -> Result<Command, SyntaxError> {
    take_value(&mut parameters, "TYPE")?;
    let input = OpenOptions::INPUT | OpenOptions::BROWSE;
    let chosen = take_value(&mut parameters, "OPENTYPE")?
        .map(|open_type| open_type.one_of(&["ALL", "INPUT", "OUTPUT"]));
    let open_types =
        [OpenOptions::all(), input, OpenOptions::OUTPUT][chosen.transpose()?.unwrap_or(0)];
    let query = Query { view: View::QueueHandle, ..query };
    listing(query, Choice::QueueHandles { open_types }, &parameters)
}

/// The same keyword without a value asks for it to be shown, and stays.
fn take_value(
    parameters: &mut Vec<Parameter>,
    keyword: &str,
) -> Result<Option<Token>, SyntaxError> {
    let index = parameters.iter().position(|it| it.name() == keyword && !it.values.is_empty());
    index.map(|index| parameters.remove(index).one_value().cloned()).transpose()
}

fn listing(
    mut query: Query,
    choice: Choice,
    parameters: &[Parameter],
) -> Result<Command, SyntaxError> {
    let view = query.view;
    let sort_of =
        |keyword: &str| columns::of_view(view).find(|it| it.keyword == keyword).map(|it| it.sort);
    query.all = false;
    for parameter in parameters {
        match parameter.name() {
            "WHERE" => query.filter = Some(Filter::parse(parameter, sort_of)?),
            "AFTER" => query.after = Some(parameter.one_value()?.text.clone()),
            keyword => {
                if keyword == "ALL" {
                    query.all = true;
                } else if sort_of(keyword).is_some() {
                    query.keywords.push(keyword.into());
                } else if columns::WITHOUT_EFFECT.split(' ').any(|known| known == keyword) {
                    query.without_effect.push(keyword.into());
                } else {
                    let expected = "ALL, WHERE or a keyword that this display shows";
                    return Err(parameter.keyword.unexpected(expected));
                }
                parameter.no_value()?;
            }
        }
    }
    let is_brief =
        view == View::ChannelStatus || (view == View::Connection && query.pattern.is_generic);
    query.all |= query.keywords.is_empty() && !is_brief;
    Ok(Command::Diagnose(Request::Display(Box::new(Listing { query, choice }))))
}

pub fn stop(word: Token, lexer: &mut Lexer<'_>) -> Result<Command, SyntaxError> {
    let subject = lexer.operand(word)?;
    let id = subject.one_value()?;
    let number = u64::from_str_radix(&id.text, 16).ok().filter(|_| id.text.len() == CONN_ID_DIGITS);
    let number = number.ok_or_else(|| id.unexpected("the 16 digits that DISPLAY CONN shows"))?;
    let mut parameters = lexer.parameters()?;
    take_value(&mut parameters, "EXTCONN")?;
    match parameters.first() {
        Some(extra) => Err(extra.keyword.unexpected("EXTCONN(id) or the end of the command")),
        None => Ok(Command::Diagnose(Request::StopConnection(ConnId(number)))),
    }
}

pub fn reset(lexer: &mut Lexer<'_>) -> Result<Command, SyntaxError> {
    let word = lexer.required_keyword("TYPE(STATISTICS) or TYPE(UNREADABLE)")?;
    word.one_of(&["TYPE"])?;
    let request = match lexer.operand(word)?.one_value()?.one_of(&["STATISTICS", "UNREADABLE"])? {
        0 => Request::ResetStatistics,
        _ => Request::GiveUpUnreadable,
    };
    lexer.end().map(|()| Command::Diagnose(request))
}
