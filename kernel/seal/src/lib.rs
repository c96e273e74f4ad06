//! AES-256-GCM over a series of messages, and HMAC-SHA-256 for its keys.
//!
//! Generic code is compiled where it is used, and a cipher is useless unoptimised. This crate
//! has no generic function, so that it alone need be optimised in every build.
#![no_std]
#![forbid(unsafe_code)]

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit, Nonce};
use hmac::{Hmac, Mac};
use sha2::Sha256;

pub const TAG_BYTES: usize = 16;
/// Keeps what one key protects far below GCM's bounds, on a link that stays up for years.
const MESSAGES_PER_KEY: u32 = 1 << 16;

pub type Digest = [u8; 32];
pub type Tag = [u8; TAG_BYTES];

/// The lengths count too, so no two lists of parts give the same digest.
#[inline(never)]
pub fn digest(key: &[u8], parts: &[&[u8]]) -> Digest {
    keyed(key, parts).finalize().into_bytes().into()
}

/// Takes the same time wherever they differ.
#[inline(never)]
pub fn is_digest(candidate: &Digest, key: &[u8], parts: &[&[u8]]) -> bool {
    keyed(key, parts).verify_slice(candidate).is_ok()
}

fn keyed(key: &[u8], parts: &[&[u8]]) -> Hmac<Sha256> {
    let keyed = <Hmac<Sha256> as Mac>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().fold(keyed, |keyed, part| {
        keyed.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    })
}

/// One direction of one connection. A message opens only at the place where it was sealed.
pub struct Series {
    key: Digest,
    cipher: Aes256Gcm,
    count: u32,
}

impl Series {
    /// No other series may ever seal with this key.
    #[inline(never)]
    pub fn new(key: Digest) -> Self {
        Self { key, cipher: Aes256Gcm::new(&key.into()), count: 0 }
    }

    /// Encrypts in place.
    #[inline(never)]
    pub fn seal(&mut self, message: &mut [u8]) -> Tag {
        let nonce = self.next_nonce();
        let tag = self.cipher.encrypt_inout_detached(&nonce, &[], message.into());
        tag.expect("a message is shorter than 64 GB").into()
    }

    /// Decrypts in place. False if it is not the next message that the other end sealed.
    #[inline(never)]
    #[must_use]
    pub fn open(&mut self, message: &mut [u8], tag: &Tag) -> bool {
        let nonce = self.next_nonce();
        self.cipher.decrypt_inout_detached(&nonce, &[], message.into(), &(*tag).into()).is_ok()
    }

    fn next_nonce(&mut self) -> Nonce<aes_gcm::aead::consts::U12> {
        if self.count == MESSAGES_PER_KEY {
            *self = Self::new(digest(&self.key, &[b"next key"]));
        }
        let mut nonce = [0; 12];
        nonce[8..].copy_from_slice(&self.count.to_be_bytes());
        self.count += 1;
        nonce.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test case 14 of McGrew and Viega's specification of GCM: a key, nonce and text of zeros.
    #[test]
    fn the_cipher_is_aes_256_gcm() {
        let mut message = [0; 16];
        let tag = Series::new([0; 32]).seal(&mut message);
        assert_eq!(u128::from_be_bytes(message), 0xcea7_403d_4d60_6b6e_074e_c5d3_baf3_9d18);
        assert_eq!(u128::from_be_bytes(tag), 0xd0d1_c8a7_9999_6bf0_265b_98b5_d48a_b919);
    }

    #[test]
    fn both_ends_change_key_together() {
        let (mut sealer, mut opener) = (Series::new([7; 32]), Series::new([7; 32]));
        let first_tag = sealer.seal(&mut [0]);
        (sealer.count, opener.count) = (MESSAGES_PER_KEY, MESSAGES_PER_KEY);
        let mut message = [0];
        let tag = sealer.seal(&mut message);
        assert_eq!(sealer.count, 1);
        assert_ne!(tag, first_tag);
        assert!(opener.open(&mut message, &tag));
        assert_eq!(message, [0]);
    }

    #[test]
    fn parts_do_not_run_together() {
        let whole = digest(b"key", &[b"ab", b"c"]);
        assert!(is_digest(&whole, b"key", &[b"ab", b"c"]));
        assert!(!is_digest(&whole, b"key", &[b"a", b"bc"]));
    }
}
