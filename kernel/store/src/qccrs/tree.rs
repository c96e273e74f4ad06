//! Every QCCR in memory, arranged as its records are: a copy-on-write tree in order of object ID.
//!
//! Invariants:
//! - A node that has changed has no link, and nor has any above it.
//! - After [`Tree::repack`] each node fits a record. Two neighbours that have changed do not fit one.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;

use highbar_hal::Frame;

use super::reading::{StoredQccrs, StoredRecord};
use crate::layout::packed_qccr::{self, PackedQccr, count_fitting};
use crate::layout::qccr_table::{QccrLink, QccrTable, TableEntry};
use crate::layout::{self, ObjectId, PAYLOAD_BYTES, RecordId};

pub struct Tree {
    /// Always a table.
    top: Node,
    shape: Shape,
}

struct Shape {
    entries_max: usize,
    /// To records that the root reaches, and the next root will not.
    released: Vec<QccrLink>,
}

struct Node {
    /// No object under it has a lower ID.
    first: ObjectId,
    link: Option<QccrLink>,
    /// See [`Tree::grown_bytes`]. `None` until it is asked for after a change.
    grown_bytes: Option<u64>,
    body: Body,
}

enum Body {
    Table(Vec<Node>),
    Leaf(Vec<PackedQccr>),
    /// Neither copy can be used. It keeps its link, so that every IPL and tool knows of the loss.
    Lost,
}

impl Tree {
    /// What was read with trouble counts as changed, and so does all of format 1.
    pub fn new(stored: StoredQccrs, is_tree: bool, entries_max: usize) -> Self {
        fn link<T>(
            StoredRecord { copies: (records, expected, _), .. }: &StoredRecord<T>,
        ) -> QccrLink {
            QccrLink::new(*records, expected.checksum)
        }
        let (mut shape, mut nodes) = (Shape { entries_max, released: Vec::new() }, VecDeque::new());
        for leaf in stored.leaves {
            let (link, first) = (Some(link(&leaf)), leaf.contents.first);
            let body = leaf.contents.qccrs.map_or(Body::Lost, Body::Leaf);
            let mut node = Node { first, link, grown_bytes: None, body };
            if !(is_tree && leaf.is_sound || matches!(node.body, Body::Lost)) {
                node.note_change(&mut shape);
            }
            nodes.push_back(node);
        }
        if !is_tree {
            shape.released.extend(stored.tables.iter().map(link));
            return Self { top: Node::table(nodes.into()), shape };
        }
        for table in stored.tables.iter().rev() {
            let children: Vec<_> = nodes.drain(nodes.len() - table.contents..).collect();
            let is_as_stored = table.is_sound && children.iter().all(|it| it.link.is_some());
            let mut node = Node { link: Some(link(table)), ..Node::table(children) };
            if !is_as_stored {
                node.note_change(&mut shape);
            }
            nodes.push_front(node);
        }
        Self { top: nodes.pop_front().expect("the first table is above all else"), shape }
    }

    /// `None` if something has changed since it was written.
    pub fn link(&self) -> Option<QccrLink> {
        self.top.link
    }

    /// To every record that the root reaches.
    pub fn links(&self) -> Vec<QccrLink> {
        let mut links = self.shape.released.clone();
        self.top.visit(&mut |node| links.extend(node.link));
        links
    }

    pub fn take_released(&mut self) -> Vec<QccrLink> {
        core::mem::take(&mut self.shape.released)
    }

    pub fn for_each(&self, mut visit: impl FnMut(&PackedQccr)) {
        self.top.visit(&mut |node| {
            if let Body::Leaf(qccrs) = &node.body {
                qccrs.iter().for_each(&mut visit);
            }
        });
    }

    pub fn find(&self, id: ObjectId) -> Option<&PackedQccr> {
        let mut node = &self.top;
        loop {
            node = match &node.body {
                Body::Table(children) => children[..reaching(children, id)].last()?,
                Body::Leaf(qccrs) => return qccrs.iter().find(|qccr| qccr.object == id),
                Body::Lost => return None,
            };
        }
    }

    pub fn replace(&mut self, qccr: PackedQccr) {
        let qccrs = self.top.change(qccr.object, &mut self.shape);
        match qccrs.binary_search_by_key(&qccr.object, |it| it.object) {
            Ok(at) => qccrs[at] = qccr,
            Err(at) => qccrs.insert(at, qccr),
        }
    }

    pub fn erase(&mut self, id: ObjectId) {
        let qccrs = self.top.change(id, &mut self.shape);
        if let Ok(at) = qccrs.binary_search_by_key(&id, |it| it.object) {
            qccrs.remove(at);
        }
    }

    pub fn forget_lost(&mut self) {
        self.top.forget_lost(&mut self.shape);
    }

    /// Splits what has outgrown its record, and joins what has shrunk.
    pub fn repack(&mut self) {
        let shape = &mut self.shape;
        let mut tops = core::mem::replace(&mut self.top, Node::table(Vec::new())).repack(shape);
        while tops.len() > 1 {
            tops = Node::tables(tops, shape);
        }
        let Some(mut top) = tops.pop() else { return };
        while let Body::Table(children) = &mut top.body
            && let [Node { body: Body::Table(_), .. }] = children[..]
        {
            let only = children.remove(0);
            top.note_change(shape);
            top = only;
        }
        self.top = top;
    }

    /// How many bytes of records the QCCRs may come to need with no put and no definition.
    pub fn grown_bytes(&mut self) -> u64 {
        self.top.grown_bytes(PAYLOAD_BYTES / self.shape.entries_max)
    }

    /// How many nodes have changed.
    pub fn unwritten(&self) -> usize {
        self.top.unwritten()
    }

    /// Seals a changed node for each of the places, and a table only after all that is under it.
    pub fn seal(
        &mut self,
        mut places: impl Iterator<Item = [u64; 2]>,
        origin: u64,
        generation: u64,
    ) -> Vec<Frame> {
        let mut frames = Vec::new();
        self.top.seal(&mut |body| {
            let (records, mut frame) = (places.next()?, Frame::on_heap());
            let id = body.encode(generation, &mut frame);
            let checksum = layout::seal(&mut frame, id, origin);
            frames.push(frame);
            Some(QccrLink::new(records, checksum))
        });
        frames
    }
}

/// How many of them start at or before `id`.
fn reaching(children: &[Node], id: ObjectId) -> usize {
    children.partition_point(|child| child.first <= id)
}

impl Node {
    fn new(first: ObjectId, body: Body) -> Self {
        Self { first, link: None, grown_bytes: None, body }
    }

    fn table(children: Vec<Self>) -> Self {
        Self::new(children.first().map_or(ObjectId(0), |it| it.first), Body::Table(children))
    }

    fn tables(children: Vec<Self>, shape: &Shape) -> Vec<Self> {
        let (mut rest, mut tables) = (children.into_iter(), Vec::new());
        while rest.len() > 0 {
            tables.push(Self::table(rest.by_ref().take(shape.entries_max).collect()));
        }
        tables
    }

    fn leaves(qccrs: Vec<PackedQccr>, shape: &Shape) -> Vec<Self> {
        let (mut rest, mut leaves) = (qccrs.into_iter(), Vec::new());
        while let Some(first) = rest.as_slice().first().map(|qccr| qccr.object) {
            let count = count_fitting(rest.as_slice().iter().take(shape.entries_max));
            leaves.push(Self::new(first, Body::Leaf(rest.by_ref().take(count).collect())));
        }
        leaves
    }

    fn note_change(&mut self, shape: &mut Shape) {
        shape.released.extend(self.link.take());
        self.grown_bytes = None;
    }

    fn children(&self) -> &[Self] {
        if let Body::Table(children) = &self.body { children } else { &[] }
    }

    fn visit(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        self.children().iter().for_each(|child| child.visit(visit));
    }

    /// The QCCRs among which that of `id` is, or belongs.
    fn change(&mut self, id: ObjectId, shape: &mut Shape) -> &mut Vec<PackedQccr> {
        self.note_change(shape);
        self.first = self.first.min(id);
        let children = match &mut self.body {
            Body::Table(children) => children,
            Body::Leaf(qccrs) => return qccrs,
            Body::Lost => unreachable!("a new leaf is made beside it"),
        };
        let after = reaching(children, id);
        let mut at = after.saturating_sub(1);
        if children.get(at).is_none_or(|child| matches!(child.body, Body::Lost)) {
            children.insert(after, Self::new(id, Body::Leaf(Vec::new())));
            at = after;
        }
        children[at].change(id, shape)
    }

    fn forget_lost(&mut self, shape: &mut Shape) {
        match &mut self.body {
            Body::Table(children) => children.iter_mut().for_each(|it| it.forget_lost(shape)),
            Body::Leaf(_) => {}
            Body::Lost => {
                self.body = Body::Leaf(Vec::new());
                self.note_change(shape);
            }
        }
        if self.children().iter().any(|child| child.link.is_none()) {
            self.note_change(shape);
        }
    }

    /// The nodes of its level that stand in for it.
    fn repack(self, shape: &mut Shape) -> Vec<Self> {
        let children = match self.body {
            Body::Table(children) if self.link.is_none() => children,
            Body::Leaf(qccrs) if self.link.is_none() => return Self::leaves(qccrs, shape),
            _ => return vec![self],
        };
        let (mut joined, mut follows_change) = (Vec::<Self>::new(), false);
        for child in children {
            let has_changed = child.link.is_none();
            let may_join = core::mem::replace(&mut follows_change, has_changed) || has_changed;
            for mut piece in child.repack(shape) {
                match joined.last_mut() {
                    Some(last) if may_join && last.body.has_room_for(&piece.body, shape) => {
                        last.note_change(shape);
                        piece.note_change(shape);
                        last.body.append(piece.body);
                    }
                    _ => joined.push(piece),
                }
            }
        }
        Self::tables(joined, shape)
    }

    fn grown_bytes(&mut self, least_bytes: usize) -> u64 {
        *self.grown_bytes.get_or_insert_with(|| match &mut self.body {
            Body::Table(children) => {
                children.iter_mut().map(|it| it.grown_bytes(least_bytes)).sum()
            }
            Body::Leaf(qccrs) => packed_qccr::grown_bytes(qccrs, least_bytes),
            Body::Lost => PAYLOAD_BYTES as u64,
        })
    }

    fn unwritten(&self) -> usize {
        let below = || self.children().iter().map(Self::unwritten).sum::<usize>();
        if self.link.is_some() { 0 } else { 1 + below() }
    }

    /// `None` once `store` has no more places.
    fn seal(&mut self, store: &mut impl FnMut(&Body) -> Option<QccrLink>) -> Option<()> {
        if self.link.is_none() {
            if let Body::Table(children) = &mut self.body {
                children.iter_mut().try_for_each(|child| child.seal(store))?;
            }
            self.link = Some(store(&self.body)?);
        }
        Some(())
    }
}

impl Body {
    fn level(&self) -> u8 {
        let Self::Table(children) = self else { return 0 };
        1 + children.first().map_or(0, |child| child.body.level())
    }

    fn has_room_for(&self, next: &Self, shape: &Shape) -> bool {
        match (self, next) {
            (Self::Table(own), Self::Table(more)) => own.len() + more.len() <= shape.entries_max,
            (Self::Leaf(own), Self::Leaf(more)) => {
                let count = own.len() + more.len();
                count <= shape.entries_max && count_fitting(own.iter().chain(more)) == count
            }
            _ => false,
        }
    }

    fn append(&mut self, next: Self) {
        match (self, next) {
            (Self::Table(own), Self::Table(more)) => own.extend(more),
            (Self::Leaf(own), Self::Leaf(more)) => own.extend(more),
            _ => unreachable!("it has no room for that"),
        }
    }

    fn encode(&self, generation: u64, frame: &mut Frame) -> RecordId {
        let children = match self {
            Self::Table(children) => children,
            Self::Leaf(qccrs) => {
                packed_qccr::encode(qccrs, generation, frame);
                return RecordId::QCCR;
            }
            Self::Lost => unreachable!("it keeps its link"),
        };
        let table: &mut QccrTable = layout::view_mut(frame);
        (table.entry_count, table.level) = ((children.len() as u16).into(), self.level());
        for (entry, child) in table.entries.iter_mut().zip(children) {
            let link = child.link.expect("what is under a table is sealed first");
            *entry = TableEntry { first: child.first.0.into(), link };
        }
        RecordId::QCCR_TABLE
    }
}
