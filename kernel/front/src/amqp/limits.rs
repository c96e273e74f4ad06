//! Every limit that an AMQP client can meet, with those of its session. `docs/clients.md` lists them.

use highbar_runtime::ecb::Duration;

pub use highbar_broker::registry::CONNECTIONS_MAX;
pub use highbar_broker::session::limits::*;

/// Sockets past the limit, for clients that must be told so and for those that only give commands.
pub const TURNED_AWAY_MAX: usize = 16;
pub const FRAME_BYTES_MAX: u32 = 64 << 10;
pub const COMMANDS_WAITING_MAX: u32 = 32;
/// Refused sessions or links that a peer may leave unanswered before its connection is closed.
pub const REFUSALS_UNANSWERED_MAX: usize = 64;

/// Frames and settlements that a connection handles before others get their turn.
pub const STEPS_PER_TURN: usize = 2048;
/// A producer's credit, which is renewed when half is used. What slows a producer is not being read.
pub const PRODUCER_CREDIT: u32 = 2048;

/// From connecting until the `open` frame.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// The same, for a client whose password has to be checked, perhaps after many others.
pub const LOGIN_TIME: Duration = Duration::from_secs(60);
/// Peers are told half of this, as the standard advises.
pub const SILENCE_MAX: Duration = Duration::from_secs(120);
pub const PEER_IDLE_TIME_OUT_LEAST_MS: u32 = 100;
/// A message that arrives more slowly than this is falling behind towards [`STALL_TIME`].
pub const MESSAGE_BYTES_PER_S_LEAST: u64 = 64 << 10;
/// How long a half-sent message is kept without a frame, even if nobody needs the memory.
pub const MESSAGE_PAUSE: Duration = Duration::from_secs(60);
/// How long a peer has to take our last frames and hang up.
pub const LINGER_TIME: Duration = Duration::from_secs(1);
/// How long a backup waits for its client to take the next part.
pub const BACKUP_STALL_TIME: Duration = Duration::from_secs(30);
