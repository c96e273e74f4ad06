//! The whole core and its clients on the simulated machine, checked against a model.
//!
//! A seed picks a `plan`, then runs a volume through several lives (`life`), each from an IPL to
//! an outage or a stop. The `clients` tell the `model` all that they ask and all that they hear.
//! A broken promise is a panic whose text starts with the name of the check.

mod body;
mod campaign;
mod clients;
mod cluster;
mod damage;
mod life;
mod model;
pub mod pairs;
mod plan;
mod recovery;
mod rig;
mod scale;
mod seed;
mod tally;
mod tools;
pub mod workers;
mod world;

pub use body::Body;
pub use campaign::Campaign;
pub use cluster::{Cluster, Job};
pub use rig::{Ending, Rig, ipl_options};
pub use seed::{Outcome, simulate};
pub use tally::Tally;
