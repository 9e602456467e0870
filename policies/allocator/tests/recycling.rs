//! The allocator natively, in front of a source that checks and counts what it is asked for.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::{ptr, slice};

use plimsoll_allocator::Recycler;

#[derive(Default)]
struct Source {
    lent: RefCell<BTreeMap<*mut u8, Layout>>,
    allocations: Cell<usize>,
    exhausted: Cell<bool>,
}

unsafe impl GlobalAlloc for &Source {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.exhausted.get() {
            return ptr::null_mut();
        }
        self.allocations.set(self.allocations.get() + 1);
        let block = unsafe { System.alloc(layout) };
        self.lent.borrow_mut().insert(block, layout);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        assert_eq!(self.lent.borrow_mut().remove(&block), Some(layout));
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        assert_eq!(self.lent.borrow_mut().remove(&block), Some(layout));
        let moved = unsafe { System.realloc(block, layout, size) };
        self.lent.borrow_mut().insert(moved, Layout::from_size_align(size, layout.align()).unwrap());
        moved
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        for (&block, &layout) in self.lent.get_mut().iter() {
            unsafe { System.dealloc(block, layout) }
        }
    }
}

fn bytes(size: usize) -> Layout {
    Layout::array::<u8>(size).unwrap()
}

#[test]
fn blocks_are_large_enough_aligned_and_keep_their_contents() {
    let (source, mut random) = (Source::default(), fastrand::Rng::with_seed(1));
    let recycler = Recycler::new(&source);
    let holds =
        |block, size, mark| unsafe { slice::from_raw_parts::<u8>(block, size) }.iter().all(|&byte| byte == mark);
    let mut in_use: Vec<(*mut u8, Layout, u8)> = Vec::new();
    for _ in 0..50_000 {
        let size = random.usize(1..=200);
        let (block, layout) = if in_use.len() <= random.usize(..200) {
            let layout = Layout::from_size_align(size, 1 << random.u32(..6)).unwrap();
            (unsafe { recycler.alloc(layout) }, layout)
        } else {
            let (block, layout, mark) = in_use.swap_remove(random.usize(..in_use.len()));
            assert!(holds(block, layout.size(), mark));
            if random.bool() {
                unsafe { recycler.dealloc(block, layout) };
                continue;
            }
            let moved = unsafe { recycler.realloc(block, layout, size) };
            assert!(holds(moved, layout.size().min(size), mark));
            (moved, Layout::from_size_align(size, layout.align()).unwrap())
        };
        let lent = source.lent.borrow()[&block];
        assert!(lent.size() >= layout.size() && lent.align() >= layout.align(), "{lent:?} serves {layout:?}");
        assert!(in_use.iter().all(|&(other, ..)| other != block));
        let mark = random.u8(..);
        unsafe { block.write_bytes(mark, layout.size()) };
        in_use.push((block, layout, mark));
    }
}

#[test]
fn a_repeated_call_takes_nothing_more_from_the_source() {
    let source = Source::default();
    let recycler = Recycler::new(&source);
    for _ in 0..10 {
        let blocks: Vec<_> = (1..=128).map(|size| (unsafe { recycler.alloc(bytes(size)) }, size)).collect();
        for (block, size) in blocks {
            unsafe { recycler.dealloc(block, bytes(size)) };
        }
    }
    assert_eq!(source.allocations.get(), 128);
}

#[test]
fn a_large_block_is_grown_by_the_source_and_given_back() {
    let source = Source::default();
    let recycler = Recycler::new(&source);
    let grown = unsafe { recycler.realloc(recycler.alloc(bytes(129)), bytes(129), 4096) };
    assert_eq!(source.allocations.get(), 1);
    unsafe { recycler.dealloc(grown, bytes(4096)) };
    assert!(source.lent.borrow().is_empty());
}

#[test]
fn a_block_that_cannot_grow_stays_with_its_owner() {
    let source = Source::default();
    let recycler = Recycler::new(&source);
    let block = unsafe { recycler.alloc(bytes(8)) };
    unsafe { block.cast::<u64>().write(42) };
    source.exhausted.set(true);
    assert!(unsafe { recycler.realloc(block, bytes(8), 64) }.is_null());
    assert!(unsafe { recycler.alloc(bytes(8)) }.is_null());
    assert_eq!(unsafe { block.cast::<u64>().read() }, 42);
}
