//! `highbar convert`: the same records, in the format that another kind of disk needs.
//!
//! The copy is made beside the volume, under its lock, and takes its name only when it is whole
//! and durable. A crash leaves one or the other.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use highbar_emu::ckd::{self, CYLINDERS_MAX, CkdFile, Cylinder, RECORDS_PER_CYLINDER};
use highbar_kernel::ctka::{Ctka, Setting};
use highbar_kernel::layout::fixed::Root;
use highbar_kernel::layout::geometry::ROOT_RECORDS;
use highbar_kernel::layout::{self, RECORD_BYTES};
use highbar_kernel::offline::Progress;
use highbar_linux::{VOLUME_FILE_NAME, Volume};
use indicatif::HumanBytes;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use tempfile::TempPath;

use super::new_volume::{Changes, sync_folders_above};
use super::{Meter, say};
use crate::keypoint::write_ctka;
use crate::log_format::log;

const RECORD: u64 = RECORD_BYTES as u64;
/// A 3390 model 2, for a volume whose CTKA has no `VOLUME`.
const CYLINDERS_DEFAULT: u64 = 2226;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Where the volume lives; it must be stopped
    #[arg(long, value_name = "DIR", default_value = "./highbar-data")]
    data: PathBuf,

    /// The format that it is to have
    #[arg(long, value_name = "FORMAT")]
    to: Format,

    #[command(flatten)]
    changes: Changes,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// For Linux, QEMU, and Hercules with FBA
    #[value(alias = "fba")]
    Flat,
    /// For Hercules with a 3390, whose size is VOLUME
    Eckd,
}

pub fn run(Args { data, to, changes }: Args) -> Result<()> {
    let path = data.join(VOLUME_FILE_NAME);
    let exists = path.metadata().is_ok_and(|found| found.len() > 0);
    ensure!(exists, "there is no volume at {path:?}");
    let volume = Volume::open_or_create_either(&data)?;
    // A damaged volume must be able to become flat, for salvage, so its CTKA is left unread.
    if to == Format::Flat && !changes.settings.is_empty() {
        write_ctka(&volume, &changes.settings)?;
    }
    match to {
        Format::Flat if !volume.is_eckd() => say(format_args!("{path:?} is flat already")),
        Format::Flat => {
            to_flat(&volume).with_context(|| format!("cannot convert {path:?}"))?;
            say(format_args!("{path:?} is flat now"))
        }
        Format::Eckd => {
            let cylinders = to_eckd(&volume, &write_ctka(&volume, &changes.settings)?)?;
            say(format_args!("{path:?} is a 3390 of {cylinders} cylinders now"))
        }
    }
}

/// Locks the volume for an IPL on Hercules and writes its CTKA. A new one is made ECKD if `eckd` says.
pub fn prepare_for_hercules(
    data: &Path,
    settings: &[Setting],
    eckd: bool,
) -> Result<(Volume, Ctka)> {
    let volume = Volume::open_or_create_either(data)?;
    let to_convert = eckd && !volume.is_eckd();
    if to_convert && volume.file().metadata()?.len() > 0 {
        let path = volume.path();
        bail!("the volume {path:?} is flat; run: highbar convert --data {data:?} --to eckd");
    }
    let ctka = write_ctka(&volume, settings)?;
    if to_convert {
        // It was blank a moment ago. Left formatted, it would refuse the next attempt's settings.
        to_eckd(&volume, &ctka).inspect_err(|_| _ = volume.file().set_len(0))?;
        return Ok((Volume::open_or_create_either(data)?, ctka));
    }
    if volume.is_eckd() {
        let cylinders = CkdFile::open(volume.file())?.cylinders()?;
        if ctka.volume_bytes.is_some() && cylinders < wanted_cylinders(&ctka, 0) {
            let cure =
                format_args!("to enlarge it, run: highbar convert --data {data:?} --to eckd");
            log(id!("CIPL0027W"), format_args!("the 3390 is smaller than VOLUME; {cure}"));
        }
    }
    Ok((volume, ctka))
}

fn read_cylinder(volume: &Volume, number: u64, records: &mut Cylinder) -> io::Result<()> {
    if volume.is_eckd() {
        return CkdFile::open(volume.file())?.read_cylinder(number, records);
    }
    let offset = number * RECORDS_PER_CYLINDER * RECORD;
    ckd::read_padded(volume.file(), records.as_flattened_mut(), offset)
}

/// A 3390 cannot grow, so without `VOLUME` it is given room for as much again as it must hold.
fn wanted_cylinders(ctka: &Ctka, used_records: u64) -> u64 {
    let roomy = (2 * used_records).max(CYLINDERS_DEFAULT * RECORDS_PER_CYLINDER);
    let records = ctka.volume_bytes.map_or(roomy, |bytes| bytes / RECORD);
    ckd::cylinders_for(records.max(used_records)).unwrap_or(CYLINDERS_MAX.into())
}

/// How many cylinders there are up to the last that is not all zeros.
fn written_cylinders(volume: &Volume) -> io::Result<u64> {
    let mut end = if volume.is_eckd() {
        CkdFile::open(volume.file())?.cylinders()?
    } else {
        // A guest's volume ends in a hole that may be as long as the host's disk.
        let (file, mut data_end) = (volume.file(), 0);
        loop {
            match seek(file, SeekFrom::Data(data_end)) {
                Err(Errno::NXIO) => break data_end.div_ceil(RECORDS_PER_CYLINDER * RECORD),
                start => data_end = seek(file, SeekFrom::Hole(start?))?,
            }
        }
    };
    let mut records = ckd::blank_cylinder();
    while end > 0 {
        read_cylinder(volume, end - 1, &mut records)?;
        if !records.iter().all(is_blank) {
            break;
        }
        end -= 1;
    }
    Ok(end)
}

fn is_blank(record: &[u8; RECORD_BYTES]) -> bool {
    *record == [0; RECORD_BYTES]
}

/// The pool that the roots name, and all that has been written: the log may point past that pool.
fn used_records(volume: &Volume, ctka: &Ctka) -> Result<u64> {
    let mut first = ckd::blank_cylinder();
    read_cylinder(volume, 0, &mut first)?;
    let roots = ROOT_RECORDS.iter().map(|&record| &first[record as usize]);
    let roots = roots.filter_map(|root| Root::check(root, layout::header(root).origin.get()).ok());
    let pool_records = roots.map(|root| root.pool_records.get()).max();
    let pool_records = pool_records.context("both roots are damaged; run highbar verify")?;
    let named =
        ctka.geometry().volume_records(pool_records).max(ctka.least_volume_bytes() / RECORD);
    Ok(named.max(written_cylinders(volume)? * RECORDS_PER_CYLINDER))
}

/// Returns how many cylinders it has.
fn to_eckd(volume: &Volume, ctka: &Ctka) -> Result<u64> {
    ctka.check_log_is_in_volume()?;
    let convert = || {
        let used_records = used_records(volume, ctka)?;
        let cylinders = wanted_cylinders(ctka, used_records);
        let used = HumanBytes(used_records * RECORD);
        let fits = used_records.div_ceil(RECORDS_PER_CYLINDER) <= cylinders;
        ensure!(fits, "it occupies {used}, more than the largest 3390 holds");
        let copy = Replacement::create(volume)?;
        let (needed, free) = (ckd::file_bytes(cylinders), highbar_emu::free_bytes(&copy.file)?);
        ensure!(
            needed <= free,
            "a 3390 of {cylinders} cylinders takes {}, and the host has {} free; make room or \
             set a smaller VOLUME",
            HumanBytes(needed),
            HumanBytes(free)
        );
        let disk = CkdFile::create(&copy.file)?;
        copy_cylinders(volume, cylinders, |number, records| disk.write_cylinder(number, records))?;
        copy.publish()?;
        Ok(cylinders)
    };
    convert().with_context(|| format!("cannot make {:?} a 3390", volume.path()))
}

/// Records of zeros become holes.
fn to_flat(volume: &Volume) -> io::Result<()> {
    let (cylinders, copy) =
        (CkdFile::open(volume.file())?.cylinders()?, Replacement::create(volume)?);
    copy_cylinders(volume, cylinders, |number, records| {
        let mut offset = number * RECORDS_PER_CYLINDER * RECORD;
        for run in records.chunk_by(|one, next| is_blank(one) == is_blank(next)) {
            if !is_blank(&run[0]) {
                copy.file.write_all_at(run.as_flattened(), offset)?;
            }
            offset += run.len() as u64 * RECORD;
        }
        Ok(())
    })?;
    copy.file.set_len(cylinders * RECORDS_PER_CYLINDER * RECORD)?;
    copy.publish()
}

fn copy_cylinders(
    volume: &Volume,
    cylinders: u64,
    write: impl Fn(u64, &Cylinder) -> io::Result<()>,
) -> io::Result<()> {
    let (mut meter, mut records) = (Meter::new(), ckd::blank_cylinder());
    for number in 0..cylinders {
        let [done, total] = [number, cylinders].map(|count| count * RECORDS_PER_CYLINDER);
        meter.show(Progress { stage: "convert", done, total });
        read_cylinder(volume, number, &mut records)?;
        write(number, &records)?;
    }
    Ok(())
}

/// A file that is to take a locked volume's place. Dropping it removes it.
struct Replacement {
    file: File,
    unfinished: TempPath,
    path: PathBuf,
}

impl Replacement {
    fn create(volume: &Volume) -> io::Result<Self> {
        let (path, old) = (volume.path().canonicalize()?, volume.file().metadata()?);
        let unfinished = path.with_added_extension("converting");
        // What a crash has left. Only the holder of the volume's lock uses this name.
        match fs::remove_file(&unfinished) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let file = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
        let unfinished = TempPath::try_from_path(unfinished)?;
        // Nobody may use it until its name is durable.
        file.lock()?;
        // Only root can give a file away. Anyone else is left with a volume of their own.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        file.set_permissions(old.permissions())?;
        Ok(Self { file, unfinished, path })
    }

    fn publish(self) -> io::Result<()> {
        self.file.sync_all()?;
        self.unfinished.persist(&self.path)?;
        sync_folders_above(&self.path)
    }
}
