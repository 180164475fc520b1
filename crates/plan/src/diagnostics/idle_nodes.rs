//! What keeps idle nodes: for each set of blockers, the nodes that could go on top of the plan if that set were lifted.
//!
//! Each set is simulated on its own, since an operator lifts one at a time. Two sets may count on the same free capacity.

use crate::Diagnostics;
use crate::context::{ExistingNode, PlanningContext};
use crate::down::{Cause, Drain, OtherRemovals, prepare_replacements};
use bellows_fit::{NodeId, PodId};
use bellows_model::{BlockerCost, HourlyPrice, NamedBlocker, Pod, Resources};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// Every round pays for this search, so it stops after this many runs of the filters. A third go to looking at single nodes.
const MAX_WORK: u64 = 6_000_000;
/// Pods that fit nowhere else, and request at most this share of their node, hold it without needing it.
const SMALL_SHARE: f64 = 0.1;

type BlockerSet = BTreeSet<NamedBlocker>;

pub(super) struct IdleNodes {
    /// The most expensive first.
    pub costs: Vec<BlockerCost>,
    /// How many idle nodes [`MAX_WORK`] leaves out.
    pub unexamined: usize,
}

/// It leaves the simulation's placements as they were.
pub(super) fn idle_nodes(diagnostics: &mut Diagnostics) -> IdleNodes {
    let nodes = kept_idle_nodes(diagnostics);
    let work_before = diagnostics.context.sim.work();
    let mut search = Search {
        diagnostics,
        queue: BTreeMap::new(),
        freed: Vec::new(),
        successors: FxHashMap::default(),
        work_limit: work_before + MAX_WORK / 3,
        unexamined: 0,
    };
    // With nothing lifted, this finds each node's own blockers and frees none.
    search.lift(BlockerSet::new(), nodes);
    search.work_limit = work_before + MAX_WORK;
    while let Some(((_, set), nodes)) = search.queue.pop_first() {
        search.lift(set, nodes);
    }
    let context = &search.diagnostics.context;
    let mut costs: Vec<BlockerCost> =
        search.freed.into_iter().map(|(set, nodes)| describe(context, set, nodes)).collect();
    costs.sort_by(|a, b| b.price_per_hour.total_cmp(&a.price_per_hour));
    IdleNodes { costs, unexamined: search.unexamined }
}

/// The kept nodes that are under their utilization threshold, the most expensive first.
fn kept_idle_nodes(Diagnostics { context, blockers, kept, .. }: &Diagnostics) -> Vec<NodeId> {
    let is_idle = |existing: &&ExistingNode| {
        let is_busy = blockers.utilization(context, existing).is_some_and(|used| used.is_above_threshold());
        !is_busy && !existing.draining
    };
    let in_scope = kept.iter().filter(|kept| !rules_out(&kept.cause));
    let mut idle: Vec<&ExistingNode> =
        in_scope.map(|kept| &context.existing_nodes[kept.node.index()]).filter(is_idle).collect();
    idle.sort_by(|a, b| context.price_of(b).per_hour.total_cmp(&context.price_of(a).per_hour));
    idle.into_iter().map(|existing| existing.id).collect()
}

/// Whether the node is in use or about to be, is not Bellows' to remove, or goes anyway.
fn rules_out(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::NotInGroup
            | Cause::InstanceDeleting
            | Cause::Starting(_)
            | Cause::Binding(_)
            | Cause::Utilization(_)
            | Cause::Postponed
            | Cause::Replaced { .. }
    )
}

fn describe(context: &PlanningContext, set: BlockerSet, mut nodes: Vec<NodeId>) -> BlockerCost {
    nodes.sort();
    let existing = || nodes.iter().map(|node| &context.existing_nodes[node.index()]);
    let price: HourlyPrice = existing().map(|existing| context.price_of(existing)).sum();
    BlockerCost::new(set.into_iter().collect(), existing().map(|existing| existing.node.name.clone()).collect(), price)
}

struct Search<'a> {
    diagnostics: &'a mut Diagnostics,
    /// The nodes to try under each set. The key starts with the set's size, so that a set comes after its subsets.
    queue: BTreeMap<(usize, BlockerSet), Vec<NodeId>>,
    freed: Vec<(BlockerSet, Vec<NodeId>)>,
    /// By node: the pods that replace its own.
    successors: FxHashMap<NodeId, Vec<PodId>>,
    /// No further node is tried once the simulation's count of work has passed this.
    work_limit: u64,
    unexamined: usize,
}

/// What the drains under one set have used up.
struct Drained {
    removals: OtherRemovals,
    /// The requests of the pods that a rule keeps off the nodes which stay. They need room there all the same.
    reserved: Resources,
}

impl Search<'_> {
    fn enqueue(&mut self, set: BlockerSet, node: NodeId) {
        self.queue.entry((set.len(), set)).or_default().push(node);
    }

    fn is_out_of_work(&self) -> bool {
        self.diagnostics.context.sim.work() > self.work_limit
    }

    /// Finds which of `nodes` can go together without `set`. One that turns out to have further blockers is queued again.
    fn lift(&mut self, set: BlockerSet, nodes: Vec<NodeId>) {
        let start = self.diagnostics.drains.savepoint(&self.diagnostics.context.sim);
        let mut drained = Drained { removals: self.diagnostics.removals.clone(), reserved: Resources::default() };
        // Lifting this set frees the nodes of its subsets too, and their pods need room as well.
        let subsets = self.freed.iter().filter(|(other, _)| other.is_subset(&set));
        let freed_anyway: Vec<NodeId> = subsets.flat_map(|(_, nodes)| nodes.iter().copied()).collect();
        for node in freed_anyway {
            if self.is_out_of_work() {
                break;
            }
            self.remove(node, &set, &mut drained);
        }
        let mut freed = Vec::new();
        for node in nodes {
            if self.is_out_of_work() {
                self.unexamined += 1;
                continue;
            }
            match self.remove(node, &set, &mut drained) {
                Outcome::Freed => freed.push(node),
                Outcome::BlockedBy(more) => self.enqueue(&set | &more, node),
                Outcome::NotListed => {}
            }
        }
        self.diagnostics.drains.rollback_drains(&mut self.diagnostics.context.sim, start);
        if !freed.is_empty() {
            self.freed.push((set, freed));
        }
    }

    /// Changes nothing unless the node is freed.
    fn remove(&mut self, node: NodeId, lifted: &BlockerSet, drained: &mut Drained) -> Outcome {
        let Some(mut set) = self.blockers_of(node, &drained.removals) else { return Outcome::NotListed };
        let before = self.diagnostics.drains.savepoint(&self.diagnostics.context.sim);
        let mut reserved = drained.reserved.clone();
        let outcome = match self.drain(node, &mut reserved) {
            None => Outcome::NotListed,
            Some(stuck) => {
                self.add_stuck_pods(&mut set, node, &stuck);
                if set.is_empty() {
                    Outcome::NotListed
                } else if set.is_subset(lifted) {
                    Outcome::Freed
                } else {
                    Outcome::BlockedBy(set)
                }
            }
        };
        let Diagnostics { context, blockers, drains, .. } = &mut *self.diagnostics;
        if matches!(outcome, Outcome::Freed) {
            let existing = &context.existing_nodes[node.index()];
            drained.removals.add(context, existing, blockers.evictions(context, existing));
            drained.reserved = reserved;
        } else {
            drains.rollback(&mut context.sim, before);
        }
        outcome
    }

    /// What keeps the node wherever its pods might go. `None` if no lifting would free it.
    fn blockers_of(&self, node: NodeId, removals: &OtherRemovals) -> Option<BlockerSet> {
        let Diagnostics { context, blockers, kept, .. } = &*self.diagnostics;
        let existing = &context.existing_nodes[node.index()];
        let mut causes: Vec<Cause> = blockers.of(context, existing, removals).collect();
        // Only the plan knows what consolidation made of the node.
        if let Ok(position) = kept.binary_search_by_key(&node, |kept| kept.node)
            && matches!(kept[position].cause, Cause::SavingTooSmall { .. })
        {
            causes.push(kept[position].cause.clone());
        }
        if causes.iter().any(rules_out) {
            return None;
        }
        // A recent change passes by itself.
        let lasting = causes.iter().filter(|cause| !matches!(cause, Cause::RecentChange(_)));
        Some(lasting.map(|cause| name(cause, existing)).collect())
    }

    /// Drains the node, and returns those of its pods that fit nowhere else. `None` if the cluster needs its capacity.
    fn drain(&mut self, node: NodeId, reserved: &mut Resources) -> Option<Vec<PodId>> {
        let Diagnostics { context, blockers, drains, .. } = &mut *self.diagnostics;
        let evicted = &blockers.evictions(context, &context.existing_nodes[node.index()]).pods;
        let replacements = self.successors.entry(node).or_insert_with(|| prepare_replacements(context, node, evicted));
        let sim = &mut context.sim;
        let displaced: Vec<PodId> = sim.placed_on(node).collect();
        let drain = Drain { node, evicted, replacements, displaced: &displaced };
        let stuck = match drains.try_drain(sim, &drain) {
            Ok(()) => Vec::new(),
            Err(_) => drains.force_drain(sim, &drain),
        };
        if stuck.iter().any(|pod| displaced.contains(pod)) {
            return None;
        }
        let mut requests = Resources::default();
        for &pod in &stuck {
            requests.add(&sim.pod(pod).shape.requests);
        }
        if !is_small(&requests, &sim.node(node).allocatable) {
            let has_room = |pod: &PodId| drains.targets().any(|to| sim.free(to).covers(&sim.pod(*pod).shape.requests));
            if !stuck.iter().all(has_room) {
                return None;
            }
            reserved.add(&requests);
        }
        if *reserved != Resources::default() {
            let mut free = Resources::default();
            drains.targets().for_each(|target| free.add(sim.free(target)));
            if !free.covers(reserved) {
                return None;
            }
        }
        Some(stuck)
    }

    fn add_stuck_pods(&self, set: &mut BlockerSet, node: NodeId, stuck: &[PodId]) {
        let Diagnostics { context, blockers, .. } = &*self.diagnostics;
        let existing = &context.existing_nodes[node.index()];
        // A pod that is stuck with its local volume is no blocker besides that volume.
        let has_local_volume = |pod: &Pod| {
            blockers.eligibility(context, existing).any(|cause| match cause {
                Cause::LocalVolume { claim, .. } => pod.claim_keys().any(|(key, _)| key == claim),
                _ => false,
            })
        };
        for pod in stuck.iter().map(|&pod| context.sim.pod(pod)).filter(|pod| !has_local_volume(pod)) {
            set.insert(name(&Cause::NoPlaceToMove { pod: pod.clone(), detail: String::new() }, existing));
        }
    }
}

enum Outcome {
    Freed,
    /// Everything that keeps it, some of which has not been lifted.
    BlockedBy(BlockerSet),
    /// It is needed, or nothing that lasts keeps it.
    NotListed,
}

fn name(cause: &Cause, existing: &ExistingNode) -> NamedBlocker {
    NamedBlocker { code: cause.code(), blocker: cause.subject(&existing.node.name) }
}

fn is_small(requests: &Resources, allocatable: &Resources) -> bool {
    requests.iter().all(|(resource, amount)| amount as f64 <= allocatable.get(resource) as f64 * SMALL_SHARE)
}
