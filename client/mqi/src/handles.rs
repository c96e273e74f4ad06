//! The process's connections, by handle. Any thread may use any of them, one call at a time.

use std::collections::BTreeMap;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, ThreadId};

use crate::connect::Plan;
use crate::connection::Connection;
use crate::constants::*;
use crate::failure::{Failure, Result, failed};

struct Entry {
    /// `None` once it is disconnected.
    connection: Mutex<Option<Connection>>,
    /// A forked child must not speak on its parent's socket.
    process: u32,
    waits_its_turn: bool,
    /// Unless it is shared: its thread, and what that asked for.
    owner: Option<(ThreadId, String)>,
}

static CONNECTIONS: Mutex<BTreeMap<i32, Arc<Entry>>> = Mutex::new(BTreeMap::new());

fn connections() -> MutexGuard<'static, BTreeMap<i32, Arc<Entry>>> {
    CONNECTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Connections and objects share one series, so a stale or misplaced handle matches nothing.
pub fn unused<T>(in_use: &BTreeMap<i32, T>) -> i32 {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    loop {
        let handle = (ISSUED.fetch_add(1, Ordering::Relaxed) % i32::MAX as u32) as i32 + 1;
        if !in_use.contains_key(&handle) {
            return handle;
        }
    }
}

fn owner(plan: &Plan) -> Option<(ThreadId, String)> {
    let is_shared = plan.flags & (MQCNO_HANDLE_SHARE_BLOCK | MQCNO_HANDLE_SHARE_NO_BLOCK) != 0;
    (!is_shared).then(|| (thread::current().id(), format!("{:?}", plan.options)))
}

pub fn add(plan: &Plan, connection: Connection) -> i32 {
    let entry = Entry {
        connection: Mutex::new(Some(connection)),
        process: process::id(),
        waits_its_turn: plan.flags & MQCNO_HANDLE_SHARE_NO_BLOCK == 0,
        owner: owner(plan),
    };
    let mut connections = connections();
    let handle = unused(&connections);
    connections.insert(handle, Arc::new(entry));
    handle
}

/// The connection that this thread has already made by the same plan. One that is broken is
/// forgotten, as many programs connect again without MQDISC.
pub fn find(plan: &Plan) -> Option<i32> {
    let (owner, process) = (Some(owner(plan)?), process::id());
    let mut connections = connections();
    let (&handle, found) =
        connections.iter().find(|(_, it)| it.owner == owner && it.process == process)?;
    let is_alive = match found.connection.try_lock() {
        Ok(connection) => connection.as_ref().is_some_and(|it| it.client.broken().is_none()),
        Err(error) => matches!(error, TryLockError::WouldBlock),
    };
    if !is_alive {
        connections.remove(&handle);
    }
    is_alive.then_some(handle)
}

fn unknown() -> Failure {
    failed(MQRC_HCONN_ERROR, "this process has no such connection")
}

fn locked<T>(handle: i32, action: impl FnOnce(&mut Option<Connection>) -> Result<T>) -> Result<T> {
    let entry = connections().get(&handle).filter(|it| it.process == process::id()).cloned();
    let entry = entry.ok_or_else(unknown)?;
    let connection = match entry.waits_its_turn {
        true => entry.connection.lock().map_err(TryLockError::from),
        false => entry.connection.try_lock(),
    };
    match connection {
        Ok(mut connection) => action(&mut connection),
        Err(TryLockError::WouldBlock) => {
            Err(failed(MQRC_CALL_IN_PROGRESS, "another thread is using the connection"))
        }
        Err(TryLockError::Poisoned(connection)) => {
            // Cutting the connection backs out whatever the call that panicked had half done.
            *connection.into_inner() = None;
            Err(failed(MQRC_CONNECTION_BROKEN, "an earlier call met a fault in the library"))
        }
    }
}

pub fn with(handle: i32, call: impl FnOnce(&mut Connection) -> Result) -> Result {
    locked(handle, |connection| connection.as_mut().ok_or_else(unknown)?.run(call))
}

pub fn remove(handle: i32) -> Result<Connection> {
    let connection = locked(handle, |connection| connection.take().ok_or_else(unknown))?;
    connections().remove(&handle);
    Ok(connection)
}
