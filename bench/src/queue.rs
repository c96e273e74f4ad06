//! A queue of numbered persistent messages, each checked for order and content as it is got.

use alloc::{format, vec};
use core::cell::{Cell, RefCell};

use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::message::reading::Start;
use highbar_kernel::message::{Properties, compose};
use highbar_kernel::qmgr::{Definition, Kind, OpenOptions, QueueStatus, Value, attribute};
use highbar_kernel::registry::OpenQueue;
use highbar_kernel::security::Caller;
use highbar_kernel::session::{Action, LocalSession, Outlet};
use highbar_kernel::system::System;

use crate::pattern::Pattern;
use crate::{Failure, Width};

pub struct Queue {
    system: System,
    name: &'static str,
    pattern: RefCell<Pattern>,
    puts: Cell<u64>,
    gets: Cell<u64>,
}

pub struct Putter {
    pub session: LocalSession,
    queue: Outlet,
}

pub struct Getter {
    session: LocalSession,
    queue: OpenQueue,
    /// The last that it got.
    message: Start,
}

impl Queue {
    pub async fn define(system: &System, width: Width, body_bytes: u64) -> Result<Self, Failure> {
        let name = if width == Width::Bits64 { "BENCH.64" } else { "BENCH.31" };
        let is_64_bit = Value::Number((width == Width::Bits64).into());
        let definition = Definition::new(Kind::LocalQueue, name).with(attribute::BIT64, is_64_bit);
        system.qmgr.define(definition).await?;
        let body = vec![0; body_bytes as usize];
        let message = compose(true, Properties::default(), &[], &body);
        let pattern = Pattern::behind(&message[..message.len() - body.len()], body.len()).into();
        Ok(Self { system: system.clone(), name, pattern, puts: 0.into(), gets: 0.into() })
    }

    fn open(&self, options: OpenOptions) -> Result<(LocalSession, OpenQueue), Failure> {
        let session = LocalSession::connect(&self.system, Caller::console(), "bench")?;
        let queue = session.open(self.name, options)??;
        Ok((session, queue))
    }

    pub fn putter(&self) -> Result<Putter, Failure> {
        let (session, queue) = self.open(OpenOptions::OUTPUT)?;
        Ok(Putter { session, queue: queue.into() })
    }

    pub fn getter(&self) -> Result<Getter, Failure> {
        let (session, queue) = self.open(OpenOptions::INPUT)?;
        Ok(Getter { session, queue, message: Start::default() })
    }

    pub fn status(&self) -> QueueStatus {
        self.system.qmgr.queue_status(self.name).expect("nothing deletes it")
    }

    pub fn puts(&self) -> u64 {
        self.puts.get()
    }

    pub fn gets(&self) -> u64 {
        self.gets.get()
    }

    /// Puts the next message. It is durable once the session has committed.
    pub async fn put(&self, Putter { session, queue }: &mut Putter) -> Result<(), Failure> {
        wait_for(|waker| {
            let put = |message: &[u8]| session.poll_put(queue, message, waker);
            self.pattern.borrow_mut().with_body(self.puts(), put)
        })
        .await?;
        self.puts.update(|puts| puts + 1);
        Ok(())
    }

    /// A whole MQGET, but for the flush of its removal. Returns the number that the message should
    /// have, or `None` if the queue is empty.
    pub async fn get(&self, getter: &mut Getter) -> Result<Option<u64>, Failure> {
        let Some(lease) = getter.session.get(&getter.queue, Duration::ZERO).await? else {
            return Ok(None);
        };
        let number = self.gets.replace(self.gets() + 1);
        getter.session.read(&lease, usize::MAX, &mut getter.message).await?;
        getter.session.settle(lease, Action::Remove);
        Ok(Some(number))
    }

    pub fn check(&self, number: u64, getter: &Getter) -> Result<(), Failure> {
        if self.pattern.borrow().is_body(number, &getter.message.0) {
            return Ok(());
        }
        Err(format!("message {number} of {} is out of order or damaged", self.name).into())
    }

    /// Puts as fast as the queue takes them, and waits for the last flush.
    pub async fn fill(&self, putter: &mut Putter, messages: u64) -> Result<(), Failure> {
        for _ in 0..messages {
            self.put(putter).await?;
        }
        Ok(putter.session.commit().await?)
    }

    /// Gets and checks all that was put and flushed. Fails if there are fewer or more.
    pub async fn empty(&self, getter: &mut Getter) -> Result<(), Failure> {
        while let Some(number) = self.get(getter).await? {
            self.check(number, getter)?;
        }
        let (name, puts, gets) = (self.name, self.puts(), self.gets());
        if puts != gets {
            return Err(format!("{puts} messages went into {name}, but {gets} came out").into());
        }
        Ok(getter.session.commit().await?)
    }
}
