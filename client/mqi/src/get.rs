//! MQGET. Each asks the server for one message, so none waits in the client where another
//! getter could not have it.

use std::borrow::Cow;
use std::time::Duration;

use highbar_client::amqp::id::Id;
use highbar_client::amqp::{Header, Sections};
use highbar_client::{Access, Error, Queue, Received, Search, Settlement, Unit};

use crate::connection::Connection;
use crate::constants::*;
use crate::convert::Target;
use crate::descriptor::{self, Message};
use crate::failure::{Failure, OrFail, Result, check_options, failed, require, warning};
use crate::field::{self, padded};
use crate::object::{Cursor, Saved};
use crate::open::on_open_queue;
use crate::structures::{MQGMO, MQMD};
use crate::{folders, forwarding, ids, names, rfh2};

const BROWSES: i32 = MQGMO_BROWSE_FIRST | MQGMO_BROWSE_NEXT | MQGMO_BROWSE_MSG_UNDER_CURSOR;
const IN_UNIT: i32 = MQGMO_SYNCPOINT | MQGMO_SYNCPOINT_IF_PERSISTENT;
const PROPERTIES: i32 =
    MQGMO_NO_PROPERTIES | MQGMO_PROPERTIES_COMPATIBILITY | MQGMO_PROPERTIES_FORCE_MQRFH2;
/// How many messages with the same IDs, or with none, may stand before the one under the cursor.
const NAMESAKES_MAX: usize = 4096;

/// What a get returns to the program.
struct Answer<'a> {
    /// With its MQRFH2 before its data, if it `has_header`.
    message: Message<'a>,
    has_header: bool,
    /// At worst a warning.
    completion: Result,
}

impl Answer<'_> {
    fn leaves_message(&self) -> bool {
        let reason = self.completion.as_ref().err().map(|failure| failure.reason);
        matches!(reason, Some(MQRC_TRUNCATED_MSG_FAILED | MQRC_DATA_LENGTH_ERROR))
    }
}

/// One call.
struct Get<'a> {
    handle: i32,
    md: &'a mut MQMD,
    gmo: &'a mut MQGMO,
    buffer_bytes: usize,
    data_bytes_max: usize,
    /// One of [`PROPERTIES`].
    property_option: i32,
    /// Is given all of the data, however little room there is.
    deliver: &'a mut dyn FnMut(&[u8]),
}

fn check(gmo: &MQGMO) -> Result {
    // No message is in segments, and every call fails while the queue manager quiesces.
    let always_so = MQGMO_FAIL_IF_QUIESCING | MQGMO_COMPLETE_MSG | MQGMO_ALL_SEGMENTS_AVAILABLE;
    let offered = always_so | MQGMO_WAIT | MQGMO_ACCEPT_TRUNCATED_MSG | MQGMO_CONVERT;
    let alternatives = [
        IN_UNIT | MQGMO_NO_SYNCPOINT,
        BROWSES | MQGMO_MSG_UNDER_CURSOR,
        BROWSES | IN_UNIT,
        PROPERTIES,
    ];
    check_options(gmo.Options, offered, &alternatives)?;
    let by_id = gmo.MatchOptions & !(MQMO_MATCH_MSG_ID | MQMO_MATCH_CORREL_ID) == 0;
    require(by_id, MQRC_MATCH_OPTIONS_ERROR, "only MsgId and CorrelId can be matched")?;
    let is_interval = gmo.Options & MQGMO_WAIT == 0 || gmo.WaitInterval >= MQWI_UNLIMITED;
    require(is_interval, MQRC_WAIT_INTERVAL_ERROR, "WaitInterval is negative")?;
    require(gmo.MsgHandle == 0, MQRC_HMSG_ERROR, "message handles are not offered")
}

impl Get<'_> {
    fn has(&self, option: i32) -> bool {
        self.gmo.Options & option != 0
    }

    fn selector(&self) -> String {
        let wanted = |option, id| {
            if self.gmo.MatchOptions & option != 0 { ids::forms(id) } else { Vec::new() }
        };
        ids::selector(
            &wanted(MQMO_MATCH_MSG_ID, &self.md.MsgId),
            &wanted(MQMO_MATCH_CORREL_ID, &self.md.CorrelId),
        )
    }

    fn search<'a>(&self, selector: &'a str, from_start: bool) -> Search<'a> {
        let wait = match self.gmo.WaitInterval {
            _ if !self.has(MQGMO_WAIT) => Duration::ZERO,
            ms => u64::try_from(ms).map_or(Duration::MAX, Duration::from_millis),
        };
        Search { wait, selector, from_start }
    }

    /// Those of the MQRFH2 that the program is to get, if it is to get one.
    fn folders(&self, Message { md, extras, .. }: &Message<'_>) -> Option<Vec<String>> {
        match (self.property_option, &extras.folders) {
            (MQGMO_NO_PROPERTIES, _) => None,
            (MQGMO_PROPERTIES_FORCE_MQRFH2, None) => {
                Some(folders::write(extras, md)).filter(|folders| !folders.is_empty())
            }
            (_, as_put) => as_put.clone(),
        }
    }

    fn answer<'m>(&self, message: &'m [u8]) -> Answer<'m> {
        let mut message = descriptor::decode(message, descriptor::now_ms());
        let folders = self.folders(&message);
        let Message { md, data, .. } = &mut message;
        let accepts = self.has(MQGMO_ACCEPT_TRUNCATED_MSG);
        let target = self.has(MQGMO_CONVERT).then(|| Target::of(self.md));
        let header_bytes = folders.as_deref().map_or(0, rfh2::length);
        let fits = |data: &[u8]| header_bytes + data.len() <= self.buffer_bytes;
        let mut completion = Ok(());
        match target.map(|target| (target, target.convert(md, data))) {
            Some((_, Ok(Some(converted)))) if fits(data) && !fits(&converted) && !accepts => {
                completion = Err(warning(MQRC_CONVERTED_MSG_TOO_BIG, "it fits only unconverted"));
            }
            Some((target, Ok(converted))) => {
                (md.CodedCharSetId, md.Encoding) = (target.ccsid, target.encoding);
                *data = converted.map_or(std::mem::take(data), Cow::Owned);
            }
            Some((_, Err(warning))) => completion = Err(warning),
            None => {}
        }
        if let Some(folders) = &folders {
            *data = rfh2::prepend(md, data, folders, target.unwrap_or(Target::NATIVE)).into();
        }
        let cause = format_args!("the data is {} bytes", data.len());
        if data.len().min(self.buffer_bytes) > self.data_bytes_max {
            completion =
                Err(failed(MQRC_DATA_LENGTH_ERROR, format_args!("{cause}, over MaxMsgLength")));
        } else if data.len() > self.buffer_bytes {
            let reason =
                if accepts { MQRC_TRUNCATED_MSG_ACCEPTED } else { MQRC_TRUNCATED_MSG_FAILED };
            completion = Err(warning(reason, cause));
        }
        Answer { message, has_header: folders.is_some(), completion }
    }

    fn hand_over(&mut self, answer: Answer<'_>, connection: &mut Connection) -> Result {
        let takes = !self.has(BROWSES) && !answer.leaves_message();
        let Answer { message: Message { md, data, user, extras }, has_header, completion } = answer;
        *self.md = MQMD { StrucId: self.md.StrucId, Version: self.md.Version, ..md };
        if field::is_blank(&self.md.ReplyToQMgr) {
            self.md.ReplyToQMgr = padded(connection.client.queue_manager());
        }
        forwarding::remember(self.md, &data, &extras);
        let object = connection.object(self.handle)?;
        object.context =
            takes.then(|| Saved { md, user: user.into(), extras, had_header: has_header });
        self.gmo.ResolvedQName = names::short(&object.resolved.0);
        self.gmo.ReturnedLength = data.len().min(self.buffer_bytes) as i32;
        let may_be_split = md.MsgFlags & MQMF_SEGMENTATION_ALLOWED != 0;
        self.gmo.Segmentation = if may_be_split { b'A' } else { b' ' };
        (self.gmo.GroupStatus, self.gmo.SegmentStatus) = (b' ', b' ');
        self.gmo.MsgToken = Default::default();
        (self.deliver)(&data);
        completion
    }
}

fn nothing_under_cursor() -> Failure {
    failed(MQRC_NO_MSG_UNDER_CURSOR, "no message has been browsed, or it has gone")
}

/// All but its header, which counts deliveries.
fn identity(message: &[u8]) -> &[u8] {
    &message[Header::of(message).map_or(0, |(_, bytes)| bytes)..]
}

impl Connection {
    pub fn get(
        &mut self,
        handle: i32,
        md: &mut MQMD,
        gmo: &mut MQGMO,
        buffer_bytes: usize,
        deliver: &mut dyn FnMut(&[u8]),
    ) -> Result {
        let (reconnections, data_bytes_max) = (self.client.reconnections(), self.data_bytes_max);
        let object = self.object(handle)?;
        check(gmo)?;
        object.context = None;
        object.cursor.take_if(|cursor| cursor.reconnections != reconnections);
        let asked = Some(gmo.Options & PROPERTIES).filter(|option| *option != 0);
        let property_option = asked.unwrap_or(object.property_option);
        let mut get =
            Get { handle, md, gmo, buffer_bytes, data_bytes_max, property_option, deliver };
        if get.has(BROWSES) { self.browse(&mut get) } else { self.take(&mut get) }
    }

    fn next_message(&mut self, queue: Queue, search: Search<'_>) -> Result<Received> {
        let found = self.client.get(queue, search).map_err(on_open_queue)?;
        found.or_fail(MQRC_NO_MSG_AVAILABLE, "no message was there or came")
    }

    fn browse(&mut self, get: &mut Get<'_>) -> Result {
        let object = self.object(get.handle)?;
        let (queue, selector) = (object.link(Access::Browse)?, get.selector());
        let stays = get.has(MQGMO_BROWSE_MSG_UNDER_CURSOR);
        let is_next = get.has(MQGMO_BROWSE_NEXT);
        let repeats =
            |cursor: &Cursor| stays || (is_next && cursor.repeats_for.as_ref() == Some(&selector));
        let again = match object.cursor.as_ref().is_some_and(repeats) {
            true => self.client.browse_again(queue).map_err(on_open_queue)?,
            false => None,
        };
        let received = match again {
            Some(received) => received,
            None if stays => return Err(nothing_under_cursor()),
            None => {
                self.object(get.handle)?.cursor.take_if(|_| !is_next);
                self.next_message(queue, get.search(&selector, !is_next))?
            }
        };
        let reconnections = self.client.reconnections();
        let mut cursor = Cursor { message: received.message, repeats_for: None, reconnections };
        let answer = get.answer(&cursor.message);
        cursor.repeats_for = (answer.leaves_message() && !stays).then_some(selector);
        let completion = get.hand_over(answer, self);
        self.object(get.handle)?.cursor = Some(cursor);
        completion
    }

    fn take(&mut self, get: &mut Get<'_>) -> Result {
        let queue = self.object(get.handle)?.link(Access::Get)?;
        let (selector, is_under_cursor) = (get.selector(), get.has(MQGMO_MSG_UNDER_CURSOR));
        loop {
            self.check_unit_limit(if get.has(IN_UNIT) { Unit::Inside } else { Unit::Outside })?;
            let received = match is_under_cursor {
                true => self.lock_under_cursor(get.handle, queue)?,
                false => self.next_message(queue, get.search(&selector, false))?,
            };
            let answer = get.answer(&received.message);
            if answer.leaves_message() {
                self.client.settle(&received, Settlement::Release)?;
                return get.hand_over(answer, self);
            }
            let is_persistent = answer.message.md.Persistence == MQPER_PERSISTENT;
            let is_inside = get.has(MQGMO_SYNCPOINT) || (get.has(IN_UNIT) && is_persistent);
            let unit = if is_inside { Unit::Inside } else { Unit::Outside };
            match self.client.accept(&received, unit) {
                Ok(()) => self.count_in(unit),
                // It went back to its queue with the connection, and no other work did.
                Err(Error::RolledBack) if unit == Unit::Outside => continue,
                // It may be gone from its queue, so the program must have it.
                Err(error @ Error::InDoubt(_)) => {
                    return get.hand_over(Answer { completion: Err(error.into()), ..answer }, self);
                }
                Err(error) => return Err(error.into()),
            }
            let is_this =
                |cursor: &mut Cursor| identity(&cursor.message) == identity(&received.message);
            self.object(get.handle)?.cursor.take_if(is_this);
            return get.hand_over(answer, self);
        }
    }

    /// AMQP cannot name a message, so this takes those with its IDs until one has its bytes.
    fn lock_under_cursor(&mut self, handle: i32, queue: Queue) -> Result<Received> {
        self.object(handle)?.link(Access::Browse)?;
        let cursor = self.objects.get(&handle).and_then(|object| object.cursor.as_ref());
        let wanted = &cursor.ok_or_else(nothing_under_cursor)?.message;
        let properties = Sections::new(wanted).properties().unwrap_or_default();
        let selector = ids::selector(
            Id::of_value(properties.message_id).as_slice(),
            Id::of_value(properties.correlation_id).as_slice(),
        );
        let mut others = Vec::new();
        let found = loop {
            match self.client.get(queue, Search { selector: &selector, ..Search::default() }) {
                Ok(Some(received)) if identity(&received.message) == identity(wanted) => {
                    break Ok(received);
                }
                Ok(Some(mut other)) => {
                    other.message = Vec::new();
                    others.push(other);
                    if others.len() > NAMESAKES_MAX {
                        let cause = "too many messages with the same IDs come before it";
                        break Err(failed(MQRC_RESOURCE_PROBLEM, cause));
                    }
                }
                Ok(None) => break Err(nothing_under_cursor()),
                Err(error) => break Err(on_open_queue(error)),
            }
        };
        others.iter().try_for_each(|other| self.client.settle(other, Settlement::Release))?;
        found
    }
}
