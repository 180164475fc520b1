//! An index from labels to the label selectors that may match them.

use crate::{LabelSelector, Labels, Requirement, Str};
use rustc_hash::FxHashMap;

/// Finds the few selectors that might match a label set without trying them all.
///
/// Invariant: each item is either in `unindexed`, or in `by_label` under every label that satisfies one `In`
/// requirement of its selector. A label set has one value per key, so it finds no item twice.
#[derive(Debug)]
pub struct SelectorIndex<T> {
    by_label: FxHashMap<(Str, Str), Vec<T>>,
    /// Items whose selector has no `In` requirement.
    unindexed: Vec<T>,
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { by_label: FxHashMap::default(), unindexed: Vec::new() }
    }
}

impl<T: Clone> SelectorIndex<T> {
    pub fn insert(&mut self, selector: &LabelSelector, item: T) {
        // Many Helm charts share labels such as `component: server`, so index by the requirement least used so far.
        let items_indexed_by = |requirement: &&Requirement| -> usize {
            requirement.pairs().iter().map(|label| self.by_label.get(label).map_or(0, Vec::len)).sum()
        };
        let Some(requirement) = selector.in_requirements().min_by_key(items_indexed_by) else {
            self.unindexed.push(item);
            return;
        };
        for label in requirement.pairs() {
            self.by_label.entry(label).or_default().push(item.clone());
        }
    }

    /// Each item at most once. The caller still has to test its selector.
    pub fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a T> {
        labels.iter().filter_map(|pair| self.by_label.get(pair)).flatten().chain(&self.unindexed)
    }
}

impl Requirement {
    /// The distinct labels that satisfy an `In` requirement.
    pub fn pairs(&self) -> Vec<(Str, Str)> {
        let mut pairs: Vec<_> = self.values.iter().map(|value| (self.key.clone(), value.clone())).collect();
        pairs.sort();
        pairs.dedup();
        pairs
    }
}
