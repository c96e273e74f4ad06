//! The operator's console, and the commands that run at start-up.

use super::command::Command;
use super::lexer::Spelling;
use super::parse::{Parsed, parse};
use super::render::{TpfLine, mqsc_lines, tpf_lines};
use super::reply::{Reply, Summary, id};
use super::script::{self, Splitter, Statement};
use crate::ecb::defer;
use crate::security::Caller;
use crate::system::System;

/// The program of the console ECB.
pub async fn serve_console(system: System) {
    let mut splitter = Splitter::default();
    loop {
        let line = system.ecbs.console_line().await;
        if let Some((tag, command)) = super::split_tag(&line).filter(|_| !splitter.is_continuing())
        {
            super::tagged::start(&system, tag, command);
        } else if let Some(statement) = splitter.push(&line) {
            // An error then counts lines from the start of this command, not of the day.
            splitter = Splitter::default();
            run_and_show(&system, &statement).await;
        } else if !splitter.is_continuing() {
            splitter = Splitter::default();
        }
    }
}

async fn run_and_show(system: &System, statement: &Statement) {
    let Parsed { spelling, command } = parse(statement);
    let reply = match command {
        Ok(Command::End) => {
            Reply::failed(id::REFUSED, "The console stays open. STOP QMGR stops the system.")
        }
        Ok(command) => super::run(system, &Caller::console(), command).await,
        Err(refusal) => refusal,
    };
    show_pages(system, spelling, reply).await;
}

async fn show_pages(system: &System, spelling: Spelling, mut reply: Reply) {
    let mut is_first_page = true;
    loop {
        let lines = match spelling {
            Spelling::Mqsc => mqsc_lines(&reply).into_iter().map(TpfLine::Plain).collect(),
            Spelling::Tpf => tpf_lines(&reply, is_first_page),
        };
        for line in lines {
            match line {
                TpfLine::Numbered(id, text) => system.console.say(&id, text),
                TpfLine::Plain(text) => system.console.line(&text),
            }
            // A console can be slow, and clients must not wait for a long display.
            defer().await;
        }
        let Some(next) = reply.next else { return };
        reply = super::execute(system, &next).await;
        is_first_page = false;
    }
}

/// Runs a start-up script. A command that fails is shown and passed over, since the same script
/// runs at every start and its objects exist from the second on.
pub async fn run_start_up_script(system: &System, script: &str) {
    // A full volume must still come up and drain, so this is no reason to stop.
    if let Err(reason) = super::objects::define_defaults(system).await {
        system.console.say(
            id::START_UP_FAILURE,
            format_args!("The SYSTEM.DEFAULT objects were not made: {reason}"),
        );
    }
    let mut summary = Summary::default();
    for statement in script::split(script) {
        let Parsed { spelling, command } = parse(&statement);
        let reply = match command {
            Ok(Command::End) => break,
            Ok(command) => super::run(system, &Caller::console(), command).await,
            Err(refusal) => refusal,
        };
        summary.count(reply.outcome);
        if !reply.is_ok() {
            let line = statement.first_line();
            system.console.say(
                id::START_UP_FAILURE,
                format_args!("The start-up command at line {line} failed:"),
            );
        }
        let is_routine = reply.messages.iter().all(|message| message.id.ends_with('I'));
        if !is_routine || !reply.objects.is_empty() || !reply.lines.is_empty() {
            show_pages(system, spelling, reply).await;
        }
    }
    if summary.read > 0 {
        system
            .console
            .say(id::START_UP, format_args!("Start-up script: {}", summary.lines().join(" ")));
    }
}
