//! The nodes that are given back because the cloud gave only part of an all-or-nothing launch.
//!
//! The set that they were for no longer counts on them, so it turns to other groups. That leaves them unneeded, and
//! scale-down removes them without waiting. Other pods may still use them, and then they stay like any other node.

use crate::context::{ExistingNode, PlanningContext};
use crate::up::SimNode;
use bellows_fit::NodeId;
use bellows_model::{AtomicSetId, InstanceState, LaunchId, Str};
use rustc_hash::FxHashMap;

/// Each with the sets that it was for. Small pods of several sets can share a node.
#[derive(Debug, Default)]
pub(crate) struct GivenBackNodes {
    nodes: FxHashMap<NodeId, Vec<AtomicSetId>>,
    upcoming: FxHashMap<LaunchId, Vec<AtomicSetId>>,
}

impl GivenBackNodes {
    /// To be called before any pod is placed.
    pub fn find(context: &PlanningContext) -> Self {
        let mut given_back = Self::default();
        let failed: Vec<_> = context.atomic_launches.iter().filter(|launch| launch.failure.is_some()).collect();
        // If the nodes stay in any case, the set may as well use them.
        if failed.is_empty() || !context.options.scale_down.enabled {
            return given_back;
        }
        let just_registered = nodes_of_open_launches(context);
        for atomic in failed {
            for member in &atomic.members {
                let Some(name) = member.node.as_ref().or(just_registered.get(&member.launch).copied()) else {
                    given_back.upcoming.entry(member.launch).or_default().push(atomic.set.clone());
                    continue;
                };
                if let Some(&node) = context.node_ids.get(name)
                    && can_be_given_back(context, &context.existing_nodes[node.index()])
                {
                    given_back.nodes.entry(node).or_default().push(atomic.set.clone());
                }
            }
        }
        given_back
    }

    /// The set for which this node was launched in vain, if it is to be given back.
    pub fn set_of(&self, node: NodeId) -> Option<&AtomicSetId> {
        self.nodes.get(&node)?.first()
    }

    /// Whether the pods of `set`, or pods that are in no set, have to do without the node.
    #[inline]
    pub fn rules_out(&self, node: SimNode, set: Option<&AtomicSetId>) -> bool {
        let launched_for = match node {
            SimNode::Existing(existing) => self.nodes.get(&existing.id),
            SimNode::Upcoming(future) => future.launch.and_then(|launch| self.upcoming.get(&launch)),
            SimNode::Planned(_) => None,
        };
        // Part of a group that needs its maximum size is of no use to any pod.
        launched_for.is_some_and(|sets| sets.iter().any(|own| own.is_node_group() || Some(own) == set))
    }
}

/// The snapshot can show a Node before the next inventory ends its launch.
fn nodes_of_open_launches(context: &PlanningContext) -> FxHashMap<LaunchId, &Str> {
    let by_instance: FxHashMap<&Str, LaunchId> =
        context.launches.iter().filter_map(|launch| Some((launch.instance.as_ref()?, launch.id))).collect();
    let mut nodes = FxHashMap::default();
    for state in &context.node_states {
        if let (Some(instance), Some(node)) = (&state.instance, &state.node)
            && let Some(&launch) = by_instance.get(&instance.id)
        {
            nodes.insert(launch, &node.name);
        }
    }
    nodes
}

fn can_be_given_back(context: &PlanningContext, existing: &ExistingNode) -> bool {
    let Some(membership) = &existing.membership else { return false };
    let group = &context.groups[membership.group];
    let is_kept_anyway = existing.node.scale_down_disabled
        || matches!(membership.state, InstanceState::Protected(_))
        || group.spec.no_removal.is_some()
        || group.size() <= group.spec.min_size;
    !is_kept_anyway && !context.runs_workload(existing.id)
}
