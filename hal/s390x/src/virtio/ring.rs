//! A split virtqueue in which every buffer is one descriptor. Longer ones are indirect.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::ptr::NonNull;
use core::sync::atomic::{Ordering, fence};

use static_assertions::const_assert_eq;
use zerocopy::FromZeros;
use zerocopy::little_endian as le;

pub const SIZE_MAX: u16 = 1024;

pub const NEXT: u16 = 1;
pub const DEVICE_WRITES: u16 = 2;
pub const INDIRECT: u16 = 4;
/// In either side's flags: that side needs no notice of new entries.
const QUIET: u16 = 1;

#[derive(Clone, Copy, FromZeros)]
#[repr(C, align(16))]
pub struct Descriptor {
    pub address: le::U64,
    pub length: le::U32,
    pub flags: le::U16,
    pub next: le::U16,
}
const_assert_eq!(size_of::<Descriptor>(), 16);

impl Descriptor {
    pub fn new<T: ?Sized>(buffer: *const T, length: usize, flags: u16) -> Self {
        Self {
            address: (buffer.expose_provenance() as u64).into(),
            length: (length as u32).into(),
            flags: flags.into(),
            next: 0.into(),
        }
    }
}

/// The integers are little-endian. They are native types so that each is one aligned access.
#[derive(FromZeros)]
#[repr(C, align(4))]
struct Side<Entry> {
    flags: u16,
    index: u16,
    entries: [Entry; SIZE_MAX as usize],
    event: u16,
}

#[derive(FromZeros)]
#[repr(C)]
struct Shared {
    descriptors: [Descriptor; SIZE_MAX as usize],
    available: Side<u16>,
    /// A descriptor's number, and the bytes written.
    used: Side<[u32; 2]>,
}

/// Holds each `T` for as long as the device has its buffer.
pub struct Ring<T> {
    /// Never freed, since the device keeps its address.
    shared: NonNull<Shared>,
    lent: Vec<Option<T>>,
    free: Vec<u16>,
    available_index: u16,
    used_index: u16,
    unannounced: bool,
}

impl<T> Ring<T> {
    pub fn new(size: u16) -> Self {
        assert!(size.is_power_of_two());
        assert!(size <= SIZE_MAX);
        Self {
            shared: NonNull::from(Box::leak(Box::new(Shared::new_zeroed()))),
            lent: (0..size).map(|_| None).collect(),
            free: (0..size).rev().collect(),
            available_index: 0,
            used_index: 0,
            unannounced: false,
        }
    }

    pub fn size(&self) -> usize {
        self.lent.len()
    }

    pub fn in_flight(&self) -> usize {
        self.size() - self.free.len()
    }

    pub fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    /// Of the descriptor table, the available ring and the used ring.
    pub fn addresses(&self) -> [u64; 3] {
        let base = self.shared.as_ptr().expose_provenance();
        [0, mem::offset_of!(Shared, available), mem::offset_of!(Shared, used)]
            .map(|offset| (base + offset) as u64)
    }

    /// Panics if the ring is full.
    ///
    /// # Safety
    ///
    /// `owner` must keep all that `descriptor` leads to valid and in place, and nothing else may
    /// use what the device is to write.
    pub unsafe fn lend(&mut self, descriptor: Descriptor, owner: T) {
        let number = self.free.pop().expect("a free descriptor");
        self.lent[usize::from(number)] = Some(owner);
        let slot = usize::from(self.available_index) % self.size();
        self.available_index = self.available_index.wrapping_add(1);
        self.unannounced = true;
        let shared = self.shared.as_ptr();
        // SAFETY: `shared` is never freed, and these fields are the driver's to write.
        unsafe {
            (&raw mut (*shared).descriptors[usize::from(number)]).write_volatile(descriptor);
            (&raw mut (*shared).available.entries[slot]).write_volatile(number.to_le());
            fence(Ordering::Release);
            (&raw mut (*shared).available.index).write_volatile(self.available_index.to_le());
        }
    }

    /// A buffer that the device has finished with, and how many bytes it wrote.
    pub fn reclaim(&mut self) -> Option<(T, usize)> {
        let shared = self.shared.as_ptr();
        // SAFETY: `shared` is never freed, and any bits are a valid integer.
        let index = u16::from_le(unsafe { (&raw const (*shared).used.index).read_volatile() });
        if index == self.used_index {
            return None;
        }
        fence(Ordering::Acquire);
        let slot = usize::from(self.used_index) % self.size();
        self.used_index = self.used_index.wrapping_add(1);
        // SAFETY: as above.
        let entry = unsafe { (&raw const (*shared).used.entries[slot]).read_volatile() };
        let [number, written] = entry.map(|field| u32::from_le(field) as usize);
        let owner = self.lent.get_mut(number).and_then(Option::take);
        let owner = owner.expect("the device returns only buffers that it has");
        self.free.push(number as u16);
        Some((owner, written))
    }

    /// Whether the device must be told of what has been lent since this was last asked.
    pub fn take_notice(&mut self) -> bool {
        if !mem::take(&mut self.unannounced) {
            return false;
        }
        // The device must see our index before we read its flags, or each could miss the other.
        fence(Ordering::SeqCst);
        // SAFETY: `shared` is never freed, and any bits are a valid integer.
        let flags = unsafe { (&raw const (*self.shared.as_ptr()).used.flags).read_volatile() };
        u16::from_le(flags) & QUIET == 0
    }

    /// After turning them on, call [`Self::reclaim`] once more before waiting.
    pub fn want_interruptions(&mut self, wanted: bool) {
        let flags = if wanted { 0 } else { QUIET };
        // SAFETY: `shared` is never freed, and this field is the driver's to write.
        unsafe { (&raw mut (*self.shared.as_ptr()).available.flags).write_volatile(flags.to_le()) };
        fence(Ordering::SeqCst);
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        // The device may still be using these.
        mem::forget(mem::take(&mut self.lent));
    }
}

/// The device's side of a ring, written from the specification's offsets and not from our types.
#[cfg(test)]
pub(super) mod device {
    use core::{ptr, slice};

    use super::*;

    pub fn storage(address: u64, length: usize) -> &'static mut [u8] {
        // SAFETY: tests pass only addresses that the driver has lent, and use them at once.
        unsafe {
            slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address as usize), length)
        }
    }

    pub fn number(address: u64, length: usize) -> u64 {
        storage(address, length).iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }

    pub struct Part {
        pub address: u64,
        pub length: usize,
        pub writable: bool,
    }

    pub struct Device {
        addresses: [u64; 3],
        size: u64,
        seen: u16,
    }

    impl Device {
        pub fn of<T>(ring: &Ring<T>) -> Self {
            Self { addresses: ring.addresses(), size: ring.size() as u64, seen: 0 }
        }

        pub fn take(&mut self) -> Option<(u64, Vec<Part>)> {
            let [mut table, available, _] = self.addresses;
            if number(available + 2, 2) == u64::from(self.seen) {
                return None;
            }
            let head = number(available + 4 + u64::from(self.seen) % self.size * 2, 2);
            self.seen = self.seen.wrapping_add(1);
            let (mut at, mut parts) = (table + head * 16, Vec::new());
            if number(at + 12, 2) & 4 != 0 {
                table = number(at, 8);
                at = table;
            }
            loop {
                let (address, flags) = (number(at, 8), number(at + 12, 2));
                let length = number(at + 8, 4) as usize;
                parts.push(Part { address, length, writable: flags & 2 != 0 });
                if flags & 1 == 0 {
                    return Some((head, parts));
                }
                at = table + number(at + 14, 2) * 16;
            }
        }

        pub fn give_back(&self, head: u64, written: u64) {
            let used = self.addresses[2];
            let index = number(used + 2, 2);
            let entry = (written << 32 | head).to_le_bytes();
            storage(used + 4 + index % self.size * 8, 8).copy_from_slice(&entry);
            storage(used + 2, 2).copy_from_slice(&(index + 1).to_le_bytes()[..2]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::device::Device;
    use super::*;

    #[test]
    fn buffers_come_back_in_the_devices_order_while_the_indexes_wrap() {
        static BYTES: [u8; 3] = [0; 3];
        let mut ring = Ring::new(2);
        let mut device = Device::of(&ring);
        for round in 0..40_000 {
            for length in [1, 3] {
                // SAFETY: the buffer is static, and the device only reads it.
                unsafe { ring.lend(Descriptor::new(&BYTES, length, 0), (round, length)) };
            }
            assert!(ring.is_full());
            assert_eq!((ring.take_notice(), ring.take_notice()), (true, false));
            let (first, second) = (device.take().unwrap(), device.take().unwrap());
            assert_eq!((first.1[0].length, second.1[0].length), (1, 3));
            assert_eq!(ring.reclaim(), None);
            device.give_back(second.0, 0x0102);
            device.give_back(first.0, 0);
            assert_eq!(ring.reclaim(), Some(((round, 3), 0x0102)));
            assert_eq!(ring.reclaim(), Some(((round, 1), 0)));
        }
    }
}
