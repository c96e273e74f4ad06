//! What the loader tells the image: a header and the start-up commands, placed in storage at the
//! image's `__parameters` symbol.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use static_assertions::const_assert_eq;
use zerocopy::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Starts the header, and is also in the image so that a loader can check that the two agree.
/// Change it whenever the header or the map of storage changes.
pub const FORMAT: [u8; 8] = *b"HBARIPL1";
pub const FORMAT_SECTION: &str = ".parameter_format";
pub const ADDRESS_SYMBOL: &str = "__parameters";
pub const COMMAND_BYTES_MAX: usize = 64 << 20;
pub const BYTES_MAX: usize = size_of::<Header>() + COMMAND_BYTES_MAX;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    format: [u8; 8],
    seed: be::U64,
    usable_records: be::U64,
    /// An IPv4 address is stored in its IPv6-mapped form.
    listen_address: be::U128,
    listen_port: be::U16,
    allow_anonymous_remote: u8,
    reserved: u8,
    command_bytes: be::U32,
}
const_assert_eq!(size_of::<Header>(), 48);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    /// Where clients reach the host. The guest listens on the same port of its own address.
    pub listen: SocketAddr,
    pub allow_anonymous_remote: bool,
    pub startup_commands: Vec<u8>,
    /// How much of the disk the host has room for. A sparse file may be longer than that.
    pub usable_records: u64,
    /// Tells apart guests whose clocks agree.
    pub seed: u64,
}

impl Parameters {
    /// `None` if the commands are longer than [`COMMAND_BYTES_MAX`].
    pub fn encode(&self) -> Option<Vec<u8>> {
        if self.startup_commands.len() > COMMAND_BYTES_MAX {
            return None;
        }
        let address = match self.listen.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let header = Header {
            format: FORMAT,
            seed: self.seed.into(),
            usable_records: self.usable_records.into(),
            listen_address: address.to_bits().into(),
            listen_port: self.listen.port().into(),
            allow_anonymous_remote: self.allow_anonymous_remote.into(),
            reserved: 0,
            command_bytes: (self.startup_commands.len() as u32).into(),
        };
        Some([header.as_bytes(), &self.startup_commands].concat())
    }

    /// `None` unless `storage` starts with what [`Self::encode`] made.
    pub fn decode(storage: &[u8]) -> Option<Self> {
        let (header, rest) = Header::ref_from_prefix(storage).ok()?;
        if header.format != FORMAT {
            return None;
        }
        let address = Ipv6Addr::from_bits(header.listen_address.get()).to_canonical();
        Some(Self {
            listen: SocketAddr::new(address, header.listen_port.get()),
            allow_anonymous_remote: header.allow_anonymous_remote == 1,
            startup_commands: rest.get(..header.command_bytes.get() as usize)?.to_vec(),
            usable_records: header.usable_records.get(),
            seed: header.seed.get(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(listen: &str) -> Parameters {
        Parameters {
            listen: listen.parse().unwrap(),
            allow_anonymous_remote: true,
            startup_commands: b"DEFINE QLOCAL(A)\n\xff".to_vec(),
            usable_records: 1 << 33,
            seed: 7,
        }
    }

    #[test]
    fn the_guest_reads_what_the_host_wrote() {
        for listen in ["127.0.0.1:5672", "0.0.0.0:1", "[::1]:65535"] {
            let mut storage = sample(listen).encode().unwrap();
            storage.extend([0; 100]);
            assert_eq!(Parameters::decode(&storage), Some(sample(listen)));
        }
    }

    #[test]
    fn blank_or_cut_storage_is_not_taken_for_parameters() {
        assert_eq!(Parameters::decode(&[0; 4096]), None);
        let bytes = sample("127.0.0.1:5672").encode().unwrap();
        for length in 0..bytes.len() {
            assert_eq!(Parameters::decode(&bytes[..length]), None);
        }
    }
}
