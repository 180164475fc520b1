use super::counter::Subject;
use super::domains::ScopeSpec;
use super::{CohortId, CounterId, Topology};
use crate::{FilterFailure, NodeId};
use bellows_model::{NodeConstraints, Pod, PodSelector, PodShape};

/// The counter behind each of a shape's rules, in the shape's order.
#[derive(Debug, Default)]
pub(crate) struct TopologyRules {
    spread: Vec<CounterId>,
    affinity: Vec<CounterId>,
    anti_affinity: Vec<CounterId>,
}

impl TopologyRules {
    pub fn anti_affinity(&self) -> &[CounterId] {
        &self.anti_affinity
    }

    pub fn affinity(&self) -> &[CounterId] {
        &self.affinity
    }
}

impl Topology {
    pub fn rules(&mut self, pod: &Pod) -> TopologyRules {
        let shape = &pod.shape;
        let mut rules = TopologyRules::default();
        if !shape.has_topology_rules() {
            return rules;
        }
        self.register_repellers(shape);
        for term in &shape.anti_affinity {
            rules.anti_affinity.push(self.counter(vec![term.pods.clone()], &term.topology_key, Subject::Selected));
        }
        // A pod satisfies an affinity term only if it matches all of the terms.
        let all_terms: Vec<PodSelector> = shape.affinity.iter().map(|term| term.pods.clone()).collect();
        for term in &shape.affinity {
            rules.affinity.push(self.counter(all_terms.clone(), &term.topology_key, Subject::Selected));
        }
        let required_keys: Vec<_> = shape.spread.iter().map(|rule| self.domains.key(&rule.topology_key)).collect();
        for (constraint, &key) in shape.spread.iter().zip(&required_keys) {
            let mut honoured =
                if constraint.honors_affinity { shape.node_rules.clone() } else { NodeConstraints::default() };
            honoured.tolerations = if constraint.honors_taints { shape.node_rules.tolerations.clone() } else { vec![] };
            let scope = self.domains.scope(ScopeSpec {
                key,
                required_keys: required_keys.clone(),
                rules: honoured,
                honors_taints: constraint.honors_taints,
            });
            let query = PodSelector {
                // Here the empty selector counts nothing.
                selector: constraint.selector.clone().filter(|selector| !selector.0.is_empty()),
                namespaces: vec![pod.key.namespace.clone()],
                namespace_selector: None,
            };
            rules.spread.push(self.counter(vec![query], &constraint.topology_key, Subject::Spread(scope)));
        }
        rules
    }

    /// Whether anti-affinity to a pod of this very node keeps the pod off it.
    pub fn is_kept_off(&self, rules: &TopologyRules, cohort: CohortId, node: NodeId) -> bool {
        let mut counters =
            rules.anti_affinity.iter().chain(&self.cohorts[cohort].repelled_by).map(|&id| &self.counters[id]);
        counters.any(|it| {
            it.at(&self.domains, node).is_some_and(|count| count > 0) && self.domains.is_hostname(it.spec.key)
        })
    }

    pub fn check(
        &self,
        shape: &PodShape,
        rules: &TopologyRules,
        cohort: CohortId,
        node: NodeId,
    ) -> Result<(), FilterFailure> {
        let count = |counter: CounterId| self.counters[counter].at(&self.domains, node);
        let is_occupied = |counter: &CounterId| count(*counter).is_some_and(|count| count > 0);
        let cohort = &self.cohorts[cohort];

        for (index, (constraint, &counter)) in shape.spread.iter().zip(&rules.spread).enumerate() {
            let here = count(counter).ok_or(FilterFailure::SpreadKeyMissing(index))?;
            let itself = u32::from(cohort.counted_by.contains(&counter));
            let minimum = self.counters[counter].minimum(&self.domains, constraint.min_domains);
            if (here + itself).saturating_sub(minimum) > constraint.max_skew {
                return Err(FilterFailure::Skew(index));
            }
        }
        let is_first_of_its_kind =
            || rules.affinity.iter().all(|id| self.counters[*id].is_empty() && cohort.counted_by.contains(id));
        for (index, &counter) in rules.affinity.iter().enumerate() {
            if count(counter).is_none_or(|count| count == 0 && !is_first_of_its_kind()) {
                return Err(FilterFailure::Affinity(index));
            }
        }
        if let Some(index) = rules.anti_affinity.iter().position(is_occupied) {
            return Err(FilterFailure::AntiAffinity(index));
        }
        if cohort.repelled_by.iter().any(is_occupied) { Err(FilterFailure::Repelled) } else { Ok(()) }
    }
}
