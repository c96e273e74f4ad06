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
