//! The link between the supervisors of an HA group: the core's own, which proves the group's secret
//! and encrypts. A connection carries one request and its answer.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::{Context, bail, ensure};
use highbar_kernel::ecb::{Duration, Ecbs, wait_for};
use highbar_kernel::replica::link::{self, Key, Link};
use highbar_linux::{Linux, Volume};

use crate::node::protocol::{Answer, MESSAGE_BYTES_MAX, Request, decode_answer};

pub const PURPOSE: &str = "node";
/// A short secret is slow to stretch.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(8);
/// Longer than a queue manager is given to stop.
pub const ANSWER_TIME: Duration = Duration::from_secs(120);

/// Goes with each request. One that a wrong address or a relay brought back here would otherwise
/// be obeyed, and delete this half of a pair in place of the other.
pub static ASKER: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));

/// Tries each link until one connects. The request is sent at most once.
pub fn ask(volume: &Volume, peers: &[SocketAddr], secret: &str, request: &Request) -> Answer {
    let ecbs = Ecbs::new(Rc::new(Linux::new(volume)?));
    let request = serde_json::to_vec(&(*ASKER, request))?;
    let (key, peers) = (Key::derive(secret.as_bytes(), PURPOSE), peers.to_vec());
    ecbs.clone().run("node", async move {
        let mut failures = Vec::new();
        for peer in peers {
            match ecbs.within(HANDSHAKE_TIME, Link::dial(&ecbs, &peer.into(), &key)).await {
                Some(Ok(link)) => {
                    let exchange = async {
                        send(&link, &request).await?;
                        receive(&link).await
                    };
                    let answer = ecbs.within(ANSWER_TIME, exchange).await.context("timed out");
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
pub async fn send(link: &Link, message: &[u8]) -> anyhow::Result<()> {
    message.chunks(link::MESSAGE_BYTES_MAX).for_each(|part| link.queue(&[part]));
    link.queue(&[]);
    Ok(wait_for(|waker| link.poll_flush(waker)).await?)
}

pub async fn receive(link: &Link) -> anyhow::Result<Vec<u8>> {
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
