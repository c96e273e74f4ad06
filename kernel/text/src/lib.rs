//! Reads text as editors save it: UTF-8, or UTF-16 that starts with a byte-order mark.
//!
//! No other encoding says what it is, and a wrong guess would change names and passwords without
//! a word. So anything else is refused, with its line.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "std")]
mod stream;

use alloc::string::String;
use core::fmt;

use encoding_rs::{DecoderResult, UTF_8};
#[cfg(feature = "std")]
pub use stream::Decoded;

/// Old DOS and Windows tools end a file with this.
const END_OF_FILE_MARK: char = '\u{1A}';
/// Files that were joined have one at the start of each part.
pub const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// Why a line is not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Malformed { encoding: &'static str },
    Control(char),
    LoneReturn,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed { encoding } => {
                write!(out, "it is not valid {encoding}; save the file as UTF-8")
            }
            Self::Control('\0') => out.write_str(
                "it has a NUL, so the file is binary, UTF-32, or UTF-16 with no byte-order mark; \
                 save it as UTF-8",
            ),
            Self::Control(character) => {
                write!(out, "it has the control character 0x{:02X}", u32::from(*character))
            }
            Self::LoneReturn => out.write_str(
                "it has a carriage return that no line feed follows; end lines with LF or CR LF",
            ),
        }
    }
}

impl core::error::Error for Fault {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct TextError {
    /// From 1.
    pub line: usize,
    pub fault: Fault,
}

/// For text that comes in pieces, which may end inside a character.
struct Decoder(encoding_rs::Decoder);

impl Default for Decoder {
    fn default() -> Self {
        Self(UTF_8.new_decoder())
    }
}

impl Decoder {
    /// Adds to `text` all that comes before any fault. Nothing may follow a fault or the last piece.
    fn push(&mut self, bytes: &[u8], is_last: bool, text: &mut String) -> Result<(), Fault> {
        let most_bytes = self.0.max_utf8_buffer_length_without_replacement(bytes.len());
        text.reserve(most_bytes.expect("a slice is far shorter than the address space"));
        match self.0.decode_to_string_without_replacement(bytes, text, is_last).0 {
            DecoderResult::InputEmpty => Ok(()),
            _ => Err(Fault::Malformed { encoding: self.0.encoding().name() }),
        }
    }
}

/// A script or a file of settings, with no byte-order mark and `\n` for every line end.
pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let mut raw = String::new();
    let decoded = Decoder::default().push(bytes, true, &mut raw);
    let text = clean(&raw)?;
    decoded.map_err(|fault| at_end(&text, fault))?;
    Ok(text)
}

/// A PEM file. Its reader skips what is outside a block, so comments may be in any encoding.
pub fn decode_pem(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.replace(BYTE_ORDER_MARK, "")
}

/// One line of a user's data, without what an editor put around it. `None` if that was all of it.
///
/// Its control characters stay, as FIX and other formats need them. A carriage return inside it
/// could be an old Mac's line end or an HL7 separator, so it is refused.
pub fn data_line(line: &str) -> Result<Option<&str>, Fault> {
    let line = line.trim_start_matches(BYTE_ORDER_MARK).trim_end_matches(END_OF_FILE_MARK);
    let data = line.trim_end_matches(['\r', '\n']);
    if data.contains('\0') {
        return Err(Fault::Control('\0'));
    }
    if data.contains('\r') {
        return Err(Fault::LoneReturn);
    }
    Ok((!line.is_empty()).then_some(data))
}

fn clean(raw: &str) -> Result<String, TextError> {
    let mut text = String::with_capacity(raw.len());
    let mut characters = raw.trim_end_matches(END_OF_FILE_MARK).chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            BYTE_ORDER_MARK => {}
            '\r' => {
                // A file converted twice has CR CR LF, which is still one line end.
                let mut returns = 1;
                while characters.next_if_eq(&'\r').is_some() {
                    returns += 1;
                }
                let ends = if characters.next_if_eq(&'\n').is_some() { 1 } else { returns };
                text.extend(core::iter::repeat_n('\n', ends));
            }
            '\u{0B}' | '\u{0C}' => text.push(' '),
            '\n' | '\t' | ' '.. => text.push(character),
            _ => return Err(at_end(&text, Fault::Control(character))),
        }
    }
    Ok(text)
}

fn at_end(text: &str, fault: Fault) -> TextError {
    TextError { line: text.matches('\n').count() + 1, fault }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    const CLEAN: &str = "* café\nDEFINE QL(A)\n";
    const MARKED: &str = "\u{FEFF}* café\r\nDEFINE QL(A)\r\n";

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_usual_encoding_and_line_end_gives_the_same_text() {
        let files = [
            MARKED.into(),
            utf16(MARKED, u16::to_le_bytes),
            utf16(MARKED, u16::to_be_bytes),
            "* café\rDEFINE QL(A)\r".into(),
            "* café\r\r\n\u{FEFF}DEFINE QL(A)\n\x1A".into(),
        ];
        for file in files {
            assert_eq!(decode(&file).as_deref(), Ok(CLEAN), "{file:02X?}");
        }
    }

    #[test]
    fn text_that_comes_a_byte_at_a_time_is_the_same() {
        for file in [MARKED.into(), utf16(MARKED, u16::to_le_bytes)] {
            let (mut decoder, mut text) = (Decoder::default(), String::new());
            file.chunks(1).for_each(|byte| decoder.push(byte, false, &mut text).unwrap());
            decoder.push(&[], true, &mut text).unwrap();
            assert_eq!(Some(&*text), MARKED.strip_prefix(BYTE_ORDER_MARK));
        }
    }

    #[test]
    fn what_cannot_be_read_without_a_guess_is_refused_with_its_line() {
        let (nul, malformed) = (Fault::Control('\0'), |encoding| Fault::Malformed { encoding });
        for (file, line, fault) in [
            (&b"ab\nc\0"[..], 2, nul),
            (b"ab\rcaf\xE9\r", 2, malformed("UTF-8")),
            (b"\xFF\xFEa\0\n\0b", 2, malformed("UTF-16LE")),
            (b"\xFE\xFF\xD8\0\0a", 1, malformed("UTF-16BE")),
            (&utf16(CLEAN, u16::to_le_bytes), 1, nul),
            (b"\xFF\xFE\0\0a\0\0\0", 1, nul),
            (b"\0\0\xFE\xFF\0\0\0a", 1, nul),
        ] {
            assert_eq!(decode(file), Err(TextError { line, fault }), "{file:02X?}");
        }
    }
}
