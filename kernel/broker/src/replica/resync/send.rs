//! The leader's end of a resync.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::ctka::MAXQ;
use highbar_store::layout::log::{LogRecord, RecordKind, Span};
use highbar_store::layout::page::{MESSAGE_HEADER_BYTES, MessageHeader};
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::{LaneKey, ObjectId, PAYLOAD_BYTES};
use zerocopy::IntoBytes;

use crate::replica::link::Link;
use crate::replica::message::{
    Break, Kind, LIST_NUMBERS_MAX, NO_LANE, flush, receive, send, send_data,
};
use crate::replica::node::Node;
use crate::replica::side::{Feed, Meter};
use crate::snapshot::SnapshotError;
use crate::snapshot::contents::{Contents, Object, Piece};

/// More than the most objects have lanes.
const HOLDINGS_MAX: usize = *MAXQ.end() as usize * 32;
/// A longer gap starts a new page. A shorter one is filled, and the fillers removed.
const FILLERS_MAX: u64 = 48;

/// Where each of the follower's lanes ends, by object and lane. Each object has [`NO_LANE`] too.
type Ends = BTreeMap<(ObjectId, u64), u64>;

/// Returns the sequence that the follower will then have. `on_snapshot` is told its place in the log.
pub async fn send_difference(
    node: &Node,
    link: &Link,
    feed: &Feed,
    batch_bytes: usize,
    on_snapshot: impl FnOnce(u64),
) -> Result<u64, Break> {
    let ends = receive_ends(link).await?;
    let contents = Contents::take(&node.qmgr).await?;
    on_snapshot(contents.log_position);
    let first_lacking = |object: &Object, anchor: &LaneAnchor| {
        ends.get(&(object.id, anchor.lane.into())).copied().unwrap_or(0)
    };
    let lanes =
        || contents.objects.iter().flat_map(|it| it.lanes.anchors().map(move |lane| (it, lane)));
    let total_bytes = lanes()
        .map(|(object, anchor)| stored_bytes_from(&anchor, first_lacking(object, &anchor)))
        .sum();
    feed.meter.set(Meter { started: node.ecbs.now(), done_bytes: 0, total_bytes });
    send(link, Kind::Begin, &[total_bytes], &[]);

    let mut part =
        Part { link, feed, batch_bytes, records: Vec::new(), last_start: None, weight: 0 };
    let existing: BTreeSet<ObjectId> = contents.objects.iter().map(|object| object.id).collect();
    for (id, _) in ends.keys().filter(|(id, lane)| *lane == NO_LANE && !existing.contains(id)) {
        part.add(LogRecord::for_object(RecordKind::Delete, *id, 0), &[]);
    }
    // Before the definitions, which may need their names.
    part.end().await?;
    for object in &contents.objects {
        let encoded = &object.encoded_definition();
        part.add(LogRecord::for_object(RecordKind::Define, object.id, encoded.len()), encoded);
        part.hand_on().await?;
    }
    part.end().await?;
    for (object, ref anchor) in lanes() {
        let first = first_lacking(object, anchor);
        if anchor.end < first {
            let cause = "the follower has messages that this volume never had";
            return Err(Break::Unable(cause.into()));
        }
        send_gaps(link, &contents, object, anchor, first).await?;
        send_messages(&mut part, &contents, object, anchor, first).await?;
        send(link, Kind::Anchor, &[object.id.0], anchor.as_bytes());
    }
    send(link, Kind::Finish, &[contents.next_object], &contents.lineage.encode());
    Ok(contents.lineage.reached().sequence.get())
}

async fn receive_ends(link: &Link) -> Result<Ends, Break> {
    let mut ends = Ends::new();
    while let mut message = receive(link).await?.of_kind(Kind::Holdings)?
        && !message.rest().is_empty()
    {
        while !message.rest().is_empty() {
            let [object, lane, end] = message.numbers()?;
            ends.insert((ObjectId(object), lane), end);
        }
        if ends.len() > HOLDINGS_MAX {
            return Err(Break::unexpected());
        }
    }
    Ok(ends)
}

/// An estimate, which takes the messages to be of one size.
fn stored_bytes_from(anchor: &LaneAnchor, first: u64) -> u64 {
    let messages = anchor.end.get().saturating_sub(first).min(anchor.depth.get());
    let each = anchor.body_bytes.get().checked_div(anchor.depth.get()).unwrap_or(0);
    messages * (each + MESSAGE_HEADER_BYTES as u64)
}

/// The numbers below `end` that no message has any more. Finding them reads no page.
async fn send_gaps(
    link: &Link,
    contents: &Contents<'_>,
    object: &Object,
    anchor: &LaneAnchor,
    end: u64,
) -> Result<(), Break> {
    let (tree, floor) = (object.tree(anchor), anchor.floor.get());
    let mut walk = contents.walk(&tree, anchor, floor..end);
    let send_some = async |gaps: &mut Vec<u64>| {
        gaps.splice(..0, [object.id.0, anchor.lane.into()]);
        send(link, Kind::Gaps, &core::mem::take(gaps), &[]);
        flush(link).await
    };
    let (mut gaps, mut reached) = (Vec::new(), 0);
    while let Some((entry, read)) = contents.read(walk.next()).await? {
        read.map_err(SnapshotError::Damage)?;
        let run = if entry.is_run() { entry.numbers() } else { continue };
        let wanted = run.start.max(floor)..run.end.min(end);
        for number in wanted.filter(|number| !entry.removed.get(number - run.start)) {
            gaps.extend([reached, number].into_iter().filter(|_| reached < number));
            reached = number + 1;
        }
        if gaps.len() >= LIST_NUMBERS_MAX {
            send_some(&mut gaps).await?;
        }
    }
    gaps.extend([reached, end].into_iter().filter(|_| reached < end));
    if gaps.is_empty() { Ok(()) } else { send_some(&mut gaps).await }
}

async fn send_messages(
    part: &mut Part<'_>,
    contents: &Contents<'_>,
    object: &Object,
    anchor: &LaneAnchor,
    first: u64,
) -> Result<(), Break> {
    let (key, mut next) = (object.tree(anchor).key, first);
    let add_run = async |pieces: &[Piece<'_>]| {
        for &(start, bytes) in pieces {
            if let Some((number, stored_bytes)) = start {
                part.bridge(key, core::mem::replace(&mut next, number + 1)..number);
                part.add(LogRecord::for_lane(RecordKind::Put, key, number, stored_bytes), &[]);
            }
            part.append(bytes);
        }
        part.hand_on().await
    };
    contents.messages(object, anchor, first, add_run).await?;
    for backout in object.lanes.backouts().iter().filter(|it| it.lane == anchor.lane) {
        part.add_span(RecordKind::Backout, key, backout.first.get(), &backout.span);
    }
    let offered = Span { count: 1.into(), amount: anchor.offered_end().into() };
    part.add_span(RecordKind::Offered, key, 0, &offered);
    part.end().await
}

/// Records that the follower will apply together.
struct Part<'a> {
    link: &'a Link,
    feed: &'a Feed,
    batch_bytes: usize,
    /// Those that have not been sent.
    records: Vec<u8>,
    /// Where in them the last begins, if it does. The part can end there.
    last_start: Option<usize>,
    /// What the part takes of the follower's memory, in bytes.
    weight: usize,
}

impl Part<'_> {
    fn add(&mut self, record: LogRecord, payload: &[u8]) {
        self.last_start = Some(self.records.len());
        self.append(record.as_bytes());
        self.append(payload);
    }

    fn add_span(&mut self, kind: RecordKind, key: LaneKey, first: u64, span: &Span) {
        self.add(LogRecord::for_lane(kind, key, first, size_of::<Span>()), span.as_bytes());
    }

    fn append(&mut self, bytes: &[u8]) {
        self.records.extend_from_slice(bytes);
        self.weight += bytes.len();
    }

    /// Gets the lane past messages that have gone.
    fn bridge(&mut self, key: LaneKey, gap: Range<u64>) {
        let count = gap.end - gap.start;
        if count > FILLERS_MAX {
            self.weight += PAYLOAD_BYTES;
        } else if count > 0 {
            for number in gap.clone() {
                let record =
                    LogRecord::for_lane(RecordKind::Put, key, number, MESSAGE_HEADER_BYTES);
                self.add(record, MessageHeader::filler().as_bytes());
            }
            let span = Span { count: (count as u32).into(), amount: 0.into() };
            self.add_span(RecordKind::Remove, key, gap.start, &span);
        }
    }

    /// Sends what has gathered, and ends the part before its last record if it is long enough.
    async fn hand_on(&mut self) -> Result<(), Break> {
        let Self { link, feed, batch_bytes, .. } = *self;
        let end = self.last_start.take().filter(|_| self.weight >= batch_bytes / 2);
        let (before, after) = self.records.split_at(end.unwrap_or(0));
        if end.is_some() {
            send_data(link, [before].into_iter());
            send(link, Kind::End, &[false.into()], &[]);
            self.weight = after.len();
        }
        send_data(link, [after].into_iter());
        feed.count(self.records.len());
        self.records.clear();
        flush(link).await
    }

    async fn end(&mut self) -> Result<(), Break> {
        self.last_start = None;
        self.hand_on().await?;
        if core::mem::take(&mut self.weight) > 0 {
            send(self.link, Kind::End, &[false.into()], &[]);
        }
        Ok(())
    }
}
