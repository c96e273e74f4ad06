//! MQPUT and MQPUT1.

use std::sync::Arc;

use highbar_client::{Access, Unit};

use crate::charset::UTF_8;
use crate::connection::Connection;
use crate::constants::*;
use crate::descriptor::{self, Message};
use crate::extras::Extras;
use crate::failure::{Result, check_options, require, warning};
use crate::field::{self, padded};
use crate::object::Lifetime;
use crate::open::on_open_queue;
use crate::structures::{MQMD, MQOD, MQPMO};
use crate::{context, folders, forwarding, ids, names, rfh2};

const PRIORITY_MAX: i32 = 9;
const NUMBER_MAX: i32 = 999_999_999;

fn check_pmo(pmo: &MQPMO) -> Result {
    let alternatives = [
        MQPMO_SYNCPOINT | MQPMO_NO_SYNCPOINT,
        MQPMO_ASYNC_RESPONSE | MQPMO_SYNC_RESPONSE,
        context::GIVEN | MQPMO_NO_CONTEXT | MQPMO_DEFAULT_CONTEXT,
    ];
    let offered = MQPMO_NEW_MSG_ID | MQPMO_NEW_CORREL_ID | MQPMO_FAIL_IF_QUIESCING;
    let is_own_user = pmo.Options & MQPMO_ALTERNATE_USER_AUTHORITY == 0;
    require(is_own_user, MQRC_NOT_AUTHORIZED, "alternate users are not offered")?;
    check_options(pmo.Options, offered, &alternatives)?;
    require(pmo.RecsPresent == 0, MQRC_RECS_PRESENT_ERROR, "distribution lists are not offered")?;
    let has_no_handle = (pmo.OriginalMsgHandle, pmo.NewMsgHandle) == (0, 0);
    require(has_no_handle, MQRC_HMSG_ERROR, "message handles are not offered")
}

fn check_md(md: &MQMD) -> Result {
    let has_reply_queue = !field::is_blank(&md.ReplyToQ);
    let asks_for_reports =
        md.Report & (MQRO_EXCEPTION | MQRO_EXPIRATION | MQRO_PAN | MQRO_NAN) != 0;
    let in_range = |name, value, least, reason| {
        let is_in_range = (least..=NUMBER_MAX).contains(&value);
        require(is_in_range, reason, format_args!("{name} is out of range"))
    };
    in_range("MsgType", md.MsgType, 1, MQRC_MSG_TYPE_ERROR)?;
    if md.Expiry != MQEI_UNLIMITED {
        in_range("Expiry", md.Expiry, 1, MQRC_EXPIRY_ERROR)?;
    }
    in_range("Feedback", md.Feedback, 0, MQRC_FEEDBACK_ERROR)?;
    require(md.Priority >= MQPRI_PRIORITY_AS_Q_DEF, MQRC_PRIORITY_ERROR, "Priority is negative")?;
    let is_known = (0..=MQPER_PERSISTENCE_AS_Q_DEF).contains(&md.Persistence);
    require(is_known, MQRC_PERSISTENCE_ERROR, "Persistence is unknown")?;
    let can_be_answered = has_reply_queue || !(md.MsgType == MQMT_REQUEST || asks_for_reports);
    require(can_be_answered, MQRC_MISSING_REPLY_TO_Q, "ReplyToQ is blank")?;
    let stands_alone = md.MsgFlags & !MQMF_SEGMENTATION_ALLOWED == 0;
    require(stands_alone, MQRC_MSG_FLAGS_ERROR, "groups and segments are not offered")
}

/// Only a channel can owe a report of an exception: a local put that fails says so itself.
fn check_report(md: &MQMD, is_remote: bool) -> Result {
    let refuse =
        |options: i32, cause| require(md.Report & options == 0, MQRC_REPORT_OPTIONS_ERROR, cause);
    let confirmations = MQRO_COA_WITH_FULL_DATA | MQRO_COD_WITH_FULL_DATA;
    refuse(confirmations, "reports of arrival and delivery are not offered")?;
    if is_remote {
        refuse(MQRO_EXCEPTION, "MQRO_EXCEPTION is not offered for a remote queue")?;
    }
    let cause = "MQRO_DISCARD_MSG is not offered: the message would be a dead letter";
    refuse(MQRO_DISCARD_MSG, cause)?;
    refuse(MQRO_REJECT_UNSUP_MASK, "a report option is unknown")
}

fn warnings(md: &MQMD) -> Result {
    if md.Priority > PRIORITY_MAX {
        return Err(warning(MQRC_PRIORITY_EXCEEDS_MAXIMUM, "it is queued at priority 9"));
    }
    let unmade = MQRO_ACTIVITY | if md.Expiry == MQEI_UNLIMITED { 0 } else { MQRO_EXPIRATION };
    if md.Report & unmade != 0 {
        let cause = "no report of expiry or activity will be made";
        return Err(warning(MQRC_UNKNOWN_REPORT_OPTION, cause));
    }
    Ok(())
}

impl Connection {
    pub fn put(&mut self, handle: i32, md: &mut MQMD, pmo: &mut MQPMO, data: &[u8]) -> Result {
        let (local, data_bytes_max) = (self.client.queue_manager(), self.data_bytes_max);
        let object = self.object(handle)?;
        let (queue, opened_with) = (object.link(Access::Put)?, object.options);
        let is_remote = object.is_remote;
        check_pmo(pmo)?;
        check_report(md, is_remote)?;
        check_md(md)?;
        require(data.len() <= data_bytes_max, MQRC_DATA_LENGTH_ERROR, "it is over MaxMsgLength")?;
        let mut sent = *md;
        forwarding::unmark(&mut sent);
        let is_persistent = match md.Persistence {
            MQPER_PERSISTENCE_AS_Q_DEF => object.persistent_by_default,
            stated => stated == MQPER_PERSISTENT,
        };
        let would_be_lost = is_persistent && object.lifetime == Lifetime::Temporary;
        require(!would_be_lost, MQRC_PERSISTENT_NOT_ALLOWED, "the queue is temporary")?;
        let resolved = (names::short(&object.resolved.0), padded(&object.resolved.1));
        let now_ms = descriptor::now_ms();
        let user = self.give_context(&mut sent, pmo, opened_with, now_ms)?;
        let (forwarded, mut body) = (forwarding::recall(md, data), data);
        let folders = rfh2::strip(&mut sent, &mut body)?;
        let extras = self.extras(forwarded.clone(), pmo, folders, &mut sent)?;
        self.fill_blanks(&mut sent, pmo, &local);
        let unit = if pmo.Options & MQPMO_SYNCPOINT != 0 { Unit::Inside } else { Unit::Outside };
        self.check_unit_limit(unit)?;
        let message = Message { md: sent, data: body.into(), user: &user, extras };
        let put = self.client.put(queue, &descriptor::encode(&message, &local, now_ms), unit);
        // A program can look for a message that is in doubt only if it is told the IDs.
        if matches!(put, Ok(()) | Err(highbar_client::Error::InDoubt(_))) {
            (md.MsgId, md.CorrelId) = (sent.MsgId, sent.CorrelId);
            context::copy(&sent, &sent, md);
            // It may go to more queues with the descriptor as it is now.
            forwarded.inspect(|extras| forwarding::remember(md, data, extras));
        }
        put.map_err(on_open_queue)?;
        self.count_in(unit);
        (pmo.ResolvedQName, pmo.ResolvedQMgrName) = resolved;
        (pmo.KnownDestCount, pmo.UnknownDestCount) = ((!is_remote).into(), is_remote.into());
        pmo.InvalidDestCount = 0;
        warnings(md)
    }

    /// Those that it was got with or that its context passes on, and then those of its own header.
    fn extras(
        &self,
        forwarded: Option<Arc<Extras>>,
        pmo: &MQPMO,
        folders: Option<Vec<String>>,
        md: &mut MQMD,
    ) -> Result<Arc<Extras>> {
        let mut extras = match forwarded {
            // A header that was made for the program adds nothing, and would change some types.
            Some(extras)
                if folders.as_ref().is_none_or(|it| *it == folders::write(&extras, md)) =>
            {
                return Ok(extras);
            }
            Some(extras) => Arc::unwrap_or_clone(extras),
            None if pmo.Options & MQPMO_PASS_ALL_CONTEXT != 0 => {
                let saved = self.saved_context(pmo.Context)?;
                let passed = saved.extras.for_other_data();
                if saved.had_header { folders::unshown(&passed) } else { passed }
            }
            None => Extras::default(),
        };
        folders.map_or(Ok(()), |folders| folders::read(folders, md, &mut extras))?;
        Ok(extras.into())
    }

    fn fill_blanks(&mut self, md: &mut MQMD, pmo: &MQPMO, local: &str) {
        if matches!(md.CodedCharSetId, MQCCSI_Q_MGR | MQCCSI_INHERIT | MQCCSI_APPL) {
            md.CodedCharSetId = UTF_8;
        }
        if md.MsgId == ids::NONE || pmo.Options & MQPMO_NEW_MSG_ID != 0 {
            md.MsgId = self.ids.next();
        }
        if pmo.Options & MQPMO_NEW_CORREL_ID != 0 {
            md.CorrelId = self.ids.next();
        }
        if field::is_blank(&md.ReplyToQMgr) && !field::is_blank(&md.ReplyToQ) {
            md.ReplyToQMgr = padded(local);
        }
    }

    pub fn put_one(
        &mut self,
        od: &mut MQOD,
        md: &mut MQMD,
        pmo: &mut MQPMO,
        data: &[u8],
    ) -> Result {
        require(od.ObjectType == MQOT_Q, MQRC_OBJECT_TYPE_ERROR, "only a queue can be put to")?;
        let handle =
            self.open(od, MQOO_OUTPUT | (pmo.Options & context::GIVEN), String::new(), false)?;
        let put = self.put(handle, md, pmo, data);
        // Only a lost connection fails it, and that must not hide whether the message was put.
        let _ = self.close(handle, MQCO_NONE);
        put
    }
}
