//! Requests to the HTTP port, and the messages that a browse shows there.

use highbar_amqp::{Encode, Properties, Reader, Section, Value};
use highbar_kernel::front::http::Request;
use highbar_kernel::message::Preview;

/// Where a head ends, and what it says, never depends on how its bytes arrived.
pub fn request(bytes: &[u8]) -> bool {
    let Ok(Some(request)) = Request::parse(bytes) else { return false };
    assert!(request.path.starts_with('/') && !request.path.contains(['\r', '\n', '?']));
    assert_eq!(Request::parse(&bytes[..request.head_bytes - 1]), Ok(None));
    request.parameter("channel");
    assert_eq!(Request::parse(&bytes[..request.head_bytes]), Ok(Some(request)));
    true
}

pub fn requests() -> Vec<Vec<u8>> {
    let requests = [
        "GET /metrics?channel=A%2fB HTTP/1.0\r\nAuthorization: Basic YTpi\r\n\r\n",
        "POST http://a:1/api/mqsc HTTP/1.1\r\nHost: b\r\nContent-Length: 2\r\n\
         Content-Type: application/json; charset=utf-8\r\nConnection: te, close\r\n\r\n{}",
    ];
    requests.map(Vec::from).into()
}

/// Any message, whole or cut, is shown in bounded room. It counts as valid if it is text.
pub fn preview(bytes: &[u8]) -> bool {
    let previews = [true, false].map(|is_whole| Preview::of(bytes, is_whole));
    assert!(previews.iter().all(|it| it.body.len() <= bytes.len() + (64 << 10)));
    !previews[0].is_hex
}

pub fn messages() -> Vec<Vec<u8>> {
    let properties = Properties { message_id: Value::Uuid([7; 16]), ..Properties::default() };
    let (mut text, mut map) = (properties.to_bytes(), Vec::new());
    Section::Value(Value::String("caf\u{e9}")).encode(&mut text);
    let pairs = [("at", Value::Timestamp(1)), ("c", Value::Char(65))].to_bytes();
    Section::Value(Reader::new(&pairs).value().unwrap()).encode(&mut map);
    vec![text, map]
}
