//! Helpers that use Highbar from outside: as a process, through its console, and over AMQP.
//!
//! ```text
//! let setup = Setup::new(Host::Linux).set("MQM=8M").queue("Q");
//! let server = setup.start();
//! server.load("Q").size(7168).send(0..20_000).assert_exactly(0..20_000);
//! server.kill();
//! setup.start().load("Q").size(7168).drain().assert_exactly(0..20_000);
//! ```
//!
//! They panic on anything unexpected, and no process that they start outlives its thread.

mod amqp_load;
mod bench;
mod certificates;
mod crashes;
mod etcd;
mod failovers;
mod images;
mod interpreters;
mod load;
mod namespace;
mod pair;
mod process;
mod released;
mod server;
mod tools;
mod usage;
mod wire;

pub use amqp_load::AmqpLoad;
pub use bench::{bench, check_small_bench};
pub use certificates::{Certificates, Credential, ELLIPTIC, STORE_PASSWORD};
pub use crashes::{CrashTally, crash_repeatedly};
pub use etcd::Etcd;
pub use failovers::{Failover, Fault, fail_over_repeatedly};
pub use images::{bench_image, boot_image, faults_image};
pub use interpreters::{java, python};
pub use load::{Load, Report, Running};
pub use namespace::Namespace;
pub use pair::{Pair, SECRET, dr_sites, reserved_address, wait_until_in_sync};
pub use process::{Ended, Process};
pub use released::unpack_released;
pub use rustix::process::Signal;
pub use server::{ADMINISTRATOR, Host, Server, Setup, tool};
pub use tools::{compile_with_proton, highbar, repository, scratch_folder, shared_folder, skip};
pub use usage::Usage;
pub use wire::Wire;

pub const MIB: u64 = 1 << 20;
