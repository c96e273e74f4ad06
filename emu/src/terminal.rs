//! Joins standard input and output to the guest's console.
//!
//! The emulator never gets the terminal itself, so line editing and Ctrl-C work as usual, and no
//! way of ending leaves the terminal in a strange mode.

use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{mem, thread};

use highbar_hal::console::Message;
use highbar_linux::{laid_out, write_patiently};

use crate::dump::Recorder;

/// Past this many unread lines, more are counted and dropped. The guest must not wait for a reader.
const BACKLOG_LINES_MAX: usize = 50_000;
const LAST_LINES_WAIT: Duration = Duration::from_secs(2);
/// How often a job in the background looks whether the terminal is its own again.
const INPUT_RETRY: Duration = Duration::from_millis(500);

pub struct Terminal {
    /// Disconnects when the last line has been shown.
    shown: Receiver<()>,
}

impl Terminal {
    /// `watch` is shown each line as it comes. A dump is kept in `data`.
    pub fn attach(
        console: UnixStream,
        data: &Path,
        watch: impl Fn(&str) + Send + 'static,
    ) -> io::Result<Self> {
        for signal in [libc::SIGTTIN, libc::SIGTTOU] {
            // SAFETY: ignoring a signal installs no code. These two would suspend a background job.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        let keyboard = console.try_clone()?;
        crate::spawn("console-in", move || _ = copy_input(keyboard))?;

        let (backlog, lines) = mpsc::sync_channel(BACKLOG_LINES_MAX);
        let dumps = Recorder::new(data);
        crate::spawn("console-read", move || read_lines(console, &backlog, dumps, watch))?;
        let (showing, shown) = mpsc::channel();
        crate::spawn("console-out", move || {
            for text in lines {
                let text: String =
                    text.split_terminator('\n').map(Message::read).map(laid_out).collect();
                write_patiently(&mut io::stdout(), text.as_bytes());
            }
            drop(showing);
        })?;
        Ok(Self { shown })
    }

    /// Once the emulator has ended, gives the reader a moment to take the last lines.
    pub fn finish(self) {
        let _ = self.shown.recv_timeout(LAST_LINES_WAIT);
    }
}

/// Goes by the message's ID, since a user's text may have the same words.
pub fn is_ready(line: &str) -> bool {
    line.starts_with("HBAR0100I ")
}

/// The end of the input ends only this: the guest runs on.
fn copy_input(mut console: UnixStream) -> io::Result<()> {
    let (mut input, mut buffer, mut inside_line) = (io::stdin(), [0; 4096], false);
    loop {
        match input.read(&mut buffer) {
            Ok(0) if inside_line => return console.write_all(b"\n"),
            Ok(0) => return Ok(()),
            Ok(count) => {
                console.write_all(&buffer[..count])?;
                inside_line = buffer[count - 1] != b'\n';
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock || input.is_terminal() => {
                thread::sleep(INPUT_RETRY);
            }
            Err(error) => return Err(error),
        }
    }
}

fn read_lines(
    console: UnixStream,
    backlog: &SyncSender<String>,
    mut dumps: Recorder,
    watch: impl Fn(&str),
) {
    let mut dropped = 0_u64;
    for bytes in BufReader::new(console).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&bytes);
        watch(&line);
        let mut text = match dropped {
            0 => format!("{line}\n"),
            _ => format!("CIPL0005W {dropped} console lines were dropped unread\n{line}\n"),
        };
        text.extend(dumps.follow(&line).map(|news| news + "\n"));
        let earlier = mem::take(&mut dropped);
        if backlog.try_send(text).is_err() {
            dropped = earlier + 1;
        }
    }
}
