use crate::{LabelSelector, Labels, Requirement, Str};
use rustc_hash::FxHashMap;

/// Finds the few selectors that might match a label set without trying them all.
#[derive(Debug)]
pub struct SelectorIndex<T> {
    by_label: FxHashMap<(Str, Str), Vec<T>>,
    /// Selectors that insist on no particular label.
    unanchored: Vec<T>,
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { by_label: FxHashMap::default(), unanchored: Vec::new() }
    }
}

impl<T: Clone> SelectorIndex<T> {
    pub fn insert(&mut self, selector: &LabelSelector, item: T) {
        // Charts share labels such as `component: server`, so take the one least used so far.
        let load = |anchor: &&Requirement| -> usize {
            anchor.pairs().iter().map(|pair| self.by_label.get(pair).map_or(0, Vec::len)).sum()
        };
        match selector.in_requirements().min_by_key(load) {
            Some(anchor) => {
                anchor.pairs().into_iter().for_each(|pair| self.by_label.entry(pair).or_default().push(item.clone()));
            }
            None => self.unanchored.push(item),
        }
    }

    /// Each item at most once. The caller still has to test its selector.
    pub fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a T> {
        labels.iter().filter_map(|pair| self.by_label.get(pair)).flatten().chain(&self.unanchored)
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
