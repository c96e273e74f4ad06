//! Tests with other projects' brokers. `tests/interop/brokers/run` installs those, and runs these.
#![cfg_attr(test, expect(dead_code, reason = "the comparison uses the rest of its modules"))]

#[cfg(test)]
#[path = "../../../tools/src/compare/brokers/mod.rs"]
mod brokers;
#[cfg(test)]
mod channels;
#[cfg(test)]
#[path = "../../../tools/src/compare/client.rs"]
mod client;
#[cfg(test)]
mod import;
#[cfg(test)]
#[path = "../../../tools/src/compare/jetstream.rs"]
mod jetstream;

fn main() {
    eprintln!("Run tests/interop/brokers/run.");
}
