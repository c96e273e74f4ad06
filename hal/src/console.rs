//! The operator's console, and the messages that it shows.

use alloc::string::{String, ToString};
use core::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// What the operator types arrives as [`crate::Event::ConsoleLine`].
pub trait Console {
    /// Shows one line, which holds no control characters.
    fn write_line(&self, line: &str);

    /// For a machine that can show a message's parts apart.
    fn write_message(&self, message: Message<'_>) {
        self.write_line(&message.to_string());
    }
}

/// A [`MessageId`] whose form the compiler checks.
#[macro_export]
macro_rules! id {
    ($text:literal) => {
        const { $crate::console::MessageId::parse($text).expect("not a message ID") }
    };
}

/// Three or four letters for the component, four digits, and a letter for the severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct MessageId(
    /// A short one starts with a blank.
    [u8; 9],
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
    Fatal,
}

impl MessageId {
    pub const fn parse(word: &str) -> Option<Self> {
        let (first, rest) = match word.as_bytes() {
            rest if rest.len() == 8 => (b' ', rest),
            [first @ b'A'..=b'Z', rest @ ..] => (*first, rest),
            _ => return None,
        };
        let [b'A'..=b'Z', b'A'..=b'Z', b'A'..=b'Z', number @ .., b'I' | b'W' | b'E' | b'T'] = rest
        else {
            return None;
        };
        let [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'] = number else { return None };
        let mut id = [first; 9];
        id.split_at_mut(1).1.copy_from_slice(rest);
        Some(Self(id))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("it is ASCII").trim_start()
    }

    pub fn severity(self) -> Severity {
        match self.0[8] {
            b'I' => Severity::Info,
            b'W' => Severity::Warning,
            b'E' => Severity::Error,
            _ => Severity::Fatal,
        }
    }
}

impl From<MessageId> for String {
    fn from(id: MessageId) -> Self {
        id.as_str().into()
    }
}

impl TryFrom<String> for MessageId {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        Self::parse(&word).ok_or("not a message ID")
    }
}

impl Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

/// One line of the console.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    /// `None` if it only goes on from another line, as a row of a display does.
    pub id: Option<MessageId>,
    /// Between the ID and the text: a blank, MQSC's colon, or z/TPF's time of day.
    pub separator: &'a str,
    pub text: &'a str,
    /// The queue that it is about.
    pub queue: Option<&'a str>,
    pub channel: Option<&'a str>,
}

impl<'a> Message<'a> {
    pub fn new(id: MessageId, text: &'a str) -> Self {
        Self { id: Some(id), separator: " ", ..Self::row(text) }
    }

    pub fn row(text: &'a str) -> Self {
        Self { text, ..Self::default() }
    }

    /// From a guest's serial console, which carries only text.
    pub fn read(line: &'a str) -> Self {
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        let Some(id) = MessageId::parse(first.trim_end_matches(':')) else {
            return Self::row(line);
        };
        let is_time = |word: &str| word.split('.').map(str::len).eq([2, 2, 2]) && word < "24";
        let text = rest.split_once(' ').filter(|(word, _)| is_time(word)).map_or(rest, |it| it.1);
        Self { separator: &line[id.as_str().len()..line.len() - text.len()], ..Self::new(id, text) }
    }
}

impl Display for Message<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.id.as_ref().map_or("", MessageId::as_str);
        write!(out, "{id}{}{}", self.separator, self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_id_is_one_and_a_line_that_is_read_is_shown_unchanged() {
        for word in ["", "HB0100I", "HBARS0100I", "HBAR010I", "HBAR0100X", " AMQ8147E", "hbar0100I"]
        {
            assert_eq!(MessageId::parse(word), None, "{word}");
        }
        for line in ["HBAR0402W 17.05.01 Q", "AMQ8147E: Not found.", "CPSE0002I", " a row", ""] {
            assert_eq!(Message::read(line).to_string(), line);
        }
    }
}
