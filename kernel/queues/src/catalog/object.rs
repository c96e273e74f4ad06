//! A defined object, of any kind.

use alloc::rc::Rc;

use highbar_store::layout::ObjectId;
use highbar_store::layout::definition::Definition;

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
    /// Of its QCCR.
    pub ordinal: usize,
    pub name: Rc<str>,
    pub definition: Definition,
    pub settings: Settings,
    pub life: Life,
    /// Whether the next checkpoint must visit it.
    pub(super) changed: bool,
    /// Those that lead through it, as through an alias, to a local queue.
    pub passing_handles: u32,
}

impl Object {
    pub fn new(id: ObjectId, ordinal: usize, definition: Definition) -> Self {
        let (name, settings) = (definition.name.as_str().into(), Settings::of(&definition));
        let life = Life::Defined;
        Self { id, ordinal, name, definition, settings, life, changed: false, passing_handles: 0 }
    }
}
