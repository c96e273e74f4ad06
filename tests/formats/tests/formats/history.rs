//! Volumes that seeded use has left: a ring that has wrapped, holes in the pool, two kinds of queue.

use highbar_formats::{Image, Rig};
use highbar_kernel::ecb::Duration;
use highbar_kernel::qmgr::PutOptions;
use highbar_sim::Random;

const QUEUES: [&str; 3] = ["A", "B", "OLD"];

/// `HIGHBAR_SEEDS` asks for a longer run.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("HIGHBAR_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

/// Each body starts with a serial number.
pub fn body(serial: u64, bytes: u64) -> Vec<u8> {
    let filling = (0..bytes).map(|at| (serial + at * 7) as u8);
    format!("{serial:08}").bytes().chain(filling).collect()
}

pub fn used(seed: u64) -> Image {
    let rig = Rig::format(seed, "MQM=2M\nSWB=512\nLOG=1M\nVOLUME=64M\nMAXQ=16");
    let (mut random, mut serial) = (Random::new(seed), 0);
    rig.command("DEFINE QLOCAL(A)");
    rig.command("DEFINE QLOCAL(B) MSGDLVSQ(FIFO)");
    rig.command("DEFINE QLOCAL(OLD) 64BIT(NO)");
    for _ in 0..random.within(20..=160) {
        let queue = random.pick(&QUEUES);
        match random.below(40) {
            0 => rig.command(&format!("CLEAR QLOCAL({queue})")),
            1 => {
                rig.command("DELETE QLOCAL(B) PURGE");
                rig.command("DEFINE QLOCAL(B)");
            }
            2..=8 => rig.checkpoint(),
            9..=16 => {
                let count = random.skewed(1..=60) as usize;
                let outcomes = [(Some(true), 30), (Some(false), 1), (None, 2)];
                rig.settle(queue, count, |_| random.weighted(&outcomes));
            }
            _ => {
                let priority = Some(random.pick(&[0, 0, 0, 7]));
                let time_to_live = random.pick(&[None, Some(Duration::from_millis(1 << 40))]);
                let options = PutOptions { priority, time_to_live, ..Default::default() };
                let bodies = (0..random.within(1..=20)).map(|_| {
                    serial += 1;
                    body(serial, random.skewed(0..=30_000))
                });
                rig.put(queue, options, bodies).unwrap();
            }
        }
    }
    rig.kill()
}
