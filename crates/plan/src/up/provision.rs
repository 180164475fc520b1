//! Scale-up as a function: any demand goes in, and the nodes to add for it come out.

use super::demand::Demand;
use super::packer::Packer;
use super::packing::{Packing, PodPlacement};
use super::reasons::Unplaced;
use super::set_by_set::pack_set_by_set;
use super::sim_node::find_node;
use crate::context::PlanningContext;
use bellows_fit::PodId;
use bellows_model::{AtomicSetId, NewNode, Origin, ScaleUp, Str, Warning};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// A packing, with what became of the rest of the demand. Each pod of the demand is in exactly one of
/// `on_free_capacity`, the packing's placements and `unplaced`.
#[derive(Debug, Default)]
pub(crate) struct Provisioning {
    /// The pods that need no new node, in an order that the scheduler could follow.
    pub on_free_capacity: Vec<PodId>,
    pub packing: Packing,
    pub unplaced: Unplaced,
    pub warnings: Vec<Warning>,
    /// For each pod of a set that has an id.
    pub(super) set_ids: FxHashMap<PodId, AtomicSetId>,
}

/// Places the pods on free capacity, and plans nodes for the rest.
///
/// The context is left with those nodes and placements, so a further call builds on them and counts them against
/// every limit.
pub(crate) fn provision(context: &mut PlanningContext, demand: &Demand) -> Provisioning {
    let mut warnings = Vec::new();
    let packer = Packer::new(context, demand, &mut warnings);
    let mut provisioning =
        pack_together(context, &packer, demand).unwrap_or_else(|| pack_set_by_set(context, &packer, demand));
    provisioning.warnings.splice(..0, warnings);
    provisioning
}

/// Pods cost least if they are all packed at once. `None`, with nothing changed, if that cannot place every
/// all-or-nothing set, or if a topology domain has to be chosen for one.
fn pack_together(context: &mut PlanningContext, packer: &Packer, demand: &Demand) -> Option<Provisioning> {
    if demand.pod_sets.iter().any(|set| set.topology_key.is_some()) {
        return None;
    }
    let start = context.checkpoint();
    let provisioning = packer.pack_last(context, &demand.parts());
    let mut required = demand.pod_sets.iter().filter(|set| set.all_or_nothing).flat_map(|set| &set.pods);
    if required.all(|pod| context.sim.node_of(pod.id).is_some()) {
        return Some(provisioning);
    }
    context.rollback(start);
    None
}

impl Provisioning {
    /// Adds the result of a packing that was made on top of this one.
    pub fn append(&mut self, later: Self, context: &PlanningContext) {
        let layout = &mut self.packing.layout;
        for pod in later.on_free_capacity {
            let Some(node) = context.sim.node_of(pod) else { continue };
            // Affinity or spread may have let it in only because of the pods on this packing's new nodes.
            let may_depend_on_new_nodes = !layout.nodes.is_empty() && context.sim.pod(pod).shape.has_topology_rules();
            if may_depend_on_new_nodes || find_node(&layout.nodes, node).is_some() {
                layout.placements.push(PodPlacement { pod, node });
            } else {
                self.on_free_capacity.push(pod);
            }
        }
        layout.nodes.extend(later.packing.layout.nodes);
        layout.placements.extend(later.packing.layout.placements);
        self.unplaced.extend(later.unplaced);
        self.set_ids.extend(later.set_ids);
        for warning in later.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// The planned nodes by group, in the plan's form. Each group's are in the order in which they were planned.
    pub fn scale_ups(&self, context: &PlanningContext) -> Vec<ScaleUp> {
        let mut by_group: BTreeMap<&Str, ScaleUp> = BTreeMap::new();
        for node in &self.packing.layout.nodes {
            let group = context.group_of_template(node.template);
            let scale_up = by_group.entry(&group.spec.name).or_insert_with(|| ScaleUp {
                node_group: group.spec.name.clone(),
                delta: 0,
                nodes: Vec::new(),
                create: match &group.spec.origin {
                    Origin::Proposed(spec) => Some(spec.clone()),
                    _ => None,
                },
            });
            let mut pods: Vec<_> = context.sim.placed_on(node.id).map(|pod| context.sim.pod(pod).key.clone()).collect();
            pods.sort();
            let zone = context.requested_zone(node.template).cloned();
            let mut sets: BTreeSet<AtomicSetId> =
                context.sim.placed_on(node.id).filter_map(|pod| self.set_ids.get(&pod)).cloned().collect();
            if group.is_zero_or_max() {
                sets.insert(AtomicSetId::of_node_group(&group.spec.name));
            }
            scale_up.delta += 1;
            scale_up.nodes.push(NewNode { zone, pods, atomic_sets: sets.into_iter().collect() });
        }
        by_group.into_values().collect()
    }

    /// The pods that can be placed only once the planned nodes exist, in an order that the scheduler could follow.
    pub fn after_scale_up(&self) -> Vec<PodId> {
        self.packing.layout.placements.iter().map(|placement| placement.pod).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::up::demand::{DemandPod, PodSet, ScaleUpEligibility};
    use crate::{NodeGroupsState, PlanningInput};
    use bellows_fit::PodOrigin;
    use bellows_model::{NodeGroup, NodeTemplate, ObjectKey, PodShape, UnschedulableReason};
    use std::sync::Arc;

    /// An empty cluster with one group, whose nodes hold two pods each.
    fn context(max_size: u32) -> PlanningContext {
        let allocatable = [("cpu", 2000), ("pods", 110)].into_iter().collect();
        let template = NodeTemplate { allocatable: Some(allocatable), ..NodeTemplate::default() };
        let groups = vec![NodeGroup { name: "workers".into(), max_size, template, ..NodeGroup::default() }];
        let input = PlanningInput { fleet: NodeGroupsState { groups, ..Default::default() }, ..Default::default() };
        PlanningContext::new(&input, Arc::default())
    }

    fn pod_set(context: &mut PlanningContext, name: &str, count: usize, all_or_nothing: bool) -> PodSet {
        let requests = [("cpu", 1000), ("pods", 1)].into_iter().collect();
        let shape = Arc::new(PodShape { requests, ..PodShape::default() });
        let mut pods = Vec::new();
        for index in 0..count {
            let key = ObjectKey::new("default", format!("{name}-{index}"));
            let pod = Arc::new(bellows_model::Pod { key, shape: shape.clone(), ..Default::default() });
            let id = context.sim.prepare(&pod, PodOrigin::Pending);
            pods.push(DemandPod { id, eligibility: ScaleUpEligibility::Eligible });
        }
        PodSet { pods, all_or_nothing, ..PodSet::default() }
    }

    fn placed_by_set(context: &PlanningContext, demand: &Demand) -> Vec<usize> {
        let placed = |set: &PodSet| set.pods.iter().filter(|pod| context.sim.node_of(pod.id).is_some()).count();
        demand.pod_sets.iter().map(placed).collect()
    }

    #[test]
    fn an_all_or_nothing_set_that_does_not_fit_leaves_nothing_planned() {
        let mut context = context(2);
        let mut demand = Demand { pod_sets: vec![pod_set(&mut context, "gang", 5, true)], ..Demand::default() };
        let provisioning = provision(&mut context, &demand);
        assert_eq!(provisioning.scale_ups(&context), []);
        assert_eq!(context.sim.node_count(), 0);
        assert_eq!(placed_by_set(&context, &demand), [0]);
        let codes: Vec<_> = provisioning.unplaced.pods.iter().map(|pod| pod.reasons[0].code).collect();
        assert_eq!(codes, [UnschedulableReason::GroupAtMax; 5]);

        demand.pod_sets[0].all_or_nothing = false;
        assert_eq!(provision(&mut context, &demand).packing.layout.nodes.len(), 2);
        assert_eq!(placed_by_set(&context, &demand), [4]);
    }

    #[test]
    fn a_rejected_set_takes_no_capacity_from_the_others() {
        let mut context = context(3);
        let pod_sets = vec![
            pod_set(&mut context, "too-large", 7, true),
            pod_set(&mut context, "first", 3, true),
            pod_set(&mut context, "second", 3, true),
            pod_set(&mut context, "small", 1, true),
            pod_set(&mut context, "loose", 2, false),
        ];
        let demand = Demand { pod_sets, ..Demand::default() };
        let provisioning = provision(&mut context, &demand);
        let placed = placed_by_set(&context, &demand);
        assert_eq!(placed, [0, 3, 0, 1, 2]);
        assert_eq!(provisioning.unplaced.pods.len(), 10);
        assert!(provisioning.unplaced.pods.iter().all(|pod| !pod.reasons.is_empty()));
    }

    #[test]
    fn a_second_call_uses_and_counts_the_nodes_of_the_first() {
        let mut context = context(2);
        let first = Demand { pod_sets: vec![pod_set(&mut context, "first", 1, false)], ..Demand::default() };
        provision(&mut context, &first);
        let second = Demand { pod_sets: vec![pod_set(&mut context, "second", 4, false)], ..Demand::default() };
        let provisioning = provision(&mut context, &second);
        assert_eq!(provisioning.on_free_capacity.len(), 1);
        assert_eq!(provisioning.packing.layout.nodes.len(), 1);
        assert_eq!(provisioning.unplaced.pods.len(), 1);
    }
}
