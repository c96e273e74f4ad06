//! The language, with no queue manager behind it.

mod language;
mod layout;
mod properties;

use alloc::string::String;
use alloc::vec::Vec;

use super::command::Command;
use super::reply::Reply;
use super::{mqsc_lines, only_statement, parse};

fn parsed(text: &str) -> Result<Command, Reply> {
    parse::parse(&only_statement(text)?).command
}

fn command(text: &str) -> Command {
    parsed(text).unwrap_or_else(|refusal| panic!("{text}: {refusal:?}"))
}

fn refusal(text: &str) -> String {
    mqsc_lines(&parsed(text).expect_err(text)).concat()
}

fn texts(script: &str) -> Vec<String> {
    super::split(script).map(|statement| statement.text().into()).collect()
}
