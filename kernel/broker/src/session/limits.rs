//! The limits of a session. `docs/clients.md` lists them.

use highbar_runtime::ecb::Duration;

use crate::registry::HANDLES_MAX;

#[derive(Clone, Copy)]
pub struct Allowance {
    /// What a connection can always have.
    pub assured: usize,
    /// The most that one connection can have.
    pub each: usize,
    /// What all connections together can have beyond their assured amounts.
    pub shared: usize,
}

pub const LINK_GROUPS: Allowance = Allowance { assured: 2, each: 1024, shared: 8192 };
pub const LINKS: Allowance = Allowance { assured: 4, each: HANDLES_MAX, shared: 16_384 };
pub const UNITS_OF_WORK: Allowance = Allowance { assured: 1, each: 1024, shared: 8192 };
/// Messages that have been sent and await the consumer's outcome.
pub const UNSETTLED: Allowance = Allowance { assured: 4, each: 16_384, shared: 49_152 };
/// Each backout count takes memory, and a link that declines can walk the whole of a deep queue.
pub const DECLINES_COUNTED_MAX: u32 = 65_536;
/// Outcomes that await the recovery log.
pub const REPLIES: Allowance = Allowance { assured: 8, each: 8192, shared: 32_768 };
/// Input not yet acted on, output not yet taken, and commands with their replies.
pub const BUFFER_BYTES: Allowance = Allowance { assured: 2048, each: usize::MAX, shared: 12 << 20 };
/// Parsed selectors. These amounts are for each selector, not each connection.
pub const SELECTOR_BYTES: Allowance =
    Allowance { assured: 1024, each: usize::MAX, shared: 8 << 20 };

/// The most that is read, or gathered for one write, in a turn.
pub const BATCH_BYTES_MAX: usize = 256 << 10;
/// So much reading and matching for a selector counts as one step.
pub const SELECTOR_WORK_PER_STEP: usize = 512;
/// A command with its properties, or a request to the transaction coordinator.
pub const REQUEST_BYTES_MAX: usize = 128 << 10;
/// Queues that a link without an address keeps open, and for how long after their last message.
pub const RELAY_QUEUES_MAX: usize = 16;
pub const RELAY_IDLE_TIME: Duration = Duration::from_secs(2);
/// How long a peer may sit on memory while others are short of it.
pub const STALL_TIME: Duration = Duration::from_secs(5);
/// How often a connection looks again at memory that it wants, or that others may want.
pub const RECHECK: Duration = Duration::from_millis(100);
