//! A stopped volume as plain data, to be damaged at will.

use std::collections::BTreeMap;
use std::rc::Rc;

use highbar_hal::{Disk, DiskRequest, Frame};
use highbar_kernel::ecb::Ecbs;
use highbar_kernel::layout::{self, RECORD_BYTES, Record, RecordId};
use highbar_kernel::offline::{self, Report, SalvageReport, ToolError};
use highbar_kernel::store::OpenError;
use highbar_sim::{Random, Simulator};

type Entry<'a> = (&'a u64, &'a Box<Record>);

/// The records that have been written, by number.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Image(pub BTreeMap<u64, Box<Record>>);

impl Image {
    pub fn of(simulator: &Simulator) -> Self {
        Self(simulator.medium().records().map(|(at, bytes)| (at, Box::new(**bytes))).collect())
    }

    /// For each record: its number (8 bytes), a length (2) and all its bytes but trailing zeros.
    pub fn pack(&self) -> Vec<u8> {
        let pack = |(at, record): Entry<'_>| {
            let length = record.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            [&at.to_be_bytes()[..], &(length as u16).to_be_bytes(), &record[..length]].concat()
        };
        self.0.iter().flat_map(pack).collect()
    }

    pub fn unpack(mut packed: &[u8]) -> Self {
        let mut image = Self::default();
        while let Some((at, rest)) = packed.split_first_chunk() {
            let (length, rest) = rest.split_first_chunk().unwrap();
            let (bytes, rest) = rest.split_at(u16::from_be_bytes(*length).into());
            let mut record = Box::new([0; RECORD_BYTES]);
            record[..bytes.len()].copy_from_slice(bytes);
            image.0.insert(u64::from_be_bytes(*at), record);
            packed = rest;
        }
        image
    }

    /// A machine whose disk holds a copy.
    pub fn mount(&self) -> Rc<Simulator> {
        // Its nonces must differ from those of the machines that wrote the volume.
        let seed =
            self.0.values().fold(0, |seed, it| seed ^ layout::checksum(&it[..64]) ^ seed << 1);
        let simulator = Simulator::new(Random::new(seed));
        simulator.provision(self.records());
        let ecbs = Ecbs::new(simulator.clone());
        let write = |(&record, bytes): Entry<'_>| {
            let mut frame = Frame::on_heap();
            *frame = **bytes;
            ecbs.start_io(DiskRequest::WriteDurably { record, frames: vec![frame].into() })
        };
        self.0.iter().map(write).for_each(drop);
        while ecbs.ios_in_flight() > 0 {
            ecbs.turn();
        }
        simulator
    }

    fn records(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    pub fn records_of(&self, id: RecordId) -> Vec<u64> {
        self.0.iter().filter(|(_, it)| layout::header(it).id == id).map(|(at, _)| *at).collect()
    }

    /// The record and its duplicate, if it has one.
    pub fn copies_of(&self, record: u64) -> Vec<u64> {
        self.0.iter().filter(|(_, it)| **it == self.0[&record]).map(|(at, _)| *at).collect()
    }

    /// With a bit flipped in each of these records.
    pub fn damaged(&self, records: &[u64]) -> Self {
        let mut image = self.clone();
        records.iter().for_each(|record| image.0.get_mut(record).unwrap()[70] ^= 4);
        image
    }

    /// Changes a record and its duplicate as a bug would: every checksum is then right, in the
    /// pointers to it too, except that of a page's run.
    pub fn forge(&mut self, record: u64, change: impl FnOnce(&mut Record)) {
        let mut bytes = self.0[&record].clone();
        change(&mut bytes);
        self.replace(record, bytes);
    }

    fn replace(&mut self, record: u64, mut bytes: Box<Record>) {
        let (old, copies) = (layout::header(&self.0[&record]).checksum, self.copies_of(record));
        let new = layout::checksum(&bytes[8..]).to_be_bytes();
        bytes[..8].copy_from_slice(&new);
        self.0.extend(copies.iter().map(|copy| (*copy, bytes.clone())));
        let pointer = |(at, it): Entry<'_>| {
            let mut words = it.as_chunks::<4>().0.windows(2).skip(2);
            let word = words.position(|pair| pair.as_flattened() == old.to_bytes())?;
            (!copies.contains(at)).then_some((*at, 8 + 4 * word))
        };
        while let Some((at, offset)) =
            self.0.iter().find_map(pointer).filter(|_| old.to_bytes() != new)
        {
            let mut bytes = self.0[&at].clone();
            bytes[offset..][..8].copy_from_slice(&new);
            self.replace(at, bytes);
        }
    }

    pub fn verify(&self) -> Result<Report, OpenError> {
        self.read_only(|machine| offline::verify(machine, &mut |_| ()))
    }

    pub fn salvage(&self) -> Result<(SalvageReport, Self), ToolError> {
        let records = self.records();
        let blank = Simulator::new(Random::new(u64::MAX));
        let report =
            self.read_only(|old| offline::salvage(old, records, blank.clone(), &[], &mut |_| ()));
        Ok((report?, Self::of(&blank)))
    }

    fn read_only<T>(&self, tool: impl FnOnce(Rc<Simulator>) -> T) -> T {
        let machine = self.mount();
        let changes = machine.disk_counts().changes;
        let outcome = tool(machine.clone());
        assert_eq!(machine.disk_counts().changes, changes, "the tool wrote to the volume");
        outcome
    }
}
