//! Finds the options for one new node, by filling a trial node of each template with unplaced pods.

use super::equivalence::spreads_over_zones;
use super::fractions::times_fitting;
use super::ids::{PodGroupId, TemplateId};
use super::sim_node::ZoneCertainty;
use super::state::PackingState;
use super::zero_or_max::is_paid_for;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_fit::{FilterFailure, NodeId};
use bellows_model::{PodShape, Resources, keys};
use rustc_hash::FxHashSet;

/// One new node and the pods that would go on it.
#[derive(Clone, Debug)]
pub(super) struct NodeOption {
    pub template: TemplateId,
    pub zone: ZoneCertainty,
    /// Never empty. The first is the seed: the pod group that the node is for.
    pub pod_counts: Vec<PodCount>,
    /// What it will hold in the end. That includes spread pods that can follow only once other zones have nodes.
    pub requests: Resources,
    /// The sum of those pods' lowest possible costs, against which its price is measured.
    pub pods_min_cost: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PodCount {
    pub pod_group: PodGroupId,
    pub count: usize,
}

/// A pod group that might fill the rest of a node. It is kept small, since thousands may be scanned for each node.
struct Filler {
    pod_group: PodGroupId,
    cpu: i64,
    memory: i64,
}

/// The options that hold at least one pod of `seed`, which must have an unplaced pod. The state is left as it was.
pub(super) fn node_options(
    state: &mut PackingState,
    templates: impl IntoIterator<Item = TemplateId>,
    seed: PodGroupId,
) -> Vec<NodeOption> {
    let mut options = Vec::new();
    // Listed only once the seed fits some node, since each of thousands of pod groups may fit none.
    let mut fillers: Option<Vec<Filler>> = None;
    for template in templates {
        let Some(zone) = zone_for_seed(state, template, seed) else { continue };
        if !state.may_plan(template) {
            continue;
        }
        let seed_pod = state.unplaced(seed)[0];
        let before = state.sim().checkpoint();
        let node = state.context_mut().build_node(template);
        if fillers.is_none() && state.context_mut().sim.check(seed_pod, node).is_ok() {
            fillers = Some(list_fillers(state, seed));
        }
        if let Some(fillers) = &fillers {
            options.extend(TrialNode::new(node, template, zone).fill(state, seed, fillers));
        }
        state.context_mut().sim.rollback(before);
    }

    let group_of = |option: &NodeOption| state.context().group_of_template(option.template);
    prefer(&mut options, |option| is_paid_for(state, option.template));
    prefer(&mut options, |option| !group_of(option).has_unknown_capacity());
    if depends_on_zone(&state.pod_group(seed).shape) {
        prefer(&mut options, |option| !group_of(option).spans_zones());
    }
    if state.pod_group(seed).shares_device_claim {
        // The pods that this node leaves out cannot have another, since their claim is then tied to this one.
        let sharing_pods = |option: &NodeOption| -> usize {
            let sharing = option.pod_counts.iter().filter(|pods| state.pod_group(pods.pod_group).shares_device_claim);
            sharing.map(|pods| pods.count).sum()
        };
        let most = options.iter().map(sharing_pods).max();
        options.retain(|option| Some(sharing_pods(option)) == most);
    }
    options
}

/// `None` if no node of the template may be planned for the seed's sake.
fn zone_for_seed(state: &PackingState, template: TemplateId, seed: PodGroupId) -> Option<ZoneCertainty> {
    let context = state.context();
    let seed = state.pod_group(seed);
    let group = context.template_nodes[template].group;
    if !seed.fits_template[template] {
        None
    } else if !seed.is_zone_sensitive_in(group) {
        Some(context.zone_certainty(template))
    } else if seed.has_zone_certain_option || has_speculative_node(context, group) {
        None
    } else {
        Some(ZoneCertainty::Speculative)
    }
}

/// A group in which the cloud picks the zone gets one node at a time for zonal pods. True if it has that node.
pub(super) fn has_speculative_node(context: &PlanningContext, group: GroupId) -> bool {
    let mut speculative = context.future_nodes.iter().filter(|node| node.zone == ZoneCertainty::Speculative);
    speculative.any(|node| context.template_nodes[node.template].group == group)
}

fn list_fillers(state: &PackingState, seed: PodGroupId) -> Vec<Filler> {
    let mut fillers = Vec::new();
    for unplaced in state.unplaced_groups().filter(|unplaced| unplaced.id != seed) {
        let requests = &unplaced.pod_group.shape.requests;
        fillers.push(Filler { pod_group: unplaced.id, cpu: requests.cpu, memory: requests.memory });
    }
    fillers
}

/// Keeps only the preferred options, unless there are none.
fn prefer(options: &mut Vec<NodeOption>, is_preferred: impl Fn(&NodeOption) -> bool) {
    if options.iter().any(&is_preferred) {
        options.retain(is_preferred);
    }
}

/// Whether the pod's affinity, anti-affinity or spread looks at more than its own node.
fn depends_on_zone(shape: &PodShape) -> bool {
    let mut terms = shape.affinity.iter().chain(&shape.anti_affinity);
    terms.any(|term| term.topology_key != keys::HOSTNAME) || spreads_over_zones(shape)
}

/// A node that is being filled, and that the caller rolls back.
struct TrialNode {
    id: NodeId,
    option: NodeOption,
    /// The groups that a zonal spread constraint stopped, each with the number of its pods that were placed.
    stopped_by_skew: Vec<PodCount>,
}

impl TrialNode {
    fn new(id: NodeId, template: TemplateId, zone: ZoneCertainty) -> Self {
        let option =
            NodeOption { template, zone, pod_counts: Vec::new(), requests: Resources::default(), pods_min_cost: 0.0 };
        Self { id, option, stopped_by_skew: Vec::new() }
    }

    /// Fills the node with the seed's pods and then with whatever else fits. `None` if no pod of the seed fits.
    fn fill(mut self, state: &mut PackingState, seed: PodGroupId, fillers: &[Filler]) -> Option<NodeOption> {
        self.add_pods(state, seed);
        if self.option.pod_counts.is_empty() {
            return None;
        }
        let mut fillers = fillers.iter();
        loop {
            let free = state.sim().free(self.id);
            let free_cpu = free.cpu.max(0);
            let free_memory = free.memory.max(0);
            let Some(filler) = fillers.find(|filler| filler.cpu <= free_cpu && filler.memory <= free_memory) else {
                break;
            };
            if !state.would_split_shared_claim(filler.pod_group, self.id) {
                self.add_pods(state, filler.pod_group);
            }
        }
        self.credit_deferred_spread_pods(state);
        Some(self.option)
    }

    /// Adds as many of a group's unplaced pods as fit.
    fn add_pods(&mut self, state: &mut PackingState, id: PodGroupId) {
        let pod_group = state.pod_group(id);
        let node_group = state.context().template_nodes[self.option.template].group;
        if !pod_group.fits_template[self.option.template] || !pod_group.accepts_zone(node_group, self.option.zone) {
            return;
        }
        let shape = &pod_group.shape;
        let mut count = 0;
        while let Some(&pod) = state.unplaced(id).get(count) {
            let sim = &mut state.context_mut().sim;
            if !sim.free(self.id).covers(&shape.requests) {
                break;
            }
            if let Err(failure) = sim.try_place(pod, self.id) {
                if matches!(failure, FilterFailure::Skew(index) if shape.spread[index].topology_key != keys::HOSTNAME) {
                    self.stopped_by_skew.push(PodCount { pod_group: id, count });
                }
                break;
            }
            count += 1;
            self.option.requests.add(&shape.requests);
            self.option.pods_min_cost += pod_group.min_cost;
        }
        if count > 0 {
            self.option.pod_counts.push(PodCount { pod_group: id, count });
        }
    }

    /// Counts the spread pods that can follow once the other zones have nodes too. Without them every node would seem
    /// to hold only `maxSkew` pods, and the smallest template would always win.
    fn credit_deferred_spread_pods(&mut self, state: &PackingState) {
        let mut free = state.sim().free(self.id).clone();
        for stopped in &self.stopped_by_skew {
            let pod_group = state.pod_group(stopped.pod_group);
            let shape = &pod_group.shape;
            // These may keep a second pod off the node, however much capacity is free.
            if !shape.anti_affinity.is_empty() || !shape.host_ports.is_empty() {
                continue;
            }
            let zones: FxHashSet<_> =
                pod_group.fitting_templates().map(|template| &state.context().template_nodes[template].zone).collect();
            let pods_per_zone = state.unplaced(stopped.pod_group).len().div_ceil(zones.len());
            let deferred = pods_per_zone.saturating_sub(stopped.count).min(times_fitting(&shape.requests, &free));
            for _ in 0..deferred {
                free.subtract(&shape.requests);
                self.option.requests.add(&shape.requests);
                self.option.pods_min_cost += pod_group.min_cost;
            }
        }
    }
}
