//! The records that nothing points to: two copies of CTKA and two of the root.
//!
//! The copies are written one after the other, each flushed, so a power cut can tear only one.

mod migration;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use highbar_hal::{DiskError, Frame, SharedFrames};
use highbar_runtime::ecb::Ecbs;
use zerocopy::{FromZeros, IntoBytes};

use super::{Damage, Fault, Place, Volume, WAY_FORWARD, heap_frames};
use crate::ctka::{Ctka, CtkaError, Setting, Size};
use crate::layout::fixed::Root;
use crate::layout::geometry::{CTKA_RECORDS, FULL_SIZE, ROOT_RECORDS};
use crate::layout::keypoint::Keypoint;
use crate::layout::{self, FORMAT_VERSION, Flaw, Newer, RECORD_BYTES, RecordId};

/// The anchors and the start of the fixed file. Once a volume has been used, some of these are not zero.
const BLANK_TEST_RECORDS: usize = 12;

/// Why a volume cannot be opened, or its IPL has stopped. Nothing stored has been lost by it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("the volume has not been formatted")]
    Blank,
    #[error(
        "the volume is not blank and has no Highbar CTKA record; if it was a Highbar volume, run \
         highbar salvage"
    )]
    Foreign,
    #[error("the volume {0}")]
    Newer(Newer),
    #[error("the volume cannot be read: {0}")]
    Unreadable(DiskError),
    /// Of both copies.
    #[error("{0}{advice}", advice = advice(.0, BOTH_COPIES_ADVICE))]
    Damage(Damage),
    #[error("{0}{advice}", advice = advice(.0, LOG_ADVICE))]
    LogDamage(Damage),
    /// Each place where the log's own file should be, and what is wrong with it.
    #[error(
        "the volume's log is in a file of its own, and that may hold confirmed work: {0}. Put the \
         right file back, or name its folder with LOGDIR. If it is lost, highbar salvage recovers \
         what was checkpointed"
    )]
    LogFile(String),
    #[error("CTKA {0}")]
    Ctka(CtkaError),
    #[error(transparent)]
    Fault(#[from] Fault),
}

const BOTH_COPIES_ADVICE: &str =
    ", and so is its other copy; restore a backup or run highbar salvage";
const LOG_ADVICE: &str = ". It is not the end of the log, so confirmed work may be missing; \
                          highbar salvage recovers every undamaged message";

fn advice(damage: &Damage, if_lost: &str) -> String {
    if damage.may_pass() { format!(". {WAY_FORWARD}") } else { if_lost.into() }
}

impl From<Damage> for OpenError {
    fn from(damage: Damage) -> Self {
        match damage.flaw {
            Flaw::Newer(newer) => Self::Newer(newer),
            _ => Self::Damage(damage),
        }
    }
}

impl From<CtkaError> for OpenError {
    fn from(error: CtkaError) -> Self {
        Self::Ctka(error)
    }
}

/// The newer of two copies.
struct Newest {
    frame: Frame,
    /// Whether the other is whole and the same.
    agreed: bool,
    bad_copy: Option<Damage>,
}

async fn read_newest(
    volume: &Volume,
    records: [u64; 2],
    place: Place,
    generation: impl Fn(&Frame) -> Result<u64, Flaw>,
) -> Result<Newest, Damage> {
    let mut whole: heapless::Vec<(u64, Frame), 2> = heapless::Vec::new();
    let mut bad_copy = None;
    for record in records {
        match volume.read_one(record).await.and_then(|frame| Ok((generation(&frame)?, frame))) {
            Ok(copy) => assert!(whole.push(copy).is_ok()),
            Err(flaw @ Flaw::Newer(_)) => return Err(Damage { record, place, flaw }),
            // While either copy cannot be read, the record is not known to be lost.
            Err(flaw) if bad_copy.is_none() || flaw == Flaw::Unreadable => {
                bad_copy = Some(Damage { record, place: place.clone(), flaw });
            }
            Err(_) => {}
        }
    }
    let agreed = matches!(&whole[..], [(_, first), (_, second)] if **first == **second);
    match whole.into_iter().max_by_key(|(generation, _)| *generation) {
        Some((_, frame)) => Ok(Newest { frame, agreed, bad_copy }),
        None => Err(bad_copy.expect("each copy is whole or bad")),
    }
}

fn sealed(bytes: &[u8], id: RecordId, origin: u64) -> Frame {
    let mut frame = Frame::on_heap();
    frame[..bytes.len()].copy_from_slice(bytes);
    layout::seal(&mut frame, id, origin);
    frame
}

/// Writes the copies that differ from `frame`, a bad or older one first: the other is then still
/// there if the power fails.
async fn converge(
    volume: &Volume,
    records: [u64; 2],
    frame: Frame,
    newest: &[u8],
) -> Result<(), Fault> {
    let mut stale = Vec::new();
    for record in records {
        let copy = volume.read_one(record).await.ok();
        if copy.as_ref().is_none_or(|copy| **copy != *frame) {
            stale.push((copy.is_some_and(|copy| copy[..] == *newest), record));
        }
    }
    stale.sort_unstable();
    let frames = SharedFrames::from(vec![frame]);
    for (_, record) in stale {
        volume.write_durably(record, frames.clone()).await?;
    }
    Ok(())
}

pub async fn read_root(volume: &Volume) -> Result<(Box<Root>, bool), Damage> {
    let generation =
        |frame: &Frame| Root::check(frame, volume.id).map(|root| root.generation.get());
    let newest = read_newest(volume, ROOT_RECORDS, Place::Root, generation).await?;
    if let Some(damage) = &newest.bad_copy {
        volume.report(damage, "a power cut can do that; its other copy is used");
    }
    Ok((Box::new(layout::view::<Root>(&newest.frame).clone()), newest.agreed))
}

pub async fn repair_root(volume: &Volume, root: &Root) -> Result<(), Fault> {
    let mut frame = Frame::on_heap();
    frame.copy_from_slice(root.as_bytes());
    converge(volume, ROOT_RECORDS, frame, root.as_bytes()).await
}

pub async fn write_roots(volume: &Volume, root: &mut Root) -> Result<(), Fault> {
    let frame = sealed(root.as_bytes(), RecordId::ROOT, volume.id);
    root.header = *layout::header(&frame);
    let frames = SharedFrames::from(vec![frame]);
    for record in ROOT_RECORDS {
        volume.write_durably(record, frames.clone()).await?;
    }
    Ok(())
}

async fn read_keypoint(ecbs: &Ecbs) -> Result<(Volume, Newest), OpenError> {
    // CTKA is at the same place whatever the ID and geometry, which it is about to give.
    let unknown = Volume::new(ecbs.clone(), 0, 0);
    let generation = |frame: &Frame| Ok(Keypoint::check(frame, RecordId::CTKA)?.generation.get());
    match read_newest(&unknown, CTKA_RECORDS, Place::Ctka, generation).await {
        Ok(newest) => {
            let keypoint: &Keypoint = layout::view(&newest.frame);
            let (id, qccrs) = (keypoint.header.origin.get(), keypoint.qccrs.get());
            Ok((Volume::new(ecbs.clone(), id, qccrs), newest))
        }
        Err(damage) => Err(why_no_keypoint(&unknown, damage).await),
    }
}

/// Only a volume that provably never held a message may be called blank, and so be formatted.
async fn why_no_keypoint(volume: &Volume, damage: Damage) -> OpenError {
    let frames = match volume.read(0, heap_frames(BLANK_TEST_RECORDS)).await {
        Ok(frames) => frames,
        Err(error) => return OpenError::Unreadable(error),
    };
    let is_zero = |frame: &Frame| **frame == [0; RECORD_BYTES];
    let is = |frame: &Frame, id| layout::header(frame).id == id;
    let (keypoints, rest) = frames.split_at(CTKA_RECORDS.len());
    let (roots, tables) = rest.split_at(ROOT_RECORDS.len());

    let ctkas = keypoints.iter().filter(|frame| is(frame, RecordId::CTKA));
    let version = ctkas.map(|frame| layout::header(frame).version.get()).min();
    if let Some(version) = version.filter(|version| *version > FORMAT_VERSION) {
        return OpenError::Newer(Newer::Version(version));
    }
    // Formatting writes both roots, then CTKA. This is what it leaves if the power fails.
    let is_fresh = |frame: &&Frame| {
        layout::check_whole(frame).is_ok()
            && is(frame, RecordId::ROOT)
            && layout::view::<Root>(frame).generation == 0
    };
    let half_formatted = roots.iter().any(|root| is_fresh(&root)) || keypoints.iter().all(is_zero);
    if half_formatted && tables.iter().all(is_zero) {
        OpenError::Blank
    } else if roots.iter().any(|root| is(root, RecordId::ROOT))
        || version.is_some()
        // One misdirected write can cover all four anchors.
        || frames.iter().any(|frame| layout::check_whole(frame).is_ok())
    {
        damage.into()
    } else {
        OpenError::Foreign
    }
}

/// Reads keypoint A. Writes nothing.
pub async fn read_ctka(ecbs: &Ecbs) -> Result<(Volume, Ctka), OpenError> {
    let (volume, newest) = read_keypoint(ecbs).await?;
    if let Some(damage) = &newest.bad_copy {
        volume.report(damage, "a power cut can do that; its other copy is used");
    }
    Ok((volume, Ctka::from_keypoint(layout::view(&newest.frame))?))
}

/// The same for a tool that reports damage in its own way: the volume tells the console nothing.
pub async fn read_ctka_quietly(ecbs: &Ecbs) -> Result<(Volume, Ctka), OpenError> {
    let (volume, newest) = read_keypoint(ecbs).await?;
    Ok((volume.quiet(), Ctka::from_keypoint(layout::view(&newest.frame))?))
}

/// Formats a blank volume, or changes the settings that its next IPL will read.
pub async fn write_ctka(ecbs: &Ecbs, settings: &[Setting]) -> Result<Ctka, OpenError> {
    let (volume, newest) = match read_keypoint(ecbs).await {
        Err(OpenError::Blank) => return format_volume(ecbs, Ctka::new(settings)?).await,
        other => other?,
    };
    replace_keypoint(&volume, newest, settings).await
}

/// The same for a volume that is in use, which stops if the write fails.
pub async fn alter_ctka(volume: &Volume, settings: &[Setting]) -> Result<Ctka, OpenError> {
    replace_keypoint(volume, read_keypoint(&volume.ecbs).await?.1, settings).await
}

async fn replace_keypoint(
    volume: &Volume,
    newest: Newest,
    settings: &[Setting],
) -> Result<Ctka, OpenError> {
    let before = Ctka::from_keypoint(layout::view(&newest.frame))?;
    let ctka = before.altered(settings)?;
    if ctka.volume_bytes != before.volume_bytes {
        let pool_records = read_root(volume).await?.0.pool_records.get();
        if pool_records > ctka.pool_records_max() {
            let occupied = volume.geometry.volume_records(pool_records) * RECORD_BYTES as u64;
            return Err(OpenError::Ctka(CtkaError(format!(
                "VOLUME={} is impossible: the volume already occupies {}",
                Size(ctka.volume_bytes.unwrap_or_default()),
                Size::rounded_up(occupied),
            ))));
        }
    }
    if ctka != before || !newest.agreed {
        write_keypoint(volume, &newest, ctka.to_keypoint()).await?;
    }
    Ok(ctka)
}

/// Makes `keypoint` the generation after `newest`, in both copies.
async fn write_keypoint(
    volume: &Volume,
    newest: &Newest,
    mut keypoint: Keypoint,
) -> Result<(), Fault> {
    if let Some(damage) = &newest.bad_copy {
        volume.report(damage, "a power cut can do that; it is rewritten from its other copy");
    }
    let stored: &Keypoint = layout::view(&newest.frame);
    keypoint.generation = stored.generation.get().saturating_add(1).into();
    let frame = sealed(keypoint.as_bytes(), RecordId::CTKA, volume.id);
    volume.flush().await?;
    converge(volume, CTKA_RECORDS, frame, &newest.frame[..]).await
}

/// Writes only the anchors. The first IPL finds a log of no length, and allocates one.
async fn format_volume(ecbs: &Ecbs, mut ctka: Ctka) -> Result<Ctka, OpenError> {
    ctka.fixed_qccrs = ecbs.platform().proportions().unwrap_or(FULL_SIZE).fixed_qccrs;
    let volume = Volume::new(ecbs.clone(), ecbs.platform().nonce(), ctka.fixed_qccrs);
    let needed_records = ctka.least_volume_bytes() / RECORD_BYTES as u64;
    let granted_records = ecbs.platform().provision(needed_records);
    if granted_records < needed_records {
        return Err(OpenError::Ctka(CtkaError(format!(
            "LOG={} is impossible: the volume needs {} and the disk has room for only {}M; free \
             some space or set a smaller VOLUME",
            Size(ctka.log_bytes()),
            Size::rounded_up(ctka.least_volume_bytes()),
            (granted_records * RECORD_BYTES as u64) >> 20,
        ))));
    }
    write_roots(&volume, &mut Box::new(Root::new_zeroed())).await?;
    let frame = sealed(ctka.to_keypoint().as_bytes(), RecordId::CTKA, volume.id);
    converge(&volume, CTKA_RECORDS, frame, &[]).await?;
    Ok(ctka)
}
