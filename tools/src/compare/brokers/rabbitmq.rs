//! RabbitMQ, as a cluster of one.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use highbar_tests::Process;
use serde_json::json;

use super::{LOGIN, Recipe, Site, await_port, free_ports};

const PORT_MAPPER_WAIT: Duration = Duration::from_secs(30);

pub fn quorum(site: &Site<'_>) -> Recipe {
    prepare(site, "quorum")
}

pub fn classic(site: &Site<'_>) -> Recipe {
    prepare(site, "classic")
}

fn definitions(site: &Site<'_>, queue_type: &str) -> String {
    let queue = |name| {
        json!({"name": name, "vhost": "/", "durable": true, "auto_delete": false,
               "arguments": {"x-queue-type": queue_type}})
    };
    let definitions = json!({
        "vhosts": [{"name": "/"}],
        "users": [{"name": LOGIN, "password": LOGIN, "tags": []}],
        "permissions": [{"user": LOGIN, "vhost": "/", "configure": "", "read": ".*", "write": ".*"}],
        "queues": Vec::from_iter(site.queues.iter().map(queue)),
    });
    definitions.to_string()
}

fn prepare(site: &Site<'_>, queue_type: &str) -> Recipe {
    let folder = site.folder.to_owned();
    let file = |name: &str, text: &str| {
        let path = folder.join(name);
        fs::write(&path, text).unwrap();
        path
    };
    let settings = format!(
        "listeners.tcp.1 = 127.0.0.1:{}\n\
         distribution.listener.interface = 127.0.0.1\n\
         log.console = true\n",
        site.port,
    );
    let import = format!(
        "definitions.import_backend = local_filesystem\ndefinitions.local.path = {}\n",
        file("definitions.json", &definitions(site, queue_type)).display(),
    );
    let first_settings = file("first.conf", &format!("{settings}{import}"));
    let (later_settings, plugins) = (file("later.conf", &settings), file("plugins", "[].\n"));
    let [cluster_port, mapper_port] = free_ports();
    let command = move |is_first| {
        let mut command = Command::new("rabbitmq-server");
        command
            .env("HOME", &folder)
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", mapper_port.to_string())
            .env("RABBITMQ_NODENAME", "bench@localhost")
            .env("RABBITMQ_DIST_PORT", cluster_port.to_string())
            .env("RABBITMQ_CONFIG_FILE", if is_first { &first_settings } else { &later_settings })
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", &plugins)
            .env("RABBITMQ_MNESIA_BASE", folder.join("data"))
            .env("RABBITMQ_LOG_BASE", folder.join("log"))
            // Makes the script become the virtual machine, so that our child is what is measured.
            .env("RUNNING_UNDER_SYSTEMD", "true");
        command
    };
    Recipe {
        command: Box::new(command),
        await_ready: Box::new(await_ready),
        address_prefix: "/queues/",
        needs_login: true,
        _helper: Some(port_mapper(mapper_port)),
    }
}

fn await_ready(process: &mut Process) {
    process.wait_for("Server startup complete");
    let name = fs::read_to_string(format!("/proc/{}/comm", process.id())).unwrap();
    assert!(name.starts_with("beam"), "the process to be measured is {name:?}");
}

/// Erlang would otherwise start one of its own, as a daemon that outlives the run.
fn port_mapper(port: u16) -> Process {
    let mut command = Command::new("epmd");
    command.args(["-address", "127.0.0.1", "-port", &port.to_string()]);
    let process = Process::spawn(command);
    await_port(port, Instant::now() + PORT_MAPPER_WAIT);
    process
}
