//! HA and DR: several cores on one LAN, checked against the `history` of what clients were told.
//!
//! A seed picks a `layout` and runs a few rounds. In each, `trouble` strikes while a `client` works
//! on every machine that serves. Then all is healed, and the `operator` does only what the status
//! asks for until every copy is the same.

mod client;
mod contents;
mod damage;
mod estate;
mod etcd;
mod history;
mod layout;
mod operator;
mod trouble;

use highbar_kernel::replica::Mode;
use highbar_sim::Random;

pub use client::Order;
pub use contents::{Contents, QUEUES};
pub use estate::Estate;
pub use etcd::Weather;
pub use layout::Layout;

use crate::{Outcome, scale};

/// Runs one seed, with pairs in the given mode or in any. Panics if a core breaks a promise.
pub fn simulate(seed: u64, mode: Option<Mode>, tracing: bool) -> Outcome {
    let mut random = Random::new(seed);
    let layout =
        Layout { proportions: scale::proportions(seed), ..Layout::draw(mode, &mut random) };
    let mut estate = Estate::new(random, layout, tracing);
    if estate.random.percent(90) {
        estate.settle();
    }
    for _ in 0..estate.random.within(1..=2) {
        estate.suffer();
        estate.settle();
    }
    if estate.random.percent(15) && estate.damage_one_side() {
        estate.settle();
    }
    estate.finish()
}
