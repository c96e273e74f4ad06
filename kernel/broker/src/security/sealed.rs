//! Passwords that must be shown to another machine, and so are encrypted and not hashed.
//!
//! - No key is on the volume. A machine is given its own, and those that it shares with partners.
//! - A password is sealed once for each key, so that whoever has any one of them can open it.
//! - The salt is a keyed digest of the password. Sealing thus needs no entropy, no AES key seals
//!   two different texts, and a script that sets the same password again changes no record.

use alloc::string::String;
use alloc::vec::Vec;

use base64::prelude::{BASE64_STANDARD, Engine};
use highbar_queues::{AdminTurn, Reason};
use highbar_runtime::stream::PASSWORD_KEY_FILE;
use highbar_seal::{Digest, Series, TAG_BYTES, digest};

use super::Security;
use super::rules::{Change, Secret, Sending};

const SALT_BYTES: usize = 16;
/// A password is filled out to a multiple of this, with a byte that UTF-8 lacks.
const PADDED_BYTES: usize = 64;
const PADDING: u8 = 0xff;
/// The most that are kept of one password for keys that this machine lacks.
const FOREIGN_SEALS_MAX: usize = 8;

#[derive(Clone, Default)]
pub struct PasswordKeys(Vec<Digest>);

impl PasswordKeys {
    /// Each line of `file` is a key.
    pub fn read(file: &[u8]) -> Self {
        let lines = file.split(u8::is_ascii_whitespace).filter(|line| !line.is_empty());
        Self(lines.map(|line| digest(line, &[b"highbar passwords"])).collect())
    }

    /// Once for each key, in base 64: the salt, the tag and the encrypted text.
    fn seal(&self, password: &str) -> Vec<String> {
        let mut padded = Vec::from(password);
        padded.resize(padded.len().next_multiple_of(PADDED_BYTES), PADDING);
        let seal = |key: &Digest| {
            let (salt, mut text) = (digest(key, &[b"salt", &padded]), padded.clone());
            let tag = cipher(key, &salt[..SALT_BYTES]).seal(&mut text);
            BASE64_STANDARD.encode([&salt[..SALT_BYTES], &tag, &text].concat())
        };
        self.0.iter().map(seal).collect()
    }

    fn open(&self, seals: &[String]) -> Option<String> {
        let open = |key: &Digest, seal: &String| {
            let bytes = BASE64_STANDARD.decode(seal).ok()?;
            let (salt, rest) = bytes.split_at_checked(SALT_BYTES)?;
            let (tag, text) = rest.split_first_chunk::<TAG_BYTES>()?;
            let mut text = text.to_vec();
            cipher(key, salt).open(&mut text, tag).then_some(())?;
            text.retain(|byte| *byte != PADDING);
            String::from_utf8(text).ok()
        };
        self.0.iter().find_map(|key| seals.iter().find_map(|seal| open(key, seal)))
    }
}

fn cipher(key: &Digest, salt: &[u8]) -> Series {
    Series::new(digest(key, &[b"cipher", salt]))
}

impl Sending {
    pub fn has_password(&self) -> bool {
        !self.password.0.is_empty() || !self.sealed_password.is_empty()
    }
}

impl Security {
    /// A blank password takes the old one away.
    pub fn set_password(&self, sending: &mut Sending, password: &str) -> Result<(), String> {
        let keys = &self.0.policy.borrow().password_keys;
        if keys.0.is_empty() && !password.is_empty() {
            return Err(format!("PASSWORD cannot be stored, as there is no {PASSWORD_KEY_FILE}."));
        }
        sending.password = Secret::default();
        sending.sealed_password =
            if password.is_empty() { Vec::new() } else { keys.seal(password) };
        Ok(())
    }

    pub fn password(&self, sending: &Sending) -> Result<String, String> {
        if sending.sealed_password.is_empty() {
            return Ok(sending.password.0.clone());
        }
        self.0.policy.borrow().password_keys.open(&sending.sealed_password).ok_or_else(|| {
            format!(
                "its PASSWORD was sealed with a key that this machine lacks. Set it again with \
                 ALTER CHANNEL, or add the old folder's {PASSWORD_KEY_FILE} to this one's and restart"
            )
        })
    }

    /// Seals each password for the keys of a partner that is new. Says which it cannot open.
    pub async fn seal_passwords(&self) {
        let (turn, mut changes) = (self.0.qmgr.admin_turn().await, Vec::new());
        for (name, channel) in &self.rules().channels {
            let old = &channel.sending.sealed_password;
            if old.is_empty() {
                continue;
            }
            let mut seals = match self.password(&channel.sending) {
                Ok(password) => self.0.policy.borrow().password_keys.seal(&password),
                Err(cause) => {
                    let text = format_args!("channel {name} cannot sign in: {cause}");
                    self.console().say_of_channel(id!("SECU0011W"), name, text);
                    continue;
                }
            };
            if seals.iter().all(|seal| old.contains(seal)) {
                continue;
            }
            let foreign = old.iter().filter(|seal| !seals.contains(seal)).take(FOREIGN_SEALS_MAX);
            seals.extend(foreign.cloned().collect::<Vec<_>>());
            let mut channel = channel.clone();
            channel.sending.sealed_password = seals;
            changes.push(Change::Channel(name.clone(), Some(channel)));
        }
        self.store_seals(&turn, changes).await;
    }

    /// Returns whether they are stored.
    pub(super) async fn store_seals(&self, turn: &AdminTurn, changes: Vec<Change>) -> bool {
        let warn = |reason: &Reason| {
            let text = format!("channels' passwords stay as they are until a restart: {reason}");
            self.console().say(id!("SECU0012W"), text);
        };
        !changes.is_empty() && self.change(turn, changes).await.inspect_err(warn).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_of_its_keys_opens_a_password_and_no_other_does() {
        let seals = PasswordKeys::read(b"own\r\nshared\n").seal("s3crét");
        for (file, expected) in
            [("own", Some("s3crét")), ("x\nshared", Some("s3crét")), ("x", None)]
        {
            assert_eq!(PasswordKeys::read(file.as_bytes()).open(&seals).as_deref(), expected);
        }
        let cut: Vec<_> = (0..seals[0].len()).map(|end| seals[0][..end].into()).collect();
        assert_eq!(PasswordKeys::read(b"own").open(&cut), None);
    }

    #[test]
    fn a_seal_does_not_tell_the_length_of_a_usual_password() {
        let keys = PasswordKeys::read(b"own");
        assert_eq!(keys.seal("a")[0].len(), keys.seal(&"a".repeat(PADDED_BYTES))[0].len());
    }
}
