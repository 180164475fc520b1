//! Groups pods that fit the same nodes, and finds the templates that each group fits.
//!
//! The filters then run once for a whole group, not once for each pod.

use super::demand::{PodSet, PodSource, ScaleUpEligibility};
use super::fractions::dominant_share;
use super::ids::TemplateId;
use super::sim_node::ZoneCertainty;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_fit::PodId;
use bellows_model::{AtomicSetId, ObjectKey, PodShape, Resources, keys};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A pod's cost where no price is known. It is above zero because prices are divided by it.
const MIN_POD_COST: f64 = 1e-9;

/// Pods that the filters cannot tell apart, and that a scale-up treats alike.
#[derive(Debug)]
pub(super) struct PodEquivalenceGroup {
    /// Never empty.
    pub pods: Vec<PodId>,
    pub shape: Arc<PodShape>,
    /// The shape's requests, with the devices that its claims take.
    pub size: Resources,
    /// The pods name a resource claim that other pods name too.
    pub shares_device_claim: bool,
    pub source: PodSource,
    pub eligibility: ScaleUpEligibility,
    /// See [`PodSet::id`].
    pub set_id: Option<AtomicSetId>,
    /// Its set has to stay within one topology domain, which has been chosen.
    pub is_confined: bool,
    /// By template: whether a node of it may be planned for these pods. One of them fits such a node while it is empty,
    /// leaving affinity and spread aside.
    pub fits_template: Vec<bool>,
    /// The node groups in which the cloud picks the zone, and the pods fit only some of the zones.
    pub zone_sensitive_groups: Vec<GroupId>,
    /// Whether a node group that may scale up is certain to give a node that fits.
    pub has_zone_certain_option: bool,
    /// The lowest hourly price of one pod's share of a node.
    pub min_cost: f64,
    /// Whether its new nodes should rotate over the zones where the expanders have no preference.
    pub prefers_zone_spread: bool,
}

/// By claim: how many pods use it.
pub(super) type ClaimUsers = FxHashMap<ObjectKey, u32>;

pub(super) fn equivalence_groups(
    context: &mut PlanningContext,
    pod_sets: &[PodSet],
    claim_users: &ClaimUsers,
) -> Vec<PodEquivalenceGroup> {
    let mut pod_groups = group_pods(context, pod_sets, claim_users);
    if pod_groups.is_empty() {
        return pod_groups;
    }
    for template in context.template_ids() {
        let before = context.sim.checkpoint();
        let node = context.build_node(template);
        let is_size_unknown = context.group_of_template(template).has_unknown_capacity();
        for pod_group in &mut pod_groups {
            let may_scale_up = !matches!(pod_group.eligibility, ScaleUpEligibility::ExistingCapacityOnly { .. });
            if is_size_unknown && pod_group.needs_known_size() {
                continue;
            }
            pod_group.fits_template[template] =
                may_scale_up && context.sim.run_node_filters(pod_group.pods[0], node).is_ok();
        }
        context.sim.rollback(before);
    }
    for pod_group in &mut pod_groups {
        pod_group.prefer_existing_node_groups(context);
        pod_group.prefer_healthy_zones(context);
        pod_group.zone_sensitive_groups = pod_group.find_zone_sensitive_groups(context);
        pod_group.avoid_guessing_domain(context);
        pod_group.has_zone_certain_option = pod_group.find_zone_certain_option(context);
        pod_group.min_cost = pod_group.find_min_cost(context);
    }
    pod_groups
}

/// Returns groups that fit no template yet.
fn group_pods(context: &PlanningContext, pod_sets: &[PodSet], claim_users: &ClaimUsers) -> Vec<PodEquivalenceGroup> {
    let is_shared = |claim: &ObjectKey| claim_users.get(claim).is_some_and(|&users| users > 1);
    let mut pod_groups: Vec<PodEquivalenceGroup> = Vec::new();
    let mut positions = FxHashMap::default();
    for set in pod_sets {
        for pod in &set.pods {
            let key = (context.sim.equivalence_key(pod.id, is_shared), set.source, &set.id, &pod.eligibility);
            let position = *positions.entry(key).or_insert(pod_groups.len());
            if position == pod_groups.len() {
                pod_groups.push(PodEquivalenceGroup {
                    pods: Vec::new(),
                    shape: context.sim.pod(pod.id).shape.clone(),
                    size: context.sim.size_of(pod.id),
                    shares_device_claim: context.sim.shares_device_claim(pod.id),
                    source: set.source,
                    eligibility: pod.eligibility.clone(),
                    set_id: set.id.clone(),
                    is_confined: set.topology_key.is_some(),
                    fits_template: vec![false; context.template_nodes.len()],
                    zone_sensitive_groups: Vec::new(),
                    has_zone_certain_option: false,
                    min_cost: MIN_POD_COST,
                    prefers_zone_spread: prefers_zone_spread(context, pod.id),
                });
            }
            pod_groups[position].pods.push(pod.id);
        }
    }
    pod_groups
}

/// How many pods, bound ones included, use each claim of these sets. Pods that share a claim share its attach slot.
pub(super) fn count_claim_users(context: &PlanningContext, pod_sets: &[PodSet]) -> ClaimUsers {
    let mut users = ClaimUsers::default();
    for pod in pod_sets.iter().flat_map(PodSet::all_pods) {
        for (claim, _) in context.sim.pod(pod.id).claim_keys() {
            *users.entry(claim).or_default() += 1;
        }
    }
    if users.is_empty() {
        return users;
    }
    for pod in context.existing_nodes.iter().flat_map(|existing| context.sim.pods_on(existing.id)) {
        for (claim, _) in pod.claim_keys() {
            users.entry(claim).and_modify(|count| *count += 1);
        }
    }
    users
}

/// A StatefulSet's new volume ties its pod to a zone for good, so such pods are spread even without a constraint.
fn prefers_zone_spread(context: &PlanningContext, pod: PodId) -> bool {
    let shape = &context.sim.pod(pod).shape;
    let creates_volumes =
        shape.has_owner_kind_named("StatefulSet") && context.sim.waiting_classes(pod).next().is_some();
    creates_volumes || spreads_over_zones(shape)
}

/// Whether the pod has a spread constraint whose domains are wider than one node.
pub(super) fn spreads_over_zones(shape: &PodShape) -> bool {
    shape.spread.iter().any(|constraint| constraint.topology_key != keys::HOSTNAME)
}

impl PodEquivalenceGroup {
    pub fn fitting_templates(&self) -> impl Iterator<Item = TemplateId> {
        TemplateId::all(self.fits_template.len()).filter(|&template| self.fits_template[template])
    }

    pub fn fits_some_template(&self) -> bool {
        self.fits_template.contains(&true)
    }

    pub fn has_spread_constraints(&self) -> bool {
        !self.shape.spread.is_empty()
    }

    /// A node of unknown size seems to hold any number of pods, so launching it could buy part of a set.
    pub fn needs_known_size(&self) -> bool {
        self.set_id.is_some()
    }

    pub fn is_zone_sensitive_in(&self, group: GroupId) -> bool {
        self.zone_sensitive_groups.contains(&group)
    }

    /// Whether the pods may use a future node of this group, which might turn out to be in another zone.
    pub fn accepts_zone(&self, group: GroupId, zone: ZoneCertainty) -> bool {
        match zone {
            ZoneCertainty::Certain => true,
            ZoneCertainty::Guessed => !self.is_zone_sensitive_in(group),
            ZoneCertainty::Speculative => !self.is_zone_sensitive_in(group) || !self.has_zone_certain_option,
        }
    }

    /// A node group is autoprovisioned only for pods that fit no existing group.
    fn prefer_existing_node_groups(&mut self, context: &PlanningContext) {
        let is_proposed = |template: TemplateId| context.group_of_template(template).is_proposed();
        if self.fitting_templates().all(is_proposed) {
            return;
        }
        for template in context.template_ids().filter(|&template| is_proposed(template)) {
            self.fits_template[template] = false;
        }
    }

    /// A node is tried in an impaired zone only for pods that can get none elsewhere.
    fn prefer_healthy_zones(&mut self, context: &PlanningContext) {
        let is_healthy_option = |template: TemplateId| {
            !context.is_in_impaired_zone(template) && context.group_of_template(template).may_scale_up()
        };
        if context.impaired_zones.is_empty() || !self.fitting_templates().any(is_healthy_option) {
            return;
        }
        for template in context.template_ids().filter(|&template| context.is_in_impaired_zone(template)) {
            // Where the cloud picks the zone, it cannot be avoided.
            self.fits_template[template] &= context.group_of_template(template).spans_zones();
        }
    }

    fn find_zone_sensitive_groups(&self, context: &PlanningContext) -> Vec<GroupId> {
        let mut groups = Vec::new();
        // A group's templates are adjacent, so it is enough to compare neighbours.
        for (templates, fits) in context.template_nodes.windows(2).zip(self.fits_template.windows(2)) {
            let group = templates[0].group;
            if fits[0] != fits[1] && templates[1].group == group && context.groups[group].spans_zones() {
                groups.push(group);
            }
        }
        groups.dedup();
        groups
    }

    /// Each plan chooses a set's domain anew, so it could not tell that an earlier one had guessed at that zone.
    fn avoid_guessing_domain(&mut self, context: &PlanningContext) {
        if !self.is_confined {
            return;
        }
        for template in context.template_ids() {
            self.fits_template[template] &= !self.is_zone_sensitive_in(context.template_nodes[template].group);
        }
    }

    fn find_zone_certain_option(&self, context: &PlanningContext) -> bool {
        self.fitting_templates().any(|template| {
            !self.is_zone_sensitive_in(context.template_nodes[template].group)
                && context.group_of_template(template).may_scale_up()
        })
    }

    fn find_min_cost(&self, context: &PlanningContext) -> f64 {
        let cost_on = |template: TemplateId| {
            let group = context.group_of_template(template);
            if group.has_unknown_capacity() {
                return None;
            }
            let share = dominant_share(&self.size, &context.template_nodes[template].free_with_devices);
            Some(group.ranking_price? * share)
        };
        self.fitting_templates().filter_map(cost_on).reduce(f64::min).unwrap_or(0.0).max(MIN_POD_COST)
    }
}
