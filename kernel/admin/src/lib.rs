//! Administration: one command model, spelt as MQSC or as ZMQSC.
//!
//! A script is cut into statements (`script`), each is parsed into a command (`parse`) and run,
//! and the reply, which is data (`reply`), is laid out by whoever asked (`render`).
#![allow(clippy::result_large_err, reason = "a failure is a whole reply, and commands are rare")]
#![no_std]
#![forbid(unsafe_code)]

#[macro_use(format)]
extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

mod attributes;
mod authority;
mod channels;
mod command;
mod command_socket;
mod console;
mod defining;
mod diagnostics;
mod display;
pub mod doctor;
mod dump;
mod fields;
mod foreign;
mod help;
mod lexer;
mod moving;
mod mqi;
mod objects;
mod operator;
mod parse;
mod query;
mod render;
mod replication;
mod reply;
mod script;
mod secrets;
mod security;
mod start_up;
mod status;
pub mod survey;
mod tagged;
#[cfg(test)]
mod tests;
mod vocabulary;

use alloc::string::String;
use core::pin::pin;

use authority::Gate;
use command::Command;
use highbar_broker::registry::Call;
use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_queues::Kind;

pub use command_socket::serve_command_socket;
pub use console::serve_console;
pub use defining::is_define;
pub use render::{mqsc_lines, printable};
pub use reply::{Datum, Message, Object, Outcome, Position, Reply, Summary, View, id};
pub use script::{COMMAND_BYTES_MAX, Splitter, Statement, split};
pub use secrets::without_secrets;
pub use start_up::{ScriptError, check_start_up_script, run_start_up_script};
pub use status::{Condition, CopyStatus, Keyword};
pub use tagged::split_tag;
pub use vocabulary::verbs_and_nouns;

/// A longer display or dump comes in pages; see [`Reply::next`].
pub const OBJECTS_PER_REPLY_MAX: usize = 100;

/// Runs one MQSC or ZMQSC command, which may have comments and continuation lines, as the console.
pub async fn execute(system: &System, command: &str) -> Reply {
    execute_for(system, &Caller::console(), command).await
}

pub async fn execute_for(system: &System, caller: &Caller, command: &str) -> Reply {
    match only_statement(command).and_then(|statement| parse::parse(&statement).command) {
        Ok(command) => run(system, caller, command).await,
        Err(refusal) => refusal,
    }
}

/// [`execute`], with the reply as JSON.
pub async fn answer(system: &System, caller: &Caller, request: &str) -> String {
    if mqi::is_request(request) {
        let answer = pin!(mqi::answer(Gate(system, caller), request));
        return system.registry.waits().watch(Call::Command, &caller.user, answer).await.to_json();
    }
    if defining::is_request(request) {
        let answer = pin!(defining::answer(system, caller, request));
        return system.registry.waits().watch(Call::Command, &caller.user, answer).await;
    }
    execute_for(system, caller, request).await.to_json()
}

/// What can be said of a command without a queue manager. `None` if it ends the script.
pub fn check(statement: &Statement) -> Option<Reply> {
    Some(match parse::parse(statement).command {
        Ok(Command::End) => return None,
        Ok(Command::Help(topic)) => help::help(&topic),
        Ok(Command::Define { change, .. } | Command::Alter { change, .. }) => Reply {
            messages: objects::warning(&change.without_effect).into_iter().collect(),
            ..Reply::default()
        },
        Ok(_) => Reply::default(),
        Err(refusal) => refusal,
    })
}

fn only_statement(text: &str) -> Result<Statement, Reply> {
    let mut statements = split(text);
    let (position, text) = match (statements.next(), statements.next()) {
        (Some(statement), None) => return Ok(statement),
        (None, _) => (Position { line: 1, column: 1 }, "expected a command, found nothing"),
        (_, Some(second)) => {
            (second.locate(0), "expected one command in a request, found a second")
        }
    };
    Err(Reply::syntax_error(position, text))
}

async fn run(system: &System, caller: &Caller, command: Command) -> Reply {
    let work = pin!(carry_out(system, caller, command));
    system.registry.waits().watch(Call::Command, &caller.user, work).await
}

async fn carry_out(system: &System, caller: &Caller, command: Command) -> Reply {
    system.security.refresh_briefly().await;
    let gate = Gate(system, caller);
    if let Err(refusal) = gate.check(&command) {
        return refusal;
    }
    let changed_queue = match &command {
        Command::Define { target, .. }
        | Command::Alter { target, .. }
        | Command::Delete { target, .. } => {
            (target.kind == Kind::LocalQueue).then(|| target.name.clone())
        }
        _ => None,
    };
    let result = match command {
        Command::Define { target, like, replace, change } => {
            objects::define(system, &target, like.as_deref(), replace, &change).await
        }
        Command::Alter { target, force, change } => {
            objects::alter(system, &target, force, &change).await
        }
        Command::Delete { target, purge, may_be_missing, with_authority } => {
            let mut result = objects::delete(system, &target, purge, may_be_missing).await;
            if let Ok(Reply { messages, .. }) = &mut result
                && with_authority
                && !messages.iter().any(|it| it.id == id::NO_MATCH)
            {
                messages.extend(security::forget_object(system, &target).await);
            }
            result
        }
        Command::Clear { queue } => objects::clear(system, &queue).await,
        Command::Move { from, to, add } => {
            moving::move_messages(system, caller, &from, &to, add).await
        }
        Command::Replay(replay) => moving::replay(system, caller, &replay).await,
        Command::Display(query) => Ok(display::display(gate, &query).await),
        Command::Security(request) => security::run(system, caller, request).await,
        Command::Channel(request) => channels::run(system, request).await,
        Command::Diagnose(request) => diagnostics::run(system, request).await,
        Command::Dump { after } => Ok(dump::dump(system, after.as_ref())),
        Command::DisplayKeypoint => operator::display_keypoint(system).await,
        Command::AlterKeypoint(settings) => operator::alter_keypoint(system, &settings).await,
        Command::Cycle { to_norm } => Ok(operator::cycle(system, to_norm)),
        Command::Checkpoint => operator::checkpoint(system).await,
        Command::Stop => Ok(operator::stop(system)),
        Command::Replicate(command) => replication::run(system, command).await,
        Command::Ping => Ok(Reply::done(id!("AMQ8415I"), "The queue manager answers.")),
        Command::Help(topic) => Ok(help::help(&topic)),
        Command::End => Ok(Reply::default()),
    };
    if let Some(name) = changed_queue.filter(|_| result.is_ok())
        && let Err(failure) = objects::let_channels_follow(system, &name).await
    {
        return failure;
    }
    result.unwrap_or_else(|failure| failure)
}
