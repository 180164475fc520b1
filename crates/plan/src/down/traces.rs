//! Spots a binding in a single change, since a trace can come and go between two looks at a node.

use super::Removal;
use bellows_model::{Object, PersistentVolume, PodRole, Store};

impl Removal {
    /// How `update`, which `store` does not hold yet, shows that the scheduler has chosen this node.
    pub fn trace_in(&self, update: &Object, store: &Store) -> Option<String> {
        let here = Some(&self.node);
        match update {
            Object::Pod(pod) => {
                let before = store.pod(&pod.key).filter(|before| before.uid == pod.uid);
                if pod.node.as_ref() == here && pod.shape.role == PodRole::Workload {
                    let is_known = before.is_some_and(|it| it.node.as_ref() == here)
                        || pod.phase == bellows_model::Phase::Finished;
                    return (!is_known).then(|| format!("pod {} has landed on it", pod.key));
                }
                (pod.nominated_node.as_ref() == here && before.is_none_or(|it| it.nominated_node.as_ref() != here))
                    .then(|| format!("pod {} nominated it", pod.key))
            }
            Object::Claim(claim) if claim.selected_node.as_ref() == here => {
                let before = store.snapshot().claims.get(&claim.key).filter(|before| before.uid == claim.uid);
                before
                    .is_none_or(|it| it.selected_node.as_ref() != here)
                    .then(|| format!("claim {} selected it", claim.key))
            }
            Object::Volume(volume) => {
                let claim = volume.claim.as_ref()?;
                let before = store.snapshot().volumes.get(&volume.name);
                (before.is_none_or(|it| it.claim.as_ref() != Some(claim)) && self.holds(volume, store))
                    .then(|| format!("its volume {} was reserved for claim {}", volume.name, claim.key))
            }
            _ => None,
        }
    }

    fn holds(&self, volume: &PersistentVolume, store: &Store) -> bool {
        let Some(node) = store.snapshot().nodes.get(&self.node) else { return false };
        let mut requirements =
            volume.affinity.iter().flat_map(|it| &it.0).flat_map(|term| term.labels.in_requirements());
        requirements.any(|it| self.per_node_keys.contains(&it.key) && it.matches(&node.labels))
    }
}
