//! Telling a queue that is empty from one whose messages are unreadable, damaged or delayed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use highbar_client::{Connection, Delivery, Error, Receiver};
use serde_json::json;

/// Long enough for the queue manager to have tried a failed read again.
const ASK_AFTER: Duration = Duration::from_secs(3);

pub struct Watch<'a> {
    queue: &'a str,
    /// For unreadable messages.
    wait: Duration,
    /// For any other delay.
    timeout: Duration,
    /// How many were unreadable when the wait for them ended.
    given_up: u64,
}

impl<'a> Watch<'a> {
    pub fn new(queue: &'a str, wait: Duration, timeout: Duration) -> Self {
        Self { queue, wait, timeout, given_up: 0 }
    }

    pub fn has_given_up(&self) -> bool {
        self.given_up > 0
    }

    /// If the next message stays unreadable, returns those before it, or `None` if there are none.
    pub fn fetch(
        &mut self,
        connection: &mut Connection,
        receiver: Receiver,
        count: u32,
    ) -> Result<Option<Vec<Delivery>>, Error> {
        let started = Instant::now();
        connection.begin_fetch(receiver, count)?;
        while !self.has_given_up() {
            if let Some(batch) = connection.end_fetch(receiver, ASK_AFTER.min(self.timeout))? {
                return Ok(Some(batch));
            }
            match self.counts(connection) {
                [0, ..] if started.elapsed() >= self.timeout => {
                    return Err(Error::TimedOut { waiting_for: "a drain", after: self.timeout });
                }
                [unreadable, ..] if started.elapsed() >= self.wait => self.given_up = unreadable,
                _ => {}
            }
        }
        let mut arrived = Vec::new();
        while let Some(delivery) = connection.receive(receiver, Duration::ZERO)? {
            arrived.push(delivery);
        }
        Ok(Some(arrived).filter(|arrived| !arrived.is_empty()))
    }

    pub fn delayed(&self, connection: &mut Connection) -> u64 {
        self.counts(connection)[2]
    }

    /// Unreadable, damaged and delayed messages.
    fn counts(&self, connection: &mut Connection) -> [u64; 3] {
        // Another broker could make a queue for the request, and never answer it.
        if connection.product() != "Highbar" {
            return [0; 3];
        }
        let reply = connection.command(&json!({ "withheld": { "queue": self.queue } }).to_string());
        let reply: serde_json::Value =
            reply.ok().and_then(|reply| serde_json::from_str(&reply).ok()).unwrap_or_default();
        ["UNREAD", "DAMAGED", "DELAYED"]
            .map(|keyword| reply["objects"][0][keyword].as_u64().unwrap_or(0))
    }

    /// Returns how many messages are delayed.
    pub fn conclude(self, connection: &mut Connection) -> Result<u64> {
        const ADVICE: &str = "What was written is whole; highbar doctor says what to do";
        let ([unreadable, damaged, delayed], queue) = (self.counts(connection), self.queue);
        let unreadable = unreadable.max(self.given_up);
        ensure!(
            unreadable == 0,
            "the disk fails to read up to {unreadable} messages of {queue}; they and those behind \
             them are still on the queue. {ADVICE}"
        );
        ensure!(
            damaged == 0,
            "{queue} has {damaged} damaged messages, which are left out. {ADVICE}"
        );
        Ok(delayed)
    }
}
