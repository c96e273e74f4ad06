//! The terminal while `top` has it. It is given back as it was, also after a signal.

use std::io::{self, Write};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use crate::interrupt::Interrupt;

pub const QUIT: u8 = b'q';
const CONTROL_C: u8 = 3;
/// How long a key is waited for, in tenths of a second.
const KEY_WAIT: u8 = 2;
const USUAL_SIZE: (usize, usize) = (80, 24);
/// To the alternate screen, with no cursor and no wrapping; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub struct Screen {
    modes: Termios,
    interrupt: Interrupt,
    shown: Vec<String>,
}

fn write(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let modes = termios::tcgetattr(io::stdin())?;
        let mut keyed = modes.clone();
        keyed.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        keyed.special_codes[SpecialCodeIndex::VMIN] = 0;
        keyed.special_codes[SpecialCodeIndex::VTIME] = KEY_WAIT;
        let screen = Self { modes, interrupt: Interrupt::catch()?, shown: Vec::new() };
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &keyed)?;
        write(ENTER).map(|()| screen)
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0);
        size.map_or(USUAL_SIZE, |size| (size.ws_col.into(), size.ws_row.into()))
    }

    pub fn show(&mut self, lines: Vec<String>) -> io::Result<()> {
        if lines == self.shown {
            return Ok(());
        }
        self.shown = lines;
        write(&format!("\x1b[H\x1b[K{}\x1b[J", self.shown.join("\n\x1b[K")))
    }

    /// Waits a moment for one. Whatever else should end the program counts as [`QUIT`].
    pub fn key(&self) -> io::Result<Option<u8>> {
        let mut key = [0];
        let read = rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut key))?;
        let must_end = key == [CONTROL_C] || self.interrupt.check().is_err();
        Ok(if must_end { Some(QUIT) } else { (read > 0).then_some(key[0]) })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The terminal may be gone.
        let _ = write(LEAVE);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.modes);
    }
}
