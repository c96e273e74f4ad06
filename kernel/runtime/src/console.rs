//! Messages to the operator.

use alloc::format;
use alloc::string::{String, ToString};
use core::fmt::Display;

use highbar_hal::Utc;
use highbar_hal::console::{Message, MessageId};

use crate::ecb::Ecbs;

#[derive(Clone)]
pub struct Console(Ecbs);

impl Console {
    pub fn new(ecbs: Ecbs) -> Self {
        Self(ecbs)
    }

    /// Writes a message as z/TPF does: its ID, the time in UTC, the text.
    pub fn say(&self, id: MessageId, text: impl Display) {
        self.stamp(Message::new(id, &text.to_string()));
    }

    pub fn say_of_queue(&self, id: MessageId, name: &str, text: impl Display) {
        self.stamp(Message { queue: Some(name), ..Message::new(id, &text.to_string()) });
    }

    pub fn say_of_channel(&self, id: MessageId, name: &str, text: impl Display) {
        self.stamp(Message { channel: Some(name), ..Message::new(id, &text.to_string()) });
    }

    fn stamp(&self, message: Message<'_>) {
        let time = Utc::at(self.0.wall().millis()).map(|at| at.time('.')).unwrap_or_default();
        self.show(Message { separator: &format!(" {time} "), ..message });
    }

    /// Without the time.
    pub fn show(&self, message: Message<'_>) {
        self.0
            .platform()
            .write_message(Message { text: &escape_controls(message.text), ..message });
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
