//! A real etcd of one member.

use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, repository, reserved_address, scratch_folder};

pub struct Etcd {
    /// Where its clients connect.
    pub address: SocketAddr,
    peer_address: SocketAddr,
    process: Option<Process>,
    folder: TempDir,
}

impl Etcd {
    pub fn start() -> Self {
        Self::start_at(reserved_address())
    }

    pub fn start_at(address: SocketAddr) -> Self {
        let (peer_address, folder) = (reserved_address(), scratch_folder());
        let mut etcd = Self { address, peer_address, process: None, folder };
        etcd.restart();
        etcd
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// With the keys that it had.
    pub fn restart(&mut self) {
        self.kill();
        let [client, peer] = [self.address, self.peer_address].map(|it| format!("http://{it}"));
        let mut command = Command::new(repository().join("tests/harness/bin/etcd"));
        command.arg("--data-dir").arg(self.folder.path());
        command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--initial-cluster", &format!("default={peer}")]);
        command.args(["--heartbeat-interval", "20", "--election-timeout", "200"]);
        // Every version warns, as it starts to serve, that there is no TLS.
        self.process.insert(Process::spawn(command)).wait_for("insecure");
    }
}
