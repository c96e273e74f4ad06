//! What a queue remembers of its trigger, and of warnings about its depth.

use highbar_runtime::ecb::Instant;

use super::attribute::{Settings, TriggerType};

/// What may set a trigger off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Arrival {
        priority: u8,
    },
    /// Triggering was switched on, the last getter left, or a trigger monitor started.
    Review,
}

#[derive(Default)]
pub struct Triggering {
    /// How many trigger messages are owed.
    pub due: u64,
    pub fired: Instant,
    /// Its depth trigger has fired, and its definition does not say so yet.
    pub is_spent: bool,
    /// Its first message came only to expire, so the next counts as the first.
    pub first_has_expired: bool,
}

impl Triggering {
    pub fn fire(&mut self, kind: TriggerType, occasion: Occasion, now: Instant) {
        let adds_one = kind == TriggerType::Every && occasion != Occasion::Review;
        (self.due, self.fired) = ((self.due + u64::from(adds_one)).max(1), now);
        self.first_has_expired = false;
    }
}

/// What the operator was last told of a queue's depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DepthAlarm {
    Quiet,
    High,
    Full,
}

impl DepthAlarm {
    /// Rises once at QDEPTHHI and once at MAXDEPTH, and falls only at QDEPTHLO.
    pub fn at(self, depth: u64, settings: &Settings) -> Self {
        let percent = |percent: u64| settings.depth_max.saturating_mul(percent).div_ceil(100);
        match percent(settings.high_percent) {
            0 => self,
            _ if depth >= settings.depth_max => Self::Full,
            high if depth >= high => self.max(Self::High),
            _ if depth <= percent(settings.low_percent) => Self::Quiet,
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use highbar_store::layout::definition::{Definition, Kind};
    use highbar_store::layout::template::Templates;

    use super::DepthAlarm::{Full, High, Quiet};
    use super::*;

    #[test]
    fn a_depth_alarm_sounds_once_and_again_only_after_the_low_mark() {
        let defaults =
            Settings::of(&Templates::default().share(Definition::new(Kind::LocalQueue, "Q")));
        let (settings, mut alarm) = (Settings { depth_max: 100, ..defaults }, Quiet);
        let alarms = [79, 80, 21, 100, 80, 21, 20, 80].map(|depth| {
            alarm = alarm.at(depth, &settings);
            alarm
        });
        assert_eq!(alarms, [Quiet, High, High, Full, Full, Full, Quiet, High]);
        assert_eq!(Quiet.at(100, &Settings { high_percent: 0, ..settings }), Quiet);
    }
}
