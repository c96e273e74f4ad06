//! The end of a connection that dials: the Rust client's, and a sender channel's.

mod error;
mod opening;
pub mod protocol;

pub use error::{Error, Refusal};
pub use opening::{Access, Dynamic, Opening, Search};
