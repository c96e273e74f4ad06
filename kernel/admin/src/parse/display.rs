//! The operands of DISPLAY.

use alloc::vec::Vec;

use highbar_queues::Kind;

use super::{Refusal, diagnostics, pattern, stem};
use crate::command::Command;
use crate::lexer::{Lexer, Parameter, SyntaxError, Token};
use crate::query::{Filter, Pattern, Query};
use crate::reply::View;
use crate::vocabulary::{self, NOUNS, Noun, QUEUE_KINDS};
use crate::{attributes, fields, foreign};

pub fn view_of(noun: Noun) -> Option<View> {
    match noun {
        Noun::Object(Kind::QueueManager) => Some(View::QueueManager),
        Noun::Object(Kind::Process) => Some(View::Process),
        Noun::Object(_) | Noun::AnyQueue => Some(View::Queue),
        Noun::QueueStatus => Some(View::QueueStatus),
        Noun::QueueManagerStatus => Some(View::QueueManagerStatus),
        Noun::Usage => Some(View::Usage),
        Noun::Ha => Some(View::HaStatus),
        Noun::Dr => Some(View::DrStatus),
        Noun::Diagnostic(view) => Some(view),
        Noun::Security(_) | Noun::Foreign(_) => None,
    }
}

pub(super) fn command(noun: Noun, word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let view = view_of(noun).ok_or_else(|| word.unexpected("an object type"))?;
    let subject = lexer.operand(word)?;
    let mut parameters = lexer.parameters()?;
    let mut query =
        Query { all: false, stem: stem(lexer, &subject, &parameters), ..Query::everything(view) };
    query.kinds = match noun {
        Noun::Object(kind) => [kind].into(),
        Noun::AnyQueue => QUEUE_KINDS.into(),
        Noun::QueueStatus => [Kind::LocalQueue].into(),
        _ => Vec::new(),
    };
    if matches!(view, View::Queue | View::QueueStatus | View::Process) {
        query.pattern = pattern(subject.one_value()?, lexer.spelling)?;
    } else {
        subject.no_value()?;
        query.pattern = Pattern::new("");
    }
    if view == View::Queue && query.kinds.contains(&Kind::LocalQueue) {
        choose_local_view(&mut query, &mut parameters)?;
    }
    let is_of_handles = |it: &Parameter| {
        it.name() == "TYPE" && it.one_value().is_ok_and(|kind| kind.one_of(&["HANDLE"]).is_ok())
    };
    if query.view == View::QueueStatus && parameters.iter().any(is_of_handles) {
        return Ok(diagnostics::handle_status(query, parameters)?);
    }
    for parameter in &parameters {
        operand(&mut query, parameter)?;
    }
    let is_brief = query.pattern.is_generic && matches!(query.view, View::Queue | View::Process);
    query.all |= query.keywords.is_empty() && !is_brief;
    Ok(Command::Display(query))
}

/// STATS and GETDIAG turn a display of local queues into another.
fn choose_local_view(
    query: &mut Query,
    parameters: &mut Vec<Parameter>,
) -> Result<(), SyntaxError> {
    let chosen = parameters.iter().enumerate().find_map(|(index, it)| match it.name() {
        "STAT" | "STATS" | "STATISTICS" => Some((index, View::QueueStatus)),
        "GETDIAG" => Some((index, View::GetDiagnostics)),
        _ => None,
    });
    if let Some((index, view)) = chosen {
        parameters.remove(index).no_value()?;
        query.view = view;
        query.kinds = [Kind::LocalQueue].into();
    }
    Ok(())
}

fn operand(query: &mut Query, parameter: &Parameter) -> Result<(), Refusal> {
    let has_value = !parameter.values.is_empty();
    let (view, kinds) = (query.view, query.kinds.clone());
    let sort_of = |keyword: &str| fields::sort_of(view, &kinds, keyword);
    match parameter.name() {
        "ALL" if !has_value => query.all = true,
        "WHERE" => query.filter = Some(Filter::parse(parameter, sort_of)?),
        "AFTER" => query.after = Some(parameter.one_value()?.text.clone()),
        "TYPE" | "QTYPE" if has_value && view == View::Queue => {
            narrow(query, parameter.one_value()?)?
        }
        "TYPE" if has_value && view == View::QueueStatus => {
            parameter.one_value()?.one_of(&["QUEUE", "HANDLE"])?;
        }
        written => {
            let attribute = kinds.iter().find_map(|&kind| attributes::find_written(kind, written));
            let keyword = attribute.map_or(written, |attribute| attribute.name);
            if sort_of(keyword).is_none() {
                if view != View::QueueManager || foreign::queue_manager_attribute(keyword).is_none()
                {
                    let expected = "ALL, WHERE or a keyword that this display shows";
                    return Err(parameter.keyword.unexpected(expected).into());
                }
                query.without_effect.push(keyword.into());
            }
            parameter.no_value()?;
            query.keywords.push(keyword.into());
        }
    }
    Ok(())
}

fn narrow(query: &mut Query, queue_type: &Token) -> Result<(), SyntaxError> {
    match vocabulary::find(NOUNS, &queue_type.text).map(|noun| noun.2) {
        Some(Noun::Object(kind)) if query.kinds.contains(&kind) => query.kinds = [kind].into(),
        _ if queue_type.text == "ALL" => {}
        _ => {
            let mut allowed: Vec<_> =
                query.kinds.iter().map(|&kind| vocabulary::object_type(kind).keyword).collect();
            allowed.push("ALL");
            return Err(queue_type.unexpected(crate::lexer::alternatives(&allowed)));
        }
    }
    Ok(())
}
