//! A node group as one round sees it: its members, its upcoming nodes, and whether it may scale up.

use super::{PendingPodConstraints, ResolvedTemplate, RuleContext};
use crate::context::ExistingNode;
use crate::index::index_type;
use crate::input::PlanningMode;
use crate::lifecycle::{GroupInstances, NodePhase};
use crate::{NodeGroupsState, Options, PlanningInput};
use bellows_model::{Node, NodeGroup, Origin, Str, UnschedulableReason};
use std::sync::Arc;

index_type! {
    /// A position in the planning context's `groups`.
    GroupId
}

/// Each node of a group with `zeroOrMaxNodeScaling` is simulated, and a provider can report any maximum size.
/// No Kubernetes cluster is supported beyond this many nodes.
const LARGEST_ZERO_OR_MAX_GROUP: u32 = 5000;

/// Invariants: `members` and `upcoming` do not overlap, and neither includes a failed instance or one that is being
/// deleted. `unready`, `probe_allowance` and `scale_up_blocked` depend on the members' phases, and hold only once
/// [`Group::assess_all`] has run.
#[derive(Debug)]
pub(crate) struct Group {
    pub spec: NodeGroup,
    /// The price that orders groups and nodes. It is the spec's, unless nobody asked for that to decide anything.
    pub ranking_price: Option<f64>,
    /// Its Nodes, by name.
    pub members: Vec<Arc<Node>>,
    /// How many members are not ready and are not starting.
    pub unready: usize,
    /// How many nodes are in the phases `Requested` and `Launched`, within the target size.
    pub upcoming: u32,
    /// Launches that timed out and that the cloud cannot cancel, so it may fulfil them yet.
    pub uncancellable_unfulfilled: u32,
    /// Set after its launches have failed, until one succeeds: how many nodes it may add, which is one or none.
    pub probe_allowance: Option<u32>,
    pub resolved: ResolvedTemplate,
    /// Why it may not scale up, whatever its size.
    pub scale_up_blocked: Option<(UnschedulableReason, String)>,
}

impl Group {
    pub fn new(
        mut spec: NodeGroup,
        instances: &GroupInstances,
        input: &PlanningInput,
        mode: PlanningMode,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Self {
        // No call is made for a group that cannot be read, so the plan must turn to other groups and other nodes.
        if let Some(failure) = &spec.read_failure {
            let cause = Str::from(format!("the provider cannot read the group: {failure}"));
            spec.no_growth.get_or_insert_with(|| cause.clone());
            spec.no_removal.get_or_insert(cause);
        }
        let learned = input.memory.get(&spec.name);
        let resolved = ResolvedTemplate::new(&spec, &instances.members, learned, mode, pending, rules.for_group(&spec));
        let timed_out = input.fleet.abandoned.get(&spec.name).copied().unwrap_or(0);
        let may_rank_by_price = !spec.price_is_unasked || rules.options.asks_for_prices();
        Self {
            ranking_price: if may_rank_by_price { spec.price_per_hour } else { None },
            members: instances.members.clone(),
            unready: 0,
            upcoming: instances.upcoming,
            uncancellable_unfulfilled: if spec.keeps_requests { timed_out } else { 0 },
            probe_allowance: None,
            resolved,
            scale_up_blocked: None,
            spec,
        }
    }

    /// Works out each group's health from the phases of its members.
    pub fn assess_all(groups: &mut [Self], nodes: &[ExistingNode], input: &PlanningInput, options: &Options) {
        let mut has_booting_member = vec![false; groups.len()];
        let mut is_shrinking = vec![false; groups.len()];
        for existing in nodes {
            let Some(membership) = &existing.membership else { continue };
            is_shrinking[membership.group] |= existing.draining;
            if existing.counts_as_unready() {
                groups[membership.group].unready += 1;
            } else if existing.phase == NodePhase::Registered && !existing.ready {
                has_booting_member[membership.group] = true;
            }
        }
        let is_held_at_zero = !options.scale_up_from_zero && !nodes.iter().any(|existing| existing.ready);
        for ((group, has_booting_member), is_shrinking) in groups.iter_mut().zip(has_booting_member).zip(is_shrinking) {
            if input.fleet.on_trial.contains(&group.spec.name) {
                let has_probe_in_flight = group.upcoming > 0 || has_booting_member;
                group.probe_allowance = Some(if has_probe_in_flight { 0 } else { 1 });
            }
            group.scale_up_blocked =
                group.why_blocked(&input.fleet, is_held_at_zero, options).or_else(|| group.why_not_whole(is_shrinking));
        }
    }

    /// Why a group with `zeroOrMaxNodeScaling` could not reach its maximum size in one step.
    fn why_not_whole(&self, is_shrinking: bool) -> Option<(UnschedulableReason, String)> {
        if !self.is_zero_or_max() {
            None
        } else if self.spec.max_size > LARGEST_ZERO_OR_MAX_GROUP {
            let message = format!("it grows only to its maximum size, which is above {LARGEST_ZERO_OR_MAX_GROUP}");
            Some((UnschedulableReason::GroupUnhealthy, message))
        } else if is_shrinking || self.spec.lingering > 0 {
            let message = "it grows only to its maximum size, and some of its nodes are still being removed";
            Some((UnschedulableReason::GroupAtMax, message.into()))
        } else {
            None
        }
    }

    fn why_blocked(
        &self,
        state: &NodeGroupsState,
        is_held_at_zero: bool,
        options: &Options,
    ) -> Option<(UnschedulableReason, String)> {
        if let Some(cause) = state.backed_off.get(&self.spec.name) {
            return Some((UnschedulableReason::GroupBackedOff, cause.clone()));
        }
        if self.uncancellable_unfulfilled > 0 {
            let message = format!("the cloud has yet to launch {} of its instances", self.uncancellable_unfulfilled);
            return Some((UnschedulableReason::GroupBackedOff, message));
        }
        if is_held_at_zero {
            let message = "no node is ready, and --scale-up-from-zero is false";
            return Some((UnschedulableReason::ClusterLimit, message.into()));
        }
        if let Some(cause) = &self.spec.no_growth {
            return Some((UnschedulableReason::GroupUnhealthy, cause.to_string()));
        }
        if options.too_many_unready(self.unready, self.members.len()) {
            let message = format!("{} of its {} nodes are not ready", self.unready, self.members.len());
            return Some((UnschedulableReason::GroupUnhealthy, message));
        }
        None
    }

    /// The instances that count against its maximum size.
    pub fn size(&self) -> u32 {
        self.spec.target_size.max(self.members.len() as u32)
    }

    /// Whether it is neither blocked nor at its maximum size.
    pub fn may_scale_up(&self) -> bool {
        self.scale_up_blocked.is_none() && self.size() < self.spec.effective_max_size()
    }

    pub fn has_member_in(&self, zone: &Str) -> bool {
        self.members.iter().any(|node| node.zone() == Some(zone))
    }

    /// Whether the cloud, not Bellows, picks a new node's zone.
    pub fn spans_zones(&self) -> bool {
        self.resolved.zones.len() > 1 && !self.spec.zone_is_choosable
    }

    /// Whether it does not exist yet, and could be autoprovisioned.
    pub fn is_proposed(&self) -> bool {
        matches!(self.spec.origin, Origin::Proposed(_))
    }

    pub fn is_zero_or_max(&self) -> bool {
        self.spec.options.zero_or_max
    }

    /// Such a group gets a single node, from which its template is learned.
    pub fn has_unknown_capacity(&self) -> bool {
        self.resolved.template.allocatable.is_none()
    }
}
