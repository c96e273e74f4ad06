//! A producer that numbers its messages, and sends again whatever a power cut leaves in doubt.

use std::ops::Range;
use std::task::Poll;

use highbar_client::amqp::{Encode, Header, Properties, Reader, Section, Sections, Symbol, Value};
use highbar_client::protocol::{Event, LinkId, Outcome, Protocol, Settings, TransactionId};
use highbar_kernel::ecb::wait_for;
use highbar_kernel::message::reading::Start;
use highbar_kernel::qmgr::{Got, Handle, OpenOptions, Qmgr, TableKind};
use highbar_kernel::services::duplicates::SERIES_MAX;
use highbar_kernel::system::System;
use highbar_sim::{ClientSocket, MILLISECOND_NS, Outage, WireTraits};
use highbar_simulation::Ending;

use crate::site::{K, Site, assert_exactly};

const MESSAGES: u32 = 24;
const PER_ROUND: u32 = 4;

struct Producer<'a> {
    site: &'a Site,
    socket: ClientSocket,
    protocol: Protocol,
}

impl<'a> Producer<'a> {
    fn connect(site: &'a Site) -> Result<Self, Ending> {
        let (buffer_bytes, piece_bytes_max) = (64 * K, 8 * K);
        let traits = WireTraits {
            latency_ns: 50_000,
            buffer_bytes,
            piece_bytes_max,
            breaks_after_bytes: u64::MAX,
        };
        let socket = site.rig.simulator.connect(traits).ok_or(Ending::Down)?;
        let protocol = Protocol::new(Settings { idle_time_out_ms: 0, ..Settings::default() }, 0);
        let mut producer = Self { site, socket, protocol };
        producer.until(|protocol| protocol.next_event())?;
        Ok(producer)
    }

    fn until<T>(
        &mut self,
        mut outcome: impl FnMut(&mut Protocol) -> Option<T>,
    ) -> Result<T, Ending> {
        let (Self { site, socket, protocol }, mut buffer) = (self, [0; K]);
        site.rig.run_until("the server", || {
            let now_ms = site.rig.simulator.now_ns() / MILLISECOND_NS;
            while let Ok(count) = socket.receive(&mut buffer) {
                protocol.receive(&buffer[..count], now_ms).unwrap();
            }
            while let output @ [_, ..] = protocol.output()
                && let Ok(count) = socket.send(output)
            {
                protocol.wrote(count, now_ms);
            }
            outcome(protocol)
        })
    }

    fn outcome(&mut self) -> Result<Outcome, Ending> {
        self.until(|protocol| {
            std::iter::from_fn(|| protocol.next_event()).find_map(|event| match event {
                Event::Outcome { outcome, .. } => Some(outcome),
                _ => None,
            })
        })
    }

    fn send(
        &mut self,
        link: LinkId,
        message: &[u8],
        within: Option<&TransactionId>,
    ) -> Result<(), Ending> {
        self.until(|protocol| protocol.can_send(link).then_some(()))?;
        self.protocol.send(link, message, within).unwrap();
        Ok(())
    }

    fn confirm(&mut self, count: usize) -> Result<(), Ending> {
        (0..count).try_for_each(|_| self.outcome().map(|it| assert_eq!(it, Outcome::Accepted)))
    }
}

/// Its ID is its number. Some take several frames.
fn message(number: u32, to: Option<&str>) -> Vec<u8> {
    let mut message = Header { durable: true, ..Header::default() }.to_bytes();
    let annotations = [(Symbol("x-opt-highbar-sequence"), number)].to_bytes();
    Section::MessageAnnotations(Reader::new(&annotations).read().unwrap()).encode(&mut message);
    Properties { message_id: Value::Ulong(number.into()), to, ..Properties::default() }
        .encode(&mut message);
    Section::Data(&vec![0; if number % 10 == 9 { 70 * K } else { 100 }]).encode(&mut message);
    message
}

/// Sends from `confirmed` on, in rounds. Every other round is a transaction.
fn produce(site: &Site, confirmed: &mut u32) -> Result<(), Ending> {
    let mut producer = Producer::connect(site)?;
    let sender = producer.protocol.attach_sender("A?producer=p").unwrap();
    let coordinator = producer.protocol.attach_coordinator().unwrap();
    producer.until(|protocol| protocol.can_send(coordinator).then_some(()))?;
    while *confirmed < MESSAGES {
        let mut transaction = None;
        if *confirmed / PER_ROUND % 2 == 1 {
            producer.protocol.declare(coordinator).unwrap();
            let Outcome::Declared(id) = producer.outcome()? else { panic!("not declared") };
            transaction = Some(id);
        }
        for number in *confirmed..*confirmed + PER_ROUND {
            producer.send(sender, &message(number, None), transaction.as_ref())?;
        }
        if let Some(id) = &transaction {
            producer.protocol.discharge(coordinator, id, false).unwrap();
        }
        producer.confirm(PER_ROUND as usize + usize::from(transaction.is_some()))?;
        *confirmed += PER_ROUND;
        if *confirmed == MESSAGES / 2 {
            site.rig
                .perform("a checkpoint", async |System { qmgr, .. }| qmgr.checkpoint().await)?
                .unwrap();
        }
    }
    Ok(())
}

async fn browse(qmgr: &Qmgr, queue: &Handle) -> Vec<Vec<u8>> {
    let mut starts = Vec::new();
    while let Some(lease) = wait_for(|waker| match qmgr.get(queue, waker).unwrap() {
        Got::Message(lease) => Poll::Ready(Some(lease)),
        Got::Empty => Poll::Ready(None),
        Got::NotYet => Poll::Pending,
    })
    .await
    {
        let mut start = Start::default();
        wait_for(|waker| start.poll_read(qmgr, &lease, waker)).await.unwrap();
        starts.push(start.0);
    }
    starts
}

fn numbers_on_a(site: &Site) -> Vec<u32> {
    let starts = site.run(async |System { qmgr, .. }| {
        browse(&qmgr, &qmgr.open("A", OpenOptions::BROWSE).unwrap()).await
    });
    let id = |start: &Vec<u8>| Sections::new(start).properties().unwrap().message_id.integer();
    starts.iter().map(|start| id(start).unwrap() as u32).collect()
}

/// No message is left of a series' earlier states.
fn records(site: &Site) -> usize {
    let series = site.qmgr.table().iter(TableKind::Series).len();
    assert_eq!(site.qmgr.queue_status("SYSTEM.PRIVATE.TABLE").unwrap().depth, series as u64);
    series
}

#[test]
fn after_a_power_cut_at_any_write_sending_again_leaves_each_message_once() {
    let mut stored_but_in_doubt = 0;
    for write in 0.. {
        for attempt in 0..3 {
            let mut site = Site::seeded(write * 3 + attempt, "MQM=8M VOLUME=128M");
            site.rig.simulator.plan_outage(Outage::PowerCut, write, attempt * 400_000);
            let mut confirmed = 0;
            if produce(&site, &mut confirmed).is_ok() && attempt == 0 {
                return assert!(
                    write > 15 && stored_but_in_doubt > 5,
                    "{write} {stored_but_in_doubt}"
                );
            }
            site.restart(Outage::PowerCut);
            let stored = numbers_on_a(&site).len() as u32;
            assert!(stored >= confirmed, "write {write}");
            stored_but_in_doubt += u32::from(stored > confirmed);

            // The power may fail again while the first is being made good.
            site.rig.simulator.plan_outage(Outage::PowerCut, attempt * 2, 0);
            let _ = produce(&site, &mut confirmed);
            site.restart(Outage::PowerCut);
            produce(&site, &mut confirmed).unwrap();
            assert_exactly(&numbers_on_a(&site), 0..MESSAGES);
            produce(&site, &mut 0).unwrap();
            assert_exactly(&numbers_on_a(&site), 0..MESSAGES);
            assert_eq!(records(&site), 1);
        }
    }
}

#[test]
fn only_the_series_that_have_gone_longest_without_a_put_are_forgotten() {
    let put = |site: &Site, number, producers: Range<usize>| {
        let mut producer = Producer::connect(site).unwrap();
        let relay = producer.protocol.attach_sender("").unwrap();
        for name in producers.clone() {
            producer
                .send(relay, &message(number, Some(&format!("A?producer={name}"))), None)
                .unwrap();
        }
        producer.confirm(producers.len()).unwrap();
        site.qmgr.queue_status("A").unwrap().depth as usize
    };
    let mut site = Site::new("MQM=8M");
    put(&site, 0, 0..SERIES_MAX);
    put(&site, 1, 0..1);
    let depth = put(&site, 0, SERIES_MAX..SERIES_MAX + 2);
    assert_eq!((depth, records(&site)), (SERIES_MAX + 3, SERIES_MAX));
    site.checkpoint();
    site.restart(Outage::PowerCut);
    assert_eq!([put(&site, 0, 0..1), put(&site, 0, 3..SERIES_MAX + 2)], [depth; 2]);
    assert_eq!(put(&site, 0, 1..3), depth + 2);
    assert_eq!(records(&site), SERIES_MAX);
    assert_eq!(put(&site, 0, 3..4), depth + 3);
}
