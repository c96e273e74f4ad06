//! The commands that answer "who holds this queue?", and act on the answer.

pub mod columns;
mod listing;

use alloc::boxed::Box;
use core::task::Poll;

pub use columns::keywords;
pub use listing::{Choice, Listing, Parts};

use highbar_broker::registry::ConnId;
use highbar_broker::system::System;
use highbar_queues::VolumeState;
use highbar_runtime::ecb::{Duration, Instant, wait_for};

use super::reply::{Reply, id};

/// How long a command waits for another ECB before it answers without it.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Request {
    Display(Box<Listing>),
    StopConnection(ConnId),
    ResetStatistics,
    GiveUpUnreadable,
}

pub async fn run(system: &System, request: Request) -> Result<Reply, Reply> {
    match request {
        Request::Display(listing) => listing.answer(system).await,
        Request::StopConnection(conn) => stop_connection(system, conn).await,
        Request::GiveUpUnreadable => Ok(match system.qmgr.give_up_unreadable() {
            0 => Reply::done(id::NO_MATCH, "No get waits for a record that cannot be read."),
            count => Reply::done(
                id!("MQSC9028I"),
                format_args!(
                    "{count} records count as damaged until the next IPL, and gets pass over their \
                     messages."
                ),
            ),
        }),
        Request::ResetStatistics => {
            system.registry.end_statistics_interval();
            Ok(Reply::done(id!("MQSC9020I"), "The statistics interval has been ended."))
        }
    }
}

async fn stop_connection(system: &System, conn: ConnId) -> Result<Reply, Reply> {
    system.registry.find(conn).ok_or_else(|| no_connection(format!("{conn}")))?.stop();
    let patience = system.ecbs.sleep_for(PATIENCE);
    let state = wait_for(|waker| match system.registry.poll_gone(conn, waker) {
        Poll::Ready(()) => Poll::Ready("has been stopped, and its uncommitted work backed out"),
        Poll::Pending => patience.poll_elapsed(waker).map(|()| "has been told to stop"),
    });
    Ok(Reply::done(id!("AMQ8457I"), format!("Connection {conn} {}.", state.await)))
}

fn no_connection(conn: impl core::fmt::Display) -> Reply {
    Reply::failed(id!("AMQ8461E"), format_args!("Connection {conn} not found."))
}

/// Finds the age of queues' oldest messages. All of them together wait only so long for the disk.
pub struct AgeFinder<'a> {
    system: &'a System,
    deadline: Instant,
}

impl<'a> AgeFinder<'a> {
    pub fn new(system: &'a System) -> Self {
        Self::with_patience(system, PATIENCE)
    }

    pub fn with_patience(system: &'a System, patience: Duration) -> Self {
        let is_running = system.qmgr.status().volume == VolumeState::Running;
        Self { system, deadline: system.ecbs.now() + u32::from(is_running) * patience }
    }

    /// Zero for an empty queue, and `None` if the message could not be read in time.
    pub async fn oldest_age_s(&self, queue: &str) -> Option<u64> {
        let System { ecbs, qmgr, .. } = self.system;
        let age_s = |put_time| (ecbs.wall() - put_time).as_secs();
        let patience = ecbs.sleep_until(self.deadline);
        wait_for(|waker| match qmgr.poll_oldest_put(queue, waker) {
            Poll::Ready(put_time) => Poll::Ready(Some(put_time.map_or(0, age_s))),
            Poll::Pending => patience.poll_elapsed(waker).map(|()| None),
        })
        .await
    }
}
