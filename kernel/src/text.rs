//! Reads a text file as people and their editors save it. Scripts and CTKA files both come this way.

use alloc::string::String;
use core::fmt;

/// Why some bytes are not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextError {
    /// UTF-16 that ends inside a character or has half a surrogate pair.
    BrokenUtf16 { line: usize },
    /// A control character that no editor writes.
    Binary { line: usize, code: u32 },
    /// The byte-order mark of UTF-32.
    Utf32,
}

impl fmt::Display for TextError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BrokenUtf16 { line } => write!(out, "line {line} is damaged UTF-16"),
            Self::Binary { line, code } => {
                write!(out, "this is not text: line {line} has the control character 0x{code:02X}")
            }
            Self::Utf32 => out.write_str("this is UTF-32; save it as UTF-8"),
        }
    }
}

impl core::error::Error for TextError {}

/// Old DOS and Windows tools end a file with this.
const END_OF_FILE_MARK: char = '\u{1A}';
const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// Decodes UTF-8, UTF-16 or Latin-1 into text with no byte-order mark and `\n` for every line end.
pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let raw = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => return Err(TextError::Utf32),
        // Without a mark, the first character tells: it is ASCII in every file that we read.
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => decode_utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => decode_utf16(bytes, u16::from_be_bytes)?,
        _ => decode_bytes(bytes),
    };
    clean(&raw)
}

/// Whether a file that starts with these bytes can be cut at each `\n` and decoded line by line.
pub fn splits_at_newline_bytes(start: &[u8]) -> bool {
    !matches!(start, [] | [_] | [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, ..] | [_, 0, ..])
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, TextError> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    let broken = |text: &str| TextError::BrokenUtf16 { line: line_at_end(text) };
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| broken(&text))?);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(broken(&text)) }
}

/// Each line is judged alone, since files pasted together mix UTF-8 and Latin-1.
fn decode_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for line in bytes.split_inclusive(|&byte| byte == b'\n' || byte == b'\r') {
        let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line);
        match core::str::from_utf8(line) {
            Ok(line) => text.push_str(line),
            Err(_) => text.extend(line.iter().copied().map(from_windows_1252)),
        }
    }
    text
}

/// Latin-1 as Windows writes it, with printable characters where the standard has controls.
fn from_windows_1252(byte: u8) -> char {
    const FROM_0X80: &str = "€\u{FFFD}‚ƒ„…†‡ˆ‰Š‹Œ\u{FFFD}Ž\u{FFFD}\u{FFFD}‘’“”•–—˜™š›œ\u{FFFD}žŸ";
    let replaced = byte.checked_sub(0x80).and_then(|index| FROM_0X80.chars().nth(index.into()));
    replaced.unwrap_or(char::from(byte))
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
            _ => {
                return Err(TextError::Binary { line: line_at_end(&text), code: character.into() });
            }
        }
    }
    Ok(text)
}

fn line_at_end(text: &str) -> usize {
    text.matches('\n').count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    const CLEAN: &str = "* café\nDEFINE QL(A)\n";

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_usual_encoding_and_line_end_gives_the_same_text() {
        let marked = "\u{FEFF}* café\r\nDEFINE QL(A)\r\n";
        let files = [
            marked.as_bytes().to_vec(),
            utf16(marked, u16::to_le_bytes),
            utf16(marked, u16::to_be_bytes),
            utf16(CLEAN, u16::to_le_bytes),
            utf16(CLEAN, u16::to_be_bytes),
            b"* caf\xE9\rDEFINE QL(A)\r".to_vec(),
            b"\xEF\xBB\xBF* caf\xE9\r\r\nDEFINE QL(A)\n\x1A".to_vec(),
        ];
        for file in files {
            assert_eq!(decode(&file).as_deref(), Ok(CLEAN), "{file:02X?}");
        }
    }

    #[test]
    fn a_latin_1_line_does_not_spoil_a_utf_8_line() {
        assert_eq!(decode(b"\xA9 \x80\x9F\n\xC3\xA9").as_deref(), Ok("© €Ÿ\né"));
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_line() {
        assert_eq!(decode(b"ab\nc\0"), Err(TextError::Binary { line: 2, code: 0 }));
        assert_eq!(decode(b"\xFF\xFEa\0\n\0b"), Err(TextError::BrokenUtf16 { line: 2 }));
        assert_eq!(decode(b"\xFF\xFE\x00\xD8a\0"), Err(TextError::BrokenUtf16 { line: 1 }));
        assert_eq!(decode(b"\xFF\xFE\0\0a\0\0\0"), Err(TextError::Utf32));
    }
}
