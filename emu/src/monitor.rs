//! The little that we need of QMP, QEMU's control protocol.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::{Value, json};

const ANSWER_TIME_MAX: Duration = Duration::from_secs(120);

pub struct Monitor(BufReader<UnixStream>);

fn send(mut socket: &UnixStream, command: &Value) -> io::Result<()> {
    socket.write_all(format!("{command}\n").as_bytes())
}

impl Monitor {
    pub fn open(socket: UnixStream) -> anyhow::Result<Self> {
        socket.set_read_timeout(Some(ANSWER_TIME_MAX))?;
        let mut monitor = Self(BufReader::new(socket));
        monitor.read().context("it sent no greeting")?;
        monitor.ask(&json!({ "execute": "qmp_capabilities" }))?;
        Ok(monitor)
    }

    fn read(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.0.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    fn ask(&mut self, command: &Value) -> anyhow::Result<Value> {
        send(self.0.get_ref(), command)?;
        while let Some(message) = self.read() {
            if let Some(answer) = message.get("return") {
                return Ok(answer.clone());
            }
            if let Some(error) = message.get("error") {
                bail!("it refused {command}: {}", error["desc"]);
            }
        }
        bail!("it did not answer {command}")
    }

    /// Where QEMU listens for a port of the guest's, having been asked for port 0.
    pub fn forwarded_address(&mut self, guest_port: u16) -> anyhow::Result<SocketAddr> {
        let arguments = json!({ "command-line": "info usernet" });
        let answer =
            self.ask(&json!({ "execute": "human-monitor-command", "arguments": arguments }))?;
        let host_port = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
            ["TCP[HOST_FORWARD]", _descriptor, _host, port, _guest, to, ..] => {
                port.parse::<u16>().ok().filter(|_| to.parse() == Ok(guest_port))
            }
            _ => None,
        };
        let port = answer.as_str().and_then(|table| table.lines().find_map(host_port));
        Ok((Ipv4Addr::LOCALHOST, port.with_context(|| format!("no port in {answer}"))?).into())
    }

    pub fn uses_kvm(&mut self) -> anyhow::Result<bool> {
        Ok(self.ask(&json!({ "execute": "query-kvm" }))?["enabled"] == true)
    }

    /// Stops asking. Returns what sends a command without waiting for its answer, and the messages
    /// that follow, events among them, which end when QEMU does.
    pub fn listen(mut self) -> io::Result<(impl Fn(&str), impl Iterator<Item = Value>)> {
        let socket = self.0.get_ref().try_clone()?;
        socket.set_read_timeout(None)?;
        // A command that fails means that the emulator has ended, and that news follows.
        let execute = move |command: &str| _ = send(&socket, &json!({ "execute": command }));
        Ok((execute, std::iter::from_fn(move || self.read())))
    }
}
