//! How far each group, and the cluster, may shrink.

use super::Unremovable;
use super::candidates::Candidate;
use crate::context::{ExistingNode, PlanningContext};
use crate::limits::{ClusterTotals, NodeSize};
use bellows_model::UnremovableReason;
use rustc_hash::FxHashSet;

/// What would be left.
#[derive(Clone, Debug)]
pub(super) struct Floors {
    by_group: Vec<u32>,
    cluster: ClusterTotals,
    /// Set when so many nodes are unready that the cause may be the control plane or the network.
    outage: Option<String>,
    gone: FxHashSet<bellows_model::Str>,
}

impl Floors {
    pub fn new(context: &PlanningContext) -> Self {
        let unready: usize = context.groups.iter().map(|group| group.unready).sum();
        let managed: usize = context.groups.iter().map(|group| group.members.len()).sum();
        let outage = context
            .options
            .too_many_unready(unready, managed)
            .then(|| format!("{unready} of {managed} managed nodes are not ready, so none is removed"));
        // Machines that failed to launch are in the target size, but hold nothing up.
        let by_group = context.groups.iter().map(|it| it.spec.target_size.min(it.members.len() as u32 + it.upcoming));
        let mut floors = Self {
            by_group: by_group.collect(),
            cluster: ClusterTotals::for_scale_down(context),
            outage,
            gone: FxHashSet::default(),
        };
        for existing in &context.existing_nodes {
            if existing.is_being_deleted() {
                floors.gone.insert(existing.node.name.clone());
            }
        }
        context
            .existing_nodes
            .iter()
            .filter(|existing| existing.draining)
            .for_each(|existing| floors.remove(existing, context));
        floors
    }

    pub fn remove(&mut self, existing: &ExistingNode, context: &PlanningContext) {
        if !self.gone.insert(existing.node.name.clone()) {
            return;
        }
        self.cluster.remove(&NodeSize::of(&existing.node, &context.options));
        if let Some(membership) = &existing.membership {
            self.by_group[membership.group] = self.by_group[membership.group].saturating_sub(1);
        }
    }

    pub fn refusal(&self, context: &PlanningContext, candidate: &Candidate) -> Option<Unremovable> {
        let existing = &context.existing_nodes[candidate.node.index()];
        if existing.draining {
            return None;
        }
        // A volume that several nodes hold is local to none of them, until only one is left.
        for volume in context.volumes.pinned_to(&existing.node.name) {
            let pinned_nodes = context.volumes.pinned_nodes(volume).unwrap_or_default();
            let is_last = pinned_nodes.len() > 1
                && pinned_nodes.iter().all(|home| *home == existing.node.name || self.gone.contains(home));
            if let Some(claim) = context.snapshot.claim_bound_to(volume).filter(|_| is_last) {
                return Some((
                    UnremovableReason::LocalVolume,
                    format!("it is the last node that holds the volume of claim {claim}"),
                ));
            }
        }
        let (group, options) = (&context.groups[candidate.group].spec, &context.options);
        if self.by_group[candidate.group] <= group.min_size {
            return Some((
                UnremovableReason::MinSize,
                format!("group {} is at its minimum size of {}", group.name, group.min_size),
            ));
        }
        if let Err(violation) = self.cluster.check_remove(&NodeSize::of(&existing.node, options), options) {
            return Some((UnremovableReason::ClusterLimit, violation.message));
        }
        let impairment = context
            .impaired_zone
            .as_ref()
            .filter(|_| existing.ready)
            .map(|zone| format!("no ready node is removed while zone {zone} is impaired"));
        self.outage.clone().or(impairment).map(|message| (UnremovableReason::ClusterLimit, message))
    }
}
