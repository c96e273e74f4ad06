//! What partners say over a link: a kind, some big-endian numbers, then any other bytes.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_queues::FollowError;
use highbar_runtime::ecb::{defer, wait_for};
use highbar_store::layout::Flaw;
use zerocopy::TryFromBytes;

use super::link::{Link, LinkError};
use crate::snapshot::SnapshotError;

/// The most records in one message.
pub const DATA_BYTES_MAX: usize = 128 << 10;
/// The most numbers in one message that is a list.
pub const LIST_NUMBERS_MAX: usize = 8192;
/// A cause may quote what the other end has sent, and is shown on its console.
const CAUSE_BYTES_MAX: usize = 1024;
/// Stands for no lane in [`Kind::Holdings`].
pub const NO_LANE: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// A report. The rest are for streams.
    Heartbeat = 1,
    /// The bytes to gather into one batch, whether a resync is wanted, a report.
    Follow = 2,
    /// The sequence to go on from, whether the tail is kept, whether a resync comes first, and
    /// whether that replaces everything.
    Accept = 3,
    /// Why, in UTF-8.
    Refuse = 4,
    /// Log records, cut anywhere.
    Data = 5,
    /// Ends some batches, or a part of a resync: whether the leader awaits them.
    End = 6,
    /// The sequence that the leader has committed. It also shows that the link works.
    Committed = 7,
    /// The sequence that the follower has flushed.
    Flushed = 8,
    /// Threes of object, lane and end. An empty one ends the list.
    Holdings = 9,
    /// About how many bytes the resync will store.
    Begin = 10,
    /// An object and a lane, then the start and end of each gap.
    Gaps = 11,
    /// An object, then a lane's anchor.
    Anchor = 12,
    /// The next object ID, then a lineage.
    Finish = 13,
}

/// Why a conversation has ended.
pub enum Break {
    /// It is no longer wanted, which is no news.
    Passing,
    Link(String),
    /// The other end has said why it cannot go on.
    Refused(String),
    /// This end cannot go on.
    Unable(String),
}

impl Break {
    pub fn unexpected() -> Self {
        Self::Link("the partner sent something unexpected".into())
    }

    pub fn into_cause(self) -> Option<String> {
        match self {
            Self::Passing => None,
            Self::Link(cause) | Self::Unable(cause) => Some(cause),
            Self::Refused(cause) => Some(["the partner says: ", &cause].concat()),
        }
    }
}

impl From<LinkError> for Break {
    fn from(error: LinkError) -> Self {
        Self::Link(error.to_string())
    }
}

impl From<Flaw> for Break {
    fn from(_: Flaw) -> Self {
        Self::unexpected()
    }
}

impl From<FollowError> for Break {
    fn from(error: FollowError) -> Self {
        Self::Unable(error.to_string())
    }
}

impl From<SnapshotError> for Break {
    fn from(error: SnapshotError) -> Self {
        Self::Unable(error.to_string())
    }
}

pub fn send(link: &Link, kind: Kind, numbers: &[u64], bytes: &[u8]) {
    let numbers: Vec<u8> = numbers.iter().flat_map(|number| number.to_be_bytes()).collect();
    link.queue(&[&[kind as u8], &numbers, bytes]);
}

/// Also lets other ECBs run, as a fast link may never make this wait.
pub async fn flush(link: &Link) -> Result<(), Break> {
    wait_for(|waker| link.poll_flush(waker)).await?;
    defer().await;
    Ok(())
}

pub async fn receive(link: &Link) -> Result<Message, Break> {
    Message::new(wait_for(|waker| link.poll_receive(waker)).await?)
}

pub fn refuse(link: &Link, cause: &str) {
    send(link, Kind::Refuse, &[], shortened(cause.as_bytes()).as_bytes());
}

fn shortened(cause: &[u8]) -> String {
    String::from_utf8_lossy(&cause[..cause.len().min(CAUSE_BYTES_MAX)]).into()
}

/// Queues pieces of records, in as few messages as will hold them.
pub fn send_data<'a>(link: &Link, pieces: impl Iterator<Item = &'a [u8]>) {
    let (mut parts, mut bytes) = (vec![&[Kind::Data as u8][..]], 0);
    for piece in pieces.flat_map(|piece| piece.chunks(DATA_BYTES_MAX)) {
        if bytes + piece.len() > DATA_BYTES_MAX {
            link.queue(&parts);
            parts.truncate(1);
            bytes = 0;
        }
        parts.push(piece);
        bytes += piece.len();
    }
    if bytes > 0 {
        link.queue(&parts);
    }
}

pub struct Message {
    pub kind: Kind,
    bytes: Vec<u8>,
    read: usize,
}

impl Message {
    /// A refusal is an error wherever it comes.
    pub fn new(bytes: Vec<u8>) -> Result<Self, Break> {
        match Kind::try_read_from_prefix(&bytes).map_err(|_| Break::unexpected())? {
            (Kind::Refuse, cause) => Err(Break::Refused(shortened(cause))),
            (kind, _) => Ok(Self { kind, bytes, read: 1 }),
        }
    }

    pub fn of_kind(self, kind: Kind) -> Result<Self, Break> {
        if self.kind == kind { Ok(self) } else { Err(Break::unexpected()) }
    }

    pub fn numbers<const N: usize>(&mut self) -> Result<[u64; N], Break> {
        let numbers = self.rest().as_chunks().0.first_chunk::<N>().ok_or_else(Break::unexpected)?;
        let numbers = numbers.map(u64::from_be_bytes);
        self.read += size_of_val(&numbers);
        Ok(numbers)
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.read..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_refusal_is_cut_short_even_inside_a_character() {
        let bytes = [&[Kind::Refuse as u8, b'x'][..], "é".repeat(70_000).as_bytes()].concat();
        let Err(Break::Refused(cause)) = Message::new(bytes) else { panic!("it is a refusal") };
        assert_eq!(cause, ["x", &"é".repeat(511), "\u{fffd}"].concat());
    }
}
