//! As much of etcd's JSON gateway as a witness needs: a read and a compare-and-swap of one key.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use highbar_kernel::ecb::{Class, Duration, Ecbs, Socket, wait_for};
use highbar_sim::Random;
use serde_json::{Value, json};

const REQUEST_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// A request may act this long after it arrives, even if its client has given up.
    pub delay_ns_max: u64,
    /// Of requests, those that act and get no reply.
    pub unanswered_percent: u64,
    /// Of requests, those that get an error. Half of them act all the same, as one that times out may.
    pub failed_percent: u64,
}

struct Entry {
    /// In base64, as keys are.
    value: String,
    revision: u64,
}

/// It outlasts its machine's outages.
pub struct Etcd {
    pub weather: Cell<Weather>,
    random: RefCell<Random>,
    revision: Cell<u64>,
    entries: RefCell<BTreeMap<String, Entry>>,
}

impl Etcd {
    pub fn new(random: Random) -> Rc<Self> {
        let (weather, entries) = Default::default();
        Rc::new(Self { weather, random: random.into(), revision: Cell::new(1), entries })
    }

    pub fn swaps(&self) -> u64 {
        self.revision.get() - 1
    }

    pub fn serve(self: &Rc<Self>, ecbs: &Ecbs, address: SocketAddr) {
        let (id, _) = ecbs.platform().listen(address).expect("the address is free");
        let (listener, etcd, here) = (ecbs.socket(id), self.clone(), ecbs.clone());
        let accept = async move {
            while let Ok((socket, _)) = wait_for(|waker| listener.poll_accept(waker)).await {
                let (etcd, ecbs) = (etcd.clone(), here.clone());
                let converse = async move { _ = etcd.converse(&ecbs, &socket).await };
                here.create(Class::Client, "request", converse).expect("an ECB is free");
            }
        };
        ecbs.create(Class::Urgent, "etcd", accept).expect("an ECB is free");
    }

    async fn converse(&self, ecbs: &Ecbs, socket: &Socket) -> Option<()> {
        let (path, request) = read_request(socket).await?;
        let Weather { delay_ns_max, unanswered_percent, failed_percent } = self.weather.get();
        let chance = |percent| self.random.borrow_mut().percent(percent);
        let delay_ns = self.random.borrow_mut().within(0..=delay_ns_max);
        ecbs.sleep_for(Duration::from_nanos(if chance(50) { delay_ns } else { 0 })).await;

        let fails = chance(failed_percent);
        let reply = (!fails || chance(50)).then(|| match &*path {
            "/v3/kv/range" => self.range(&request),
            "/v3/kv/txn" => self.transact(ecbs, &request),
            _ => panic!("protocol: etcd is asked for {path}"),
        });
        if chance(unanswered_percent) {
            return None;
        }
        let (status, body) = match reply.filter(|_| !fails) {
            Some(reply) => ("200 OK", reply.to_string()),
            None => ("503 Unavailable", json!({"message": "etcdserver: timed out"}).to_string()),
        };
        let text = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            rest = &rest[wait_for(|waker| socket.poll_send(rest, waker)).await.ok()?..];
        }
        Some(())
    }

    fn header(&self) -> Value {
        json!({"revision": self.revision.get().to_string()})
    }

    /// The gateway leaves out what is empty or false, and quotes its numbers.
    fn range(&self, request: &Value) -> Value {
        let mut reply = json!({"header": self.header()});
        if let Some(Entry { value, revision }) = self.entries.borrow().get(text(request, "key")) {
            reply["kvs"] = json!([{"mod_revision": revision.to_string(), "value": value}]);
        }
        reply
    }

    fn transact(&self, ecbs: &Ecbs, request: &Value) -> Value {
        let (test, put) = (&request["compare"][0], &request["success"][0]["request_put"]);
        assert_eq!([text(test, "target"), text(test, "result")], ["MOD", "EQUAL"], "protocol");
        let revision = self.entries.borrow().get(text(test, "key")).map_or(0, |it| it.revision);
        if text(test, "mod_revision") != revision.to_string() {
            let found = self.range(&request["failure"][0]["request_range"]);
            return json!({"header": self.header(), "responses": [{"response_range": found}]});
        }
        self.revision.update(|revision| revision + 1);
        let entry = Entry { value: text(put, "value").into(), revision: self.revision.get() };
        ecbs.platform().write_line(&format!("etcd: revision {}", entry.revision));
        self.entries.borrow_mut().insert(text(put, "key").into(), entry);
        json!({"header": self.header(), "succeeded": true})
    }
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_else(|| panic!("protocol: etcd wants {field} in {object}"))
}

/// The path and the body. `None` if the connection ends first.
async fn read_request(socket: &Socket) -> Option<(String, Value)> {
    let (mut bytes, mut filled) = (vec![0; REQUEST_BYTES_MAX], 0);
    loop {
        filled += wait_for(|waker| socket.poll_receive(&mut bytes[filled..], waker)).await.ok()?;
        let request = str::from_utf8(&bytes[..filled]).expect("protocol: a request is text");
        if let Some((head, body)) = request.split_once("\r\n\r\n")
            && head.lines().any(|line| line == format!("Content-Length: {}", body.len()))
        {
            let path = head.split(' ').nth(1).expect("protocol: a request has a path");
            return Some((path.into(), serde_json::from_str(body).expect("protocol: JSON")));
        }
    }
}
