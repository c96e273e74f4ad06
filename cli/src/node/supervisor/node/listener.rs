//! Takes the requests of the other node of the HA group.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use anyhow::{anyhow, ensure};
use highbar_kernel::ecb::{Class, Duration, Ecbs, Socket, wait_for};
use highbar_kernel::replica::link::{Key, Link, LinkError};
use highbar_linux::Linux;

use super::partner::{ANSWER_TIME, ASKER, HANDSHAKE_TIME, PURPOSE, receive, send};
use super::{Node, log};
use crate::node::protocol::{Answer, Request, decode_request, encode_answer};

const WORK_CHECK: Duration = Duration::from_millis(5);
const STOP_CHECK: Duration = Duration::from_millis(500);
const CONNECTIONS_MAX: usize = 64;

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
                    ecbs.sleep_for(STOP_CHECK).await;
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
            self.ecbs.sleep_for(Duration::from_secs(1)).await;
        };
        loop {
            let Ok((socket, _)) = wait_for(|waker| listener.poll_accept(waker)).await else {
                self.ecbs.sleep_for(STOP_CHECK).await;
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
        let link = ecbs.within(HANDSHAKE_TIME, Link::accept(ecbs, socket, &key)).await?;
        if matches!(link, Err(LinkError::WrongSecret)) {
            self.node.count_wrong_secret();
        }
        let link = link.ok()?;
        let request = ecbs.within(ANSWER_TIME, receive(&link)).await?.ok()?;
        let node = self.node.clone();
        let work = move || -> Answer {
            let (asker, request): (u64, Request) = decode_request(&request)?;
            ensure!(asker != *ASKER, "its address leads back to this node: form the group anew");
            node.serve_partner(&secret, request)
        };
        let work = thread::Builder::new().spawn(work).ok()?;
        while !work.is_finished() {
            ecbs.sleep_for(WORK_CHECK).await;
        }
        ecbs.within(ANSWER_TIME, send(&link, &encode_answer(work.join().ok()?))).await?.ok()
    }
}

fn complain(cause: anyhow::Error) {
    log(id!("NODE0008E"), format_args!("cannot listen for the other node: {cause}"));
}
