//! NATS, with a JetStream work queue in files for each queue.

use std::process::Command;
use std::time::Duration;

use highbar_tests::Process;

use super::{Recipe, Site};
use crate::jetstream::Connection;

const DEFINITION_WAIT: Duration = Duration::from_secs(60);

pub fn prepare(site: &Site<'_>) -> Recipe {
    let (folder, port, queues) = (site.folder.to_owned(), site.port, site.queues.to_vec());
    let command = move |_| {
        let mut command = Command::new("nats-server");
        command.args(["--addr", "127.0.0.1", "--port", &port.to_string()]);
        command.args(["--jetstream", "--store_dir"]).arg(&folder);
        command
    };
    let await_ready = move |process: &mut Process| {
        process.wait_for("Server is ready");
        let mut connection = Connection::open(port, DEFINITION_WAIT).unwrap();
        queues.iter().for_each(|queue| connection.define(queue).unwrap());
    };
    Recipe {
        command: Box::new(command),
        await_ready: Box::new(await_ready),
        address_prefix: "",
        needs_login: false,
        _helper: None,
    }
}
