//! Message bodies that cost next to nothing to make, and one comparison to check.
//!
//! A body is its number, then a stretch of one fixed noise that starts where the number says.

use alloc::vec::Vec;
use core::ops::Range;

const NUMBER_BYTES: usize = size_of::<u64>();
/// A prime, so that no power-of-two slip lands on the same bytes.
const STARTS: u64 = 509;

pub struct Pattern {
    noise: Vec<u8>,
    /// With the envelope.
    message_bytes: usize,
    /// What comes before each body, and then room for its number.
    start: Vec<u8>,
}

impl Pattern {
    pub fn new(body_bytes: usize) -> Self {
        Self::behind(&[], body_bytes)
    }

    /// Each body comes with `envelope` before it.
    pub fn behind(envelope: &[u8], body_bytes: usize) -> Self {
        assert!(body_bytes >= NUMBER_BYTES);
        let message_bytes = envelope.len() + body_bytes;
        let words = 1..=STARTS + message_bytes.div_ceil(NUMBER_BYTES) as u64;
        let noise = words.flat_map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes());
        let start = [envelope, &[0; NUMBER_BYTES]].concat();
        Self { noise: noise.collect(), message_bytes, start }
    }

    fn stretch(&self, number: u64) -> Range<usize> {
        let start = (number % STARTS) as usize * NUMBER_BYTES;
        start..start + self.message_bytes
    }

    pub fn with_body<T>(&mut self, number: u64, act: impl FnOnce(&[u8]) -> T) -> T {
        let (stretch, covered) = (self.stretch(number), self.start.len());
        let body = &mut self.noise[stretch];
        self.start[covered - NUMBER_BYTES..].copy_from_slice(&number.to_be_bytes());
        body[..covered].swap_with_slice(&mut self.start);
        let result = act(body);
        body[..covered].swap_with_slice(&mut self.start);
        result
    }

    pub fn is_body(&self, number: u64, body: &[u8]) -> bool {
        let body = body.strip_prefix(&self.start[..self.start.len() - NUMBER_BYTES]);
        let rest = &self.noise[self.stretch(number)][self.start.len()..];
        body.and_then(|body| body.strip_prefix(&number.to_be_bytes())) == Some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_passes_only_whole_and_under_its_own_number() {
        let mut pattern = Pattern::new(100);
        let bodies: Vec<_> = (0..1100).map(|n| pattern.with_body(n, <[u8]>::to_vec)).collect();
        assert!((0..).zip(&bodies).all(|(number, body)| pattern.is_body(number, body)));

        assert!(!pattern.is_body(7, &bodies[8]));
        assert!(!pattern.is_body(7, &bodies[7 + STARTS as usize]));
        assert!(!pattern.is_body(7, &bodies[7][..99]));
        for place in 0..100 {
            let mut damaged = bodies[7].clone();
            damaged[place] ^= 1;
            assert!(!pattern.is_body(7, &damaged));
        }
    }
}
