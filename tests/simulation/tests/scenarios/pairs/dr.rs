use highbar_kernel::replica::{Command, DrRole, Mode, Refusal, State};
use highbar_sim::Outage;
use highbar_simulation::pairs::{Layout, Order};

use super::*;

fn sites(sizes: [usize; 2]) -> Estate {
    estate_of(Layout::new(Mode::Witness, sizes))
}

#[test]
fn the_recovery_site_takes_over_when_told_and_gives_the_work_back() {
    let mut estate = sites([1, 1]);
    let confirmed = estate.confirmed(0);
    estate.cluster.stop(0, Outage::PowerCut);
    wait_long(&mut estate);
    assert!(estate.serving().is_empty());
    obey(&mut estate, 1, Command::MakeDrPrimary);
    await_serving(&mut estate, 1);
    assert_eq!(estate.browse(1), confirmed);
    let confirmed = work(&mut estate, 1, Order::Put(5));

    estate.start(0);
    assert_eq!(estate.settle(), 1);
    obey(&mut estate, 1, Command::MakeDrSecondary);
    wait_long(&mut estate);
    obey(&mut estate, 0, Command::MakeDrPrimary);
    assert_settles_with(&mut estate, &confirmed);
    assert_eq!((estate.serving(), dr(&estate, 1).role), (vec![0], DrRole::Secondary));
}

#[test]
fn two_primaries_say_so_and_keep_their_work_until_one_is_made_the_secondary() {
    let mut estate = sites([1, 1]);
    cut(&estate, 0, 1);
    wait_long(&mut estate);
    obey(&mut estate, 1, Command::MakeDrPrimary);
    let sides = [0, 1].map(|node| work(&mut estate, node, Order::Put(5)));
    estate.heal();
    wait_long(&mut estate);
    for node in [0, 1] {
        assert!(is_split(&dr(&estate, node).replication.state), "{:?}", dr(&estate, node));
        assert_eq!(estate.volume_contents(node), sides[node]);
    }
    obey(&mut estate, 0, Command::MakeDrSecondary);
    estate.command(1, Command::MakeDrPrimary);
    assert_settles_with(&mut estate, &sides[1]);
}

#[test]
fn a_secondary_that_is_cut_off_holds_nothing_up_and_the_status_shows_its_lag() {
    let mut estate = sites([1, 1]);
    cut(&estate, 0, 1);
    work(&mut estate, 0, Order::Flood);
    let confirmed = work(&mut estate, 0, Order::Flood);
    wait_long(&mut estate);
    let replication = dr(&estate, 0).replication;
    assert_eq!(replication.state, State::Unavailable);
    assert!(replication.out_of_sync_bytes > 2 << 20, "{replication:?}");
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_resync_sends_the_difference_and_leaves_a_usable_copy_at_every_write() {
    let mut estate = sites([1, 1]);
    work(&mut estate, 0, Order::Put(1500));
    estate.settle();
    let before = estate.confirmed(0).unwrap();
    estate.cluster.stop(1, Outage::PowerCut);
    for order in [Order::Get(10), Order::Flood, Order::Flood, Order::Put(10)] {
        work(&mut estate, 0, order);
    }
    work(&mut estate, 0, Order::Checkpoint);
    let after = estate.confirmed(0).unwrap();
    let counts = |estate: &Estate| estate.cluster.simulator(1).disk_counts();
    let written_before = counts(&estate).records_written;
    estate.start(1);
    let (mut copies_of_before, mut has_begun) = (0, false);
    while let found = estate.volume_contents(1)
        && found != after
    {
        copies_of_before += u32::from(found == before);
        let state = dr(&estate, 0).replication.state;
        has_begun |= matches!(state, State::Synchronizing(it) if it.percent_done > 0);
        assert!(!has_begun || state != State::Normal, "the secondary still has its old copy");
        let changes = counts(&estate).changes;
        estate.await_that("a write", |it| counts(it).changes > changes);
    }
    assert!(copies_of_before > 1 && has_begun);
    let written = counts(&estate).records_written - written_before;
    let left_by_floods = 51 * after.ids(2).len() as u64;
    assert!(
        written < left_by_floods + 100,
        "{written} records are written for 20 changes to 1,500 messages"
    );
    assert_settles_with(&mut estate, &after);
}

#[test]
fn the_secondary_follows_whichever_half_of_a_pair_is_active() {
    let mut estate = sites([2, 1]);
    estate.cluster.stop(0, Outage::PowerCut);
    let confirmed = work(&mut estate, 1, Order::Put(5));
    wait_long(&mut estate);
    assert_eq!(estate.volume_contents(2), confirmed);
    assert_eq!(dr(&estate, 2).replication.state, State::Normal);
}

#[test]
fn of_two_new_sites_that_are_both_secondary_either_can_be_made_the_primary() {
    let layout = Layout { has_primary: false, ..Layout::new(Mode::Witness, [1, 1]) };
    let mut estate = Estate::new(Random::new(0), layout, false);
    cut(&estate, 0, 1);
    wait_long(&mut estate);
    assert_eq!(estate.command(1, Command::MakeDrPrimary), Some(Err(Refusal::NoCopy)));
    estate.cluster.lan.heal();
    wait_long(&mut estate);
    obey(&mut estate, 1, Command::MakeDrPrimary);
    let confirmed = work(&mut estate, 1, Order::Put(5));
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_secondary_s_standby_with_work_that_the_new_primary_lacks_shows_the_split() {
    let mut estate = sites([2, 1]);
    let witness = estate.layout.witness();
    [(0, 1), (0, witness), (1, 2)].into_iter().for_each(|(a, b)| cut(&estate, a, b));
    obey(&mut estate, 0, Command::MakeDrSecondary);
    work(&mut estate, 1, Order::Put(5));
    estate.cluster.stop(1, Outage::PowerCut);
    obey(&mut estate, 2, Command::MakeDrPrimary);
    wait_long(&mut estate);
    estate.heal();
    wait_long(&mut estate);
    for node in [0, 1] {
        assert!(matches!(ha(&estate, node).replication.state, State::Partitioned(_)));
    }
}

#[test]
fn a_deposed_half_that_comes_to_lead_a_secondary_drops_the_batch_that_nobody_confirmed() {
    let mut estate = sites([2, 1]);
    let witness = estate.layout.witness();
    [1, 2, witness].into_iter().for_each(|other| cut(&estate, 0, other));
    estate.order(0, Order::Put(1));
    let confirmed = work(&mut estate, 1, Order::Put(5));
    wait_long(&mut estate);
    estate.cluster.stop(0, Outage::PowerCut);
    obey(&mut estate, 1, Command::MakeDrSecondary);
    wait_long(&mut estate);

    // It learns the site's role, and loses its partner before it can follow.
    estate.cluster.lan.heal();
    estate.start(0);
    estate.await_that("the role", |it| {
        it.status(0).and_then(|status| status.dr).is_some_and(|dr| dr.role == DrRole::Secondary)
    });
    estate.cluster.stop(1, Outage::PowerCut);
    wait_long(&mut estate);
    assert_eq!(ha(&estate, 0).role, highbar_kernel::replica::HaRole::Active);
    assert!(!is_split(&dr(&estate, 0).replication.state));
    obey(&mut estate, 2, Command::MakeDrPrimary);
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_recovery_site_that_is_a_pair_fails_over_before_and_after_it_takes_over() {
    let mut estate = sites([2, 2]);
    let active = if ha(&estate, 2).role == highbar_kernel::replica::HaRole::Active { 2 } else { 3 };
    let other = 5 - active;
    estate.cluster.stop(active, Outage::PowerCut);
    let confirmed = work(&mut estate, 0, Order::Put(5));
    wait_long(&mut estate);
    assert_eq!(estate.volume_contents(other), confirmed);

    estate.start(active);
    [0, 1].into_iter().for_each(|node| estate.cluster.stop(node, Outage::PowerCut));
    wait_long(&mut estate);
    obey(&mut estate, other, Command::MakeDrPrimary);
    let confirmed = work(&mut estate, other, Order::Put(5));
    wait_long(&mut estate);
    estate.cluster.stop(other, Outage::PowerCut);
    await_serving(&mut estate, active);
    assert_settles_with(&mut estate, &confirmed);
}
