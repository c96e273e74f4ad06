//! A defined object, of any kind.

use alloc::rc::Rc;

use highbar_store::ctka::controls::{Controls, FullPolicy};
use highbar_store::layout::ObjectId;
use highbar_store::layout::template::SharedDefinition;

use super::attribute::Settings;

/// No client or command can reach such a queue.
pub fn is_private(name: &str) -> bool {
    name.starts_with("SYSTEM.PRIVATE.")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Defined,
    /// Its deletion is being logged, so nobody may open it.
    Deleting,
    /// It has no name. It stays until checkpoints have freed its records.
    Deleted,
}

pub struct Object {
    pub id: ObjectId,
    pub name: Rc<str>,
    pub definition: SharedDefinition,
    /// Shared with the objects that have the same.
    pub settings: Rc<Settings>,
    pub life: Life,
    /// Whether the next checkpoint must visit it.
    pub(super) changed: bool,
    /// Those that lead through it, as through an alias, to a local queue.
    pub passing_handles: u32,
}

impl Object {
    pub fn new(id: ObjectId, definition: SharedDefinition, settings: Rc<Settings>) -> Self {
        let (name, life) = (definition.name.clone(), Life::Defined);
        Self { id, name, definition, settings, life, changed: false, passing_handles: 0 }
    }

    /// How many bytes it may hold, and what a put meets then.
    pub fn limit(&self, controls: &Controls) -> Option<(u64, FullPolicy)> {
        let bytes_max = self.settings.memory_bytes_max.or(controls.queue_bytes_max)?;
        let policy = self.settings.full_policy.unwrap_or(controls.queue_policy);
        (!is_private(&self.name)).then_some((bytes_max, policy))
    }
}
