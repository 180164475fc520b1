//! Per-domain pod counts for InterPodAffinity and PodTopologySpread.
//!
//! Pods with one namespace and label set form a cohort, and selectors are tested per cohort. A
//! counter is built when a rule first needs it and follows every placement from then on.

mod counter;
mod domains;
mod rules;

use crate::NodeId;
use bellows_model::{Labels, Namespace, Node, Pod, PodSelector, PodShape, SelectorIndex, Str, Table};
use counter::{Counter, CounterSpec, Subject};
use domains::Domains;
pub(crate) use domains::step;
pub(crate) use rules::TopologyRules;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(crate) type CohortId = usize;
pub(crate) type CounterId = usize;

#[derive(Debug)]
struct Cohort {
    namespace: Str,
    labels: Labels,
    /// Arrivals and departures, from which a new counter catches up.
    changes: Vec<Change>,
    counted_by: Vec<CounterId>,
    repelled_by: Vec<CounterId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Change {
    pub node: NodeId,
    pub arrives: bool,
    pub terminating: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Topology {
    namespaces: Table<Str, Namespace>,
    domains: Domains,
    cohorts: Vec<Cohort>,
    cohort_ids: FxHashMap<(Str, usize), CohortId>,
    cohorts_by_label: FxHashMap<(Str, Str), Vec<CohortId>>,
    counters: Vec<Counter>,
    counter_ids: FxHashMap<CounterSpec, CounterId>,
    counters_by_label: SelectorIndex<CounterId>,
    /// The counters of a shape's anti-affinity terms. Holding the shape keeps its address unique.
    repellers: FxHashMap<usize, (Arc<PodShape>, Vec<CounterId>)>,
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
        self.domains.founded
    }

    pub fn cohort(&mut self, pod: &Pod) -> CohortId {
        let identity = (pod.key.namespace.clone(), pod.labels.identity());
        if let Some(&id) = self.cohort_ids.get(&identity) {
            return id;
        }
        let id = self.cohorts.len();
        self.cohort_ids.insert(identity, id);
        pod.labels.iter().for_each(|label| self.cohorts_by_label.entry(label.clone()).or_default().push(id));
        self.cohorts.push(Cohort {
            namespace: pod.key.namespace.clone(),
            labels: pod.labels.clone(),
            changes: Vec::new(),
            counted_by: Vec::new(),
            repelled_by: Vec::new(),
        });
        let counters: Vec<CounterId> = self.counters_by_label.candidates(&pod.labels).copied().collect();
        counters.into_iter().for_each(|counter| self.link(id, counter));
        id
    }

    /// The counters that count a cohort, and those whose pods keep it away.
    pub fn links(&self, cohort: CohortId) -> (&[CounterId], &[CounterId]) {
        (&self.cohorts[cohort].counted_by, &self.cohorts[cohort].repelled_by)
    }

    pub fn record(&mut self, cohort: CohortId, shape: &Arc<PodShape>, change: Change) {
        if !shape.anti_affinity.is_empty() {
            let identity = self.register_repellers(shape);
            for &counter in &self.repellers[&identity].1 {
                self.counters[counter].record(&self.domains, change);
            }
        }
        let cohort = &mut self.cohorts[cohort];
        for &counter in &cohort.counted_by {
            self.counters[counter].record(&self.domains, change);
        }
        // Trials are undone in reverse order, so they leave nothing behind.
        if cohort.changes.pop_if(|last| *last == Change { arrives: !change.arrives, ..change }).is_none() {
            cohort.changes.push(change);
        }
    }

    fn register_repellers(&mut self, shape: &Arc<PodShape>) -> usize {
        let identity = Arc::as_ptr(shape) as usize;
        if !self.repellers.contains_key(&identity) {
            let terms = shape.anti_affinity.iter();
            let counters =
                terms.map(|it| self.counter(vec![it.pods.clone()], &it.topology_key, Subject::Owners)).collect();
            self.repellers.insert(identity, (shape.clone(), counters));
        }
        identity
    }

    fn counter(&mut self, queries: Vec<PodSelector>, key: &Str, subject: Subject) -> CounterId {
        let spec = CounterSpec { queries, key: self.domains.key(key), subject };
        if let Some(&id) = self.counter_ids.get(&spec) {
            return id;
        }
        let id = self.counters.len();
        self.counter_ids.insert(spec.clone(), id);
        let anchor = spec.queries.first().and_then(|query| query.selector.clone());
        self.counters.push(Counter::new(spec));
        let Some(selector) = anchor else { return id };
        self.counters_by_label.insert(&selector, id);

        let cohorts_with = |pairs: Vec<(Str, Str)>| -> Vec<&Vec<CohortId>> {
            pairs.iter().filter_map(|pair| self.cohorts_by_label.get(pair)).collect()
        };
        let narrowest = selector
            .in_requirements()
            .map(|requirement| cohorts_with(requirement.pairs()))
            .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let cohorts: Vec<CohortId> = match narrowest {
            Some(lists) => lists.into_iter().flatten().copied().collect(),
            None => (0..self.cohorts.len()).collect(),
        };
        cohorts.into_iter().for_each(|cohort| self.link(cohort, id));
        id
    }

    fn link(&mut self, cohort: CohortId, counter_id: CounterId) {
        let (cohort, counter) = (&mut self.cohorts[cohort], &mut self.counters[counter_id]);
        if !counter.spec.queries.iter().all(|query| selects(query, cohort, &self.namespaces)) {
            return;
        }
        if counter.spec.subject == Subject::Owners {
            return cohort.repelled_by.push(counter_id);
        }
        cohort.counted_by.push(counter_id);
        cohort.changes.iter().for_each(|&change| counter.record(&self.domains, change));
    }
}

fn selects(query: &PodSelector, cohort: &Cohort, namespaces: &Table<Str, Namespace>) -> bool {
    let namespace_labels = || {
        let declared = namespaces.get(&cohort.namespace).map(|it| it.labels.clone()).unwrap_or_default();
        declared.with([("kubernetes.io/metadata.name".into(), cohort.namespace.clone())])
    };
    query.selector.as_ref().is_some_and(|selector| selector.matches(&cohort.labels))
        && (query.namespaces.contains(&cohort.namespace)
            || query.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace_labels())))
}
