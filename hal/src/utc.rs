//! Dates and times of day, in each form that Highbar shows.

use alloc::format;
use alloc::string::{String, ToString};

use time::UtcDateTime;

#[derive(Clone, Copy)]
pub struct Utc(UtcDateTime);

impl Utc {
    /// Milliseconds since 1970. `None` if that is beyond the calendar.
    pub fn at(wall_ms: impl Into<i128>) -> Option<Self> {
        UtcDateTime::from_unix_timestamp_nanos(wall_ms.into() * 1_000_000).ok().map(Self)
    }

    pub fn date(self) -> String {
        self.0.date().to_string()
    }

    /// MQ and z/TPF have full stops in it.
    pub fn time(self, separator: char) -> String {
        let (hour, minute, second) = self.0.as_hms();
        format!("{hour:02}{separator}{minute:02}{separator}{second:02}")
    }

    pub fn date_and_time(self) -> String {
        format!("{} {}", self.date(), self.time(':'))
    }

    pub fn rfc_3339(self) -> String {
        format!("{}T{}.{:03}Z", self.date(), self.time(':'), self.0.millisecond())
    }
}
