//! The Highbar queue manager: its start and stop, and one name for each of its parts.
//!
//! `docs/architecture.md` gives the order of the crates, and of the modules inside them.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

pub mod ipl;

pub use highbar_admin as admin;
pub use highbar_broker::{
    channels, message, offline, registry, replica, security, selector, services, session, snapshot,
    system,
};
pub use highbar_front as front;
pub use highbar_queues as qmgr;
pub use highbar_runtime::{console, ecb, stream};
pub use highbar_store::{self as store, ctka, layout, memory};
pub use highbar_text as text;
