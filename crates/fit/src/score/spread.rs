//! The PodTopologySpread score.

use super::{MAX_SCORE, share};
use crate::NodeId;
use crate::topology::{CounterId, Domain, Topology};
use bellows_model::{Pod, Snapshot, SpreadConstraint, keys};
use rustc_hash::FxHashSet;

/// The topology key and `maxSkew` of each constraint that the scheduler gives a pod with none of its own.
const SYSTEM_DEFAULTS: [(&str, u32); 2] = [(keys::HOSTNAME, 3), (keys::ZONE, 5)];

/// A pod's `ScheduleAnyway` constraints, or the system defaults.
#[derive(Debug)]
pub(super) struct SoftSpread {
    constraints: Vec<CountedConstraint>,
    /// A node that lacks any of the keys gets 0. That is not so for the defaults, so that nodes need no zone.
    requires_all_keys: bool,
}

#[derive(Debug)]
struct CountedConstraint {
    counter: CounterId,
    max_skew: u32,
    is_by_hostname: bool,
}

/// Kept between calls, so that a call need not allocate.
#[derive(Debug, Default)]
pub(super) struct SpreadBuffers {
    scored: Vec<ScoredNode>,
    domains: FxHashSet<Option<Domain>>,
}

/// A feasible node that has the required keys.
#[derive(Debug)]
struct ScoredNode {
    id: NodeId,
    /// Its index among the feasible nodes.
    position: usize,
    /// Rises with the matching pods in its domains, so less is better.
    penalty: f64,
}

impl SoftSpread {
    /// Finds or builds the counters. `None` if no soft constraint applies to the pod.
    pub fn of(pod: &Pod, snapshot: &Snapshot, topology: &mut Topology) -> Option<Self> {
        let own = pod.shape.soft_spread();
        // A `DoNotSchedule` constraint turns the defaults off too.
        let has_own = !own.is_empty() || !pod.shape.spread.is_empty();
        let defaults = if has_own { Vec::new() } else { system_defaults(pod, snapshot) };
        let counted = |constraint: &SpreadConstraint| CountedConstraint {
            counter: topology.soft_spread_counter(pod, constraint, own),
            max_skew: constraint.max_skew,
            is_by_hostname: constraint.topology_key == keys::HOSTNAME,
        };
        let constraints: Vec<_> = own.iter().chain(&defaults).map(counted).collect();
        (!constraints.is_empty()).then_some(Self { constraints, requires_all_keys: has_own })
    }

    /// The nodes with the lowest penalty get 100. The others lose what they have above that, as a share of the highest.
    pub fn score(&self, topology: &Topology, buffers: &mut SpreadBuffers, feasible: &[NodeId], scores: &mut [i64]) {
        let SpreadBuffers { scored, domains } = buffers;
        scored.clear();
        for (position, &id) in feasible.iter().enumerate() {
            let has_key = |constraint: &CountedConstraint| topology.domain(constraint.counter, id).is_some();
            if !self.requires_all_keys || self.constraints.iter().all(has_key) {
                scored.push(ScoredNode { id, position, penalty: 0.0 });
            }
        }
        for constraint in &self.constraints {
            constraint.add_penalties(topology, scored, domains);
        }

        scores.fill(0);
        let mut lowest = i64::MAX;
        let mut highest = 0;
        for node in scored.iter() {
            let penalty = node.penalty.round() as i64;
            scores[node.position] = penalty;
            lowest = lowest.min(penalty);
            highest = highest.max(penalty);
        }
        for node in scored.iter() {
            let score = &mut scores[node.position];
            *score = if highest == 0 { MAX_SCORE } else { share(highest - (*score - lowest), highest) };
        }
    }
}

impl CountedConstraint {
    fn add_penalties(&self, topology: &Topology, nodes: &mut [ScoredNode], domains: &mut FxHashSet<Option<Domain>>) {
        let domain_count = if self.is_by_hostname {
            nodes.len()
        } else {
            // The scheduler counts the nodes that lack the key as one more domain.
            domains.clear();
            for node in nodes.iter() {
                domains.insert(topology.domain(self.counter, node.id));
            }
            domains.len()
        };
        // With many domains each holds few pods, so each pod counts for more.
        let per_pod = ((domain_count + 2) as f64).ln();
        // Adding the same to every node makes their differences a smaller share of the highest penalty.
        let base = f64::from(self.max_skew.saturating_sub(1));
        for node in nodes {
            if let Some(count) = topology.count(self.counter, node.id) {
                node.penalty += f64::from(count) * per_pod + base;
            }
        }
    }
}

/// They spread the pods that the pod's controller selects. There are none if it has no selector.
fn system_defaults(pod: &Pod, snapshot: &Snapshot) -> Vec<SpreadConstraint> {
    let Some(selector) = snapshot.controller_of(pod).and_then(|controller| controller.selector.as_ref()) else {
        return Vec::new();
    };
    let constraint = |(key, max_skew): (&str, u32)| SpreadConstraint {
        selector: Some(selector.clone()),
        topology_key: key.into(),
        max_skew,
        min_domains: 1,
        honors_affinity: true,
        honors_taints: false,
    };
    SYSTEM_DEFAULTS.map(constraint).into()
}
