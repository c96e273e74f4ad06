//! Queues, with their policies.

use std::collections::BTreeSet;

use anyhow::Result;

use super::rules::DEFAULTS;
use crate::import::grants::ANY_QUEUE;
use crate::import::names::dead_letter_affix;
use crate::import::node::Node;
use crate::import::plan::{Attributes, Pause, Plan};
use crate::import::wildcard::{NO_QUEUE_MATCHES, Pattern, Syntax};

const SYNTAX: Syntax = Syntax { delimiter: '.', one_word: '*', any_words: '>' };
const POLICIES: &str = "destinationPolicy/policyMap/policyEntries/policyEntry";
const DEFAULT_POLICY: &str = "destinationPolicy/policyMap/defaultEntry/policyEntry";
const COMPOSITE_QUEUES: &str =
    "destinationInterceptors/virtualDestinationInterceptor/virtualDestinations/compositeQueue/name";
const REDELIVERY_MAP: &str = "plugins/redeliveryPlugin/redeliveryPolicyMap/redeliveryPolicyMap";
const SHARED_DEAD_LETTERS: &str = "ActiveMQ.DLQ";
const DEAD_LETTER_PREFIX: &str = "ActiveMQ.DLQ.Queue.";
/// ActiveMQ's clients give a message up after six redeliveries.
const DELIVERIES_DEFAULT: u64 = 7;

pub type Entries<'a> = Vec<(Pattern, &'a Node)>;

/// Returns the names that the queues have there.
pub fn translate<'a>(
    broker: &'a Node,
    more: &'a [String],
    plan: &mut Plan,
) -> Result<BTreeSet<&'a str>> {
    let (nodes, mut queues) = (broker.all_at("destinations/queue"), BTreeSet::new());
    for node in &nodes {
        queues.extend(listed(node.required("physicalName")?));
    }
    queues.extend(more.iter().map(String::as_str));
    plan.names.reserve(queues.iter().copied());

    let mut policies = entries(broker, POLICIES, &queues)?;
    policies.sort_by_key(|(pattern, _)| pattern.vagueness());
    policies.extend(broker.at(DEFAULT_POLICY).map(|node| (SYNTAX.pattern(">"), node)));
    let general = policies.iter().find(|(pattern, _)| pattern.matches_all());
    plan.defaults = attributes(broker, general.map(|it| it.1), None, plan)?;
    plan.notes.defaults(DEFAULTS, |name| {
        let elements = ["plugins", "systemUsage"].into_iter().filter_map(|it| broker.at(it));
        broker.at(name).is_some() || elements.chain(general.map(|it| it.1)).any(|it| it.holds(name))
    });
    plan.dead_letter_queue = Some(plan.defaults.backout_queue.clone());
    for queue in &queues {
        // Unlike Artemis, it takes the most specific entry alone.
        let policy = policies.iter().find(|(pattern, _)| pattern.matches(queue));
        let attributes = attributes(broker, policy.map(|it| it.1), Some(queue), plan)?;
        plan.define(queue, attributes);
    }
    make_on_demand(broker, &policies, &queues, plan)?;
    for (_, policy) in &policies {
        policy.not_needed("More specific entries decide for all of its queues");
    }
    for node in nodes {
        let names = listed(node.required("physicalName")?).map(|name| plan.names.of(name));
        node.mapped(Vec::from_iter(names.map(|name| format!("QLOCAL('{name}')"))).join(", "));
    }
    Ok(queues)
}

/// ActiveMQ makes any queue that a client names.
fn make_on_demand(
    broker: &Node,
    policies: &Entries<'_>,
    queues: &BTreeSet<&str>,
    plan: &mut Plan,
) -> Result<()> {
    // Their producers must be refused, and not fill a new queue that nobody reads.
    for name in broker.all_at(COMPOSITE_QUEUES) {
        SYNTAX.pattern(name.text()?).generic_name().inspect(|it| plan.make_on_demand(it, None));
    }
    for (pattern, policy) in policies {
        if let Some(name) = pattern.generic_name().filter(|name| !queues.contains(name)) {
            let queue = (!pattern.has_wildcards()).then_some(name);
            let attributes = attributes(broker, Some(policy), queue, plan)?;
            plan.make_on_demand(name, Some(attributes));
        }
    }
    plan.make_on_demand(ANY_QUEUE, Some(plan.defaults.clone()));
    Ok(())
}

/// A destination may be several, and may be followed by options for its clients.
fn listed(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split('?').next().unwrap_or(text).split(',');
    names.map(str::trim).filter(|name| !name.is_empty())
}

/// Those at `path` that apply to a queue, now or when it is made. The rest are judged.
pub fn entries<'a>(broker: &'a Node, path: &str, queues: &BTreeSet<&str>) -> Result<Entries<'a>> {
    let mut entries = Vec::new();
    for node in broker.all_at(path) {
        if node.at("queue").is_none() {
            node.unsupported("It is not for a queue, and there are no topics");
            continue;
        }
        let before = entries.len();
        let patterns = listed(node.required("queue")?).map(|text| SYNTAX.pattern(text));
        let applies = |it: &Pattern| {
            it.generic_name().is_some() || queues.iter().any(|name| it.matches(name))
        };
        entries.extend(patterns.filter(applies).map(|pattern| (pattern, node)));
        if entries.len() == before {
            node.unsupported(NO_QUEUE_MATCHES);
        }
    }
    Ok(entries)
}

fn attributes(
    broker: &Node,
    policy: Option<&Node>,
    queue: Option<&str>,
    plan: &mut Plan,
) -> Result<Attributes> {
    let at = |path: &str| policy.and_then(|policy| policy.at(path));
    let mut attributes = Attributes { is_fifo: true, ..Attributes::default() };
    policy.inspect(|policy| policy.mapped("The attributes of its queues"));
    if let Some(node) = at("memoryLimit") {
        match node.bytes()? {
            Some(0) => node.usual(),
            _ => attributes.limit_memory(node)?,
        }
    }
    if let Some(node) = at("prioritizedMessages") {
        attributes.is_fifo = !node.flag()?;
        node.mapped(if attributes.is_fifo { "MSGDLVSQ(FIFO)" } else { "MSGDLVSQ(PRIORITY)" });
    }
    if let Some(node) = at("allConsumersExclusiveByDefault") {
        attributes.choose_active_consumers(node)?;
    }
    // Any other cursor leaves on disk what does not fit, so its producers are never held.
    let (cursor, control) = (at("pendingQueuePolicy/vmQueueCursor"), at("producerFlowControl"));
    let blocks = cursor.is_some() && control.map_or(Ok(true), Node::flag)?;
    for node in cursor.into_iter().chain(control) {
        let policy = *attributes.full_policy.insert(if blocks { "BLOCK" } else { "PAGE" });
        node.mapped(format!("FULLPOL({policy})"));
    }
    attributes.backout_threshold = DELIVERIES_DEFAULT;
    redeliver(broker, queue, &mut attributes)?;
    attributes.backout_queue = dead_letter_queue(at("deadLetterStrategy"), queue, plan)?;
    let switch = at("deadLetterStrategy/individualDeadLetterStrategy/processExpired")
        .or_else(|| at("deadLetterStrategy/sharedDeadLetterStrategy/processExpired"));
    if switch.map_or(Ok(true), Node::flag)? {
        switch.inspect(|node| node.mapped("EXPIRYQ, which names the queue for its dead letters"));
        attributes.expiry_queue = attributes.backout_queue.clone();
    } else {
        switch.inspect(|node| node.usual());
    }
    Ok(attributes)
}

/// The broker's own redelivery policy for a queue, or for those that are not in the file.
fn redeliver(broker: &Node, queue: Option<&str>, attributes: &mut Attributes) -> Result<()> {
    let mut matching = Vec::new();
    for node in broker.all_at(&format!("{REDELIVERY_MAP}/redeliveryPolicyEntries/redeliveryPolicy"))
    {
        let Some(name) = node.at("queue") else { continue };
        let pattern = SYNTAX.pattern(name.text()?);
        if queue.map_or(pattern.matches_all(), |queue| pattern.matches(queue)) {
            matching.push((pattern.vagueness(), node));
        }
    }
    let general = || broker.at(&format!("{REDELIVERY_MAP}/defaultEntry/redeliveryPolicy"));
    let specific = matching.into_iter().min_by(|one, other| one.0.cmp(&other.0));
    let Some(policy) = specific.map(|it| it.1).or_else(general) else { return Ok(()) };
    let nodes @ [first, _, grows, growth, longest] = [
        "initialRedeliveryDelay",
        "redeliveryDelay",
        "useExponentialBackOff",
        "backOffMultiplier",
        "maximumRedeliveryDelay",
    ]
    .map(|name| policy.at(name));
    let number = |node: Option<&Node>| node.map_or(Ok(None), Node::number);
    let first_ms = number(first)?.filter(|ms| *ms > 0).or(number(nodes[1])?).unwrap_or(1000);
    let growth = match grows.map_or(Ok(false), Node::flag)? {
        true => growth.map_or(Ok(5.0), Node::factor)?,
        false => 1.0,
    };
    let pause = Pause::new(first_ms, growth, number(longest)?.unwrap_or(u64::MAX));
    nodes.into_iter().flatten().chain([policy]).for_each(|node| node.mapped(pause.keywords()));
    attributes.pause = Some(pause);
    if let Some(node) = policy.at("maximumRedeliveries") {
        attributes.backout_threshold = node.number()?.map_or(0, |count| count + 1);
        node.mapped(format!("BOTHRESH({})", attributes.backout_threshold));
    }
    Ok(())
}

fn dead_letter_queue(
    strategy: Option<&Node>,
    queue: Option<&str>,
    plan: &mut Plan,
) -> Result<String> {
    let at = |path: &str| strategy.and_then(|strategy| strategy.at(path));
    let mut source = SHARED_DEAD_LETTERS.to_owned();
    if let Some(individual) = at("individualDeadLetterStrategy") {
        let prefix = dead_letter_affix(individual.at("queuePrefix"), DEAD_LETTER_PREFIX)?;
        let suffix = dead_letter_affix(individual.at("queueSuffix"), "")?;
        individual.mapped(format!(
            "A BOQNAME of its own for each queue in the file; others share {SHARED_DEAD_LETTERS}"
        ));
        let is_dead = |queue: &str| queue.starts_with(prefix) && queue.ends_with(suffix);
        source = queue
            .map_or(source, |it| if is_dead(it) { it.into() } else { [prefix, suffix].join(it) });
    } else if let Some(shared) = at("sharedDeadLetterStrategy") {
        if let Some(node) = shared.at("deadLetterQueue/queue") {
            source = node.required("physicalName")?.into();
            node.mapped(format!("QLOCAL('{}')", plan.names.of(&source)));
        }
        shared.mapped(format!("BOQNAME('{}')", plan.names.of(&source)));
    }
    Ok(plan.ensure_queue(&source))
}
