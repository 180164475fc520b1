//! Counts the pods that one rule selects, in each domain of its topology key.

use super::PodChange;
use super::domains::{Domain, Domains};
use crate::NodeId;
use crate::counts::adjust_count;
use crate::ids::{KeyId, ScopeId};
use bellows_model::PodSelector;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Which pods a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum CountedPods {
    /// Those that all of its selectors select.
    Selected,
    /// Those that all of its selectors select, unless they are terminating or their node is out of scope.
    Spread(ScopeId),
    /// Those that all of its selectors select, unless they are terminating. Each node is a domain of its own, even if
    /// another has the same value for the key. The spread score counts by hostname in this way.
    SpreadByNode,
    /// Those that have its selector as a required anti-affinity term.
    AntiAffinityOwners,
    /// Those that have its selector as a term with this weight in the InterPodAffinity score.
    WeightedTermOwners(i8),
}

/// What reads a counter or a scope. Filters and scores share none, so that scoring changes no answer about filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Filter,
    /// The affinity or spread of a real pod. Like a score, it does not count simulated pods: the scheduler cannot see
    /// them, so no real pod's place may rest on one.
    FilterOfRealPod,
    Score,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct CounterSpec {
    pub selectors: Vec<PodSelector>,
    pub key: KeyId,
    pub counted: CountedPods,
    pub purpose: Purpose,
}

/// Invariant: `counts` has no zero. For a spread filter, `histogram` is that of the values of `counts`.
#[derive(Debug)]
pub(super) struct Counter {
    pub spec: CounterSpec,
    counts: FxHashMap<Domain, u32>,
    /// For a spread filter: how many domains hold each count above zero, so that the minimum needs no scan.
    histogram: BTreeMap<u32, u32>,
}

impl Counter {
    pub fn new(spec: CounterSpec) -> Self {
        Self { spec, counts: FxHashMap::default(), histogram: BTreeMap::new() }
    }

    pub fn record(&mut self, domains: &Domains, change: PodChange) {
        match self.spec.counted {
            CountedPods::Spread(scope) => {
                if !change.terminating
                    && let Some(domain) = domains.of_scope(scope, change.node)
                {
                    self.record_spread(domain, change);
                }
            }
            CountedPods::SpreadByNode if change.terminating => {}
            CountedPods::SpreadByNode
            | CountedPods::Selected
            | CountedPods::AntiAffinityOwners
            | CountedPods::WeightedTermOwners(_) => {
                if let Some(domain) = self.domain(domains, change.node) {
                    adjust_count(&mut self.counts, domain, change.direction);
                }
            }
        }
    }

    fn record_spread(&mut self, domain: Domain, change: PodChange) {
        let before = adjust_count(&mut self.counts, domain, change.direction);
        if self.spec.purpose == Purpose::Score {
            return;
        }
        if let Some(domain_count) = self.histogram.remove(&before)
            && domain_count > 1
        {
            self.histogram.insert(before, domain_count - 1);
        }
        if let Some(&count) = self.counts.get(&domain) {
            *self.histogram.entry(count).or_default() += 1;
        }
    }

    /// `None` if the node lacks the key.
    #[inline]
    pub fn domain(&self, domains: &Domains, node: NodeId) -> Option<Domain> {
        let domain = domains.of_key(self.spec.key, node)?;
        Some(if self.spec.counted == CountedPods::SpreadByNode { Domain::of_one_node(node) } else { domain })
    }

    /// The count in a node's domain, or `None` if the node lacks the key.
    #[inline]
    pub fn at(&self, domains: &Domains, node: NodeId) -> Option<u32> {
        self.domain(domains, node).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The global minimum of a spread. It is zero while a domain is empty, or there are fewer than `min_domains`.
    pub fn minimum(&self, domains: &Domains, min_domains: u32) -> u32 {
        let CountedPods::Spread(scope) = self.spec.counted else { return 0 };
        let existing = domains.count_in(scope);
        if existing < min_domains as usize || self.counts.len() < existing {
            return 0;
        }
        self.histogram.keys().next().copied().unwrap_or(0)
    }
}
