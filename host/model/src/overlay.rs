//! NodeOverlays: other prices and more resources for the offerings that they match.

use crate::{Price, Resources, Selector};

#[derive(Clone, Debug, Default)]
pub struct Overlay {
    pub requirements: Selector,
    pub weight: u32,
    pub price: Option<PriceChange>,
    /// Only extended resources.
    pub capacity: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriceChange {
    Set(Price),
    AddDollars(f64),
    AddPercent(f64),
}

/// Those in force, heaviest first.
#[derive(Clone, Debug, Default)]
pub struct Overlays(pub Vec<Overlay>);

impl Overlays {
    /// What the heaviest that sets a price makes of it. They don't stack.
    pub fn price<'a>(&self, listed: Price, label: impl Fn(&str) -> Option<&'a str>) -> Option<Price> {
        let change =
            self.0.iter().find_map(|overlay| overlay.price.filter(|_| overlay.requirements.matches_with(&label)))?;
        let dollars = match change {
            PriceChange::Set(price) => return Some(price),
            PriceChange::AddDollars(dollars) => f64::from(listed) + dollars,
            PriceChange::AddPercent(percent) => f64::from(listed) * (1.0 + percent / 100.0),
        };
        Price::try_from(dollars.clamp(0.0, 1e6)).ok()
    }

    /// For each resource, what the heaviest that names it gives.
    pub fn capacity<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> Resources {
        let mut capacity = Resources::default();
        for overlay in self.0.iter().rev().filter(|overlay| !overlay.capacity.extended.is_empty()) {
            if overlay.requirements.matches_with(&label) {
                capacity.extended.extend(overlay.capacity.extended.clone());
            }
        }
        capacity
    }
}
