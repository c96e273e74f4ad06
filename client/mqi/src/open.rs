//! MQOPEN and MQCLOSE.

use highbar_client::amqp::condition;
use highbar_client::{Access, Dynamic, Error, Opening};
use serde_json::{Value, json};

use crate::connection::{Attributes, Connection};
use crate::constants::*;
use crate::failure::{Failure, Result, check_options, failed, require};
use crate::object::{INPUT, Lifetime, Object, accesses};
use crate::structures::MQOD;
use crate::{context, field, handles, names};

const USES: i32 = INPUT | MQOO_BROWSE | MQOO_OUTPUT | MQOO_INQUIRE | MQOO_SET;
/// MQ too ignores these where they do not apply.
const HINTS: [i32; 2] = [
    MQOO_BIND_ON_OPEN | MQOO_BIND_NOT_FIXED | MQOO_BIND_ON_GROUP,
    MQOO_READ_AHEAD | MQOO_NO_READ_AHEAD,
];
/// The server adds 16 digits.
const DYNAMIC_PREFIX_BYTES_MAX: usize = 32;

/// For a call on a queue that was there when it was opened.
pub fn on_open_queue(failure: impl Into<Failure>) -> Failure {
    match failure.into() {
        failure if failure.reason == MQRC_UNKNOWN_OBJECT_NAME => {
            Failure { reason: MQRC_Q_DELETED, ..failure }
        }
        failure => failure,
    }
}

fn check(od: &MQOD, options: i32, selector: &str) -> Result {
    let offered = USES | context::GIVEN | MQOO_SAVE_ALL_CONTEXT | MQOO_ALTERNATE_USER_AUTHORITY;
    check_options(options, offered | MQOO_FAIL_IF_QUIESCING, &[INPUT, HINTS[0], HINTS[1]])?;
    let needs = |dependent: i32, any_of: i32, cause| {
        require(options & dependent == 0 || options & any_of != 0, MQRC_OPTIONS_ERROR, cause)
    };
    require(options & USES != 0, MQRC_OPTIONS_ERROR, "no option says what the object is for")?;
    needs(context::GIVEN, MQOO_OUTPUT, "passing or setting context needs MQOO_OUTPUT")?;
    needs(MQOO_SAVE_ALL_CONTEXT, INPUT, "saving context needs input")?;
    let is_own_user = options & MQOO_ALTERNATE_USER_AUTHORITY == 0;
    require(is_own_user, MQRC_NOT_AUTHORIZED, "alternate users are not offered")?;
    require(od.RecsPresent == 0, MQRC_RECS_PRESENT_ERROR, "distribution lists are not offered")?;
    let is_offered = [MQOT_Q, MQOT_PROCESS, MQOT_Q_MGR].contains(&od.ObjectType);
    let cause = "only queues, processes and the queue manager can be opened";
    require(is_offered, MQRC_OBJECT_TYPE_ERROR, cause)?;
    let suits_type = od.ObjectType == MQOT_Q || options & USES == MQOO_INQUIRE;
    require(suits_type, MQRC_OPTION_NOT_VALID_FOR_TYPE, "it can only be inquired on")?;
    let is_usable = selector.is_empty() || options & (INPUT | MQOO_BROWSE) != 0;
    require(is_usable, MQRC_SELECTION_STRING_ERROR, "a selector needs input or browsing")
}

/// For a queue, its address.
fn object_name(od: &MQOD, options: i32, local: &str) -> Result<String> {
    let is_local = |name: &[u8]| field::is_blank(name) || field::text(name) == local;
    if !is_local(&od.ObjectQMgrName) {
        let is_queue = od.ObjectType == MQOT_Q;
        require(is_queue, MQRC_UNKNOWN_OBJECT_Q_MGR, "it is not this queue manager")?;
        let cause = "a queue of another queue manager can only be put to";
        require(options & USES == MQOO_OUTPUT, MQRC_OPTION_NOT_VALID_FOR_TYPE, cause)?;
    }
    let is_named = match od.ObjectType {
        MQOT_Q_MGR => is_local(&od.ObjectName),
        _ => !field::is_blank(&od.ObjectName),
    };
    require(is_named, MQRC_UNKNOWN_OBJECT_NAME, "no object can have that name")?;
    Ok(names::address(&od.ObjectName, &od.ObjectQMgrName, local))
}

fn dynamic_name(od: &MQOD) -> Result<String> {
    let name = field::text(&od.DynamicQName);
    let is_valid = match name.strip_suffix('*') {
        Some("") => true,
        Some(prefix) => field::is_name(prefix) && prefix.len() <= DYNAMIC_PREFIX_BYTES_MAX,
        None => field::is_name(&name),
    };
    require(is_valid, MQRC_DYNAMIC_Q_NAME_ERROR, "DynamicQName is not a name, or a prefix and *")
        .map(|()| name)
}

impl Connection {
    pub fn open(
        &mut self,
        od: &mut MQOD,
        options: i32,
        selector: String,
        may_create: bool,
    ) -> Result<i32> {
        check(od, options, &selector)?;
        let name = object_name(od, options, &self.client.queue_manager())?;
        let mut object =
            Object { object_type: od.ObjectType, name, options, selector, ..Object::default() };
        if od.ObjectType == MQOT_Q {
            self.open_queue(&mut object, od, may_create)?;
        } else {
            self.attributes(object.object_type, &object.name)?;
        }
        (od.ResolvedQName, od.ResolvedQMgrName) =
            (names::short(&object.resolved.0), field::padded(&object.resolved.1));
        od.ResolvedType = od.ObjectType;
        let handle = handles::unused(&self.objects);
        self.objects.insert(handle, object);
        Ok(handle)
    }

    fn open_queue(&mut self, object: &mut Object, od: &mut MQOD, may_create: bool) -> Result {
        let context = context::authorities(object.options);
        let facts: Attributes =
            self.ask(&json!({ "open": { "queue": object.name, "context": context } }))?;
        let text = |keyword| facts.get(keyword).and_then(Value::as_str).filter(|it| !it.is_empty());
        object.lifetime = match text("DEFTYPE") {
            Some("PERMDYN") => Lifetime::Permanent,
            Some("TEMPDYN") => Lifetime::Temporary,
            _ => Lifetime::Predefined,
        };
        object.persistent_by_default = text("DEFPSIST") == Some("YES");
        object.property_option = match text("PROPCTL") {
            Some("NONE") => MQGMO_NO_PROPERTIES,
            Some("ALL" | "FORCE") => MQGMO_PROPERTIES_FORCE_MQRFH2,
            _ => MQGMO_PROPERTIES_COMPATIBILITY,
        };
        object.name = text("QUEUE").unwrap_or(&object.name).into();
        self.user = text("USERID").unwrap_or_default().into();
        object.is_creator = text("TYPE") == Some("QMODEL");
        require(may_create || !object.is_creator, MQRC_Q_TYPE_ERROR, "MQPUT1 cannot open a model")?;
        let is_temporary = object.lifetime == Lifetime::Temporary;
        let dynamic = object.is_creator.then(|| dynamic_name(od)).transpose()?;
        if !object.is_creator {
            self.check_authority(object)?;
        }
        self.attach(object, dynamic.map(|name| Dynamic { name, is_temporary }))?;
        let local = self.client.queue_manager();
        if object.is_creator {
            (od.ObjectName, od.ObjectQMgrName) =
                (field::padded(&object.name), field::padded(&local));
        }
        let queue = text("RNAME").filter(|_| !object.is_creator).unwrap_or(&object.name);
        object.resolved = (queue.into(), text("RQMNAME").map_or(local, Into::into));
        object.is_remote = facts.get("REMOTE") == Some(&Value::Bool(true));
        Ok(())
    }

    /// As in MQ, it is the open that fails. The server checks the other uses as links attach.
    fn check_authority(&mut self, object: &Object) -> Result {
        if object.options & MQOO_INQUIRE != 0 {
            match self.attributes(MQOT_Q, &object.name) {
                // It is to be made on demand, which only a link can ask for.
                Err(it)
                    if it.reason == MQRC_UNKNOWN_OBJECT_NAME
                        && accesses(object.options).next().is_some() => {}
                inquiry => _ = inquiry?,
            }
        }
        if object.options & MQOO_SET != 0 {
            self.ask(&json!({ "set": { "queue": object.name, "attributes": {} } }))?;
        }
        Ok(())
    }

    /// All of its links, or none.
    fn attach(&mut self, object: &mut Object, mut dynamic: Option<Dynamic>) -> Result {
        // A browser cannot make a queue.
        let needs_maker = dynamic.is_some() && object.options & INPUT == 0;
        for access in accesses(object.options | if needs_maker { MQOO_OUTPUT } else { 0 }) {
            let selector =
                if access == Access::Put { String::new() } else { object.selector.clone() };
            let opening =
                Opening { queue: object.name.clone(), access, dynamic: dynamic.take(), selector };
            match self.client.open_with(opening) {
                Ok(queue) => {
                    object.name = self.client.name(queue).unwrap_or_default().into();
                    object.links.push((access, queue));
                }
                Err(error) => return self.detach(object).and(Err(refused_link(error, object))),
            }
        }
        Ok(())
    }

    fn detach(&mut self, object: &mut Object) -> Result {
        object.cursor = None;
        let mut links = object.links.drain(..).rev();
        links.try_for_each(|(_, queue)| Ok(self.client.close_queue(queue)?))
    }

    pub fn close(&mut self, handle: i32, options: i32) -> Result {
        let deletions = MQCO_DELETE | MQCO_DELETE_PURGE;
        let object = self.object(handle)?;
        check_options(options, MQCO_QUIESCE, &[deletions])?;
        let deletes = options & deletions != 0
            && !(object.is_creator && object.lifetime == Lifetime::Temporary);
        let is_allowed = !deletes || object.lifetime == Lifetime::Permanent;
        let cause = "this handle cannot delete its object";
        require(is_allowed, MQRC_OPTION_NOT_VALID_FOR_TYPE, cause)?;
        let mut object = std::mem::take(object);
        self.objects.remove(&handle);
        self.detach(&mut object)?;
        if !deletes {
            return Ok(());
        }
        let purge = options & MQCO_DELETE_PURGE != 0;
        match self.ask(&json!({ "delete": { "queue": object.name, "purge": purge } })) {
            Err(failure) if failure.reason != MQRC_UNKNOWN_OBJECT_NAME => {
                // A close that fails leaves the handle open.
                if self.attach(&mut object, None).is_ok() {
                    self.objects.insert(handle, object);
                }
                Err(failure)
            }
            _ => Ok(()),
        }
    }
}

fn refused_link(error: Error, object: &Object) -> Failure {
    match &error {
        Error::Refused(refusal) if refusal.reason().is_none() => match &*refusal.condition {
            condition::RESOURCE_LIMIT_EXCEEDED => failed(MQRC_HANDLE_NOT_AVAILABLE, error),
            _ if !object.selector.is_empty() => failed(MQRC_SELECTOR_SYNTAX_ERROR, error),
            _ => error.into(),
        },
        _ => error.into(),
    }
}
