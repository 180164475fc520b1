//! The scheduler's filters, each worked out from scratch for one pod and one node. `storage` and `devices` have more.

use crate::cluster::Cluster;
use crate::require;
use bellows_model::{AffinityTerm, Node, Pod, SpreadConstraint, Str};
use std::collections::BTreeMap;

impl Cluster<'_> {
    /// Returns the free volumes that the pod would take, or the filter that refuses it.
    pub fn fits(&self, pod: &Pod, position: usize, is_moved: bool) -> Result<Vec<Str>, String> {
        let info = &self.nodes[position];
        let node = &info.node;
        let shape = &pod.shape;
        let filter =
            |passes: bool, name: &str| require(passes, || format!("{} fails {name} on {}", pod.key, node.name));
        let rules = &shape.node_rules;
        filter(rules.untolerated(node).is_none() && !rules.is_cordoned_off(node), "taints")?;
        filter(rules.selects(node), "node affinity")?;
        filter(rules.undeclared_feature(node).is_none(), "declared features")?;
        for (resource, requested) in shape.requests.iter() {
            if self.class_serving(resource, node).is_some() {
                continue;
            }
            let used: i64 = info.pods.iter().map(|placed| placed.pod.shape.requests.get(resource)).sum();
            filter(used + requested <= node.allocatable.get(resource), resource)?;
        }
        for other in info.pods.iter().map(|placed| &placed.pod.shape) {
            for port in &shape.host_ports {
                filter(!other.host_ports.iter().any(|used| port.clashes_with(used)), "host ports")?;
            }
            for disk in &shape.inline_disks {
                filter(!other.inline_disks.iter().any(|used| disk.clashes_with(used)), "inline disks")?;
            }
        }
        filter(self.satisfies_affinity(pod, node), "pod affinity")?;
        filter(self.satisfies_anti_affinity(pod, node), "pod anti-affinity")?;
        for constraint in &shape.spread {
            filter(self.satisfies_spread(pod, constraint, node), "topology spread")?;
        }
        filter(self.allocate(pod, info, is_moved).is_some(), "devices")?;
        self.serve_claims(pod, info, is_moved).ok_or_else(|| format!("{} fails its volumes on {}", pod.key, node.name))
    }

    fn term_selects(&self, term: &AffinityTerm, pod: &Pod) -> bool {
        let namespace = self.snapshot.namespaces.get(&pod.key.namespace);
        let namespace_labels = namespace.map(|namespace| namespace.labels.clone()).unwrap_or_default();
        let selects_namespace = term.pods.namespaces.contains(&pod.key.namespace)
            || term.pods.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace_labels));
        selects_namespace && term.pods.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    fn satisfies_affinity(&self, pod: &Pod, node: &Node) -> bool {
        let terms = &pod.shape.affinity;
        let matches_all_terms = |other: &Pod| terms.iter().all(|term| self.term_selects(term, other));
        let matching = self.placed_pods().filter(|(_, placed)| matches_all_terms(&placed.pod));
        let nodes_with_match: Vec<&Node> = matching.map(|(other_node, _)| other_node).collect();
        let has_key = |node: &Node, term: &AffinityTerm| node.labels.get(&term.topology_key).is_some();
        // The first of a set of pods with affinity to each other may start in any domain.
        let is_first = matches_all_terms(pod)
            && !nodes_with_match.iter().any(|other| terms.iter().any(|term| has_key(other, term)));
        terms.iter().all(|term| {
            has_key(node, term) && (is_first || nodes_with_match.iter().any(|other| share_domain(other, node, term)))
        })
    }

    /// Anti-affinity holds in both directions: the pod's own terms, and those of the pods that are placed.
    fn satisfies_anti_affinity(&self, pod: &Pod, node: &Node) -> bool {
        self.placed_pods().all(|(other_node, placed)| {
            let avoids = |owner: &Pod, other: &Pod| {
                let terms = &owner.shape.anti_affinity;
                terms.iter().any(|term| share_domain(other_node, node, term) && self.term_selects(term, other))
            };
            !avoids(pod, &placed.pod) && !avoids(&placed.pod, pod)
        })
    }

    fn satisfies_spread(&self, pod: &Pod, constraint: &SpreadConstraint, node: &Node) -> bool {
        let Some(domain) = node.labels.get(&constraint.topology_key) else { return false };
        let rules = &pod.shape.node_rules;
        let is_eligible = |node: &Node| {
            pod.shape.spread.iter().all(|spread| node.labels.get(&spread.topology_key).is_some())
                && (!constraint.honors_affinity || rules.selects(node))
                && (!constraint.honors_taints || rules.untolerated(node).is_none())
        };
        let selects = |other: &Pod| {
            other.key.namespace == pod.key.namespace
                && constraint
                    .selector
                    .as_ref()
                    .is_some_and(|selector| !selector.0.is_empty() && selector.matches(&other.labels))
        };
        let mut pods_by_domain: BTreeMap<Option<&Str>, usize> = BTreeMap::new();
        for info in self.nodes.iter().filter(|info| is_eligible(&info.node)) {
            let selected = info.pods.iter().filter(|placed| !placed.terminating && selects(&placed.pod)).count();
            *pods_by_domain.entry(info.node.labels.get(&constraint.topology_key)).or_default() += selected;
        }
        let has_enough_domains = pods_by_domain.len() >= constraint.min_domains as usize;
        let minimum = if has_enough_domains { pods_by_domain.values().copied().min().unwrap_or(0) } else { 0 };
        let with_this_pod = pods_by_domain.get(&Some(domain)).unwrap_or(&0) + usize::from(selects(pod));
        with_this_pod <= minimum + constraint.max_skew as usize
    }
}

fn share_domain(a: &Node, b: &Node, term: &AffinityTerm) -> bool {
    a.labels.get(&term.topology_key).is_some_and(|value| b.labels.get(&term.topology_key) == Some(value))
}
