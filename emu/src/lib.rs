//! Runs Highbar's s390x image in an emulator, for as long as the calling thread lives.
//!
//! Only [`qemu`] and [`hercules`] know which emulator that is. The image, the process, the terminal
//! and the relay of connections serve both.

pub mod boot_disk;
pub mod ckd;
mod disk;
pub mod dump;
pub mod hercules;
mod image;
mod monitor;
mod outbound;
mod process;
pub mod qemu;
mod relay;
mod terminal;

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;

pub use disk::free_bytes;
use highbar_hal::relay::KEY_FILE;
use highbar_linux::spawn;
use highbar_s390x::parameters::Parameters;
use highbar_s390x::relayed::Relayed;
use highbar_s390x::tcp::Addressing;
pub use image::{Flat, Image, locate_image};
pub use relay::Listener;
use relay::Relay;

type Files = BTreeMap<String, Vec<u8>>;

/// Everything about one IPL.
pub struct Guest<'a> {
    pub image: Image,
    /// The folder in which a dump is kept.
    pub data: &'a Path,
    /// Formatted and locked. The emulator shares the lock, and the file is lengthened, sparsely.
    pub volume: &'a File,
    /// The most that the volume may occupy, if the operator has said.
    pub volume_bytes: Option<u64>,
    pub mqm_bytes: u64,
    /// One for each address that the IPL options say to listen on, and the command socket.
    pub listeners: Vec<Listener>,
    /// The emulator's runner adds what it knows of the disk and of the relay.
    pub parameters: Parameters,
}

impl Guest<'_> {
    /// From now on the guest takes clients only from the relay that is returned.
    fn expect_relay(&mut self) -> io::Result<Relay> {
        let relay = Relay::new()?;
        self.parameters.files.insert(KEY_FILE.into(), relay.key.into());
        Ok(relay)
    }

    fn relayed(&self, outbound_port: u16) -> io::Result<Relayed> {
        let forwarded = self.listeners.iter().map(Listener::address);
        Ok(Relayed { forwarded: forwarded.collect::<Result<_, _>>()?, outbound_port })
    }
}

/// For a guest that has the whole of the first disk that it finds.
pub fn parameters(options: Vec<u8>, startup_commands: Vec<u8>, files: Files) -> Parameters {
    Parameters {
        options,
        startup_commands,
        usable_records: u64::MAX,
        seed: RandomState::new().hash_one(()),
        volume_device: None,
        sync_device: None,
        volume_first_record: 0,
        addressing: Addressing::RELAYED,
        relayed: None,
        files,
    }
}
