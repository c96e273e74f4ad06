//! The operator's console.

use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_hal::console::Message;
use highbar_runtime::ecb::defer;

use super::command::Command;
use super::lexer::Spelling;
use super::parse::{Parsed, parse};
use super::render::{Line, mqsc_layout, printable, tpf_lines};
use super::reply::Reply;
use super::script::{Splitter, Statement};

/// The program of the console ECB.
pub async fn serve_console(system: System) {
    let mut splitter = Splitter::default();
    loop {
        let line = system.ecbs.console_line().await;
        // The console's input may be a file.
        let line = line.trim_start_matches(highbar_text::BYTE_ORDER_MARK);
        if let Some((tag, command)) = super::split_tag(line).filter(|_| !splitter.is_continuing()) {
            super::tagged::start(&system, tag, command);
        } else if let Some(statement) = splitter.push(line) {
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
        Ok(Command::End) => Reply::refusal("The console stays open. STOP QMGR stops the system."),
        Ok(command) => super::run(system, &Caller::console(), command).await,
        Err(refusal) => refusal,
    };
    show_pages(system, spelling, reply).await;
}

pub(super) async fn show_pages(system: &System, spelling: Spelling, mut reply: Reply) {
    let (console, mut is_first_page) = (&system.console, true);
    loop {
        let lines = match spelling {
            Spelling::Mqsc => mqsc_layout(&reply),
            Spelling::Tpf => tpf_lines(&reply, is_first_page),
        };
        for line in lines {
            match (line, spelling) {
                (Line::Numbered(id, text), Spelling::Tpf) => console.say(id, text),
                (Line::Plain(text), Spelling::Tpf) => console.show(Message::row(&text)),
                (Line::Numbered(id, text), _) => {
                    let text = printable(&text);
                    console.show(Message { separator: ": ", ..Message::new(id, &text) });
                }
                (Line::Plain(text), _) => console.show(Message::row(&printable(&text))),
            }
            // A console can be slow, and clients must not wait for a long display.
            defer().await;
        }
        let Some(next) = reply.next else { return };
        reply = super::execute(system, &next).await;
        is_first_page = false;
    }
}
