//! High availability and disaster recovery: shipping the log, and deciding who leads.

pub mod etcd;
pub mod link;
mod options;
mod status;

pub use options::{DETECTION_MS, DrOptions, HaOptions, Mode, Options, Peering};
pub use status::{
    Command, DrRole, DrStatus, HaRole, HaStatus, Location, Progress, Replication, Split, State,
    Status,
};
