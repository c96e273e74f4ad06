//! The connections between partners. Each side dials the other, and reports go both ways on each.

use alloc::rc::Rc;
use core::cell::Cell;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Socket, wait_for};

use super::feed;
use super::link::Link;
use super::message::{Break, Kind, Message, receive, refuse, send};
use super::node::Node;
use super::report::{Report, Tier};
use super::side::Side;

/// Far more than partners need, so that a few strangers keep nobody out.
const CALLERS_MAX: usize = 32;
const REPORTS_PER_TURN_MAX: usize = 64;
/// Beyond this, reports to a partner that does not read them are left out.
const UNSENT_BYTES_MAX: usize = 256 << 10;
const DIALS_PER_TICK: u32 = 4;

pub async fn listen(node: Rc<Node>, tier: Tier, listener: Socket) {
    let side = node.side(tier);
    loop {
        match wait_for(|waker| listener.poll_accept(waker)).await {
            Ok((socket, _)) if Rc::strong_count(&side.callers) <= CALLERS_MAX => {
                // With no ECB free the caller is dropped, and tries again.
                let _ = node.spawn("PARTNER", answer(node.clone(), tier, socket));
                highbar_runtime::ecb::defer().await;
            }
            _ => node.ecbs.sleep_for(node.tick / DIALS_PER_TICK).await,
        }
    }
}

/// What goes wrong before a caller has proved itself is not shown: it could be anyone.
async fn answer(node: Rc<Node>, tier: Tier, socket: Socket) {
    let side = node.side(tier);
    let _caller = side.callers.clone();
    let greeting = async {
        let link = Link::accept(&node.ecbs, socket, &side.key).await?;
        let first = receive(&link).await?;
        Ok::<_, Break>((link, first))
    };
    let Some(Ok((link, first))) = node.ecbs.within(node.silence(side), greeting).await else {
        return;
    };
    let ending = match first.kind {
        Kind::Follow => feed::feed(&node, side, &link, first).await,
        _ => converse(&node, side, &link, Some(first), &Cell::default()).await,
    };
    if let Break::Unable(cause) = ending {
        refuse(&link, &cause);
        node.set_cause(tier, Some(cause));
        // Until the other end has read it and closed: closing first might reset the connection.
        let farewell = wait_for(|waker| {
            let _ = link.poll_flush(waker);
            core::task::ready!(link.poll_receive(waker))?;
            waker.wake_by_ref();
            Poll::<Result<(), Break>>::Pending
        });
        node.ecbs.within(node.detection(), farewell).await;
    }
}

pub async fn dial(node: Rc<Node>, tier: Tier, index: usize) {
    let side = node.side(tier);
    loop {
        let ending = match node.connect(side, index).await {
            Ok(link) => converse(&node, side, &link, None, &side.links[index]).await,
            Err(ending) => ending,
        };
        side.links[index].set(None);
        if !side.is_connected() {
            let peer = &side.peering.peers[index];
            node.set_cause(tier, ending.into_cause().map(|cause| format!("{peer}: {cause}")));
        }
        node.ecbs.sleep_for(node.tick / DIALS_PER_TICK).await;
    }
}

/// `answerer` is kept up to date with the volume at the other end.
async fn converse(
    node: &Node,
    side: &Side,
    link: &Link,
    mut first: Option<Message>,
    answerer: &Cell<Option<u64>>,
) -> Break {
    let (mut heard_tick, mut sent, mut counted) = (node.ticks.get(), None, None);
    let mut poll = |waker: &Waker| {
        for turn in 1..=REPORTS_PER_TURN_MAX {
            let message = match first.take() {
                Some(first) => first,
                None if let Poll::Ready(bytes) = link.poll_receive(waker) => Message::new(bytes?)?,
                None => break,
            };
            let report = Rc::new(Report::decode(message.of_kind(Kind::Heartbeat)?.rest())?);
            answerer.set(Some(report.facts.volume));
            node.hear(side, &report)?;
            if !side.is_connected() {
                // Why the partner could not be reached explains nothing that follows.
                node.memo(side.tier).cause.take();
            }
            counted.get_or_insert_with(|| side.conversations.clone());
            heard_tick = node.ticks.get();
            if turn == REPORTS_PER_TURN_MAX {
                waker.wake_by_ref();
            }
        }
        let due = (node.ticks.get(), node.version.get());
        if due.0 - heard_tick >= side.silent_ticks_max {
            return Err(Break::Link("no heartbeat".into()));
        }
        if link.unsent_bytes() < UNSENT_BYTES_MAX && sent.replace(due) != Some(due) {
            send(link, Kind::Heartbeat, &[], &node.report_to_send(side.tier));
        }
        node.changes.add(waker);
        _ = link.poll_flush(waker)?;
        Ok(())
    };
    wait_for(|waker| poll(waker).err().map_or(Poll::Pending, Poll::Ready)).await
}
