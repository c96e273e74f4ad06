//! Every limit that a client can meet. `docs/clients.md` lists them.

use highbar_broker::registry::HANDLES_MAX;

use super::quota::Limit;

pub const MILLISECOND_NS: u64 = 1_000_000;
pub const SECOND_NS: u64 = 1000 * MILLISECOND_NS;

pub use highbar_broker::registry::CONNECTIONS_MAX;
/// Sockets past the limit, for clients that must be told so and for those that only give commands.
pub const TURNED_AWAY_MAX: usize = 16;
pub const FRAME_BYTES_MAX: u32 = 64 << 10;
/// A command with its properties, or a request to the transaction coordinator.
pub const REQUEST_BYTES_MAX: usize = 128 << 10;
pub const COMMANDS_WAITING_MAX: u32 = 32;
/// Refused sessions or links that a peer may leave unanswered before its connection is closed.
pub const REFUSALS_UNANSWERED_MAX: usize = 64;

pub const SESSIONS: Limit = Limit { assured: 2, each: 1024, shared: 8192 };
pub const LINKS: Limit = Limit { assured: 4, each: HANDLES_MAX, shared: 16_384 };
pub const UNITS_OF_WORK: Limit = Limit { assured: 1, each: 1024, shared: 8192 };
/// Messages that have been sent and await the consumer's outcome.
pub const UNSETTLED: Limit = Limit { assured: 4, each: 16_384, shared: 49_152 };
/// Each backout count takes memory, and a link that declines can walk the whole of a deep queue.
pub const DECLINES_COUNTED_MAX: u32 = 65_536;
/// Outcomes that await the recovery log.
pub const REPLIES: Limit = Limit { assured: 8, each: 8192, shared: 32_768 };
/// Input not yet acted on, output not yet taken, and commands with their replies.
pub const BUFFER_BYTES: Limit = Limit { assured: 2048, each: usize::MAX, shared: 12 << 20 };
/// Parsed selectors. These amounts are for each selector, not each connection.
pub const SELECTOR_BYTES: Limit = Limit { assured: 1024, each: usize::MAX, shared: 8 << 20 };

/// The most that is read, or gathered for one write, in a turn.
pub const BATCH_BYTES_MAX: usize = 256 << 10;
/// Frames and settlements that a connection handles before others get their turn.
pub const STEPS_PER_TURN: usize = 2048;
/// So much reading and matching for a selector counts as one step.
pub const SELECTOR_WORK_PER_STEP: usize = 512;
/// A producer's credit, which is renewed when half is used. What slows a producer is not being read.
pub const PRODUCER_CREDIT: u32 = 2048;
/// Queues that a link without an address keeps open, and for how long after their last message.
pub const RELAY_QUEUES_MAX: usize = 16;
pub const RELAY_IDLE_NS: u64 = 2 * SECOND_NS;

/// From connecting until the `open` frame.
pub const HANDSHAKE_NS: u64 = 10 * SECOND_NS;
/// The same, for a client whose password has to be checked, perhaps after many others.
pub const LOGIN_NS: u64 = 60 * SECOND_NS;
/// Peers are told half of this, as the standard advises.
pub const SILENCE_NS: u64 = 120 * SECOND_NS;
pub const PEER_IDLE_TIME_OUT_LEAST_MS: u32 = 100;
/// How long a peer may sit on memory while others are short of it.
pub const STALL_NS: u64 = 5 * SECOND_NS;
/// A message that arrives more slowly than this is falling behind towards [`STALL_NS`].
pub const MESSAGE_BYTES_PER_S_LEAST: u64 = 64 << 10;
/// How long a half-sent message is kept without a frame, even if nobody needs the memory.
pub const MESSAGE_PAUSE_NS: u64 = 60 * SECOND_NS;
/// How long a peer has to take our last frames and hang up.
pub const LINGER_NS: u64 = SECOND_NS;
/// How often a connection looks again at memory that it wants, or that others may want.
pub const RECHECK_NS: u64 = 100 * MILLISECOND_NS;
/// How long a backup waits for its client to take the next part.
pub const BACKUP_STALL_NS: u64 = 30 * SECOND_NS;
