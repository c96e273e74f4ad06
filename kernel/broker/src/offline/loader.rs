//! Fills a new volume, through a queue manager that serves nobody.
//!
//! The volume is therefore written by the same code as any other, and in bounded memory.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_hal::Platform;
use highbar_queues::{
    DEFINITIONS_TOGETHER_MAX, Handle, OpenOptions, Qmgr, Reason, TableKind, migration,
};
use highbar_runtime::ecb::{Ecbs, wait_for};
use highbar_store::OpenError;
use highbar_store::ctka::configurations::BASE;
use highbar_store::ctka::controls::Controls;
use highbar_store::ctka::{Ctka, MAXQ, Setting};
use highbar_store::layout::definition::{Definition, Kind};
use highbar_store::layout::page::{Format, MessageHeader};
use highbar_store::layout::{LaneKey, ObjectId};

use super::{ToolError, block_on};

/// Enough for the longest message. The machine that loads may be smaller than the one that serves.
const LOADING_MQM_BYTES_MAX: u64 = 512 << 20;
const NO_QUEUE: &str = "a message belongs to no queue";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub definitions: u64,
    pub messages: u64,
}

pub struct Loader {
    dispatcher: Dispatcher,
    qmgr: Qmgr,
    /// Undo what was set only for loading.
    last_settings: Vec<Setting>,
    /// By the ID that the queue had where it came from.
    queues: BTreeMap<ObjectId, String>,
    /// The one that had the last message.
    open_queue: Option<(ObjectId, Handle)>,
    undefined: Vec<Definition>,
    loaded: Loaded,
}

struct Dispatcher(Ecbs);

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.0.end_all();
    }
}

impl Loader {
    /// Formats a blank volume with `ctka`, except where `changes` say otherwise.
    pub fn new(
        platform: Rc<dyn Platform>,
        ctka: &Ctka,
        changes: &[Setting],
    ) -> Result<Self, ToolError> {
        let fields = ctka.fields().map(|(key, value)| Setting::new(&key, &value));
        let mut settings = fields.collect::<Result<Vec<_>, _>>().map_err(ToolError::new)?;
        settings.extend_from_slice(changes);
        let wanted = Ctka::new(&settings).map_err(ToolError::new)?;
        let last_settings = settings.clone();
        settings.push(Setting::Mqm(wanted.mqm_bytes.min(LOADING_MQM_BYTES_MAX)));
        settings.push(Setting::Maxq(*MAXQ.end() as u32));
        settings.push(Setting::Prefer(Some(BASE.into())));
        // The result is one file, wherever it is made. Its first IPL moves the log to LOGDIR.
        settings
            .extend(Controls::default().fields().map(|(key, usual)| Setting::Control(key, usual)));

        let dispatcher = Dispatcher(Ecbs::new(platform));
        let ecbs = &dispatcher.0;
        let qmgr = block_on(ecbs, async {
            if !matches!(highbar_store::read_ctka_quietly(ecbs).await, Err(OpenError::Blank)) {
                return Err(ToolError::new("the new volume is not blank"));
            }
            highbar_store::write_ctka(ecbs, &settings).await.map_err(ToolError::new)?;
            Qmgr::start(ecbs).await.map_err(ToolError::new)
        })?;
        // A delayed message that is due must not join its queue ahead of those still to be loaded.
        qmgr.set_serving(false);
        let (queues, open_queue, undefined, loaded) = Default::default();
        Ok(Self { dispatcher, qmgr, last_settings, queues, open_queue, undefined, loaded })
    }

    pub fn define(&mut self, id: ObjectId, definition: Definition) -> Result<(), ToolError> {
        let Some(definition) = migration::without_ledger(definition) else { return Ok(()) };
        if definition.kind == Kind::LocalQueue {
            self.queues.insert(id, definition.name.clone());
        }
        self.undefined.push(definition);
        if self.undefined.len() < DEFINITIONS_TOGETHER_MAX { Ok(()) } else { self.define_all() }
    }

    fn define_all(&mut self) -> Result<(), ToolError> {
        let definitions = core::mem::take(&mut self.undefined);
        let outcomes = block_on(&self.dispatcher.0, self.qmgr.define_all(&definitions));
        for (Definition { name, .. }, outcome) in definitions.iter().zip(outcomes) {
            outcome.map_err(|it| self.refusal(&format!("{name:?} cannot be defined"), it))?;
            self.loaded.definitions += 1;
        }
        Ok(())
    }

    fn open(&mut self, id: ObjectId) -> Result<(), ToolError> {
        if !self.undefined.is_empty() {
            self.define_all()?;
        }
        if self.open_queue.as_ref().is_none_or(|(open, _)| *open != id) {
            let name = self.queues.get(&id).ok_or_else(|| ToolError::new(NO_QUEUE))?;
            let handle = self.qmgr.open(name, OpenOptions::OUTPUT | OpenOptions::PRIVATE);
            let refused = |reason| self.refusal(&format!("{name:?} cannot be opened"), reason);
            self.open_queue = Some((id, handle.map_err(refused)?));
        }
        Ok(())
    }

    /// Adds a message to the end of its lane.
    pub fn put<'a>(
        &mut self,
        key: LaneKey,
        header: MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        backout_count: u64,
    ) -> Result<(), ToolError> {
        let mut body = body.peekable();
        let kind = body.peek().and_then(|start| start.first());
        // It names messages by numbers that will be other messages' here.
        if header.format == Format::TABLE && kind == Some(&(TableKind::Ledger as u8)) {
            return Ok(());
        }
        self.open(key.queue)?;
        let open = self.open_queue.as_ref().filter(|_| key.lane.is_persistent());
        let (_, queue) = open.ok_or_else(|| ToolError::new(NO_QUEUE))?;
        let put = wait_for(|waker| {
            self.qmgr.put_again((queue, key.lane), header, &mut body, backout_count, waker)
        });
        block_on(&self.dispatcher.0, put).map_err(|reason| {
            self.refusal(&format!("a message of {} bytes cannot be put", header.body_bytes), reason)
        })?;
        self.loaded.messages += 1;
        Ok(())
    }

    /// Leaves the volume as a clean stop would.
    pub fn finish(mut self) -> Result<Loaded, ToolError> {
        self.define_all()?;
        block_on(&self.dispatcher.0, async {
            let checkpointed = self.qmgr.checkpoint().await;
            checkpointed.map_err(|reason| self.refusal("it cannot be checkpointed", reason))?;
            self.qmgr.alter_ctka(&self.last_settings).await.map_err(ToolError::new)?;
            Ok(self.loaded)
        })
    }

    fn refusal(&self, what: &str, reason: Reason) -> ToolError {
        let advice = match reason {
            Reason::StorageMediumFull => ". Free some space, or give a larger VOLUME with --set",
            Reason::MessageTooBigForQmgr => ". Give a larger MQM and LOG with --set",
            _ => "",
        };
        ToolError(match self.qmgr.store().volume.fault() {
            Some(fault) => format!("on the new volume, {fault}"),
            None => format!("on the new volume, {what}: {reason}{advice}"),
        })
    }
}
