//! A queue manager with queues A, B and C, and numbered messages to put on them.

use std::ops::Range;
use std::task::Poll;

use highbar_hal::Event;
use highbar_kernel::admin;
use highbar_kernel::ecb::wait_for;
use highbar_kernel::ipl::Exit;
use highbar_kernel::qmgr::{
    self, Definition, Got, Handle, Kind, Lease, OpenOptions, PutOptions, Qmgr, Reason, Ticket,
};
use highbar_kernel::system::System;
use highbar_sim::{Outage, Random};
use highbar_simulation::{Body, Ending, Rig};

pub const K: usize = 1 << 10;
pub const M: usize = 1 << 20;

pub struct Site {
    pub rig: Rig,
    pub qmgr: Qmgr,
}

impl Site {
    pub fn new(settings: &str) -> Self {
        Self::seeded(0, settings)
    }

    pub fn seeded(seed: u64, settings: &str) -> Self {
        Self::on(Rig::new(Random::new(seed)), settings)
    }

    pub fn on(mut rig: Rig, settings: &str) -> Self {
        rig.configure(settings).unwrap();
        let site = Self { qmgr: rig.ipl().unwrap().qmgr, rig };
        site.run(async |System { qmgr, .. }| {
            for name in ["A", "B", "C"] {
                qmgr.define(Definition::new(Kind::LocalQueue, name)).await.unwrap();
            }
        });
        site
    }

    pub fn run<T: 'static>(&self, work: impl AsyncFnOnce(System) -> T + 'static) -> T {
        self.rig.perform("the scenario", work).unwrap()
    }

    pub fn restart(&mut self, outage: Outage) {
        self.rig.restart(outage);
        self.qmgr = self.rig.ipl().unwrap().qmgr;
    }

    pub fn stop_and_start(&mut self) {
        self.rig.simulator.raise(Event::StopRequested);
        assert_eq!(
            self.rig.run_until("the stop", || None::<()>),
            Err(Ending::Exited(Exit::Stopped))
        );
        self.restart(Outage::PowerCut);
    }

    #[track_caller]
    pub fn command(&self, command: &str) {
        let mut next = Some(command.to_owned());
        while let Some(command) = next {
            let reply = self.run(async move |system| admin::execute(&system, &command).await);
            assert!(reply.is_ok(), "{reply:?}");
            next = reply.next;
        }
    }

    pub fn put(&self, queue: &'static str, ids: Range<u32>, length: usize) {
        self.run(async move |System { qmgr, .. }| put_all(&qmgr, queue, ids, length, true).await)
            .unwrap();
    }

    pub fn drain(&self, queue: &'static str) -> Vec<u32> {
        self.run(async move |System { qmgr, .. }| drain(&qmgr, queue).await)
    }

    pub fn checkpoint(&self) {
        self.run(async |System { qmgr, .. }| qmgr.checkpoint().await).unwrap();
    }

    pub fn has_said(&self, text: &str) -> bool {
        self.rig.simulator.console().iter().any(|line| line.contains(text))
    }
}

pub fn options(persistent: bool) -> PutOptions {
    PutOptions { persistent: Some(persistent), ..PutOptions::default() }
}

pub async fn put(qmgr: &Qmgr, to: &Handle, body: Body, persistent: bool) -> Result<Ticket, Reason> {
    let bytes = body.bytes();
    wait_for(|waker| qmgr.put(to, &options(persistent), qmgr::Body::Bytes(&bytes), waker)).await
}

/// Returns once all are confirmed.
pub async fn put_all(
    qmgr: &Qmgr,
    queue: &str,
    ids: Range<u32>,
    length: usize,
    persistent: bool,
) -> Result<(), Reason> {
    let (handle, mut ticket) = (qmgr.open(queue, OpenOptions::OUTPUT)?, Ticket::default());
    for id in ids {
        ticket = put(qmgr, &handle, Body { id, length }, persistent).await?;
    }
    qmgr.wait_for_ticket(ticket).await
}

/// The next message that can be read, with every byte checked. `None` if the queue is empty.
pub async fn get(qmgr: &Qmgr, from: &Handle) -> Option<(u32, Lease)> {
    'messages: loop {
        let lease = wait_for(|waker| match qmgr.get(from, waker).unwrap() {
            Got::Message(lease) => Poll::Ready(Some(lease)),
            Got::Empty => Poll::Ready(None),
            Got::NotYet => Poll::Pending,
        });
        let (lease, mut bytes) = (lease.await?, Vec::new());
        while let offset = bytes.len() as u32
            && offset < lease.length()
        {
            match wait_for(|waker| qmgr.read(&lease, offset, usize::MAX, &mut bytes, waker)).await {
                Err(Reason::ObjectDamaged) => continue 'messages,
                read => assert!(read.unwrap() > 0),
            }
        }
        let body = Body::claimed_by(&bytes).unwrap();
        assert!(bytes == body.bytes(), "message {} is not intact", body.id);
        return Some((body.id, lease));
    }
}

pub async fn drain(qmgr: &Qmgr, queue: &str) -> Vec<u32> {
    let handle = qmgr.open(queue, OpenOptions::INPUT).unwrap();
    let (mut ids, mut ticket) = (Vec::new(), Ticket::default());
    while let Some((id, lease)) = get(qmgr, &handle).await {
        ids.push(id);
        ticket = qmgr.remove(lease);
    }
    qmgr.wait_for_ticket(ticket).await.unwrap();
    ids
}

#[track_caller]
pub fn assert_exactly(ids: &[u32], expected: Range<u32>) {
    let (count, first, last) = (ids.len(), ids.first(), ids.last());
    let exact = ids.iter().copied().eq(expected.clone());
    assert!(exact, "{count} messages, from {first:?} to {last:?}, are not {expected:?} in order");
}
