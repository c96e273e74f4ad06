//! A receipt for work that is on its way to the log.

/// Stands for a commit. Tickets complete in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);
