//! What is sent back. No header holds anything that a client chose.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::{String, ToString};
use core::fmt::Display;

use super::slots::Permit;

pub const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

/// A page of ours runs only our own files, cannot turn text into markup, and is never in a frame.
const PROTECTION: &str = "Content-Security-Policy: default-src 'none'; script-src 'self'; \
    style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n\
    X-Frame-Options: DENY\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: same-origin\r\n\
    Cache-Control: no-store\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(&'static str);

impl Status {
    pub const OK: Self = Self("200 OK");
    pub const BAD_REQUEST: Self = Self("400 Bad Request");
    pub const UNAUTHORIZED: Self = Self("401 Unauthorized");
    pub const FORBIDDEN: Self = Self("403 Forbidden");
    pub const NOT_FOUND: Self = Self("404 Not Found");
    pub const METHOD_NOT_ALLOWED: Self = Self("405 Method Not Allowed");
    pub const REQUEST_TIMEOUT: Self = Self("408 Request Timeout");
    pub const CONFLICT: Self = Self("409 Conflict");
    pub const LENGTH_REQUIRED: Self = Self("411 Length Required");
    pub const CONTENT_TOO_LARGE: Self = Self("413 Content Too Large");
    pub const UNSUPPORTED_MEDIA_TYPE: Self = Self("415 Unsupported Media Type");
    pub const MISDIRECTED: Self = Self("421 Misdirected Request");
    pub const HEADERS_TOO_LARGE: Self = Self("431 Request Header Fields Too Large");
    pub const UNAVAILABLE: Self = Self("503 Service Unavailable");
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    status: Status,
    cause: String,
    header: Option<&'static str>,
}

impl Refusal {
    pub fn new(status: Status, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string(), header: None }
    }

    pub fn with_header(self, header: &'static str) -> Self {
        Self { header: Some(header), ..self }
    }
}

/// Each part is made when the one before has been sent.
pub enum Body {
    Whole(Cow<'static, str>),
    Parts { parts: Box<dyn Iterator<Item = String>>, _permit: Permit },
}

pub struct Response {
    status: Status,
    content_type: &'static str,
    header: Option<&'static str>,
    pub body: Body,
}

impl From<Refusal> for Response {
    fn from(Refusal { status, cause, header }: Refusal) -> Self {
        Self { header, ..Self::line(status, &cause) }
    }
}

impl Response {
    pub fn whole(content_type: &'static str, body: impl Into<Cow<'static, str>>) -> Self {
        Self { status: Status::OK, content_type, header: None, body: Body::Whole(body.into()) }
    }

    pub fn line(status: Status, text: &str) -> Self {
        Self { status, ..Self::whole(TEXT, highbar_runtime::console::escape_controls(text) + "\n") }
    }

    pub fn in_parts(
        content_type: &'static str,
        parts: impl Iterator<Item = String> + 'static,
        permit: Permit,
    ) -> Self {
        let body = Body::Parts { parts: Box::new(parts), _permit: permit };
        Self { body, ..Self::whole(content_type, "") }
    }

    /// Without `has_chunks`, only the end of the connection ends a body in parts.
    pub fn head(&self, keeps_alive: bool, has_chunks: bool) -> String {
        let Self { status: Status(status), content_type, header, body } = self;
        let mut head = format!("HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\n{PROTECTION}");
        let framing = match body {
            Body::Whole(text) => Some(format!("Content-Length: {}", text.len())),
            Body::Parts { .. } => has_chunks.then(|| "Transfer-Encoding: chunked".into()),
        };
        let closing = (!keeps_alive).then_some("Connection: close");
        for line in [framing.as_deref(), *header, closing, Some("")].into_iter().flatten() {
            head.extend([line, "\r\n"]);
        }
        head
    }
}

pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string")
}
