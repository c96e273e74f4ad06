//! The file that `highbar unload` writes and `highbar reload` reads. Numbers are big-endian.
//!
//! ```text
//! "HBUNLOAD" | version u32 | messages... | FFFFFFFF | count u64
//! message:  length u32 | XXH3 u64 | the AMQP message, every section
//! ```

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use highbar_kernel::layout::checksum;
use highbar_kernel::layout::page::MESSAGE_BYTES_MAX;

use crate::offline::sync_folders_above;

const MAGIC: [u8; 8] = *b"HBUNLOAD";
const VERSION: u32 = 1;
const END: u32 = u32::MAX;

pub struct Writer {
    file: BufWriter<File>,
    pub count: u64,
}

impl Writer {
    /// Never overwrites: the file may be the only copy of an earlier unload.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::new(File::create_new(path)?);
        file.write_all(&[&MAGIC[..], &VERSION.to_be_bytes()].concat())?;
        sync_folders_above(path)?;
        Ok(Self { file, count: 0 })
    }

    pub fn add(&mut self, message: &[u8]) -> io::Result<()> {
        self.file.write_all(&(message.len() as u32).to_be_bytes())?;
        self.file.write_all(&checksum(message).to_be_bytes())?;
        self.count += 1;
        self.file.write_all(message)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_data()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.file.write_all(&[&END.to_be_bytes()[..], &self.count.to_be_bytes()].concat())?;
        self.flush()
    }
}

pub struct Reader {
    file: BufReader<File>,
    /// How many messages have been read.
    pub count: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let mut reader = Self { file: BufReader::new(File::open(path)?), count: 0 };
        ensure!(reader.take().is_ok_and(|magic| magic == MAGIC), "highbar unload did not write it");
        let version = u32::from_be_bytes(reader.take()?);
        ensure!(version <= VERSION, "it has format version {version}; use a newer release");
        Ok(reader)
    }

    /// Returns false at the file's proper end.
    pub fn next_into(&mut self, message: &mut Vec<u8>) -> Result<bool> {
        let (count, number) = (self.count, self.count + 1);
        let length = u32::from_be_bytes(self.take()?);
        let check = u64::from_be_bytes(self.take()?);
        if length == END {
            let is_last = self.file.read(&mut [0])? == 0;
            ensure!(check == count && is_last, "its end does not match its {count} messages");
            return Ok(false);
        }
        ensure!(length <= MESSAGE_BYTES_MAX, "message {number} is damaged");
        message.resize(length as usize, 0);
        self.fill(message)?;
        ensure!(checksum(message) == check, "message {number} is damaged");
        self.count = number;
        Ok(true)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        match self.file.read_exact(bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("it is cut short after {} messages", self.count)
            }
            other => other.context("it cannot be read"),
        }
    }
}
