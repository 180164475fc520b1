//! The scheduler's filters without storage, one question at a time.

use crate::cluster::{Cluster, Machine};
use crate::require;
use bellows_model::{AffinityTerm, Node, Pod, SpreadConstraint, Str};
use std::collections::BTreeMap;

impl Cluster<'_> {
    /// Returns the free volumes that the pod would take, or the filter that refuses it.
    pub fn fits(&self, pod: &Pod, machine: usize, is_moved: bool) -> Result<Vec<Str>, String> {
        let machine = &self.machines[machine];
        let (node, shape) = (&machine.node, &pod.shape);
        let passes =
            |holds: bool, filter: &str| require(holds, || format!("{} fails {filter} on {}", pod.key, node.name));
        let rules = &shape.node_rules;
        passes(rules.untolerated(node).is_none() && !rules.is_cordoned_off(node), "taints")?;
        passes(rules.selects(node), "node affinity")?;
        for (name, wanted) in shape.requests.iter() {
            let used: i64 = machine.pods.iter().map(|it| it.pod.shape.requests.get(name)).sum();
            passes(used + wanted <= node.allocatable.get(name), name)?;
        }
        for other in machine.pods.iter().map(|tenant| &tenant.pod.shape) {
            passes(!shape.host_ports.iter().any(|a| other.host_ports.iter().any(|b| a.clashes_with(b))), "host ports")?;
            passes(
                !shape.inline_disks.iter().any(|a| other.inline_disks.iter().any(|b| a.clashes_with(b))),
                "inline disks",
            )?;
        }
        passes(self.has_its_affinities(pod, node), "pod affinity")?;
        passes(self.has_no_enemy_near(pod, node), "pod anti-affinity")?;
        passes(shape.spread.iter().all(|constraint| self.keeps_spread(pod, constraint, node)), "topology spread")?;
        self.serve_claims(pod, machine, is_moved)
            .ok_or_else(|| format!("{} fails its volumes on {}", pod.key, node.name))
    }

    fn is_about(&self, term: &AffinityTerm, pod: &Pod) -> bool {
        let namespace =
            self.snapshot.namespaces.get(&pod.key.namespace).map(|it| it.labels.clone()).unwrap_or_default();
        term.pods.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && (term.pods.namespaces.contains(&pod.key.namespace)
                || term.pods.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace)))
    }

    fn has_its_affinities(&self, pod: &Pod, node: &Node) -> bool {
        let terms = &pod.shape.affinity;
        let is_friend = |other: &Pod| terms.iter().all(|term| self.is_about(term, other));
        let homes: Vec<&Node> = self.tenants().filter(|(_, it)| is_friend(&it.pod)).map(|(home, _)| home).collect();
        let has_key = |node: &Node, term: &AffinityTerm| node.labels.get(&term.topology_key).is_some();
        let is_first = is_friend(pod) && !homes.iter().any(|home| terms.iter().any(|term| has_key(home, term)));
        terms
            .iter()
            .all(|term| has_key(node, term) && (is_first || homes.iter().any(|home| are_together(home, node, term))))
    }

    fn has_no_enemy_near(&self, pod: &Pod, node: &Node) -> bool {
        self.tenants().all(|(home, tenant)| {
            let objects = |owner: &Pod, other: &Pod| {
                owner
                    .shape
                    .anti_affinity
                    .iter()
                    .any(|term| are_together(home, node, term) && self.is_about(term, other))
            };
            !objects(pod, &tenant.pod) && !objects(&tenant.pod, pod)
        })
    }

    fn keeps_spread(&self, pod: &Pod, constraint: &SpreadConstraint, node: &Node) -> bool {
        let rules = &pod.shape.node_rules;
        let is_counted = |machine: &&Machine| {
            pod.shape.spread.iter().all(|it| machine.node.labels.get(&it.topology_key).is_some())
                && (!constraint.honors_affinity || rules.selects(&machine.node))
                && (!constraint.honors_taints || rules.untolerated(&machine.node).is_none())
        };
        let selects = |other: &Pod| {
            other.key.namespace == pod.key.namespace
                && constraint.selector.as_ref().is_some_and(|it| !it.0.is_empty() && it.matches(&other.labels))
        };
        let mut counts: BTreeMap<Option<&Str>, usize> = BTreeMap::new();
        for machine in self.machines.iter().filter(is_counted) {
            let here = machine.pods.iter().filter(|it| !it.terminating && selects(&it.pod)).count();
            *counts.entry(machine.node.labels.get(&constraint.topology_key)).or_default() += here;
        }
        let least = if counts.len() < constraint.min_domains as usize {
            0
        } else {
            counts.values().copied().min().unwrap_or(0)
        };
        let domain = node.labels.get(&constraint.topology_key);
        domain.is_some()
            && counts.get(&domain).unwrap_or(&0) + usize::from(selects(pod)) <= least + constraint.max_skew as usize
    }
}

fn are_together(a: &Node, b: &Node, term: &AffinityTerm) -> bool {
    a.labels.get(&term.topology_key).is_some_and(|value| b.labels.get(&term.topology_key) == Some(value))
}
