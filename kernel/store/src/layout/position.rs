//! How a stored byte of a message is named: object, lane, message number, offset.

use core::fmt;
use core::ops::Range;

use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::{Flaw, ensure};

/// No counter gets this far, so sums of stored ones cannot overflow.
pub const COUNT_MAX: u64 = 1 << 56;

/// A queue or other defined object. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId(pub u64);

/// The messages of a queue that share a priority and a persistence. Higher priorities sort later.
/// After them all come the lanes in which delayed messages wait, which no getter sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId(u8);

impl LaneId {
    pub const PRIORITY_MAX: u8 = 9;
    /// Of those that getters see.
    pub const COUNT: usize = 2 * (Self::PRIORITY_MAX as usize + 1);
    /// Of each persistence: the ordered, the merged, the sorted and the unsorted.
    pub const WAITING_COUNT: usize = 4;
    const END: usize = Self::COUNT + 2 * Self::WAITING_COUNT;

    pub fn new(priority: u8, persistent: bool) -> Self {
        Self(priority.min(Self::PRIORITY_MAX) * 2 + u8::from(persistent))
    }

    /// The waiting lane for messages that come nearly in order of due time.
    pub fn ordered(persistent: bool) -> Self {
        Self(Self::COUNT as u8 + u8::from(persistent))
    }

    /// The waiting lane for any other.
    pub fn unsorted(persistent: bool) -> Self {
        Self(Self::END as u8 - 2 + u8::from(persistent))
    }

    /// The sorted lane for the unsorted one, and the merged lane for that.
    pub fn sorts_into(self) -> Option<Self> {
        (usize::from(self.0) >= Self::COUNT + 4).then(|| Self(self.0 - 2))
    }

    pub fn from_byte(byte: u8) -> Result<Self, Flaw> {
        ensure(usize::from(byte) < Self::END, Flaw::Malformed("an unknown lane"))?;
        Ok(Self(byte))
    }

    pub fn byte(self) -> u8 {
        self.0
    }

    pub fn priority(self) -> u8 {
        self.0 / 2
    }

    #[inline]
    pub fn is_waiting(self) -> bool {
        usize::from(self.0) >= Self::COUNT
    }

    pub fn is_persistent(self) -> bool {
        self.0 % 2 == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneKey {
    pub queue: ObjectId,
    pub lane: LaneId,
}

/// A byte in a lane. The offset counts from the start of the message's header, and the byte after
/// a message's last is the start of the next number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub number: u64,
    pub offset: u32,
}

impl Position {
    pub fn start_of(number: u64) -> Self {
        Self { number, offset: 0 }
    }

    /// The first message that starts here or later.
    pub fn next_start(self) -> u64 {
        self.number + u64::from(self.offset > 0)
    }

    /// The messages that have a byte between here and `end`.
    pub fn numbers_until(self, end: Self) -> Range<u64> {
        self.number..end.next_start()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.number, self.offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct StoredPosition {
    number: be::U64,
    offset: be::U32,
}
const_assert_eq!(size_of::<StoredPosition>(), 12);

impl StoredPosition {
    pub fn get(self) -> Position {
        Position { number: self.number.get(), offset: self.offset.get() }
    }
}

impl From<Position> for StoredPosition {
    fn from(position: Position) -> Self {
        Self { number: position.number.into(), offset: position.offset.into() }
    }
}
