//! Bringing a follower up to a checkpoint of the leader's, by sending only how the two differ.
//!
//! Their histories agree, so a number means the same message in both. The follower lists where its
//! lanes end. The leader sends the gaps below that, which it finds in its indexes, and the messages
//! from there on. An object that the follower leaves off its list is sent whole: that is how damage
//! is repaired, and how the loser of a split is rewritten.

mod send;
mod take;

pub use send::send_difference;
pub use take::take_difference;
