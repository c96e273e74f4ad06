//! What the first IPL defines.

use highbar_kernel::qmgr::{Kind, SYSTEM_DEAD_LETTER_QUEUE, attribute};
use highbar_sim::{Outage, Random};
use highbar_simulation::Rig;

#[test]
fn the_dead_letter_queue_is_made_and_named_wherever_the_power_is_cut() {
    for write in 0.. {
        let mut rig = Rig::new(Random::new(write));
        rig.configure("MQM=2M LOG=1M").unwrap();
        rig.simulator.plan_outage(Outage::PowerCut, write, 0);
        if rig.ipl().is_ok() {
            return assert!(write > 4, "{write}");
        }
        rig.restart(Outage::PowerCut);
        let qmgr = rig.ipl().unwrap().qmgr;
        let own = qmgr.definition(Kind::QueueManager, "").unwrap();
        assert_eq!(own.text(attribute::DEADQ), Some(SYSTEM_DEAD_LETTER_QUEUE), "write {write}");
        assert!(qmgr.has_queue(SYSTEM_DEAD_LETTER_QUEUE), "write {write}");
    }
}
