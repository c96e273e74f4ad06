//! One record as text. Any bytes will do: a damaged record is shown as far as it makes sense.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Range;

use highbar_runtime::ecb::WallTime;
use highbar_store::Bits;
use highbar_store::ctka::Ctka;
use highbar_store::layout::definition::{Definition, Value};
use highbar_store::layout::fixed::{LiveSlot, Root, SlotTable};
use highbar_store::layout::geometry::{
    FileAddress, FixedType, GROUP_RECORDS, Geometry, POOL_RECORDS_MAX,
};
use highbar_store::layout::ids::{IdHeader, Key, KeyPage, ListRecord};
use highbar_store::layout::index::{IndexEntry, IndexNode, waste_of};
use highbar_store::layout::kept::{KeptLink, KeptList};
use highbar_store::layout::keypoint::Keypoint;
use highbar_store::layout::lineage::Mark;
use highbar_store::layout::log::{FiledPuts, LogBlock, LogMark, LogRecord, RecordKind, Span};
use highbar_store::layout::log_file::Stamp;
use highbar_store::layout::packed_qccr::{self, Unpacker};
use highbar_store::layout::page::{Format, MessageHeader, Page};
use highbar_store::layout::qccr::{BackoutSpan, LaneAnchor};
use highbar_store::layout::qccr_table::{QccrLink, QccrTable};
use highbar_store::layout::{
    self, Flaw, HEADER_BYTES, LaneId, Position, RECORD_BYTES, Record, RecordId, take,
};
use highbar_store::walk::pieces;

use crate::channels::may_hold_password;
use crate::security::password::may_hold_hash;

const BODY_BYTES_SHOWN_MAX: usize = 64;

#[derive(Clone, Copy)]
pub enum Secret {
    Hash,
    ChannelPassword,
}

/// It goes by the bytes, as nothing says whose the start of a log block is, or a freed page was.
pub fn secret_in(record: &Record) -> Option<Secret> {
    let password = may_hold_password(record).then_some(Secret::ChannelPassword);
    may_hold_hash(record).then_some(Secret::Hash).or(password)
}

struct Fields {
    lines: Vec<String>,
    geometry: Option<Geometry>,
}

/// Users' bytes are escaped. Without `geometry`, pool addresses are shown as ordinals.
pub fn describe_record(record: &Record, geometry: Option<Geometry>) -> Vec<String> {
    let (mut fields, header) = (Fields { lines: Vec::new(), geometry }, layout::header(record));
    if *record == [0; RECORD_BYTES] {
        fields.add("state", "all zeros");
        return fields.lines;
    }
    match layout::check_whole(record) {
        Ok(_) => fields.add("state", "whole"),
        Err(flaw) => fields.add("state", format!("DAMAGED: {flaw}")),
    }
    type Describe = fn(&mut Fields, &Record) -> Result<(), Flaw>;
    let (name, describe): (_, Describe) = match header.id {
        RecordId::CTKA => ("keypoint A", Fields::keypoint),
        RecordId::ROOT => ("root", Fields::root),
        RecordId::SLOT_TABLE => ("slot table", Fields::slot_table),
        RecordId::QCCR => ("QCCR", Fields::qccrs),
        RecordId::QCCR_TABLE => ("table of QCCRs", Fields::qccr_table),
        RecordId::DIRECTORY => ("pool directory page", Fields::directory),
        RecordId::INDEX => ("index node", Fields::node),
        RecordId::PAGE => ("message page", Fields::page),
        RecordId::ID_LIST => ("list of an ID index", Fields::id_list),
        RecordId::ID_KEYS => ("keys of an ID index", Fields::id_keys),
        RecordId::KEPT => ("kept list", Fields::kept),
        RecordId::SPILL => ("spill of uncommitted messages", |_, _| Ok(())),
        RecordId::LOG => ("log block", Fields::log_block),
        RecordId::LOG_STAMP => ("log file stamp", Fields::stamp),
        _ => ("unknown", |_, _| Ok(())),
    };
    fields.add("record ID", format!("{} ({name})", header.id.0.escape_ascii()));
    fields.add("version", header.version);
    fields.add("origin", format!("{:016x}", header.origin.get()));
    fields.add("checksum", format!("{:016x}", header.checksum.get()));
    if let Err(flaw) = describe(&mut fields, record) {
        fields.add("the rest", format!("cannot be shown: {flaw}"));
    }
    fields.lines
}

fn place(address: FileAddress, geometry: Option<Geometry>) -> String {
    match geometry {
        Some(geometry) => format!("record {}", geometry.pool_record(address.ordinal())),
        None => format!("pool ordinal {}", address.ordinal()),
    }
}

/// Where an index entry points.
pub fn target(entry: &IndexEntry, geometry: Option<Geometry>) -> String {
    let (first, second) = (place(entry.address, geometry), place(entry.duplicate, geometry));
    match entry.level {
        0 => format!("run of {} pages from {first}", entry.record_count),
        level => format!("node of level {level} in {first} and {second}"),
    }
}

fn mark(mark: LogMark) -> String {
    format!("position {}, after checksum {:016x}", mark.position, mark.checksum.get())
}

fn expiry(time: WallTime) -> String {
    if time == WallTime::NEVER { "never".into() } else { format!("{} ms", time.millis()) }
}

fn keys(Range { start, end }: Range<Key>) -> String {
    format!("from {:08x}/{} to {:08x}/{}", start.hash(), start.number(), end.hash(), end.number())
}

fn excerpt(bytes: &[u8]) -> String {
    let (shown, rest) = bytes.split_at(bytes.len().min(BODY_BYTES_SHOWN_MAX));
    format!("\"{}\"{}", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
}

/// An excerpt from the middle of a message may begin at a secret.
fn continuation(record: &Record, bytes: &[u8]) -> String {
    if secret_in(record).is_some() { "not shown".into() } else { excerpt(bytes) }
}

/// A header, and as much of the body as follows it.
fn message(mut bytes: &[u8], is_waiting: bool) -> Result<String, Flaw> {
    let stored: MessageHeader = take(&mut bytes)?;
    let (header, put) =
        if is_waiting { (stored.with_times_swapped(), "due") } else { (stored, "put") };
    let MessageHeader { body_bytes, priority, stamp, expiry_ms, .. } = header;
    let put_time_ms = header.put_time().millis();
    let group = header.group.bucket().map(|bucket| format!("group bucket {bucket}, "));
    let what = match (header.check(), header.format) {
        (Err(flaw), _) => return Ok(format!("cannot be shown: {flaw}")),
        (_, Format::FILLER) if header.numbers() > 1 => {
            return Ok(format!("a filler for {} removed messages", header.numbers()));
        }
        (_, Format::FILLER) => return Ok("a filler for a removed message".into()),
        (_, Format::TABLE) => "a table's record of ",
        _ => "",
    };
    Ok(format!(
        "{what}{body_bytes} bytes, priority {priority}, stamp {stamp}, {put} at {put_time_ms} \
         ms, expiry {}, {}{}",
        expiry(expiry_ms.into()),
        group.unwrap_or_default(),
        excerpt(bytes),
    ))
}

impl Fields {
    fn add(&mut self, name: impl Display, value: impl Display) {
        self.lines.push(format!("{:19} {value}", name.to_string()));
    }

    fn keypoint(&mut self, record: &Record) -> Result<(), Flaw> {
        let keypoint: &Keypoint = layout::view(record);
        self.add("generation", keypoint.generation);
        match Ctka::from_keypoint(keypoint) {
            Ok(ctka) => ctka.fields().for_each(|(key, value)| self.add(key, value)),
            Err(error) => self.add("settings", error),
        }
        Ok(())
    }

    fn root(&mut self, record: &Record) -> Result<(), Flaw> {
        let root: &Root = layout::view(record);
        self.add("cut", mark(root.cut));
        self.add("IPL start", mark(root.ipl_start));
        self.add("IPL nonce", format!("{:016x}", root.ipl_nonce.get()));
        self.add("log file", format!("{:016x}", root.log_file_id.get()));
        self.add("log zeroed", root.log_is_zeroed);
        self.add("IPL tag", root.ipl_tag);
        for (name, value) in [
            ("generation", root.generation),
            ("history start", root.history_start),
            ("first log ordinal", root.log_first_ordinal),
            ("log records", root.log_records),
            ("pool records", root.pool_records),
            ("index records", root.index_records),
            ("next object", root.next_object),
            ("next stamp", root.next_stamp),
        ] {
            self.add(name, value);
        }
        if let Some(kept) = root.kept() {
            self.add("short-term origin", format!("{:016x}", kept.origin.get()));
            self.link("kept list", kept.first);
        }
        if root.qccr_top.exists() {
            self.qccr_link("table of QCCRs", root.qccr_top);
        }
        self.slots("QCCR table", root.tables(FixedType::Qccr));
        self.slots("directory table", root.tables(FixedType::Directory));
        Ok(())
    }

    fn stamp(&mut self, record: &Record) -> Result<(), Flaw> {
        let stamp: &Stamp = layout::view(record);
        self.add("log file", format!("{:016x}", stamp.file_id.get()));
        self.add("root generation", stamp.generation);
        self.add("IPL nonce", format!("{:016x}", stamp.ipl_nonce.get()));
        Ok(())
    }

    fn slot_table(&mut self, record: &Record) -> Result<(), Flaw> {
        self.slots("entry", &layout::view::<SlotTable>(record).slots);
        Ok(())
    }

    fn slots(&mut self, name: &str, slots: &[LiveSlot]) {
        for (index, live) in slots.iter().enumerate().filter(|(_, live)| live.exists()) {
            let (slot, checksum, owned) = (live.live(), live.checksum.get(), live.owned_records);
            let value = format!("slot {slot}, checksum {checksum:016x}, owned records {owned}");
            self.add(format!("{name} {index}"), value);
        }
    }

    fn directory(&mut self, record: &Record) -> Result<(), Flaw> {
        let bits = Bits::decode(record);
        self.add("records in use", bits.count());
        for owned in bits.stretches(0..GROUP_RECORDS, true) {
            self.add("in use", format!("{} to {} of the group", owned.start, owned.end - 1));
        }
        Ok(())
    }

    fn qccrs(&mut self, record: &Record) -> Result<(), Flaw> {
        self.add("root generation", packed_qccr::generation(record));
        for qccr in Unpacker::default().decode(record)?.iter().map(|qccr| qccr.unpack()) {
            self.add("object", qccr.object.0);
            self.add("flags", format!("{:#06x}", qccr.flags.bits()));
            self.definition(&qccr.definition);
            self.lanes(&qccr.lanes, &qccr.backouts);
        }
        Ok(())
    }

    fn qccr_table(&mut self, record: &Record) -> Result<(), Flaw> {
        let (level, entries) = QccrTable::decode(record)?;
        self.add("level", level);
        entries.iter().for_each(|it| self.qccr_link(format!("from object {}", it.first), it.link));
        Ok(())
    }

    fn qccr_link(&mut self, name: impl Display, link: QccrLink) {
        let ([first, second], checksum) = (link.records(), link.checksum.get());
        self.add(name, format!("in record {first} and record {second}, checksum {checksum:016x}"));
    }

    fn kept(&mut self, record: &Record) -> Result<(), Flaw> {
        let mut list = KeptList::default();
        let next = list.add_from(record, POOL_RECORDS_MAX)?;
        if next.exists() {
            self.link("kept list", next);
        }
        for lane in list.lanes {
            self.add("object", lane.queue.0);
            self.lanes(&[lane.anchor], &lane.backouts);
        }
        list.extents.iter().for_each(|extent| self.add("pool ordinals", format!("{extent:?}")));
        Ok(())
    }

    fn link(&mut self, name: &str, link: KeptLink) {
        let [first, second] = link.copies.map(|copy| place(copy, self.geometry));
        let value = format!("in {first} and {second}, checksum {:016x}", link.checksum.get());
        self.add(name, value);
    }

    fn id_owner(&mut self, record: &Record) {
        let header: &IdHeader = layout::view(record);
        self.add("object", header.queue);
        self.add("lane", header.lane);
    }

    fn id_list(&mut self, record: &Record) -> Result<(), Flaw> {
        self.id_owner(record);
        let list: &ListRecord = layout::view(record);
        for table in list.tables()? {
            let value = format!(
                "messages {} to {}, keys {}, {} pages from {}, nonce {:016x}",
                table.numbers.start,
                table.numbers.end,
                keys(table.keys),
                table.pages,
                place(table.address, self.geometry),
                table.nonce,
            );
            self.add("table", value);
        }
        if list.next.exists() {
            self.link("next", list.next);
        }
        Ok(())
    }

    fn id_keys(&mut self, record: &Record) -> Result<(), Flaw> {
        self.id_owner(record);
        let page = KeyPage::of(record);
        self.add("nonce", format!("{:016x}", page.nonce.get()));
        self.add("keys", format!("{}, {}", page.key_count(), keys(page.range())));
        Ok(())
    }

    fn lanes(&mut self, lanes: &[LaneAnchor], backouts: &[BackoutSpan]) {
        for lane in lanes {
            let counts = format!(
                "priority {}, floor {}, end {}, depth {}, {} bytes, {} pool records",
                lane.lane().priority(),
                lane.floor,
                lane.end,
                lane.depth,
                lane.body_bytes,
                lane.pool_records,
            );
            self.add(format!("lane {}", lane.lane), counts);
            lane.index().inspect(|index| self.entry("  index", index));
            if let Some(ids) = lane.index().map(|top| top.ids()).filter(|ids| ids.list.exists()) {
                self.link(&format!("  IDs below {}", ids.end), ids.list);
            }
        }
        for backout in backouts {
            let (Span { count, amount }, first) = (backout.span, backout.first);
            let value = format!("lane {}, {count} messages from {first}: {amount}", backout.lane);
            self.add("backout count", value);
        }
    }

    fn definition(&mut self, definition: &Definition) {
        self.add("definition", format!("{:?} {:?}", definition.kind, definition.name));
        for (id, value) in &definition.attributes {
            match value {
                Value::Number(number) => self.add(format!("  attribute {}", id.0), number),
                Value::Text(text) => self.add(format!("  attribute {}", id.0), format!("{text:?}")),
            }
        }
    }

    fn entry(&mut self, name: impl Display, entry: &IndexEntry) {
        let value = format!(
            "{} to {}, {}, {} removed, expiries from {} to {}, checksum {:016x}",
            entry.start.get(),
            entry.end.get(),
            target(entry, self.geometry),
            if entry.is_run() { entry.removed.count() } else { 0 },
            expiry(entry.earliest_expiry()),
            expiry(entry.latest_expiry_ms.into()),
            entry.checksum.get(),
        );
        match entry.check().map_or(0, |()| waste_of(entry)) {
            0 => self.add(name, value),
            bytes => self.add(name, format!("{value}, about {bytes} bytes to compact")),
        }
    }

    fn node(&mut self, record: &Record) -> Result<(), Flaw> {
        let node: &IndexNode = layout::view(record);
        self.add("object", node.queue);
        self.add("lane", node.lane);
        self.add("level", node.level);
        for (index, entry) in node.entries.iter().take(node.entry_count.get().into()).enumerate() {
            self.entry(format!("entry {index}"), entry);
        }
        Ok(())
    }

    fn page(&mut self, record: &Record) -> Result<(), Flaw> {
        let (page, header) = (Page(record), Page(record).header());
        self.add("object", header.queue);
        self.add("lane", header.lane);
        self.add("positions", format!("{} to {}", page.start(), page.end()));
        self.add("IPL tag", format!("{:08x}", header.ipl_tag.get()));
        self.add("used bytes", header.used_bytes);
        self.add("continued bytes", header.continued_bytes);
        for (at, bytes) in pieces(page.check_contents()?, Position::default()) {
            let value = match at.offset {
                0 => message(bytes, LaneId::from_byte(header.lane).is_ok_and(LaneId::is_waiting))?,
                offset => format!("continued at byte {offset}, {}", continuation(record, bytes)),
            };
            self.add(format!("message {}", at.number), value);
        }
        Ok(())
    }

    fn log_block(&mut self, record: &Record) -> Result<(), Flaw> {
        let block: &LogBlock = layout::view(record);
        self.add("follows", mark(block.follows));
        self.add("epoch", block.epoch);
        self.add("IPL nonce", format!("{:016x}", block.ipl_nonce.get()));
        self.add("unflushed before", block.unflushed_before);
        self.add("ends batch", if block.ends_batch() { "yes" } else { "no" });
        self.add("used bytes", block.used_bytes);
        let payload = record[HEADER_BYTES..].get(..block.used_bytes.get().into());
        let payload = payload.ok_or(Flaw::Malformed("an impossible length"))?;
        let (continued, mut rest) =
            payload.split_at(payload.len().min(block.first_record_at.get().into()));
        let value = format!("{}, {}", continued.len(), continuation(record, continued));
        self.add("continued bytes", value);
        while let Ok(record) = take::<LogRecord>(&mut rest) {
            let (payload, after) =
                rest.split_at(rest.len().min(record.payload_bytes.get() as usize));
            self.log_record(&record, payload)?;
            rest = after;
        }
        Ok(())
    }

    /// `payload` is only the part that is in this block.
    fn log_record(&mut self, record: &LogRecord, mut payload: &[u8]) -> Result<(), Flaw> {
        let (kind, key) = record.check()?;
        let (name, object) = (format!("{kind:?}"), format!("object {}", key.queue.0));
        let place = format!("{object}, lane {}, message {}", key.lane.byte(), record.number);
        let is_cut = payload.len() < record.payload_bytes.get() as usize;
        match kind {
            RecordKind::Put | RecordKind::Unswept => {
                let message = message(payload, key.lane.is_waiting())
                    .unwrap_or_else(|_| "in the next block".into());
                self.add(name, format!("{place}: {message}"));
            }
            _ if is_cut => self.add(name, format!("{object}: it runs on into the next block")),
            RecordKind::Remove | RecordKind::Backout => {
                let Span { count, amount } = take(&mut payload)?;
                let unit = if kind == RecordKind::Remove { "bytes" } else { "backouts" };
                self.add(name, format!("{place}: {count} messages, {amount} {unit}"));
            }
            RecordKind::Offered => {
                let (lane, end) = (key.lane.byte(), take::<Span>(&mut payload)?.amount);
                self.add(name, format!("{object}, lane {lane}: the messages before {end}"));
            }
            RecordKind::Filed => {
                let FiledPuts { body_bytes, last_stamp, .. } = take(&mut payload)?;
                self.add(name, format!("{place}: {body_bytes} bytes, last stamp {last_stamp}"));
                while let Ok(run) = take::<IndexEntry>(&mut payload) {
                    self.entry("  run", &run);
                }
            }
            RecordKind::Define => {
                self.add(name, object);
                self.definition(&Definition::decode(payload)?);
            }
            RecordKind::Mark => {
                let Mark { epoch, reaches, flags, .. } = take(&mut payload)?;
                let (counter, id, batch) = (epoch.counter, epoch.id.get(), reaches.sequence);
                let value = format!("batch {batch} of epoch {counter} ({id:016x}), flags {flags}");
                self.add(name, value);
            }
            RecordKind::Delete | RecordKind::Clear => self.add(name, object),
        }
        Ok(())
    }
}
