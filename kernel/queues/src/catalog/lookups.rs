//! What a put or an open asks of all the objects, kept up to date so that it visits none.

use alloc::collections::BTreeSet;

use highbar_store::ctka::controls::{Controls, FullPolicy};
use highbar_store::layout::definition::Kind;
use highbar_store::layout::{ObjectId, checksum};

use super::attribute::INITQ;
use super::object::{Life, Object};

/// Of the objects that are not deleted.
#[derive(Default)]
pub struct Lookups {
    controls: Controls,
    pub objects: usize,
    pub transmission_queues: usize,
    /// Those whose policy is BLOCK.
    pub blocking: usize,
    pub models: BTreeSet<ObjectId>,
    /// By the checksum of the INITQ.
    triggered: BTreeSet<(u64, ObjectId)>,
}

impl Lookups {
    pub fn new(controls: Controls) -> Self {
        Self { controls, ..Self::default() }
    }

    pub(super) fn limit_of(&self, object: &Object) -> Option<(u64, FullPolicy)> {
        object.limit(&self.controls)
    }

    pub(super) fn add(&mut self, object: &Object) {
        self.note(object, true);
    }

    pub(super) fn remove(&mut self, object: &Object) {
        self.note(object, false);
    }

    fn note(&mut self, object: &Object, is_added: bool) {
        if object.life == Life::Deleted {
            return;
        }
        let Object { id, settings, definition, .. } = object;
        let transmits = definition.kind == Kind::LocalQueue && settings.is_transmission_queue;
        let blocks = matches!(self.limit_of(object), Some((_, FullPolicy::Block)));
        for (count, counts) in [
            (&mut self.objects, true),
            (&mut self.transmission_queues, transmits),
            (&mut self.blocking, blocks),
        ] {
            *count = if is_added { *count + counts as usize } else { *count - counts as usize };
        }
        if definition.kind == Kind::ModelQueue {
            assign(&mut self.models, *id, is_added);
        }
        if let Some(initq) = settings.trigger.and_then(|_| definition.text(INITQ)) {
            assign(&mut self.triggered, (checksum(initq.as_bytes()), *id), is_added);
        }
    }

    /// The triggered queues that have this INITQ, and very seldom another.
    pub fn triggered_through(&self, initq: &str) -> impl Iterator<Item = ObjectId> {
        let key = checksum(initq.as_bytes());
        self.triggered.range((key, ObjectId(0))..=(key, ObjectId(u64::MAX))).map(|(_, id)| *id)
    }
}

fn assign<T: Ord>(set: &mut BTreeSet<T>, member: T, is_in: bool) {
    _ = if is_in { set.insert(member) } else { set.remove(&member) };
}
