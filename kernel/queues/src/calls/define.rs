//! Defining, deleting and clearing objects. Each is logged like a put, and returns once flushed.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Bound;

use highbar_store::Qccrs;
use highbar_store::layout::ObjectId;
use highbar_store::layout::definition::{AttributeId, Definition, Kind, Value, is_name};
use highbar_store::layout::log::{LogRecord, RecordKind};

use super::table::LEFT_BY_COMPACTION;
use crate::catalog::{Life, QMGR_OBJECT};
use crate::lane::Lane;
use crate::log::batch::Contents;
use crate::{AdminTurn, Qmgr, Reason, Ticket, Wait, is_private};

/// So many take less than half of the least log.
pub const DEFINITIONS_TOGETHER_MAX: usize = 256;

/// Definitions that have joined the log under one turn, and may not be applied yet.
#[derive(Default)]
struct Logged {
    next_object: u64,
    ticket: Ticket,
}

impl Qmgr {
    pub async fn admin_turn(&self) -> AdminTurn {
        self.awaiting(Wait::Command, self.0.administrators.pass()).await
    }

    /// Held across each change, whether or not the caller holds [`Qmgr::admin_turn`]. It first
    /// waits for any change whose ECB has ended without seeing it through.
    pub(crate) async fn catalog_turn(&self) -> Result<AdminTurn, Reason> {
        let turn = self.awaiting(Wait::Command, self.0.catalog_changes.pass()).await;
        self.wait_for_commits().await?;
        self.check_volume().map(|()| turn)
    }

    async fn change_turn(&self) -> Result<AdminTurn, Reason> {
        self.check_changeable()?;
        self.catalog_turn().await
    }

    /// Held while long-term records are allocated or freed, or a root is written.
    pub(crate) async fn filing_turn(&self) -> AdminTurn {
        self.awaiting(Wait::Checkpoint, self.0.long_term_filings.pass()).await
    }

    pub fn definition(&self, kind: Kind, name: &str) -> Option<Definition> {
        let catalog = self.0.catalog.borrow();
        let definition = &catalog.find(kind, name)?.definition;
        (definition.kind == kind && !is_private(name)).then(|| definition.to_definition())
    }

    /// The best of the models, which is the one to which `rank` gives the least.
    pub fn best_model<K: Ord>(
        &self,
        rank: impl Fn(&Definition) -> Option<K>,
    ) -> Option<Definition> {
        let catalog = self.0.catalog.borrow();
        let ranked = catalog.models().filter_map(|model| Some((rank(&model)?, model)));
        let best = ranked.min_by(|a, b| (&a.0, &a.1.name).cmp(&(&b.0, &b.1.name)));
        best.map(|(_, model)| model.into_owned())
    }

    pub fn object_count(&self) -> usize {
        self.0.catalog.borrow().lookups.objects
    }

    /// MAXQ, as it is now.
    pub fn objects_max(&self) -> usize {
        self.0.objects_max.get() as usize
    }

    /// In order.
    pub fn names(&self, kind: Kind) -> Vec<String> {
        let catalog = self.0.catalog.borrow();
        let names = catalog.named(kind).map(|object| &*object.name);
        names.filter(|name| !is_private(name)).map(String::from).collect()
    }

    /// The first after a name that starts with `stem`. The kinds must share one set of names.
    pub fn next_name(
        &self,
        kinds: &[Kind],
        stem: &str,
        after: Option<&str>,
    ) -> Option<(String, Kind)> {
        let from = after.filter(|it| *it >= stem).map_or(Bound::Included(stem), Bound::Excluded);
        let catalog = self.0.catalog.borrow();
        let names =
            catalog.names_from(*kinds.first()?, from).take_while(|it| it.0.starts_with(stem));
        names.filter(|(name, _)| !is_private(name)).find_map(|(name, id)| {
            let kind = catalog.object(*id)?.definition.kind;
            kinds.contains(&kind).then(|| (String::from(&**name), kind))
        })
    }

    /// In order. Each is found when it is asked for, so they take no memory.
    pub fn names_after(
        &self,
        kind: Kind,
        after: Option<&str>,
    ) -> impl Iterator<Item = String> + use<'_> {
        let next = move |after: Option<&str>| Some(self.next_name(&[kind], "", after)?.0);
        core::iter::successors(next(after), move |name| next(Some(name)))
    }

    /// The local queues that have a wanted value for an attribute, in order.
    pub fn queues_with(&self, id: AttributeId, is_wanted: impl Fn(&Value) -> bool) -> Vec<String> {
        let catalog = self.0.catalog.borrow();
        let queues = catalog.objects().filter(|it| {
            it.definition.value(id).is_some_and(&is_wanted)
                && it.definition.kind == Kind::LocalQueue
                && it.life != Life::Deleted
                && !is_private(&it.name)
        });
        let mut names: Vec<_> = queues.map(|queue| String::from(&*queue.name)).collect();
        names.sort_unstable();
        names
    }

    /// One attribute of a local queue, without a copy of them all.
    pub fn queue_number(&self, name: &str, id: AttributeId) -> Option<i64> {
        let catalog = self.0.catalog.borrow();
        let definition = &catalog.find(Kind::LocalQueue, name)?.definition;
        definition.number(id).filter(|_| definition.kind == Kind::LocalQueue)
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

    /// As [`Self::define`] for each in turn, but they share their flushes.
    pub async fn define_all(&self, definitions: &[Definition]) -> Vec<Result<(), Reason>> {
        assert!(definitions.len() <= DEFINITIONS_TOGETHER_MAX);
        let (turn, mut logged) = (self.change_turn().await, Logged::default());
        let mut outcomes = Vec::new();
        for (number, definition) in definitions.iter().enumerate() {
            let is_repeated = definitions[..number].iter().any(|it| it.name == definition.name);
            let log = async {
                turn.as_ref().map_err(|reason| *reason)?;
                if is_repeated {
                    self.wait_for_ticket(logged.ticket).await?;
                }
                self.log_definition(definition, true, &mut logged).await
            };
            outcomes.push(log.await);
        }
        let flushed = self.wait_for_ticket(logged.ticket).await;
        outcomes.into_iter().map(|outcome| outcome.and(flushed)).collect()
    }

    async fn define_if(&self, definition: Definition, may_exist: bool) -> Result<(), Reason> {
        let (_turn, mut logged) = (self.change_turn().await?, Logged::default());
        self.log_definition(&definition, may_exist, &mut logged).await?;
        self.wait_for_ticket(logged.ticket).await
    }

    async fn log_definition(
        &self,
        definition: &Definition,
        may_exist: bool,
        logged: &mut Logged,
    ) -> Result<(), Reason> {
        let is_qmgr = definition.kind == Kind::QueueManager;
        let named = if is_qmgr { definition.name.is_empty() } else { is_name(&definition.name) };
        if !named {
            return Err(Reason::ObjectNameError);
        }
        let encoded = definition.encode().ok_or(Reason::DefinitionTooLong)?;
        let (id, grows) = {
            let catalog = self.0.catalog.borrow();
            let next = catalog.next_object.max(logged.next_object);
            let count = catalog.lookups.objects + (next - catalog.next_object) as usize;
            match catalog.find(definition.kind, &definition.name) {
                Some(_) if !may_exist => return Err(Reason::ObjectAlreadyExists),
                Some(object) if object.definition.kind == definition.kind => {
                    (object.id, encoded.len() > object.definition.whole().encoded_bytes())
                }
                Some(_) => return Err(Reason::ObjectTypeError),
                None if count < self.objects_max() => (ObjectId(next), true),
                None => return Err(Reason::TooManyObjects),
            }
        };
        let spare = if grows { self.0.admission.left_by_definitions() } else { LEFT_BY_COMPACTION };
        let (bytes, qccrs) = (Qccrs::bytes_for(definition), &self.0.store.qccrs);
        // Clients make dynamic queues, and must leave an administrator room for a DEFINE.
        let for_administrators = if may_exist { 0 } else { qccrs.pool_headroom() / 2 };
        if !may_exist && qccrs.pool_cost(bytes) > 0 && self.is_at_disk_ceiling() {
            return Err(Reason::DiskCeiling);
        }
        self.admit_definitions(bytes, spare + for_administrators).await?;
        logged.next_object = logged.next_object.max(id.0 + 1);
        logged.ticket = self.start_change(RecordKind::Define, id, &encoded);
        Ok(())
    }

    /// Deletes a queue of any kind.
    pub async fn delete(&self, name: &str, purge: bool) -> Result<(), Reason> {
        self.delete_object(Kind::LocalQueue, name, purge).await
    }

    pub async fn delete_object(&self, kind: Kind, name: &str, purge: bool) -> Result<(), Reason> {
        let _pause = self.pause_moves(name);
        let _turn = self.change_turn().await?;
        let id = {
            let catalog = self.0.catalog.borrow();
            let object = catalog.find(kind, name).ok_or(Reason::UnknownObjectName)?;
            let queue = catalog.queue(object.id);
            let is_leased = queue.is_some_and(|queue| queue.counts.leased_messages > 0);
            if object.id == QMGR_OBJECT || catalog.is_in_use(object) || is_leased {
                return Err(Reason::ObjectInUse);
            }
            let holds_any = |lane: &Lane| lane.depth() + lane.damaged_messages() > 0;
            if !purge && queue.is_some_and(|queue| queue.lanes.values().any(holds_any)) {
                return Err(Reason::QueueNotEmpty);
            }
            object.id
        };
        self.log_deletion(id).await
    }

    /// Deletes a queue with its messages, whoever has it open.
    pub async fn delete_regardless(&self, name: &str) -> Result<(), Reason> {
        let _turn = self.change_turn().await?;
        self.log_deletion(ObjectId(self.queue_id(name).ok_or(Reason::UnknownObjectName)?)).await
    }

    async fn log_deletion(&self, id: ObjectId) -> Result<(), Reason> {
        self.0.catalog.borrow_mut().object_mut(id).expect("it was just found").life =
            Life::Deleting;
        self.wait_for_ticket(self.start_change(RecordKind::Delete, id, &[])).await
    }

    /// Takes the same time at any depth. The queue may be open.
    pub async fn clear(&self, name: &str) -> Result<(), Reason> {
        let _turn = self.change_turn().await?;
        let missing =
            if self.has_queue(name) { Reason::ObjectTypeError } else { Reason::UnknownObjectName };
        let id = self.with_queue(name, |queue| queue.id).ok_or(missing)?;
        let ticket = self.start_change(RecordKind::Clear, id, &[]);
        self.0.overtaking.note_clear(ticket);
        self.0.delays.clearing.set(Some((id, ticket)));
        self.wait_for_ticket(ticket).await
    }

    fn start_change(&self, kind: RecordKind, id: ObjectId, payload: &[u8]) -> Ticket {
        let mut record = LogRecord::for_object(kind, id, payload.len());
        if kind == RecordKind::Clear {
            // For salvage. The puts before it may all be sorted copies, which have old stamps.
            record.number = self.0.commits.next_stamp().into();
        }
        let mut batch = self.0.commits.batch_for(Contents::DEFINITIONS);
        self.log_control_record(&mut batch.persistent, record, payload);
        batch.ticket
    }
}
