//! What `--http` serves, to a bare client, to Prometheus's own checker and to Chromium; and `top`.

mod browser;
mod guards;
mod monitoring;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use highbar_tests::{Host, Server, Setup};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(120);
/// For `highbar_tests::ADMINISTRATOR`.
const AS_ADMINISTRATOR: &str = "Authorization: Basic dGVzdGVyOnRlc3Rlci1zM2NyZXQ=\r\n";

fn setup(host: Host) -> Setup {
    Setup::new(host).set("MQM=8M").argument("--http=127.0.0.1:0")
}

#[derive(Debug)]
struct Answer {
    status: u16,
    head: String,
    body: String,
}

impl Answer {
    #[track_caller]
    fn assert(&self, status: u16, text: &str) {
        assert!(self.status == status && self.body.contains(text), "{self:#?}");
    }

    #[track_caller]
    fn json(&self) -> Value {
        self.assert(200, "");
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Clone, Copy)]
struct Web(SocketAddr);

impl Web {
    fn of(server: &Server) -> Self {
        let mut lines = server.process.transcript().iter();
        let url = lines.find_map(|line| line.split_once("web console at ")).unwrap().1;
        Self(url.split('/').nth(2).unwrap().parse().unwrap())
    }

    fn connect(self) -> TcpStream {
        let stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// All that comes back until the server hangs up.
    fn exchange(self, bytes: &[u8]) -> Answer {
        let (mut stream, mut received) = (self.connect(), String::new());
        stream.write_all(bytes).unwrap();
        stream.read_to_string(&mut received).unwrap();
        let (head, body) = received.split_once("\r\n\r\n").expect("a response");
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// In HTTP/1.0, which has no chunks. Each of `headers` ends in CR LF.
    fn get(self, target: &str, headers: &str) -> Answer {
        self.exchange(format!("GET {target} HTTP/1.0\r\n{headers}\r\n").as_bytes())
    }

    fn post(self, target: &str, headers: &str, body: Value) -> Answer {
        let body = body.to_string();
        let framing = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        self.exchange(
            format!("POST {target} HTTP/1.0\r\n{headers}{framing}\r\n\r\n{body}").as_bytes(),
        )
    }

    fn mqsc(self, headers: &str, script: &str) -> Answer {
        self.post("/api/mqsc", headers, json!({ "script": script }))
    }
}
