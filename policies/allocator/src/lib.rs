//! Keeps small freed blocks for the next call. A module opts in with `use plimsoll_allocator as _;`.
//!
//! Every string of a request is a block of its own, and each call asks for much the same sizes as the last.
//! General allocators (dlmalloc, talc, rlsf) spend their time merging and splitting those blocks.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;

/// Block sizes are multiples of this, and blocks are aligned to it. It holds a pointer.
const GRAIN: usize = 8;
const SIZES: usize = 16;

#[cfg(all(target_arch = "wasm32", not(target_feature = "atomics")))]
mod global {
    use std::alloc::System;

    #[global_allocator]
    static ALLOCATOR: super::Recycler<System> = super::Recycler::new(System);

    // SAFETY: Wasm without atomics has one thread.
    unsafe impl Sync for super::Recycler<System> {}
}

/// Never hands a small block back to `A`, so for each size it holds the most that were ever in use at once.
pub struct Recycler<A> {
    source: A,
    /// For each size, a list of free blocks, linked through their first word.
    free: [Cell<*mut u8>; SIZES],
}

impl<A> Recycler<A> {
    pub const fn new(source: A) -> Self {
        Self { source, free: [const { Cell::new(ptr::null_mut()) }; SIZES] }
    }

    fn list(&self, layout: Layout) -> Option<&Cell<*mut u8>> {
        self.free.get(layout.size().wrapping_sub(1) / GRAIN).filter(|_| layout.align() <= GRAIN)
    }
}

// These are kept out of line, so that what remains of `alloc` and `dealloc` is small enough to be inlined.
impl<A: GlobalAlloc> Recycler<A> {
    #[inline(never)]
    unsafe fn take_from_source(&self, layout: Layout) -> *mut u8 {
        unsafe { self.source.alloc(layout) }
    }

    #[inline(never)]
    unsafe fn return_to_source(&self, block: *mut u8, layout: Layout) {
        unsafe { self.source.dealloc(block, layout) }
    }
}

// SAFETY: a layout always maps to the same list, whose blocks are all of its size rounded up to `GRAIN`, and aligned
// to that. A block is on a list only between its `dealloc` and the `alloc` that takes it off. A layout that maps to no
// list is passed to the source unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Recycler<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(list) = self.list(layout) else { return unsafe { self.take_from_source(layout) } };
        let block = list.get();
        if block.is_null() {
            let size = layout.size().next_multiple_of(GRAIN);
            return unsafe { self.take_from_source(Layout::from_size_align_unchecked(size, GRAIN)) };
        }
        list.set(unsafe { block.cast::<*mut u8>().read() });
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.list(layout) {
            Some(list) => unsafe { block.cast::<*mut u8>().write(list.replace(block)) },
            None => unsafe { self.return_to_source(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let resized = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        // The source may grow a large block where it lies, which a copy would need twice the memory for.
        if self.list(layout).is_none() && self.list(resized).is_none() {
            return unsafe { self.source.realloc(block, layout, size) };
        }
        let moved = unsafe { self.alloc(resized) };
        if !moved.is_null() {
            unsafe { ptr::copy_nonoverlapping(block, moved, layout.size().min(size)) };
            unsafe { self.dealloc(block, layout) };
        }
        moved
    }
}
