//! MQINQ and MQSET: between selectors and the keywords of MQSC.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::charset::UTF_8;
use crate::connection::{Attributes, Connection};
use crate::constants::*;
use crate::failure::{OrFail, Result, require, warning};
use crate::open::on_open_queue;
use crate::{field, names};

pub const SELECTORS_MAX: usize = 256;
/// Trigger data is the only text that can be set.
pub const SET_TEXT_BYTES_MAX: usize = SELECTORS_MAX * MQ_TRIGGER_DATA_LENGTH as usize;

#[derive(Clone, Copy)]
enum Shape {
    /// Or a flag, as 1 and 0.
    Number,
    Words(&'static [(&'static str, i32)]),
    /// The same on every Highbar.
    Always(i32),
    Text(i32),
    Name,
}

use Shape::{Always, Name, Number, Text, Words};

type Row = (i32, &'static str, Shape);

const INHIBITED: Shape = Words(&[("ENABLED", 0), ("DISABLED", 1)]);
const ENABLED: Shape = Words(&[("DISABLED", 0), ("ENABLED", 1)]);
const YES: Shape = Words(&[("NO", 0), ("YES", 1)]);

#[rustfmt::skip]
const ANY_OBJECT: &[Row] = &[
    (MQCA_ALTERATION_DATE,        "ALTDATE",  Text(MQ_DATE_LENGTH)),
    (MQCA_ALTERATION_TIME,        "ALTTIME",  Text(MQ_TIME_LENGTH)),
];

#[rustfmt::skip]
const QUEUE: &[Row] = &[
    (MQIA_BACKOUT_THRESHOLD,      "BOTHRESH", Number),
    (MQIA_CURRENT_Q_DEPTH,        "CURDEPTH", Number),
    (MQIA_DEF_BIND,               "DEFBIND",  Words(&[("OPEN", 0), ("NOTFIXED", 1), ("GROUP", 2)])),
    (MQIA_DEF_INPUT_OPEN_OPTION,  "DEFSOPT",  Words(&[("SHARED", MQOO_INPUT_SHARED), ("EXCL", MQOO_INPUT_EXCLUSIVE)])),
    (MQIA_DEF_PERSISTENCE,        "DEFPSIST", YES),
    (MQIA_DEF_PRIORITY,           "DEFPRTY",  Number),
    (MQIA_DEFINITION_TYPE,        "DEFTYPE",  Words(&[("PREDEFINED", 1), ("PERMDYN", 2), ("TEMPDYN", 3)])),
    (MQIA_DIST_LISTS,             "DISTL",    YES),
    (MQIA_HARDEN_GET_BACKOUT,     "HARDENBO", Number),
    (MQIA_INHIBIT_GET,            "GET",      INHIBITED),
    (MQIA_INHIBIT_PUT,            "PUT",      INHIBITED),
    (MQIA_MAX_MSG_LENGTH,         "MAXMSGL",  Number),
    (MQIA_MAX_Q_DEPTH,            "MAXDEPTH", Number),
    (MQIA_MSG_DELIVERY_SEQUENCE,  "MSGDLVSQ", Words(&[("PRIORITY", 0), ("FIFO", 1)])),
    (MQIA_OPEN_INPUT_COUNT,       "IPPROCS",  Number),
    (MQIA_OPEN_OUTPUT_COUNT,      "OPPROCS",  Number),
    (MQIA_PROPERTY_CONTROL,       "PROPCTL",  Words(&[("COMPAT", 0), ("NONE", 1), ("ALL", 2), ("FORCE", 3), ("V6COMPAT", 4)])),
    (MQIA_Q_DEPTH_HIGH_EVENT,     "QDPHIEV",  ENABLED),
    (MQIA_Q_DEPTH_HIGH_LIMIT,     "QDEPTHHI", Number),
    (MQIA_Q_DEPTH_LOW_EVENT,      "QDPLOEV",  ENABLED),
    (MQIA_Q_DEPTH_LOW_LIMIT,      "QDEPTHLO", Number),
    (MQIA_Q_DEPTH_MAX_EVENT,      "QDPMAXEV", ENABLED),
    (MQIA_Q_SERVICE_INTERVAL,     "QSVCINT",  Number),
    (MQIA_Q_SERVICE_INTERVAL_EVENT, "QSVCIEV", Words(&[("NONE", 0), ("HIGH", 1), ("OK", 2)])),
    (MQIA_Q_TYPE,                 "TYPE",     Words(&[("QLOCAL", MQQT_LOCAL), ("QALIAS", MQQT_ALIAS), ("QREMOTE", MQQT_REMOTE)])),
    (MQIA_RETENTION_INTERVAL,     "RETINTVL", Number),
    (MQIA_SHAREABILITY,           "SHARE",    Number),
    (MQIA_TRIGGER_CONTROL,        "TRIGGER",  Number),
    (MQIA_TRIGGER_DEPTH,          "TRIGDPTH", Number),
    (MQIA_TRIGGER_MSG_PRIORITY,   "TRIGMPRI", Number),
    (MQIA_TRIGGER_TYPE,           "TRIGTYPE", Words(&[("NONE", 0), ("FIRST", 1), ("EVERY", 2), ("DEPTH", 3)])),
    (MQIA_USAGE,                  "USAGE",    Words(&[("NORMAL", 0), ("XMITQ", 1)])),
    (MQCA_BACKOUT_REQ_Q_NAME,     "BOQNAME",  Name),
    (MQCA_BASE_Q_NAME,            "TARGET",   Name),
    (MQCA_CLUSTER_NAME,           "CLUSTER",  Name),
    (MQCA_CREATION_DATE,          "CRDATE",   Text(MQ_CREATION_DATE_LENGTH)),
    (MQCA_CREATION_TIME,          "CRTIME",   Text(MQ_CREATION_TIME_LENGTH)),
    (MQCA_INITIATION_Q_NAME,      "INITQ",    Name),
    (MQCA_PROCESS_NAME,           "PROCESS",  Name),
    (MQCA_Q_DESC,                 "DESCR",    Text(MQ_Q_DESC_LENGTH)),
    (MQCA_Q_NAME,                 "QUEUE",    Name),
    (MQCA_REMOTE_Q_MGR_NAME,      "RQMNAME",  Name),
    (MQCA_REMOTE_Q_NAME,          "RNAME",    Name),
    (MQCA_TRIGGER_DATA,           "TRIGDATA", Text(MQ_TRIGGER_DATA_LENGTH)),
    (MQCA_XMIT_Q_NAME,            "XMITQ",    Name),
];

#[rustfmt::skip]
const PROCESS: &[Row] = &[
    (MQIA_APPL_TYPE,              "APPLTYPE", Words(&[
        ("DEF", MQAT_DEFAULT), ("UNIX", MQAT_UNIX), ("CICS", MQAT_CICS), ("MVS", MQAT_MVS),
        ("IMS", MQAT_IMS), ("OS400", MQAT_OS400), ("WINDOWSNT", MQAT_WINDOWS_NT), ("TPF", MQAT_TPF),
    ])),
    (MQCA_APPL_ID,                "APPLICID", Text(MQ_PROCESS_APPL_ID_LENGTH)),
    (MQCA_ENV_DATA,               "ENVRDATA", Text(MQ_PROCESS_ENV_DATA_LENGTH)),
    (MQCA_PROCESS_DESC,           "DESCR",    Text(MQ_PROCESS_DESC_LENGTH)),
    (MQCA_PROCESS_NAME,           "PROCESS",  Name),
    (MQCA_USER_DATA,              "USERDATA", Text(MQ_PROCESS_USER_DATA_LENGTH)),
];

#[rustfmt::skip]
const QUEUE_MANAGER: &[Row] = &[
    (MQIA_CODED_CHAR_SET_ID,      "",         Always(UTF_8)),
    (MQIA_DIST_LISTS,             "",         Always(MQDL_NOT_SUPPORTED)),
    (MQIA_MAX_MSG_LENGTH,         "MAXMSGL",  Number),
    (MQIA_MAX_PRIORITY,           "MAXPRTY",  Number),
    (MQIA_MAX_UNCOMMITTED_MSGS,   "MAXUMSGS", Number),
    (MQIA_PLATFORM,               "",         Always(MQPL_UNIX)),
    (MQIA_SYNCPOINT,              "",         Always(MQSP_AVAILABLE)),
    (MQIA_TRIGGER_INTERVAL,       "TRIGINT",  Number),
    (MQCA_DEAD_LETTER_Q_NAME,     "DEADQ",    Name),
    (MQCA_DEF_XMIT_Q_NAME,        "DEFXMITQ", Name),
    (MQCA_Q_MGR_DESC,             "DESCR",    Text(MQ_Q_MGR_DESC_LENGTH)),
    (MQCA_Q_MGR_NAME,             "QMNAME",   Name),
];

/// The integers that can be set, with their values and the reason for any other.
const SETTABLE: &[(i32, RangeInclusive<i32>, i32)] = &[
    (MQIA_INHIBIT_GET, 0..=1, MQRC_INHIBIT_VALUE_ERROR),
    (MQIA_INHIBIT_PUT, 0..=1, MQRC_INHIBIT_VALUE_ERROR),
    (MQIA_DIST_LISTS, 0..=1, MQRC_SELECTOR_ERROR),
    (MQIA_TRIGGER_CONTROL, 0..=1, MQRC_TRIGGER_CONTROL_ERROR),
    (MQIA_TRIGGER_DEPTH, 1..=999_999_999, MQRC_TRIGGER_DEPTH_ERROR),
    (MQIA_TRIGGER_MSG_PRIORITY, 0..=9, MQRC_TRIGGER_MSG_PRIORITY_ERR),
    (MQIA_TRIGGER_TYPE, 0..=3, MQRC_TRIGGER_TYPE_ERROR),
];

fn row(object_type: i32, selector: i32) -> Result<Row> {
    let own = match object_type {
        MQOT_Q => QUEUE,
        MQOT_PROCESS => PROCESS,
        _ => QUEUE_MANAGER,
    };
    let found = own.iter().chain(ANY_OBJECT).find(|(it, ..)| *it == selector).copied();
    let cause = format_args!("selector {selector} is not offered for this object");
    found.or_fail(MQRC_SELECTOR_ERROR, cause)
}

#[derive(Default)]
pub struct Answer {
    pub integers: Vec<i32>,
    pub text: Vec<u8>,
    /// One of the selectors is for another type of queue.
    has_gap: bool,
}

impl Answer {
    fn add(&mut self, shape: Shape, value: Option<&Value>) {
        let word = value.and_then(Value::as_str);
        let number = match (shape, value) {
            (Name, _) => {
                let name = word.map(|name| field::text(&names::short(name)).into());
                return self.add(Text(MQ_OBJECT_NAME_LENGTH), name.as_ref());
            }
            (Text(width), _) => {
                let filler = if value.is_some() { b' ' } else { b'*' };
                let bytes = word.unwrap_or_default().bytes().chain(std::iter::repeat(filler));
                self.text.extend(bytes.take(width as usize));
                self.has_gap |= value.is_none();
                return;
            }
            (Always(number), _) => Some(number),
            (_, None) => None,
            (Words(words), _) => {
                let known =
                    words.iter().find(|(it, _)| Some(*it) == word).map(|(_, number)| *number);
                Some(known.or_else(|| word?.parse().ok()).unwrap_or(MQIAV_UNDEFINED))
            }
            (Number, Some(Value::Bool(flag))) => Some((*flag).into()),
            (Number, Some(value)) => {
                value.as_i64().map(|number| number.try_into().unwrap_or(i32::MAX))
            }
        };
        self.has_gap |= number.is_none();
        self.integers.push(number.unwrap_or(MQIAV_NOT_APPLICABLE));
    }

    /// Given the room that the program has for each kind.
    pub fn completion(&self, integer_count: usize, text_bytes: usize) -> Result {
        if self.has_gap {
            Err(warning(MQRC_SELECTOR_NOT_FOR_TYPE, "a selector is for another type of queue"))
        } else if integer_count < self.integers.len() {
            Err(warning(MQRC_INT_ATTR_COUNT_TOO_SMALL, "there are more integers"))
        } else if text_bytes < self.text.len() {
            Err(warning(MQRC_CHAR_ATTRS_TOO_SHORT, "there is more text"))
        } else {
            Ok(())
        }
    }
}

impl Connection {
    pub fn attributes(&mut self, object_type: i32, name: &str) -> Result<Attributes> {
        self.ask(&match object_type {
            MQOT_Q => json!({ "inquire": { "queue": name } }),
            MQOT_PROCESS => json!({ "inquire_process": { "process": name } }),
            _ => json!({ "inquire_qmgr": {} }),
        })
    }

    pub fn inquire(&mut self, handle: i32, selectors: &[i32]) -> Result<Answer> {
        let object = self.object(handle)?;
        let may_inquire = object.options & MQOO_INQUIRE != 0;
        require(may_inquire, MQRC_NOT_OPEN_FOR_INQUIRE, "MQOO_INQUIRE was not given")?;
        let (object_type, name) = (object.object_type, object.name.clone());
        let rows: Vec<_> =
            selectors.iter().map(|it| row(object_type, *it)).collect::<Result<_>>()?;
        let attributes = self.attributes(object_type, &name).map_err(on_open_queue)?;
        let mut answer = Answer::default();
        rows.into_iter().for_each(|(_, keyword, shape)| answer.add(shape, attributes.get(keyword)));
        Ok(answer)
    }

    /// All of them are set, or none.
    pub fn set(
        &mut self,
        handle: i32,
        selectors: &[i32],
        mut integers: &[i32],
        mut text: &[u8],
    ) -> Result {
        let object = self.object(handle)?;
        require(object.options & MQOO_SET != 0, MQRC_NOT_OPEN_FOR_SET, "MQOO_SET was not given")?;
        let mut attributes = Attributes::new();
        for &selector in selectors {
            let (_, keyword, shape) = row(MQOT_Q, selector)?;
            let value = if selector == MQCA_TRIGGER_DATA {
                let data = text.split_off(..MQ_TRIGGER_DATA_LENGTH as usize);
                let data = data.or_fail(MQRC_CHAR_ATTR_LENGTH_ERROR, "there is too little text")?;
                let data = str::from_utf8(field::trimmed(data));
                data.ok().or_fail(MQRC_CHAR_ATTRS_ERROR, "the text is not UTF-8")?.into()
            } else {
                integer(selector, shape, integers.split_off_first())?
            };
            attributes.insert(keyword.into(), value);
        }
        let request = json!({ "set": { "queue": object.name, "attributes": attributes } });
        self.ask(&request).map(drop).map_err(on_open_queue)
    }
}

fn integer(selector: i32, shape: Shape, number: Option<&i32>) -> Result<Value> {
    let settable = SETTABLE.iter().find(|(it, ..)| *it == selector);
    let (_, range, reason) =
        settable.or_fail(MQRC_SELECTOR_ERROR, format_args!("selector {selector} cannot be set"))?;
    let number = *number.or_fail(MQRC_INT_ATTR_COUNT_ERROR, "there are too few integers")?;
    require(range.contains(&number), *reason, "the value is out of range")?;
    Ok(match shape {
        Words(words) => words.iter().find(|(_, it)| *it == number).map(|(word, _)| *word).into(),
        _ if selector == MQIA_TRIGGER_CONTROL => (number == MQTC_ON).into(),
        _ => number.into(),
    })
}
