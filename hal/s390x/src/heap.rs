//! The heap: a free list for each power of two, in front of a first-fit allocator.
//!
//! First fit slows as it fragments, so it sees only whole frames: slabs for the lists, and blocks
//! too large for them. A slab stays with its list, which so holds as much as it ever needed.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use highbar_hal::FRAME_BYTES;
use spin::Mutex;

const BLOCK_BYTES_MIN: usize = 16;
const SLAB_BYTES: usize = 64 * 1024;
const CLASSES: usize = (SLAB_BYTES / BLOCK_BYTES_MIN).ilog2() as usize + 1;

/// The first word of a free block points to the next.
type FreeLink = Option<NonNull<u8>>;

struct Lists {
    free: [FreeLink; CLASSES],
    frames: linked_list_allocator::Heap,
}

// SAFETY: the links point into storage that `frames` owns, and move with it.
unsafe impl Send for Lists {}

pub struct Heap(Mutex<Lists>);

#[derive(PartialEq)]
enum Source {
    List { class: usize },
    Frames(Layout),
}

impl Source {
    /// `None` if rounding the size up would overflow.
    fn of(layout: Layout) -> Option<Self> {
        // A slab starts on a frame, so its blocks are aligned to their size, up to a frame.
        let bytes = layout.size().max(layout.align()).max(BLOCK_BYTES_MIN);
        if bytes <= SLAB_BYTES && layout.align() <= FRAME_BYTES {
            let class = (bytes.next_power_of_two() / BLOCK_BYTES_MIN).ilog2() as usize;
            return Some(Self::List { class });
        }
        Some(Self::Frames(layout.align_to(FRAME_BYTES).ok()?.pad_to_align()))
    }
}

impl Lists {
    fn pop(&mut self, class: usize) -> Option<NonNull<u8>> {
        if self.free[class].is_none() {
            let layout = Layout::from_size_align(SLAB_BYTES, FRAME_BYTES).ok()?;
            let slab = self.frames.allocate_first_fit(layout).ok()?;
            // Backwards, so that blocks come out in address order and I/O can merge them.
            for offset in (0..SLAB_BYTES).step_by(BLOCK_BYTES_MIN << class).rev() {
                // SAFETY: each block is a separate, aligned part of the new slab.
                unsafe { self.push(class, slab.add(offset)) };
            }
        }
        let block = self.free[class]?;
        // SAFETY: `push` stored a link there, and nobody has owned the block since.
        self.free[class] = unsafe { block.cast::<FreeLink>().read() };
        Some(block)
    }

    /// # Safety
    ///
    /// `block` must be of this class, and have no other owner.
    unsafe fn push(&mut self, class: usize, block: NonNull<u8>) {
        // SAFETY: a block of any class is large enough, and aligned, for a link.
        unsafe { block.cast::<FreeLink>().write(self.free[class].replace(block)) };
    }
}

impl Heap {
    pub const fn empty() -> Self {
        let frames = linked_list_allocator::Heap::empty();
        Self(Mutex::new(Lists { free: [None; CLASSES], frames }))
    }

    /// Touches only the first few bytes.
    ///
    /// # Safety
    ///
    /// Call it once, with storage that nothing else uses for as long as the heap lives.
    pub unsafe fn init(&self, start: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { self.0.lock().frames.init(start, bytes) };
    }
}

// SAFETY: `Source::of` picks a block at least as large and as aligned as the layout, and picks
// the same source when the block comes back. A block is on one list or with one owner.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut lists = self.0.lock();
        let block = Source::of(layout).and_then(|source| match source {
            Source::List { class } => lists.pop(class),
            Source::Frames(layout) => lists.frames.allocate_first_fit(layout).ok(),
        });
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (Some(block), Some(source)) = (NonNull::new(block), Source::of(layout)) else {
            unreachable!("a block that was never allocated");
        };
        let mut lists = self.0.lock();
        match source {
            // SAFETY: the caller gives up a block that `alloc` took from this list.
            Source::List { class } => unsafe { lists.push(class, block) },
            // SAFETY: the caller gives up a block that `alloc` made with this layout.
            Source::Frames(layout) => unsafe { lists.frames.deallocate(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new_layout) = Layout::from_size_align(new_size, layout.align()) else {
            return ptr::null_mut();
        };
        if Source::of(new_layout) == Source::of(layout) {
            return block;
        }
        // SAFETY: the caller owns `block` with `layout`; the two blocks are distinct, and each
        // holds the smaller size.
        unsafe {
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use core::slice;

    use super::*;

    fn heap(storage: &mut [u8]) -> Heap {
        let heap = Heap::empty();
        // SAFETY: each test keeps its storage, unused, until it is done with the heap.
        unsafe { heap.init(storage.as_mut_ptr(), storage.len()) };
        heap
    }

    #[test]
    fn blocks_are_aligned_and_keep_their_bytes_through_any_mix_of_calls() {
        let mut storage = vec![0; 32 << 20];
        let heap = heap(&mut storage);
        let mut live: [Option<(*mut u8, Layout)>; 64] = [None; 64];
        let mut state = 1_u64;
        let mut random = |below: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % below
        };
        for _ in 0..5000 {
            let (slot, scale) = (random(live.len()), 1 << random(19));
            let size = 1 + random(scale);
            // SAFETY: every block is used within its layout, and only until it is given back.
            unsafe {
                let (block, layout, kept) = match live[slot].take() {
                    None => {
                        let layout = Layout::from_size_align(size, 1 << random(15)).unwrap();
                        (heap.alloc(layout), layout, 0)
                    }
                    Some((block, old)) if random(2) == 0 => {
                        let layout = Layout::from_size_align(size, old.align()).unwrap();
                        (heap.realloc(block, old, size), layout, size.min(old.size()))
                    }
                    Some((block, old)) => {
                        heap.dealloc(block, old);
                        continue;
                    }
                };
                assert!(!block.is_null());
                assert!(block.addr().is_multiple_of(layout.align()));
                let bytes = slice::from_raw_parts_mut(block, size);
                assert!(bytes[..kept].iter().all(|&byte| byte == slot as u8));
                bytes.fill(slot as u8);
                live[slot] = Some((block, layout));
            }
        }
    }

    #[test]
    fn frames_pack_without_waste_and_a_full_heap_says_so() {
        let mut storage = vec![0; 4 * SLAB_BYTES + 2 * FRAME_BYTES];
        let heap = heap(&mut storage);
        let layout = Layout::from_size_align(FRAME_BYTES, FRAME_BYTES).unwrap();
        // SAFETY: the layout is not empty, and the block given back came from this heap.
        unsafe {
            let frames: Vec<_> = (0..64).map(|_| heap.alloc(layout)).collect();
            assert!(frames.windows(2).all(|pair| pair[1].addr() == pair[0].addr() + FRAME_BYTES));
            assert!(heap.alloc(layout).is_null());
            heap.dealloc(frames[7], layout);
            assert_eq!(heap.alloc(layout), frames[7]);
        }
    }
}
