//! Decides which of a plan's new nodes are launched now, and says why the others wait.

use bellows_model::text::count;
use bellows_model::{AtomicSetId, Hold, HoldReason, NewNode, ScaleUp, Snapshot, Str, Timestamp};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// What can hold a launch back.
#[derive(Clone, Debug, Default)]
pub struct LaunchLimits {
    /// `--max-nodes-per-scaleup`. `None` for no limit.
    pub max_nodes: Option<u32>,
    pub batch: Option<OpenBatch>,
    /// By group: the cloud has asked Bellows to slow down, and until when it does.
    pub throttled_until: BTreeMap<Str, Timestamp>,
}

impl LaunchLimits {
    /// The limits under which `scale_ups` get these holds.
    pub fn behind(holds: &[Hold], scale_ups: &[ScaleUp]) -> Self {
        let mut limits = Self::default();
        for hold in holds {
            if let (HoldReason::Throttled, Some(until)) = (hold.reason, hold.until) {
                limits.throttled_until.insert(hold.node_group.clone(), until);
            }
        }
        // A batch holds the nodes of all pods or of none, so one that holds any is above every pod's priority.
        let batching = holds.iter().find(|hold| hold.reason == HoldReason::Batching);
        limits.batch = batching.and_then(|hold| hold.until).map(|until| OpenBatch { priority: i32::MAX, until });
        if holds.iter().any(|hold| hold.reason == HoldReason::MaxNodesPerScaleUp) {
            // The cap was reached, so it equals the number of nodes that were not held.
            let planned = scale_ups.iter().map(|scale_up| scale_up.delta).sum();
            limits.max_nodes = Some(holds.iter().filter_map(|hold| hold.launches).fold(planned, u32::saturating_sub));
        }
        limits
    }
}

/// A large batch of pods that is still arriving. Its pods cost less if they are packed together, so their launches wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenBatch {
    /// The priority of its typical pod. If a pod of higher priority needs a new node, nothing waits:
    /// a node launched for that pod alone could be filled by the batch before the scheduler tried the pod again.
    pub priority: i32,
    /// When it closes at the latest.
    pub until: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub struct LaunchAdmission {
    /// One for each [`ScaleUp`]: the positions in its `nodes` of those to launch now.
    pub admitted: Vec<Vec<usize>>,
    pub holds: Vec<Hold>,
    /// Why each of the other nodes waits.
    pub held: BTreeMap<NodePosition, HoldReason>,
}

/// The index of a [`ScaleUp`], and the position in its `nodes`.
pub type NodePosition = (usize, usize);

/// Nodes that start together or wait together: those of an all-or-nothing set, or one that is in none.
#[derive(Default)]
struct Candidate {
    /// Never empty.
    nodes: Vec<NodePosition>,
    /// The highest priority of their pods. `None` for a node that only meets a minimum size.
    priority: Option<i32>,
    is_set: bool,
}

fn candidates(scale_ups: &[ScaleUp], snapshot: &Snapshot) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let mut sets: BTreeMap<&AtomicSetId, Candidate> = BTreeMap::new();
    for (index, scale_up) in scale_ups.iter().enumerate() {
        for (position, node) in scale_up.nodes.iter().enumerate() {
            let priority = highest_priority(node, snapshot);
            if node.atomic_sets.is_empty() {
                candidates.push(Candidate { nodes: vec![(index, position)], priority, is_set: false });
            }
            for id in &node.atomic_sets {
                let set = sets.entry(id).or_insert(Candidate { is_set: true, ..Candidate::default() });
                set.nodes.push((index, position));
                set.priority = set.priority.max(priority);
            }
        }
    }
    candidates.extend(with_whole_groups(sets));
    // A cloud that runs short fails the last launches of a request, so sets come before single nodes, and one after
    // another. Otherwise the groups take turns, so that none waits merely because of its name.
    candidates.sort_by_key(|candidate| (Reverse(candidate.priority), !candidate.is_set, candidate.nodes[0].1));
    candidates
}

/// A group with `zeroOrMaxNodeScaling` starts with each set that has a node in it, so that neither is split.
fn with_whole_groups(sets: BTreeMap<&AtomicSetId, Candidate>) -> Vec<Candidate> {
    let (groups, others): (Vec<_>, Vec<_>) = sets.into_iter().partition(|(id, _)| id.is_node_group());
    let mut candidates: Vec<Candidate> = others.into_iter().map(|(_, set)| set).collect();
    for (_, mut joined) in groups {
        let in_group: BTreeSet<NodePosition> = joined.nodes.iter().copied().collect();
        for set in candidates.extract_if(.., |set| set.nodes.iter().any(|node| in_group.contains(node))) {
            joined.nodes.extend(set.nodes);
            joined.priority = joined.priority.max(set.priority);
        }
        joined.nodes.sort();
        joined.nodes.dedup();
        candidates.push(joined);
    }
    candidates
}

/// Where not all may start, the nodes for the pods of the highest priority do. An all-or-nothing set is never split, so
/// one that is larger than the cap starts whole in a round of its own.
pub fn admit_launches(scale_ups: &[ScaleUp], snapshot: &Snapshot, limits: &LaunchLimits) -> LaunchAdmission {
    let candidates = candidates(scale_ups, snapshot);
    let is_urgent = |candidate: &Candidate| candidate.priority > limits.batch.map(|batch| batch.priority);
    let is_batching = limits.batch.is_some() && !candidates.iter().any(is_urgent);
    let is_throttled = |(index, _): &NodePosition| limits.throttled_until.contains_key(&scale_ups[*index].node_group);

    let mut admission = LaunchAdmission { admitted: vec![Vec::new(); scale_ups.len()], ..LaunchAdmission::default() };
    let mut started: BTreeSet<NodePosition> = BTreeSet::new();
    for mut candidate in candidates {
        // Sets can share a node, which starts with the first of them that does.
        candidate.nodes.retain(|node| !started.contains(node));
        let is_first_set = candidate.is_set && started.is_empty();
        let is_over_cap = |max: u32| started.len() + candidate.nodes.len() > max as usize && !is_first_set;
        let reason = if candidate.nodes.iter().any(is_throttled) {
            HoldReason::Throttled
        } else if is_batching && candidate.priority.is_some() {
            HoldReason::Batching
        } else if limits.max_nodes.is_some_and(is_over_cap) {
            HoldReason::MaxNodesPerScaleUp
        } else {
            for (index, position) in candidate.nodes {
                admission.admitted[index].push(position);
                admission.held.remove(&(index, position));
                started.insert((index, position));
            }
            continue;
        };
        admission.held.extend(candidate.nodes.into_iter().map(|node| (node, reason)));
    }

    let mut counts: BTreeMap<(&Str, HoldReason), u32> = BTreeMap::new();
    for (&(index, _), &reason) in &admission.held {
        *counts.entry((&scale_ups[index].node_group, reason)).or_default() += 1;
    }
    admission.holds = counts.into_iter().map(|((group, reason), count)| hold(group, reason, count, limits)).collect();
    admission
}

fn highest_priority(node: &NewNode, snapshot: &Snapshot) -> Option<i32> {
    node.pods.iter().filter_map(|pod| snapshot.unbound_pods.get(pod)).map(|pod| pod.shape.priority).max()
}

fn hold(group: &Str, reason: HoldReason, launches: u32, limits: &LaunchLimits) -> Hold {
    let mut hold = Hold {
        node_group: group.clone(),
        node: None,
        launches: Some(launches),
        reason,
        message: String::new(),
        until: None,
        flag: None,
    };
    match reason {
        HoldReason::Throttled => {
            hold.until = limits.throttled_until.get(group).copied();
            hold.message = match hold.until {
                Some(_) => "the cloud could not take the last request".into(),
                None => "they are launched together with nodes of a group that the cloud is throttling".into(),
            };
            hold.flag = Some("--throttle-backoff-duration".into());
        }
        HoldReason::Batching => {
            hold.message = "many pods are still arriving, and cost less if they are packed together".into();
            hold.until = limits.batch.map(|batch| batch.until);
            hold.flag = Some("--large-batch-max-duration".into());
        }
        _ => {
            let max = limits.max_nodes.unwrap_or(0) as usize;
            hold.message =
                format!("one round launches at most {}, for the pods of the highest priority", count(max, "node"));
            hold.flag = Some("--max-nodes-per-scaleup".into());
        }
    }
    hold
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::{Object, ObjectKey, Pod, PodShape, Store};
    use std::sync::Arc;

    /// A group, why its launches wait, and how many do.
    type HeldLaunches = (Str, HoldReason, u32);

    /// Group `a` has three nodes for pods of priority 0, and group `b` one for priority 0 and one for priority 100.
    fn admit(limits: LaunchLimits) -> (Vec<Vec<usize>>, Vec<HeldLaunches>) {
        let mut store = Store::default();
        let mut scale_ups = Vec::new();
        for (group, priorities) in [("a", vec![0, 0, 0]), ("b", vec![0, 100])] {
            let mut nodes = Vec::new();
            for (index, priority) in priorities.into_iter().enumerate() {
                let key = ObjectKey::new("default", format!("{group}-{index}"));
                let shape = Arc::new(PodShape { priority, ..PodShape::default() });
                store.apply(Object::Pod(Pod { key: key.clone(), shape, ..Pod::default() }));
                nodes.push(NewNode { pods: vec![key], ..NewNode::default() });
            }
            scale_ups.push(ScaleUp { node_group: group.into(), delta: nodes.len() as u32, nodes, create: None });
        }
        let admission = admit_launches(&scale_ups, store.snapshot(), &limits);
        let holds = admission.holds.into_iter().map(|hold| (hold.node_group, hold.reason, hold.launches.unwrap()));
        (admission.admitted, holds.collect())
    }

    #[test]
    fn each_hold_of_a_launch_names_its_flag() {
        let flag = |reason| hold(&"a".into(), reason, 1, &LaunchLimits::default()).flag.unwrap();
        assert_eq!(flag(HoldReason::Throttled), "--throttle-backoff-duration");
        assert_eq!(flag(HoldReason::Batching), "--large-batch-max-duration");
        assert_eq!(flag(HoldReason::MaxNodesPerScaleUp), "--max-nodes-per-scaleup");
    }

    #[test]
    fn the_cap_lets_the_highest_priority_through_whatever_its_groups_name() {
        let (admitted, holds) = admit(LaunchLimits { max_nodes: Some(2), ..LaunchLimits::default() });
        assert_eq!(admitted, [vec![0], vec![1]]);
        let reason = HoldReason::MaxNodesPerScaleUp;
        assert_eq!(holds, [("a".into(), reason, 2), ("b".into(), reason, 1)]);
    }

    #[test]
    fn an_open_batch_holds_every_launch_unless_a_pod_of_higher_priority_needs_one() {
        let under_batch = |priority: i32| {
            admit(LaunchLimits {
                batch: Some(OpenBatch { priority, until: Timestamp::UNIX_EPOCH }),
                ..LaunchLimits::default()
            })
        };
        let (admitted, holds) = under_batch(100);
        assert!(admitted.iter().all(Vec::is_empty));
        assert_eq!(holds, [("a".into(), HoldReason::Batching, 3), ("b".into(), HoldReason::Batching, 2)]);
        assert_eq!(under_batch(0), (vec![vec![0, 1, 2], vec![1, 0]], Vec::new()));
    }
}
