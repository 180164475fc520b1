//! Picks the unplaced pods whose rules the cutting-stock model can express, and splits spread pods by zone.

use super::objective::Objective;
use crate::context::PlanningContext;
use crate::up::demand::ScaleUpEligibility;
use crate::up::equivalence::PodEquivalenceGroup;
use crate::up::ids::{PodGroupId, TemplateId};
use crate::up::state::PackingState;
use bellows_fit::{FilterFailure, NodeId, PodId, Simulation};
use bellows_model::{Str, keys};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Unplaced pods of one equivalence group. A group with spread constraints has one batch for each zone.
pub(super) struct PodBatch {
    pub pod_group: PodGroupId,
    /// Never empty.
    pub pods: Vec<PodId>,
    pub needs: Needs,
}

/// What pods need of a node besides their requests. Only batches with equal needs can be one item type.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Needs {
    /// The templates that they may go on. Sorted, and never empty.
    pub templates: Vec<TemplateId>,
    /// Two pods of one equivalence group may not share a node.
    pub one_per_node: bool,
    /// The CSI driver of each volume to attach.
    pub drivers: Vec<Str>,
    /// The storage class of each claim that needs a local volume.
    pub local_volumes: Vec<Str>,
}

pub(super) fn pod_batches(state: &mut PackingState, objective: Objective) -> Vec<PodBatch> {
    // A group of unknown size, one that has to be created, or one that grows only whole is left to the greedy strategy.
    let is_available = |template: TemplateId| {
        let group = state.context().group_of_template(template);
        !group.has_unknown_capacity() && !group.is_proposed() && !group.is_zero_or_max() && state.may_plan(template)
    };
    let available: Vec<bool> = state.context().template_ids().map(is_available).collect();

    let mut batches = Vec::new();
    let mut spread_batches = Vec::new();
    for unplaced in state.unplaced_groups().filter(|unplaced| is_expressible(unplaced.pod_group)) {
        let templates = unplaced.pod_group.fitting_templates().filter(|&template| available[template]).collect();
        let mut templates = objective.preferred(state, templates);
        templates.retain(|&template| is_zone_acceptable(state.context(), unplaced.pod_group, template));
        if templates.is_empty() {
            continue;
        }
        let pods: Vec<PodId> = state.unplaced(unplaced.id).iter().copied().collect();
        let batch = PodBatch { pod_group: unplaced.id, needs: needs(state.sim(), pods[0], templates), pods };
        if unplaced.pod_group.has_spread_constraints() {
            spread_batches.push(batch);
        } else {
            batches.push(batch);
        }
    }
    batches.extend(split_by_zone(state.context_mut(), spread_batches));
    batches
}

/// The model knows one pod to a node, and spread over zones. It knows no other rule between pods.
fn is_expressible(pod_group: &PodEquivalenceGroup) -> bool {
    let shape = &pod_group.shape;
    matches!(pod_group.eligibility, ScaleUpEligibility::Eligible | ScaleUpEligibility::NewNodeOnly)
        && !pod_group.shares_device_claim
        && shape.affinity.is_empty()
        && shape.anti_affinity.iter().all(|term| term.topology_key == keys::HOSTNAME)
        && shape.spread.iter().all(|constraint| constraint.topology_key == keys::ZONE)
}

/// The model does not guess: where the cloud picks the zone, the zone must not matter to the pods.
fn is_zone_acceptable(context: &PlanningContext, pod_group: &PodEquivalenceGroup, template: TemplateId) -> bool {
    let group = context.template_nodes[template].group;
    let zone_matters = pod_group.is_zone_sensitive_in(group) || pod_group.has_spread_constraints();
    !(zone_matters && context.groups[group].spans_zones())
}

fn needs(sim: &Simulation, pod: PodId, templates: Vec<TemplateId>) -> Needs {
    let local_classes = sim.waiting_classes(pod).filter(|class| class.is_static());
    Needs {
        templates,
        one_per_node: is_one_per_node(sim, pod),
        drivers: sim.drivers_needed(pod).cloned().collect(),
        local_volumes: local_classes.map(|class| class.name.clone()).collect(),
    }
}

pub(super) fn is_one_per_node(sim: &Simulation, pod: PodId) -> bool {
    !sim.pod(pod).shape.host_ports.is_empty() || sim.has_self_anti_affinity(pod)
}

/// One batch of spread pods, as it is being split.
struct Split {
    remaining: Vec<PodId>,
    zones: Vec<ZoneBatch>,
}

struct ZoneBatch {
    /// A trial node that stands for the whole zone. Its capacity is ignored.
    node: NodeId,
    batch: PodBatch,
}

/// Assigns spread pods to zones as their constraints allow. Pods that no zone can take are left out.
fn split_by_zone(context: &mut PlanningContext, batches: Vec<PodBatch>) -> Vec<PodBatch> {
    let before = context.sim.checkpoint();
    let mut trial_nodes: FxHashMap<TemplateId, NodeId> = FxHashMap::default();
    let mut splits = Vec::new();
    for PodBatch { pod_group, pods, needs } in batches {
        let mut templates_by_zone: BTreeMap<Option<Str>, Vec<TemplateId>> = BTreeMap::new();
        for &template in &needs.templates {
            templates_by_zone.entry(context.template_nodes[template].zone.clone()).or_default().push(template);
        }
        let mut zones = Vec::new();
        for templates in templates_by_zone.into_values() {
            let node = *trial_nodes.entry(templates[0]).or_insert_with(|| context.build_node(templates[0]));
            let batch = PodBatch { pod_group, pods: Vec::new(), needs: Needs { templates, ..needs.clone() } };
            zones.push(ZoneBatch { node, batch });
        }
        splits.push(Split { remaining: pods, zones });
    }

    // One batch may have to wait for another that counts toward the same constraint.
    let mut assigned_any = true;
    while assigned_any {
        assigned_any = false;
        for split in &mut splits {
            while split.assign_next(&mut context.sim) {
                assigned_any = true;
            }
        }
    }
    context.sim.rollback(before);
    let batches = splits.into_iter().flat_map(|split| split.zones).map(|zone| zone.batch);
    batches.filter(|batch| !batch.pods.is_empty()).collect()
}

impl Split {
    /// Gives one pod to the allowed zone that has the fewest. Returns false if no pod is left or no zone is allowed.
    fn assign_next(&mut self, sim: &mut Simulation) -> bool {
        let Some(&pod) = self.remaining.last() else { return false };
        let is_allowed = |zone: &&mut ZoneBatch| {
            let outcome = sim.run_topology_filters(pod, zone.node);
            !matches!(outcome, Err(FilterFailure::Skew(_) | FilterFailure::SpreadKeyMissing(_)))
        };
        let Some(zone) = self.zones.iter_mut().filter(is_allowed).min_by_key(|zone| zone.batch.pods.len()) else {
            return false;
        };
        sim.place(pod, zone.node);
        zone.batch.pods.push(pod);
        self.remaining.pop();
        true
    }
}
