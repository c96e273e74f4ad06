//! Sends a script's commands and shows their replies. DEFINEs that are at hand go in one request.

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use highbar_kernel::admin::{self, Reply, Statement, Summary};
use highbar_kernel::qmgr::DEFINITIONS_TOGETHER_MAX;
use serde::Serialize;

use super::{Interpreter, all_pages, print};

/// Even with every byte escaped once, they are within the limit for one command.
const HELD_BYTES_MAX: usize = admin::COMMAND_BYTES_MAX / 4;

pub struct Runner {
    /// None when commands are only checked.
    connection: Option<Interpreter>,
    json: bool,
    pub summary: Summary,
    /// DEFINEs that have not been sent, each with the lines to be repeated after its reply.
    held: Vec<(Statement, Vec<String>)>,
    /// An earlier release takes no list of commands.
    takes_lists: bool,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    line: usize,
    command: &'a str,
    #[serde(flatten)]
    reply: &'a Reply,
}

impl Runner {
    pub fn new(connection: Option<Interpreter>, json: bool) -> Self {
        let takes_lists = connection.is_some();
        Self { connection, json, summary: Summary::default(), held: Vec::new(), takes_lists }
    }

    pub fn next_number(&self) -> u64 {
        self.summary.read + self.held.len() as u64 + 1
    }

    /// Shows lines of the script, after the replies to all before them.
    pub fn echo(&mut self, lines: Vec<String>) -> Result<()> {
        let Some((_, after)) = self.held.last_mut() else { return print(lines) };
        after.extend(lines);
        if after.len() > DEFINITIONS_TOGETHER_MAX { self.send_held() } else { Ok(()) }
    }

    pub fn run(&mut self, statement: Statement) -> Result<ControlFlow<()>> {
        let may_be_held = self.takes_lists && admin::is_define(&statement);
        let held_bytes: usize = self.held.iter().map(|(it, _)| it.text().len()).sum();
        if !may_be_held
            || self.held.len() == DEFINITIONS_TOGETHER_MAX
            || held_bytes + statement.text().len() > HELD_BYTES_MAX
        {
            self.send_held()?;
        }
        if !may_be_held {
            return self.run_alone(&statement);
        }
        self.held.push((statement, Vec::new()));
        Ok(ControlFlow::Continue(()))
    }

    pub fn send_held(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        let mut replies = self.run_together(&held)?.into_iter();
        for (statement, lines_after) in held {
            match replies.next() {
                Some(reply) => self.show(&statement, &reply)?,
                None => _ = self.run_alone(&statement)?,
            }
            print(lines_after)?;
        }
        Ok(())
    }

    /// Gives a reply for each, or none if none has run.
    fn run_together(&mut self, held: &[(Statement, Vec<String>)]) -> Result<Vec<Reply>> {
        let (Some(connection), [(first, _), .., (last, _)]) = (&mut self.connection, held) else {
            return Ok(Vec::new());
        };
        let (first, last) = (first.first_line(), last.first_line());
        let in_doubt = || {
            format!(
                "the commands at lines {first} to {last} may or may not have run, and no later one has"
            )
        };
        let request = serde_json::to_string(&Vec::from_iter(held.iter().map(|it| it.0.text())))?;
        let answer = connection(&request).with_context(in_doubt)?;
        self.takes_lists = answer.starts_with('[');
        if !self.takes_lists {
            return Ok(Vec::new());
        }
        let replies = serde_json::from_str::<Vec<Reply>>(&answer).ok();
        let replies = replies.filter(|replies| replies.len() == held.len());
        replies.context("the reply cannot be understood").with_context(in_doubt)
    }

    fn run_alone(&mut self, statement: &Statement) -> Result<ControlFlow<()>> {
        let Some(checked) = admin::check(statement) else { return Ok(ControlFlow::Break(())) };
        // The queue manager judges whatever can be sent, as it may be newer than this program.
        let connection = self.connection.as_mut().filter(|_| statement.fault().is_none());
        let line = statement.first_line();
        let in_doubt =
            || format!("the command at line {line} may or may not have run, and no later one has");
        let reply = match connection {
            Some(connection) => {
                let mut reply = all_pages(connection, statement.text()).with_context(in_doubt)?;
                statement.relocate(&mut reply);
                reply
            }
            None => checked,
        };
        self.show(statement, &reply).map(ControlFlow::Continue)
    }

    fn show(&mut self, statement: &Statement, reply: &Reply) -> Result<()> {
        self.summary.count(reply.outcome);
        if !self.json {
            return print(admin::mqsc_lines(reply));
        }
        let hidden = admin::without_secrets(statement.text());
        let command = hidden.as_deref().unwrap_or(statement.text());
        print([serde_json::to_string(&JsonLine { line: statement.first_line(), command, reply })?])
    }
}
