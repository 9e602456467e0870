//! The rules that hold within one node: anti-affinity and spread on the hostname, and host ports.

use super::Counter;

/// What a pod adds to a node's local counters, and the most that it lets each reach. Both are sorted by counter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Footprint {
    pub adds: Vec<(Counter, u32)>,
    pub caps: Vec<(Counter, u32)>,
}

impl Footprint {
    pub fn is_empty(&self) -> bool {
        self.adds.is_empty() && self.caps.is_empty()
    }

    pub fn added_to(&self, counter: Counter) -> u32 {
        self.adds.binary_search_by_key(&counter, |add| add.0).map_or(0, |index| self.adds[index].1)
    }

    pub fn cap(&mut self, counter: Counter, most: u32) {
        match self.caps.binary_search_by_key(&counter, |cap| cap.0) {
            Ok(index) => self.caps[index].1 = most.min(self.caps[index].1),
            Err(index) => self.caps.insert(index, (counter, most)),
        }
    }

    /// Becomes the footprint of both together.
    pub fn absorb(&mut self, other: &Self) {
        for &(counter, count) in &other.adds {
            match self.adds.binary_search_by_key(&counter, |add| add.0) {
                Ok(index) => self.adds[index].1 += count,
                Err(index) => self.adds.insert(index, (counter, count)),
            }
        }
        for &(counter, most) in &other.caps {
            self.cap(counter, most);
        }
    }
}

/// One node's local counters, sorted by counter.
#[derive(Clone, Debug, Default)]
pub struct Tally(Vec<Entry>);

#[derive(Clone, Copy, Debug)]
struct Entry {
    counter: Counter,
    count: u32,
    cap: u32,
}

impl Tally {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn count(&self, counter: Counter) -> u32 {
        self.get(counter).count
    }

    /// How many more pods with this footprint the node can take, up to `most`.
    pub fn room_for(&self, footprint: &Footprint, mut most: u32) -> u32 {
        for &(counter, count) in &footprint.adds {
            let entry = self.get(counter);
            most = most.min(entry.cap.saturating_sub(entry.count) / count);
        }
        for &(counter, cap) in &footprint.caps {
            let Some(spare) = cap.checked_sub(self.count(counter)) else { return 0 };
            most = most.min(spare.checked_div(footprint.added_to(counter)).unwrap_or(most));
        }
        most
    }

    pub fn add(&mut self, footprint: &Footprint, times: u32) {
        for &(counter, count) in &footprint.adds {
            self.entry(counter).count += count * times;
        }
        for &(counter, cap) in &footprint.caps {
            let entry = self.entry(counter);
            entry.cap = entry.cap.min(cap);
        }
    }

    fn get(&self, counter: Counter) -> Entry {
        let found = self.0.binary_search_by_key(&counter, |entry| entry.counter);
        found.map_or(Entry { counter, count: 0, cap: u32::MAX }, |index| self.0[index])
    }

    fn entry(&mut self, counter: Counter) -> &mut Entry {
        let index = self.0.binary_search_by_key(&counter, |entry| entry.counter).unwrap_or_else(|index| {
            self.0.insert(index, Entry { counter, count: 0, cap: u32::MAX });
            index
        });
        &mut self.0[index]
    }
}
