//! The MQRFH2 header: 36 fixed bytes, and then folders, each after its length. `folders` reads
//! and writes what they hold.

use crate::charset::{self, UTF_8};
use crate::constants::*;
use crate::convert::Target;
use crate::failure::{Failure, OrFail, Result, failed, require};
use crate::field::{self, padded};
use crate::structures::MQMD;

const ID: &str = "RFH ";
const FIXED_BYTES: usize = MQRFH_STRUC_LENGTH_FIXED_2 as usize;
/// Of all of a message's headers. They travel before its properties, where the server has a limit.
const BYTES_MAX: usize = 100 << 10;
const UTF_16: [i32; 3] = [1200, 13488, 17584];
/// Every EBCDIC set spells the names of formats as this one does.
const EBCDIC: i32 = 37;

fn is_reversed(encoding: i32) -> bool {
    encoding & MQENC_INTEGER_MASK == MQENC_INTEGER_REVERSED
}

fn malformed(cause: &str) -> Failure {
    failed(MQRC_RFH_ERROR, format_args!("the MQRFH2 {cause}"))
}

struct Fields<'a> {
    rest: &'a [u8],
    is_reversed: bool,
}

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| malformed("is shorter than its lengths say"))
    }

    fn number(&mut self) -> Result<i32> {
        let number = i32::from_be_bytes(padded(self.bytes(size_of::<i32>())?));
        Ok(if self.is_reversed { number.swap_bytes() } else { number })
    }

    fn length(&mut self) -> Result<usize> {
        usize::try_from(self.number()?).map_err(|_| malformed("has a negative length"))
    }

    fn folder(&mut self, ccsid: i32) -> Result<String> {
        let bytes = self.length().and_then(|length| self.bytes(length))?;
        let unit = if self.is_reversed { u16::from_le_bytes } else { u16::from_be_bytes };
        let text = if UTF_16.contains(&ccsid) {
            let units = bytes.as_chunks().0.iter().copied().map(unit);
            String::from_utf16(&units.take_while(|unit| *unit != 0).collect::<Vec<_>>()).ok()
        } else {
            require(ccsid == UTF_8, MQRC_RFH_ERROR, "NameValueCCSID is not UTF-8 or UTF-16")?;
            String::from_utf8(field::trimmed(bytes).into()).ok()
        };
        text.or_fail(MQRC_RFH_FORMAT_ERROR, "a folder is not in its NameValueCCSID")
    }
}

/// Takes every MQRFH2 off the front of `data`, and makes `md` describe the rest. Returns their
/// folders, or `None` if there was no such header.
pub fn strip(md: &mut MQMD, data: &mut &[u8]) -> Result<Option<Vec<String>>> {
    let (mut folders, whole_bytes) = (None, data.len());
    while padded(field::trimmed(&md.Format)) == MQFMT_RF_HEADER_2 {
        let mut fields = Fields { rest: data, is_reversed: is_reversed(md.Encoding) };
        let ccsid = if data.starts_with(ID.as_bytes()) { UTF_8 } else { EBCDIC };
        let text = |bytes| charset::decode(bytes, ccsid).unwrap_or_default();
        if text(fields.bytes(ID.len())?) != ID || fields.number()? != MQRFH_VERSION_2 {
            return Err(malformed("has the wrong StrucId or Version"));
        }
        let folder_bytes = fields.length()?.checked_sub(FIXED_BYTES);
        let folder_bytes = folder_bytes.ok_or_else(|| malformed("has too small a StrucLength"))?;
        md.Encoding = fields.number()?;
        match fields.number()? {
            MQCCSI_INHERIT | MQCCSI_UNDEFINED => {}
            ccsid => md.CodedCharSetId = ccsid,
        }
        md.Format = padded(&*text(fields.bytes(md.Format.len())?));
        require(fields.number()? == MQRFH_NONE, MQRC_RFH_ERROR, "the MQRFH2 has Flags")?;
        let name_value_ccsid = fields.number()?;
        let mut pairs = Fields { rest: fields.bytes(folder_bytes)?, ..fields };
        *data = fields.rest;
        if whole_bytes - data.len() > BYTES_MAX {
            return Err(malformed(&format!("is longer than {BYTES_MAX} bytes")));
        }
        let folders: &mut Vec<_> = folders.get_or_insert_default();
        while !pairs.rest.is_empty() {
            folders.push(pairs.folder(name_value_ccsid)?);
        }
    }
    Ok(folders)
}

fn padded_length(folder: &str) -> usize {
    folder.len().next_multiple_of(size_of::<i32>())
}

/// Of the header that [`prepend`] makes.
pub fn length(folders: &[String]) -> usize {
    FIXED_BYTES + folders.iter().map(|it| size_of::<i32>() + padded_length(it)).sum::<usize>()
}

/// Puts one MQRFH2 before the data that `md` describes, and makes `md` describe that header.
pub fn prepend(md: &mut MQMD, data: &[u8], folders: &[String], target: Target) -> Vec<u8> {
    let ccsid = if charset::is_known(target.ccsid) { target.ccsid } else { UTF_8 };
    let text = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        let converted = charset::encode(&text, ccsid).map(Vec::from);
        padded::<8>(converted.unwrap_or_default())
    };
    let number = if is_reversed(target.encoding) { i32::to_le_bytes } else { i32::to_be_bytes };
    let mut pairs = Vec::new();
    for folder in folders {
        let length = padded_length(folder);
        pairs.extend(number(length as i32));
        pairs.extend(folder.bytes().chain(std::iter::repeat(b' ')).take(length));
    }
    let length = length(folders) as i32;
    let before = [MQRFH_VERSION_2, length, md.Encoding, md.CodedCharSetId].map(number);
    let (id, format, after) =
        (text(ID.as_bytes()), text(&md.Format), [MQRFH_NONE, UTF_8].map(number));
    (md.Format, md.Encoding, md.CodedCharSetId) = (MQFMT_RF_HEADER_2, target.encoding, ccsid);
    [&id[..ID.len()], before.as_flattened(), &format, after.as_flattened(), &pairs, data].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::extras::Extras;
    use crate::structures::Versioned;

    const FOLDER: &str = "<usr><n dt='i4'>7</n><s>é</s></usr>";

    fn message(ccsid: i32, encoding: i32) -> (MQMD, Vec<u8>) {
        let mut md = MQMD { Format: MQFMT_STRING, CodedCharSetId: 819, ..MQMD::initial() };
        let data = prepend(&mut md, b"body", &[FOLDER.into()], Target { ccsid, encoding });
        (md, data)
    }

    #[test]
    fn a_header_in_any_set_and_byte_order_comes_off_again() {
        for (ccsid, encoding) in [(UTF_8, MQENC_REVERSED), (500, MQENC_S390)] {
            let (mut md, whole) = message(ccsid, encoding);
            let mut data = &whole[..];
            assert_eq!(strip(&mut md, &mut data), Ok(Some(vec![FOLDER.into()])));
            assert_eq!((md.Format, md.CodedCharSetId, data), (MQFMT_STRING, 819, &b"body"[..]));
        }
    }

    #[test]
    fn a_header_cut_anywhere_is_refused_and_one_with_any_byte_changed_causes_no_panic() {
        let (md, whole) = message(UTF_8, MQENC_NORMAL);
        for index in 0..whole.len() - b"body".len() {
            let cut = strip(&mut { md }, &mut &whole[..index]);
            assert_eq!(cut.unwrap_err().reason, MQRC_RFH_ERROR);
            for byte in 0..=u8::MAX {
                let mut changed = whole.clone();
                changed[index] = byte;
                if let Ok(Some(folders)) = strip(&mut { md }, &mut &changed[..]) {
                    _ = crate::folders::read(folders, &mut { md }, &mut Extras::default());
                }
            }
        }
    }
}
