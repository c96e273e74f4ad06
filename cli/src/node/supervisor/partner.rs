//! The link between the supervisors of an HA group: the core's own, which proves the group's secret
//! and encrypts. A connection carries one request and its answer.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

use anyhow::{Context, anyhow, bail, ensure};
use highbar_hal::SECOND_NS;
use highbar_kernel::ecb::{Class, Ecbs, Socket, wait_for};
use highbar_kernel::replica::link::{self, Key, Link, LinkError};
use highbar_linux::{Linux, Volume};

use super::log;
use super::node::Node;
use crate::node::protocol::{
    Answer, MESSAGE_BYTES_MAX, Request, decode_answer, decode_request, encode_answer,
};

const PURPOSE: &str = "node";
/// A short secret is slow to stretch.
const HANDSHAKE_NS: u64 = 8 * SECOND_NS;
/// Longer than a queue manager is given to stop.
const ANSWER_NS: u64 = 120 * SECOND_NS;
const WORK_CHECK_NS: u64 = SECOND_NS / 200;
const STOP_CHECK_NS: u64 = SECOND_NS / 2;
const CONNECTIONS_MAX: usize = 64;

/// Goes with each request. One that a wrong address or a relay brought back here would otherwise
/// be obeyed, and delete this half of a pair in place of the other.
static ASKER: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));

/// Tries each link until one connects. The request is sent at most once.
pub fn ask(volume: &Volume, peers: &[SocketAddr], secret: &str, request: &Request) -> Answer {
    let ecbs = Ecbs::new(Rc::new(Linux::new(volume)?));
    let request = serde_json::to_vec(&(*ASKER, request))?;
    let (key, peers) = (Key::derive(secret.as_bytes(), PURPOSE), peers.to_vec());
    ecbs.clone().run("node", async move {
        let mut failures = Vec::new();
        for peer in peers {
            match ecbs.within(HANDSHAKE_NS, Link::dial(&ecbs, &peer.into(), &key)).await {
                Some(Ok(link)) => {
                    let exchange = async {
                        send(&link, &request).await?;
                        receive(&link).await
                    };
                    let answer = ecbs.within(ANSWER_NS, exchange).await.context("timed out");
                    return decode_answer(&answer.flatten().context("it did not answer")?);
                }
                Some(Err(error)) => failures.push(format!("{peer}: {error}")),
                None => failures.push(format!("{peer}: no answer")),
            }
        }
        bail!("it cannot be reached at {}", failures.join(", or at "))
    })
}

/// In parts, and then an empty one.
async fn send(link: &Link, message: &[u8]) -> anyhow::Result<()> {
    message.chunks(link::MESSAGE_BYTES_MAX).for_each(|part| link.queue(&[part]));
    link.queue(&[]);
    Ok(wait_for(|waker| link.poll_flush(waker)).await?)
}

async fn receive(link: &Link) -> anyhow::Result<Vec<u8>> {
    let mut message = Vec::new();
    loop {
        let part = wait_for(|waker| link.poll_receive(waker)).await?;
        if part.is_empty() {
            return Ok(message);
        }
        ensure!(message.len() + part.len() <= MESSAGE_BYTES_MAX, "the message is too long");
        message.extend(part);
    }
}

pub struct Listener {
    is_finished: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

struct Reception {
    node: Arc<Node>,
    ecbs: Ecbs,
    /// For the secret beside it.
    key: RefCell<Option<(String, Key)>>,
    connections: Cell<usize>,
}

impl Listener {
    /// Returns once it has tried each address. One that cannot be had yet, as at boot, is tried
    /// again.
    pub fn start(node: &Arc<Node>, addresses: Vec<SocketAddr>) -> Self {
        let (node, is_finished) = (node.clone(), Arc::new(AtomicBool::new(false)));
        let (finishing, (trying, tried)) = (is_finished.clone(), std::sync::mpsc::channel::<()>());
        let thread = thread::spawn(move || {
            let linux = match Linux::new(&node.volume) {
                Ok(linux) => linux,
                Err(error) => return complain(anyhow!(error)),
            };
            let ecbs = Ecbs::new(Rc::new(linux));
            let (key, connections) = Default::default();
            let reception = Rc::new(Reception { node, ecbs: ecbs.clone(), key, connections });
            for address in addresses {
                let work = reception.clone().listen(address, trying.clone());
                ecbs.create(Class::Client, "listener", work).expect("there are few links");
            }
            drop(trying);
            ecbs.clone().run("node", async move {
                while !finishing.load(Relaxed) {
                    ecbs.sleep_for(STOP_CHECK_NS).await;
                }
            });
        });
        let _ = tried.recv();
        Self { is_finished, thread }
    }

    /// Returns once its addresses are free.
    pub fn finish(self) {
        self.is_finished.store(true, Relaxed);
        let _ = self.thread.join();
    }
}

impl Reception {
    async fn listen(self: Rc<Self>, address: SocketAddr, trying: std::sync::mpsc::Sender<()>) {
        let mut first_try = Some(trying);
        let listener = loop {
            match (self.ecbs.platform().listen(address), first_try.take().is_some()) {
                (Ok((id, _)), _) => break self.ecbs.socket(id),
                (Err(error), true) => complain(anyhow!("{address}: {error}")),
                (Err(_), false) => {}
            }
            self.ecbs.sleep_for(SECOND_NS).await;
        };
        loop {
            let Ok((socket, _)) = wait_for(|waker| listener.poll_accept(waker)).await else {
                self.ecbs.sleep_for(STOP_CHECK_NS).await;
                continue;
            };
            let this = self.clone();
            let work = async move {
                // The other node reports what went wrong.
                let _ = this.converse(socket).await;
                this.connections.update(|count| count - 1);
            };
            if self.connections.get() < CONNECTIONS_MAX
                && self.ecbs.create(Class::Client, "connection", work).is_ok()
            {
                self.connections.update(|count| count + 1);
            }
        }
    }

    async fn converse(&self, socket: Socket) -> Option<()> {
        let (ecbs, secret) = (&self.ecbs, self.node.secret()?);
        let known = self.key.take().filter(|(known, _)| *known == secret);
        let key = known.map_or_else(|| Key::derive(secret.as_bytes(), PURPOSE), |(_, key)| key);
        self.key.replace(Some((secret.clone(), key.clone())));
        let link = ecbs.within(HANDSHAKE_NS, Link::accept(ecbs, socket, &key)).await?;
        if matches!(link, Err(LinkError::WrongSecret)) {
            self.node.count_wrong_secret();
        }
        let link = link.ok()?;
        let request = ecbs.within(ANSWER_NS, receive(&link)).await?.ok()?;
        let node = self.node.clone();
        let work = move || -> Answer {
            let (asker, request): (u64, Request) = decode_request(&request)?;
            ensure!(asker != *ASKER, "its address leads back to this node: form the group anew");
            node.serve_partner(&secret, request)
        };
        let work = thread::Builder::new().spawn(work).ok()?;
        while !work.is_finished() {
            ecbs.sleep_for(WORK_CHECK_NS).await;
        }
        ecbs.within(ANSWER_NS, send(&link, &encode_answer(work.join().ok()?))).await?.ok()
    }
}

fn complain(cause: anyhow::Error) {
    log(id!("NODE0008E"), format_args!("cannot listen for the other node: {cause}"));
}
