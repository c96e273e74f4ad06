//! A small volume with every kind of record, and a backup of it, as this format version has them.
//!
//! `cargo run --package highbar-formats --example golden` writes those of a new version.

use std::ops::Range;

use highbar_kernel::ecb::Duration;
use highbar_kernel::qmgr::{IdHash, PutOptions};

use crate::{Image, Rig};

pub const SETTINGS: &str = "QMNAME=GOLDEN\nMQM=2M\nSWB=512\nVOLUME=4M";
pub const TIME_TO_LIVE: Duration = Duration::from_millis(1 << 40);
pub const BACKUP: &[u8] = include_bytes!("../golden/version-1.backup");

pub fn volume() -> Image {
    Image::unpack(include_bytes!("../golden/version-1.volume"))
}

/// Message 7 runs over three pages.
pub fn body(number: u32) -> Vec<u8> {
    let repeats = if number == 7 { 900 } else { number as usize % 4 };
    format!("<{number:03}>{}", "\x1b[2J\n\u{e9}abc".repeat(repeats)).into_bytes()
}

pub fn build() -> Image {
    let rig = Rig::format(1, SETTINGS);
    let put = |queue, priority, time_to_live, numbers: Range<u32>| {
        let options = PutOptions { priority: Some(priority), time_to_live, ..Default::default() };
        rig.put(queue, options, numbers.map(body)).unwrap();
    };
    // A record of the table, which format 1 does not have.
    rig.command("DEFINE CHANNEL(GOLDEN.IN) CHLTYPE(SVRCONN)");
    rig.command("DEFINE QLOCAL(ORDERS) DESCR('Caf\u{e9}') MAXDEPTH(77)");
    rig.command("DEFINE QLOCAL(OLD) 64BIT(NO)");
    rig.command("DEFINE QLOCAL(CLEARED)");
    rig.command("DEFINE QLOCAL(DELETED)");
    rig.command("DEFINE QALIAS(ALIAS) TARGET(ORDERS)");
    put("ORDERS", 4, None, 0..6);
    put("OLD", 0, None, 100..104);
    put("DELETED", 0, None, 300..303);
    rig.checkpoint();
    put("ORDERS", 4, None, 6..10);
    rig.settle("ORDERS", 4, |index| [Some(true), Some(false), Some(true), None][index]);
    rig.settle("OLD", 2, |index| (index == 1).then_some(true));
    put("ORDERS", 9, Some(TIME_TO_LIVE), 10..12);
    rig.checkpoint();

    // The rest is only in the log.
    rig.settle("ORDERS", 4, |index| [Some(true), None, Some(false), Some(true)][index]);
    put("ORDERS", 4, None, 12..14);
    put("CLEARED", 0, None, 200..203);
    rig.command("CLEAR QLOCAL(CLEARED)");
    put("CLEARED", 0, None, 203..204);
    rig.command("DEFINE QLOCAL(LATE)");
    put("LATE", 2, None, 400..402);
    // Last, since it starts a checkpoint.
    rig.command("DELETE QLOCAL(DELETED) PURGE");
    rig.kill()
}

pub fn backlog_volume() -> Image {
    Image::unpack(include_bytes!("../golden/version-1-backlog.volume"))
}

/// Long enough to be filed directly. Its zeros take no room in the packed image.
pub fn backlog_body(number: u32) -> Vec<u8> {
    [body(number), vec![0; 70_000]].concat()
}

/// Message 0 is in an index, and only the log points to message 1.
pub fn build_backlog() -> Image {
    let rig = Rig::format(2, SETTINGS);
    rig.command("DEFINE QLOCAL(BACKLOG)");
    rig.put("BACKLOG", PutOptions::default(), [backlog_body(0)]).unwrap();
    rig.checkpoint();
    rig.put("BACKLOG", PutOptions::default(), [backlog_body(1)]).unwrap();
    rig.kill()
}

/// Of the deep volume's messages, those that are left of the first half.
pub const SURVIVES_ONE_IN: u32 = 50;
pub const DEEP_MESSAGES: u32 = 800;
pub const SHARING_AN_ID: u32 = 200;
pub const DELAYED_MESSAGES: u32 = 3;

pub fn deep_volume() -> Image {
    Image::unpack(include_bytes!("../golden/version-2-deep.volume"))
}

pub fn deep_id(number: u32) -> IdHash {
    IdHash::of(&(number / SHARING_AN_ID).to_be_bytes())
}

pub fn deep_body(number: u32) -> Vec<u8> {
    [&number.to_be_bytes()[..], &[0; 700]].concat()
}

/// It has compacted runs, an ID index, and delayed messages that are out of order.
pub fn build_deep() -> Image {
    let rig = Rig::format(3, "QMNAME=GOLDEN\nMQM=2M\nSWB=512\nVOLUME=8M");
    rig.command("DEFINE QLOCAL(DEEP)");
    for first in (0..DEEP_MESSAGES).step_by(SHARING_AN_ID as usize) {
        let options = PutOptions { correlation_id: deep_id(first), ..Default::default() };
        rig.put("DEEP", options, (first..first + SHARING_AN_ID).map(deep_body)).unwrap();
    }
    for number in 0..DELAYED_MESSAGES {
        let due = Some(rig.system.ecbs.wall() + TIME_TO_LIVE / (number + 1));
        rig.put("DEEP", PutOptions { due, ..Default::default() }, [body(number)]).unwrap();
    }
    rig.checkpoint();
    let is_taken = |index| !(index as u32).is_multiple_of(SURVIVES_ONE_IN);
    rig.settle("DEEP", DEEP_MESSAGES as usize / 2, |index| is_taken(index).then_some(true));
    rig.checkpoint();
    rig.run(rig.system.ecbs.sleep_for(Duration::from_secs(30)));
    assert!(rig.qmgr().status().runs_compacted > 0);
    rig.kill()
}
