//! Repeats a script's lines, and gives typed ones to the history, but never with a secret.
//!
//! A password may be on any line of its command, so lines are held until the command is whole.

use highbar_kernel::admin::{self, Statement};

use super::input::Input;

/// More lines of one command than this are not repeated.
const LINES_HELD_MAX: usize = 4096;

pub struct Echo {
    is_on: bool,
    /// A command's first line has its number.
    held: Vec<(Option<u64>, String)>,
}

impl Echo {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, held: Vec::new() }
    }

    pub fn hold(&mut self, number: Option<u64>, line: &str) {
        if self.held.len() < LINES_HELD_MAX {
            self.held.push((number, line.into()));
        }
    }

    /// `statement` is what the lines have made, unless they are blank or a comment. Returns
    /// what is to be shown.
    pub fn release(&mut self, statement: Option<&Statement>, input: &mut Input) -> Vec<String> {
        let (mut lines, mut echoed) = (std::mem::take(&mut self.held), Vec::new());
        let hidden = statement.and_then(|statement| admin::without_secrets(statement.text()));
        if let (Some(hidden), Some((number, _))) = (&hidden, lines.first()) {
            lines = vec![(*number, hidden.clone())];
        }
        for (number, mut line) in lines {
            match admin::without_secrets(&line) {
                Some(shown) => line = shown,
                None if hidden.is_none() => input.remember(&line),
                None => {}
            }
            let number = number.map(|number| number.to_string()).unwrap_or_default();
            let line = format!("{number:>6} : {}", admin::printable(&line));
            echoed.extend(self.is_on.then(|| line.trim_end().to_owned()));
        }
        echoed
    }
}
