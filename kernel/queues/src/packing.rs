//! Numbers packed tightly, for what a sleeping queue keeps in memory. Nothing here is ever stored.
//!
//! Each group of eight has a byte that says which are not zero. Each of those has a byte that says
//! where its zeros end on either side, and then the bytes between.

use alloc::vec::Vec;

const GROUP_WORDS: usize = u8::BITS as usize;
const OURS: &str = "we packed it";

pub fn pack(words: &[u64], out: &mut Vec<u8>) {
    for group in words.chunks(GROUP_WORDS) {
        let mask_at = out.len();
        out.push(0);
        for (index, word) in group.iter().enumerate().filter(|(_, word)| **word != 0) {
            let (low, high) = (word.trailing_zeros() / 8, 8 - word.leading_zeros() / 8);
            out[mask_at] |= 1 << index;
            out.push((low << 4 | high) as u8);
            out.extend_from_slice(&word.to_le_bytes()[low as usize..high as usize]);
        }
    }
}

pub fn unpack<const N: usize>(bytes: &mut &[u8]) -> [u64; N] {
    let mut words = [0; N];
    for group in words.chunks_mut(GROUP_WORDS) {
        let mut mask = *bytes.split_off_first().expect(OURS);
        while mask != 0 {
            let ends = usize::from(*bytes.split_off_first().expect(OURS));
            let kept = bytes.split_off(..(ends & 15) - (ends >> 4)).expect(OURS);
            let word = kept.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
            group[mask.trailing_zeros() as usize] = word << (8 * (ends >> 4));
            mask &= mask - 1;
        }
    }
    words
}

/// Rows that are much alike. Each is packed as its difference from the one before.
pub struct Series<const N: usize>([u64; N]);

impl<const N: usize> Default for Series<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Series<N> {
    pub fn pack(&mut self, row: [u64; N], out: &mut Vec<u8>) {
        self.0.iter_mut().zip(&row).for_each(|(last, word)| *last ^= word);
        pack(&core::mem::replace(&mut self.0, row), out);
    }

    pub fn unpack(&mut self, bytes: &mut &[u8]) -> [u64; N] {
        self.0.iter_mut().zip(unpack::<N>(bytes)).for_each(|(last, change)| *last ^= change);
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_back_as_they_were_and_a_repeated_one_takes_a_byte_for_eight_numbers() {
        let first = [0, 1, u64::MAX, 1 << 63, 0x0100_0001_0000, 255, 256, 0, 7];
        let rows = [first, first, [0; 9], first.map(u64::reverse_bits)];
        let (mut series, mut bytes) = (Series::default(), Vec::new());
        let ends = rows.map(|row| {
            series.pack(row, &mut bytes);
            bytes.len()
        });
        assert_eq!(ends[1] - ends[0], 2);
        let (mut series, mut rest) = (Series::default(), &bytes[..]);
        assert_eq!(rows.map(|_| series.unpack(&mut rest)), rows);
        assert!(rest.is_empty());
    }
}
