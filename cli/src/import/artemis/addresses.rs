//! Addresses and their queues, as local queues, aliases and models.

use std::collections::{BTreeMap, BTreeSet};

use highbar_kernel::layout::definition::is_name;

use super::matches::Matches;
use super::policies::{self, Policy};
use super::rules::DEFAULTS;
use super::security::{self, Binding};
use crate::import::node::Node;
use crate::import::plan::{Attributes, Plan};

const NO_TOPICS: &str = "There are no topics: each producer must put to the queues themselves";
const NO_ROUTING: &str =
    "Messages are not copied, filtered or shared out: producers must name the queues themselves";

struct Queue<'a> {
    name: &'a str,
    node: Option<&'a Node>,
}

#[derive(Default)]
struct Address<'a> {
    node: Option<&'a Node>,
    queues: Vec<Queue<'a>>,
    /// It has a second name for its only queue.
    has_alias: bool,
}

type Addresses<'a> = BTreeMap<&'a str, Address<'a>>;

pub fn translate(root: &Node, core: &Node, more: &[String], plan: &mut Plan) -> anyhow::Result<()> {
    let mut addresses = gather(root, core, more)?;
    let queues = addresses.values().flat_map(|address| &address.queues);
    let queue_names: BTreeSet<_> = queues.map(|queue| queue.name).collect();
    let names: Vec<_> = addresses.keys().copied().collect();
    plan.names.reserve(queue_names.iter().chain(&names).copied());
    for (name, address) in &mut addresses {
        route(name, address, &queue_names, plan);
    }

    let settings = Matches::read(core, "address-settings/address-setting", &names, plan)?;
    let general = Policy(settings.covering(&settings.any_address()));
    plan.notes.defaults(DEFAULTS, |name| core.at(name).or(general.at(name)).is_some());
    plan.defaults = general.attributes(None, plan)?;
    plan.dead_letter_queue = Some(plan.defaults.backout_queue.clone()).filter(|it| !it.is_empty());
    for (name, address) in &addresses {
        let policy = Policy(settings.of(name));
        for queue in &address.queues {
            let mut attributes = policy.attributes(Some(name), plan)?;
            add_own_attributes(queue.node, &policy, &mut attributes)?;
            let defined = plan.define(queue.name, attributes);
            queue.node.inspect(|node| node.mapped(format!("QLOCAL('{defined}')")));
        }
    }
    make_on_demand(&settings, &addresses, plan)?;
    settings.all().for_each(policies::judge_unused);
    let bindings = addresses.iter().flat_map(|(&address, it)| {
        it.queues.iter().map(move |queue| Binding {
            address,
            queue: queue.name,
            has_alias: it.has_alias,
        })
    });
    security::translate(core, bindings.collect(), plan)
}

/// A model for each pattern, with the attributes that Artemis would give its queues.
fn make_on_demand(
    settings: &Matches<'_>,
    addresses: &Addresses<'_>,
    plan: &mut Plan,
) -> anyhow::Result<()> {
    let any = settings.any_address();
    for pattern in settings.patterns().map(|(pattern, _)| pattern).chain([&any]) {
        let name = pattern.generic_name().filter(|name| !addresses.contains_key(name));
        let Some(name) = name else { continue };
        let (policy, mut model) = (Policy(settings.covering(pattern)), None);
        if policy.makes_queues()? {
            let address = (!pattern.has_wildcards()).then_some(name);
            add_own_attributes(None, &policy, model.insert(policy.attributes(address, plan)?))?;
        }
        plan.make_on_demand(name, model);
    }
    Ok(())
}

fn gather<'a>(root: &'a Node, core: &'a Node, more: &'a [String]) -> anyhow::Result<Addresses<'a>> {
    let (mut addresses, mut seen) = (Addresses::new(), BTreeSet::new());
    let mut found = Vec::new();
    for node in core.all_at("addresses/address") {
        let name = node.required("name")?;
        addresses.entry(name).or_default().node.get_or_insert(node);
        let queues = [node.all_at("anycast/queue"), node.all_at("multicast/queue")].concat();
        for queue in &queues {
            found.push((name, Queue { name: queue.required("name")?, node: Some(queue) }));
        }
        // Its queue would be made on first use.
        if queues.is_empty() && node.at("multicast").is_none() {
            found.push((name, Queue { name, node: Some(node.at("anycast").unwrap_or(node)) }));
        }
        let empty = |kind| node.all(kind).filter(|it| it.children.is_empty());
        empty("multicast").for_each(|it| it.unsupported(NO_TOPICS));
        empty("anycast").for_each(Node::usual);
    }
    // The two older ways to define a queue.
    for node in [core.all_at("queues/queue"), root.all_at("jms/queue")].concat() {
        let (name, address) = (node.required("name")?, node.at("address"));
        address.inspect(|it| it.mapped("A QALIAS, if it has another name and only this queue"));
        found.push((address.map_or(Ok(name), Node::text)?, Queue { name, node: Some(node) }));
    }
    found.extend(more.iter().map(|name| (&**name, Queue { name, node: None })));
    for (address, queue) in found {
        if seen.insert(queue.name) {
            let address = if address.is_empty() { queue.name } else { address };
            addresses.entry(address).or_default().queues.push(queue);
        } else if let Some(node) = queue.node {
            node.unsupported("An earlier queue has this name, and only that is defined");
        }
    }
    Ok(addresses)
}

/// Lets producers go on using the address, if one queue has all that is sent to it.
fn route(name: &str, address: &mut Address<'_>, queue_names: &BTreeSet<&str>, plan: &mut Plan) {
    let is_filtered =
        |queue: &Queue<'_>| queue.node.is_some_and(|node| node.at("filter").is_some());
    let judged = match &address.queues[..] {
        [only] if only.name == name => Ok(format!("Puts go to QLOCAL('{}')", plan.names.of(name))),
        [only] if !is_filtered(only) && !queue_names.contains(name) => {
            address.has_alias = true;
            let (alias, target) = plan.define_alias(name, only.name);
            Ok(format!("QALIAS('{alias}') TARGET('{target}')"))
        }
        [] => Err(NO_TOPICS),
        _ => Err(NO_ROUTING),
    };
    // Its producers must be refused, and not fill a new queue that nobody reads.
    if judged.is_err() && is_name(name) {
        plan.make_on_demand(name, None);
    }
    let Some(node) = address.node else { return };
    match judged {
        Ok(detail) => node.mapped(detail),
        Err(advice) => node.unsupported(advice),
    }
    if let ([_], Some(multicast)) = (&address.queues[..], node.all_at("multicast/queue").first()) {
        let queue = plan.names.of(address.queues[0].name);
        multicast.mapped(format!("QLOCAL('{queue}'); no other subscriber can join it"));
    }
}

fn add_own_attributes(
    queue: Option<&Node>,
    policy: &Policy<'_>,
    attributes: &mut Attributes,
) -> anyhow::Result<()> {
    let own = |name: &str| queue.and_then(|node| node.at(name));
    if let Some(node) = own("max-consumers").or_else(|| policy.at("default-max-consumers")) {
        match node.number()? {
            None => node.usual(),
            Some(1) => {
                attributes.is_exclusive = true;
                node.mapped("NOSHARE");
            }
            Some(_) => node.unsupported("A queue admits one consumer, with NOSHARE, or any number"),
        }
    }
    if let Some(node) = own("exclusive").or_else(|| policy.at("default-exclusive-queue")) {
        attributes.choose_active_consumers(node)?;
    }
    if let Some(node) = own("group-buckets").or_else(|| policy.at("default-group-buckets")) {
        attributes.ignores_groups = node.number()? == Some(0);
        node.mapped(match attributes.ignores_groups {
            true => "MSGGROUP(DISABLED)",
            false => "MSGGROUP(ENABLED), which has 32,767 buckets",
        });
    }
    if let Some(node) = own("enabled") {
        attributes.refuses_puts = !node.flag()?;
        node.mapped(if attributes.refuses_puts { "PUT(DISABLED)" } else { "PUT(ENABLED)" });
    }
    Ok(())
}
