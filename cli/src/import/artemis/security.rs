//! Security settings, as authority. Only the most specific setting for an address counts.

use anyhow::Result;
use highbar_kernel::security::Authority;

use super::matches::{MANAGEMENT, Matches};
use crate::import::grants::Roles;
use crate::import::node::Node;
use crate::import::plan::Plan;
use crate::import::wildcard::{ANY_WORD, Pattern};

const ON_QUEUES: [(&str, Authority); 5] = [
    ("send", Authority::PUT),
    ("consume", Authority::GET),
    ("browse", Authority::BROWSE),
    ("createDurableQueue", Authority::CRT),
    ("deleteDurableQueue", Authority::DLT),
];

pub struct Binding<'a> {
    pub address: &'a str,
    pub queue: &'a str,
    /// The address is a second name for the queue.
    pub has_alias: bool,
}

pub fn translate<'a>(
    core: &'a Node,
    mut bindings: Vec<Binding<'a>>,
    plan: &mut Plan,
) -> Result<()> {
    let path = "security-settings/security-setting";
    // A queue that is named only by such a setting may yet be made on demand.
    for text in core.all_at(&format!("{path}/match")) {
        if let Some((address, queue)) = text.value.split_once("::")
            && highbar_kernel::layout::definition::is_name(queue)
            && !bindings.iter().any(|it| it.queue == queue)
        {
            bindings.push(Binding { address, queue, has_alias: false });
        }
    }
    let qualified: Vec<_> =
        bindings.iter().map(|it| format!("{}::{}", it.address, it.queue)).collect();
    let addresses = bindings.iter().map(|it| it.address);
    let names: Vec<_> = addresses.chain(qualified.iter().map(String::as_str)).collect();
    let settings = Matches::read(core, path, &names, plan)?;

    for_later_queues(&settings, plan)?;
    for (binding, qualified) in bindings.iter().zip(&qualified) {
        // A setting for ADDRESS::QUEUE takes the address's place, except for who sends to the address.
        let own = settings.all().find(|it| it.all("match").any(|text| text.value == *qualified));
        let inherited = if own.is_some() { Authority::PUT } else { Authority::all() };
        let mut roles = on_queues(own, Authority::all())?;
        roles.add(on_queues(settings.first(binding.address), inherited)?);
        for name in binding.has_alias.then_some(binding.address).into_iter().chain([binding.queue])
        {
            plan.grants.set(&plan.names.of(name), roles.clone());
        }
    }
    for_temporary_queues(core, &settings, plan)?;
    for list in lists(settings.first(MANAGEMENT), "manage") {
        let place = " on every queue, and all but CRT on the queue manager,";
        plan.grants.managers.add(Roles::read(list, Authority::ALLADM | Authority::CRT, place)?);
    }
    settings.all().for_each(judge_the_rest);
    Ok(())
}

/// Each pattern becomes a generic profile. Where Highbar would choose another of two patterns
/// than Artemis does, the one that it chooses gives only what both give.
fn for_later_queues(settings: &Matches<'_>, plan: &mut Plan) -> Result<()> {
    let entries: Vec<_> = settings.patterns().collect();
    for (place, (pattern, setting)) in entries.iter().enumerate().rev() {
        let Some(profile) = pattern.generic_name() else { continue };
        let written = on_queues(Some(setting), Authority::all())?;
        let mut roles = written.clone();
        let is_passed_over = |rival: &Pattern| {
            let is_chosen =
                rival.generic_name().is_some() && rival.vagueness() <= pattern.vagueness();
            !is_chosen && rival.has_wildcards() && rival.may_overlap(pattern)
        };
        for (_, rival) in entries[..place].iter().filter(|(rival, _)| is_passed_over(rival)) {
            roles.limit_to(&on_queues(Some(rival), Authority::all())?);
        }
        if roles != written {
            let detail = "On a queue that is not in the file, a role has only what the settings \
                that overlap this one give it too; name such queues with --add-queue";
            plan.notes.unsupported(setting, detail);
        }
        plan.grants.set(profile, roles);
    }
    Ok(())
}

/// Artemis names each at random, within a namespace if the file has one.
fn for_temporary_queues(core: &Node, settings: &Matches<'_>, plan: &mut Plan) -> Result<()> {
    let mut name = String::from(ANY_WORD);
    if let Some(node) = core.at("temporary-queue-namespace") {
        node.mapped("Its security setting is that of temporary queues");
        name = settings.join(node.text()?, ANY_WORD);
    }
    let (setting, mut makers) = (settings.first(&name), Roles::default());
    for list in lists(setting, "createNonDurableQueue") {
        makers.add(Roles::read_for_model(list)?);
    }
    let used = Authority::PUT | Authority::GET | Authority::BROWSE;
    plan.grants.set_temporary(makers, on_queues(setting, used)?);
    Ok(())
}

fn on_queues(setting: Option<&Node>, wanted: Authority) -> Result<Roles> {
    let mut roles = Roles::default();
    for (kind, authority) in ON_QUEUES.into_iter().filter(|it| wanted.contains(it.1)) {
        for list in lists(setting, kind) {
            roles.add(Roles::read(list, authority, "")?);
        }
    }
    Ok(roles)
}

/// The lists of roles that have this kind of permission.
fn lists<'a>(setting: Option<&'a Node>, kind: &str) -> impl Iterator<Item = &'a Node> {
    let permissions = setting.into_iter().flat_map(|setting| setting.all("permission"));
    let of_kind = permissions.filter(move |it| it.at("type").is_some_and(|it| it.value == kind));
    of_kind.filter_map(|permission| permission.at("roles"))
}

fn judge_the_rest(setting: &Node) {
    for permission in setting.all("permission").filter(|_| !setting.is_judged()) {
        let (Some(kind), Some(list)) = (permission.at("type"), permission.at("roles")) else {
            continue;
        };
        match &*kind.value {
            _ if list.is_judged() => {}
            "createAddress" | "deleteAddress" => {
                list.mapped("An address is no object here, so the permission for its queue decides")
            }
            "createNonDurableQueue" => list.unsupported(
                "A temporary queue has no name of this pattern. To allow any, give GET and PUT on \
                 the model SYSTEM.DEFAULT.MODEL.QUEUE",
            ),
            "deleteNonDurableQueue" => {
                list.not_needed("A temporary queue goes when its creator closes it")
            }
            "manage" => list.not_needed("It counts only on the management address"),
            kind if ON_QUEUES.iter().any(|it| it.0 == kind) => {
                list.not_needed("More specific settings decide for all of its queues")
            }
            _ => list.unsupported("Give DSP or CHG by SET AUTHREC, or put the user in group mqm"),
        }
    }
}
