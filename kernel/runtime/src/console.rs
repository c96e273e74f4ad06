//! Messages to the operator.

use alloc::format;
use alloc::string::String;
use core::fmt::Display;

use crate::ecb::Ecbs;

#[derive(Clone)]
pub struct Console(Ecbs);

impl Console {
    pub fn new(ecbs: Ecbs) -> Self {
        Self(ecbs)
    }

    /// Writes a message as z/TPF does: its ID, the time in UTC, the text.
    pub fn say(&self, id: &str, text: impl Display) {
        let seconds = self.0.wall_ms() / 1000;
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        self.line(&format!("{id} {hour:02}.{minute:02}.{second:02} {text}"));
    }

    pub fn line(&self, text: &str) {
        self.0.platform().write_line(&escape_controls(text));
    }
}

/// Spells out control characters, so that no user's text can forge a line or drive a terminal.
pub fn escape_controls(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// A line's ID, and its text without the time. `None` if it only goes on from another line.
pub fn split_message(line: &str) -> Option<(&str, &str)> {
    let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
    let id = Some(first.trim_end_matches(':')).filter(|id| is_message_id(id))?;
    let is_time = |word: &str| word.split('.').map(str::len).eq([2, 2, 2]) && word < "24";
    Some((id, rest.split_once(' ').filter(|(word, _)| is_time(word)).map_or(rest, |it| it.1)))
}

/// Three or four letters for the component, four digits, and a letter for the severity.
pub fn is_message_id(word: &str) -> bool {
    let Some((component, rest)) = word.as_bytes().split_last_chunk::<5>() else { return false };
    (3..=4).contains(&component.len())
        && component.iter().all(u8::is_ascii_uppercase)
        && rest[..4].iter().all(u8::is_ascii_digit)
        && b"IWET".contains(&rest[4])
}
