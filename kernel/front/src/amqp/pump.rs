//! The ECB of one connection: it moves bytes between a stream and a [`Connection`].

use alloc::vec;
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Ecbs, Instant, Sleep};
use highbar_runtime::stream::Stream;

use super::connection::{Connection, NextTurn};
use super::limits::BATCH_BYTES_MAX;

/// One ECB runs at a time, so all connections can read into, and write from, the same buffers.
pub struct Buffers {
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Default for Buffers {
    fn default() -> Self {
        Self { input: vec![0; BATCH_BYTES_MAX], output: Vec::new() }
    }
}

pub struct Pump {
    pub connection: Connection,
    stream: Stream,
    alarm: Option<Sleep>,
}

impl Pump {
    pub fn new(connection: Connection, stream: Stream) -> Self {
        Self { connection, stream, alarm: None }
    }

    /// One turn. Ready when the connection is over.
    pub fn poll(&mut self, ecbs: &Ecbs, buffers: &mut Buffers, waker: &Waker) -> Poll<()> {
        let (now, stream) = (ecbs.now(), &mut self.stream);
        let read = self.connection.with_buffer(&mut buffers.output, |connection| {
            connection.begin_turn(now, waker);
            let room = connection.input_room().min(BATCH_BYTES_MAX);
            let read = if room > 0 {
                stream.poll_receive(&mut buffers.input[..room], waker)
            } else {
                Poll::Pending
            };
            match read {
                Poll::Ready(Ok(bytes)) => connection.receive(&buffers.input[..bytes]),
                Poll::Ready(Err(_)) => connection.lose_input(),
                Poll::Pending => {}
            }
            connection.produce();
            write(connection, stream, waker);
            matches!(read, Poll::Ready(Ok(_)))
        });
        match self.connection.end_turn() {
            NextTurn::Never => return Poll::Ready(()),
            // Only a read that finds nothing is promised a wake-up.
            NextTurn::At(time) if !read => self.set_alarm(ecbs, time, now, waker),
            _ => waker.wake_by_ref(),
        }
        Poll::Pending
    }

    /// An alarm that is too early costs only a turn, so most turns leave it alone.
    fn set_alarm(&mut self, ecbs: &Ecbs, time: Instant, now: Instant, waker: &Waker) {
        if self
            .alarm
            .as_ref()
            .is_none_or(|alarm| alarm.deadline() <= now || alarm.deadline() > time)
            && self.alarm.insert(ecbs.sleep_until(time)).poll_elapsed(waker).is_ready()
        {
            waker.wake_by_ref();
        }
    }
}

fn write(connection: &mut Connection, stream: &mut Stream, waker: &Waker) {
    while !connection.output().is_empty() {
        match stream.poll_send(connection.output(), waker) {
            Poll::Ready(Ok(bytes)) => connection.take_output(bytes),
            Poll::Ready(Err(_)) => connection.lose_output(),
            Poll::Pending => break,
        }
    }
}
