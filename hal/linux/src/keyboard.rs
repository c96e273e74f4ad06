//! Standard input as an operator's keyboard, which a job in the background has only now and then.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::thread;
use std::time::Duration;

/// How often a job in the background looks whether the terminal is its own again.
const TERMINAL_RETRY: Duration = Duration::from_millis(500);

/// Gives `take` what is typed, on a thread of its own, until the input ends or `take` fails.
pub fn follow_keyboard(
    take: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    // These would suspend a job that was started in the background.
    crate::ignore_signal(libc::SIGTTIN);
    crate::ignore_signal(libc::SIGTTOU);
    crate::spawn("console-in", || _ = copy(io::stdin(), io::stdin().is_terminal(), take))
}

/// The end of the input ends its last line. A failure does not, as that may be part of a command.
fn copy(
    mut input: impl Read,
    is_terminal: bool,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut buffer, mut inside_line) = ([0; 4096], false);
    loop {
        match input.read(&mut buffer) {
            Ok(0) if inside_line => return take(b"\n"),
            Ok(0) => return Ok(()),
            Ok(count) => {
                take(&buffer[..count])?;
                inside_line = buffer[count - 1] != b'\n';
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock || is_terminal => {
                thread::sleep(TERMINAL_RETRY);
            }
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn copied(input: impl Read) -> Vec<u8> {
        let mut typed = Vec::new();
        let _ = copy(input, false, |bytes| typed.write_all(bytes));
        typed
    }

    #[test]
    fn the_end_of_the_input_ends_a_line_and_a_failure_does_not() {
        assert_eq!(copied(&b"one\nlast"[..]), b"one\nlast\n");
        assert_eq!(copied(&b"one\n"[..]), b"one\n");
        let unreadable = std::fs::File::open("/").unwrap();
        assert_eq!(copied(b"one\npart".chain(unreadable)), b"one\npart");
    }
}
