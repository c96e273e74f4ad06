//! Tests with other projects' brokers. `tests/brokers` installs those, and runs these.
#![cfg_attr(test, expect(dead_code, reason = "the comparison uses the rest of its modules"))]

#[cfg(test)]
#[path = "../compare/brokers/mod.rs"]
mod brokers;
#[cfg(test)]
mod channels;
#[cfg(test)]
#[path = "../compare/client.rs"]
mod client;
#[cfg(test)]
mod import;
#[cfg(test)]
#[path = "../compare/jetstream.rs"]
mod jetstream;

fn main() {
    eprintln!("Run tests/brokers.");
}
