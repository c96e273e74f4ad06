//! A message's context: who put it, and from where.

use crate::connection::Connection;
use crate::constants::*;
use crate::descriptor::with_context;
use crate::failure::{OrFail, Result, require};
use crate::field::{self, padded};
use crate::object::Saved;
use crate::structures::{MQMD, MQPMO};

/// For these four, MQPMO and MQOPEN use the same bits.
pub const GIVEN: i32 = MQPMO_PASS_IDENTITY_CONTEXT
    | MQPMO_PASS_ALL_CONTEXT
    | MQPMO_SET_IDENTITY_CONTEXT
    | MQPMO_SET_ALL_CONTEXT;

/// What the options of an open need, as SET AUTHREC names it.
pub fn authorities(options: i32) -> Vec<&'static str> {
    let named = [
        (MQOO_PASS_IDENTITY_CONTEXT, "PASSID"),
        (MQOO_PASS_ALL_CONTEXT, "PASSALL"),
        (MQOO_SET_IDENTITY_CONTEXT, "SETID"),
        (MQOO_SET_ALL_CONTEXT, "SETALL"),
    ];
    named.into_iter().filter(|(option, _)| options & option != 0).map(|(_, name)| name).collect()
}

pub fn copy(identity: &MQMD, origin: &MQMD, to: &mut MQMD) {
    (to.UserIdentifier, to.AccountingToken) = (identity.UserIdentifier, identity.AccountingToken);
    to.ApplIdentityData = identity.ApplIdentityData;
    (to.PutApplType, to.PutApplName) = (origin.PutApplType, origin.PutApplName);
    (to.PutDate, to.PutTime) = (origin.PutDate, origin.PutTime);
    to.ApplOriginData = origin.ApplOriginData;
}

impl Connection {
    /// Returns the whole name of the user that `md` then has.
    pub fn give_context(
        &self,
        md: &mut MQMD,
        pmo: &MQPMO,
        opened_with: i32,
        now_ms: i64,
    ) -> Result<Vec<u8>> {
        let asked = pmo.Options & (GIVEN | MQPMO_NO_CONTEXT);
        let (allowed_by, reason) = match asked {
            MQPMO_PASS_IDENTITY_CONTEXT => (GIVEN, MQRC_NOT_OPEN_FOR_PASS_IDENT),
            MQPMO_PASS_ALL_CONTEXT => {
                (MQOO_PASS_ALL_CONTEXT | MQOO_SET_ALL_CONTEXT, MQRC_NOT_OPEN_FOR_PASS_ALL)
            }
            MQPMO_SET_IDENTITY_CONTEXT => {
                (MQOO_SET_IDENTITY_CONTEXT | MQOO_SET_ALL_CONTEXT, MQRC_NOT_OPEN_FOR_SET_IDENT)
            }
            MQPMO_SET_ALL_CONTEXT => (MQOO_SET_ALL_CONTEXT, MQRC_NOT_OPEN_FOR_SET_ALL),
            _ => (MQOO_OUTPUT, MQRC_NOT_OPEN_FOR_OUTPUT),
        };
        let is_allowed = opened_with & allowed_by != 0;
        require(is_allowed, reason, "MQOPEN's options do not allow that context")?;
        let default = match asked {
            MQPMO_NO_CONTEXT => with_context(b"", MQAT_NO_CONTEXT, "", None),
            _ => with_context(self.user.as_bytes(), MQAT_UNIX, &self.application, Some(now_ms)),
        };
        let passes = asked & (MQPMO_PASS_IDENTITY_CONTEXT | MQPMO_PASS_ALL_CONTEXT) != 0;
        let saved = passes.then(|| self.saved_context(pmo.Context)).transpose()?;
        let given = saved.map_or(*md, |saved| saved.md);
        let gives_origin = asked & (MQPMO_PASS_ALL_CONTEXT | MQPMO_SET_ALL_CONTEXT) != 0;
        let identity = if asked & GIVEN != 0 { &given } else { &default };
        copy(identity, if gives_origin { &given } else { &default }, md);
        Ok(match saved {
            Some(saved) => saved.user.clone(),
            None if md.UserIdentifier == padded(&self.user) => self.user.clone().into(),
            None => field::trimmed(&md.UserIdentifier).into(),
        })
    }

    pub fn saved_context(&self, handle: i32) -> Result<&Saved> {
        let input = self.objects.get(&handle).filter(|it| it.options & MQOO_SAVE_ALL_CONTEXT != 0);
        let input =
            input.or_fail(MQRC_CONTEXT_HANDLE_ERROR, "Context is no handle that saves context")?;
        input.context.as_ref().or_fail(MQRC_CONTEXT_NOT_AVAILABLE, "its last call took no message")
    }
}
