//! The head of a request. Whatever two readers might frame differently is refused.

use alloc::string::String;

use super::limits::{BODY_BYTES_MAX, HEAD_BYTES_MAX, HEADERS_MAX};
use super::response::{Refusal, Status};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    pub path: String,
    query: String,
    pub is_version_1_1: bool,
    /// With any port. Only HTTP/1.0 may lack it.
    pub host: Option<String>,
    pub origin: Option<String>,
    /// What a browser says of the page that made the request.
    pub fetch_site: Option<String>,
    pub fetch_mode: Option<String>,
    pub authorization: Option<String>,
    pub is_json: bool,
    pub expects_continue: bool,
    pub keeps_alive: bool,
    pub head_bytes: usize,
    pub body_bytes: usize,
}

fn bad(cause: impl core::fmt::Display) -> Refusal {
    Refusal::new(Status::BAD_REQUEST, cause)
}

impl Request {
    /// `None` if it takes more than these bytes to tell.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Refusal> {
        let too_long = || {
            let cause =
                format_args!("a request may have {HEADERS_MAX} headers in {HEAD_BYTES_MAX} bytes");
            Refusal::new(Status::HEADERS_TOO_LARGE, cause)
        };
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(&bytes[..bytes.len().min(HEAD_BYTES_MAX)]) {
            Ok(httparse::Status::Complete(head_bytes)) => Self::of(&head, head_bytes).map(Some),
            Ok(httparse::Status::Partial) if bytes.len() < HEAD_BYTES_MAX => Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(too_long()),
            Err(error) => Err(bad(format_args!("this is not an HTTP/1.1 request: {error}"))),
        }
    }

    fn of(head: &httparse::Request<'_, '_>, head_bytes: usize) -> Result<Self, Refusal> {
        let header = |name| only_header(head.headers, name);
        let owned = |name| header(name).map(|value| value.map(String::from));
        let is_version_1_1 = head.version == Some(1);
        if header("Transfer-Encoding")?.is_some() {
            let cause = "a body needs a Content-Length, and no Transfer-Encoding";
            return Err(Refusal::new(Status::LENGTH_REQUIRED, cause));
        }
        let host = header("Host")?;
        if is_version_1_1 && host.is_none() {
            return Err(bad("the Host header is missing"));
        }
        let (authority, target) = split_target(head.path.unwrap_or_default())?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let lists = |name, word: &str| {
            let items = header(name)?.unwrap_or_default().split([',', ';']);
            Ok::<_, Refusal>(items.map(str::trim).position(|it| it.eq_ignore_ascii_case(word)))
        };
        Ok(Self {
            method: head.method.unwrap_or_default().into(),
            path: path.into(),
            query: query.into(),
            is_version_1_1,
            host: authority.or(host).map(String::from),
            origin: owned("Origin")?,
            fetch_site: owned("Sec-Fetch-Site")?,
            fetch_mode: owned("Sec-Fetch-Mode")?,
            authorization: owned("Authorization")?,
            // Only in first place: `text/plain;application/json` is a type that any page may send.
            is_json: lists("Content-Type", "application/json")? == Some(0)
                && !header("Content-Type")?.unwrap_or_default().contains(','),
            expects_continue: is_version_1_1 && lists("Expect", "100-continue")?.is_some(),
            keeps_alive: is_version_1_1 && lists("Connection", "close")?.is_none(),
            head_bytes,
            body_bytes: header("Content-Length")?.map_or(Ok(0), body_bytes)?,
        })
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = self.query.split('&').filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(key, _)| *key == name)?;
        Some(percent_encoding::percent_decode_str(value).decode_utf8_lossy().into())
    }
}

fn only_header<'a>(
    headers: &[httparse::Header<'a>],
    name: &str,
) -> Result<Option<&'a str>, Refusal> {
    let mut values = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(only), None) => match str::from_utf8(only.value) {
            Ok(text) => Ok(Some(text)),
            Err(_) => Err(bad(format_args!("the {name} header is not text"))),
        },
        _ => Err(bad(format_args!("the {name} header is there twice"))),
    }
}

/// A proxy may send a whole URL, whose host then overrules the header.
fn split_target(target: &str) -> Result<(Option<&str>, &str), Refusal> {
    if target.starts_with('/') {
        return Ok((None, target));
    }
    let url = target.strip_prefix("http://").or_else(|| target.strip_prefix("https://"));
    let url = url.ok_or_else(|| bad("the target must be a path or a URL"))?;
    Ok(url.find('/').map_or((Some(url), "/"), |at| (Some(&url[..at]), &url[at..])))
}

fn body_bytes(length: &str) -> Result<usize, Refusal> {
    if length.is_empty() || !length.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(bad("the Content-Length is not a number"));
    }
    length.parse().ok().filter(|bytes| *bytes <= BODY_BYTES_MAX).ok_or_else(|| {
        let cause = format_args!("a body may have {BODY_BYTES_MAX} bytes");
        Refusal::new(Status::CONTENT_TOO_LARGE, cause)
    })
}
