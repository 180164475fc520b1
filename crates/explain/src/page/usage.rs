//! How full a node is: the bars on its tile.

use bellows_model::{ClaimSpec, NodeDriver, ObjectKey, Pod, Resources, Snapshot, Str};
use bellows_plan::PoolUsage;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Serialize)]
pub(super) struct NodeUsage {
    /// In millicores.
    cpu: Usage,
    /// In bytes.
    memory: Usage,
    /// Of whichever kind of GPU the node has.
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<Usage>,
    /// In percent of the busiest pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    devices: Option<Usage>,
    /// Attached volumes, of the CSI driver that is nearest to its attach limit.
    slots: Usage,
}

#[derive(Default, Serialize)]
struct Usage {
    used: i64,
    /// Zero if it is not known.
    total: i64,
}

impl Usage {
    fn per_mille(&self) -> i64 {
        self.used * 1000 / self.total.max(1)
    }
}

impl NodeUsage {
    pub fn new<'a>(
        pods: impl Iterator<Item = &'a Arc<Pod>>,
        allocatable: &Resources,
        drivers: &[NodeDriver],
        snapshot: &Snapshot,
    ) -> Self {
        let mut requested = Resources::default();
        // These are sets, since pods that share a volume take one slot between them.
        let mut volumes_by_driver: BTreeMap<Str, BTreeSet<ObjectKey>> = BTreeMap::new();
        for pod in pods {
            requested.add(&pod.shape.requests);
            for disk in &pod.shape.inline_disks {
                let handle = ObjectKey::global(disk.id.handle.clone());
                volumes_by_driver.entry(disk.id.driver.clone()).or_default().insert(handle);
            }
            for (claim, template) in pod.claim_keys() {
                if let Some(driver) = driver_of_claim(snapshot, &claim, template) {
                    volumes_by_driver.entry(driver).or_default().insert(claim);
                }
            }
        }
        let slots_by_driver = drivers.iter().filter_map(|driver| {
            let used = volumes_by_driver.get(&driver.name).map_or(0, BTreeSet::len);
            Some(Usage { used: used as i64, total: i64::from(driver.attach_limit?) })
        });
        Self {
            cpu: Usage { used: requested.cpu, total: allocatable.cpu },
            memory: Usage { used: requested.memory, total: allocatable.memory },
            gpu: allocatable.gpu().map(|(name, total)| Usage { used: requested.get(name), total }),
            devices: None,
            slots: slots_by_driver.max_by_key(Usage::per_mille).unwrap_or_default(),
        }
    }

    pub fn with_devices(self, pools: &[PoolUsage]) -> Self {
        let percent = pools.iter().map(|pool| (pool.share * 100.0).round() as i64).max();
        Self { devices: percent.map(|used| Usage { used, total: 100 }), ..self }
    }
}

/// The CSI driver of the claim's volume, or of its storage class while it has none. `template` stands for a generic
/// ephemeral volume's claim that does not exist yet.
fn driver_of_claim(snapshot: &Snapshot, key: &ObjectKey, template: Option<&Arc<ClaimSpec>>) -> Option<Str> {
    let claim = snapshot.claims.get(key);
    if let Some(volume) = claim.and_then(|claim| snapshot.volumes.get(claim.volume.as_ref()?)) {
        return volume.disk.as_ref().map(|disk| disk.driver.clone());
    }
    let spec = claim.map(|claim| &claim.spec).or(template)?;
    Some(snapshot.storage_classes.get(spec.class.as_ref()?)?.driver())
}
