//! Keeps the rules as persistent messages on a private queue, so that they are logged, backed up
//! and salvaged as any others are.
//!
//! - Each message is the changes of one command, and has the next generation number.
//! - A base holds all the rules, and makes the messages before it needless.
//! - Before a change is confirmed, the queue manager's definition is given its generation. So no
//!   message can be lost unnoticed: not the last, and not all of them.

use alloc::vec::Vec;

use highbar_queues::{AttributeId, Definition, Handle, Kind, Lease, Qmgr, Reason, Value};
use highbar_runtime::ecb::wait_for;
use serde::{Deserialize, Serialize};

use super::rules::{Change, Rules};
use crate::message::reading::{self, Start};

const QUEUE: &str = "SYSTEM.PRIVATE.SECURITY";
const GENERATION: AttributeId = AttributeId(70);
/// A base is due after this many messages, or after as many as there are records if that is more.
const MESSAGES_PER_BASE_LEAST: usize = 64;

#[derive(Serialize, Deserialize)]
struct Entry {
    generation: i64,
    is_base: bool,
    changes: Vec<Change>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Journal {
    generation: i64,
    messages: usize,
}

impl Journal {
    /// There are no rules if any part of them is missing.
    pub async fn read(qmgr: &Qmgr) -> Result<(Self, Option<Rules>), Reason> {
        let confirmed = own_definition(qmgr).number(GENERATION).unwrap_or(0);
        let (mut journal, mut rules) = (Self::default(), Some(Rules::default()));
        let queue = qmgr.open_private(QUEUE);
        while let Ok(queue) = &queue
            && let Some(lease) = reading::next(qmgr, queue).await?
        {
            let Some(entry) = entry_of(qmgr, &lease).await? else {
                rules = None;
                continue;
            };
            if entry.is_base {
                (rules, journal.messages) = (Some(Rules::default()), 0);
            } else if entry.generation != journal.generation.saturating_add(1) {
                rules = None;
            }
            journal = Self { generation: entry.generation, messages: journal.messages + 1 };
            if let Some(rules) = &mut rules {
                entry.changes.into_iter().for_each(|change| rules.apply(change));
            }
        }
        let rules = rules.filter(|_| journal.generation >= confirmed);
        Ok((Self { generation: journal.generation.max(confirmed), ..journal }, rules))
    }

    pub fn is_latest(&self, qmgr: &Qmgr) -> bool {
        own_definition(qmgr).number(GENERATION).unwrap_or(0) == self.generation
    }

    pub fn wants_base(&self, rules: &Rules) -> bool {
        self.messages > rules.record_count().max(MESSAGES_PER_BASE_LEAST)
    }

    /// The caller holds the administrators' turn. After `Err` nothing has changed, unless the
    /// volume has failed.
    pub async fn append(
        &mut self,
        qmgr: &Qmgr,
        changes: Vec<Change>,
        is_base: bool,
    ) -> Result<(), Reason> {
        if qmgr.open_private(QUEUE).is_err() {
            qmgr.define(Definition::new(Kind::LocalQueue, QUEUE)).await?;
        }
        let (queue, generation) = (qmgr.open_private(QUEUE)?, self.generation.saturating_add(1));
        let body = serde_json::to_vec(&Entry { generation, is_base, changes });
        let body = body.expect("there are no maps to have odd keys");
        wait_for(|waker| qmgr.put_private(&queue, &body, waker)).await?;
        // This is logged after the put, and waits for both.
        qmgr.define(own_definition(qmgr).with(GENERATION, Value::Number(generation))).await?;
        *self = Self { generation, messages: if is_base { 1 } else { self.messages + 1 } };
        if is_base {
            // What is left now will go with the next base.
            let _ = remove_all_but_last(qmgr, &queue).await;
        }
        Ok(())
    }
}

fn own_definition(qmgr: &Qmgr) -> Definition {
    qmgr.definition(Kind::QueueManager, "").expect("it is made at IPL and never deleted")
}

/// `None` if the message is damaged, or is not understood.
async fn entry_of(qmgr: &Qmgr, lease: &Lease) -> Result<Option<Entry>, Reason> {
    let mut body = Start::default();
    match wait_for(|waker| body.poll_read_to(usize::MAX, qmgr, lease, waker)).await {
        Err(Reason::ObjectDamaged | Reason::MessageGone) => Ok(None),
        read => read.map(|()| serde_json::from_slice(&body.0).ok()),
    }
}

async fn remove_all_but_last(qmgr: &Qmgr, queue: &Handle) -> Result<(), Reason> {
    let mut previous = None;
    while let Some(lease) = reading::next(qmgr, queue).await? {
        if let Some(mut needless) = previous.replace(lease)
            && wait_for(|waker| qmgr.lock(&mut needless, waker)).await
        {
            qmgr.remove(needless);
        }
    }
    Ok(())
}
