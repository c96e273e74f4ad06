//! Fixed-size blocks carved from a machine's storage.
//!
//! A [`Block`] is the only way to reach its bytes and returns to its [`Arena`] when dropped, so
//! each has exactly one owner. An arena touches a block only when it first hands it out, so
//! making one costs the same at any size. It hands out the lowest free block, so that blocks taken
//! together mostly lie side by side, and a device can move them as one.

use alloc::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::{Cell, RefCell};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::free_set::FreeSet;

pub const FRAME_BYTES: usize = 4096;
pub const SWB_BYTES: usize = 1024;

/// An MQM entry, or the buffer for one disk record. Aligned to its size.
pub type Frame = Block<FRAME_BYTES>;
/// A system work block.
pub type Swb = Block<SWB_BYTES>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// Below 2 GB on z/Architecture: the SWB pool.
    BelowBar,
    /// Above 2 GB on z/Architecture: MQM.
    AboveBar,
}

pub trait Memory {
    /// Sets `bytes` aside for the caller alone, without touching them.
    fn carve(&self, zone: Zone, bytes: u64) -> Result<Region, MemoryShortage>;

    /// Whether the machine really has this much to give. A host may let more be carved, in the
    /// hope that it is never touched.
    fn fits(&self, below_bar_bytes: u64, above_bar_bytes: u64) -> Result<(), MemoryShortage>;
}

/// Why the machine cannot set that much aside, for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryShortage(pub String);

/// Storage with one owner, aligned to [`FRAME_BYTES`].
pub struct Region {
    base: NonNull<u8>,
    bytes: usize,
    release: Option<Box<dyn FnOnce()>>,
    on_growth: Option<Box<dyn Fn(usize)>>,
}

impl Region {
    /// # Safety
    ///
    /// Until `release` is called, `bytes` bytes at `base` must be initialised (to anything),
    /// readable, writable and used by nothing else.
    pub unsafe fn new(base: NonNull<u8>, bytes: usize, release: Box<dyn FnOnce()>) -> Self {
        assert!(base.addr().get().is_multiple_of(FRAME_BYTES));
        Self { base, bytes, release: Some(release), on_growth: None }
    }

    /// `on_growth` is told how many bytes an arena has touched, whenever that is a block more.
    pub fn reporting_growth(mut self, on_growth: Box<dyn Fn(usize)>) -> Self {
        self.on_growth = Some(on_growth);
        self
    }

    /// A region from the global allocator, for machines that have no better source.
    pub fn on_heap(bytes: usize) -> Self {
        // Asking the allocator for the alignment would make it clear, and so touch, every byte.
        let layout = Layout::array::<u8>(bytes + FRAME_BYTES).expect("a size that fits a pointer");
        let start = allocate_zeroed(layout);
        let padding = start.addr().get().wrapping_neg() % FRAME_BYTES;
        // SAFETY: `start` came from the allocator with this layout, and a region releases once.
        let release = Box::new(move || unsafe { dealloc(start.as_ptr(), layout) });
        // SAFETY: the allocation is zeroed, ours alone and longer than `padding + bytes`.
        unsafe { Self::new(start.add(padding), bytes, release) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(release) = self.release.take() {
            release();
        }
    }
}

fn allocate_zeroed(layout: Layout) -> NonNull<u8> {
    assert!(layout.size() > 0);
    // SAFETY: the layout is not empty.
    NonNull::new(unsafe { alloc_zeroed(layout) }).unwrap_or_else(|| handle_alloc_error(layout))
}

struct ArenaState {
    region: Region,
    touched: Cell<usize>,
    in_use: Cell<usize>,
    returned: RefCell<FreeSet>,
}

/// Hands out a region in blocks of `N` bytes. Clones share the blocks.
#[derive(Clone)]
pub struct Arena<const N: usize>(Rc<ArenaState>);

impl<const N: usize> Arena<N> {
    pub fn new(region: Region) -> Self {
        const { assert!(N.is_power_of_two() && N <= FRAME_BYTES) };
        let (touched, in_use, returned) = Default::default();
        Self(Rc::new(ArenaState { region, touched, in_use, returned }))
    }

    /// A block holding whatever its last owner left, or `None` if all are in use.
    pub fn take(&self) -> Option<Block<N>> {
        let arena = &*self.0;
        let returned = &mut *arena.returned.borrow_mut();
        let index = returned.pop_lowest().or_else(|| {
            let index = Some(arena.touched.get()).filter(|index| *index < self.capacity())?;
            arena.touched.set(index + 1);
            returned.make_room_for(index);
            arena.region.on_growth.iter().for_each(|report| report((index + 1) * N));
            Some(index)
        })?;
        // SAFETY: `index` is below the capacity, so the whole block is inside the region.
        let start = unsafe { arena.region.base.add(index * N) };
        arena.in_use.set(arena.in_use.get() + 1);
        Some(Block { bytes: start.cast(), arena: Some(self.0.clone()) })
    }

    pub fn capacity(&self) -> usize {
        self.0.region.bytes / N
    }

    pub fn in_use(&self) -> usize {
        self.0.in_use.get()
    }

    /// The most blocks that were ever in use at once.
    pub fn high_water(&self) -> usize {
        self.0.touched.get()
    }

    pub fn base_address(&self) -> usize {
        self.0.region.base.addr().get()
    }
}

/// `N` bytes at an address that is a multiple of `N` and does not change when the block moves.
pub struct Block<const N: usize> {
    bytes: NonNull<[u8; N]>,
    arena: Option<Rc<ArenaState>>,
}

impl<const N: usize> Block<N> {
    const LAYOUT: Layout = match Layout::from_size_align(N, N) {
        Ok(layout) => layout,
        Err(_) => panic!("a block's size is a power of two"),
    };

    /// A zeroed block outside any arena, for work that must go on when the arenas are full.
    pub fn on_heap() -> Self {
        Self { bytes: allocate_zeroed(Self::LAYOUT).cast(), arena: None }
    }
}

impl<const N: usize> Deref for Block<N> {
    type Target = [u8; N];

    fn deref(&self) -> &[u8; N] {
        // SAFETY: the bytes are initialised, this block's alone, and outlive it.
        unsafe { self.bytes.as_ref() }
    }
}

impl<const N: usize> DerefMut for Block<N> {
    fn deref_mut(&mut self) -> &mut [u8; N] {
        // SAFETY: as for `deref`, and `&mut self` excludes every other borrow.
        unsafe { self.bytes.as_mut() }
    }
}

impl<const N: usize> Drop for Block<N> {
    fn drop(&mut self) {
        let start = self.bytes.cast::<u8>();
        match &self.arena {
            Some(arena) => {
                let offset = start.addr().get() - arena.region.base.addr().get();
                arena.returned.borrow_mut().insert(offset / N);
                arena.in_use.set(arena.in_use.get() - 1);
            }
            // SAFETY: a block without an arena came from `on_heap`, with this layout.
            None => unsafe { dealloc(start.as_ptr(), Self::LAYOUT) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arena_hands_out_each_block_once_and_takes_it_back() {
        let arena = Arena::<SWB_BYTES>::new(Region::on_heap(2 * SWB_BYTES));
        let (mut first, mut second) = (arena.take().unwrap(), arena.take().unwrap());
        assert!(arena.take().is_none());
        first.fill(1);
        second.fill(2);
        assert_eq!(*first, [1; SWB_BYTES]);

        let address = first.as_ptr();
        drop(first);
        assert_eq!((arena.in_use(), arena.high_water()), (1, 2));
        assert_eq!(arena.take().unwrap().as_ptr(), address);
    }

    #[test]
    fn a_block_keeps_its_region_alive() {
        let mut frame = Arena::<FRAME_BYTES>::new(Region::on_heap(FRAME_BYTES)).take().unwrap();
        frame.fill(7);
        assert_eq!(frame[FRAME_BYTES - 1], 7);
        assert!(frame.as_ptr().addr().is_multiple_of(FRAME_BYTES));
    }
}
