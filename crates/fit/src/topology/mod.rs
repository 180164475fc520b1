//! Per-domain pod counts for InterPodAffinity and PodTopologySpread.
//!
//! Pods with one namespace and label set form a label group, and a selector is tested once for each group.
//! A counter is built when a rule first needs it and follows every placement from then on.

mod counter;
mod domains;
mod rules;
mod scoring;

use crate::NodeId;
use crate::counts::Direction;
use crate::ids::LabelGroupId;
use bellows_model::{LabelSelector, Labels, Namespace, Node, Pod, PodSelector, PodShape, SelectorIndex, Str, Table};
use counter::{CountedPods, Counter, CounterSpec, Purpose};
pub(crate) use domains::Domain;
use domains::Domains;
pub(crate) use rules::TopologyRules;
use rustc_hash::FxHashMap;
use scoring::ScoreLinks;
pub(crate) use scoring::WeightedCounter;
use std::sync::Arc;

/// An index into the counters. It is a plain number because `Simulation::affinity_dependencies` exports it as one.
pub(crate) type CounterId = usize;

#[derive(Debug)]
struct LabelGroup {
    namespace: Str,
    labels: Labels,
    is_simulated: bool,
    /// Every addition and removal of its pods, from which a new counter catches up.
    changes: Vec<PodChange>,
    /// The filters' counters that count its pods.
    counted_by: Vec<CounterId>,
    /// The counters of pods whose anti-affinity selects its pods.
    excluded_by: Vec<CounterId>,
    /// `None` until a score concerns its pods.
    score_links: Option<Box<ScoreLinks>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct LabelGroupKey {
    namespace: Str,
    /// The group holds the labels, so no other set can come to have this address.
    labels_address: usize,
    is_simulated: bool,
}

/// The counters that count the pods of one shape as the owners of its terms.
#[derive(Debug)]
struct ShapeCounters {
    /// Held so that no other shape can come to have its address.
    _shape: Arc<PodShape>,
    counters: Vec<CounterId>,
}

/// A pod's addition to a node, or its removal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PodChange {
    pub node: NodeId,
    pub direction: Direction,
    pub terminating: bool,
}

/// Invariant: each counter is linked to exactly the label groups that it selects, whichever was made first, and
/// reflects every change recorded for the pods that it counts.
#[derive(Debug, Default)]
pub(crate) struct Topology {
    namespaces: Table<Str, Namespace>,
    domains: Domains,
    label_groups: Vec<LabelGroup>,
    label_group_ids: FxHashMap<LabelGroupKey, LabelGroupId>,
    label_groups_by_label: FxHashMap<(Str, Str), Vec<LabelGroupId>>,
    counters: Vec<Counter>,
    counter_ids: FxHashMap<CounterSpec, CounterId>,
    counters_by_label: SelectorIndex<CounterId>,
    /// By the address of the shape.
    anti_affinity_counters: FxHashMap<usize, ShapeCounters>,
    /// By the address of the shape.
    weighted_term_counters: FxHashMap<usize, ShapeCounters>,
    /// Whether `record` also counts pods as the owners of their weighted terms, which only scores read.
    pub counts_weighted_terms: bool,
}

impl Topology {
    pub fn new(namespaces: Table<Str, Namespace>) -> Self {
        Self { namespaces, ..Self::default() }
    }

    /// Adds, replaces or removes a node. No pod may be counted on it meanwhile.
    pub fn set_node(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        self.domains.set_node(id, node);
    }

    pub fn domain_generation(&self) -> u64 {
        self.domains.generation
    }

    pub fn label_group(&mut self, pod: &Pod) -> LabelGroupId {
        let is_simulated = pod.is_simulated();
        let key =
            LabelGroupKey { namespace: pod.key.namespace.clone(), labels_address: pod.labels.identity(), is_simulated };
        if let Some(&id) = self.label_group_ids.get(&key) {
            return id;
        }
        let id = LabelGroupId::at(self.label_groups.len());
        self.label_group_ids.insert(key, id);
        for label in pod.labels.iter() {
            self.label_groups_by_label.entry(label.clone()).or_default().push(id);
        }
        self.label_groups.push(LabelGroup {
            namespace: pod.key.namespace.clone(),
            labels: pod.labels.clone(),
            is_simulated,
            changes: Vec::new(),
            counted_by: Vec::new(),
            excluded_by: Vec::new(),
            score_links: None,
        });
        let counters: Vec<CounterId> = self.counters_by_label.candidates(&pod.labels).copied().collect();
        for counter in counters {
            self.link(id, counter);
        }
        id
    }

    pub fn counted_by(&self, group: LabelGroupId) -> &[CounterId] {
        &self.label_groups[group.index()].counted_by
    }

    pub fn excluded_by(&self, group: LabelGroupId) -> &[CounterId] {
        &self.label_groups[group.index()].excluded_by
    }

    pub fn record(&mut self, group: LabelGroupId, shape: &Arc<PodShape>, change: PodChange) {
        if !shape.anti_affinity.is_empty() {
            let address = self.register_anti_affinity(shape);
            for &counter in &self.anti_affinity_counters[&address].counters {
                self.counters[counter].record(&self.domains, change);
            }
        }
        if self.counts_weighted_terms {
            self.record_weighted_terms(shape, change);
        }
        let group = &mut self.label_groups[group.index()];
        for &counter in group.counted_by.iter().chain(group.score_links.iter().flat_map(|links| &links.counted_by)) {
            self.counters[counter].record(&self.domains, change);
        }
        // A rollback undoes changes last first, so cancelling a change against its opposite keeps the list short.
        let opposite = PodChange { direction: change.direction.reversed(), ..change };
        if group.changes.last() == Some(&opposite) {
            group.changes.pop();
        } else {
            group.changes.push(change);
        }
    }

    /// Makes sure that the shape's anti-affinity terms have counters. Returns its key in `anti_affinity_counters`.
    fn register_anti_affinity(&mut self, shape: &Arc<PodShape>) -> usize {
        let address = Arc::as_ptr(shape) as usize;
        if !self.anti_affinity_counters.contains_key(&address) {
            let mut counters = Vec::new();
            for term in &shape.anti_affinity {
                counters.push(self.counter(
                    vec![term.pods.clone()],
                    &term.topology_key,
                    CountedPods::AntiAffinityOwners,
                    Purpose::Filter,
                ));
            }
            self.anti_affinity_counters.insert(address, ShapeCounters { _shape: shape.clone(), counters });
        }
        address
    }

    /// Finds or builds a counter.
    fn counter(&mut self, selectors: Vec<PodSelector>, key: &Str, counted: CountedPods, purpose: Purpose) -> CounterId {
        let spec = CounterSpec { selectors, key: self.domains.key(key), counted, purpose };
        if let Some(&id) = self.counter_ids.get(&spec) {
            return id;
        }
        let id = self.counters.len();
        self.counter_ids.insert(spec.clone(), id);
        // A pod must match every selector, so the first is enough to narrow the search.
        let first_selector = spec.selectors.first().and_then(|pods| pods.selector.clone());
        self.counters.push(Counter::new(spec));
        // A missing label selector selects nothing.
        if let Some(selector) = first_selector {
            self.counters_by_label.insert(&selector, id);
            for group in self.groups_that_may_match(&selector) {
                self.link(group, id);
            }
        }
        id
    }

    /// The groups that meet the selector's rarest `In` requirement, or all groups if it has none.
    fn groups_that_may_match(&self, selector: &LabelSelector) -> Vec<LabelGroupId> {
        let groups_with = |labels: Vec<(Str, Str)>| -> Vec<&Vec<LabelGroupId>> {
            labels.iter().filter_map(|label| self.label_groups_by_label.get(label)).collect()
        };
        let narrowest = selector
            .in_requirements()
            .map(|requirement| groups_with(requirement.pairs()))
            .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        match narrowest {
            Some(lists) => lists.into_iter().flatten().copied().collect(),
            None => (0..self.label_groups.len()).map(LabelGroupId::at).collect(),
        }
    }

    /// Links a counter to a group if it selects the group's pods.
    fn link(&mut self, group: LabelGroupId, counter_id: CounterId) {
        let group = &mut self.label_groups[group.index()];
        let counter = &mut self.counters[counter_id];
        if group.is_simulated && counter.spec.purpose != Purpose::Filter {
            return;
        }
        if !counter.spec.selectors.iter().all(|pods| selects(pods, group, &self.namespaces)) {
            return;
        }
        match (counter.spec.counted, counter.spec.purpose) {
            // These count other pods than the group's, so they have nothing to catch up on.
            (CountedPods::AntiAffinityOwners, _) => return group.excluded_by.push(counter_id),
            (CountedPods::WeightedTermOwners(weight), _) => {
                let links = group.score_links.get_or_insert_default();
                return links.selected_by.push(WeightedCounter { counter: counter_id, weight });
            }
            (_, Purpose::Filter | Purpose::FilterOfRealPod) => group.counted_by.push(counter_id),
            (_, Purpose::Score) => group.score_links.get_or_insert_default().counted_by.push(counter_id),
        }
        for &change in &group.changes {
            counter.record(&self.domains, change);
        }
    }
}

fn selects(pod_selector: &PodSelector, label_group: &LabelGroup, namespaces: &Table<Str, Namespace>) -> bool {
    // The API server gives every namespace its name as a label, so that holds even if the snapshot lacks the object.
    let namespace_labels = || {
        let declared =
            namespaces.get(&label_group.namespace).map(|namespace| namespace.labels.clone()).unwrap_or_default();
        declared.with([("kubernetes.io/metadata.name".into(), label_group.namespace.clone())])
    };
    pod_selector.selector.as_ref().is_some_and(|selector| selector.matches(&label_group.labels))
        && (pod_selector.namespaces.contains(&label_group.namespace)
            || pod_selector.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace_labels())))
}
