//! What the loader tells the image: a header, the core's options, the start-up commands, the relay's
//! addresses and any named files, placed in storage at the image's `__parameters` symbol. An IPL
//! from disk loads them with the image.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use static_assertions::const_assert_eq;
use zerocopy::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::relayed::Relayed;
use crate::tcp::Addressing;

/// Starts the header, and is also in the image so that a loader can check that the two agree.
/// Change it whenever the header or the map of storage changes.
pub const FORMAT: [u8; 8] = *b"HBARIPL5";
pub const FORMAT_SECTION: &str = ".parameter_format";
pub const ADDRESS_SYMBOL: &str = "__parameters";
pub const BYTES_MAX: usize = 64 << 20;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    format: [u8; 8],
    seed: be::U64,
    usable_records: be::U64,
    /// 0 if there is no relay.
    outbound_port: be::U16,
    forwarded_count: be::U16,
    file_count: be::U32,
    volume_device: DeviceNumber,
    sync_device: DeviceNumber,
    volume_first_record: be::U64,
    addressing: [u8; 9],
}
const_assert_eq!(size_of::<Header>(), 57);

/// Anything above FFFF means that there is none.
type DeviceNumber = be::U32;

fn device_field(number: Option<u16>) -> DeviceNumber {
    number.map_or(u32::MAX, u32::from).into()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    /// The core's options, as it has encoded them.
    pub options: Vec<u8>,
    pub startup_commands: Vec<u8>,
    /// How much of the disk the host has room for. A sparse file may be longer than that.
    pub usable_records: u64,
    /// Tells apart guests whose clocks agree.
    pub seed: u64,
    /// The device number of the queue volume. Without one, it is the first disk that is found.
    pub volume_device: Option<u16>,
    /// A tape drive whose Synchronize command makes the host's copy of the volume durable.
    pub sync_device: Option<u16>,
    /// How many records come before the volume on a virtio disk that is also the IPL disk.
    pub volume_first_record: u64,
    pub addressing: Addressing,
    /// `None` for a guest that is on a network by itself.
    pub relayed: Option<Relayed>,
    /// Whatever else the host has read for the guest, such as certificates.
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Parameters {
    /// `None` if they would take more than [`BYTES_MAX`].
    pub fn encode(&self) -> Option<Vec<u8>> {
        let forwarded = self.relayed.iter().flat_map(|relayed| &relayed.forwarded);
        let forwarded: Vec<_> = forwarded.map(ToString::to_string).collect();
        let header = Header {
            format: FORMAT,
            seed: self.seed.into(),
            usable_records: self.usable_records.into(),
            outbound_port: self.relayed.as_ref().map_or(0, |it| it.outbound_port).into(),
            forwarded_count: u16::try_from(forwarded.len()).ok()?.into(),
            file_count: u32::try_from(self.files.len()).ok()?.into(),
            volume_device: device_field(self.volume_device),
            sync_device: device_field(self.sync_device),
            volume_first_record: self.volume_first_record.into(),
            addressing: self.addressing.encode(),
        };
        let mut bytes = header.as_bytes().to_vec();
        let files = self.files.iter().flat_map(|(name, contents)| [name.as_bytes(), contents]);
        let first = [&self.options[..], &self.startup_commands];
        for item in first.into_iter().chain(forwarded.iter().map(String::as_bytes)).chain(files) {
            bytes.extend(u32::try_from(item.len()).ok()?.to_be_bytes());
            bytes.extend(item);
        }
        (bytes.len() <= BYTES_MAX).then_some(bytes)
    }

    /// `None` unless `storage` starts with what [`Self::encode`] made.
    pub fn decode(storage: &[u8]) -> Option<Self> {
        let (header, mut rest) = Header::ref_from_prefix(storage).ok()?;
        if header.format != FORMAT {
            return None;
        }
        let (options, startup_commands) = (take_item(&mut rest)?, take_item(&mut rest)?);
        let mut address = || String::from_utf8(take_item(&mut rest)?).ok()?.parse().ok();
        let forwarded = (0..header.forwarded_count.get()).map(|_| address());
        let forwarded = forwarded.collect::<Option<_>>()?;
        let outbound_port = header.outbound_port.get();
        let mut file =
            || Some((String::from_utf8(take_item(&mut rest)?).ok()?, take_item(&mut rest)?));
        let files = (0..header.file_count.get()).map(|_| file()).collect::<Option<_>>()?;
        Some(Self {
            options,
            startup_commands,
            usable_records: header.usable_records.get(),
            seed: header.seed.get(),
            volume_device: header.volume_device.get().try_into().ok(),
            sync_device: header.sync_device.get().try_into().ok(),
            volume_first_record: header.volume_first_record.get(),
            addressing: Addressing::decode(header.addressing)?,
            relayed: (outbound_port != 0).then_some(Relayed { forwarded, outbound_port }),
            files,
        })
    }
}

/// An item is a big-endian length of four bytes, and that many bytes.
fn take_item(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let (length, after) = be::U32::read_from_prefix(rest).ok()?;
    *rest = after;
    rest.split_off(..length.get() as usize).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Parameters {
        let forwarded = ["127.0.0.1:5672", "0.0.0.0:1", "[fe80::1%2]:65535"];
        let forwarded = forwarded.map(|address| address.parse().unwrap()).into();
        Parameters {
            options: b"{}".to_vec(),
            relayed: Some(Relayed { forwarded, outbound_port: 40_000 }),
            startup_commands: b"DEFINE QLOCAL(A)\n\xff".to_vec(),
            usable_records: 1 << 33,
            seed: 7,
            volume_device: Some(0xffff),
            sync_device: None,
            volume_first_record: 8192,
            addressing: Addressing::RELAYED,
            files: [("empty".into(), Vec::new()), ("key".into(), vec![0, 1, 2])].into(),
        }
    }

    #[test]
    fn the_guest_reads_what_the_host_wrote() {
        for written in [sample(), Parameters { relayed: None, ..sample() }] {
            let mut storage = written.encode().unwrap();
            storage.extend([0; 100]);
            assert_eq!(Parameters::decode(&storage), Some(written));
        }
    }

    #[test]
    fn blank_or_cut_storage_is_not_taken_for_parameters() {
        assert_eq!(Parameters::decode(&[0; 4096]), None);
        let bytes = sample().encode().unwrap();
        for length in 0..bytes.len() {
            assert_eq!(Parameters::decode(&bytes[..length]), None);
        }
    }
}
