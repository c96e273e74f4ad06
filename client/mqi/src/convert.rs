//! MQGMO_CONVERT.

use crate::charset::{self, UTF_8};
use crate::constants::*;
use crate::failure::{Result, warning};
use crate::field;
use crate::structures::MQMD;

/// Where an MQTM's two integers are.
const TRIGGER_INTEGERS: [usize; 2] = [4, 168];

/// The character set and the byte order that the getter asks for.
#[derive(Clone, Copy)]
pub struct Target {
    pub ccsid: i32,
    pub encoding: i32,
}

impl Target {
    pub const NATIVE: Self = Self { ccsid: UTF_8, encoding: MQENC_NATIVE };

    pub fn of(md: &MQMD) -> Self {
        let is_default = matches!(md.CodedCharSetId, MQCCSI_Q_MGR | MQCCSI_APPL);
        Self { ccsid: if is_default { UTF_8 } else { md.CodedCharSetId }, encoding: md.Encoding }
    }

    /// `None` if the data is right as it is. An `Err` is a warning, and it must stay as it is.
    pub fn convert(self, md: &MQMD, data: &[u8]) -> Result<Option<Vec<u8>>> {
        let (same_set, same_order) =
            (md.CodedCharSetId == self.ccsid, md.Encoding == self.encoding);
        match field::padded(field::trimmed(&md.Format)) {
            _ if data.is_empty() || (same_set && same_order) => Ok(None),
            MQFMT_STRING if same_set => Ok(None),
            MQFMT_STRING => self.text(md.CodedCharSetId, data).map(Some),
            MQFMT_TRIGGER if data.len() == MQTM_LENGTH_1 as usize => {
                self.trigger(md, data).map(Some)
            }
            _ => Err(warning(MQRC_FORMAT_ERROR, "only MQSTR and MQTRIG are converted")),
        }
    }

    fn text(self, ccsid: i32, data: &[u8]) -> Result<Vec<u8>> {
        let known = |ccsid, reason| match charset::is_known(ccsid) {
            true => Ok(()),
            false => Err(warning(reason, format_args!("CCSID {ccsid} is not offered"))),
        };
        known(ccsid, MQRC_SOURCE_CCSID_ERROR)?;
        known(self.ccsid, MQRC_TARGET_CCSID_ERROR)?;
        let text = charset::decode(data, ccsid);
        let converted = text.and_then(|text| charset::encode(&text, self.ccsid).map(Vec::from));
        converted
            .ok_or_else(|| warning(MQRC_NOT_CONVERTED, "a character is not in one of the sets"))
    }

    fn trigger(self, md: &MQMD, data: &[u8]) -> Result<Vec<u8>> {
        let mut text = data.to_vec();
        TRIGGER_INTEGERS.into_iter().for_each(|at| text[at..at + 4].fill(0));
        let ccsid = md.CodedCharSetId;
        let mut converted = if ccsid == self.ccsid { text } else { self.text(ccsid, &text)? };
        if converted.len() != data.len() {
            return Err(warning(MQRC_CONVERTED_STRING_TOO_BIG, "a field would change its width"));
        }
        for at in TRIGGER_INTEGERS {
            converted[at..at + 4].copy_from_slice(&data[at..at + 4]);
            if (md.Encoding ^ self.encoding) & MQENC_INTEGER_MASK != 0 {
                converted[at..at + 4].reverse();
            }
        }
        Ok(converted)
    }
}
