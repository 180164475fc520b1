//! What one plan tells the next about where it put pending pods.

use super::sim_node::SimNode;
use crate::context::PlanningContext;
use bellows_fit::{NodeId, PodId};
use bellows_model::{LaunchId, ObjectKey, Str};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Where a plan that counted on new nodes put a pod. Its serde names are a stored format.
///
/// The next plan puts the pod back there. Packing the same pods from scratch can need more nodes than the packing
/// that chose those nodes, and the difference would be launched a second time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nomination {
    pub(crate) pod: ObjectKey,
    pub(super) place: Place,
    /// The launch that will become the node, if the place is a [`Place::New`] and its launch is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) launch: Option<LaunchId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Place {
    /// The name of a registered node.
    Existing(Str),
    New(NewNodeRef),
}

/// A node that has no name yet: its group, and its number within that group. It is stored as `["group", 7]`.
///
/// A group's planned nodes are numbered as in its [`ScaleUp::nodes`](bellows_model::ScaleUp::nodes), and its upcoming
/// nodes follow them. The numbers hold within one plan only.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct NewNodeRef(Str, usize);

impl NewNodeRef {
    pub fn group(&self) -> &Str {
        &self.0
    }
}

/// The launch that was started for one of a plan's new nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchAssignment {
    pub group: Str,
    /// The node's position in that group's [`ScaleUp::nodes`](bellows_model::ScaleUp::nodes), as planned.
    pub node_index: usize,
    pub launch: LaunchId,
}

impl Nomination {
    pub fn pod(&self) -> &ObjectKey {
        &self.pod
    }

    /// The launch that the pod waits for, if that is known.
    pub fn launch(&self) -> Option<LaunchId> {
        self.launch
    }

    /// Ties the pods on a plan's new nodes to the launches that were started for those nodes.
    ///
    /// Both arguments must come from the same plan. The pods of a node that got no launch are left as they are: the
    /// next plan keeps them together on any vacant node of the group.
    pub fn assign_launches(nominations: &mut [Self], assignments: &[LaunchAssignment]) {
        let launches: FxHashMap<NewNodeRef, LaunchId> = assignments
            .iter()
            .map(|assignment| (NewNodeRef(assignment.group.clone(), assignment.node_index), assignment.launch))
            .collect();
        for nomination in nominations {
            if let Place::New(node) = &nomination.place
                && let Some(&launch) = launches.get(node)
            {
                nomination.launch = Some(launch);
            }
        }
    }
}

/// Records where the pods are placed, in the order given. Real pods are left out if all fit nodes that have long been
/// up, since then no launch depends on how they are packed. Simulated pods stay pending, so theirs always might.
pub(super) fn nominate(context: &PlanningContext, pods: &[PodId]) -> Vec<Nomination> {
    let mut nodes = pods.iter().filter_map(|&pod| context.sim.node_of(pod));
    let has_recent_node = nodes.any(|node| context.is_recent_node(node));
    let new_nodes = number_new_nodes(context);
    let nomination = |&pod: &PodId| {
        let key = context.sim.pod(pod).key.clone();
        Some(match context.sim_node_of(pod)? {
            SimNode::Existing(existing) => {
                Nomination { pod: key, place: Place::Existing(existing.node.name.clone()), launch: None }
            }
            SimNode::Upcoming(node) | SimNode::Planned(node) => {
                Nomination { pod: key, place: Place::New(new_nodes.get(&node.id)?.clone()), launch: node.launch }
            }
        })
    };
    pods.iter().filter(|&&pod| has_recent_node || context.sim.pod(pod).is_simulated()).filter_map(nomination).collect()
}

fn number_new_nodes(context: &PlanningContext) -> FxHashMap<NodeId, NewNodeRef> {
    let mut next_numbers = vec![0; context.groups.len()];
    let mut numbered = FxHashMap::default();
    for node in context.future_nodes.planned.iter().chain(&context.future_nodes.upcoming) {
        let group = context.template_nodes[node.template].group;
        numbered.insert(node.id, NewNodeRef(context.groups[group].spec.name.clone(), next_numbers[group]));
        next_numbers[group] += 1;
    }
    numbered
}
