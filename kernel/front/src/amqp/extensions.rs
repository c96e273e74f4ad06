//! What clients need and AMQP has no field for. It travels as link and flow properties, and in
//! filters.

use highbar_amqp::extension::{find as property, is_set};
use highbar_amqp::{Attach, Flow, Map, SELECTOR_FILTER, Value, condition, extension};
use highbar_broker::session::{Getter, Quoted, Refusal, Search, Shares};
use highbar_queues::OpenOptions;

const DESCRIPTORS: [Value<'_>; 2] =
    [Value::Ulong(SELECTOR_FILTER), Value::Symbol("apache.org:selector-filter:string")];

/// How a receiver that takes messages opens its queue.
pub fn input_options(attach: &Attach<'_>) -> OpenOptions {
    match property(attach.properties, extension::EXCLUSIVE) {
        Some(Value::Boolean(true)) => OpenOptions::INPUT | OpenOptions::EXCLUSIVE,
        Some(Value::Boolean(false)) => OpenOptions::INPUT | OpenOptions::SHARED,
        _ => OpenOptions::INPUT,
    }
}

/// A receiver's queue and its priority. As in Artemis, the link's property overrules the address,
/// which is all that JMS can set.
pub fn split_priority<'a>(
    address: &'a str,
    attach: &Attach<'_>,
) -> Result<(&'a str, i32), Refusal> {
    let (name, written) = address.split_once("?consumer-priority=").unwrap_or((address, "0"));
    let priority =
        written.parse().ok().and_then(|written| match property(attach.properties, "priority") {
            None | Some(Value::Null) => Some(written),
            Some(given) => given.integer()?.try_into().ok(),
        });
    let cause = "a consumer's priority must be a signed whole number of 32 bits";
    Ok((name, priority.ok_or_else(|| Refusal::new(condition::INVALID_FIELD, cause))?))
}

pub fn dynamic_name<'a>(attach: &Attach<'a>) -> Option<&'a str> {
    match property(attach.properties, extension::DYNAMIC_NAME)? {
        Value::String(pattern) => Some(pattern),
        _ => None,
    }
}

/// Lets one link serve gets that each look for something else, as those of an MQI handle do.
pub fn search_anew(flow: &Flow<'_>, getter: &mut Getter, shares: &Shares) -> Result<(), Refusal> {
    if let Some(filters) = property(flow.properties, extension::FILTER) {
        let Value::Map(filters) = filters else {
            let cause = format_args!("{} must be a filter set", extension::FILTER);
            return Err(Refusal::new(condition::INVALID_FIELD, cause));
        };
        getter.search_for(search_of(Some(filters), shares)?);
    }
    if is_set(flow.properties, extension::REWIND) {
        getter.queue.rewind();
    }
    if flow.properties.is_some() {
        getter.queue.set_repeating(is_set(flow.properties, extension::REPEAT));
    }
    Ok(())
}

/// `None` if the filters ask for nothing.
pub fn search_of(filters: Option<Map<'_>>, shares: &Shares) -> Result<Option<Search>, Refusal> {
    Search::of(selector_in(filters.unwrap_or_default())?.unwrap_or_default(), shares)
}

fn selector_in(filters: Map<'_>) -> Result<Option<&str>, Refusal> {
    let malformed = |fault| Refusal::new(condition::DECODE_ERROR, fault).and("in source.filter");
    let mut found = None;
    for filter in filters {
        let (key, filter) = filter.map_err(malformed)?;
        let text = match filter {
            Value::Null => continue,
            Value::Described(filter)
                if DESCRIPTORS.contains(&filter.descriptor().map_err(malformed)?) =>
            {
                filter.value().map_err(malformed)?
            }
            _ => Value::Null,
        };
        let Value::String(text) = text else {
            let name = if let Value::Symbol(key) | Value::String(key) = key { key } else { "" };
            return Err(Refusal::not_offered("filters other than selectors").and(Quoted(name)));
        };
        if found.replace(text).is_some() {
            return Err(Refusal::not_offered("two selectors on one link").and("join them by AND"));
        }
    }
    Ok(found)
}
