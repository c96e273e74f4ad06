//! The functions that C calls. Each asks of its pointers what `memory` does.
#![allow(clippy::missing_safety_doc, reason = "it is the same for all")]

use std::ffi::c_char;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use highbar_client::Credentials;

use crate::attributes::{SELECTORS_MAX, SET_TEXT_BYTES_MAX};
use crate::connect::Request;
use crate::constants::*;
use crate::failure::{Failure, OrFail, Result, failed, require, warning};
use crate::memory::{self, Lent, Output};
use crate::structures::*;
use crate::{charset, field, handles};

const BUFFER: (i32, i32) = (MQRC_BUFFER_LENGTH_ERROR, MQRC_BUFFER_ERROR);
const INTEGERS: (i32, i32) = (MQRC_INT_ATTR_COUNT_ERROR, MQRC_INT_ATTRS_ARRAY_ERROR);
const SELECTORS: (i32, i32) = (MQRC_SELECTOR_COUNT_ERROR, MQRC_SELECTOR_ERROR);
const TEXT: (i32, i32) = (MQRC_CHAR_ATTR_LENGTH_ERROR, MQRC_CHAR_ATTRS_ERROR);

/// Defines each call with its last two arguments, and its body as an unsafe block.
macro_rules! calls {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "two calls take no other pointer")]
        pub unsafe extern "C" fn $name($($argument: $type,)* completion: *mut i32, reason: *mut i32) {
            // SAFETY: the body only hands the program's pointers to `memory`, during the call.
            unsafe { conclude(stringify!($name), completion, reason, || $body) }
        }
    )*};
}

calls! {
    fn MQCONN(name: *const u8, hconn: *mut i32) {
        connect(name, None, hconn)
    }

    fn MQCONNX(name: *const u8, cno: *mut MQCNO, hconn: *mut i32) {
        connect(name, Some(cno), hconn)
    }

    fn MQDISC(hconn: *mut i32) {
        let connection = handles::remove(handle_at(hconn, MQRC_HCONN_ERROR)?)?;
        Output::one(hconn, MQRC_HCONN_ERROR)?.fill(&[MQHC_UNUSABLE_HCONN]);
        connection.disconnect()
    }

    fn MQOPEN(hconn: i32, od: *mut MQOD, options: i32, object: *mut i32) {
        let object = Output::one(object, MQRC_HOBJ_ERROR)?;
        object.fill(&[MQHO_UNUSABLE_HOBJ]);
        handles::with(hconn, |connection| {
            let mut od = Lent::new(od)?;
            let selector = selection_string(&od)?;
            object.fill(&[connection.open(&mut od, options, selector, true)?]);
            Ok(())
        })
    }

    fn MQCLOSE(hconn: i32, object: *mut i32, options: i32) {
        handles::with(hconn, |connection| {
            connection.close(handle_at(object, MQRC_HOBJ_ERROR)?, options)?;
            Output::one(object, MQRC_HOBJ_ERROR).map(|object| object.fill(&[MQHO_UNUSABLE_HOBJ]))
        })
    }

    fn MQPUT(
        hconn: i32, object: i32, md: *mut MQMD, pmo: *mut MQPMO,
        length: i32, buffer: *const u8,
    ) {
        handles::with(hconn, |connection| {
            let (mut md, mut pmo) = (Lent::new(md)?, Lent::new(pmo)?);
            connection.put(object, &mut md, &mut pmo, memory::bytes(buffer, length, BUFFER)?)
        })
    }

    fn MQPUT1(
        hconn: i32, od: *mut MQOD, md: *mut MQMD, pmo: *mut MQPMO,
        length: i32, buffer: *const u8,
    ) {
        handles::with(hconn, |connection| {
            let (mut od, mut md, mut pmo) = (Lent::new(od)?, Lent::new(md)?, Lent::new(pmo)?);
            connection.put_one(&mut od, &mut md, &mut pmo, memory::bytes(buffer, length, BUFFER)?)
        })
    }

    fn MQGET(
        hconn: i32, object: i32, md: *mut MQMD, gmo: *mut MQGMO,
        length: i32, buffer: *mut u8, data_length: *mut i32,
    ) {
        handles::with(hconn, |connection| {
            let (mut md, mut gmo) = (Lent::new(md)?, Lent::new(gmo)?);
            let buffer = Output::new(buffer, length, BUFFER)?;
            let data_length = Output::one(data_length, MQRC_DATA_LENGTH_ERROR)?;
            connection.get(object, &mut md, &mut gmo, buffer.count(), &mut |data| {
                buffer.fill(data);
                data_length.fill(&[data.len().try_into().unwrap_or(i32::MAX)]);
            })
        })
    }

    fn MQCMIT(hconn: i32) {
        handles::with(hconn, |connection| connection.commit())
    }

    fn MQBACK(hconn: i32) {
        handles::with(hconn, |connection| connection.back_out())
    }

    fn MQINQ(
        hconn: i32, object: i32, selector_count: i32, selectors: *const i32,
        integer_count: i32, integers: *mut i32, text_length: i32, text: *mut u8,
    ) {
        handles::with(hconn, |connection| {
            let selectors = selectors_at(selectors, selector_count)?;
            let integers = Output::new(integers, integer_count, INTEGERS)?;
            let text = Output::new(text, text_length, TEXT)?;
            let answer = connection.inquire(object, &selectors)?;
            integers.fill(&answer.integers);
            text.fill(&answer.text);
            answer.completion(integers.count(), text.count())
        })
    }

    fn MQSET(
        hconn: i32, object: i32, selector_count: i32, selectors: *const i32,
        integer_count: i32, integers: *const i32, text_length: i32, text: *const u8,
    ) {
        handles::with(hconn, |connection| {
            let selectors = selectors_at(selectors, selector_count)?;
            let integers = memory::values(integers, integer_count, selectors.len(), INTEGERS)?;
            let text = memory::values(text, text_length, SET_TEXT_BYTES_MAX, TEXT)?;
            connection.set(object, &selectors, &integers, &text)
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn MQCC_STR(completion: i32) -> *const c_char {
    name_of("MQCC_", completion).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn MQRC_STR(reason: i32) -> *const c_char {
    name_of("MQRC_", reason).as_ptr()
}

/// A call that could not say how it ended is not made.
unsafe fn conclude(
    name: &str,
    completion: *mut i32,
    reason: *mut i32,
    call: impl FnOnce() -> Result,
) {
    static TRACES: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("HIGHBAR_MQI_TRACE").is_some_and(|it| !it.is_empty()));
    let result = match completion.is_null() || reason.is_null() {
        true => Err(failed(MQRC_UNEXPECTED_ERROR, "CompCode or Reason is a null pointer")),
        false => catch_unwind(AssertUnwindSafe(call))
            .unwrap_or_else(|_| Err(failed(MQRC_UNEXPECTED_ERROR, "the library has a fault"))),
    };
    let codes =
        result.as_ref().map_or_else(|it| [it.completion, it.reason], |()| [MQCC_OK, MQRC_NONE]);
    for (place, code) in [completion, reason].into_iter().zip(codes) {
        // SAFETY: the caller's promise.
        if let Ok(place) = unsafe { Output::one(place, MQRC_NONE) } {
            place.fill(&[code]);
        }
    }
    if let Some(Failure { reason, cause, .. }) = result.err().filter(|_| *TRACES) {
        let (named, cause) =
            (name_of("MQRC_", reason).to_string_lossy(), cause.replace(char::is_control, "?"));
        let _ = writeln!(std::io::stderr(), "highbar: {name} gave {reason} {named}: {cause}");
    }
}

unsafe fn handle_at(place: *const i32, reason: i32) -> Result<i32> {
    // SAFETY: the caller's promise.
    unsafe { memory::values(place, 1, 1, (reason, reason)) }.map(|values| values[0])
}

unsafe fn selectors_at(start: *const i32, count: i32) -> Result<Vec<i32>> {
    let is_within_limit = count <= SELECTORS_MAX as i32;
    require(is_within_limit, MQRC_SELECTOR_LIMIT_EXCEEDED, "there are too many selectors")?;
    // SAFETY: the caller's promise.
    unsafe { memory::values(start, count, SELECTORS_MAX, SELECTORS) }
}

unsafe fn selection_string(od: &Lent<MQOD>) -> Result<String> {
    const REASON: i32 = MQRC_SELECTION_STRING_ERROR;
    const BYTES_MAX: usize = MQ_SELECTOR_LENGTH as usize;
    let MQCHARV { VSPtr, VSOffset, VSLength, VSCCSID, .. } = od.SelectionString;
    let start = od.follow::<u8>(VSPtr, VSOffset);
    // SAFETY: the caller's promise, which covers what the MQOD points to.
    let bytes = unsafe {
        match VSLength {
            MQVS_NULL_TERMINATED => {
                memory::terminated(start, BYTES_MAX + 1, failed(REASON, "VSPtr is null"))
            }
            _ => memory::values(start, VSLength, BYTES_MAX + 1, (REASON, REASON)),
        }
    }?;
    require(bytes.len() <= BYTES_MAX, REASON, "SelectionString is too long")?;
    let text = charset::decode(&bytes, if VSCCSID == MQCCSI_APPL { MQCCSI_Q_MGR } else { VSCCSID });
    Ok(text.or_fail(REASON, "SelectionString is not text in its VSCCSID")?.trim().into())
}

unsafe fn connect(name: *const u8, cno: Option<*mut MQCNO>, hconn: *mut i32) -> Result {
    // SAFETY: the caller's promise, which covers what the MQCNO points to.
    let (hconn, mut cno, request) = unsafe {
        let hconn = Output::one(hconn, MQRC_HCONN_ERROR)?;
        hconn.fill(&[MQHC_UNUSABLE_HCONN]);
        let if_null = failed(MQRC_Q_MGR_NAME_ERROR, "the name is a null pointer");
        let name = memory::terminated(name, MQ_Q_MGR_NAME_LENGTH as usize, if_null)?;
        let mut request = Request { queue_manager: field::text(&name), ..Request::default() };
        let cno = cno.map(|cno| Lent::new(cno)).transpose()?;
        if let Some(cno) = &cno {
            (request.flags, request.application) = (cno.Options, field::text(&cno.ApplName));
            request.cd = cno.nested(cno.ClientConnPtr, cno.ClientConnOffset)?.map(|cd| *cd);
            request.sco = cno.nested(cno.SSLConfigPtr, cno.SSLConfigOffset)?.map(|sco| *sco);
            let table = cno.follow::<u8>(cno.CCDTUrlPtr, cno.CCDTUrlOffset);
            let reasons = (MQRC_CCDT_URL_ERROR, MQRC_CCDT_URL_ERROR);
            let table = field::text(memory::bytes(table, cno.CCDTUrlLength, reasons)?);
            request.table = Some(table).filter(|table| !table.is_empty());
            if let Some(csp) = cno.nested(cno.SecurityParmsPtr, cno.SecurityParmsOffset)? {
                request.credentials = credentials(&csp)?;
            }
        }
        (hconn, cno, request)
    };
    let plan = request.plan()?;
    if let Some(existing) = handles::find(&plan) {
        hconn.fill(&[existing]);
        return Err(warning(MQRC_ALREADY_CONNECTED, "this thread has that connection"));
    }
    let mut connection = plan.connect()?;
    if let Some(cno) = &mut cno {
        cno.ConnectionId = connection.ids.next();
    }
    hconn.fill(&[handles::add(&plan, connection)]);
    Ok(())
}

unsafe fn credentials(csp: &Lent<MQCSP>) -> Result<Option<Credentials>> {
    let text = |(pointer, offset, length), length_max| {
        require(length <= length_max, MQRC_CSP_ERROR, "the user or password is too long")?;
        let start = csp.follow::<u8>(pointer, offset);
        // SAFETY: the caller's promise, which covers what the MQCSP points to.
        let bytes = unsafe { memory::bytes(start, length, (MQRC_CSP_ERROR, MQRC_CSP_ERROR)) }?;
        let bytes = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        str::from_utf8(bytes).ok().or_fail(MQRC_CSP_ERROR, "the user or password is not UTF-8")
    };
    match csp.AuthenticationType {
        MQCSP_AUTH_NONE => Ok(None),
        MQCSP_AUTH_USER_ID_AND_PWD => {
            let user = (csp.CSPUserIdPtr, csp.CSPUserIdOffset, csp.CSPUserIdLength);
            let password = (csp.CSPPasswordPtr, csp.CSPPasswordOffset, csp.CSPPasswordLength);
            let user = text(user, MQ_CLIENT_USER_ID_LENGTH)?;
            let password = text(password, MQ_CSP_PASSWORD_LENGTH)?;
            Ok(Some(Credentials { user: user.trim_end().into(), password: password.into() }))
        }
        MQCSP_AUTH_ID_TOKEN => Err(failed(MQRC_FUNCTION_NOT_SUPPORTED, "tokens are not offered")),
        _ => Err(failed(MQRC_CSP_ERROR, "AuthenticationType is unknown")),
    }
}
