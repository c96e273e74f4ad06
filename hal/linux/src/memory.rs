//! Address space that costs memory only where it is touched.

use std::cell::OnceCell;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Arc, mpsc};

use highbar_hal::{FRAME_BYTES, MemoryShortage, Region};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

const HUGE_PAGES_FROM_BYTES: usize = 32 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Once this much of a region has been used, this much more is kept ready.
const AHEAD_BYTES: usize = 8 << 20;

struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    /// Only for advice that changes no byte. An old kernel may refuse it, which is harmless.
    fn advise(&self, part: Range<usize>, advice: Advice) {
        let start = ptr::without_provenance_mut(self.address + part.start);
        if let bytes @ 1.. = part.end.min(self.bytes).saturating_sub(part.start) {
            // SAFETY: the range is within the mapping, and the advice leaves its contents alone.
            let _ = unsafe { madvise(start, bytes, advice) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the region holds the mapping until nothing uses its bytes any more.
        let _ = unsafe { munmap(ptr::without_provenance_mut(self.address), self.bytes) };
    }
}

pub fn carve(bytes: u64) -> Result<Region, MemoryShortage> {
    let refuse = |cause: &dyn std::fmt::Display| {
        MemoryShortage(format!(
            "Linux will not map {bytes} bytes: {cause}; see ulimit -v and vm.overcommit_memory"
        ))
    };
    let bytes = usize::try_from(bytes).map_err(|error| refuse(&error))?;
    // An empty mapping is an error, and an empty region is not.
    let mapped_bytes = bytes.max(FRAME_BYTES);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), mapped_bytes, access, flags) }
        .map_err(|error| refuse(&error))?;
    let mapping = Arc::new(Mapping { address: start.addr(), bytes: mapped_bytes });
    // A core dump would otherwise walk terabytes, and publish users' messages.
    mapping.advise(0..mapped_bytes, Advice::LinuxDontDump);
    if bytes >= HUGE_PAGES_FROM_BYTES {
        // A fault for every entry, and pinning each for its I/O, would cost a third of a put.
        mapping.advise(0..mapped_bytes, Advice::LinuxHugepage);
    }
    let on_growth = Box::new(fault_ahead(mapping.clone()));
    let base = NonNull::new(start.cast()).expect("mmap never chooses address 0");
    // SAFETY: the mapping reads as zeros and is writable, and nothing else reads or writes it.
    let region = unsafe { Region::new(base, bytes, Box::new(move || drop(mapping))) };
    Ok(region.reporting_growth(on_growth))
}

/// Clearing new pages would hold the dispatcher up for a sixth of the time that a backlog takes
/// to fill MQM. So a thread does that first.
fn fault_ahead(mapping: Arc<Mapping>) -> impl Fn(usize) {
    let thread = OnceCell::new();
    let start_thread = move || {
        let (mapping, (sender, offsets)) = (mapping.clone(), mpsc::channel::<usize>());
        let populate =
            move |at| mapping.advise(at..at + HUGE_PAGE_BYTES, Advice::LinuxPopulateWrite);
        // Without the thread, the dispatcher takes the faults.
        let _ = crate::spawn("memory", move || offsets.into_iter().for_each(populate));
        sender
    };
    move |used_bytes| {
        if used_bytes >= AHEAD_BYTES && used_bytes.is_multiple_of(HUGE_PAGE_BYTES) {
            let _ = thread.get_or_init(&start_thread).send(used_bytes + AHEAD_BYTES);
        }
    }
}
