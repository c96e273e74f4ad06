//! One HTTP request on a connection of its own.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::future::poll_fn;

use highbar_hal::{Endpoint, NetError};
use highbar_runtime::ecb::Ecbs;
use httparse::Status::{Complete, Partial};
use serde_json::Value;

use self::HttpError::NotHttp;

/// Many times what etcd says about one short key.
const RESPONSE_BYTES_MAX: usize = 16 << 10;
const HEADERS_MAX: usize = 48;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Net(#[from] NetError),
    #[error("the reply is not plain HTTP")]
    NotHttp,
    #[error("the reply is longer than {RESPONSE_BYTES_MAX} bytes")]
    TooLong,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

pub async fn post(
    ecbs: &Ecbs,
    to: &Endpoint,
    path: &str,
    body: &Value,
) -> Result<Response, HttpError> {
    let json = body.to_string();
    // `hasleader` makes a member that is cut off refuse at once, where it would otherwise wait.
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: {to}\r\nContent-Type: application/json\r\n\
         Grpc-Metadata-hasleader: true\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{json}",
        json.len()
    );
    let socket = ecbs.connect(to)?;
    socket.send_all(request.as_bytes()).await?;
    let (mut bytes, mut filled) = (vec![0; RESPONSE_BYTES_MAX], 0);
    while filled < bytes.len() {
        let room = &mut bytes[filled..];
        let received = poll_fn(|context| socket.poll_receive(room, context.waker())).await;
        filled += received.as_ref().unwrap_or(&0);
        if let Some(response) = parse(&bytes[..filled], received == Err(NetError::Closed))? {
            return Ok(response);
        }
        received?;
    }
    Err(HttpError::TooLong)
}

/// `None` until all of it is there.
fn parse(bytes: &[u8], has_ended: bool) -> Result<Option<Response>, HttpError> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut head = httparse::Response::new(&mut headers);
    let Complete(head_bytes) = head.parse(bytes).map_err(|_| NotHttp)? else { return Ok(None) };
    let header = |name: &str| head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    let rest = &bytes[head_bytes..];
    let body = if header("Transfer-Encoding").is_some() {
        join_chunks(rest)?
    } else if let Some(length) = header("Content-Length") {
        let length = str::from_utf8(length.value).ok().and_then(|text| text.parse::<usize>().ok());
        rest.get(..length.ok_or(NotHttp)?).map(Vec::from)
    } else {
        has_ended.then(|| rest.into())
    };
    let status = head.code.ok_or(NotHttp)?;
    Ok(body.map(|body| Response { status, body }))
}

fn join_chunks(mut rest: &[u8]) -> Result<Option<Vec<u8>>, HttpError> {
    let mut body = Vec::new();
    loop {
        let (start, length) = match httparse::parse_chunk_size(rest).map_err(|_| NotHttp)? {
            Partial => return Ok(None),
            Complete((_, 0)) => return Ok(Some(body)),
            Complete((start, length)) => (start, length.min(RESPONSE_BYTES_MAX as u64) as usize),
        };
        let Some((chunk, after)) = rest[start..].split_at_checked(length + "\r\n".len()) else {
            return Ok(None);
        };
        body.extend_from_slice(&chunk[..length]);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_counts_only_when_it_is_whole() {
        let whole = Ok(Some(Response { status: 200, body: b"hello".into() }));
        for text in [
            "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n",
        ] {
            assert_eq!(parse(text.as_bytes(), false), whole);
            for end in 0..text.len() {
                assert_eq!(parse(&text.as_bytes()[..end], true), Ok(None));
            }
        }
        let unmeasured = b"HTTP/1.0 200 OK\r\n\r\nhello";
        assert_eq!([parse(unmeasured, false), parse(unmeasured, true)], [Ok(None), whole]);
    }

    #[test]
    fn nonsense_is_refused() {
        assert_eq!(parse(b"\x15\x03\x01\x00\x02", false), Err(NotHttp));
        assert_eq!(parse(b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", false), Err(NotHttp));
        assert_eq!(join_chunks(b"ffffffffffffffff\r\nx"), Ok(None));
    }
}
