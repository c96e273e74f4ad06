//! Cuts a script into commands by runmqsc's rules for comments and continuation lines.

use alloc::string::String;
use alloc::vec::Vec;

use super::reply::{Position, Reply};

/// The longest command, in bytes, once its lines are joined.
pub const COMMAND_BYTES_MAX: usize = 32 * 1024;

/// One command of a script, and where its parts came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    text: String,
    first_line: usize,
    /// One for each line that added text, so never more than `text` has bytes.
    pieces: Vec<Piece>,
    fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Piece {
    offset: usize,
    position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    TooLong,
    Unfinished,
}

impl Statement {
    /// The command on one line.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn first_line(&self) -> usize {
        self.first_line
    }

    /// The error of a command that could not even be put together. It must not be run.
    pub fn fault(&self) -> Option<Reply> {
        let expected = match self.fault? {
            Fault::TooLong => &format!("a command of at most {COMMAND_BYTES_MAX} bytes"),
            Fault::Unfinished => "a line to continue the command, found the end of the input",
        };
        Some(Reply::syntax_error(self.locate(self.text.len()), format_args!("expected {expected}")))
    }

    /// Where in the script the byte at `offset` of [`Self::text`] stands.
    pub fn locate(&self, offset: usize) -> Position {
        let Some(piece) = self.pieces.iter().rfind(|piece| piece.offset <= offset) else {
            return Position { line: self.first_line, column: 1 };
        };
        let before = self.text.get(piece.offset..offset).map_or(0, |text| text.chars().count());
        Position { line: piece.position.line, column: piece.position.column + before }
    }

    /// Makes the position in a reply to [`Self::text`] alone a position in the script.
    pub fn relocate(&self, reply: &mut Reply) {
        if let Some(position) = &mut reply.position {
            let character = self.text.char_indices().nth(position.column.saturating_sub(1));
            *position = self.locate(character.map_or(self.text.len(), |(offset, _)| offset));
        }
    }

    fn append(&mut self, text: &str, position: Position) {
        if self.fault.is_some() {
            return;
        }
        let kept = &text[..text.floor_char_boundary(COMMAND_BYTES_MAX - self.text.len())];
        if !kept.is_empty() {
            self.pieces.push(Piece { offset: self.text.len(), position });
            self.text.push_str(kept);
        }
        if kept.len() < text.len() {
            self.fault = Some(Fault::TooLong);
        }
    }
}

/// Takes lines as they come, from a file, a terminal or the console.
#[derive(Default)]
pub struct Splitter {
    lines_read: usize,
    open: Option<Statement>,
    skip_indent: bool,
}

impl Splitter {
    /// Whether the last line asked for another.
    pub fn is_continuing(&self) -> bool {
        self.open.is_some()
    }

    /// Whether `line`, if it came next, would be the first line of a command.
    pub fn starts_command(&self, line: &str) -> bool {
        let line = line.trim();
        !self.is_continuing() && !line.is_empty() && line != ";" && !line.starts_with('*')
    }

    /// Returns the command that `line` completes, if it does.
    pub fn push(&mut self, line: &str) -> Option<Statement> {
        self.lines_read += 1;
        // Inside a command only column 1 makes a comment: an indented star may be a generic name.
        let is_text =
            if self.is_continuing() { !line.starts_with('*') } else { self.starts_command(line) };
        if !is_text {
            return None;
        }
        let mut statement = self.open.take().unwrap_or(Statement {
            text: String::new(),
            first_line: self.lines_read,
            pieces: Vec::new(),
            fault: None,
        });
        let line = line.trim_end();
        let kept = if self.skip_indent { line.trim_start() } else { line };
        let column = line[..line.len() - kept.len()].chars().count() + 1;
        let continued = kept.strip_suffix(['+', '-']);
        statement.append(continued.unwrap_or(kept), Position { line: self.lines_read, column });
        self.skip_indent = kept.ends_with('+');
        if continued.is_none() {
            return Some(statement);
        }
        self.open = Some(statement);
        None
    }

    /// Ends the input. A command that was cut off comes back with a fault, so half of it never runs.
    pub fn finish(&mut self) -> Option<Statement> {
        self.skip_indent = false;
        let mut statement = self.open.take()?;
        statement.fault.get_or_insert(Fault::Unfinished);
        Some(statement)
    }
}

/// The commands of a whole script that [`highbar_text::decode`] has cleaned.
pub fn split(script: &str) -> impl Iterator<Item = Statement> {
    let mut splitter = Splitter::default();
    let mut lines = script.lines();
    core::iter::from_fn(move || {
        lines.by_ref().find_map(|line| splitter.push(line)).or_else(|| splitter.finish())
    })
}
