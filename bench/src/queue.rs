//! A queue of numbered persistent messages, each checked for order and content as it is got.

use alloc::format;
use core::cell::{Cell, RefCell};
use core::task::{Poll, ready};

use highbar_kernel::ecb::wait_for;
use highbar_kernel::message::reading::{self, Start};
use highbar_kernel::qmgr::{
    Body, Definition, Handle, Kind, OpenOptions, PutOptions, Qmgr, QueueStatus, Ticket, Value,
    attribute,
};

use crate::pattern::Pattern;
use crate::{Failure, Width};

pub struct Queue {
    qmgr: Qmgr,
    name: &'static str,
    pattern: RefCell<Pattern>,
    puts: Cell<u64>,
    gets: Cell<u64>,
    last_ticket: Cell<Ticket>,
}

impl Queue {
    pub async fn define(qmgr: &Qmgr, width: Width, body_bytes: u64) -> Result<Self, Failure> {
        let name = if width == Width::Bits64 { "BENCH.64" } else { "BENCH.31" };
        let is_64_bit = Value::Number((width == Width::Bits64).into());
        qmgr.define(Definition::new(Kind::LocalQueue, name).with(attribute::BIT64, is_64_bit))
            .await?;
        let pattern = Pattern::new(body_bytes as usize).into();
        let (puts, gets, last_ticket) = Default::default();
        Ok(Self { qmgr: qmgr.clone(), name, pattern, puts, gets, last_ticket })
    }

    pub fn open(&self, options: OpenOptions) -> Result<Handle, Failure> {
        Ok(self.qmgr.open(self.name, options)?)
    }

    pub fn status(&self) -> QueueStatus {
        self.qmgr.queue_status(self.name).expect("nothing deletes it")
    }

    pub fn puts(&self) -> u64 {
        self.puts.get()
    }

    pub fn gets(&self) -> u64 {
        self.gets.get()
    }

    /// Puts the next message. It is durable once the ticket completes.
    pub async fn put(&self, handle: &Handle) -> Result<Ticket, Failure> {
        let options = PutOptions { persistent: Some(true), ..PutOptions::default() };
        wait_for(|waker| {
            let put = |body: &[u8]| self.qmgr.put(handle, &options, Body::Bytes(body), waker);
            let ticket = ready!(self.pattern.borrow_mut().with_body(self.puts(), put))?;
            self.puts.update(|puts| puts + 1);
            self.last_ticket.set(ticket);
            Poll::Ready(Ok(ticket))
        })
        .await
    }

    /// A whole MQGET, but for the flush of its removal. Returns the number that `body` should
    /// have, or `None` if the queue is empty.
    pub async fn get(&self, handle: &Handle, body: &mut Start) -> Result<Option<u64>, Failure> {
        let Some(lease) = reading::next(&self.qmgr, handle).await? else { return Ok(None) };
        let number = self.gets.replace(self.gets() + 1);
        body.0.clear();
        wait_for(|waker| body.poll_read_to(usize::MAX, &self.qmgr, &lease, waker)).await?;
        self.last_ticket.set(self.qmgr.remove(lease));
        Ok(Some(number))
    }

    pub fn check(&self, number: u64, body: &[u8]) -> Result<(), Failure> {
        if self.pattern.borrow().is_body(number, body) {
            return Ok(());
        }
        Err(format!("message {number} of {} is out of order or damaged", self.name).into())
    }

    /// Returns once every put and get so far is durable.
    pub async fn flush(&self) -> Result<(), Failure> {
        Ok(self.qmgr.wait_for_ticket(self.last_ticket.get()).await?)
    }

    /// Puts as fast as the queue takes them, and waits for the last flush.
    pub async fn fill(&self, handle: &Handle, messages: u64) -> Result<(), Failure> {
        for _ in 0..messages {
            self.put(handle).await?;
        }
        self.flush().await
    }

    /// Gets and checks all that was put and flushed. Fails if there are fewer or more.
    pub async fn empty(&self, handle: &Handle, body: &mut Start) -> Result<(), Failure> {
        while let Some(number) = self.get(handle, body).await? {
            self.check(number, &body.0)?;
        }
        let (name, puts, gets) = (self.name, self.puts(), self.gets());
        if puts != gets {
            return Err(format!("{puts} messages went into {name}, but {gets} came out").into());
        }
        self.flush().await
    }
}
