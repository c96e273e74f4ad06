//! What operators of a pair, or of a recovery site, do and meet.

mod delays;
mod dr;
mod expiry;
mod ha;
mod keeping;
mod space;
mod table;

use highbar_kernel::replica::{Command, DrStatus, HaStatus, Mode, State};
use highbar_sim::{Random, Route};
use highbar_simulation::pairs::{Contents, Estate, Layout, Order};

/// In sync, with machine 0 serving and some messages on its first queue.
fn estate_of(layout: Layout) -> Estate {
    let tracing = std::env::var_os("HIGHBAR_TRACE").is_some();
    let mut estate = Estate::new(Random::new(0), Layout { preferred: Some(0), ..layout }, tracing);
    estate.settle();
    await_serving(&mut estate, 0);
    if estate.layout.partner(0).is_some() {
        obey(&mut estate, 0, Command::ClearPreferred);
    }
    work(&mut estate, 0, Order::Put(20));
    assert_eq!(estate.settle(), 0);
    estate
}

fn pair(mode: Mode) -> Estate {
    estate_of(Layout::new(mode, [2, 0]))
}

fn ha(estate: &Estate, node: usize) -> HaStatus {
    estate.status(node).unwrap().ha.unwrap()
}

fn dr(estate: &Estate, node: usize) -> DrStatus {
    estate.status(node).unwrap().dr.unwrap()
}

fn is_split(state: &State) -> bool {
    matches!(state, State::Partitioned(split) if split.bytes_here > 0 && split.bytes_there > 0)
}

#[track_caller]
fn obey(estate: &mut Estate, node: usize, command: Command) {
    assert_eq!(estate.command(node, command), Some(Ok(())));
}

#[track_caller]
fn await_serving(estate: &mut Estate, node: usize) {
    estate.await_that("a machine to serve", |it| it.is_serving(node));
}

/// Returns all that the machine has then confirmed.
#[track_caller]
fn work(estate: &mut Estate, node: usize, order: Order) -> Contents {
    estate.order(node, order);
    estate.await_that("work to be confirmed", |it| it.confirmed(node).is_some());
    estate.confirmed(node).unwrap()
}

/// Far longer than anything takes to be noticed.
fn wait_long(estate: &mut Estate) {
    estate.run_for(20 * estate.layout.detection_ns());
}

fn cut(estate: &Estate, a: usize, b: usize) {
    estate.cluster.lan.set_routes(a, b, Route::Cut);
}

/// Settling may put more, behind what was there.
#[track_caller]
fn assert_settles_with(estate: &mut Estate, expected: &Contents) {
    estate.settle();
    for node in estate.layout.nodes() {
        let found = estate.volume_contents(node);
        assert!(found.ids(0).starts_with(&expected.ids(0)), "{found:?} lacks {expected:?}");
    }
}
