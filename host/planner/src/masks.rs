//! Sets of offerings. Equal sets share one id, so most of the planner compares and caches by id.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mask(u32);

pub struct Masks {
    offerings: usize,
    sets: Vec<FixedBitSet>,
    ids: FxHashMap<FixedBitSet, Mask>,
    intersections: FxHashMap<(Mask, Mask), Mask>,
}

impl Mask {
    pub const NONE: Self = Self(0);
}

impl Masks {
    pub fn new(offerings: usize) -> Self {
        let mut masks =
            Self { offerings, sets: Vec::new(), ids: FxHashMap::default(), intersections: FxHashMap::default() };
        masks.of([]);
        masks
    }

    pub fn of(&mut self, offerings: impl IntoIterator<Item = usize>) -> Mask {
        let mut set = FixedBitSet::with_capacity(self.offerings);
        set.extend(offerings);
        self.intern(set)
    }

    pub fn and(&mut self, a: Mask, b: Mask) -> Mask {
        if a == b {
            return a;
        }
        let key = (a.min(b), a.max(b));
        if let Some(&known) = self.intersections.get(&key) {
            return known;
        }
        let mut set = self[a].clone();
        set.intersect_with(&self[b]);
        let both = self.intern(set);
        self.intersections.insert(key, both);
        both
    }

    pub fn or(&mut self, a: Mask, b: Mask) -> Mask {
        let mut set = self[a].clone();
        set.union_with(&self[b]);
        self.intern(set)
    }

    pub fn filter(&mut self, mask: Mask, mut keep: impl FnMut(usize) -> bool) -> Mask {
        let kept: Vec<usize> = self[mask].ones().filter(|&offering| keep(offering)).collect();
        self.of(kept)
    }

    fn intern(&mut self, set: FixedBitSet) -> Mask {
        *self.ids.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            Mask(self.sets.len() as u32 - 1)
        })
    }
}

impl std::ops::Index<Mask> for Masks {
    type Output = FixedBitSet;

    fn index(&self, mask: Mask) -> &FixedBitSet {
        &self.sets[mask.0 as usize]
    }
}
