//! The PodTopologySpread and InterPodAffinity filters, which read the counters.

use super::counter::{CountedPods, Purpose};
use super::domains::ScopeSpec;
use super::{CounterId, Topology};
use crate::ids::LabelGroupId;
use crate::{FilterFailure, NodeId};
use bellows_model::{NodeConstraints, Pod, PodSelector, PodShape, SpreadConstraint};

/// The counter behind each of a shape's rules, in the shape's order.
#[derive(Debug, Default)]
pub(crate) struct TopologyRules {
    spread: Vec<CounterId>,
    affinity: Vec<CounterId>,
    anti_affinity: Vec<CounterId>,
    /// Its scheduler profile disables InterPodAffinity.
    pub ignores_others_anti_affinity: bool,
}

impl TopologyRules {
    pub fn anti_affinity(&self) -> &[CounterId] {
        &self.anti_affinity
    }

    pub fn affinity(&self) -> &[CounterId] {
        &self.affinity
    }
}

/// The pods that one of `pod`'s spread constraints counts.
pub(super) fn spread_selector(constraint: &SpreadConstraint, pod: &Pod) -> PodSelector {
    PodSelector {
        // In a spread constraint the scheduler counts no pod for an empty selector.
        selector: constraint.selector.clone().filter(|selector| !selector.0.is_empty()),
        namespaces: vec![pod.key.namespace.clone()],
        namespace_selector: None,
    }
}

impl Topology {
    /// Finds or builds the counters that a pod's rules read. `node_rules` decide which nodes its spread constraints count.
    pub fn rules(&mut self, pod: &Pod, node_rules: &NodeConstraints) -> TopologyRules {
        let shape = &pod.shape;
        let mut rules = TopologyRules::default();
        if !shape.has_topology_rules() {
            return rules;
        }
        self.register_anti_affinity(shape);
        for term in &shape.anti_affinity {
            let selectors = vec![term.pods.clone()];
            rules.anti_affinity.push(self.counter(
                selectors,
                &term.topology_key,
                CountedPods::Selected,
                Purpose::Filter,
            ));
        }
        let purpose = if pod.is_simulated() { Purpose::Filter } else { Purpose::FilterOfRealPod };
        // A pod satisfies an affinity term only if it matches all of the terms.
        let all_terms: Vec<PodSelector> = shape.affinity.iter().map(|term| term.pods.clone()).collect();
        for term in &shape.affinity {
            rules.affinity.push(self.counter(all_terms.clone(), &term.topology_key, CountedPods::Selected, purpose));
        }
        let required_keys: Vec<_> = shape.spread.iter().map(|rule| self.domains.key(&rule.topology_key)).collect();
        for (constraint, &key) in shape.spread.iter().zip(&required_keys) {
            let spec = ScopeSpec::new(constraint, node_rules, key, required_keys.clone(), Purpose::Filter);
            let counted = CountedPods::Spread(self.domains.scope(spec));
            let selectors = vec![spread_selector(constraint, pod)];
            rules.spread.push(self.counter(selectors, &constraint.topology_key, counted, purpose));
        }
        rules
    }

    /// Whether anti-affinity by hostname, in either direction, keeps the pod off this node.
    pub fn violates_host_anti_affinity(&self, rules: &TopologyRules, label_group: LabelGroupId, node: NodeId) -> bool {
        if rules.ignores_others_anti_affinity {
            return false;
        }
        rules.anti_affinity.iter().chain(self.excluded_by(label_group)).any(|&id| {
            let counter = &self.counters[id];
            counter.at(&self.domains, node).is_some_and(|count| count > 0) && self.domains.is_hostname(counter.spec.key)
        })
    }

    /// Gives each failure to `on_failure`, and stops if that returns an error.
    pub fn check(
        &self,
        shape: &PodShape,
        rules: &TopologyRules,
        label_group: LabelGroupId,
        node: NodeId,
        mut on_failure: impl FnMut(FilterFailure) -> Result<(), FilterFailure>,
    ) -> Result<(), FilterFailure> {
        let count = |counter: CounterId| self.counters[counter].at(&self.domains, node);
        let is_occupied = |counter: &CounterId| count(*counter).is_some_and(|count| count > 0);
        let label_group = &self.label_groups[label_group.index()];

        for (index, (constraint, &counter)) in shape.spread.iter().zip(&rules.spread).enumerate() {
            let Some(here) = count(counter) else {
                on_failure(FilterFailure::SpreadKeyMissing(index))?;
                continue;
            };
            let itself = u32::from(label_group.counted_by.contains(&counter));
            let minimum = self.counters[counter].minimum(&self.domains, constraint.min_domains);
            if (here + itself).saturating_sub(minimum) > constraint.max_skew {
                on_failure(FilterFailure::Skew(index))?;
            }
        }
        // The first of a set of pods with affinity to each other may go anywhere, or none could ever start.
        let is_first_of_its_kind =
            || rules.affinity.iter().all(|id| self.counters[*id].is_empty() && label_group.counted_by.contains(id));
        for (index, &counter) in rules.affinity.iter().enumerate() {
            if count(counter).is_none_or(|count| count == 0 && !is_first_of_its_kind()) {
                on_failure(FilterFailure::Affinity(index))?;
            }
        }
        for (index, counter) in rules.anti_affinity.iter().enumerate() {
            if is_occupied(counter) {
                on_failure(FilterFailure::AntiAffinity(index))?;
            }
        }
        let is_repelled = !rules.ignores_others_anti_affinity && label_group.excluded_by.iter().any(is_occupied);
        if is_repelled { on_failure(FilterFailure::Repelled) } else { Ok(()) }
    }
}
