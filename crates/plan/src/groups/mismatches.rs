//! Labels and taints in which a group's new nodes differ from what was predicted, where pending pods mind.

use super::RuleContext;
use super::readiness::is_lasting_taint;
use bellows_model::{Labels, Node, NodeTemplate, Snapshot, Str, Taint, Timestamp, Toleration, elapsed, younger_than};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Agents add labels and lift taints for a little while after a node turns Ready.
const SETTLING: Duration = Duration::from_mins(2);

/// What pending pods look at on a node.
#[derive(Debug, Default)]
pub(crate) struct PendingPodConstraints {
    label_keys: FxHashSet<Str>,
    tolerations: FxHashSet<Vec<Toleration>>,
}

impl PendingPodConstraints {
    pub fn new(snapshot: &Snapshot) -> Self {
        let (mut wants, mut seen) = (Self::default(), FxHashSet::default());
        for pod in
            snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding() && seen.insert(Arc::as_ptr(&pod.shape)))
        {
            let rules = &pod.shape.node_rules;
            let terms = rules.affinity.iter().flat_map(|affinity| &affinity.0).flat_map(|term| &term.labels.0);
            wants.label_keys.extend(terms.chain(&rules.selector.0).map(|requirement| requirement.key.clone()));
            wants.tolerations.insert(rules.tolerations.clone());
        }
        wants
    }
}

/// It is stored in the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TemplateMismatch {
    node: Str,
    since: Timestamp,
    /// `None` for a label that is missing.
    labels: BTreeMap<Str, Option<Str>>,
    taints: Vec<Taint>,
}

pub(super) fn is_settling(node: &Node, rules: RuleContext) -> bool {
    younger_than(node.created, SETTLING.min(rules.startup_time() / 2), rules.now)
}

impl TemplateMismatch {
    /// A snapshot has no history of predictions, so there nothing is a surprise.
    pub fn of(
        node: &Node,
        predicted: &NodeTemplate,
        wants: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<Self> {
        let wrong = predicted
            .labels
            .iter()
            .filter(|(key, value)| wants.label_keys.contains(key) && node.labels.get(key) != Some(value));
        let is_unforeseen = |taint: &&Taint| {
            !predicted.taints.contains(taint)
                && is_lasting_taint(taint, rules.options)
                && wants.tolerations.iter().any(|it| taint.is_not_tolerated_by(it))
        };
        let labels: BTreeMap<_, _> = wrong.map(|(key, _)| (key.clone(), node.labels.get(key).cloned())).collect();
        let taints: Vec<Taint> = node.taints.iter().filter(is_unforeseen).cloned().collect();
        (!labels.is_empty() || !taints.is_empty()).then(|| Self {
            node: node.name.clone(),
            since: rules.now,
            labels,
            taints,
        })
    }

    /// What holds now: `known` unless a node has since belied it, with anything that all new nodes show.
    pub fn judge(
        known: Option<Self>,
        ready: &[&Arc<Node>],
        predicted: &NodeTemplate,
        wants: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<Self> {
        let is_belied = |it: &Self| {
            ready.iter().any(|node| (node.name == it.node || node.created > Some(it.since)) && !it.shows_on(node))
        };
        let known = known.filter(|it| elapsed(it.since, rules.now) < rules.options.undelivered_retry && !is_belied(it));
        let new: Vec<_> =
            ready.iter().filter(|node| rules.is_within_startup_time(node) && !is_settling(node, rules)).collect();
        let found = new
            .first()
            .and_then(|node| Self::of(node, predicted, wants, rules))
            .filter(|it| new.iter().all(|node| it.shows_on(node)));
        match (known, found) {
            (Some(mut known), Some(mut found)) => {
                known.labels.append(&mut found.labels);
                found.taints.retain(|taint| !known.taints.contains(taint));
                known.taints.append(&mut found.taints);
                Some(known)
            }
            (known, found) => known.or(found),
        }
    }

    fn shows_on(&self, node: &Node) -> bool {
        self.labels.iter().all(|(key, value)| node.labels.get(key) == value.as_ref())
            && self.taints.iter().all(|it| node.taints.contains(it))
    }

    pub fn correct(&self, template: &mut NodeTemplate) {
        let kept = template.labels.iter().filter(|(key, _)| !self.labels.contains_key(key)).cloned();
        template.labels =
            kept.chain(self.labels.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)))).collect();
        template.taints.extend_from_slice(&self.taints);
    }

    /// Makes a node what was predicted, as it may yet become.
    pub fn undo(&self, node: &mut Node, predicted: &Labels) {
        node.labels = node.labels.with(predicted.iter().filter(|(key, _)| self.labels.contains_key(key)).cloned());
        node.taints.retain(|taint| !self.taints.contains(taint));
    }
}

impl std::fmt::Display for TemplateMismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let label = |(key, value): (&Str, &Option<Str>)| {
            value.as_ref().map_or(format!("no label {key}"), |value| format!("the label {key}={value}"))
        };
        let parts: Vec<String> =
            self.labels.iter().map(label).chain(self.taints.iter().map(|taint| format!("the taint {taint}"))).collect();
        write!(f, "node {} came with {}", self.node, parts.join(" and "))
    }
}
