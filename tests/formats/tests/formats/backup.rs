//! A backup is one moment of a queue manager that goes on working.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use highbar_formats::{Rig, golden, restore};
use highbar_kernel::layout::{RECORD_BYTES, RecordId};
use highbar_kernel::qmgr::PutOptions;
use highbar_kernel::snapshot::{SnapshotError, back_up};

use crate::history::{body, seeds, used};

#[test]
fn a_restored_volume_holds_what_an_ipl_of_the_original_would_find() {
    for seed in seeds(12) {
        let rig = Rig::ipl(used(seed).mount()).unwrap();
        let restored = restore(&rig.back_up().unwrap()).unwrap();
        assert_eq!(restored.verify().unwrap().findings, [], "seed {seed}");
        assert_eq!(restored.drain(), rig.kill().drain(), "seed {seed}");
    }
}

/// Backs up 300 messages, and stalls after the first part while `rounds` times as many come and go.
fn back_up_during_churn(volume: &str, rounds: u64) -> Result<Vec<u8>, SnapshotError> {
    let rig = Rig::format(0, &format!("MQM=2M\nLOG=1M\nMAXQ=16\nVOLUME={volume}"));
    let put = |round: u64| {
        let bodies = (0..300).map(|serial| body(round * 300 + serial, 8000));
        rig.put("Q", PutOptions::default(), bodies).expect("no put is refused for a backup");
    };
    rig.command("DEFINE QLOCAL(Q)");
    put(0);
    let (mut file, has_begun, may_go_on) = (Vec::new(), Cell::new(false), Cell::new(false));
    {
        let mut backup = pin!(back_up(rig.qmgr(), async |part: &[u8]| {
            file.extend_from_slice(part);
            has_begun.set(true);
            poll_fn(|_| if may_go_on.get() { Poll::Ready(Ok(())) } else { Poll::Pending }).await
        }));
        rig.run(poll_fn(|_| {
            assert!(backup.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            if has_begun.get() { Poll::Ready(()) } else { Poll::Pending }
        }));
        assert_eq!(rig.back_up(), Err(SnapshotError::Busy));
        for round in 1..=rounds {
            rig.settle("Q", 300, |_| Some(true));
            put(round);
        }
        may_go_on.set(true);
        rig.run(backup)?;
    }
    rig.run(highbar_formats::audit(rig.qmgr())).unwrap();
    Ok(file)
}

#[test]
fn messages_that_are_got_during_a_backup_are_in_it_and_later_puts_are_not() {
    let contents = restore(&back_up_during_churn("64M", 3).unwrap()).unwrap().drain();
    let bodies = contents["Q"].1.iter().map(|message| message.body.clone());
    assert!(bodies.eq((0..300).map(|serial| body(serial, 8000))));
}

#[test]
fn a_volume_that_runs_short_fails_the_backup_and_no_put() {
    assert_eq!(back_up_during_churn("8M", 4), Err(SnapshotError::Reclaimed));
}

#[test]
fn a_backup_never_leaves_out_a_damaged_message_in_silence() {
    let volume = golden::volume();
    let rig = Rig::ipl(volume.damaged(&volume.records_of(RecordId::PAGE)).mount()).unwrap();
    assert!(
        rig.back_up().unwrap_err().to_string().contains("(messages of queue ORDERS) is damaged")
    );
}

#[test]
fn a_file_that_is_cut_damaged_reordered_or_added_to_is_refused() {
    let records: Vec<&[u8]> = golden::BACKUP.chunks(RECORD_BYTES).collect();
    let refusal = |records: &[&[u8]]| restore(&records.concat()).err().unwrap().0;
    assert!(records.len() > 3);
    for at in 1..records.len() {
        assert!(refusal(&records[..at]).contains("cut short"));
        assert!(refusal(&[&records[..at], &records[at - 1..]].concat()).contains("is damaged"));
    }
    for at in 0..records.len() {
        let (mut changed, mut damaged) = (records.clone(), records[at].to_vec());
        damaged[4000] ^= 1;
        changed[at] = &damaged;
        assert!(refusal(&changed).contains(&format!("at byte {} is damaged", at * RECORD_BYTES)));
    }
    assert!(refusal(&records[1..]).contains("not a Highbar backup"));
    assert!(refusal(&[&records[..], &records[1..2]].concat()).contains("after the end"));
}
