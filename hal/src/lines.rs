//! Turns the console's stream of bytes into the operator's lines.

use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

const LINE_BYTES_MAX: usize = 32 * 1024;

/// Why a line was dropped whole: part of a command, or a guess at it, may mean something else.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLine {
    #[error("it is longer than {LINE_BYTES_MAX} bytes")]
    TooLong,
    #[error("it is not UTF-8")]
    NotUtf8,
}

#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    /// Returns the line that `byte` ends, if any.
    pub fn push(&mut self, byte: u8) -> Option<Result<String, BadLine>> {
        if byte != b'\n' {
            if self.0.len() <= LINE_BYTES_MAX {
                self.0.push(byte);
            }
            return None;
        }
        let mut line = mem::take(&mut self.0);
        if line.len() > LINE_BYTES_MAX {
            return Some(Err(BadLine::TooLong));
        }
        line.pop_if(|last| *last == b'\r');
        Some(String::from_utf8(line).map_err(|_| BadLine::NotUtf8))
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    #[test]
    fn a_line_arrives_whole_or_not_at_all() {
        let longest = "x".repeat(LINE_BYTES_MAX);
        let text = format!("a\né\r\n\n{longest}\n{longest}y\n");
        let mut lines = Lines::default();
        let typed = text.bytes().chain(*b"\xff\nnext\nunfinished");
        let found: Vec<_> = typed.filter_map(|byte| lines.push(byte)).collect();
        let expected = [
            Ok("a"),
            Ok("é"),
            Ok(""),
            Ok(&longest[..]),
            Err(BadLine::TooLong),
            Err(BadLine::NotUtf8),
            Ok("next"),
        ];
        assert_eq!(found, expected.map(|line| line.map(String::from)));
    }
}
