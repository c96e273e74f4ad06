//! Volumes on a simulated disk, and the checks that the property tests and the fuzzer share.

mod audit;
pub mod golden;
mod image;
mod rig;
pub mod targets;

pub use audit::{Audit, audit};
pub use image::Image;
pub use rig::{Contents, Message, Rig, restore};
