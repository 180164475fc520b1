//! Labels and taints in which a group's new nodes differ from its template, where that matters to a pending pod.

use super::RuleContext;
use super::readiness::is_lasting_taint;
use bellows_model::{Labels, Node, NodeConstraints, NodeTemplate, Pod, Str, Taint, Timestamp, elapsed, younger_than};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Node agents add labels and lift taints for a little while after a node registers, so a difference in a node this
/// young proves nothing.
const LABEL_GRACE: Duration = Duration::from_mins(2);

/// The label keys that pending pods select by, and the tolerations that they have. If empty, nothing is a mismatch.
#[derive(Debug, Default)]
pub(crate) struct PendingPodConstraints {
    label_keys: FxHashSet<Str>,
    tolerations: FxHashSet<NodeConstraints>,
}

impl PendingPodConstraints {
    pub fn new<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>) -> Self {
        let mut pending = Self::default();
        let mut seen_shapes = FxHashSet::default();
        for pod in pods {
            if !seen_shapes.insert(Arc::as_ptr(&pod.shape)) {
                continue;
            }
            let constraints = &pod.shape.node_rules;
            let terms = constraints.affinity.iter().flat_map(|affinity| &affinity.0);
            let requirements = terms.flat_map(|term| &term.labels.0).chain(&constraints.selector.0);
            pending.label_keys.extend(requirements.map(|requirement| requirement.key.clone()));
            pending.tolerations.insert(constraints.only_tolerations());
        }
        pending
    }

    fn some_pod_does_not_tolerate(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|constraints| !constraints.tolerates(taint))
    }
}

/// How a group's new nodes differ from its template. Its serde names are a stored format.
///
/// Invariant: it has at least one label or taint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TemplateMismatch {
    /// The node on which it was first seen.
    node: Str,
    since: Timestamp,
    /// The values that the node has. `None` for a label that is missing.
    labels: BTreeMap<Str, Option<Str>>,
    /// Taints that the template lacks.
    taints: Vec<Taint>,
}

/// The grace is at most half the startup time, which leaves the other half in which to see a mismatch.
pub(crate) fn is_within_label_grace(node: &Node, rules: RuleContext) -> bool {
    younger_than(node.created, LABEL_GRACE.min(rules.startup_time() / 2), rules.now)
}

impl TemplateMismatch {
    pub fn of(
        node: &Node,
        template: &NodeTemplate,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<Self> {
        let mut labels = BTreeMap::new();
        for (key, predicted) in template.labels.iter().filter(|(key, _)| pending.label_keys.contains(key)) {
            let actual = node.labels.get(key);
            if actual != Some(predicted) {
                labels.insert(key.clone(), actual.cloned());
            }
        }
        let mut taints = Vec::new();
        for taint in node.taints.iter().filter(|taint| !template.taints.contains(taint)) {
            if is_lasting_taint(taint, rules.options) && pending.some_pod_does_not_tolerate(taint) {
                taints.push(taint.clone());
            }
        }
        if labels.is_empty() && taints.is_empty() {
            return None;
        }
        Some(Self { node: node.name.clone(), since: rules.now, labels, taints })
    }

    /// What holds now: `known`, unless it has expired or a node contradicts it, with anything that all new nodes show.
    pub fn update(
        known: Option<Self>,
        ready: &[&Node],
        template: &NodeTemplate,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<Self> {
        let known = known.filter(|known| {
            elapsed(known.since, rules.now) < rules.options.undelivered_retry && !known.is_contradicted(ready)
        });
        match (known, Self::shared_by_new_nodes(ready, template, pending, rules)) {
            (Some(known), Some(found)) => Some(known.merged_with(found)),
            (known, found) => known.or(found),
        }
    }

    /// A difference on only some of the new nodes is taken to be those nodes' own.
    fn shared_by_new_nodes(
        ready: &[&Node],
        template: &NodeTemplate,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<Self> {
        let is_new = |node: &&Node| rules.is_within_startup_time(node) && !is_within_label_grace(node, rules);
        let mut new_nodes = ready.iter().copied().filter(is_new);
        let mismatch = Self::of(new_nodes.next()?, template, pending, rules)?;
        new_nodes.all(|node| mismatch.shows_on(node)).then_some(mismatch)
    }

    /// Whether its own node, or a later one, does not show it.
    fn is_contradicted(&self, ready: &[&Node]) -> bool {
        ready.iter().any(|node| (node.name == self.node || node.created > Some(self.since)) && !self.shows_on(node))
    }

    fn merged_with(mut self, other: Self) -> Self {
        self.labels.extend(other.labels);
        for taint in other.taints {
            if !self.taints.contains(&taint) {
                self.taints.push(taint);
            }
        }
        self
    }

    fn shows_on(&self, node: &Node) -> bool {
        self.labels.iter().all(|(key, value)| node.labels.get(key) == value.as_ref())
            && self.taints.iter().all(|taint| node.taints.contains(taint))
    }

    /// Makes a template predict what the nodes really have.
    pub fn apply_to(&self, template: &mut NodeTemplate) {
        let unchanged = template.labels.iter().filter(|(key, _)| !self.labels.contains_key(key)).cloned();
        let actual = self.labels.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
        template.labels = unchanged.chain(actual).collect();
        template.taints.extend_from_slice(&self.taints);
    }

    /// Makes a node what its template predicted, as it may yet become.
    pub fn revert_on(&self, node: &mut Node, predicted: &Labels) {
        node.labels = node.labels.with(predicted.iter().filter(|(key, _)| self.labels.contains_key(key)).cloned());
        node.taints.retain(|taint| !self.taints.contains(taint));
    }
}

impl fmt::Display for TemplateMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for (key, value) in &self.labels {
            parts.push(match value {
                Some(value) => format!("the label {key}={value}"),
                None => format!("no label {key}"),
            });
        }
        parts.extend(self.taints.iter().map(|taint| format!("the taint {taint}")));
        write!(f, "node {} came with {}", self.node, parts.join(" and "))
    }
}
