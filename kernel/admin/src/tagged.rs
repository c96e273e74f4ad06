//! Console commands from a program. `@7 PING QMGR` is answered by one line: `@7 ` and JSON.

use alloc::string::String;

use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_hal::console::Message;
use highbar_runtime::ecb::Class;

use super::reply::Reply;

/// The tag and the rest, of a command or of its answer.
pub fn split_tag(line: &str) -> Option<(u64, &str)> {
    let (tag, rest) = line.strip_prefix('@')?.split_once(' ')?;
    Some((tag.parse().ok()?, rest))
}

/// In an ECB of its own, so that a long command holds up no display.
pub fn start(system: &System, tag: u64, command: &str) {
    let (own, command) = (system.clone(), String::from(command));
    let work = async move {
        show(&own, tag, &super::answer(&own, &Caller::console(), &command).await);
    };
    if let Err(limit) = system.ecbs.create(Class::Client, "command", work) {
        show(system, tag, &Reply::refusal(limit).to_json());
    }
}

/// JSON allows a few control characters as they are, which the console would spell in its own way.
fn show(system: &System, tag: u64, json: &str) {
    let mut line = format!("@{tag} ");
    for character in json.chars() {
        match character.is_control() {
            true => line += &format!("\\u{:04x}", u32::from(character)),
            false => line.push(character),
        }
    }
    system.console.show(Message::row(&line));
}
