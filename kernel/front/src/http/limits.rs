//! Every limit that an HTTP client can meet. `docs/monitoring.md` lists them.

use highbar_runtime::ecb::Duration;

pub const CONNECTIONS_MAX: usize = 64;
/// The request line and headers. A browser sends us every cookie of every server on its host.
pub const HEAD_BYTES_MAX: usize = 16 << 10;
pub const HEADERS_MAX: usize = 100;
pub const BODY_BYTES_MAX: usize = 128 << 10;
pub const READ_BYTES: usize = 4096;

/// Answers with a row for every queue that are being made or sent. More wait.
pub const REPORTS_MAX: usize = 4;
/// Such an answer leaves in parts of so many rows, with other ECBs' turns between them.
pub const ROWS_PER_PART: usize = 256;
/// Scripts and browses that are running. More are refused.
pub const JOBS_MAX: usize = 8;
/// A script stops once its replies are this long.
pub const REPLIES_BYTES_MAX: usize = 2 << 20;

pub const MESSAGES_PER_PAGE: usize = 25;
/// How far into a queue a page may start. All before it are read from the pool.
pub const SKIPPED_MESSAGES_MAX: usize = 10_000;
/// Of each message.
pub const PREVIEW_BYTES_MAX: usize = 32 << 10;

/// For the TLS handshake, and for a request from its first byte to its last.
pub const REQUEST_TIME: Duration = Duration::from_secs(10);
/// Between requests. It outlasts Prometheus's default interval.
pub const IDLE_TIME: Duration = Duration::from_secs(75);
/// For a login, a script or a browse. The script goes on.
pub const ANSWER_TIME: Duration = Duration::from_secs(60);
pub const BROWSE_TIME: Duration = Duration::from_secs(20);
/// For the client to take a whole response.
pub const SEND_TIME: Duration = Duration::from_secs(30);
/// For the client to take a refusal and hang up.
pub const LINGER_TIME: Duration = Duration::from_secs(1);
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
