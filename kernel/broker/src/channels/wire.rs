//! Moves bytes between a channel's [`Protocol`] and its stream.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_amqp::client::protocol::{Event, Protocol, Settings};
use highbar_amqp::client::{Error, Refusal};
use highbar_hal::MILLISECOND_NS;
use highbar_runtime::ecb::{Duration, Ecbs, Instant, Sleep, wait_for};
use highbar_runtime::stream::Stream;

/// Only outcomes and credit come this way.
const READ_BYTES: usize = 4096;
const READS_PER_TURN: usize = 16;
/// No more of a message is read while this much is unsent.
const OUTPUT_BYTES_MAX: usize = 128 << 10;
/// A peer that asks for answers and reads none is given up here.
const UNREAD_BYTES_MAX: usize = 2 << 20;
const GOODBYE_TIME: Duration = Duration::from_secs(1);

pub struct Wire {
    ecbs: Ecbs,
    pub stream: Stream,
    pub protocol: Protocol,
    buffer: Vec<u8>,
    heartbeat: Sleep,
    /// Told once the events from before it have been.
    failure: Option<String>,
    /// Why the peer ended the session or the connection.
    pub last_words: Option<Refusal>,
}

impl Wire {
    pub fn new(ecbs: &Ecbs, stream: Stream, settings: Settings) -> Self {
        Self {
            ecbs: ecbs.clone(),
            stream,
            protocol: Protocol::new(settings, ecbs.now().nanos() / MILLISECOND_NS),
            buffer: vec![0; READ_BYTES],
            heartbeat: ecbs.sleep_until(Instant::NEVER),
            failure: None,
            last_words: None,
        }
    }

    fn now_ms(&self) -> u64 {
        self.ecbs.now().nanos() / MILLISECOND_NS
    }

    pub fn has_room(&self) -> bool {
        self.protocol.output_bytes() < OUTPUT_BYTES_MAX && !self.protocol.is_held_up()
    }

    pub fn read(&mut self, waker: &Waker) {
        if self.failure.is_none() {
            self.failure = self.try_read(waker).err();
        }
    }

    fn try_read(&mut self, waker: &Waker) -> Result<(), String> {
        for _ in 0..READS_PER_TURN {
            let Poll::Ready(read) = self.stream.poll_receive(&mut self.buffer, waker) else {
                return Ok(());
            };
            let (bytes, now_ms) = (read.map_err(|error| error.to_string())?, self.now_ms());
            self.protocol.receive(&self.buffer[..bytes], now_ms).map_err(explained)?;
        }
        waker.wake_by_ref();
        Ok(())
    }

    /// With heartbeats when they are due.
    pub fn write(&mut self, waker: &Waker) {
        if self.failure.is_none()
            && let Err(cause) = self.try_write(waker)
        {
            // The peer may have said why it hung up.
            let _ = self.try_read(waker);
            self.failure = Some(cause);
            waker.wake_by_ref();
        }
    }

    fn try_write(&mut self, waker: &Waker) -> Result<(), String> {
        let now_ms = self.now_ms();
        let due_ns = self.protocol.tick(now_ms).map_err(explained)?.saturating_mul(MILLISECOND_NS);
        let (due, armed) = (Instant::from_nanos(due_ns), self.heartbeat.deadline());
        if due < armed || armed <= self.ecbs.now() {
            self.heartbeat = self.ecbs.sleep_until(due);
        }
        if self.heartbeat.poll_elapsed(waker).is_ready() {
            waker.wake_by_ref();
        }
        while let output @ [_, ..] = self.protocol.output()
            && let Poll::Ready(sent) = self.stream.poll_send(output, waker)
        {
            self.protocol.wrote(sent.map_err(|error| error.to_string())?, now_ms);
        }
        match self.protocol.output_bytes() {
            ..=UNREAD_BYTES_MAX => Ok(()),
            _ => Err("the server does not read what it is sent".into()),
        }
    }

    /// An error ends the connection.
    pub fn take_event(&mut self) -> Result<Option<Event>, String> {
        let words = match self.protocol.next_event() {
            Some(Event::Closed(words)) => words,
            // It is the first cause, whatever has become of the connection since.
            None if let Some(words) = &self.protocol.session_refusal => Some(words.clone()),
            None => return self.failure.clone().map_or(Ok(None), Err),
            event => return Ok(event),
        };
        self.last_words.clone_from(&words);
        Err(self.failure.insert(Error::Closed(words).to_string()).clone())
    }

    pub async fn event(&mut self) -> Result<Event, String> {
        wait_for(|waker| {
            self.read(waker);
            self.write(waker);
            self.take_event().transpose().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// So that the far end logs no broken connection.
    pub async fn close(mut self) {
        self.protocol.close();
        let ecbs = self.ecbs.clone();
        ecbs.within(GOODBYE_TIME, async { while self.event().await.is_ok() {} }).await;
    }
}

fn explained(error: Error) -> String {
    match error {
        Error::Tls(_) => "the server asks for TLS, so the channel needs SSLCIPH".into(),
        other => other.to_string(),
    }
}
