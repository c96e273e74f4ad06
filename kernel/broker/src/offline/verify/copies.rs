//! Both copies of the records that are kept twice. An IPL reads the second only if it must.

use highbar_store::layout::fixed::Root;
use highbar_store::layout::geometry::{CTKA_RECORDS, FixedType, ROOT_RECORDS};
use highbar_store::layout::keypoint::Keypoint;
use highbar_store::layout::{self, Flaw, Record, RecordId};
use highbar_store::{Copies, Damage, FixedFile, Place, Store, Volume};

use super::{Finding, Remnant, Report};

/// Reports a bad copy if the other is whole. Whoever reads the record finds out if both are bad.
pub async fn check_pair(volume: &Volume, (records, expected, place): Copies, report: &mut Report) {
    let prime = volume.read_copy(records[0], expected).await;
    let (record, flaw) = match (prime, volume.read_copy(records[1], expected).await) {
        (Err(flaw), Ok(_)) => (records[0], flaw),
        (Ok(_), Err(flaw)) => (records[1], flaw),
        _ => return,
    };
    report.add(Finding::BadCopy(Damage { record, place, flaw }));
}

pub async fn check_slot_tables(store: &Store, report: &mut Report) {
    let (volume, root) = (&store.volume, store.root().clone());
    for (_, copies) in FixedFile::locate_tables(volume, &root, FixedType::Directory) {
        check_pair(volume, copies, report).await;
    }
}

pub async fn check_anchors(volume: &Volume, report: &mut Report) {
    let of_keypoint = |record: &Record| {
        layout::check(record, RecordId::CTKA, volume.id)?;
        Ok(layout::view::<Keypoint>(record).generation.get())
    };
    let of_root = |record: &Record| Ok(Root::check(record, volume.id)?.generation.get());
    check_anchor(volume, CTKA_RECORDS, Place::Ctka, of_keypoint, report).await;
    check_anchor(volume, ROOT_RECORDS, Place::Root, of_root, report).await;
}

/// The copies are written one after the other, so a power cut leaves one torn or one behind.
async fn check_anchor(
    volume: &Volume,
    records: [u64; 2],
    place: Place,
    generation: impl Fn(&Record) -> Result<u64, Flaw>,
    report: &mut Report,
) {
    let read = async |record| {
        let frame = volume.read_one(record).await?;
        Ok((generation(&frame)?, layout::header(&frame).checksum))
    };
    let mut copies = [(read(records[0]).await, records[0]), (read(records[1]).await, records[1])];
    copies.sort_by_key(|(copy, _)| copy.ok());
    let [(worse, record), (Ok(better), _)] = copies else { return };
    let mut bad_copy = |flaw| {
        report.add(Finding::BadCopy(Damage { record, place: place.clone(), flaw }));
    };
    match worse {
        Ok(same) if same == better => {}
        Ok((older, _)) if better.0 - older == 1 => {
            report.remnants.push(Remnant::OlderCopy { record });
        }
        Ok(_) => bad_copy(Flaw::Stranger),
        Err(Flaw::Checksum) => report.remnants.push(Remnant::TornCopy { record }),
        Err(flaw) => bad_copy(flaw),
    }
}
