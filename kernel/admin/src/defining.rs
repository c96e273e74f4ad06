//! DEFINEs that come together share their flushes, so that a long script takes seconds.
//!
//! Each has the outcome that it would have had alone, and no reply leaves before all are flushed.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_queues::{DEFINITIONS_TOGETHER_MAX, Definition, Kind, Qmgr, attribute};
use highbar_runtime::ecb::defer;

use super::authority::Gate;
use super::command::Command;
use super::objects::{self, Change, Target};
use super::parse::parse;
use super::reply::Reply;
use super::script::Statement;
use super::vocabulary::object_type;

/// Whether it defines a queue or a process, and so may share a request with its like.
pub fn is_define(statement: &Statement) -> bool {
    matches!(parse(statement).command, Ok(Command::Define { .. }))
}

/// A JSON array of commands. It gets an array of replies, or one refusal if none has run.
pub fn is_request(text: &str) -> bool {
    text.starts_with('[')
}

pub async fn answer(system: &System, caller: &Caller, request: &str) -> String {
    let texts = serde_json::from_str::<Vec<String>>(request).ok();
    let command = |text: &String| as_define(&super::only_statement(text).ok()?);
    let commands = texts.filter(|texts| texts.len() <= DEFINITIONS_TOGETHER_MAX);
    let Some(commands) = commands.and_then(|it| it.iter().map(command).collect::<Option<Vec<_>>>())
    else {
        let text = format_args!(
            "A list may have only DEFINEs of queues and processes, and at most \
             {DEFINITIONS_TOGETHER_MAX}. None of these has run."
        );
        return Reply::refusal(text).to_json();
    };
    let replies = run_all(system, caller, &commands).await;
    serde_json::to_string(&replies).expect("every key of a reply is a string")
}

/// Runs the DEFINEs with which these begin, or as many as go together.
pub async fn run_leading(system: &System, statements: &[Statement]) -> Vec<Reply> {
    let commands = statements.iter().take(DEFINITIONS_TOGETHER_MAX).map_while(as_define);
    run_all(system, &Caller::console(), &Vec::from_iter(commands)).await
}

fn as_define(statement: &Statement) -> Option<Command> {
    parse(statement).command.ok().filter(|command| matches!(command, Command::Define { .. }))
}

async fn run_all(system: &System, caller: &Caller, commands: &[Command]) -> Vec<Reply> {
    system.security.refresh_briefly().await;
    let (turn, mut drafts) = (system.qmgr.admin_turn().await, Drafts::default());
    let mut queues = Vec::new();
    for command in commands {
        let Command::Define { target, like, replace, change } = command else { continue };
        if drafts.bear_on(&system.qmgr, target, like.as_deref(), change) {
            drafts.store(&system.qmgr).await;
        }
        let draft = || objects::draft(system, target, like.as_deref(), *replace, change);
        drafts.add(Gate(system, caller).check(command).and_then(|()| draft()));
        queues.push((target.kind == Kind::LocalQueue).then_some(&target.name));
        defer().await;
    }
    drafts.store(&system.qmgr).await;
    drop(turn);
    for (reply, queue) in drafts.replies.iter_mut().zip(queues) {
        if let Some(name) = queue.filter(|_| reply.is_ok())
            && let Err(failure) = objects::let_channels_follow(system, name).await
        {
            *reply = failure;
        }
    }
    drafts.replies
}

#[derive(Default)]
struct Drafts {
    replies: Vec<Reply>,
    /// Those that are not stored yet, and the place of each one's reply.
    definitions: Vec<Definition>,
    places: Vec<usize>,
}

impl Drafts {
    /// Whether storing them might change what this DEFINE does, or whether it is allowed.
    fn bear_on(&self, qmgr: &Qmgr, target: &Target, like: Option<&str>, change: &Change) -> bool {
        let model = like.or(object_type(target.kind).defaults).unwrap_or_default();
        let given = change.values.iter().filter_map(|(_, value)| value.text());
        let mut names = given.chain([&target.name, model]);
        // A stream queue is checked through any aliases that lead to it.
        let has_stream = change.values.iter().any(|(it, _)| it.id == attribute::STREAMQ)
            || qmgr
                .definition(target.kind, model)
                .is_some_and(|it| it.text(attribute::STREAMQ).is_some());
        has_stream || names.any(|name| self.definitions.iter().any(|it| it.name == name))
    }

    fn add(&mut self, draft: Result<(Definition, Reply), Reply>) {
        let reply = draft.map(|(definition, reply)| {
            self.definitions.push(definition);
            self.places.push(self.replies.len());
            reply
        });
        self.replies.push(reply.unwrap_or_else(|failure| failure));
    }

    async fn store(&mut self, qmgr: &Qmgr) {
        let outcomes = qmgr.define_all(&core::mem::take(&mut self.definitions)).await;
        for (place, outcome) in self.places.drain(..).zip(outcomes) {
            if let Err(reason) = outcome {
                self.replies[place] = objects::not_stored(reason);
            }
        }
    }
}
