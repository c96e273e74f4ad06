//! Passwords that must be shown to another machine, and so are encrypted and not hashed.
//!
//! - No key is on the volume. A machine is given its own, and those that it shares with partners.
//! - A password is sealed once for each key, so that whoever has any one of them can open it.
//! - The salt is a keyed digest of the password. Sealing thus needs no entropy, no AES key seals
//!   two different texts, and a script that sets the same password again changes no record.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use base64::prelude::{BASE64_STANDARD, Engine};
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

    /// Seals each password for every key that it is not yet sealed for: all of them if it is in the
    /// clear, or those of a partner that is new. Says which passwords it cannot open.
    pub async fn seal_passwords(&self) {
        let turn = self.0.qmgr.admin_turn().await;
        let (mut changes, mut were_clear) = (Vec::new(), Vec::new());
        for (name, channel) in self.rules().channels.iter().filter(|it| it.1.sending.has_password())
        {
            let mut seals = match self.password(&channel.sending) {
                Ok(password) => self.0.policy.borrow().password_keys.seal(&password),
                Err(cause) => {
                    self.console().say_of_channel(
                        id!("SECU0011W"),
                        name,
                        format_args!("channel {name} cannot sign in: {cause}"),
                    );
                    continue;
                }
            };
            let old = &channel.sending.sealed_password;
            if seals.iter().all(|seal| old.contains(seal)) {
                continue;
            }
            let foreign = old.iter().filter(|seal| !seals.contains(seal)).take(FOREIGN_SEALS_MAX);
            seals.extend(foreign.cloned().collect::<Vec<_>>());
            let mut channel = channel.clone();
            channel.sending.sealed_password = seals;
            if !mem::take(&mut channel.sending.password).0.is_empty() {
                were_clear.push(name.clone());
            }
            changes.push(Change::Channel(name.clone(), Some(channel)));
        }
        if changes.is_empty() {
            return;
        }
        if let Err(reason) = self.change(&turn, changes).await {
            let text =
                format_args!("channels' passwords stay as they are until a restart: {reason}");
            return self.console().say(id!("SECU0012W"), text);
        }
        if !were_clear.is_empty() {
            // This frees the pages that held them. A failure leaves those to a later compaction.
            let _ = self.0.qmgr.compact_table().await;
        }
        for name in were_clear {
            let text = format_args!(
                "the PASSWORD of channel {name} is now sealed. Older backups and the volume's free \
                 space may still hold it, so change it"
            );
            self.console().say_of_channel(id!("SECU0013W"), &name, text);
        }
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
