//! Finds the members of gangs that a scheduler may be holding for a node without any sign of it.
//!
//! Coscheduling chooses a member's node, and holds the pod at `Permit` until its gang is complete or a timeout passes.
//! It then binds the pod without looking at the node again. Before Kubernetes 1.35 nothing in the API shows that choice.

use bellows_model::{Kind, ObjectKey, Pod, Snapshot};
use std::sync::Arc;
use std::time::Duration;

/// Coscheduling's default for a PodGroup without `scheduleTimeoutSeconds`.
const DEFAULT_HOLD: Duration = Duration::from_secs(60);
/// kube-scheduler holds no pod for longer.
const MAX_HOLD: Duration = Duration::from_mins(15);

/// Of the unbound members that the node could have been chosen for, the one that can be held longest, and for how long.
pub(super) fn longest_hold<'a>(snapshot: &'a Snapshot, node: &str) -> Option<(&'a ObjectKey, Duration)> {
    let node = snapshot.nodes.get(node)?;
    let may_be_held = |pod: &&Arc<Pod>| {
        pod.shape.pod_group.as_ref().is_some_and(|group| group.kind == Kind::CoschedulingPodGroup)
            && pod.awaits_binding()
            && pod.shape.node_rules.selects(node)
    };
    let hold_of = |pod: &Pod| {
        let timeout = snapshot.pod_group_of(pod).and_then(|group| group.schedule_timeout);
        timeout.unwrap_or(DEFAULT_HOLD).min(MAX_HOLD)
    };
    snapshot.unbound_pods.values().filter(may_be_held).map(|pod| (&pod.key, hold_of(pod))).max_by_key(|(_, hold)| *hold)
}

#[cfg(test)]
mod tests {
    use crate::disruption::tests::{Drain, key, pod};
    use bellows_model::{Kind, Object, Pod, PodGroup, PodGroupRef, PodShape};
    use std::sync::Arc;
    use std::time::Duration;

    /// The second at which a node's pod is evicted while a member of such a group is unbound.
    fn evicted_at(kind: Kind, schedule_timeout: Option<Duration>) -> u64 {
        let mut drain = Drain::of(&["a"]);
        let group = PodGroup { key: key("train"), min_members: 2, schedule_timeout, ..PodGroup::default() };
        drain.cluster.apply(Object::PodGroup(kind, group));
        let reference = PodGroupRef { kind, name: "train".into(), part: None, replica: None, task: None };
        let shape = Arc::new(PodShape { pod_group: Some(Box::new(reference)), ..PodShape::default() });
        drain.cluster.apply(Object::Pod(Pod { shape, ..pod("train-0", None) }));
        drain.run_until(1000).into_iter().find(|(_, action)| action == "evict a").unwrap().0
    }

    #[test]
    fn no_drain_starts_within_the_time_for_which_coscheduling_may_hold_a_pod_for_it() {
        let usual = evicted_at(Kind::VolcanoPodGroup, None);
        assert_eq!(evicted_at(Kind::CoschedulingPodGroup, None), usual + 60);
        assert_eq!(evicted_at(Kind::CoschedulingPodGroup, Some(Duration::from_secs(10))), usual + 10);
        assert_eq!(evicted_at(Kind::CoschedulingPodGroup, Some(Duration::from_hours(1))), usual + 900);
    }
}
