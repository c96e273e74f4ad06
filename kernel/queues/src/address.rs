//! From the address that a client gives, in any broker's spelling, to the name of a queue.

use alloc::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::attribute::TARGET;
use super::{Kind, Qmgr};

impl Qmgr {
    /// Whether a queue of any kind has this name.
    pub fn has_queue(&self, name: &str) -> bool {
        self.0.catalog.borrow().find(Kind::LocalQueue, name).is_some()
    }

    /// The queue need not exist. One whose name is the whole address comes before any spelling.
    pub fn queue_name<'a>(&self, address: &'a str) -> Cow<'a, str> {
        if self.has_queue(address) {
            return address.into();
        }
        // RabbitMQ 4
        if let Some(encoded) = address.strip_prefix("/queues/") {
            return percent_decode_str(encoded).decode_utf8_lossy();
        }
        let name = address.strip_prefix("queue://").or_else(|| path_of_url(address));
        name.or_else(|| self.qualified_queue(address)).unwrap_or(address).into()
    }

    /// Artemis's `ADDRESS::QUEUE`. An address with another name than its queue is an alias here or,
    /// if it has several queues, nothing.
    fn qualified_queue<'a>(&self, text: &'a str) -> Option<&'a str> {
        let catalog = self.0.catalog.borrow();
        let (address, queue) = text.split_once("::")?;
        let target = || catalog.find(Kind::AliasQueue, address)?.definition.text(TARGET);
        let is_bare = || !address.is_empty() && !self.has_queue(address) && self.has_queue(queue);
        (address == queue || target() == Some(queue) || is_bare()).then_some(queue)
    }
}

/// Azure's clients give the whole URL of a queue.
fn path_of_url(address: &str) -> Option<&str> {
    let rest = address.strip_prefix("amqp://").or_else(|| address.strip_prefix("amqps://"))?;
    Some(rest.split_once('/')?.1)
}
