//! The part of a packing problem that stays fixed while packings are tried.

use super::demand::PodSet;
use super::equivalence::{ClaimUsers, PodEquivalenceGroup, equivalence_groups};
use super::ids::PodGroupId;
use super::ordering::sort_for_placement;
use super::ranking::GroupRanking;
use crate::context::PlanningContext;
use bellows_fit::PodId;
use rustc_hash::FxHashMap;

pub(super) struct PackingProblem<'a> {
    /// In the order in which they are placed.
    pub pod_groups: Vec<PodEquivalenceGroup>,
    pub ranking: &'a GroupRanking,
    pod_group_ids: FxHashMap<PodId, PodGroupId>,
}

impl<'a> PackingProblem<'a> {
    pub fn new(
        context: &mut PlanningContext,
        pod_sets: &[PodSet],
        ranking: &'a GroupRanking,
        claim_users: &ClaimUsers,
    ) -> Self {
        let pod_groups = equivalence_groups(context, pod_sets, claim_users);
        let pod_groups = sort_for_placement(context, pod_groups);
        let mut pod_group_ids = FxHashMap::default();
        for id in PodGroupId::all(pod_groups.len()) {
            pod_group_ids.extend(pod_groups[id].pods.iter().map(|&pod| (pod, id)));
        }
        Self { pod_groups, ranking, pod_group_ids }
    }

    pub fn pod_group_ids(&self) -> impl Iterator<Item = PodGroupId> + use<> {
        PodGroupId::all(self.pod_groups.len())
    }

    /// The pod must be one of this problem's.
    pub fn pod_group_id(&self, pod: PodId) -> PodGroupId {
        self.pod_group_ids[&pod]
    }

    /// `None` for a pod that is not part of this problem.
    pub fn pod_group_of(&self, pod: PodId) -> Option<&PodEquivalenceGroup> {
        self.pod_group_ids.get(&pod).map(|&id| &self.pod_groups[id])
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = PodId> {
        self.pod_group_ids.keys().copied()
    }
}
