//! Reads the boot image, and checks that it is one.

mod supply;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use highbar_hal::FRAME_BYTES;
use highbar_s390x::parameters::{ADDRESS_SYMBOL, FORMAT, FORMAT_SECTION, Parameters};
use object::read::elf::ElfFile64;
use object::{Architecture, Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol};

pub use supply::locate_image;

const BOOT_IMAGE: &str = "highbar-s390x";
const IMAGE_BYTES_MAX: u64 = 512 << 20;

pub struct Image {
    /// The very bytes that were checked, whatever happens to their file.
    pub(crate) elf: Vec<u8>,
    pub(crate) parameters_address: u64,
}

/// An image and its parameters as they lie in storage, for a loader that knows nothing of ELF.
pub struct Flat {
    pub load_address: u64,
    /// It may be entered in ESA/390 or z/Architecture mode, with 31-bit or 64-bit addressing.
    pub entry: u64,
    /// Whole 4 KB records.
    pub bytes: Vec<u8>,
}

impl Image {
    pub fn find() -> anyhow::Result<Self> {
        Self::read(&locate_image(BOOT_IMAGE)?)
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut elf = Vec::new();
        File::open(path)
            .and_then(|file| file.take(IMAGE_BYTES_MAX).read_to_end(&mut elf))
            .with_context(|| format!("cannot read the s390x image {path:?}"))?;
        let parameters_address =
            check(&elf).with_context(|| format!("{path:?} is not a usable s390x image"))?;
        Ok(Self { elf, parameters_address })
    }

    pub fn flatten(&self, parameters: &Parameters) -> anyhow::Result<Flat> {
        let elf = ElfFile64::<Endianness>::parse(&self.elf[..])?;
        let lowest = elf.segments().map(|segment| segment.address()).min();
        let load_address = lowest.context("the image is empty")?;
        let image_bytes = self.parameters_address - load_address;
        ensure!(image_bytes <= IMAGE_BYTES_MAX, "the image takes {image_bytes} bytes of storage");
        let mut bytes = vec![0; image_bytes as usize];
        for segment in elf.segments() {
            let (start, data) = ((segment.address() - load_address) as usize, segment.data()?);
            let place = bytes[start..].get_mut(..data.len());
            place.context("the image overlaps its own parameters")?.copy_from_slice(data);
        }
        bytes.extend(parameters.encode().context("the IPL parameters are too long")?);
        bytes.resize(bytes.len().next_multiple_of(FRAME_BYTES), 0);
        Ok(Flat { load_address, entry: elf.entry(), bytes })
    }
}

/// Returns the address at which the image looks for its parameters.
fn check(bytes: &[u8]) -> anyhow::Result<u64> {
    let elf = ElfFile64::<Endianness>::parse(bytes)?;
    ensure!(elf.architecture() == Architecture::S390x, "it is for {:?}", elf.architecture());
    let format = elf.section_by_name(FORMAT_SECTION).context("it is not Highbar's")?;
    ensure!(format.data()? == FORMAT, "it is from another version of Highbar");
    let symbol = elf.symbol_by_name(ADDRESS_SYMBOL).context("its symbols have been stripped")?;
    for segment in elf.segments() {
        segment.data()?;
        let end = segment.address().saturating_add(segment.size());
        ensure!(end <= symbol.address(), "it overlaps its own parameters");
    }
    Ok(symbol.address())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_files_are_not_taken_for_an_image() {
        assert!(check(b"").is_err());
        assert!(check(b"\x7fELF\x02\x02\x01").is_err());
        assert!(Image::read(&std::env::current_exe().unwrap()).is_err());
    }
}
