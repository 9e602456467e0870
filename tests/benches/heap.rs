//! The binary's allocator, with a count of what the simulated controller holds.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::MiMalloc;
use plimsoll_simulator::meter::controller_is_running;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

pub fn peak_bytes() -> usize {
    PEAK.load(Relaxed)
}

/// A byte after each block says whose it is, since the simulator frees some that the controller made.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn marked(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + 1, layout.align()).unwrap()
}

/// About what the allocator sets aside.
fn charge(layout: Layout) -> usize {
    layout.size().next_multiple_of(16)
}

// SAFETY: every block comes from mimalloc with the same alignment and one more byte, and goes back with that layout.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (block, counted) = (unsafe { MiMalloc.alloc(marked(layout)) }, controller_is_running());
        if !block.is_null() {
            unsafe { block.add(layout.size()).write(counted.into()) };
            if counted {
                PEAK.fetch_max(HELD.fetch_add(charge(layout), Relaxed) + charge(layout), Relaxed);
            }
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if unsafe { block.add(layout.size()).read() } == 1 {
            HELD.fetch_sub(charge(layout), Relaxed);
        }
        unsafe { MiMalloc.dealloc(block, marked(layout)) }
    }
}
