//! One way to put and get numbered messages, whichever client the broker needs.

use std::io;
use std::ops::Range;
use std::time::Duration;

use highbar_tests::{AmqpLoad, Load, Report};

use crate::brokers::Instance;
use crate::jetstream::Connection;

/// Persistent messages on one queue, over one connection.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub queue: &'a str,
    pub body_bytes: u64,
    /// Unsettled sends, or a receiver's credit.
    pub window: u64,
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    /// In place of tests/harness/load.c.
    pub amqp_load: Option<&'a AmqpLoad>,
    pub time_limit: Duration,
}

impl Client<'_> {
    pub fn load(&self, broker: &Instance, flow: Flow<'_>) -> Load {
        let load = broker.load(flow.queue).size(flow.body_bytes).window(flow.window);
        load.time_limit(self.time_limit)
    }

    /// Panics unless every message is confirmed.
    pub fn put(&self, broker: &Instance, flow: Flow<'_>, numbers: Range<u64>) -> Report {
        let (load, all) = (self.load(broker, flow), numbers.clone());
        let report = match self.amqp_load {
            _ if !broker.broker.speaks_amqp => self.nats(broker, |it| it.send(&flow, all)),
            Some(client) => client.send(&load, all),
            None => load.send(all),
        };
        checked(report, numbers)
    }

    /// Panics unless exactly these come, intact and in order.
    pub fn get(&self, broker: &Instance, flow: Flow<'_>, numbers: Range<u64>) -> Report {
        checked(self.try_get(broker, flow, numbers.clone()), numbers)
    }

    pub fn try_get(&self, broker: &Instance, flow: Flow<'_>, numbers: Range<u64>) -> Report {
        let load = self.load(broker, flow);
        match self.amqp_load {
            _ if !broker.broker.speaks_amqp => self.nats(broker, |it| it.receive(&flow, numbers)),
            Some(client) => client.receive(&load, numbers),
            None => load.receive(numbers.end - numbers.start),
        }
    }

    fn nats(
        &self,
        broker: &Instance,
        work: impl FnOnce(&mut Connection) -> io::Result<Report>,
    ) -> Report {
        let done = Connection::open(broker.port, self.time_limit).and_then(|mut it| work(&mut it));
        done.unwrap_or_else(|cause| Report { error: cause.to_string(), ..Report::default() })
    }
}

/// Its complaint is short enough to be a note under a table.
pub fn checked(report: Report, numbers: Range<u64>) -> Report {
    let (done, wanted) = (report.count(), numbers.end - numbers.start);
    assert!(report.error.is_empty(), "{}, after {done} of {wanted} messages", report.error);
    assert!(report.corrupt == 0, "{} messages were damaged", report.corrupt);
    assert!(report.runs == [numbers], "{done} of {wanted} messages came, or not in order");
    report
}
