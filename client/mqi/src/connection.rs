//! One connection: its open objects and its unit of work.

use std::collections::BTreeMap;

use highbar_client::{Client, Error, Options, Unit};
use serde_json::{Map, Value, json};

use crate::constants::*;
use crate::failure::{Failure, OrFail, Result, failed, reason_of, require};
use crate::ids::Generator;
use crate::object::Object;

/// An object's attributes, by their MQSC keywords.
pub type Attributes = Map<String, Value>;

pub struct Connection {
    pub client: Client,
    pub objects: BTreeMap<i32, Object>,
    pub ids: Generator,
    /// Whom the server takes it for, as the last open said.
    pub user: String,
    pub application: String,
    /// The client channel's MaxMsgLength.
    pub data_bytes_max: usize,
    reconnects: bool,
    unit_messages: u64,
    /// MAXUMSGS, once it has been needed.
    unit_messages_max: Option<u64>,
}

impl Connection {
    pub fn new(client: Client, options: &Options, data_bytes_max: usize) -> Self {
        Self {
            client,
            objects: BTreeMap::new(),
            ids: Generator::new(),
            user: String::new(),
            application: options.application.clone(),
            data_bytes_max,
            reconnects: options.reconnect_for.is_some(),
            unit_messages: 0,
            unit_messages_max: None,
        }
    }

    /// Once the connection is lost for good, that is the reason for every failure.
    pub fn run(&mut self, call: impl FnOnce(&mut Self) -> Result) -> Result {
        self.client.check(Unit::Outside)?;
        call(self).map_err(|failure| {
            let Some(error) = self.client.broken() else { return failure };
            let reason = match error {
                _ if !self.reconnects => MQRC_CONNECTION_BROKEN,
                Error::Closed(Some(it)) if reason_of(it) == MQRC_CONNECTION_BROKEN => reason_of(it),
                Error::WrongQueueManager(_) => MQRC_RECONNECT_QMID_MISMATCH,
                Error::Network(_) | Error::TimedOut { .. } => MQRC_RECONNECT_TIMED_OUT,
                _ => MQRC_RECONNECT_FAILED,
            };
            failed(reason, error)
        })
    }

    pub fn object(&mut self, handle: i32) -> Result<&mut Object> {
        let found = self.objects.get_mut(&handle);
        found.or_fail(MQRC_HOBJ_ERROR, "the connection has no such object open")
    }

    /// Asks the queue manager for something that AMQP's links cannot do. It may be asked twice.
    pub fn ask(&mut self, request: &Value) -> Result<Attributes> {
        let reply = self.client.query(&request.to_string())?;
        let mut reply: Value =
            serde_json::from_str(&reply).map_err(|error| failed(MQRC_UNEXPECTED_ERROR, error))?;
        if reply["outcome"] != "ok" {
            let reason = reply["reason"].as_i64().and_then(|reason| reason.try_into().ok());
            let cause = reply["messages"][0]["text"].as_str().unwrap_or_default();
            return Err(failed(reason.unwrap_or(MQRC_UNEXPECTED_ERROR), cause));
        }
        Ok(match reply.pointer_mut("/objects/0").map(Value::take) {
            Some(Value::Object(attributes)) => attributes,
            _ => Attributes::new(),
        })
    }

    /// The server would tell of a get too many only at the commit, by backing everything out.
    pub fn check_unit_limit(&mut self, unit: Unit) -> Result {
        self.client.check(unit)?;
        if unit == Unit::Outside {
            return Ok(());
        }
        let is_full =
            |this: &Self| this.unit_messages_max.is_none_or(|max| this.unit_messages >= max);
        if is_full(self) {
            let limits = self.ask(&json!({ "connect": {} }))?;
            self.unit_messages_max =
                Some(limits.get("MAXUMSGS").and_then(Value::as_u64).unwrap_or(u64::MAX));
        }
        let has_room = !is_full(self);
        require(has_room, MQRC_SYNCPOINT_LIMIT_REACHED, "the unit of work has MAXUMSGS messages")
    }

    pub fn count_in(&mut self, unit: Unit) {
        self.unit_messages += u64::from(unit == Unit::Inside);
    }

    pub fn commit(&mut self) -> Result {
        self.unit_messages = 0;
        Ok(self.client.commit()?)
    }

    pub fn back_out(&mut self) -> Result {
        self.unit_messages = 0;
        Ok(self.client.back_out()?)
    }

    /// As in MQ, it commits. The connection ends whatever happens.
    pub fn disconnect(mut self) -> Result {
        let committed = self.run(Self::commit);
        // All that matters has been confirmed, so there is nothing more to report.
        let _ = self.client.close();
        committed.map_err(|failure| match failure.reason {
            MQRC_BACKED_OUT => Failure { completion: MQCC_WARNING, ..failure },
            _ => failure,
        })
    }
}
