//! A subnet's addresses, one by one.

use std::ops::Range;

const BLOCK: usize = 16;

pub struct AddressPool {
    /// By offset in the subnet.
    taken: Vec<bool>,
    /// A CIDR reservation for prefixes.
    reserved: Range<usize>,
    /// Outside the reservation, as EC2 counts.
    free: u32,
    /// No address below this is free.
    lowest: usize,
}

impl AddressPool {
    /// AWS keeps the first four addresses and the last. The reserved blocks are the highest whole ones.
    pub fn new(usable: u32, reserved_blocks: u32) -> Self {
        let mut taken = vec![false; usable as usize + 5];
        taken[..4].fill(true);
        taken[usable as usize + 4] = true;
        let end = (usable as usize + 4) / BLOCK * BLOCK;
        let reserved = end.saturating_sub(reserved_blocks as usize * BLOCK).max(BLOCK).min(end)..end;
        Self { taken, free: usable - reserved.len() as u32, reserved, lowest: 0 }
    }

    pub fn free(&self) -> u32 {
        self.free
    }

    pub fn reserved(&self) -> Range<u32> {
        self.reserved.start as u32..self.reserved.end as u32
    }

    /// Outside the reservation.
    pub fn free_blocks(&self) -> impl Iterator<Item = u32> + '_ {
        self.free_among(0..self.reserved.start)
    }

    pub fn free_reserved_blocks(&self) -> impl Iterator<Item = u32> + '_ {
        self.free_among(self.reserved.clone())
    }

    fn free_among(&self, offsets: Range<usize>) -> impl Iterator<Item = u32> + '_ {
        offsets.step_by(BLOCK).filter(|&start| !self.taken[start..][..BLOCK].contains(&true)).map(|start| start as u32)
    }

    pub fn take(&mut self) -> Option<u32> {
        let is_free = |offset: &usize| !self.taken[*offset] && !self.reserved.contains(offset);
        self.lowest = (self.lowest..self.taken.len()).find(is_free)?;
        self.claim(self.lowest as u32, 1);
        Some(self.lowest as u32)
    }

    /// The first offset of a whole /28.
    pub fn take_block(&mut self) -> Option<u32> {
        let start = self.free_reserved_blocks().chain(self.free_blocks()).next()?;
        self.claim(start, BLOCK as u32);
        Some(start)
    }

    pub fn claim(&mut self, start: u32, count: u32) {
        self.taken[start as usize..][..count as usize].fill(true);
        if !self.reserved().contains(&start) {
            self.free -= count;
        }
    }

    pub fn release(&mut self, start: u32, count: u32) {
        self.taken[start as usize..][..count as usize].fill(false);
        if !self.reserved().contains(&start) {
            self.free += count;
            self.lowest = self.lowest.min(start as usize);
        }
    }
}
