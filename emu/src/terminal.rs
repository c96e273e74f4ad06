//! Joins standard input and output to the guest's console.
//!
//! The emulator never gets the terminal itself, so line editing and Ctrl-C work as usual, and no
//! way of ending leaves the terminal in a strange mode.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use highbar_hal::console::Message;
use highbar_hal::id;
use highbar_linux::{Output, follow_keyboard};

use crate::dump::Recorder;

const LAST_LINES_WAIT: Duration = Duration::from_secs(2);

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
        let mut keyboard = console.try_clone()?;
        // The end of the input ends only this: the guest runs on.
        follow_keyboard(move |typed| keyboard.write_all(typed))?;

        // The guest must not wait for a reader.
        let output = Output::start(io::stdout(), id!("CIPL0005W"))?;
        let (mut dumps, (showing, shown)) = (Recorder::new(data), mpsc::channel());
        crate::spawn("console-read", move || {
            for bytes in BufReader::new(console).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&bytes);
                watch(&line);
                // First, so that whoever reads a dump's last line finds the file.
                let news = dumps.follow(&line);
                output.write(Message::read(&line));
                news.inspect(|news| output.write(Message::read(news)));
            }
            drop((output, showing));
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
