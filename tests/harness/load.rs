//! Drives `load.c`, which speaks AMQP through Qpid Proton and checks every body.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use crate::{Process, compile_with_proton, repository};

/// The client's own limit comes first, and it says how far it got.
pub(crate) const GRACE: Duration = Duration::from_secs(30);

/// Messages are persistent, 1,024 bytes long and 1,000 to a window unless told otherwise.
#[derive(Clone)]
pub struct Load {
    pub(crate) options: BTreeMap<&'static str, String>,
    pub(crate) time_limit: Duration,
}

impl Load {
    /// For any broker on 127.0.0.1.
    pub fn new(port: u16, address: &str) -> Self {
        let load = Self { options: BTreeMap::new(), time_limit: Duration::from_secs(600) };
        load.with("port", port).with("address", address)
    }

    fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.options.insert(key, value.to_string());
        self
    }

    /// Another address of IPv4's loopback network. Any other still stands for 127.0.0.1.
    pub(crate) fn host(self, host: IpAddr) -> Self {
        match host {
            IpAddr::V4(host) if host.is_loopback() && host != Ipv4Addr::LOCALHOST => {
                self.with("loopback", host.to_bits() & 0xff_ffff)
            }
            _ => self,
        }
    }

    /// The body's length, at least 8. A receiver must be told the same.
    pub fn size(self, bytes: u64) -> Self {
        self.with("size", bytes)
    }

    /// Unsettled sends, or a receiver's credit.
    pub fn window(self, messages: u64) -> Self {
        self.with("window", messages)
    }

    /// Connection `i` adds `i` to the address, and has a window and a share of the numbers.
    pub fn connections(self, count: u64) -> Self {
        self.with("connections", count)
    }

    /// A sleep before each send, of less than a second.
    pub fn pause_us(self, microseconds: u64) -> Self {
        self.with("pause_us", microseconds)
    }

    /// Each message gets a message ID and a correlation ID of its own.
    pub fn with_ids(self) -> Self {
        self.with("ids", 1)
    }

    /// The receiver asks for that message's correlation ID.
    pub fn selecting_id(self, number: u64) -> Self {
        self.with("selector", format!("JMSCorrelationID = 'reply-{number}'"))
    }

    /// The messages whose numbers are multiples of `step` are marked, by a property.
    pub fn marking_one_in(self, step: u64) -> Self {
        self.with("mark", step)
    }

    pub fn selecting_unmarked(self) -> Self {
        self.with("selector", "marked = FALSE")
    }

    /// The messages go to this many groups in turn.
    pub fn groups(self, count: u64) -> Self {
        self.with("groups", count)
    }

    /// One link puts to `count` queues in turn, each the address and a number. Each lap has the
    /// next priority.
    pub fn relayed_to(self, count: u64) -> Self {
        self.with("queues", count)
    }

    /// The messages are delayed to scattered times, up to `spread` after `first`.
    pub fn due(self, first: SystemTime, spread: Duration) -> Self {
        let first = first.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        self.with("due_ms", first.as_millis()).with("spread_ms", spread.as_millis())
    }

    /// Connections that share the queue's messages, which are numbered from 0, in any order.
    pub fn consumers(self, count: u64) -> Self {
        self.with("consumers", count)
    }

    pub fn nonpersistent(self) -> Self {
        self.with("durable", 0)
    }

    pub fn login(self, user: &str, password: &str) -> Self {
        self.with("user", user).with("password", password)
    }

    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Sends messages with these numbers. It starts no more once one has been refused.
    pub fn send(&self, numbers: Range<u64>) -> Report {
        self.start_sending(numbers).finish()
    }

    /// Waits for `count` messages, and accepts them.
    pub fn receive(&self, count: u64) -> Report {
        self.start_receiving(count).finish()
    }

    /// Accepts messages until the broker says that there are no more.
    pub fn drain(&self) -> Report {
        self.clone().with("drain", 1).receive(i64::MAX as u64)
    }

    pub fn start_sending(&self, numbers: Range<u64>) -> Running {
        let count = numbers.end - numbers.start;
        self.clone().with("first", numbers.start).with("count", count).start("send")
    }

    pub fn start_receiving(&self, count: u64) -> Running {
        self.clone().with("count", count).start("receive")
    }

    fn start(self, role: &str) -> Running {
        static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
        let compile = || compile_with_proton(&repository().join("tests/harness/load.c"));
        let mut command = Command::new(PROGRAM.get_or_init(compile));
        command.arg(role).arg(format!("seconds={}", self.time_limit.as_secs()));
        command.args(self.options.iter().map(|(key, value)| format!("{key}={value}")));
        Running { process: Process::spawn(command), time_limit: self.time_limit }
    }
}

/// A client at work. It ends by itself if the broker does.
pub struct Running {
    process: Process,
    time_limit: Duration,
}

impl Running {
    pub fn finish(self) -> Report {
        let ended = self.process.wait_at_most(self.time_limit + GRACE);
        serde_json::from_str(&ended.output).unwrap_or_else(|cause| panic!("{cause}: {ended:#?}"))
    }
}

#[derive(Debug, Default, Deserialize)]
#[must_use = "a run that failed shows only here"]
pub struct Report {
    /// The numbers confirmed to a sender, sorted; or those that reached a receiver intact, in order.
    pub runs: Vec<Range<u64>>,
    /// Messages sent, or credit granted.
    pub started: u64,
    pub refused: u64,
    pub corrupt: u64,
    /// From the attach to the last outcome or message.
    pub elapsed_ns: u64,
    /// From a send to its confirmation.
    pub median_ns: u64,
    pub p99_ns: u64,
    /// The first error, as `condition: description`, or empty.
    pub error: String,
}

impl Report {
    pub fn count(&self) -> u64 {
        self.runs.iter().map(|run| run.end - run.start).sum()
    }

    /// These numbers and no others, in order and intact, with no error.
    #[track_caller]
    pub fn assert_exactly(&self, numbers: Range<u64>) {
        let expected = Vec::from_iter(Some(numbers).filter(|numbers| !numbers.is_empty()));
        let clean = self.error.is_empty() && self.corrupt == 0;
        assert!(clean && self.runs == expected, "expected {expected:?}, got {self:?}");
    }
}
