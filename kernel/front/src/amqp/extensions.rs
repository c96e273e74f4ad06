//! What the MQI needs and AMQP has no field for. It travels as link and flow properties.

use alloc::boxed::Box;

use highbar_amqp::extension::find as property;
use highbar_amqp::{Attach, Flow, Map, Value, condition, extension};
use highbar_queues::{Handle, OpenOptions};

use super::quota::Shares;
use super::refusal::Refusal;
use super::selector::Selector;

pub fn is_set(properties: Option<Map<'_>>, key: &str) -> bool {
    property(properties, key) == Some(Value::Boolean(true))
}

/// How a receiver that takes messages opens its queue.
pub fn input_options(attach: &Attach<'_>) -> OpenOptions {
    match property(attach.properties, extension::EXCLUSIVE) {
        Some(Value::Boolean(true)) => OpenOptions::INPUT | OpenOptions::EXCLUSIVE,
        Some(Value::Boolean(false)) => OpenOptions::INPUT | OpenOptions::SHARED,
        _ => OpenOptions::INPUT,
    }
}

pub fn dynamic_name<'a>(attach: &Attach<'a>) -> Option<&'a str> {
    match property(attach.properties, extension::DYNAMIC_NAME)? {
        Value::String(pattern) => Some(pattern),
        _ => None,
    }
}

pub fn checks_outcomes(attach: &Attach<'_>) -> bool {
    is_set(attach.properties, extension::CHECKS_OUTCOMES)
}

/// Lets one link serve gets that each look for something else, as those of an MQI handle do.
pub fn search_anew(
    flow: &Flow<'_>,
    queue: &mut Handle,
    selector: &mut Option<Box<Selector>>,
    shares: &Shares,
) -> Result<(), Refusal> {
    if let Some(filters) = property(flow.properties, extension::FILTER) {
        let Value::Map(filters) = filters else {
            let cause = format_args!("{} must be a filter set", extension::FILTER);
            return Err(Refusal::new(condition::INVALID_FIELD, cause));
        };
        *selector = Selector::of(Some(filters), shares)?.map(Into::into);
        queue.reselect(selector.as_ref().map(|selector| selector.selection()));
    }
    if is_set(flow.properties, extension::REWIND) {
        queue.rewind();
    }
    if flow.properties.is_some() {
        queue.set_repeating(is_set(flow.properties, extension::REPEAT));
    }
    Ok(())
}
