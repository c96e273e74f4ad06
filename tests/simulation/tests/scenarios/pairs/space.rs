//! Each copy compacts its own volume, and gives its own space back.

use highbar_kernel::qmgr::{Definition, Kind};
use highbar_kernel::system::System;
use highbar_sim::{Outage, SECOND_NS};

use super::*;
use crate::site::{K, drain, put_all};
use crate::space::sift;

#[test]
fn a_standby_and_a_recovery_site_get_their_space_back_and_keep_the_survivors() {
    let mut estate = estate_of(Layout::new(Mode::Witness, [2, 1]));
    let work = async |System { qmgr, .. }| {
        qmgr.define(Definition::new(Kind::LocalQueue, "SIFTED")).await.unwrap();
        put_all(&qmgr, "SIFTED", 0..1200, 2 * K, true).await.unwrap();
        sift(&qmgr, "SIFTED", 200).await.len()
    };
    assert_eq!(estate.cluster.perform(0, "the sifting", work), Some(6));
    estate.run_for(30 * SECOND_NS);
    for node in estate.layout.nodes() {
        let queue = estate.cluster.system(node).unwrap().qmgr.queue_status("SIFTED").unwrap();
        let file_records = estate.cluster.simulator(node).medium().allocated_records();
        assert!(queue.pool_records < 20 && file_records < 1600, "{file_records}, {queue:?}");
    }
    estate.cluster.stop(0, Outage::PowerCut);
    await_serving(&mut estate, 1);
    let left = estate.cluster.perform(1, "the drain", async |it| drain(&it.qmgr, "SIFTED").await);
    assert_eq!(left.unwrap(), [0, 200, 400, 600, 800, 1000]);
}
