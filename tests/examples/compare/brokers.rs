//! Starts each broker on a fresh folder, with its defaults, one queue, and only loopback sockets.

use std::any::Any;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use highbar_tests::{Host, Load, Process, Setup, scratch_folder};
use serde_json::json;

pub struct Broker {
    pub name: &'static str,
    pub start: fn() -> Instance,
}

pub const ALL: [Broker; 2] = [
    Broker { name: "Highbar", start: highbar },
    Broker { name: "RabbitMQ quorum", start: || rabbitmq("quorum") },
];

pub struct Instance {
    /// The process whose CPU time and memory count.
    pub process: Process,
    pub load: Load,
    /// Its folder and any helper, dropped after the process.
    _rest: Box<dyn Any>,
}

fn highbar() -> Instance {
    let setup = Setup::new(Host::Linux).queue("BENCH");
    let server = setup.start();
    Instance { load: server.load("BENCH"), process: server.process, _rest: Box::new(setup) }
}

fn rabbitmq(queue_type: &str) -> Instance {
    let folder = scratch_folder();
    let file = |name: &str, text: String| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        path
    };
    let [amqp_port, cluster_port, mapper_port] = free_ports();
    let definitions = json!({
        "vhosts": [{"name": "/"}],
        "users": [{"name": "bench", "password": "bench", "tags": []}],
        "permissions": [{"user": "bench", "vhost": "/", "configure": "", "read": ".*", "write": ".*"}],
        "queues": [{"name": "BENCH", "vhost": "/", "durable": true, "auto_delete": false,
                    "arguments": {"x-queue-type": queue_type}}],
    });
    let definitions = file("definitions.json", definitions.to_string());
    let settings = format!(
        "listeners.tcp.1 = 127.0.0.1:{amqp_port}\n\
         distribution.listener.interface = 127.0.0.1\n\
         definitions.import_backend = local_filesystem\n\
         definitions.local.path = {}\n\
         log.console = true\n",
        definitions.display(),
    );

    let mapper = port_mapper(mapper_port);
    let mut command = Command::new("rabbitmq-server");
    command
        .env("HOME", folder.path())
        .env("ERL_EPMD_ADDRESS", "127.0.0.1")
        .env("ERL_EPMD_PORT", mapper_port.to_string())
        .env("RABBITMQ_NODENAME", "bench@localhost")
        .env("RABBITMQ_DIST_PORT", cluster_port.to_string())
        .env("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf", settings))
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", file("plugins", "[].\n".into()))
        .env("RABBITMQ_MNESIA_BASE", folder.path().join("data"))
        .env("RABBITMQ_LOG_BASE", folder.path().join("log"))
        // Makes the script become the virtual machine, so that our child is what is measured.
        .env("RUNNING_UNDER_SYSTEMD", "true");
    let mut process = Process::spawn(command);
    process.wait_for("Server startup complete");
    let name = fs::read_to_string(format!("/proc/{}/comm", process.id())).unwrap();
    assert!(name.starts_with("beam"), "the process to be measured is {name:?}");
    let load = Load::new(amqp_port, "/queues/BENCH").login("bench", "bench");
    Instance { process, load, _rest: Box::new((mapper, folder)) }
}

/// Erlang would otherwise start one of its own, as a daemon that outlives the run.
fn port_mapper(port: u16) -> Process {
    let mut command = Command::new("epmd");
    command.args(["-address", "127.0.0.1", "-port", &port.to_string()]);
    let process = Process::spawn(command);
    let listening = (0..500).any(|_| {
        thread::sleep(Duration::from_millis(10));
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    assert!(listening, "epmd did not start");
    process
}

/// For programs that cannot be told to pick their own.
fn free_ports<const N: usize>() -> [u16; N] {
    let held = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    held.each_ref().map(|listener| listener.local_addr().unwrap().port())
}
