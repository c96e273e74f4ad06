//! Protocol headers and SASL: everything before the `open` frame.
//!
//! SASL only establishes who the client is. Whether that is enough is decided at `open`, where a
//! refusal can say why.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::task::{self, Poll, ready};

use highbar_amqp::frame::{AMQP_PROTOCOL, Frame, HEAD_BYTES, Layer, SASL_PROTOCOL};
use highbar_amqp::{Sasl, SaslChallenge, SaslMechanisms, SaslOutcome, Symbols, condition};
use highbar_broker::security::{NAME_BYTES_MAX, PASSWORD_NEEDS_TLS, subject};
use highbar_broker::session::{Quoted, Refusal, Session};
use highbar_queues::Wait;

use super::context::Context;

const TLS_PROTOCOL: [u8; HEAD_BYTES] = *b"AMQP\x02\x01\x00\x00";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    /// Whatever the client sends, it is told that it must use TLS.
    LacksTls,
    FirstHeader,
    SaslInit,
    PlainResponse,
    AmqpHeader,
    Done,
}

impl Handshake {
    pub fn expects_header(self) -> bool {
        matches!(self, Self::LacksTls | Self::FirstHeader | Self::AmqpHeader)
    }

    /// The standard's way to refuse a header is to name a protocol that we do speak.
    pub fn on_header(
        self,
        header: [u8; HEAD_BYTES],
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        match (self, header) {
            (Self::LacksTls, _) => {
                context.output.raw(&TLS_PROTOCOL);
                Err(Refusal::new(condition::FRAMING_ERROR, "it did not use TLS (amqps://)"))
            }
            (Self::FirstHeader, SASL_PROTOCOL) => {
                let mechanisms = Symbols::Slice(mechanisms(context));
                context.output.raw(&SASL_PROTOCOL);
                context.output.sasl(&SaslMechanisms { mechanisms });
                Ok(Self::SaslInit)
            }
            (_, AMQP_PROTOCOL) => {
                context.output.raw(&AMQP_PROTOCOL);
                Ok(Self::Done)
            }
            _ => {
                let ours = if self == Self::FirstHeader { &SASL_PROTOCOL } else { &AMQP_PROTOCOL };
                context.output.raw(ours);
                let hint =
                    if header.starts_with(b"\x16\x03") { "; TLS needs --tls-cert" } else { "" };
                let cause =
                    format_args!("it began with \"{}\", not AMQP 1.0{hint}", header.escape_ascii());
                Err(Refusal::new(condition::FRAMING_ERROR, cause))
            }
        }
    }

    /// After `Pending`, the same frame must be offered again.
    pub fn on_frame(self, frame: &Frame<'_>, context: &mut Context) -> Poll<Result<Self, Refusal>> {
        let next = ready!(self.authenticate(frame, context));
        let code = match next {
            Ok(Self::PlainResponse) => {
                context.output.sasl(&SaslChallenge { challenge: &[] });
                return Poll::Ready(next);
            }
            Ok(_) => SaslOutcome::OK,
            // An outcome answers an attempt to sign in, which such a frame is not.
            Err(ref it)
                if matches!(it.condition, condition::ILLEGAL_STATE | condition::DECODE_ERROR) =>
            {
                return Poll::Ready(next);
            }
            // Its users may be behind the active's, and a client that is told "no" stops trying.
            Err(_) if !context.system.replica.is_serving() => SaslOutcome::TRY_LATER,
            Err(_) => SaslOutcome::AUTHENTICATION_FAILED,
        };
        context.output.sasl(&SaslOutcome { code, additional_data: None });
        Poll::Ready(next)
    }

    fn authenticate(self, frame: &Frame<'_>, context: &mut Context) -> Poll<Result<Self, Refusal>> {
        let (sasl, _) =
            frame.decode().map_err(|error| Refusal::new(condition::DECODE_ERROR, error))?;
        let (system, applicant) = (&context.system, &context.session.applicant);
        let checked = match (self, frame.layer, sasl) {
            (Self::SaslInit, Layer::Sasl, Sasl::Init(init)) => {
                match (init.mechanism.0, init.initial_response.unwrap_or_default()) {
                    ("ANONYMOUS", _) => Ok(()),
                    ("PLAIN", _) if !system.security.takes_password_from(applicant) => {
                        Err(unauthorized(PASSWORD_NEEDS_TLS))
                    }
                    ("PLAIN", []) => return Poll::Ready(Ok(Self::PlainResponse)),
                    ("PLAIN", response) => ready!(plain(response, context)),
                    ("EXTERNAL", wanted) => external(wanted, context),
                    (other, _) => Err(Refusal::not_offered(format_args!(
                        "SASL mechanisms such as {}",
                        Quoted(other)
                    ))),
                }
            }
            (Self::PlainResponse, Layer::Sasl, Sasl::Response(it)) => {
                ready!(plain(it.response, context))
            }
            _ => Err(Refusal::illegal("a SASL frame is out of place")),
        };
        Poll::Ready(checked.map(|()| Self::AmqpHeader))
    }
}

/// In order of preference. Clients take EXTERNAL whenever it is offered, even if they have a
/// password that would do better. One that is not offered PLAIN keeps its password to itself.
fn mechanisms(context: &Context) -> &'static [&'static str] {
    let (security, applicant) = (&context.system.security, &context.session.applicant);
    if security.knows_certificate(applicant) {
        &["EXTERNAL", "PLAIN", "ANONYMOUS"]
    } else if !security.takes_password_from(applicant) {
        &["ANONYMOUS"]
    } else if security.has_users() {
        &["PLAIN", "ANONYMOUS"]
    } else {
        // A client that can do without credentials need not ask its user for any.
        &["ANONYMOUS", "PLAIN"]
    }
}

fn unauthorized(cause: &str) -> Refusal {
    Refusal::new(condition::UNAUTHORIZED_ACCESS, cause)
}

fn external(wanted_user: &[u8], context: &Context) -> Result<(), Refusal> {
    let subject = context.session.applicant.subject();
    let subject =
        subject.ok_or_else(|| unauthorized("SASL EXTERNAL needs a client certificate"))?;
    if wanted_user.is_empty()
        || subject::common_name(subject).map(str::as_bytes) == Some(wanted_user)
    {
        return Ok(());
    }
    Err(unauthorized("SASL EXTERNAL named a user other than its certificate's"))
}

fn plain(response: &[u8], context: &mut Context) -> Poll<Result<(), Refusal>> {
    let mut fields = response.split(|byte| *byte == 0);
    let [Some(wanted_user), Some(user), Some(password), None] = [(); 4].map(|()| fields.next())
    else {
        return Poll::Ready(Err(unauthorized("malformed SASL PLAIN response")));
    };
    let Session { applicant, waker, .. } = &mut context.session;
    let security = &context.system.security;
    if context.login.is_none() && !security.has_users() {
        security.pass_over_password(applicant);
        return Poll::Ready(Ok(()));
    }
    if !wanted_user.is_empty() && wanted_user != user {
        return Poll::Ready(Err(unauthorized("SASL PLAIN asked to act as another user")));
    }
    let login = context.login.get_or_insert_with(|| {
        let (security, address) = (security.clone(), applicant.address);
        let user = str::from_utf8(user).ok().filter(|user| user.len() <= NAME_BYTES_MAX);
        let (user, password) = (Rc::<str>::from(user.unwrap_or_default()), password.to_vec());
        Box::pin(async move { security.log_in(&user, &password, address).await.then_some(user) })
    });
    let checked = login.as_mut().poll(&mut task::Context::from_waker(waker));
    let user = ready!(context.system.qmgr.because(Wait::Login, checked));
    (context.login, applicant.logged_in_as) = (None, user.clone());
    Poll::Ready(user.map(drop).ok_or_else(|| unauthorized("its user name or password is wrong")))
}
