//! When a lane's first message was put. Remembering that spares a stalled queue from being unswept
//! for every display.

use highbar_runtime::ecb::WallTime;
use highbar_store::layout::Position;

use super::{Lane, Next};

impl Lane {
    /// While this stays the same, so does the first message.
    pub(super) fn gone(&self) -> u64 {
        self.end.wrapping_sub(self.depth())
    }

    /// The inner `None` is for an empty lane.
    pub fn known_first_put(&self) -> Option<Option<WallTime>> {
        match self.first_put {
            _ if self.depth() == 0 => Some(None),
            Some((gone, time)) if gone == self.gone() => Some(Some(time)),
            _ => None,
        }
    }

    /// `Err` has what must be unswept first, or `None` if that is being read.
    pub fn find_first_put(&mut self) -> Result<Option<WallTime>, Option<Position>> {
        if let Some(known) = self.known_first_put() {
            return Ok(known);
        }
        match self.first() {
            Next::Message { header, .. } => {
                self.first_put = Some((self.gone(), header.put_time()));
                Ok(Some(header.put_time()))
            }
            Next::End => Ok(None),
            absent => Err(absent.swept_position()),
        }
    }
}
