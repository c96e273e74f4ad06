//! Answers DISPLAY: chooses the objects, then the keywords of each.

use alloc::string::ToString;

use highbar_queues::Kind;
use highbar_runtime::ecb::defer;

use super::authority::Gate;
use super::diagnostics::AgeFinder;
use super::fields::{self, Source};
use super::lexer::quote;
use super::query::Query;
use super::reply::{Message, Object, Reply, View, id};
use super::{OBJECTS_PER_REPLY_MAX, attributes, objects};

/// A page may pass over any number of them.
const OBJECTS_PER_TURN: usize = 256;

pub async fn display(gate @ Gate(system, _): Gate<'_>, query: &Query) -> Reply {
    if let Some(cause) = super::replication::absence(system, query.view) {
        return Reply::done(id::NO_MATCH, format_args!("{cause}."));
    }
    let mut reply = Reply { view: Some(query.view), ..Reply::default() };
    reply.messages.extend(objects::warning(&query.without_effect));
    let status = system.qmgr.status();
    let kinds = if query.kinds.is_empty() { &[Kind::QueueManager] } else { query.kinds.as_slice() };
    let next = |after: Option<&str>| {
        let found = system.qmgr.next_name(kinds, &query.pattern.stem, after);
        found.filter(|(name, _)| query.pattern.matches(name))
    };
    let first = next(query.after.as_deref());
    if first.is_none() && query.after.is_none() {
        return objects::not_found(&query.pattern.to_string());
    }
    let mut names = core::iter::successors(first, |(name, _)| next(Some(name))).enumerate();
    // Only when it is wanted, as it may cost a read.
    let wants_age = query.view == View::QueueStatus && (query.all || query.names("MSGAGE"));
    let ages = AgeFinder::new(system);
    while let Some((index, (ref name, kind))) = names.next() {
        if (index + 1).is_multiple_of(OBJECTS_PER_TURN) {
            defer().await;
        }
        // Before WHERE and paging, which would tell of what is left out.
        if !gate.may_list(query, kind, name) {
            continue;
        }
        let oldest_age_s = if wants_age { ages.oldest_age_s(name).await } else { None };
        let Some(definition) = system.qmgr.definition(kind, name) else { continue };
        let source = Source::new(system, &status, &definition, oldest_age_s);
        reply.objects.extend(select(query, &source));
        if reply.objects.len() == OBJECTS_PER_REPLY_MAX && names.next().is_some() {
            reply.next = Some(format!("{} AFTER({})", query.stem, quote(name)));
            break;
        }
    }
    if reply.objects.is_empty() && query.after.is_none() {
        let text = match query.filter {
            Some(_) => "Nothing meets the WHERE condition.",
            None => "Nothing matches.",
        };
        reply.messages.push(Message::new(id::NO_MATCH, text));
    }
    reply
}

/// What is shown of one object, if it passes the filter.
fn select(query: &Query, source: &Source<'_>) -> Option<Object> {
    let mut object = Object::default();
    for field in fields::of_view(query.view) {
        if query.all || field.identifies || query.names(field.keyword) {
            object.0.extend(field.read(source).map(|datum| (field.keyword.into(), datum)));
        }
    }
    if fields::shows_attributes(query.view) {
        let definition = source.definition;
        for attribute in attributes::of_kind(definition.kind) {
            if query.names(attribute.name) || (query.all && attribute.matters_in(definition)) {
                let datum = attribute.shape.show(attribute.value_in(definition));
                object.0.push((attribute.name.into(), datum));
            }
        }
        let identifying = fields::of_view(query.view).filter(|field| field.identifies).count();
        if let Some(rest) = object.0.get_mut(identifying..) {
            rest.sort_by(|(one, _), (other, _)| one.cmp(other));
        }
    }
    query.filter.as_ref().is_none_or(|filter| filter.passes(&object)).then_some(object)
}
