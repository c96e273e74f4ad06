//! `highbar mqsc --data`: the way to a queue manager by the socket in its folder.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use highbar_client::DEFAULT_TIMEOUT;
use highbar_linux::CommandSocket;

use super::Interpreter;

pub fn connect(data: &Path) -> Result<Interpreter> {
    let socket = CommandSocket::connect(data).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!("none is running there"),
        ErrorKind::PermissionDenied => {
            anyhow!("only an account that can read and write its volume may reach it")
        }
        _ => error.into(),
    })?;
    socket.set_read_timeout(Some(DEFAULT_TIMEOUT))?;
    let mut socket = BufReader::new(socket);
    Ok(Box::new(move |command| {
        let mut reply = String::new();
        let sent = socket.get_mut().write_all(format!("{command}\n").as_bytes());
        sent.and_then(|()| socket.read_line(&mut reply))
            .context("the queue manager did not answer")?;
        ensure!(reply.ends_with('\n'), "the queue manager stopped or restarted before it answered");
        Ok(reply)
    }))
}
