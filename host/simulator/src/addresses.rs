//! A subnet's addresses, one by one.

const BLOCK: usize = 16;

pub struct AddressPool {
    /// By offset in the subnet.
    taken: Vec<bool>,
    free: u32,
    /// No address below this is free.
    lowest: usize,
}

impl AddressPool {
    /// AWS keeps the first four addresses and the last.
    pub fn new(usable: u32) -> Self {
        let mut taken = vec![false; usable as usize + 5];
        taken[..4].fill(true);
        taken[usable as usize + 4] = true;
        Self { taken, free: usable, lowest: 0 }
    }

    pub fn free(&self) -> u32 {
        self.free
    }

    pub fn free_blocks(&self) -> impl Iterator<Item = u32> + '_ {
        let blocks = self.taken.chunks_exact(BLOCK).enumerate();
        blocks.filter(|(_, block)| !block.contains(&true)).map(|(index, _)| (index * BLOCK) as u32)
    }

    pub fn take(&mut self) -> Option<u32> {
        self.lowest += self.taken[self.lowest..].iter().position(|taken| !taken)?;
        self.claim(self.lowest as u32, 1);
        Some(self.lowest as u32)
    }

    /// The first offset of a whole /28.
    pub fn take_block(&mut self) -> Option<u32> {
        let start = self.free_blocks().next()?;
        self.claim(start, BLOCK as u32);
        Some(start)
    }

    pub fn claim(&mut self, start: u32, count: u32) {
        self.taken[start as usize..][..count as usize].fill(true);
        self.free -= count;
    }

    pub fn release(&mut self, start: u32, count: u32) {
        self.taken[start as usize..][..count as usize].fill(false);
        self.free += count;
        self.lowest = self.lowest.min(start as usize);
    }
}
