//! Attaches and detaches CSI volumes, for drivers that have an attach limit.

use super::Scene;
use super::chores::{Chores, Write};
use super::kubelet::{is_finished, node_of};
use super::view::named;
use crate::machines::Machine;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::json;
use std::collections::HashSet;
use std::sync::Arc;

/// Returns the uids of the pods whose volumes are all in place.
pub(super) fn plan(scene: &Scene, chores: &mut Chores) -> HashSet<String> {
    let mut attacher =
        Attacher { scene, attachments: scene.view.attachments.state(), wanted: HashSet::new(), asked: Vec::new() };
    let mut pods = scene.view.pods.state();
    pods.sort_by_key(|pod| pod.uid());
    let mut mountable = HashSet::new();
    for pod in pods.iter().filter(|pod| !is_finished(pod)) {
        let Some(machine) = scene.running(node_of(pod)) else { continue };
        let is_in_place =
            |volume: Option<Arc<PersistentVolume>>| volume.is_some_and(|it| attacher.attach(&it, machine, chores));
        if volumes_of(pod, scene).into_iter().map(is_in_place).filter(|in_place| !in_place).count() == 0 {
            mountable.extend(pod.uid());
        }
    }
    for attachment in attacher.attachments.iter().filter(|it| !attacher.wanted.contains(&it.name_any())) {
        if let Some(machine) = scene.running(&attachment.spec.node_name) {
            let detach = || vec![Write::delete::<VolumeAttachment>(&attachment.metadata)];
            chores.after(machine.config.delays.detach.0, format!("detach {}", attachment.name_any()), detach);
        }
    }
    mountable
}

/// For each of the pod's claims, its volume if it has one.
fn volumes_of(pod: &Pod, scene: &Scene) -> Vec<Option<Arc<PersistentVolume>>> {
    let claims = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let ephemeral = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone()).or(ephemeral)
    });
    let volume_of = |claim: String| {
        let claim = scene.view.claims.get(&ObjectRef::new(&claim).within(&pod.namespace()?))?;
        named(&scene.view.volumes, claim.spec.as_ref()?.volume_name.as_ref()?)
    };
    claims.map(volume_of).collect()
}

struct Attacher<'a> {
    scene: &'a Scene<'a>,
    attachments: Vec<Arc<VolumeAttachment>>,
    wanted: HashSet<String>,
    /// The node and driver of each attachment asked for in this tick.
    asked: Vec<(String, String)>,
}

impl Attacher<'_> {
    /// Takes the next step toward having a volume on a machine, and says whether it is there.
    fn attach(&mut self, volume: &PersistentVolume, machine: &Machine, chores: &mut Chores) -> bool {
        let Some((spec, csi)) = volume.spec.as_ref().and_then(|spec| Some((spec, spec.csi.as_ref()?))) else {
            return true;
        };
        let (node, volume_name) = (machine.name.as_str(), volume.name_any());
        if !self.scene.view.runs_driver(node, &csi.driver) {
            return false;
        }
        let driver = machine.config.machine.drivers().iter().find(|driver| driver.name == csi.driver);
        let Some(limit) = driver.and_then(|driver| driver.attach_limit) else { return true };
        let name = format!("{node}.{volume_name}");
        self.wanted.insert(name.clone());
        if let Some(attachment) = named(&self.scene.view.attachments, &name) {
            let is_attached = attachment.status.as_ref().is_some_and(|status| status.attached);
            if !is_attached {
                let finish =
                    || vec![Write::status::<VolumeAttachment>(&attachment.metadata, json!({"attached": true}))];
                chores.after(machine.config.delays.attach.0, format!("attach {name}"), finish);
            }
            return is_attached;
        }
        let slot = (node.to_owned(), csi.driver.clone());
        let in_use =
            self.attachments.iter().filter(|it| it.spec.node_name == node && it.spec.attacher == csi.driver).count()
                + self.asked.iter().filter(|asked| **asked == slot).count();
        let is_shareable = spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many"));
        let is_elsewhere =
            self.attachments.iter().any(|it| it.spec.source.persistent_volume_name.as_ref() == Some(&volume_name));
        if in_use < limit as usize && (is_shareable || !is_elsewhere) {
            self.asked.push(slot);
            let spec =
                json!({"attacher": csi.driver, "nodeName": node, "source": {"persistentVolumeName": volume_name}});
            chores.now(format!("request {name}"), || {
                vec![Write::create::<VolumeAttachment>(json!({"metadata": {"name": name}, "spec": spec}))]
            });
        }
        false
    }
}
