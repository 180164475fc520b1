//! Reference counts in a map.

use rustc_hash::FxHashMap;
use std::hash::Hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Add,
    Remove,
}

impl Direction {
    pub fn reversed(self) -> Self {
        match self {
            Self::Add => Self::Remove,
            Self::Remove => Self::Add,
        }
    }

    pub fn apply(self, count: u32) -> u32 {
        match self {
            Self::Add => count + 1,
            Self::Remove => count.saturating_sub(1),
        }
    }
}

/// Moves a count by one and returns what it was. Zero is not stored, so the map's keys are those in use.
pub(crate) fn adjust_count<K: Hash + Eq + Clone>(counts: &mut FxHashMap<K, u32>, key: K, direction: Direction) -> u32 {
    let count = counts.entry(key.clone()).or_default();
    let before = *count;
    *count = direction.apply(before);
    if *count == 0 {
        counts.remove(&key);
    }
    before
}
