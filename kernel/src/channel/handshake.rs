//! Protocol headers and SASL: everything before the `open` frame.
//!
//! No users are defined, so any well-formed credentials pass. Who may connect is decided by the
//! listening address.

use highbar_amqp::frame::{AMQP_PROTOCOL, Frame, HEAD_BYTES, Layer, SASL_PROTOCOL};
use highbar_amqp::{Sasl, SaslChallenge, SaslMechanisms, SaslOutcome, Symbols, condition};

use super::output::Output;
use super::refusal::{Quoted, Refusal};

const MECHANISMS: &[&str] = &["ANONYMOUS", "PLAIN"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    FirstHeader,
    SaslInit,
    PlainResponse,
    AmqpHeader,
    Done,
}

impl Handshake {
    pub fn expects_header(self) -> bool {
        matches!(self, Self::FirstHeader | Self::AmqpHeader)
    }

    pub fn on_header(self, header: [u8; HEAD_BYTES], output: &mut Output) -> Result<Self, Refusal> {
        match (self, header) {
            (Self::FirstHeader, SASL_PROTOCOL) => {
                output.raw(&SASL_PROTOCOL);
                output.sasl(&SaslMechanisms { mechanisms: Symbols::Slice(MECHANISMS) });
                Ok(Self::SaslInit)
            }
            (_, AMQP_PROTOCOL) => {
                output.raw(&AMQP_PROTOCOL);
                Ok(Self::Done)
            }
            _ => {
                // The standard's way to refuse is to name a protocol that we do speak.
                output.raw(if self == Self::FirstHeader { &SASL_PROTOCOL } else { &AMQP_PROTOCOL });
                let cause =
                    format_args!("it began with \"{}\", not AMQP 1.0", header.escape_ascii());
                Err(Refusal::new(condition::FRAMING_ERROR, cause))
            }
        }
    }

    pub fn on_frame(self, frame: &Frame<'_>, output: &mut Output) -> Result<Self, Refusal> {
        let next = self.authenticate(frame);
        let code = match next {
            Ok(Self::PlainResponse) => {
                output.sasl(&SaslChallenge { challenge: &[] });
                return next;
            }
            Ok(_) => SaslOutcome::OK,
            Err(_) => SaslOutcome::AUTHENTICATION_FAILED,
        };
        output.sasl(&SaslOutcome { code, additional_data: None });
        next
    }

    fn authenticate(self, frame: &Frame<'_>) -> Result<Self, Refusal> {
        let (sasl, _) =
            frame.decode().map_err(|error| Refusal::new(condition::DECODE_ERROR, error))?;
        let plain = match (self, frame.layer, sasl) {
            (Self::SaslInit, Layer::Sasl, Sasl::Init(init)) => {
                match (init.mechanism.0, init.initial_response) {
                    ("ANONYMOUS", _) => return Ok(Self::AmqpHeader),
                    ("PLAIN", None | Some([])) => return Ok(Self::PlainResponse),
                    ("PLAIN", Some(response)) => response,
                    (other, _) => {
                        let others = format_args!("SASL mechanisms such as {}", Quoted(other));
                        return Err(Refusal::not_offered(others));
                    }
                }
            }
            (Self::PlainResponse, Layer::Sasl, Sasl::Response(response)) => response.response,
            _ => return Err(Refusal::illegal("a SASL frame is out of place")),
        };
        match plain.split(|byte| *byte == 0).count() {
            3 => Ok(Self::AmqpHeader),
            _ => Err(Refusal::new(condition::UNAUTHORIZED_ACCESS, "malformed SASL PLAIN response")),
        }
    }
}
