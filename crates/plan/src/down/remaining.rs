//! What is left of each group and of the cluster after some removals, and the limits that forbid another.

use super::Cause;
use super::blockers::lazily;
use super::replicas::replica_blockers;
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::GroupId;
use crate::limits::{ClusterTotals, NodeSize};
use bellows_model::Str;
use rustc_hash::FxHashSet;

/// `group_sizes` and `cluster` never count a node that is in `gone`.
#[derive(Clone, Debug)]
pub(crate) struct Remaining {
    /// Indexed by [`GroupId`].
    group_sizes: Vec<u32>,
    cluster: ClusterTotals,
    /// The nodes that are interrupted or are being drained or deleted, and those that the plan removes.
    gone: FxHashSet<Str>,
    /// Set while too many nodes are unready for any to be removed.
    outage: Option<Cause>,
}

impl Remaining {
    pub fn new(context: &PlanningContext) -> Self {
        let mut group_sizes = Vec::new();
        let mut unready = 0;
        let mut managed = 0;
        for group in &context.groups {
            // The target size includes launches that failed, which must not count toward the minimum.
            group_sizes.push(group.spec.target_size.min(group.members.len() as u32 + group.upcoming));
            unready += group.unready;
            managed += group.members.len();
        }
        let is_outage = context.options.too_many_unready(unready, managed);
        let mut remaining = Self {
            group_sizes,
            cluster: ClusterTotals::for_scale_down(context),
            gone: FxHashSet::default(),
            outage: is_outage.then_some(Cause::TooManyUnready { unready, managed }),
        };
        for existing in &context.existing_nodes {
            if existing.is_being_deleted() {
                // The sizes and the totals leave it out already.
                remaining.gone.insert(existing.node.name.clone());
            } else if existing.draining || existing.interruption.is_some() {
                remaining.remove(context, existing);
            }
        }
        remaining
    }

    /// Counts a node that a step launches. `group` is `None` if the group's size includes it already.
    pub fn add(&mut self, group: Option<GroupId>, size: &NodeSize) {
        self.cluster.add(size, 1);
        if let Some(group) = group {
            self.group_sizes[group] += 1;
        }
    }

    /// Does nothing for a node that is gone already.
    pub fn remove(&mut self, context: &PlanningContext, existing: &ExistingNode) {
        if !self.gone.insert(existing.node.name.clone()) {
            return;
        }
        self.cluster.remove(&NodeSize::of(&existing.node, context.rules()));
        if let Some(membership) = &existing.membership {
            self.group_sizes[membership.group] = self.group_sizes[membership.group].saturating_sub(1);
        }
    }

    /// How many more nodes the group may lose before it is at its minimum size.
    pub fn above_min_size(&self, context: &PlanningContext, group: GroupId) -> u32 {
        self.group_sizes[group].saturating_sub(context.groups[group].spec.min_size)
    }

    /// What forbids removing this node too. Nothing does for one that is unmanaged or gone already.
    pub fn blockers<'a>(
        &'a self,
        context: &'a PlanningContext,
        existing: &'a ExistingNode,
    ) -> impl Iterator<Item = Cause> + 'a {
        let name = &existing.node.name;
        let membership = if self.gone.contains(name) { None } else { existing.membership.as_ref() };
        membership.into_iter().flat_map(move |membership| {
            lazily(move || replica_blockers(name, |other| self.gone.contains(other), context.rules()))
                .chain(lazily(move || self.min_size(context, membership.group)))
                .chain(lazily(move || self.cluster_limits(context, existing)))
        })
    }

    fn min_size(&self, context: &PlanningContext, group: GroupId) -> Option<Cause> {
        if self.above_min_size(context, group) > 0 {
            return None;
        }
        let spec = &context.groups[group].spec;
        Some(Cause::MinSize { group: spec.name.clone(), min_size: spec.min_size })
    }

    fn cluster_limits(&self, context: &PlanningContext, existing: &ExistingNode) -> Vec<Cause> {
        let mut causes = Vec::new();
        if let Err(violation) =
            self.cluster.check_remove(&NodeSize::of(&existing.node, context.rules()), &context.options)
        {
            causes.push(Cause::ClusterMinimum(violation));
        }
        causes.extend(self.outage.clone());
        if existing.ready
            && let Some(zone) = context.impaired_zones.keys().next()
        {
            causes.push(Cause::ImpairedZone(zone.clone()));
        }
        causes
    }
}
