//! The two clocks' readings. They are different types, so one cannot be taken for the other.
//!
//! All their arithmetic saturates, since a span may come from a client.

use core::ops::{Add, Sub};
pub use core::time::Duration;

use highbar_hal::SECOND_NS;
use zerocopy::byteorder::big_endian as be;

/// A reading of the monotonic clock, which never goes back. It means nothing outside this run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

/// Milliseconds since 1970 in UTC. An operator may set the clock back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(u64);

#[inline]
pub const fn nanos(span: Duration) -> u64 {
    span.as_secs().saturating_mul(SECOND_NS).saturating_add(span.subsec_nanos() as u64)
}

#[inline]
pub const fn millis(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1000).saturating_add(span.subsec_millis() as u64)
}

impl Instant {
    /// The default, which every reading has reached.
    pub const PAST: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_nanos(monotonic_ns: u64) -> Self {
        Self(monotonic_ns)
    }

    pub const fn nanos(self) -> u64 {
        self.0
    }
}

impl WallTime {
    /// The default, which every reading has reached.
    pub const PAST: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_millis(wall_ms: u64) -> Self {
        Self(wall_ms)
    }

    pub const fn millis(self) -> u64 {
        self.0
    }

    /// As AMQP and the attributes of objects hold it.
    pub fn timestamp(self) -> i64 {
        self.0.try_into().unwrap_or(i64::MAX)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Add<Duration> for WallTime {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Sub for WallTime {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<be::U64> for WallTime {
    fn from(stored_ms: be::U64) -> Self {
        Self(stored_ms.get())
    }
}

impl From<WallTime> for be::U64 {
    fn from(time: WallTime) -> Self {
        time.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_end_at_never_and_differences_at_zero() {
        let (instant, wall) = (Instant(7), WallTime(7));
        assert_eq!(instant + Duration::new(1, 2), Instant(1_000_000_009));
        assert_eq!(wall + Duration::from_micros(1_002_999), WallTime(1009));
        assert_eq!(instant + Duration::MAX, Instant::NEVER);
        assert_eq!(wall + Duration::MAX, WallTime::NEVER);
        assert_eq!(wall + (WallTime::NEVER - wall), WallTime::NEVER);
        assert_eq!([instant - Instant(8), wall - WallTime(8)], [Duration::ZERO; 2]);
    }
}
