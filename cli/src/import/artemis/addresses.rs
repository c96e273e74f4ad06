//! Addresses and their queues, as local queues, aliases and authority.

use std::collections::{BTreeMap, BTreeSet};

use super::matches::Matches;
use super::policies::{self, Policy};
use crate::import::node::Node;
use crate::import::plan::{Attributes, Plan};

const NO_TOPICS: &str = "There are no topics: each producer must put to the queues themselves";
const NO_ROUTING: &str =
    "Messages are not copied, filtered or shared out: producers must name the queues themselves";
const PERMISSIONS: [(&str, &str); 3] = [("send", "PUT"), ("consume", "GET"), ("browse", "BROWSE")];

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

    let settings = Matches::read(core, "address-settings/address-setting", &names)?;
    plan.defaults = Policy(settings.of(None)).attributes(None, plan)?;
    plan.dead_letter_queue = Some(plan.defaults.backout_queue.clone()).filter(|it| !it.is_empty());
    for (name, address) in &addresses {
        let policy = Policy(settings.of(Some(name)));
        for queue in &address.queues {
            let mut attributes = policy.attributes(Some(name), plan)?;
            add_own_attributes(queue, &policy, &mut attributes)?;
            let defined = plan.define(queue.name, attributes);
            queue.node.inspect(|node| node.mapped(format!("QLOCAL('{defined}')")));
        }
    }
    settings.all().for_each(policies::judge_unused);
    authorize(core, &addresses, plan)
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
        node.all("multicast")
            .filter(|it| it.children.is_empty())
            .for_each(|it| it.unsupported(NO_TOPICS));
        node.all("anycast").filter(|it| it.children.is_empty()).for_each(|it| it.usual());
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
            addresses
                .entry(if address.is_empty() { queue.name } else { address })
                .or_default()
                .queues
                .push(queue);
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
    queue: &Queue<'_>,
    policy: &Policy<'_>,
    attributes: &mut Attributes,
) -> anyhow::Result<()> {
    let own = |name: &str| queue.node.and_then(|node| node.at(name));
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
    if let Some(node) = own("enabled") {
        attributes.refuses_puts = !node.flag()?;
        node.mapped(if attributes.refuses_puts { "PUT(DISABLED)" } else { "PUT(ENABLED)" });
    }
    Ok(())
}

/// By the name of each queue, because only the most specific setting counts, and MQ's generic
/// profiles would add up those of a user's groups.
fn authorize(core: &Node, addresses: &Addresses<'_>, plan: &mut Plan) -> anyhow::Result<()> {
    let mut queues = Vec::new();
    for (&name, address) in addresses {
        queues.extend(
            address.queues.iter().map(|it| (name, it.name, format!("{name}::{}", it.name))),
        );
    }
    let qualified_names = queues.iter().map(|(_, _, qualified)| qualified.as_str());
    let names: Vec<_> = addresses.keys().copied().chain(qualified_names).collect();
    let settings = Matches::read(core, "security-settings/security-setting", &names)?;
    for &(name, queue, ref qualified) in &queues {
        let mut objects = vec![queue];
        objects.extend(addresses[name].has_alias.then_some(name));
        // A setting for ADDRESS::QUEUE takes the address's place, except for who sends to the address.
        let own = settings.all().find(|it| it.all("match").any(|text| text.value == *qualified));
        let general = settings.of(Some(name)).into_iter().take(1);
        let inherited = general
            .flat_map(|setting| setting.all("permission"))
            .filter(|permission| own.is_none() || authority(permission) == Some("PUT"));
        for permission in own.into_iter().flat_map(|it| it.all("permission")).chain(inherited) {
            if let (Some(authority), Some(roles)) = (authority(permission), permission.at("roles"))
            {
                plan.grant(roles, &objects, &[authority])?;
            }
        }
    }
    for permission in settings.all().flat_map(|setting| setting.all("permission")) {
        let Some(roles) = permission.at("roles") else { continue };
        match authority(permission) {
            Some(_) => roles.not_needed("It changes nothing for any of the queues"),
            None => roles.unsupported(
                "Put administrators in the group mqm, or give CRT and DLT by SET AUTHREC",
            ),
        }
    }
    Ok(())
}

fn authority(permission: &Node) -> Option<&'static str> {
    let kind = &permission.at("type")?.value;
    PERMISSIONS.iter().find(|(name, _)| name == kind).map(|(_, authority)| *authority)
}
