//! `/api/browse`: a page of a queue's messages, which stay where they are.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::message::Preview;
use highbar_broker::message::reading::{self, Start};
use highbar_broker::session::Session;
use highbar_broker::system::System;
use highbar_queues::{Handle, Lease, Qmgr, Reason};
use highbar_runtime::ecb::{defer, wait_for};
use serde::{Deserialize, Serialize};

use super::limits::{BROWSE_NS, MESSAGES_PER_PAGE, PREVIEW_BYTES_MAX, SKIPPED_MESSAGES_MAX};
use super::response::{Refusal, Status, to_json};

const SKIPS_PER_TURN: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    queue: String,
    #[serde(default)]
    skip: usize,
}

#[derive(Default, Serialize)]
struct Page {
    messages: Vec<Message>,
    /// What to skip for the next page, if there is one.
    next: Option<usize>,
}

#[derive(Serialize)]
struct Message {
    bytes: u32,
    persistent: bool,
    priority: u8,
    backouts: u32,
    put_ms: u64,
    expiry_ms: Option<u64>,
    #[serde(flatten)]
    preview: Preview,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        let is_unknown = reason == Reason::UnknownObjectName;
        Self::new(if is_unknown { Status::NOT_FOUND } else { Status::CONFLICT }, reason)
    }
}

pub async fn page(session: &Session, asked: Parameters) -> Result<String, Refusal> {
    let System { ecbs, qmgr, .. } = &session.system;
    if asked.skip > SKIPPED_MESSAGES_MAX {
        let cause = format_args!("at most {SKIPPED_MESSAGES_MAX} messages can be skipped");
        return Err(Refusal::new(Status::BAD_REQUEST, cause));
    }
    let opened = session.open_to_browse(&asked.queue);
    let handle = opened.map_err(|denial| Refusal::new(Status::FORBIDDEN, denial))??;
    let page = ecbs.within(BROWSE_NS, read_page(qmgr, &handle, asked.skip)).await;
    let late = || Refusal::new(Status::UNAVAILABLE, "the messages could not be read in time");
    Ok(to_json(&page.ok_or_else(late)??))
}

async fn read_page(qmgr: &Qmgr, handle: &Handle, skip: usize) -> Result<Page, Reason> {
    let mut page = Page::default();
    for index in 0.. {
        let Some(lease) = reading::next(qmgr, handle).await? else { break };
        if index == skip + MESSAGES_PER_PAGE {
            page.next = Some(index).filter(|index| *index <= SKIPPED_MESSAGES_MAX);
            break;
        }
        if index >= skip {
            match describe(qmgr, &lease).await {
                Err(Reason::MessageGone | Reason::ObjectDamaged) => {}
                described => page.messages.push(described?),
            }
        }
        if index >= skip || index.is_multiple_of(SKIPS_PER_TURN) {
            defer().await;
        }
    }
    Ok(page)
}

async fn describe(qmgr: &Qmgr, lease: &Lease) -> Result<Message, Reason> {
    let mut start = Start::default();
    wait_for(|waker| start.poll_read_to(PREVIEW_BYTES_MAX, qmgr, lease, waker)).await?;
    Ok(Message {
        bytes: lease.length(),
        persistent: lease.persistent(),
        priority: lease.priority(),
        backouts: lease.backout_count(),
        put_ms: lease.put_time_ms(),
        expiry_ms: lease.expiry_ms(),
        preview: Preview::of(&start.0, start.0.len() == lease.length() as usize),
    })
}
