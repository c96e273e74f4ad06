//! Message data in which every eight bytes name their message and their place in it.

const MARK: u8 = 0xB7;
const WORD_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Body {
    /// Below 2 to the 24th.
    pub id: u32,
    pub length: usize,
}

impl Body {
    /// Shorter data cannot name its message.
    pub const NAMED_BYTES_MIN: usize = 4;

    pub fn marker(self) -> [u8; Self::NAMED_BYTES_MIN] {
        assert!(self.id < 1 << 24);
        (u32::from(MARK) << 24 | self.id).to_be_bytes()
    }

    pub fn bytes(self) -> Vec<u8> {
        let high = u64::from(u32::from_be_bytes(self.marker())) << 32;
        let words = 0..self.length.div_ceil(WORD_BYTES) as u64;
        let words: Vec<_> = words.map(|index| (high | index).to_be_bytes()).collect();
        let mut bytes = words.into_flattened();
        bytes.truncate(self.length);
        bytes
    }

    /// What the data claims to be, which only a comparison with [`Body::bytes`] confirms.
    pub fn claimed_by(data: &[u8]) -> Option<Self> {
        let [MARK, a, b, c] = *data.first_chunk()? else { return None };
        Some(Self { id: u32::from_be_bytes([0, a, b, c]), length: data.len() })
    }
}
