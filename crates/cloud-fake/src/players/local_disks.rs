//! Plays the local static provisioner: one PersistentVolume for each disk, made anew when released.

use super::Scene;
use super::chores::{Chores, Write};
use super::provisioner::{affinity, is_released};
use super::view::named;
use bellows_model::quantity::format_bytes;
use bellows_model::{Labels, keys};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;

pub(super) fn plan(scene: &Scene, chores: &mut Chores) {
    for machine in scene.all_running().filter(|it| it.has_been_up_for(it.config.delays.local_volumes)) {
        let disks =
            machine.config.machine.disks().iter().flat_map(|disks| std::iter::repeat_n(disks, disks.count as usize));
        for (index, disk) in disks.enumerate() {
            let name = format!("{}-disk-{index}", machine.name);
            match named(&scene.view.volumes, &name) {
                Some(volume) if is_released(&volume) => {
                    chores.now(format!("wipe {name}"), || vec![Write::delete::<PersistentVolume>(&volume.metadata)]);
                }
                Some(_) => {}
                None => chores.now(format!("publish {name}"), || {
                    let spec = json!({
                        "storageClassName": disk.storage_class,
                        "capacity": {"storage": format_bytes(disk.size)},
                        "accessModes": disk.access_modes,
                        "volumeMode": disk.volume_mode,
                        "persistentVolumeReclaimPolicy": "Retain",
                        "local": {"path": format!("/mnt/disks/{index}")},
                        "nodeAffinity": affinity(&Labels::from_iter([(keys::HOSTNAME, machine.name.clone())])),
                    });
                    vec![Write::create::<PersistentVolume>(
                        json!({"metadata": {"name": name, "labels": disk.labels}, "spec": spec}),
                    )]
                }),
            }
        }
    }
}
