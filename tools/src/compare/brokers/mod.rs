//! Starts each broker on a fresh folder, with its defaults and only loopback sockets.

mod artemis;
mod nats;
mod rabbitmq;

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use highbar::bench::chart::{BLUE, GREY, ORANGE};
use highbar_tests::{Load, Process, Usage, scratch_folder};
use tempfile::TempDir;

const PORT_POLL: Duration = Duration::from_millis(1);
const LOGIN: &str = "bench";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ours,
    /// It flushes a message before it confirms it, so targets are set against it.
    Rival,
    NotFlushing,
}

pub struct Broker {
    pub key: &'static str,
    pub name: &'static str,
    pub role: Role,
    pub speaks_amqp: bool,
    prepare: fn(&Site<'_>) -> Recipe,
}

pub static ALL: [Broker; 5] = [
    Broker::amqp("highbar", "Highbar", Role::Ours, highbar),
    Broker::amqp("quorum", "RabbitMQ quorum", Role::Rival, rabbitmq::quorum),
    Broker::amqp("artemis", "Artemis", Role::Rival, artemis::prepare),
    Broker::amqp("classic", "RabbitMQ classic*", Role::NotFlushing, rabbitmq::classic),
    Broker {
        speaks_amqp: false,
        ..Broker::amqp("nats", "NATS JetStream*", Role::NotFlushing, nats::prepare)
    },
];

/// What a new broker is to have.
struct Site<'a> {
    folder: &'a Path,
    port: u16,
    /// Only Highbar listens on it.
    web_port: u16,
    queues: &'a [String],
    /// Only Highbar heeds it. The others keep their default memory.
    mqm: Option<&'a str>,
}

struct Recipe {
    /// Told whether this is the first start. The process that it starts must be the broker itself.
    command: Box<dyn Fn(bool) -> Command>,
    /// Returns once the first start has its queues.
    await_ready: Box<dyn Fn(&mut Process)>,
    /// What an AMQP address has before the queue's name.
    address_prefix: &'static str,
    needs_login: bool,
    /// A process that the broker needs beside it.
    _helper: Option<Process>,
}

pub struct Instance {
    pub broker: &'static Broker,
    pub port: u16,
    pub web_port: u16,
    process: Option<Process>,
    recipe: Recipe,
    folder: TempDir,
}

impl Broker {
    const fn amqp(
        key: &'static str,
        name: &'static str,
        role: Role,
        prepare: fn(&Site<'_>) -> Recipe,
    ) -> Self {
        Self { key, name, role, speaks_amqp: true, prepare }
    }

    pub fn colour(&self) -> &'static str {
        match self.role {
            Role::Ours => BLUE,
            Role::Rival => ORANGE,
            Role::NotFlushing => GREY,
        }
    }

    pub fn start(&'static self, queues: &[String], mqm: Option<&str>) -> Instance {
        let (folder, [port, web_port]) = (scratch_folder(), free_ports());
        let recipe = (self.prepare)(&Site { folder: folder.path(), port, web_port, queues, mqm });
        let mut process = Process::spawn((recipe.command)(true));
        (recipe.await_ready)(&mut process);
        // Or this broker would pay for what the last one left to be written.
        rustix::fs::syncfs(fs::File::open(folder.path()).unwrap()).unwrap();
        Instance { broker: self, port, web_port, process: Some(process), recipe, folder }
    }
}

impl Instance {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn usage(&self) -> Usage {
        self.process.as_ref().expect("it is running").usage()
    }

    pub fn load(&self, queue: &str) -> Load {
        let load = Load::new(self.port, &format!("{}{queue}", self.recipe.address_prefix));
        if self.recipe.needs_login { load.login(LOGIN, LOGIN) } else { load }
    }

    /// `kill -9`. Returns once the process has gone.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts it again on its folder and port, without waiting for it. Returns when that was.
    pub fn restart(&mut self) -> Instant {
        let (command, started) = ((self.recipe.command)(false), Instant::now());
        self.process = Some(Process::spawn(command));
        started
    }
}

fn highbar(site: &Site<'_>) -> Recipe {
    let (data, script) = (site.folder.join("data"), site.folder.join("start.mqsc"));
    let definitions = site.queues.iter().map(|name| format!("DEFINE QLOCAL('{name}')\n"));
    fs::write(&script, String::from_iter(definitions)).unwrap();
    let listen = format!("--listen=127.0.0.1:{}", site.port);
    let web = format!("--http=127.0.0.1:{}", site.web_port);
    let setting = site.mqm.map(|mqm| format!("--set=MQM={mqm}"));
    let command = move |is_first| {
        let mut command = highbar_tests::highbar();
        command.args(["run", &listen, &web, "--data"]).arg(&data);
        if is_first {
            command.args(&setting).arg("--mqsc").arg(&script);
        }
        command
    };
    Recipe {
        command: Box::new(command),
        await_ready: Box::new(|process| drop(process.wait_for("READY amqp://"))),
        address_prefix: "",
        needs_login: false,
        _helper: None,
    }
}

/// Returns as soon as something listens there.
pub fn await_port(port: u16, deadline: Instant) {
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert!(Instant::now() < deadline, "it did not listen within the time limit");
        thread::sleep(PORT_POLL);
    }
}

/// For programs that cannot be told to pick their own, or must come back on the same one.
fn free_ports<const N: usize>() -> [u16; N] {
    let held = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    held.each_ref().map(|listener| listener.local_addr().unwrap().port())
}
