//! The status of every queue at once, for those that would otherwise page through it each second.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::{Authority, Caller, ObjectType};
use highbar_broker::system::System;
use highbar_queues::Kind;
use highbar_runtime::ecb::defer;

use super::attributes;
use super::diagnostics::AgeFinder;
use super::fields::{self, Source};
use super::reply::{Datum, View};

const QUEUES_PER_TURN: usize = 64;
/// For all swept queues' ages together. One that is missed is read meanwhile, for the next survey.
const AGES_PATIENCE_NS: u64 = 250_000_000;

/// A row for each local queue that the caller may display, in order of name. A keyword is one of
/// DISPLAY QSTATUS or a queue's attribute. The caller must have DSP on the queue manager.
pub async fn queues(system: &System, caller: &Caller, keywords: &[&str]) -> Vec<Vec<Datum>> {
    let System { qmgr, security, .. } = system;
    let find = |keyword: &&str| {
        let field = fields::of_view(View::QueueStatus).find(|field| field.keyword == *keyword);
        field.ok_or_else(|| attributes::find(Kind::LocalQueue, keyword).expect("a known keyword"))
    };
    let columns: Vec<_> = keywords.iter().map(find).collect();
    let (status, ages) = (qmgr.status(), AgeFinder::with_patience(system, AGES_PATIENCE_NS));
    let (mut names, mut rows) = (qmgr.names(Kind::LocalQueue), Vec::new());
    names.sort_unstable();
    for (index, name) in names.iter().enumerate() {
        if (index + 1).is_multiple_of(QUEUES_PER_TURN) {
            defer().await;
        }
        if !security.authority(caller, ObjectType::Queue, name).contains(Authority::DSP) {
            continue;
        }
        let oldest_age_s = ages.oldest_age_s(name).await;
        let Some(definition) = &qmgr.definition(Kind::LocalQueue, name) else { continue };
        let queue = qmgr.queue_status(name);
        let source = Source {
            system,
            status: &status,
            definition,
            queue: queue.as_ref(),
            oldest_age_s,
            census: Default::default(),
        };
        let row = columns.iter().map(|column| match column {
            Ok(field) => field.read(&source).unwrap_or(Datum::Text(String::new())),
            Err(attribute) => attribute.shape.show(attribute.value_in(definition)),
        });
        rows.push(row.collect());
    }
    rows
}
