//! The AMQP server as clients meet it: frame by frame, through our own client, and through
//! `highbar put`, `get` and `browse`.

mod addresses;
mod client;
mod command_line;
mod conformance;
mod dead_letters;
mod delays;
mod duplicates;
mod fields;
mod flow;
mod limits;
mod malformed;
mod outcomes;
mod peer;
mod redelivery;
mod relay;
mod selectors;
mod time_outs;
mod transactions;

use highbar_tests::{Host, Server, Setup};

/// A queue manager with the queues Q and R.
fn start() -> (Setup, Server) {
    start_with(Setup::new(Host::Linux).set("MQM=64M"))
}

fn start_with(setup: Setup) -> (Setup, Server) {
    let setup = setup.queue("Q").queue("R");
    let server = setup.start();
    (setup, server)
}
