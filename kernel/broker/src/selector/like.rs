//! The patterns of `LIKE`, matched byte by byte so that a text may come in pieces.

use alloc::vec::Vec;

use highbar_queues::Reason;

use crate::message::window::{Message, Text, WINDOW_BYTES, Window};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Piece {
    Byte(u8),
    AnyOne,
    AnyNumber,
}

pub struct Pattern(Vec<Piece>);

/// How far a match has come, in the pattern and in the text.
#[derive(Clone, Copy, Default)]
struct Place {
    piece: usize,
    byte: usize,
}

/// Of the character that starts with this byte.
fn width(first: u8) -> usize {
    first.leading_ones().max(1) as usize
}

impl Pattern {
    /// `None` if it ends in the escape character.
    pub fn new(text: &str, escape: Option<char>) -> Option<Self> {
        let (mut pieces, mut characters) = (Vec::with_capacity(text.len()), text.chars());
        while let Some(character) = characters.next() {
            let literal = match character {
                _ if Some(character) == escape => characters.next()?,
                '_' | '%' => {
                    pieces.push(if character == '_' { Piece::AnyOne } else { Piece::AnyNumber });
                    continue;
                }
                _ => character,
            };
            pieces.extend(literal.encode_utf8(&mut [0; 4]).bytes().map(Piece::Byte));
        }
        Some(Self(pieces))
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Piece>()
    }

    /// After a mismatch only the latest `%` need take another character: whatever an earlier one
    /// might take instead, the latest can take too.
    pub async fn matches(&self, text: &Text<'_>, message: &Message<'_>) -> Result<bool, Reason> {
        let (mut window, mut at, mut retry) = (Window::on(message), Place::default(), None);
        while at.byte < text.len() {
            let (first, bytes) = (at.byte, window.text(text, at.byte).await?);
            let mut steps = 0;
            while steps < WINDOW_BYTES
                && let Some(&byte) = at.byte.checked_sub(first).and_then(|it| bytes.get(it))
            {
                steps += 1;
                message.work.update(|work| work + 1);
                let taken = match self.0.get(at.piece) {
                    Some(Piece::AnyNumber) if at.piece + 1 == self.0.len() => return Ok(true),
                    Some(Piece::AnyNumber) => {
                        retry = Some(Place { piece: at.piece, byte: at.byte + width(byte) });
                        0
                    }
                    Some(Piece::AnyOne) => width(byte),
                    Some(Piece::Byte(wanted)) if *wanted == byte => 1,
                    _ => {
                        let Some(place) = retry else { return Ok(false) };
                        at = place;
                        continue;
                    }
                };
                at = Place { piece: at.piece + 1, byte: at.byte + taken };
            }
            message.spend(0).await;
        }
        Ok(self.0[at.piece..].iter().all(|piece| *piece == Piece::AnyNumber))
    }
}
