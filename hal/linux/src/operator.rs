//! What the operator can do to the process: type lines, and send signals.

use std::io::{self, BufRead, ErrorKind, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use highbar_hal::console::Message;
use highbar_hal::id;
use mio::net::UnixStream;
use mio::{Interest, Registry};
use signal_hook::consts::{SIGINT, SIGTERM, SIGTTIN, SIGTTOU};

use crate::bell::Bell;
use crate::console::Screen;

const LINE_BYTES_MAX: usize = 32 << 10;
const LINES_WAITING_MAX: usize = 4;
/// How often a job in the background looks whether the terminal is its own again.
const TERMINAL_RETRY: Duration = Duration::from_millis(500);

pub struct Operator {
    lines: Receiver<String>,
    /// Never read: each signal's byte raises an edge, and the handler does not wait for room.
    _stop_signals: UnixStream,
}

impl Operator {
    pub fn attach(registry: &Registry, bell: &Arc<Bell>, screen: Arc<Screen>) -> io::Result<Self> {
        // These would suspend a queue manager that was started in the background.
        crate::ignore_signal(SIGTTIN);
        crate::ignore_signal(SIGTTOU);

        let (mut stop_signals, handlers_end) = UnixStream::pair()?;
        registry.register(&mut stop_signals, crate::STOP_SIGNAL, Interest::READABLE)?;
        let handlers_end = std::os::unix::net::UnixStream::from(handlers_end);
        for signal in [SIGTERM, SIGINT] {
            signal_hook::low_level::pipe::register(signal, handlers_end.try_clone()?)?;
        }

        let (sender, lines) = mpsc::sync_channel(LINES_WAITING_MAX);
        let bell = bell.clone();
        crate::spawn("console-in", move || {
            let input = io::stdin().lock();
            let is_terminal = input.is_terminal();
            for line in (Lines { input, is_terminal }) {
                match line.map(|line| sender.send(line)) {
                    Ok(Ok(())) => bell.ring(),
                    Ok(Err(_)) => return,
                    Err(fault) => screen
                        .write(Message::new(id!("LNUX0002E"), &format!("line ignored: {fault}"))),
                }
            }
        })?;
        Ok(Self { lines, _stop_signals: stop_signals })
    }

    pub fn next_line(&self) -> Option<String> {
        self.lines.try_recv().ok()
    }
}

/// Yields each line, or why it was refused. Part of a command is never passed on as a whole one.
struct Lines<R> {
    input: R,
    is_terminal: bool,
}

impl<R: BufRead> Iterator for Lines<R> {
    type Item = Result<String, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut line = Vec::new();
        loop {
            let available = match self.input.fill_buf() {
                Ok([]) if line.is_empty() => return None,
                Ok([]) => break,
                Ok(available) => available,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if self.is_terminal || error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(TERMINAL_RETRY);
                    continue;
                }
                Err(_) => return None,
            };
            let end = available.iter().position(|&byte| byte == b'\n');
            let part = &available[..end.unwrap_or(available.len())];
            if line.len() <= LINE_BYTES_MAX {
                line.extend_from_slice(part);
            }
            let used = part.len() + usize::from(end.is_some());
            self.input.consume(used);
            if end.is_some() {
                break;
            }
        }
        if line.len() > LINE_BYTES_MAX {
            return Some(Err(format!("it is longer than {LINE_BYTES_MAX} bytes")));
        }
        line.pop_if(|last| *last == b'\r');
        Some(String::from_utf8(line).map_err(|_| "it is not UTF-8".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_arrives_whole_or_not_at_all() {
        let long = "x".repeat(3 * LINE_BYTES_MAX);
        let typed = [b"one\r\n\n", long.as_bytes(), b"\n\xff\nlast"].concat();
        let input = io::BufReader::with_capacity(100, &typed[..]);
        let lines: Vec<_> = Lines { input, is_terminal: false }.collect();
        let expected = [
            Ok("one"),
            Ok(""),
            Err("it is longer than 32768 bytes"),
            Err("it is not UTF-8"),
            Ok("last"),
        ];
        assert_eq!(lines, expected.map(|line| line.map(String::from).map_err(String::from)));
    }
}
