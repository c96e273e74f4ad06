//! The numbers of cmqc.h and cmqxc.h, which build.rs reads.
#![allow(dead_code, reason = "the headers name more than the library uses")]

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

pub const MQENC_NATIVE: i32 =
    if cfg!(target_endian = "big") { MQENC_NORMAL } else { MQENC_REVERSED };

pub const MQFMT_NONE: [u8; 8] = *b"        ";
pub const MQFMT_STRING: [u8; 8] = *b"MQSTR   ";
pub const MQFMT_AMQP: [u8; 8] = *b"MQAMQP  ";
pub const MQFMT_RF_HEADER_2: [u8; 8] = *b"MQHRF2  ";
pub const MQFMT_TRIGGER: [u8; 8] = *b"MQTRIG  ";

/// The name of a completion code or a reason code, as `prefix` says. Empty if it has none.
pub fn name_of(prefix: &str, code: i32) -> &'static std::ffi::CStr {
    let mut names = CODE_NAMES.iter().filter(|(value, _)| *value == code).map(|(_, name)| *name);
    names.find(|name| name.to_bytes().starts_with(prefix.as_bytes())).unwrap_or(c"")
}
