//! A queue manager on a simulated machine, driven by plain calls.

use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use highbar_kernel::ctka;
use highbar_kernel::ecb::{Class, Ecbs, WallTime, wait_for};
use highbar_kernel::ipl;
use highbar_kernel::offline::{BackupReader, Restore, ToolError};
use highbar_kernel::qmgr::{
    Body, Definition, Got, Handle, Kind, Lease, OpenOptions, PutOptions, Qmgr, Reason,
};
use highbar_kernel::snapshot::{SnapshotError, back_up};
use highbar_kernel::system::System;
use highbar_sim::{Outage, Random, Simulator};

use crate::Image;

/// Turns a hang into a failure.
const TURNS_MAX: usize = 1_000_000;

#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub body: Vec<u8>,
    pub priority: u8,
    pub put_time: WallTime,
    pub expiry: Option<WallTime>,
    pub backout_count: u32,
}

impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let start = self.body[..self.body.len().min(12)].escape_ascii();
        write!(f, "{start}({}) p{} b{}", self.body.len(), self.priority, self.backout_count)
    }
}

/// Every queue's definition and messages, by name.
pub type Contents = BTreeMap<String, (Definition, Vec<Message>)>;

pub struct Rig {
    pub machine: Rc<Simulator>,
    pub system: System,
}

fn run<T>(ecbs: &Ecbs, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    for _ in 0..TURNS_MAX {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return outcome;
        }
        ecbs.turn();
    }
    panic!("the queue manager never answered");
}

impl Rig {
    pub fn format(seed: u64, settings: &str) -> Self {
        let machine = Simulator::new(Random::new(seed));
        ipl::write_ctka(machine.clone(), &ctka::parse_file(settings.as_bytes()).unwrap()).unwrap();
        Self::ipl(machine).unwrap()
    }

    pub fn ipl(machine: Rc<Simulator>) -> Result<Self, String> {
        let ecbs = Ecbs::new(machine.clone());
        // In place of the ECB that IPLs, which an audit expects to find.
        ecbs.create(Class::Urgent, "IPL", std::future::pending()).unwrap();
        let qmgr = run(&ecbs, Qmgr::start(&ecbs)).map_err(|error| {
            ecbs.end_all();
            error.to_string()
        })?;
        Ok(Self { machine, system: System::new(&ecbs, qmgr) })
    }

    pub fn qmgr(&self) -> &Qmgr {
        &self.system.qmgr
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        run(&self.system.ecbs, work)
    }

    /// Runs an MQSC command that must succeed.
    pub fn command(&self, command: &str) {
        let reply = self.run(highbar_kernel::admin::execute(&self.system, command));
        assert!(reply.is_ok(), "{command}: {reply:?}");
    }

    pub fn checkpoint(&self) {
        self.run(self.qmgr().checkpoint()).unwrap();
    }

    /// Puts persistent messages, and waits until they are confirmed.
    pub fn put(
        &self,
        queue: &str,
        options: PutOptions,
        bodies: impl IntoIterator<Item = Vec<u8>>,
    ) -> Result<(), Reason> {
        let (qmgr, options) = (self.qmgr(), PutOptions { persistent: Some(true), ..options });
        let (queue, mut ticket) = (qmgr.open(queue, OpenOptions::OUTPUT)?, Default::default());
        for body in bodies {
            ticket =
                self.run(wait_for(|waker| qmgr.put(&queue, &options, Body::Bytes(&body), waker)))?;
        }
        self.run(qmgr.wait_for_ticket(ticket))
    }

    pub fn get(&self, queue: &Handle) -> Option<Lease> {
        self.run(wait_for(|waker| match self.qmgr().get(queue, waker) {
            Ok(Got::NotYet) => Poll::Pending,
            Ok(Got::Message(lease)) => Poll::Ready(Some(lease)),
            Ok(Got::Empty) | Err(_) => Poll::Ready(None),
        }))
    }

    /// Gets up to `count` messages. Each is removed, backed out (`Some(false)`) or left (`None`).
    pub fn settle(
        &self,
        queue: &str,
        count: usize,
        mut removes: impl FnMut(usize) -> Option<bool>,
    ) {
        let queue = self.qmgr().open(queue, OpenOptions::INPUT).unwrap();
        let leases: Vec<_> = (0..count).map_while(|_| self.get(&queue)).collect();
        for (index, lease) in leases.into_iter().enumerate() {
            match removes(index) {
                Some(true) => _ = self.qmgr().remove(lease),
                Some(false) => self.qmgr().back_out(lease),
                None => {}
            }
        }
        // This waits for the log, and writes nothing.
        self.run(self.qmgr().alter_ctka(&[])).unwrap();
    }

    /// `None` if it is damaged.
    pub fn read(&self, lease: &Lease) -> Option<Message> {
        let mut body = Vec::new();
        while body.len() < lease.length() as usize {
            let offset = body.len() as u32;
            self.run(wait_for(|waker| self.qmgr().read(lease, offset, 1 << 20, &mut body, waker)))
                .ok()?;
        }
        let (priority, backout_count) = (lease.priority(), lease.backout_count());
        let (put_time, expiry) = (lease.put_time(), lease.expiry());
        Some(Message { body, priority, put_time, expiry, backout_count })
    }

    /// Takes every message off every queue.
    pub fn drain(&self) -> Contents {
        let (qmgr, mut contents) = (self.qmgr(), Contents::new());
        for kind in [Kind::LocalQueue, Kind::AliasQueue] {
            for name in qmgr.names(kind) {
                let (queue, mut messages) = (qmgr.open(&name, OpenOptions::INPUT), Vec::new());
                while let Some(lease) = queue.as_ref().ok().and_then(|queue| self.get(queue)) {
                    messages.extend(self.read(&lease));
                    qmgr.remove(lease);
                }
                let definition = qmgr.definition(kind, &name).unwrap();
                contents.insert(name, (definition, messages));
            }
        }
        contents
    }

    pub fn back_up(&self) -> Result<Vec<u8>, SnapshotError> {
        let mut file = Vec::new();
        let keep = async |part: &[u8]| {
            file.extend_from_slice(part);
            Ok(())
        };
        self.run(back_up(self.qmgr(), keep)).map(|_| file)
    }

    /// What `kill -9` would leave.
    pub fn kill(self) -> Image {
        self.machine.go_down(Outage::Kill);
        Image::of(&self.machine)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.system.ecbs.end_all();
    }
}

impl Image {
    #[track_caller]
    pub fn drain(&self) -> Contents {
        Rig::ipl(self.mount()).unwrap().drain()
    }
}

/// Whatever follows the file's last whole record is ignored.
pub fn restore(file: &[u8]) -> Result<Image, ToolError> {
    let (first, rest) = file.as_chunks().0.split_first().ok_or(ToolError::new("it is empty"))?;
    let blank = Simulator::new(Random::new(u64::MAX));
    let mut restore = Restore::begin(BackupReader::new(first)?, blank.clone(), &[])?;
    rest.iter().try_for_each(|record| restore.push(record))?;
    restore.finish().map(|_| Image::of(&blank))
}
