//! The bodies of SASL frames: part 5 of the standard.

use crate::{Symbol, Symbols};

choice! {
    Sasl {
        Mechanisms(SaslMechanisms<'a>),
        Init(SaslInit<'a>),
        Challenge(SaslChallenge<'a>),
        Response(SaslResponse<'a>),
        Outcome(SaslOutcome<'a>),
    }
}

composite! {
    SaslMechanisms<'a> = 0x40 "sasl-mechanisms" {
        mechanisms: Symbols<'a>,
    }
    SaslInit<'a> = 0x41 "sasl-init" {
        mechanism: Symbol<'a>,
        initial_response: Option<&'a [u8]>,
        hostname: Option<&'a str>,
    }
    SaslChallenge<'a> = 0x42 "sasl-challenge" {
        challenge: &'a [u8],
    }
    SaslResponse<'a> = 0x43 "sasl-response" {
        response: &'a [u8],
    }
    SaslOutcome<'a> = 0x44 "sasl-outcome" {
        code: u8,
        additional_data: Option<&'a [u8]>,
    }
}

impl SaslOutcome<'_> {
    pub const OK: u8 = 0;
    pub const AUTHENTICATION_FAILED: u8 = 1;
    /// The standard calls it sys-temp.
    pub const TRY_LATER: u8 = 4;
}
