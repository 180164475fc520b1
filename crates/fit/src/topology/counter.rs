use super::Change;
use super::domains::{Domain, Domains, KeyId, ScopeId, step};
use crate::NodeId;
use bellows_model::PodSelector;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Which pods a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// Those that its queries select.
    Selected,
    /// Those that its queries select, unless they are terminating or their node is out of scope.
    Spread(ScopeId),
    /// Those that have its query as an anti-affinity term.
    Owners,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct CounterSpec {
    pub queries: Vec<PodSelector>,
    pub key: KeyId,
    pub subject: Subject,
}

#[derive(Debug)]
pub(super) struct Counter {
    pub spec: CounterSpec,
    counts: FxHashMap<Domain, u32>,
    /// For a spread: how many domains hold each count above zero, so that the least is at hand.
    histogram: BTreeMap<u32, u32>,
}

impl Counter {
    pub fn new(spec: CounterSpec) -> Self {
        Self { spec, counts: FxHashMap::default(), histogram: BTreeMap::new() }
    }

    pub fn record(&mut self, domains: &Domains, change: Change) {
        let Subject::Spread(scope) = self.spec.subject else {
            if let Some(domain) = domains.of_key(self.spec.key, change.node) {
                step(&mut self.counts, domain, change.arrives);
            }
            return;
        };
        let Some(domain) = domains.of_scope(scope, change.node).filter(|_| !change.terminating) else { return };
        let before = step(&mut self.counts, domain, change.arrives);
        if let Some(domains_left) = self.histogram.remove(&before).filter(|&domains| domains > 1) {
            self.histogram.insert(before, domains_left - 1);
        }
        if let Some(&count) = self.counts.get(&domain) {
            *self.histogram.entry(count).or_default() += 1;
        }
    }

    /// The count in a node's domain, or `None` if the node lacks the key.
    pub fn at(&self, domains: &Domains, node: NodeId) -> Option<u32> {
        domains.of_key(self.spec.key, node).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The global minimum of a spread.
    pub fn minimum(&self, domains: &Domains, min_domains: u32) -> u32 {
        let Subject::Spread(scope) = self.spec.subject else { return 0 };
        let existing = domains.count_in(scope);
        if existing < min_domains as usize || self.counts.len() < existing {
            return 0;
        }
        self.histogram.keys().next().copied().unwrap_or(0)
    }
}
