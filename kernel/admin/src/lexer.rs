//! Reads the keywords and values of one command, in either spelling.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;

/// The most of a user's text that an error repeats.
const FOUND_CHARACTERS_MAX: usize = 48;
/// More than the longest command of IBM's own dumps has.
const PARAMETERS_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// `KEYWORD(value)`
    Mqsc,
    /// `KEYWORD-value`, for every command that starts with Z.
    Tpf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub offset: usize,
    pub text: String,
}

impl SyntaxError {
    pub fn new(offset: usize, expected: impl Display, found: &str) -> Self {
        let mut shown: String = found.chars().take(FOUND_CHARACTERS_MAX).collect();
        if shown.len() < found.len() {
            shown.push_str("...");
        }
        let shown = shown.replace(is_unprintable, "\u{FFFD}");
        let found = if shown.is_empty() { "nothing".into() } else { format!("\"{shown}\"") };
        Self { offset, text: format!("expected {expected}, found {found}") }
    }
}

/// A keyword or a value: upper-cased unless it was quoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub text: String,
    pub offset: usize,
    pub quoted: bool,
}

impl Token {
    pub fn unexpected(&self, expected: impl Display) -> SyntaxError {
        SyntaxError::new(self.offset, expected, &self.text)
    }

    /// The index of this word among `words`.
    pub fn one_of(&self, words: &[&str]) -> Result<usize, SyntaxError> {
        let index = words.iter().position(|word| word.eq_ignore_ascii_case(&self.text));
        index.ok_or_else(|| self.unexpected(alternatives(words)))
    }
}

/// Gives "A, B or C".
pub fn alternatives(words: &[&str]) -> String {
    match words {
        [first @ .., last] if !first.is_empty() => format!("{} or {last}", first.join(", ")),
        _ => words.concat(),
    }
}

/// A keyword with what its parentheses or hyphen hold. A flag has no values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub keyword: Token,
    pub values: Vec<Token>,
    pub end: usize,
}

impl Parameter {
    pub fn name(&self) -> &str {
        &self.keyword.text
    }

    pub fn one_value(&self) -> Result<&Token, SyntaxError> {
        let name = self.name();
        match self.values.as_slice() {
            [value] => Ok(value),
            [] => Err(SyntaxError::new(self.end, format_args!("a value for {name}"), "")),
            [_, extra, ..] => Err(extra
                .unexpected(format_args!("one value for {name} (put text with blanks in quotes)"))),
        }
    }

    pub fn no_value(&self) -> Result<(), SyntaxError> {
        let Some(value) = self.values.first() else { return Ok(()) };
        Err(value.unexpected(format_args!("no value after {}", self.name())))
    }
}

/// Reads on demand, so that a command which is not offered is named whatever its operands hold.
pub struct Lexer<'a> {
    text: &'a str,
    offset: usize,
    pub spelling: Spelling,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, spelling: Spelling::Mqsc }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The next keyword, or `None` at the end of the command.
    pub fn keyword(&mut self) -> Result<Option<Token>, SyntaxError> {
        self.skip_separators();
        if self.eat(';') {
            self.skip_separators();
            if !self.rest().is_empty() {
                return Err(self.unexpected("a new line for the command after \";\""));
            }
        }
        if self.rest().is_empty() {
            return Ok(None);
        }
        let word =
            self.take_while(|character| character.is_ascii_alphanumeric() || character == '?');
        if word.text.is_empty() { Err(self.unexpected("a keyword")) } else { Ok(Some(word)) }
    }

    pub fn required_keyword(&mut self, expected: impl Display) -> Result<Token, SyntaxError> {
        self.keyword()?.ok_or_else(|| self.unexpected(expected))
    }

    /// Reads the values, if any, of the keyword that was just read.
    pub fn operand(&mut self, keyword: Token) -> Result<Parameter, SyntaxError> {
        let keyword_end = self.offset;
        let mut values = Vec::new();
        if self.spelling == Spelling::Tpf && (self.eat('-') || self.eat('=')) {
            values.push(self.value(format_args!("a value for {}", keyword.text))?);
            return Ok(Parameter { keyword, values, end: self.offset });
        }
        if self.rest().starts_with(['-', '=']) {
            let expected = "\"(\"; only commands that start with ZMQSC use KEYWORD-value";
            return Err(self.unexpected(expected));
        }
        self.skip_separators();
        if !self.eat('(') {
            return Ok(Parameter { keyword, values, end: keyword_end });
        }
        self.skip_separators();
        values.push(self.value(format_args!("a value for {} (' ' is blank)", keyword.text))?);
        loop {
            self.skip_separators();
            if self.eat(')') {
                return Ok(Parameter { keyword, values, end: self.offset });
            }
            values.push(self.value(format_args!("\")\" to close {}", keyword.text))?);
        }
    }

    /// All the parameters that are left. None may come twice.
    pub fn parameters(&mut self) -> Result<Vec<Parameter>, SyntaxError> {
        let mut parameters: Vec<Parameter> = Vec::new();
        while let Some(keyword) = self.keyword()? {
            if parameters.iter().any(|earlier| earlier.name() == keyword.text) {
                return Err(keyword.unexpected("each keyword only once"));
            }
            if parameters.len() == PARAMETERS_MAX {
                return Err(keyword.unexpected(format_args!("at most {PARAMETERS_MAX} keywords")));
            }
            parameters.push(self.operand(keyword)?);
        }
        Ok(parameters)
    }

    /// Takes the rest of the command if it is just one of `words`.
    pub fn eat_last_word(&mut self, words: &[&str]) -> bool {
        let is_last = words.iter().any(|word| self.rest().trim().eq_ignore_ascii_case(word));
        if is_last {
            self.offset = self.text.len();
        }
        is_last
    }

    pub fn end(&mut self) -> Result<(), SyntaxError> {
        self.keyword()?.map_or(Ok(()), |extra| Err(extra.unexpected("the end of the command")))
    }

    fn value(&mut self, expected: impl Display) -> Result<Token, SyntaxError> {
        if self.rest().starts_with('\'') {
            return self.quoted();
        }
        let word = self.take_while(|character| {
            character.is_ascii_graphic() && !"(),;'\"`".contains(character)
        });
        match self.rest().chars().next() {
            Some(odd) if !is_separator(odd) && !"();".contains(odd) => {
                Err(self.unexpected("straight single quotes around a value with this character"))
            }
            _ if word.text.is_empty() => Err(self.unexpected(expected)),
            _ => Ok(word),
        }
    }

    fn quoted(&mut self) -> Result<Token, SyntaxError> {
        let offset = self.offset;
        let (from_quote, mut text) = (self.rest(), String::new());
        let unclosed = || SyntaxError::new(offset, "a quote to close this one", from_quote);
        self.eat('\'');
        loop {
            let character = self.rest().chars().next().ok_or_else(unclosed)?;
            if character != '\t' && is_unprintable(character) {
                return Err(self.unexpected("printable text"));
            }
            self.offset += character.len_utf8();
            if character == '\'' && !self.eat('\'') {
                // MQ pads every string with blanks, so trailing ones mean nothing.
                text.truncate(text.trim_end_matches(' ').len());
                return Ok(Token { text, offset, quoted: true });
            }
            text.push(if character == '\t' { ' ' } else { character });
        }
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> Token {
        let (offset, rest) = (self.offset, self.rest());
        let word = &rest[..rest.len() - rest.trim_start_matches(wanted).len()];
        self.offset += word.len();
        Token { text: word.to_ascii_uppercase(), offset, quoted: false }
    }

    fn unexpected(&self, expected: impl Display) -> SyntaxError {
        let found = self.rest().split(char::is_whitespace).next().unwrap_or_default();
        SyntaxError::new(self.offset, expected, found)
    }

    fn skip_separators(&mut self) {
        self.offset = self.text.len() - self.rest().trim_start_matches(is_separator).len();
    }

    fn eat(&mut self, character: char) -> bool {
        let is_next = self.rest().starts_with(character);
        if is_next {
            self.offset += character.len_utf8();
        }
        is_next
    }

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || character == ','
}

/// Controls, and the invisible characters that would reorder a display or vanish from a dump.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FEFF}')
}

/// Writes `text` so that the lexer reads it back unchanged.
pub fn quote(text: &str) -> String {
    if text.is_empty() { "' '".into() } else { format!("'{}'", text.replace('\'', "''")) }
}
