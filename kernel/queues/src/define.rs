//! Defining, deleting and clearing objects. Each is logged like a put, and returns once flushed.

use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::ObjectId;
use highbar_store::layout::definition::{Definition, Kind, is_name};
use highbar_store::layout::log::{LogRecord, RecordKind};

use super::catalog::Catalog;
use super::object::{Life, Object};
use super::pacing::Work;
use super::{Qmgr, Reason, is_private};

/// Lets one ECB at a time through.
#[derive(Default)]
pub struct Turnstile {
    taken: Cell<bool>,
    waiting: WaitList,
}

/// Held from reading a definition until its replacement is flushed, so that no change is lost.
pub struct AdminTurn {
    qmgr: Qmgr,
    turnstile: fn(&Qmgr) -> &Turnstile,
}

impl Drop for AdminTurn {
    fn drop(&mut self) {
        let turnstile = (self.turnstile)(&self.qmgr);
        turnstile.taken.set(false);
        turnstile.waiting.wake_all();
    }
}

impl Qmgr {
    pub async fn admin_turn(&self) -> AdminTurn {
        self.pass(|qmgr| &qmgr.0.administrators).await
    }

    /// Held across each change, whether or not the caller holds [`Qmgr::admin_turn`]. It first
    /// waits for any change whose ECB has ended without seeing it through.
    pub(super) async fn catalog_turn(&self) -> Result<AdminTurn, Reason> {
        let turn = self.pass(|qmgr| &qmgr.0.catalog_changes).await;
        self.wait_for_commits().await?;
        self.check_volume().map(|()| turn)
    }

    async fn change_turn(&self) -> Result<AdminTurn, Reason> {
        self.check_changeable()?;
        self.catalog_turn().await
    }

    /// Held while long-term records are allocated or freed, or a root is written.
    pub(super) async fn filing_turn(&self) -> AdminTurn {
        self.pass(|qmgr| &qmgr.0.long_term_filings).await
    }

    async fn pass(&self, turnstile: fn(&Qmgr) -> &Turnstile) -> AdminTurn {
        let Turnstile { taken, waiting } = turnstile(self);
        waiting.until(|| (!taken.replace(true)).then_some(())).await;
        AdminTurn { qmgr: self.clone(), turnstile }
    }

    pub fn definition(&self, kind: Kind, name: &str) -> Option<Definition> {
        let catalog = self.0.catalog.borrow();
        let definition = &catalog.find(kind, name)?.definition;
        (definition.kind == kind && !is_private(name)).then(|| definition.clone())
    }

    /// The best of the models, which is the one to which `rank` gives the least.
    pub fn best_model<K: Ord>(
        &self,
        rank: impl Fn(&Definition) -> Option<K>,
    ) -> Option<Definition> {
        let catalog = self.0.catalog.borrow();
        let ranked = catalog.models().filter_map(|model| Some((rank(model)?, &model.name, model)));
        ranked.min_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1))).map(|(.., model)| model.clone())
    }

    pub fn object_count(&self) -> usize {
        self.0.catalog.borrow().iter().filter(|object| object.life != Life::Deleted).count()
    }

    /// In order.
    pub fn names(&self, kind: Kind) -> Vec<String> {
        let catalog = self.0.catalog.borrow();
        let names = catalog.named(kind).map(|object| &object.definition.name);
        names.filter(|name| !is_private(name)).cloned().collect()
    }

    /// Creates an object, or replaces its attributes and keeps its messages.
    pub async fn define(&self, definition: Definition) -> Result<(), Reason> {
        self.define_if(definition, true).await
    }

    /// Creates an object whose name is free.
    pub async fn create(&self, definition: Definition) -> Result<(), Reason> {
        if is_private(&definition.name) {
            return Err(Reason::ObjectNameError);
        }
        self.define_if(definition, false).await
    }

    async fn define_if(&self, definition: Definition, may_exist: bool) -> Result<(), Reason> {
        let named = if definition.kind == Kind::QueueManager {
            definition.name.is_empty()
        } else {
            is_name(&definition.name)
        };
        if !named {
            return Err(Reason::ObjectNameError);
        }
        let encoded = definition.encode().ok_or(Reason::DefinitionTooLong)?;
        let _turn = self.change_turn().await?;
        let id = loop {
            let some_deleted = {
                let catalog = self.0.catalog.borrow();
                match catalog.find(definition.kind, &definition.name) {
                    Some(_) if !may_exist => return Err(Reason::ObjectAlreadyExists),
                    Some(object) if object.definition.kind == definition.kind => break object.id,
                    Some(_) => return Err(Reason::ObjectTypeError),
                    None if catalog.free_ordinal().is_some() => {
                        break ObjectId(catalog.next_object);
                    }
                    None => catalog.has_deleted_objects(),
                }
            };
            if !some_deleted {
                return Err(Reason::TooManyObjects);
            }
            self.checkpoint().await?;
        };
        self.log_change(RecordKind::Define, id, &encoded).await
    }

    /// Deletes a queue of any kind.
    pub async fn delete(&self, name: &str, purge: bool) -> Result<(), Reason> {
        self.delete_object(Kind::LocalQueue, name, purge).await
    }

    pub async fn delete_object(&self, kind: Kind, name: &str, purge: bool) -> Result<(), Reason> {
        let _turn = self.change_turn().await?;
        let id = {
            let catalog = &mut *self.0.catalog.borrow_mut();
            let object = find_mut(catalog, kind, name)?;
            if object.definition.kind == Kind::QueueManager
                || object.is_in_use()
                || object.counts.leased_messages > 0
            {
                return Err(Reason::ObjectInUse);
            }
            if !purge
                && object.lanes.values().any(|lane| lane.depth() + lane.damaged_messages() > 0)
            {
                return Err(Reason::QueueNotEmpty);
            }
            object.life = Life::Deleting;
            object.id
        };
        self.log_change(RecordKind::Delete, id, &[]).await
    }

    /// Deletes a queue with its messages, whoever has it open.
    pub async fn delete_regardless(&self, name: &str) -> Result<(), Reason> {
        let _turn = self.change_turn().await?;
        let id =
            find_mut(&mut self.0.catalog.borrow_mut(), Kind::LocalQueue, name).map(|queue| {
                queue.life = Life::Deleting;
                queue.id
            })?;
        self.log_change(RecordKind::Delete, id, &[]).await
    }

    /// Takes the same time at any depth. The queue may be open.
    pub async fn clear(&self, name: &str) -> Result<(), Reason> {
        let _turn = self.change_turn().await?;
        let id = match find_mut(&mut self.0.catalog.borrow_mut(), Kind::LocalQueue, name)? {
            queue if queue.definition.kind == Kind::LocalQueue => queue.id,
            _ => return Err(Reason::ObjectTypeError),
        };
        self.log_change(RecordKind::Clear, id, &[]).await
    }

    async fn log_change(
        &self,
        kind: RecordKind,
        id: ObjectId,
        payload: &[u8],
    ) -> Result<(), Reason> {
        let record = LogRecord::for_object(kind, id, payload.len());
        self.log_control_record(&mut self.batch_for(Work::DEFINITIONS).persistent, record, payload);
        let ticket = self.0.commits.last_ticket();
        if kind == RecordKind::Clear {
            self.0.commits.express.last_clear.set(ticket);
        }
        self.wait_for_ticket(ticket).await
    }
}

fn find_mut<'a>(
    catalog: &'a mut Catalog,
    kind: Kind,
    name: &str,
) -> Result<&'a mut Object, Reason> {
    let id = catalog.find(kind, name).map(|object| object.id);
    id.and_then(|id| catalog.get_mut(id)).ok_or(Reason::UnknownObjectName)
}
