//! Expiry is the leader's work, and whoever leads next carries it on.

use highbar_kernel::qmgr::{Definition, Kind, Value, attribute};
use highbar_kernel::system::System;
use highbar_sim::{Outage, SECOND_NS};

use super::*;
use crate::expiry::put_expiring;

#[test]
fn messages_expire_on_both_halves_and_after_a_failover() {
    let mut estate = pair(Mode::Witness);
    let put = async |System { qmgr, .. }| {
        let source = Definition::new(Kind::LocalQueue, "TICKS");
        qmgr.define(source.with(attribute::EXPIRYQ, Value::Text("LATE".into()))).await?;
        qmgr.define(Definition::new(Kind::LocalQueue, "LATE")).await?;
        put_expiring(&qmgr, "TICKS", (0..30, 100, true), |id| {
            [None, Some(1), Some(20)][id as usize % 3]
        })
        .await
    };
    assert_eq!(estate.cluster.perform(0, "the puts", put), Some(Ok(())));
    let depths = |estate: &Estate, node| {
        let qmgr = estate.cluster.system(node).unwrap().qmgr;
        ["TICKS", "LATE"].map(|name| qmgr.queue_status(name).unwrap().depth)
    };
    estate.run_for(5 * SECOND_NS);
    assert_eq!([depths(&estate, 0), depths(&estate, 1)], [[20, 10]; 2]);
    estate.cluster.stop(0, Outage::PowerCut);
    await_serving(&mut estate, 1);
    estate.run_for(20 * SECOND_NS);
    assert_eq!(depths(&estate, 1), [10, 20]);
}
