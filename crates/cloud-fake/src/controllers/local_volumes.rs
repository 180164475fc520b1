//! Simulates the local static provisioner: one PersistentVolume for each disk, recreated when it is released.

use super::Context;
use super::cache::get;
use super::provisioner::{affinity, is_released};
use super::work_queue::{WorkQueue, Write};
use bellows_model::quantity::format_bytes;
use bellows_model::{Labels, keys};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;

pub(super) fn reconcile(ctx: &Context, queue: &mut WorkQueue) {
    for instance in ctx.registered_instances() {
        if !instance.has_been_registered_for(instance.config.delays.local_volumes) {
            continue;
        }
        let disks =
            instance.config.actual.disks().iter().flat_map(|disks| std::iter::repeat_n(disks, disks.count as usize));
        for (index, disk) in disks.enumerate() {
            let name = format!("{}-disk-{index}", instance.name);
            match get(&ctx.cache.volumes, &name) {
                Some(volume) if is_released(&volume) => {
                    queue.now(format!("wipe {name}"), || vec![Write::delete::<PersistentVolume>(&volume.metadata)]);
                }
                Some(_) => {}
                None => queue.now(format!("publish {name}"), || {
                    let spec = json!({
                        "storageClassName": disk.storage_class,
                        "capacity": {"storage": format_bytes(disk.size)},
                        "accessModes": disk.access_modes,
                        "volumeMode": disk.volume_mode,
                        "persistentVolumeReclaimPolicy": "Retain",
                        "local": {"path": format!("/mnt/disks/{index}")},
                        "nodeAffinity": affinity(&Labels::from_iter([(keys::HOSTNAME, instance.name.clone())])),
                    });
                    vec![Write::create::<PersistentVolume>(
                        json!({"metadata": {"name": name, "labels": disk.labels}, "spec": spec}),
                    )]
                }),
            }
        }
    }
}
