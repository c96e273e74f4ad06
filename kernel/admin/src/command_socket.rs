//! Commands from `highbar mqsc --data`: a line in, and a line of JSON out.
//!
//! The machine lets only those who can open the volume reach this listener. So they have the
//! console's authority, and no user, rule, channel or limit on clients applies.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_hal::NetError;
use highbar_runtime::ecb::{Class, Duration, Socket, defer, race, wait_for};
use highbar_runtime::stream::Entrance;

use super::reply::Reply;
use super::script::COMMAND_BYTES_MAX;

const SESSIONS_MAX: usize = 16;
const READ_BYTES: usize = 1024;
const PREAMBLE_TIME: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Accepts until a stop is requested.
pub async fn serve_command_socket(system: System, listener: Socket, entrance: Entrance) {
    let sessions = Rc::new(());
    while let Some(accepted) = system.accept(&listener).await {
        let Ok((socket, peer)) = accepted else {
            system.ecbs.sleep_for(ACCEPT_PAUSE).await;
            continue;
        };
        let session = converse(system.clone(), entrance.clone(), (socket, peer), sessions.clone());
        // If no ECB is to be had, the socket closes, and that is all that can be said.
        let _ = system.ecbs.create(Class::Client, "command socket", session);
        defer().await;
    }
}

/// `sessions` counts by its clones. A session joins it only once it is known to be an owner's.
async fn converse(
    system: System,
    entrance: Entrance,
    (socket, peer): (Socket, SocketAddr),
    sessions: Rc<()>,
) {
    let tally = Rc::downgrade(&sessions);
    drop(sessions);
    // Under an emulator, any program of the host can reach the guest's port.
    let Some(Ok(_)) = system.ecbs.within(PREAMBLE_TIME, entrance.client(&socket, peer)).await
    else {
        return;
    };
    let (is_one_too_many, _session) = (tally.strong_count() > SESSIONS_MAX, tally.upgrade());
    let mut input = Vec::new();
    let stop = || wait_for(|waker| system.poll_stopping(waker).map(|()| Err(NetError::Closed)));
    while let Ok(command) = race(stop(), next_line(&socket, &mut input)).await {
        let reply = if is_one_too_many {
            let text = format!("{SESSIONS_MAX} other sessions of highbar mqsc --data are open.");
            Reply::refusal(text).to_json()
        } else {
            super::answer(&system, &Caller::console(), &command).await
        };
        if socket.send_all((reply + "\n").as_bytes()).await.is_err() || is_one_too_many {
            return;
        }
        defer().await;
    }
}

async fn next_line(socket: &Socket, input: &mut Vec<u8>) -> Result<String, NetError> {
    loop {
        if let Some(end) = input.iter().position(|byte| *byte == b'\n') {
            return String::from_utf8(input.drain(..=end).collect()).map_err(|_| NetError::Closed);
        }
        if input.len() > COMMAND_BYTES_MAX {
            return Err(NetError::Closed);
        }
        let mut buffer = [0; READ_BYTES];
        let count = wait_for(|waker| socket.poll_receive(&mut buffer, waker)).await?;
        input.extend_from_slice(&buffer[..count]);
    }
}
