//! DEFINE, ALTER, DELETE and CLEAR. An `Err` is the reply of a command that changed nothing.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;

use highbar_broker::records;
use highbar_broker::system::System;
use highbar_hal::console::MessageId;
use highbar_queues::{Definition, GetDiagnostics, Kind, Qmgr, Reason, Value, attribute};

use super::attributes::{self, ALTERED_MS, Attribute, CREATED_MS};
use super::fields::HABITS;
use super::reply::{Message, Reply, id};
use super::vocabulary::{OBJECT_TYPES, QUEUE_KINDS, object_type};

#[derive(Debug, PartialEq)]
pub struct Target {
    pub kind: Kind,
    /// Empty for the queue manager.
    pub name: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Change {
    pub values: Vec<(&'static Attribute, Value)>,
    /// Keywords that mean nothing here, for the warning.
    pub without_effect: Vec<String>,
}

/// Makes the SYSTEM objects that are missing, as all are on a new volume.
pub async fn define_defaults(system: &System) -> Result<(), Reason> {
    let turn = system.qmgr.admin_turn().await;
    for row in &OBJECT_TYPES {
        let name = row.defaults.unwrap_or_default();
        let definition = system.qmgr.definition(row.kind, name);
        let definition = definition.unwrap_or_else(|| Definition::new(row.kind, name));
        if definition.number(CREATED_MS).is_none() {
            system.qmgr.define(completed(system, definition)).await?;
        }
    }
    drop(turn);
    highbar_broker::dead_letter::provide_queue(system).await
}

pub async fn define(
    system: &System,
    target: &Target,
    like: Option<&str>,
    replace: bool,
    change: &Change,
) -> Result<Reply, Reply> {
    let _turn = system.qmgr.admin_turn().await;
    store(system, draft(system, target, like, replace, change)?).await
}

/// What a DEFINE will store, and its reply once it has. The caller has the administrators' turn.
pub fn draft(
    system: &System,
    target: &Target,
    like: Option<&str>,
    replace: bool,
    change: &Change,
) -> Result<(Definition, Reply), Reply> {
    let Target { kind, name } = target;
    let qmgr = &system.qmgr;
    let mut definition = match find(qmgr, *kind, name)? {
        Some(existing) if replace => existing,
        Some(_) => return Err(already_exists(object_type(*kind).title, name)),
        None => Definition::new(*kind, name),
    };
    let model = match like {
        Some(like) => Some(existing(qmgr, *kind, like)?),
        None => object_type(*kind).defaults.and_then(|name| qmgr.definition(*kind, name)),
    };
    let model = model.unwrap_or_else(|| Definition::new(*kind, ""));
    for attribute in attributes::of_kind(*kind) {
        let value = Some(attribute.value_in(&model)).filter(|value| !attribute.is_refused(value));
        definition.attributes.insert(attribute.id, value.unwrap_or(attribute.default_value()));
    }
    // Two models with one pattern would compete for the same queues.
    definition.attributes.remove(&attribute::ONDEMAND);
    let mut values = change.values.iter();
    if values.any(|(it, value)| it.id == attribute::ONDEMAND && *value != it.default_value()) {
        // A model's usual defaults suit one program's reply queue. These queues are everybody's.
        definition = definition.with(attribute::DEFTYPE, Value::Number(attribute::PERMDYN));
        definition = definition.with(attribute::DEFSOPT, Value::Number(0));
    }
    let id = if *kind == Kind::Process { id!("AMQ8010I") } else { id!("AMQ8006I") };
    revise(system, definition, change, false, done(id, target, "created"))
}

pub async fn alter(
    system: &System,
    target: &Target,
    force: bool,
    change: &Change,
) -> Result<Reply, Reply> {
    let _turn = system.qmgr.admin_turn().await;
    let definition = existing(&system.qmgr, target.kind, &target.name)?;
    let reply = match target.kind {
        Kind::QueueManager => Reply::done(id!("AMQ8005I"), "Queue manager changed."),
        Kind::Process => done(id!("AMQ8012I"), target, "changed"),
        _ => done(id!("AMQ8008I"), target, "changed"),
    };
    let mut reply = store(system, revise(system, definition, change, force, reply)?).await?;
    if target.kind == Kind::QueueManager
        && let Err(reason) = records::define_queues(system).await
    {
        let text = format!("The queue for its records could not be made: {reason}.");
        reply.messages.push(Message::new(id!("MQSC9023W"), text));
    }
    Ok(reply)
}

pub async fn delete(
    system: &System,
    target: &Target,
    purge: bool,
    may_be_missing: bool,
) -> Result<Reply, Reply> {
    let Target { kind, name } = target;
    let _turn = system.qmgr.admin_turn().await;
    if object_type(*kind).defaults == Some(name) {
        return Err(holds_defaults(name));
    }
    if find(&system.qmgr, *kind, name)?.is_none() {
        return nothing_to_delete(name, may_be_missing);
    }
    let deleted = system.qmgr.delete_object(*kind, name, purge).await;
    deleted.map_err(|reason| refused(format_args!("{name} was not deleted"), reason))?;
    let id = if *kind == Kind::Process { id!("AMQ8011I") } else { id!("AMQ8007I") };
    Ok(done(id, target, "deleted"))
}

pub async fn clear(system: &System, name: &str) -> Result<Reply, Reply> {
    let _turn = system.qmgr.admin_turn().await;
    existing(&system.qmgr, Kind::LocalQueue, name)?;
    let cleared = system.qmgr.clear(name).await;
    cleared.map_err(|reason| refused(format_args!("{name} was not cleared"), reason))?;
    Ok(Reply::done(id!("AMQ8022I"), format_args!("Local queue cleared: {name}")))
}

/// After a local queue has been defined, altered or deleted.
pub async fn let_channels_follow(system: &System, queue: &str) -> Result<(), Reply> {
    let followed = highbar_broker::channels::review_queue(system, queue).await;
    followed.map_err(|it| refused("That was done, but its channel or swing has not followed", it))
}

async fn store(system: &System, (definition, reply): (Definition, Reply)) -> Result<Reply, Reply> {
    system.qmgr.define(definition).await.map(|()| reply).map_err(not_stored)
}

pub fn not_stored(reason: Reason) -> Reply {
    refused("The definition was not stored", reason)
}

fn revise(
    system: &System,
    mut definition: Definition,
    change: &Change,
    force: bool,
    mut reply: Reply,
) -> Result<(Definition, Reply), Reply> {
    definition.attributes.extend(change.values.iter().map(|(it, value)| (it.id, value.clone())));
    if definition.text(attribute::ONDEMAND).is_some()
        && definition.number(attribute::DEFTYPE) != Some(attribute::PERMDYN)
    {
        let text = "ONDEMAND needs DEFTYPE(PERMDYN): a queue that is made on demand is permanent.";
        return Err(Reply::refusal(text));
    }
    check_stream(&system.qmgr, &definition)?;
    if !force {
        check_migration(&system.qmgr, &definition)?;
    }
    reply.messages.extend(warning(&change.without_effect));
    Ok((completed(system, definition), reply))
}

/// IBM MQ's restrictions. A put finds out about those that a later command breaks.
fn check_stream(qmgr: &Qmgr, queue: &Definition) -> Result<(), Reply> {
    let Some(target) = queue.text(attribute::STREAMQ) else { return Ok(()) };
    let is_system =
        |name: &str| name.starts_with("SYSTEM.") && !name.starts_with("SYSTEM.DEFAULT.");
    let opened = qmgr.open_stream_queue(target).map(|handle| qmgr.opened(&handle).queue);
    let cause = match opened {
        _ if queue.number(attribute::USAGE) == Some(1) => "a transmission queue cannot have one",
        _ if is_system(&queue.name) || is_system(target) => "a SYSTEM queue cannot take part",
        _ if target == queue.name => "it is the queue itself",
        Ok(reached) if is_system(&reached) => "a SYSTEM queue cannot take part",
        Ok(reached) if *reached == *queue.name => "it leads back to the queue",
        Err(Reason::StreamIsChained) => "that queue has a STREAMQ of its own",
        Err(Reason::ObjectTypeError) => "it is a model",
        _ => return Ok(()),
    };
    Err(Reply::refusal(format_args!("STREAMQ({target}) is not allowed: {cause}.")))
}

/// z/TPF's 64-bit queues cannot serve such programs at all. Ours can, but a search has no index.
fn check_migration(qmgr: &Qmgr, definition: &Definition) -> Result<(), Reply> {
    let name = &definition.name;
    let is_31_bit = |definition: &Definition| definition.number(attribute::BIT64) == Some(0);
    let was_31_bit =
        qmgr.definition(definition.kind, name).is_some_and(|stored| is_31_bit(&stored));
    let GetDiagnostics { habits, program } = qmgr.get_diagnostics(name).unwrap_or_default();
    if !was_31_bit || is_31_bit(definition) || habits.is_empty() {
        return Ok(());
    }
    let deeds =
        HABITS.iter().filter(|(habit, ..)| habits.contains(*habit)).map(|(_, _, deed)| *deed);
    let (deeds, program) = (deeds.collect::<Vec<_>>().join(", "), program.unwrap_or_default());
    Err(Reply::refusal(format_args!(
        "{name} was not migrated: GETDIAG shows that it is {deeds}, last by {program:?}. That \
             works on a 64-bit queue, but without an index. To migrate it, ALTER it with FORCE."
    )))
}

/// Every attribute that has an effect is stored, so that no later change of a default moves it.
fn completed(system: &System, mut definition: Definition) -> Definition {
    for attribute in attributes::of_kind(definition.kind) {
        if attribute.matters_in(&definition) {
            definition.attributes.insert(attribute.id, attribute.value_in(&definition));
        } else {
            definition.attributes.remove(&attribute.id);
        }
    }
    let now = Value::Number(system.ecbs.wall().timestamp());
    definition.attributes.entry(CREATED_MS).or_insert(now.clone());
    definition.attributes.insert(ALTERED_MS, now);
    definition
}

/// Fails if a queue of another type has the name.
fn find(qmgr: &Qmgr, kind: Kind, name: &str) -> Result<Option<Definition>, Reply> {
    let kinds = if QUEUE_KINDS.contains(&kind) { QUEUE_KINDS } else { &[kind] };
    match kinds.iter().find_map(|&kind| qmgr.definition(kind, name)) {
        Some(other) if other.kind != kind => {
            let (is, asked) = (object_type(other.kind).keyword, object_type(kind).keyword);
            Err(Reply::failed(id::WRONG_TYPE, format_args!("{name} is a {is}, not a {asked}.")))
        }
        found => Ok(found),
    }
}

pub fn existing(qmgr: &Qmgr, kind: Kind, name: &str) -> Result<Definition, Reply> {
    find(qmgr, kind, name)?.ok_or_else(|| not_found(name))
}

pub fn not_found(name: &str) -> Reply {
    let reply = Reply::failed(id!("AMQ8147E"), format_args!("Object {name} not found."));
    Reply { reason: Some(Reason::UnknownObjectName.code()), ..reply }
}

pub fn nothing_to_delete(name: &str, may_be_missing: bool) -> Result<Reply, Reply> {
    let text = format_args!("{name} does not exist, so nothing was deleted.");
    if may_be_missing { Ok(Reply::done(id::NO_MATCH, text)) } else { Err(not_found(name)) }
}

pub fn already_exists(title: &str, name: &str) -> Reply {
    let text = format_args!("{title} {name} already exists. ALTER it, or add REPLACE.");
    Reply::failed(id::ALREADY_EXISTS, text)
}

pub fn holds_defaults(name: &str) -> Reply {
    Reply::refusal(format_args!("{name} holds the defaults. It can only be altered."))
}

pub fn refused(what: impl Display, reason: Reason) -> Reply {
    let id = match reason {
        Reason::QueueNotEmpty => id::NOT_EMPTY,
        Reason::ObjectInUse => id::IN_USE,
        _ => id::REFUSED,
    };
    Reply { reason: Some(reason.code()), ..Reply::failed(id, format_args!("{what}: {reason}.")) }
}

pub fn warning(without_effect: &[String]) -> Option<Message> {
    let verb = if without_effect.len() == 1 { "has" } else { "have" };
    let text = format!("{} {verb} no effect here.", without_effect.join(", "));
    (!without_effect.is_empty()).then(|| Message::new(id!("MQSC9002W"), text))
}

fn done(id: MessageId, target: &Target, deed: &str) -> Reply {
    Reply::done(id, format_args!("{} {deed}: {}", object_type(target.kind).title, target.name))
}
