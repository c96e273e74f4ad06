//! Console output that never makes the dispatcher wait, whoever is (or is not) reading it.

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use highbar_hal::console::{Message, MessageId};

use crate::lock;

/// Past this much unread output, lines are counted and dropped.
const BACKLOG_BYTES_MAX: usize = 4 << 20;
/// How long a stop waits for the reader to take the last lines.
const STOP_WAIT: Duration = Duration::from_secs(2);
/// The pause when somebody has made our output non-blocking and it is full.
const FULL_RETRY: Duration = Duration::from_millis(10);

/// How every console of this process writes a message, if not as text. They share one output.
pub static LAYOUT: OnceLock<fn(Message<'_>) -> String> = OnceLock::new();

/// The line for standard output, with its end.
pub fn laid_out(message: Message<'_>) -> String {
    LAYOUT.get().map_or_else(|| message.to_string(), |layout| layout(message)) + "\n"
}

/// Owns the writing thread, and lets it finish when dropped.
pub struct Output(Arc<Screen>);

#[derive(Default)]
pub struct Screen {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    text: String,
    dropped_lines: u64,
    closing: bool,
    finished: bool,
}

impl Output {
    /// `loss` is the ID of the message that counts the lines that were dropped.
    pub fn start(sink: impl Write + Send + 'static, loss: MessageId) -> io::Result<Self> {
        let screen = Arc::<Screen>::default();
        let shared = screen.clone();
        crate::spawn("console-out", move || shared.copy_to(sink, loss))?;
        Ok(Self(screen))
    }

    pub fn write(&self, message: Message<'_>) {
        self.0.write(message);
    }

    pub(crate) fn screen(&self) -> Arc<Screen> {
        self.0.clone()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let mut backlog = lock(&self.0.backlog);
        backlog.closing = true;
        self.0.changed.notify_all();
        drop(self.0.changed.wait_timeout_while(backlog, STOP_WAIT, |backlog| !backlog.finished));
    }
}

impl Screen {
    pub fn write(&self, message: Message<'_>) {
        let mut backlog = lock(&self.backlog);
        if backlog.text.len() >= BACKLOG_BYTES_MAX {
            backlog.dropped_lines += 1;
            return;
        }
        if backlog.text.is_empty() {
            self.changed.notify_all();
        }
        backlog.text += &laid_out(message);
    }

    fn copy_to(&self, mut sink: impl Write, loss: MessageId) {
        loop {
            let idle = |backlog: &mut Backlog| backlog.text.is_empty() && !backlog.closing;
            let waited = self.changed.wait_while(lock(&self.backlog), idle);
            let mut backlog = waited.unwrap_or_else(PoisonError::into_inner);
            if backlog.text.is_empty() {
                backlog.finished = true;
                return self.changed.notify_all();
            }
            let mut text = mem::take(&mut backlog.text);
            let dropped = mem::take(&mut backlog.dropped_lines);
            drop(backlog);
            if dropped > 0 {
                let news = format!("{dropped} console lines were dropped unread");
                text += &laid_out(Message::new(loss, &news));
            }
            write_patiently(&mut sink, text.as_bytes());
        }
    }
}

/// Gives up silently on a closed pipe or a full disk: there is nowhere left to complain.
fn write_patiently(sink: &mut impl Write, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match sink.write(bytes) {
            Ok(count) if count > 0 => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(FULL_RETRY),
            _ => return,
        }
    }
    let _ = sink.flush();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_nobody_reads_are_counted_and_the_rest_arrive_by_the_stop() {
        const LINES: usize = 20_000;
        let (reader, writer) = io::pipe().unwrap();
        let output = Output::start(writer, highbar_hal::id!("LNUX0001W")).unwrap();
        let line = "x".repeat(1000);
        (0..LINES).for_each(|_| output.write(Message::row(&line)));

        let reading = thread::spawn(|| io::read_to_string(reader).unwrap());
        drop(output);
        let text = reading.join().unwrap();
        let counts = text.lines().filter_map(|line| line.strip_prefix("LNUX0001W "));
        let dropped: usize =
            counts.map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap()).sum();
        assert!(dropped > 0);
        assert_eq!(text.lines().filter(|shown| *shown == line).count() + dropped, LINES);
    }
}
