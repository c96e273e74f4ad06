//! What a guest and the relay in front of its emulator say before a connection's own bytes.
//!
//! The guest sees every connection come from the emulator, so the relay names the client. Other
//! programs on the host can reach the emulator's port too, so it also proves itself with a key.
//!
//! ```text
//! key, 16 bytes | address, IPv6 or IPv6-mapped, 16 | port, big-endian, 2
//!     | account: 0 unknown, 1 an owner, 2 another | that other's user ID, big-endian, 4
//! ```
//!
//! To connect out, the guest connects to the relay and makes a request. That has the key as well,
//! so that the relay is nobody else's proxy.
//!
//! ```text
//! request: key, 16 bytes | port, big-endian, 2 | length, 1 | host
//! answer:  length, 1 | the cause of failure, in UTF-8; none if the connection is made
//! ```

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::{Account, Endpoint};

/// The name of the key among the files that a guest is given.
pub const KEY_FILE: &str = "relay-key";
pub const PREAMBLE_BYTES: usize = 39;
pub const REQUEST_HEAD_BYTES: usize = 19;
pub const ANSWER_BYTES_MAX: usize = 1 + u8::MAX as usize;

pub type Key = [u8; 16];

pub fn preamble(key: &Key, client: SocketAddr, account: Account) -> [u8; PREAMBLE_BYTES] {
    let address = match client.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let (kind, user) = match account {
        Account::Unknown => (0, 0),
        Account::Owner => (1, 0),
        Account::Other(user) => (2, user),
    };
    let (port, user) = (client.port().to_be_bytes(), user.to_be_bytes());
    let bytes = [key, &address.octets()[..], &port, &[kind], &user].concat();
    bytes.try_into().expect("each part has one length")
}

/// `None` if the preamble has another key.
pub fn client_of(preamble: &[u8; PREAMBLE_BYTES], key: &Key) -> Option<(SocketAddr, Account)> {
    let ([shown, address], &[high, low, kind, a, b, c, d]) = preamble.as_chunks::<16>() else {
        return None;
    };
    let account = match kind {
        1 => Account::Owner,
        2 => Account::Other(u32::from_be_bytes([a, b, c, d])),
        _ => Account::Unknown,
    };
    let address = Ipv6Addr::from(*address).to_canonical();
    is_key(shown, key).then(|| (SocketAddr::new(address, u16::from_be_bytes([high, low])), account))
}

/// As whole numbers, so that the time taken does not tell how much of a guess was right.
fn is_key(shown: &Key, key: &Key) -> bool {
    u128::from_be_bytes(*shown) ^ u128::from_be_bytes(*key) == 0
}

/// `None` if the host's name is too long.
pub fn request(key: &Key, Endpoint { host, port }: &Endpoint) -> Option<Vec<u8>> {
    let length = u8::try_from(host.len()).ok()?;
    Some([key, &port.to_be_bytes()[..], &[length], host.as_bytes()].concat())
}

/// The port, and the length of the host that follows. `None` if the request has another key.
pub fn requested(head: &[u8; REQUEST_HEAD_BYTES], key: &Key) -> Option<(u16, usize)> {
    let [shown @ .., high, low, length] = head;
    is_key(shown, key).then(|| (u16::from_be_bytes([*high, *low]), usize::from(*length)))
}

/// A cause must not be empty.
pub fn answer(failure: Option<&str>) -> Vec<u8> {
    let cause = failure.unwrap_or_default();
    let length = cause.floor_char_boundary(ANSWER_BYTES_MAX - 1);
    [&[length as u8], &cause.as_bytes()[..length]].concat()
}

/// The answer that `bytes` start with, and its length. `None` until all of it is there.
pub fn answered(bytes: &[u8]) -> Option<(Result<(), String>, usize)> {
    let (&length, rest) = bytes.split_first()?;
    let cause = String::from_utf8_lossy(rest.get(..length.into())?);
    Some((if length == 0 { Ok(()) } else { Err(cause.into()) }, 1 + usize::from(length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_relay_with_the_key_is_believed() {
        for client in ["192.0.2.7:5", "[2001:db8::1]:65535"].map(|text| text.parse().unwrap()) {
            for account in [Account::Unknown, Account::Owner, Account::Other(65_534)] {
                let heard = |key| client_of(&preamble(key, client, account), &[1; 16]);
                assert_eq!([heard(&[1; 16]), heard(&[2; 16])], [Some((client, account)), None]);
            }
        }
    }

    #[test]
    fn only_a_guest_with_the_key_is_connected() {
        let bytes = request(&[1; 16], &"mq.example:5672".parse().unwrap()).unwrap();
        let (head, host) = bytes.split_first_chunk().unwrap();
        assert_eq!((requested(head, &[1; 16]), host), (Some((5672, 10)), &b"mq.example"[..]));
        assert_eq!(requested(head, &[2; 16]), None);
        assert_eq!(request(&[1; 16], &Endpoint { host: "a".repeat(256), port: 1 }), None);
    }

    #[test]
    fn an_answer_is_whole_or_not_there_and_a_long_cause_is_cut() {
        assert_eq!(answered(&[&answer(None)[..], b"AMQP"].concat()), Some((Ok(()), 1)));
        let long = answer(Some(&"é".repeat(200)));
        assert_eq!(answered(&long), Some((Err("é".repeat(127)), 255)));
        assert_eq!(answered(&long[..254]), None);
    }
}
