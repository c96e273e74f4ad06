//! `highbar verify`, `salvage`, `dump`, `backup` and `restore`, and replication, as an operator
//! uses them.

mod backup;
mod damage;
mod dr;
mod ha;
mod link;
mod released;
mod withheld;
mod witness;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use highbar_kernel::ecb::Ecbs;
use highbar_linux::{Linux, Volume};
use highbar_tests::{Host, Server, Setup, scratch_folder, tool};

const RECORD_BYTES: usize = 4096;
/// Past the default detection time, so that what has not happened by then is not just late.
const LONGER_THAN_DETECTION: Duration = Duration::from_secs(3);

fn setup(host: Host) -> Setup {
    Setup::new(host).set("MQM=4M").set("LOG=2M").set("VOLUME=48M")
}

/// Of a pair, or a site of DR.
fn half() -> Setup {
    setup(Host::Linux).queue("Q")
}

#[track_caller]
fn put(server: &Server, numbers: Range<u64>) {
    server.load("Q").send(numbers.clone()).assert_exactly(numbers);
}

/// Runs a part of the core as an ECB in this process.
fn on_dispatcher(work: impl AsyncFnOnce(Ecbs) + 'static) {
    let folder = scratch_folder();
    let linux = Linux::new(&Volume::open_or_create(folder.path()).unwrap()).unwrap();
    let ecbs = Ecbs::new(Rc::new(linux));
    ecbs.clone().run("test", async move { work(ecbs).await });
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
