//! A message of any length, seen through its first bytes and a window on the rest.

use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;
use core::task::{Poll, Waker};

use highbar_amqp::{ApplicationProperties, Front, Header, Properties};
use highbar_queues::Reason;
use highbar_runtime::ecb::{defer, wait_for};

/// It holds the longest name that a selector can have.
pub const WINDOW_BYTES: usize = 16 << 10;
/// Comparing or copying a byte is 1. After this much, other work gets a turn.
pub const WORK_PER_TURN: usize = 1 << 18;
/// The work of visiting a node or a property, where comparing a byte is 1.
pub const STEP_WORK: usize = 16;

/// Appends up to so many bytes from an offset, as [`highbar_queues::Qmgr::read`] does.
pub type Read<'a> = &'a dyn Fn(u32, usize, &mut Vec<u8>, &Waker) -> Poll<Result<usize, Reason>>;

pub struct Message<'a> {
    /// Up to its application properties at least.
    pub start: &'a [u8],
    pub length: u32,
    pub read: Read<'a>,
    /// What the queue manager adds to the header's.
    pub delivery_count: u32,
    /// Since the caller last took it, which it does after each poll.
    pub work: &'a Cell<usize>,
}

/// What a message says about itself before its application properties.
pub struct Head<'a> {
    pub header: Header,
    pub properties: Properties<'a>,
    /// The header's and the queue manager's.
    pub failed_deliveries: i128,
    /// Where their map starts, if there are any.
    pub application_properties_at: Option<usize>,
}

impl<'a> Message<'a> {
    /// `None` if it is not an AMQP message, which only an ECB of our own can have put.
    pub fn head(&self) -> Option<Head<'a>> {
        let front = Front::of(self.start, self.start.len() == self.length as usize).ok()??;
        let (header, _) = Header::of(self.start).unwrap_or_default();
        Some(Head {
            header,
            failed_deliveries: i128::from(header.delivery_count) + i128::from(self.delivery_count),
            properties: front.properties(),
            application_properties_at: ApplicationProperties::map_at(&front, self.start),
        })
    }

    pub async fn spend(&self, work: usize) {
        self.work.update(|total| total + work);
        if self.work.get() >= WORK_PER_TURN {
            defer().await;
        }
    }
}

/// UTF-8.
#[derive(Clone, Debug, PartialEq)]
pub enum Text<'a> {
    Held(&'a str),
    /// Where it is in the message.
    Stored(Range<usize>),
}

impl Text<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Held(text) => text.len(),
            Self::Stored(place) => place.len(),
        }
    }

    pub async fn equals(&self, other: &Text<'_>, message: &Message<'_>) -> Result<bool, Reason> {
        let (mut windows, mut at) = ([Window::on(message), Window::on(message)], 0);
        while self.len() == other.len() && at < self.len() {
            let [mine, theirs] = &mut windows;
            let (mine, theirs) = (mine.text(self, at).await?, theirs.text(other, at).await?);
            let count = mine.len().min(theirs.len());
            message.spend(count).await;
            if mine[..count] != theirs[..count] {
                return Ok(false);
            }
            at += count;
        }
        Ok(self.len() == other.len())
    }
}

/// It takes no memory until it moves past the message's first bytes.
pub struct Window<'a> {
    message: &'a Message<'a>,
    offset: usize,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn on(message: &'a Message<'a>) -> Self {
        Self { message, offset: 0, bytes: Vec::new() }
    }

    /// The bytes from `at`: at least `least`, of up to a window, unless the message ends first.
    pub async fn from(&mut self, at: usize, least: usize) -> Result<&[u8], Reason> {
        let Message { start, length, read, .. } = *self.message;
        let (at, end) = (at.min(length as usize), at.saturating_add(least).min(length as usize));
        if end <= start.len() {
            return Ok(&start[at..]);
        }
        if at < self.offset || end > self.offset + self.bytes.len() {
            self.offset = at;
            self.bytes.clear();
            self.bytes.reserve_exact(WINDOW_BYTES);
            while at + self.bytes.len() < end {
                let (next, room) =
                    ((at + self.bytes.len()) as u32, WINDOW_BYTES - self.bytes.len());
                wait_for(|waker| read(next, room, &mut self.bytes, waker)).await?;
            }
            self.message.spend(self.bytes.len()).await;
        }
        Ok(&self.bytes[at - self.offset..])
    }

    /// Some of a text from `at`, which is not its end, and no more than a window.
    pub async fn text<'b>(&'b mut self, text: &'b Text<'_>, at: usize) -> Result<&'b [u8], Reason> {
        let bytes = match text {
            Text::Held(text) => &text.as_bytes()[at..],
            Text::Stored(place) => self.from(place.start + at, 1).await?,
        };
        Ok(&bytes[..bytes.len().min(text.len() - at).min(WINDOW_BYTES)])
    }
}
