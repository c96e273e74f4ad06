//! Volumes on a simulated disk, and the checks that the property tests and the fuzzer share.

pub mod golden;
mod image;
mod rig;
pub mod targets;

pub use image::Image;
pub use rig::{Contents, Message, Rig, restore};
