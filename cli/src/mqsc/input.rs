//! Lines from a file, a pipe or a terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use highbar_text::{Decoded, TextError};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

/// The most that is held at once: a whole file, or one line of a pipe.
const BYTES_MAX: u64 = 64 << 20;
const HISTORY_FILE: &str = ".highbar_mqsc_history";

pub enum Line {
    Text(String),
    /// The user gave up on the command being typed.
    Cancelled,
    End,
}

pub struct Input {
    /// Decoded, and given out from the front.
    text: String,
    text_used: usize,
    lines_given: usize,
    more: More,
}

enum More {
    Nothing,
    /// Read a line at a time, so that a program can wait for each reply before it writes on.
    Pipe(Box<BufReader<Decoded<BufReader<File>>>>),
    Terminal(Box<DefaultEditor>),
}

impl Input {
    pub fn of_text(text: &str) -> Self {
        Self::new(text.into(), More::Nothing)
    }

    fn new(text: String, more: More) -> Self {
        Self { text, text_used: 0, lines_given: 0, more }
    }

    /// A file is decoded whole before any of it runs.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let file = match path {
            Some(path) => File::open(path).with_context(|| format!("cannot read {path:?}"))?,
            None if io::stdin().is_terminal() => return Self::terminal(),
            None => io::stdin().as_fd().try_clone_to_owned()?.into(),
        };
        if !file.metadata()?.is_file() {
            let reader = BufReader::new(Decoded::new(BufReader::new(file)));
            return Ok(Self::new(String::new(), More::Pipe(Box::new(reader))));
        }
        let mut bytes = Vec::new();
        file.take(BYTES_MAX + 1).read_to_end(&mut bytes).context(UNREADABLE)?;
        Ok(Self::new(decode(&bytes, 0)?, More::Nothing))
    }

    fn terminal() -> Result<Self> {
        let mut editor = DefaultEditor::new().context("cannot use the terminal")?;
        // There is none on first use, and commands work without it.
        let _ = history_path().map(|path| editor.load_history(&path));
        Ok(Self::new(String::new(), More::Terminal(editor.into())))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.more, More::Terminal(_))
    }

    /// Whether the next line is here already. If not, its writer may be waiting for a reply.
    pub fn has_line_ready(&self) -> bool {
        self.text_used < self.text.len()
            || matches!(&self.more, More::Pipe(reader) if reader.buffer().contains(&b'\n'))
    }

    /// Adds a line that was typed to the history, which is kept in a file.
    pub fn remember(&mut self, line: &str) {
        if let More::Terminal(editor) = &mut self.more
            && editor.add_history_entry(line).unwrap_or(false)
        {
            let _ = history_path().map(|path| editor.append_history(&path));
        }
    }

    pub fn next_line(&mut self, is_continuing: bool) -> Result<Line> {
        loop {
            if let Some(line) = self.text[self.text_used..].split_inclusive('\n').next() {
                self.text_used += line.len();
                self.lines_given += 1;
                return Ok(Line::Text(line.trim_end_matches('\n').into()));
            }
            self.text = match &mut self.more {
                More::Nothing => return Ok(Line::End),
                More::Pipe(reader) => {
                    let mut bytes = Vec::new();
                    let read = reader.take(BYTES_MAX + 1).read_until(b'\n', &mut bytes);
                    let at_line = || format!("{UNREADABLE}: line {}", self.lines_given + 1);
                    if read.with_context(at_line)? == 0 {
                        return Ok(Line::End);
                    }
                    decode(&bytes, self.lines_given)?
                }
                More::Terminal(editor) => {
                    match editor.readline(if is_continuing { "    > " } else { "MQSC> " }) {
                        Ok(typed) => typed + "\n",
                        Err(ReadlineError::Interrupted) => return Ok(Line::Cancelled),
                        Err(ReadlineError::Eof) => return Ok(Line::End),
                        Err(error) => return Err(error).context(UNREADABLE),
                    }
                }
            };
            self.text_used = 0;
        }
    }
}

const UNREADABLE: &str = "cannot read the commands";

fn decode(bytes: &[u8], lines_before: usize) -> Result<String> {
    ensure!(
        bytes.len() as u64 <= BYTES_MAX,
        "{UNREADABLE}: they are longer than {BYTES_MAX} bytes"
    );
    let in_script = |error: TextError| TextError { line: error.line + lines_before, ..error };
    highbar_text::decode(bytes).map_err(in_script).context(UNREADABLE)
}

fn history_path() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(HISTORY_FILE))
}
