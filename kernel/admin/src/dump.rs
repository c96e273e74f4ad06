//! Writes every definition as the command that makes it again.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::system::System;
use highbar_queues::{Definition, Kind, attribute};

use super::OBJECTS_PER_REPLY_MAX;
use super::attributes::{self, Shape};
use super::lexer::quote;
use super::reply::{Datum, Reply};
use super::vocabulary::{OBJECT_TYPES, ObjectType, object_type};

pub fn dump(system: &System, after: Option<&(Kind, String)>) -> Reply {
    let (qmgr, mut reply) = (&system.qmgr, Reply::default());
    let mut room = OBJECTS_PER_REPLY_MAX;
    let is_done = |row: &&ObjectType| after.is_some_and(|(kind, _)| *kind != row.kind);
    for row in OBJECT_TYPES.iter().skip_while(is_done) {
        let defaults = row.defaults.and_then(|name| qmgr.definition(row.kind, name));
        let last = after.filter(|(kind, _)| *kind == row.kind).map(|(_, name)| name.as_str());
        for name in qmgr.names_after(row.kind, last) {
            let lasting =
                qmgr.definition(row.kind, &name).filter(|it| !attribute::is_temporary(it));
            let Some(definition) = lasting else { continue };
            reply.lines.extend(command_lines(&definition, defaults.as_ref()));
            room -= 1;
            if room == 0 {
                reply.next = Some(format!("DUMP AFTER({} {})", row.keyword, quote(&name)));
                return reply;
            }
        }
    }
    reply.lines.extend(super::security::dump(&system.security.rules()));
    reply
}

/// An attribute without effect is left out, to spare its warning, unless the object or the
/// SYSTEM.DEFAULT object that it would inherit from has changed it. A value that would be refused
/// becomes a comment, so that the dump still loads.
pub fn command_lines(definition: &Definition, defaults: Option<&Definition>) -> Vec<String> {
    let (keyword, name) = (object_type(definition.kind).keyword, quote(&definition.name));
    let (head, tail) = match definition.kind {
        Kind::QueueManager => ("ALTER QMGR +".into(), "   FORCE"),
        _ => (format!("DEFINE {keyword}({name}) +"), "   REPLACE"),
    };
    let mut lines = Vec::from([head]);
    for attribute in attributes::of_kind(definition.kind) {
        if ![definition].into_iter().chain(defaults).any(|it| attribute.matters_in(it)) {
            continue;
        }
        let (name, value) = (attribute.name, attribute.value_in(definition));
        let is_refused = attribute.is_refused(&value);
        let written = match (attribute.shape, attribute.shape.show(value)) {
            (_, Datum::Flag(is_set)) => format!("{}{name}", if is_set { "" } else { "NO" }),
            (
                Shape::Text(_) | Shape::Name | Shape::GenericName | Shape::Custom,
                Datum::Text(text),
            ) => {
                format!("{name}({})", quote(&text))
            }
            (_, datum) => format!("{name}({datum})"),
        };
        lines.push(match is_refused {
            true => format!("*  {written} is stored, but is not offered"),
            false => format!("   {written} +"),
        });
    }
    lines.push(tail.into());
    lines
}
