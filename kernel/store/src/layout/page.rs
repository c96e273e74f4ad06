//! Pages: a stretch of a lane's messages, the same in an MQM entry and in a pool record.
//!
//! Messages follow one another, each a header and a body. A body may run on into the next page; a
//! header never does. A page names its own lane and positions, and what is stored at a position
//! never changes once it is committed, so a whole page can be trusted even when its neighbours
//! are damaged.

use highbar_runtime::ecb::WallTime;
use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::index::RUN_MESSAGES_MAX;
use super::position::COUNT_MAX;
use super::{Flaw, HEADER_BYTES, LaneKey, PAYLOAD_BYTES, Position, Record, RecordHeader, RecordId};
use super::{Newer, StoredPosition, ensure, take, view};

pub const MESSAGE_HEADER_BYTES: usize = size_of::<MessageHeader>();
/// IBM MQ's 100 MB of data, and room for what a protocol wraps around it.
pub const MESSAGE_BYTES_MAX: u32 = 101 << 20;
/// Every page but the last of a stretch holds at least this much.
pub const PAGE_FILL_BYTES: usize = PAYLOAD_BYTES - MESSAGE_HEADER_BYTES + 1;
/// Empty messages, and the end of one more.
pub const MESSAGES_PER_PAGE_MAX: u64 = (PAYLOAD_BYTES / MESSAGE_HEADER_BYTES) as u64 + 1;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct PageHeader {
    pub header: RecordHeader,
    pub used_bytes: be::U16,
    /// How many of those belong to a message that began in an earlier page.
    pub continued_bytes: be::U16,
    pub queue: be::U64,
    pub start: StoredPosition,
    pub end: StoredPosition,
    pub lane: u8,
    reserved: [u8; 3],
    /// Not 0 if it was filed directly, before its puts were committed. If they never were, a later
    /// IPL gives its positions to other messages, so an index entry must have the same tag.
    pub ipl_tag: be::U32,
}
const_assert_eq!(size_of::<PageHeader>(), HEADER_BYTES);

impl PageHeader {
    /// Makes it that of an empty page.
    pub fn begin(&mut self, key: LaneKey, ipl_tag: u32, start: Position) {
        self.zero();
        (self.queue, self.lane, self.ipl_tag) =
            (key.queue.0.into(), key.lane.byte(), ipl_tag.into());
        (self.start, self.end) = (start.into(), start.into());
    }

    /// Counts in some bytes of a message, which reach `end`. Returns their place in the payload.
    #[inline]
    pub fn add(&mut self, number: u64, bytes: usize, end: Position) -> usize {
        let at = self.used_bytes.get();
        (self.used_bytes, self.end) = ((at + bytes as u16).into(), end.into());
        if self.start.get() > Position::start_of(number) {
            self.continued_bytes = self.used_bytes;
        }
        at.into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct MessageHeader {
    pub body_bytes: be::U32,
    pub priority: u8,
    pub format: Format,
    /// How much of the body MAXMSGL does not count, or the most that fits here. Of a filler, how
    /// many more numbers than one it stands for.
    pub envelope_bytes: be::U16,
    /// Rises with each commit, across all lanes.
    pub stamp: be::U64,
    pub group: GroupTag,
    pub put_time_ms: PutTime,
    /// Wall-clock time; all ones for never.
    pub expiry_ms: be::U64,
    pub message_id: IdHash,
    pub correlation_id: IdHash,
}
const_assert_eq!(size_of::<MessageHeader>(), 40);

/// What a message's body is.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Format(u8);

impl Format {
    pub const AMQP: Self = Self(0);
    /// No body. It stands in for removed messages, to keep a page's numbers without gaps.
    pub const FILLER: Self = Self(1);
    /// A record of one of the queue manager's own tables.
    pub const TABLE: Self = Self(2);

    fn check(self) -> Result<(), Flaw> {
        let is_known = matches!(self, Self::AMQP | Self::FILLER | Self::TABLE);
        ensure(is_known, Flaw::Newer(Newer::Feature("a new format of message")))
    }
}

/// Lets a search pass over most messages without parsing them. Equal hashes prove nothing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub struct IdHash(be::U32);

impl IdHash {
    /// The message has no such ID.
    pub const NONE: Self = Self(be::U32::ZERO);

    pub fn of(id: &[u8]) -> Self {
        Self((super::checksum(id) as u32).max(1).into())
    }

    pub fn bits(self) -> u32 {
        self.0.get()
    }
}

/// Spares a get from parsing a message for its group. Groups are hashed to buckets, which are its
/// high 15 bits. The low bit says that the message closes its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct GroupTag(be::U16);

impl GroupTag {
    /// Only the body can tell, as in any message that release 0.1.0 stored.
    pub const UNKNOWN: Self = Self(be::U16::ZERO);
    pub const NONE: Self = Self(be::U16::new(1));
    const BUCKETS: u64 = (1 << 15) - 1;

    pub fn of(id: &[u8], closes: bool) -> Self {
        let bucket = (super::checksum(id) % Self::BUCKETS) as u16 + 1;
        Self((bucket << 1 | u16::from(closes)).into())
    }

    #[inline]
    pub fn bucket(self) -> Option<u16> {
        Some(self.0.get() >> 1).filter(|bucket| *bucket > 0)
    }

    pub fn closes(self) -> bool {
        self.0.get() & 1 == 1
    }
}

/// A wall-clock time in 48 bits, big-endian, which last until the year 10889.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PutTime([u8; 6]);

impl From<WallTime> for PutTime {
    #[inline]
    fn from(time: WallTime) -> Self {
        let [_, _, low @ ..] = time.millis().min(u64::MAX >> 16).to_be_bytes();
        Self(low)
    }
}

impl MessageHeader {
    pub fn put_time(&self) -> WallTime {
        let mut bytes = [0; 8];
        bytes[2..].copy_from_slice(&self.put_time_ms.0);
        WallTime::from_millis(u64::from_be_bytes(bytes))
    }

    pub fn expiry(&self) -> WallTime {
        self.expiry_ms.into()
    }

    /// Turns a delayed message's header into the one that it has in a waiting lane, and back. With
    /// its due time in place of its expiry, the index shows where the next one is.
    pub fn with_times_swapped(self) -> Self {
        let is_never = self.put_time_ms == WallTime::NEVER.into();
        let expiry = if is_never { WallTime::NEVER } else { self.put_time() };
        Self { put_time_ms: self.expiry().into(), expiry_ms: expiry.into(), ..self }
    }

    pub fn filler() -> Self {
        Self { format: Format::FILLER, ..Self::default() }
    }

    pub fn filler_for(messages: u64) -> Self {
        assert!((1..=RUN_MESSAGES_MAX).contains(&messages));
        Self { envelope_bytes: (messages as u16 - 1).into(), ..Self::filler() }
    }

    /// How many of its lane's numbers it takes.
    #[inline]
    pub fn numbers(&self) -> u64 {
        1 + if self.format == Format::FILLER { self.envelope_bytes.get().into() } else { 0 }
    }

    pub fn ids(&self) -> impl Iterator<Item = IdHash> + use<> {
        [self.message_id, self.correlation_id].into_iter().filter(|id| *id != IdHash::NONE)
    }

    #[inline]
    pub fn has_ids(&self) -> bool {
        self.message_id != IdHash::NONE || self.correlation_id != IdHash::NONE
    }

    pub fn stored_bytes(&self) -> usize {
        MESSAGE_HEADER_BYTES + self.body_bytes.get() as usize
    }

    pub fn check(&self) -> Result<(), Flaw> {
        self.format.check()?;
        let possible = self.body_bytes <= MESSAGE_BYTES_MAX
            && self.stamp < COUNT_MAX
            && (self.numbers() == 1 || self.body_bytes == 0);
        ensure(possible, Flaw::Malformed("an impossible message header"))
    }
}

/// A page that we built, or that [`Page::check`] has passed.
#[derive(Clone, Copy)]
pub struct Page<'a>(pub &'a Record);

impl<'a> Page<'a> {
    pub fn check(record: &'a Record, origin: u64, lane: LaneKey, tag: u32) -> Result<Self, Flaw> {
        super::check(record, RecordId::PAGE, origin)?;
        let page = Self(record);
        let ours = page.header().queue == lane.queue.0 && page.header().lane == lane.lane.byte();
        ensure(ours && page.header().ipl_tag == tag, Flaw::Stranger)?;
        page.check_contents()
    }

    /// Checks that the messages in the page lead from its start to its end.
    pub fn check_contents(self) -> Result<Self, Flaw> {
        const CROOKED: Flaw = Flaw::Malformed("messages that do not fit its header");
        let (start, end) = (self.start(), self.end());
        let used = usize::from(self.header().used_bytes.get());
        let continued = usize::from(self.header().continued_bytes.get());
        ensure(used <= PAYLOAD_BYTES && continued <= used && end.number < COUNT_MAX, CROOKED)?;
        ensure(start < end && (start.offset > 0) == (continued > 0), CROOKED)?;
        if end.number == start.number && continued > 0 {
            let continues = continued == used && (end.offset - start.offset) as usize == used;
            return ensure(continues, CROOKED).map(|()| self);
        }
        let mut reached = Position::start_of(start.number + u64::from(continued > 0));
        let mut rest = &self.payload()[continued..];
        while !rest.is_empty() {
            let message: MessageHeader = take(&mut { rest })?;
            message.check()?;
            if let Some(after) = rest.get(message.stored_bytes()..) {
                (reached.number, rest) = (reached.number + message.numbers(), after);
            } else {
                (reached.offset, rest) = (rest.len() as u32, &[]);
            }
        }
        ensure(reached == end, CROOKED).map(|()| self)
    }

    pub fn header(self) -> &'a PageHeader {
        view(self.0)
    }

    pub fn start(self) -> Position {
        self.header().start.get()
    }

    pub fn end(self) -> Position {
        self.header().end.get()
    }

    fn payload(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..][..usize::from(self.header().used_bytes.get())]
    }

    /// Of the messages that start in it, with their numbers.
    pub fn headers(self) -> impl Iterator<Item = (u64, MessageHeader)> {
        let mut rest = &self.payload()[self.header().continued_bytes.get().into()..];
        let mut next = self.start().next_start();
        core::iter::from_fn(move || {
            let (message, _) = MessageHeader::read_from_prefix(rest).ok()?;
            rest = rest.get(message.stored_bytes()..).unwrap_or_default();
            let number = next;
            next += message.numbers();
            Some((number, message))
        })
    }

    /// What this page holds of one message, from `position` on. Empty if that is nothing.
    pub fn bytes_from(self, position: Position) -> &'a [u8] {
        let start = self.start();
        if position < start {
            return &[];
        }
        let continued = usize::from(self.header().continued_bytes.get());
        let (tail, mut rest) = self.payload().split_at(continued);
        if position.number == start.number && continued > 0 {
            return tail.get((position.offset - start.offset) as usize..).unwrap_or_default();
        }
        let mut number = start.number + u64::from(continued > 0);
        while let Ok((message, _)) = MessageHeader::read_from_prefix(rest) {
            let (bytes, after) = rest.split_at(message.stored_bytes().min(rest.len()));
            (number, rest) = (number + message.numbers(), after);
            if number > position.number {
                return bytes.get(position.offset as usize..).unwrap_or_default();
            }
        }
        &[]
    }
}
