//! Password hashes: PBKDF2 with HMAC-SHA-512 (RFC 8018).
//!
//! A memory-hard hash would cost a guesser more, but this one can stop between any two rounds,
//! and so needs no second processor to keep the dispatcher moving.

use highbar_runtime::ecb::{Duration, Ecbs, defer};
use hmac::digest::CtOutput;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha512;

/// Of the order that is commonly advised for this hash.
pub const ROUNDS_USUAL: u32 = 220_000;
pub const ROUNDS_LEAST: u32 = 1000;
pub const ROUNDS_MAX: u32 = 10_000_000;
pub const PASSWORD_BYTES_MAX: usize = 256;

/// A slice of the work ends at this time or, where the clock stands still, at this count.
const SLICE: Duration = Duration::from_micros(500);
const SLICE_ROUNDS_MAX: u32 = 4096;
const ROUNDS_PER_CLOCK_READ: u32 = 16;

type Keyed = Hmac<Sha512>;
/// Compared in constant time.
pub type Fingerprint = CtOutput<Keyed>;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hash {
    pub rounds: u32,
    salt: [u8; 16],
    derived: [u8; 32],
}

impl Hash {
    pub async fn of(password: &[u8], rounds: u32, ecbs: &Ecbs) -> Self {
        // A salt need only be unique, so this works on a machine without entropy too.
        let nonce = || u128::from(ecbs.platform().nonce());
        let salt = (nonce() << 64 | nonce()).to_be_bytes();
        let mut derivation = Derivation::new(password, &salt);
        derivation.run_to(rounds, ecbs).await;
        Self { rounds, salt, derived: derivation.key() }
    }

    /// A wrong password costs `rounds_if_wrong`, so that the time does not tell whose hash this is.
    pub async fn is_of(&self, password: &[u8], rounds_if_wrong: u32, ecbs: &Ecbs) -> bool {
        let mut derivation = Derivation::new(password, &self.salt);
        derivation.run_to(self.rounds, ecbs).await;
        let is_right = self.fingerprint(&derivation.key()) == self.fingerprint(&self.derived);
        if !is_right {
            derivation.run_to(rounds_if_wrong, ecbs).await;
        }
        is_right
    }

    /// A quick digest, for memory only. It differs for each hash, even of the same password.
    pub fn fingerprint(&self, secret: &[u8]) -> Fingerprint {
        keyed(&self.salt).chain_update(secret).finalize()
    }
}

/// All in one go, for use before any client is served.
pub fn stretch(secret: &[u8], salt: &[u8], rounds: u32) -> [u8; 32] {
    let mut derivation = Derivation::new(secret, salt);
    (1..rounds).for_each(|_| derivation.round());
    derivation.key()
}

/// Whether stored bytes could give a hash away. Any part with both some salt and some key has one
/// of these names whole.
pub fn may_hold_hash(bytes: &[u8]) -> bool {
    let has = |name: &[u8]| bytes.windows(name.len()).any(|window| window == name);
    has(b",\"salt\":[") || has(b"],\"derived\":[")
}

fn keyed(key: &[u8]) -> Keyed {
    Keyed::new_from_slice(key).expect("HMAC takes a key of any length")
}

struct Derivation {
    keyed: Keyed,
    rounds: u32,
    last: [u8; 64],
    sum: [u8; 64],
}

impl Derivation {
    fn new(password: &[u8], salt: &[u8]) -> Self {
        let keyed = keyed(password);
        let first = keyed.clone().chain_update(salt).chain_update(1_u32.to_be_bytes());
        let last = first.finalize().into_bytes().into();
        Self { keyed, rounds: 1, last, sum: last }
    }

    fn round(&mut self) {
        self.last = self.keyed.clone().chain_update(self.last).finalize().into_bytes().into();
        self.sum.iter_mut().zip(self.last).for_each(|(sum, byte)| *sum ^= byte);
        self.rounds += 1;
    }

    async fn run_to(&mut self, rounds: u32, ecbs: &Ecbs) {
        let mut slice_end = ecbs.now() + SLICE;
        while self.rounds < rounds {
            self.round();
            if self.rounds.is_multiple_of(ROUNDS_PER_CLOCK_READ)
                && (ecbs.now() >= slice_end || self.rounds.is_multiple_of(SLICE_ROUNDS_MAX))
            {
                defer().await;
                slice_end = ecbs.now() + SLICE;
            }
        }
    }

    fn key(&self) -> [u8; 32] {
        self.sum.as_chunks().0[0]
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use super::*;

    /// The expected key is from Python's `hashlib.pbkdf2_hmac`.
    #[test]
    fn the_hash_is_pbkdf2() {
        let key = stretch(b"password", b"salt", 1000);
        let key: String = key.iter().map(|it| alloc::format!("{it:02x}")).collect();
        assert_eq!(key, "afe6c5530785b6cc6b1c6453384731bd5ee432ee549fd42fb6695779ad8a1c5b");
    }
}
