//! `/api/browse`: a page of a queue's messages, which stay where they are.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::message::Preview;
use highbar_broker::message::reading::Start;
use highbar_broker::registry::OpenQueue;
use highbar_broker::session::LocalSession;
use highbar_queues::{Lease, OpenOptions, Reason};
use highbar_runtime::ecb::{Duration, Ecbs, WallTime, defer};
use serde::{Deserialize, Serialize};

use super::limits::{BROWSE_TIME, MESSAGES_PER_PAGE, PREVIEW_BYTES_MAX, SKIPPED_MESSAGES_MAX};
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

pub async fn page(
    ecbs: &Ecbs,
    session: &LocalSession,
    asked: Parameters,
) -> Result<String, Refusal> {
    if asked.skip > SKIPPED_MESSAGES_MAX {
        let cause = format_args!("at most {SKIPPED_MESSAGES_MAX} messages can be skipped");
        return Err(Refusal::new(Status::BAD_REQUEST, cause));
    }
    let opened = session.open(&asked.queue, OpenOptions::BROWSE);
    let queue = opened.map_err(|denial| Refusal::new(Status::FORBIDDEN, denial))??;
    let page = ecbs.within(BROWSE_TIME, read_page(session, &queue, asked.skip)).await;
    let late = || Refusal::new(Status::UNAVAILABLE, "the messages could not be read in time");
    Ok(to_json(&page.ok_or_else(late)??))
}

async fn read_page(session: &LocalSession, queue: &OpenQueue, skip: usize) -> Result<Page, Reason> {
    let mut page = Page::default();
    for index in 0.. {
        let Some(lease) = session.get(queue, Duration::ZERO).await? else { break };
        if index == skip + MESSAGES_PER_PAGE {
            page.next = Some(index).filter(|index| *index <= SKIPPED_MESSAGES_MAX);
            break;
        }
        if index >= skip {
            match describe(session, &lease).await {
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

async fn describe(session: &LocalSession, lease: &Lease) -> Result<Message, Reason> {
    let mut start = Start::default();
    session.read(lease, PREVIEW_BYTES_MAX, &mut start).await?;
    Ok(Message {
        bytes: lease.length(),
        persistent: lease.persistent(),
        priority: lease.priority(),
        backouts: lease.backout_count(),
        put_ms: lease.put_time().millis(),
        expiry_ms: lease.expiry().map(WallTime::millis),
        preview: Preview::of(&start.0, start.0.len() == lease.length() as usize),
    })
}
