//! How a queue is opened, and what one get looks for.

use alloc::string::String;
use core::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Put,
    /// Shared or not, as the queue's DEFSOPT says.
    Get,
    GetShared,
    GetExclusive,
    /// Gets leave the messages on the queue.
    Browse,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub queue: String,
    pub access: Access,
    /// If `queue` is a model: the queue to make from it.
    pub dynamic: Option<Dynamic>,
    /// A JMS selector that every get must pass. Empty for none.
    pub selector: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dynamic {
    /// A final `*` is replaced to make the name unique.
    pub name: String,
    /// Whether the model is TEMPDYN, so that the queue must be made again after a reconnection.
    pub is_temporary: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Search<'a> {
    /// How long to wait for a message. [`Duration::MAX`] is for ever.
    pub wait: Duration,
    /// A JMS selector for this get alone. Empty for none.
    pub selector: &'a str,
    /// Browse from the head of the queue, not from the last message browsed.
    pub from_start: bool,
}

impl Opening {
    pub fn new(queue: &str, access: Access) -> Self {
        Self { queue: queue.into(), access, dynamic: None, selector: String::new() }
    }

    /// A new queue to get replies from, which goes when it is closed.
    pub fn temporary() -> Self {
        let dynamic = Some(Dynamic { name: "AMQ.*".into(), is_temporary: true });
        Self { dynamic, ..Self::new("SYSTEM.DEFAULT.MODEL.QUEUE", Access::Get) }
    }
}
