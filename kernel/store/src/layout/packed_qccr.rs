//! Several QCCRs in one record, so that an IPL reads and parses little for each object.
//!
//! ```text
//! templates:  length u16 | definition
//! QCCRs:      PackedHeader | name and differences from the template | packed lanes
//! ```
//!
//! A QCCR that has a record to itself is stored plainly, as [`Qccr`] says. Any QCCR fits so.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;

use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::definition::{Definition, Kind};
use super::index::RemovedBits;
use super::lineage::Lineage;
use super::packed_lanes::PackedLanes;
use super::qccr::{BACKOUT_SPANS_MAX, BackoutSpan, Qccr, QccrFlags};
use super::template::{SharedDefinition, Templates};
use super::{COUNT_MAX, Flaw, HEADER_BYTES, ObjectId, PAYLOAD_BYTES, Record, RecordHeader};
use super::{ensure, take, take_bytes, view, view_mut};

/// What a packed anchor is allowed, beside the bits of its removed messages.
const FILED_LANE_BYTES: usize = 56;
const EMPTY_LANE_BYTES: usize = 16;
/// For lanes whose messages come and go between two checkpoints, and so leave no reserve.
const NEW_LANES_BYTES: usize = 3 * EMPTY_LANE_BYTES;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct PackHeader {
    header: RecordHeader,
    of_plain_qccr: [u8; 15],
    /// Zero in a record that has one plain QCCR.
    qccr_count: u8,
    template_count: u8,
    padding: [u8; 3],
    /// Of the root for which it was written. Format 1 has zero.
    generation: be::U64,
    reserved: [u8; 16],
}
const_assert_eq!(size_of::<PackHeader>(), HEADER_BYTES);

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct PackedHeader {
    object: be::U64,
    flags: be::U16,
    template: u8,
    own_bytes: be::U16,
    lane_bytes: be::U16,
}
const_assert_eq!(size_of::<PackedHeader>(), 15);

/// A QCCR as memory keeps it. Its definition and lanes are shared with its clones.
#[derive(Clone)]
pub struct PackedQccr {
    pub object: ObjectId,
    pub flags: QccrFlags,
    pub definition: SharedDefinition,
    /// Persistent lanes only.
    pub lanes: PackedLanes,
    pub lineage: Option<Box<Lineage>>,
}

impl PackedQccr {
    /// `definition` stands for the one in `qccr`.
    pub fn new(qccr: Qccr, definition: SharedDefinition) -> Self {
        let Qccr { object, flags, lanes, backouts, lineage, .. } = qccr;
        let (lanes, lineage) = (PackedLanes::new(&lanes, &backouts), lineage.map(Box::new));
        Self { object, flags, definition, lanes, lineage }
    }

    pub fn unpack(&self) -> Qccr {
        Qccr {
            object: self.object,
            flags: self.flags,
            lanes: self.lanes.anchors().collect(),
            backouts: self.lanes.backouts().into(),
            definition: self.definition.to_definition(),
            lineage: self.lineage.as_deref().cloned(),
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.flags.contains(QccrFlags::DELETED)
    }

    /// The queue manager's has a lineage. Apart, it also outlasts the queues' records, and so shows
    /// that security records have been lost.
    fn stands_alone(&self) -> bool {
        self.definition.kind == Kind::QueueManager || self.lineage.is_some()
    }

    fn packed_bytes(&self) -> usize {
        size_of::<PackedHeader>() + self.definition.own_bytes() + self.lanes.bytes().len()
    }

    /// What it may come to through gets and backouts, which no full volume refuses.
    fn grown_bytes(&self) -> usize {
        if self.stands_alone() {
            return PAYLOAD_BYTES;
        }
        let (mut lane_bytes, mut depth) = (0, 0);
        for anchor in self.lanes.anchors() {
            lane_bytes += anchor.index().map_or(EMPTY_LANE_BYTES, |top| {
                let messages = top.numbers().end - top.numbers().start;
                FILED_LANE_BYTES + (2 * messages).min(size_of::<RemovedBits>() as u64 + 8) as usize
            });
            depth = (depth + anchor.depth.get()).min(BACKOUT_SPANS_MAX as u64);
        }
        lane_bytes += depth as usize * size_of::<BackoutSpan>();
        let growth = lane_bytes.saturating_sub(self.lanes.bytes().len()) + NEW_LANES_BYTES;
        (self.packed_bytes() + growth).min(PAYLOAD_BYTES)
    }
}

/// The templates of one record.
#[derive(Default)]
struct Used<'a>(Vec<&'a Rc<Definition>>);

impl<'a> Used<'a> {
    /// Returns its number, and the bytes that this adds to the record.
    fn add(&mut self, qccr: &'a PackedQccr) -> (usize, usize) {
        let template = qccr.definition.template();
        if let Some(number) = self.0.iter().position(|used| Rc::ptr_eq(used, template)) {
            return (number, 0);
        }
        self.0.push(template);
        (self.0.len() - 1, size_of::<u16>() + template.encoded_bytes())
    }
}

/// How many of these, from the first, can share a record: at least one, if there are any.
pub fn count_fitting<'a>(qccrs: impl Iterator<Item = &'a PackedQccr>) -> usize {
    let (mut used, mut bytes) = (Used::default(), 0);
    let fitting = qccrs.enumerate().take_while(|(number, qccr)| {
        bytes += used.add(qccr).1 + qccr.packed_bytes();
        bytes += if qccr.stands_alone() { PAYLOAD_BYTES } else { 0 };
        *number == 0 || bytes <= PAYLOAD_BYTES
    });
    fitting.count()
}

/// What these may come to, with their templates, if each counts as at least `least_bytes`.
pub fn grown_bytes(qccrs: &[PackedQccr], least_bytes: usize) -> u64 {
    let mut used = Used::default();
    qccrs.iter().map(|it| (used.add(it).1 + it.grown_bytes().max(least_bytes)) as u64).sum()
}

/// Fills a zeroed record with QCCRs that fit, leaving it to be sealed.
pub fn encode(qccrs: &[PackedQccr], generation: u64, record: &mut Record) {
    view_mut::<PackHeader>(record).generation = generation.into();
    if let [only] = qccrs {
        return only.unpack().encode(record);
    }
    let (mut used, mut packed) = (Used::default(), Vec::new());
    for qccr in qccrs {
        let header = PackedHeader {
            object: qccr.object.0.into(),
            flags: qccr.flags.bits().into(),
            template: used.add(qccr).0 as u8,
            own_bytes: (qccr.definition.own_bytes() as u16).into(),
            lane_bytes: (qccr.lanes.bytes().len() as u16).into(),
        };
        packed.extend_from_slice(header.as_bytes());
        qccr.definition.encode_own(&mut packed).expect("it fitted when it was defined");
        packed.extend_from_slice(qccr.lanes.bytes());
    }
    let mut payload = Vec::new();
    for template in &used.0 {
        let template = template.encode().expect("it fitted when it was defined");
        payload.extend((template.len() as u16).to_be_bytes());
        payload.extend(template);
    }
    payload.extend(packed);
    record[HEADER_BYTES..][..payload.len()].copy_from_slice(&payload);
    let header: &mut PackHeader = view_mut(record);
    (header.qccr_count, header.template_count) = (qccrs.len() as u8, used.0.len() as u8);
}

/// Of two records that have a QCCR of one object, the later has the higher.
pub fn generation(record: &Record) -> u64 {
    view::<PackHeader>(record).generation.get()
}

/// Reads records of QCCRs. Those that have the same template come to share it.
#[derive(Default)]
pub struct Unpacker {
    of_packs: BTreeMap<Vec<u8>, Rc<Definition>>,
    of_plain_qccrs: Templates,
}

impl Unpacker {
    /// The record must be known to be whole.
    pub fn decode(&mut self, record: &Record) -> Result<Vec<PackedQccr>, Flaw> {
        let (header, bytes) = (view::<PackHeader>(record), &mut &record[HEADER_BYTES..]);
        if header.qccr_count == 0 {
            let qccr = Qccr::decode(record)?;
            let definition = self.of_plain_qccrs.share(qccr.definition.clone());
            return Ok(vec![PackedQccr::new(qccr, definition)]);
        }
        let templates = (0..header.template_count).map(|_| self.take_template(bytes));
        let templates = templates.collect::<Result<Vec<_>, _>>()?;
        let mut qccrs = Vec::with_capacity(header.qccr_count.into());
        for _ in 0..header.qccr_count {
            let PackedHeader { object, flags, template, own_bytes, lane_bytes } = take(bytes)?;
            ensure(object < COUNT_MAX, Flaw::Malformed("an impossible number"))?;
            let template = templates.get(usize::from(template));
            let (template, length) = template.ok_or(Flaw::Malformed("an unknown template"))?;
            let own = take_bytes(bytes, own_bytes.get().into())?;
            qccrs.push(PackedQccr {
                object: ObjectId(object.get()),
                flags: QccrFlags::from_bits_retain(flags.get()),
                definition: SharedDefinition::decode_own(template.clone(), *length, own)?,
                lanes: PackedLanes::decode(take_bytes(bytes, lane_bytes.get().into())?)?,
                lineage: None,
            });
        }
        Ok(qccrs)
    }

    /// It comes with its length.
    fn take_template(&mut self, bytes: &mut &[u8]) -> Result<(Rc<Definition>, usize), Flaw> {
        let length = take::<be::U16>(bytes)?.get().into();
        let encoded = take_bytes(bytes, length)?;
        if !self.of_packs.contains_key(encoded) {
            self.of_packs.insert(encoded.into(), Rc::new(Definition::decode(encoded)?));
        }
        Ok((self.of_packs[encoded].clone(), length))
    }
}
