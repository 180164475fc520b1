//! The counters that the PodTopologySpread and InterPodAffinity scores read.

use super::counter::{CountedPods, Purpose};
use super::domains::ScopeSpec;
use super::rules::spread_selector;
use super::{CounterId, Domain, PodChange, ShapeCounters, Topology};
use crate::NodeId;
use crate::ids::{KeyId, LabelGroupId};
use bellows_model::{AffinityTerm, Pod, PodShape, SpreadConstraint, keys};
use std::sync::Arc;

/// The scheduler's `hardPodAffinityWeight`: what a placed pod's required affinity counts for the pods that it selects.
const REQUIRED_AFFINITY_WEIGHT: i8 = 1;

/// A label group's links to the counters of scores. They are apart from its links to the counters of filters, which
/// also tell planners which pods are equivalent and which depend on each other.
#[derive(Debug, Default)]
pub(super) struct ScoreLinks {
    /// The counters that count its pods.
    pub counted_by: Vec<CounterId>,
    /// The counters of pods whose weighted terms select its pods.
    pub selected_by: Vec<WeightedCounter>,
}

/// Each pod that the counter counts adds `weight` to the InterPodAffinity score of the nodes in its domain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WeightedCounter {
    pub counter: CounterId,
    pub weight: i8,
}

impl Topology {
    /// Counts a placed pod as the owner of its preferred pod affinity and anti-affinity and its required affinity.
    pub fn record_weighted_terms(&mut self, shape: &Arc<PodShape>, change: PodChange) {
        let preferred = shape.preferred_pod_terms();
        if preferred.is_empty() && shape.affinity.is_empty() {
            return;
        }
        let address = Arc::as_ptr(shape) as usize;
        if !self.weighted_term_counters.contains_key(&address) {
            let required = shape.affinity.iter().map(|term| (term, REQUIRED_AFFINITY_WEIGHT));
            let counters = required
                .chain(preferred.iter().map(|preferred| (&preferred.term, preferred.weight)))
                .map(|(term, weight)| self.term_counter(term, CountedPods::WeightedTermOwners(weight)))
                .collect();
            self.weighted_term_counters.insert(address, ShapeCounters { _shape: shape.clone(), counters });
        }
        for &counter in &self.weighted_term_counters[&address].counters {
            self.counters[counter].record(&self.domains, change);
        }
    }

    /// Finds or builds the counters of the pods that a shape's preferred terms select.
    pub fn preferred_term_counters(&mut self, shape: &PodShape) -> Vec<WeightedCounter> {
        let mut counters = Vec::new();
        for preferred in shape.preferred_pod_terms() {
            let counter = self.term_counter(&preferred.term, CountedPods::Selected);
            counters.push(WeightedCounter { counter, weight: preferred.weight });
        }
        counters
    }

    fn term_counter(&mut self, term: &AffinityTerm, counted: CountedPods) -> CounterId {
        self.counter(vec![term.pods.clone()], &term.topology_key, counted, Purpose::Score)
    }

    /// The counters of placed pods whose weighted terms select the group's pods.
    pub fn selected_by(&self, group: LabelGroupId) -> &[WeightedCounter] {
        self.label_groups[group.index()].score_links.as_ref().map_or(&[], |links| &links.selected_by)
    }

    /// Finds or builds the counter of a soft spread constraint. It skips nodes that lack a key of any of `required`.
    pub fn soft_spread_counter(
        &mut self,
        pod: &Pod,
        constraint: &SpreadConstraint,
        required: &[SpreadConstraint],
    ) -> CounterId {
        let counted = if constraint.topology_key == keys::HOSTNAME {
            CountedPods::SpreadByNode
        } else {
            let key = self.domains.key(&constraint.topology_key);
            let required_keys: Vec<KeyId> = required.iter().map(|rule| self.domains.key(&rule.topology_key)).collect();
            let spec = ScopeSpec::new(constraint, &pod.shape.node_rules, key, required_keys, Purpose::Score);
            CountedPods::Spread(self.domains.scope(spec))
        };
        self.counter(vec![spread_selector(constraint, pod)], &constraint.topology_key, counted, Purpose::Score)
    }

    /// The node's domain for a counter's topology key, or `None` if it lacks the key.
    #[inline]
    pub fn domain(&self, counter: CounterId, node: NodeId) -> Option<Domain> {
        self.counters[counter].domain(&self.domains, node)
    }

    /// A counter's count in the node's domain, or `None` if the node lacks the key.
    #[inline]
    pub fn count(&self, counter: CounterId, node: NodeId) -> Option<u32> {
        self.counters[counter].at(&self.domains, node)
    }
}
