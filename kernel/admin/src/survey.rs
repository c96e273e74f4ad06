//! Status for programs that ask each second, with no command to parse and no pages.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::{Authority, Caller, ObjectType};
use highbar_broker::system::System;
use highbar_queues::Kind;
use highbar_runtime::ecb::{Duration, defer};

use super::attributes;
use super::command::Command;
use super::diagnostics::AgeFinder;
use super::fields::{self, Source};
use super::query::Query;
use super::reply::{Datum, Object, Reply, View};

const QUEUES_PER_TURN: usize = 64;
/// For all swept queues' ages together. One that is missed is read meanwhile, for the next survey.
const AGES_PATIENCE: Duration = Duration::from_millis(250);

/// The one object of a view of the whole system, if there is any. No keywords means all.
pub async fn whole(
    system: &System,
    caller: &Caller,
    view: View,
    keywords: &[&str],
) -> Result<Option<Object>, Reply> {
    let (all, keywords) = (keywords.is_empty(), keywords.iter().map(|it| (*it).into()).collect());
    let query = Query { all, keywords, ..Query::everything(view) };
    let mut reply = super::run(system, caller, Command::Display(query)).await;
    if reply.is_ok() { Ok(reply.objects.pop()) } else { Err(reply) }
}

/// Gives `take` a row for each local queue that the caller may display, in order of name. A keyword is one of
/// DISPLAY QSTATUS or a queue's attribute. The caller must have DSP on the queue manager.
pub async fn queues(
    system: &System,
    caller: &Caller,
    keywords: &[&str],
    mut take: impl FnMut(&[Datum]),
) {
    let System { qmgr, security, .. } = system;
    let find = |keyword: &&str| {
        let field = fields::of_view(View::QueueStatus).find(|field| field.keyword == *keyword);
        field.ok_or_else(|| attributes::find(Kind::LocalQueue, keyword).expect("a known keyword"))
    };
    let columns: Vec<_> = keywords.iter().map(find).collect();
    let (status, ages) = (qmgr.status(), AgeFinder::with_patience(system, AGES_PATIENCE));
    for (index, ref name) in qmgr.names_after(Kind::LocalQueue, None).enumerate() {
        if (index + 1).is_multiple_of(QUEUES_PER_TURN) {
            defer().await;
        }
        if !security.authority(caller, ObjectType::Queue, name).contains(Authority::DSP) {
            continue;
        }
        let oldest_age_s = ages.oldest_age_s(name).await;
        let Some(definition) = &qmgr.definition(Kind::LocalQueue, name) else { continue };
        let source = Source::new(system, &status, definition, oldest_age_s);
        let row = columns.iter().map(|column| match column {
            Ok(field) => field.read(&source).unwrap_or(Datum::Text(String::new())),
            Err(attribute) => attribute.shape.show(attribute.value_in(definition)),
        });
        take(&Vec::from_iter(row));
    }
}
