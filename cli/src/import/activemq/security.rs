//! Authorization entries, as authority. Every entry that matches a queue adds to it.

use std::collections::BTreeSet;

use highbar_kernel::security::Authority;

use super::destinations::entries;
use crate::import::grants::{MAKES_TEMPORARY, Roles};
use crate::import::node::Node;
use crate::import::plan::Plan;
use crate::import::wildcard::Pattern;

const MAP: &str = "plugins/authorizationPlugin/map/authorizationMap";
const TEMPORARY: &str = "tempDestinationAuthorizationEntry/tempDestinationAuthorizationEntry";
const READ: (&str, Authority) = ("read", Authority::GET.union(Authority::BROWSE));
const WRITE: (&str, Authority) = ("write", Authority::PUT);
const ADMIN: (&str, Authority) = ("admin", Authority::CRT.union(Authority::DLT));

pub fn translate(broker: &Node, queues: &BTreeSet<&str>, plan: &mut Plan) -> anyhow::Result<()> {
    let entries =
        entries(broker, &format!("{MAP}/authorizationEntries/authorizationEntry"), queues)?;
    let sum = |applies: &dyn Fn(&Pattern) -> bool| {
        let applying = entries.iter().filter(|(pattern, _)| applies(pattern));
        roles(applying.map(|(_, entry)| *entry), &[READ, WRITE, ADMIN])
    };
    for (pattern, entry) in &entries {
        let Some(profile) = pattern.generic_name() else { continue };
        plan.grants.set(profile, sum(&|other| other.covers(pattern))?);
        let is_hidden = |other: &Pattern| {
            other.vagueness() > pattern.vagueness()
                && other.may_overlap(pattern)
                && !other.covers(pattern)
        };
        if pattern.has_wildcards() && entries.iter().any(|(other, _)| is_hidden(other)) {
            let detail = "On a queue that is not in the file, an entry that only overlaps this \
                one adds nothing to it; name such queues with --add-queue";
            plan.notes.unsupported(entry, detail);
        }
    }
    for queue in queues {
        plan.grants.set(&plan.names.of(queue), sum(&|pattern| pattern.matches(queue))?);
    }
    let (makers, users) = match broker.at(&format!("{MAP}/{TEMPORARY}")) {
        Some(entry) => {
            let makers = entry.at(ADMIN.0).map(Roles::read_for_model).transpose()?;
            // ActiveMQ lets only a temporary queue's maker read it, and here a maker always may.
            roles([entry].into_iter(), &[READ])?;
            (makers.unwrap_or_default(), roles([entry].into_iter(), &[WRITE])?)
        }
        // Without that entry, temporary queues are open to all.
        None => (plan.grants.everyone(MAKES_TEMPORARY), plan.grants.everyone(Authority::PUT)),
    };
    plan.grants.set_temporary(makers, users);
    Ok(())
}

fn roles<'a>(
    entries: impl Iterator<Item = &'a Node>,
    kinds: &[(&str, Authority)],
) -> anyhow::Result<Roles> {
    let mut roles = Roles::default();
    for entry in entries {
        for (kind, authority) in kinds {
            if let Some(list) = entry.at(kind) {
                roles.add(Roles::read(list, *authority, "")?);
            }
        }
    }
    Ok(roles)
}
