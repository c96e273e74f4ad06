//! What the shared secret is turned into.

use alloc::rc::Rc;
use core::cell::OnceCell;

use highbar_seal::{Digest, digest, is_digest};

use crate::security::password::stretch;

/// Anything this long is taken to be random. Whoever records a handshake can try guesses at the
/// secret, so a shorter one is made costly to guess.
const STRONG_SECRET_BYTES: usize = 32;
const STRETCH_ROUNDS: u32 = 30_000;

#[derive(Clone)]
pub struct Key {
    bytes: Digest,
    /// Shared by its clones, so that a machine knows its own greeting.
    holder: Rc<OnceCell<u64>>,
}

impl Key {
    /// Each purpose gives another key.
    pub fn derive(secret: &[u8], purpose: &str) -> Self {
        let label: [&[u8]; 2] = [b"highbar link", purpose.as_bytes()];
        let bytes = if secret.len() < STRONG_SECRET_BYTES {
            digest(&stretch(secret, label[0], STRETCH_ROUNDS), &label)
        } else {
            digest(secret, &label)
        };
        Self { bytes, holder: Rc::default() }
    }

    /// A fingerprint that may be shown.
    pub fn name(&self) -> u64 {
        u64::from_be_bytes(self.digest(&[b"name"]).as_chunks().0[0])
    }

    pub(super) fn holder(&self, nonce: u64) -> u64 {
        *self.holder.get_or_init(|| nonce)
    }

    pub fn digest(&self, parts: &[&[u8]]) -> Digest {
        digest(&self.bytes, parts)
    }

    pub(super) fn is_digest(&self, candidate: &Digest, parts: &[&[u8]]) -> bool {
        is_digest(candidate, &self.bytes, parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_and_the_purpose_make_the_key() {
        let name = |last: &str, purpose| {
            let text = ["0123456789abcdef0123456789abcdef", last].concat();
            Key::derive(text.as_bytes(), purpose).name()
        };
        let plain = name("", "ha");
        assert_eq!(name("", "ha"), plain);
        assert_ne!(name("0", "ha"), plain);
        assert_ne!(name("", "dr"), plain);
    }
}
