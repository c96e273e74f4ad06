//! The end of a connection that dials: the Rust client's, and a sender channel's.

mod error;
mod opening;
mod outline;
pub mod protocol;

pub use error::{Error, Refusal};
pub use opening::{Access, Dynamic, Opening, Search};
pub use outline::Outline;
