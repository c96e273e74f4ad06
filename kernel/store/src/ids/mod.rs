//! Finding messages by ID without reading their lane. `layout/ids.rs` has the terms.
//!
//! Each filing adds the keys of its new messages as a **segment**: tables that share a range of
//! numbers and together cover all keys. Segments are merged as they pile up, so a lane has a few
//! for each factor of four in its depth, and a lookup reads about one page of each.
//!
//! Invariants:
//! - The ID index may have the keys of messages that have gone. The lane's index knows which have.
//! - It is derived from the pages. If any of it cannot be read, all of it is built again.

mod fetch;
mod filing;
mod hunt;
mod lookup;
mod merge;

pub use filing::IdChanges;
pub use lookup::{IdList, Lead};

/// What to tell the operator of a page of keys that cannot be read.
pub const IDS_REBUILT: &str = "the ID index is built again, and nothing is lost";
