//! Attaches and detaches CSI volumes, for drivers that have an attach limit.

use super::Context;
use super::cache::get;
use super::kubelet::{is_finished, node_of};
use super::work_queue::{WorkQueue, Write};
use crate::instances::FakeInstance;
use bellows_model::keys;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::json;
use std::collections::HashSet;
use std::sync::Arc;

/// Returns the uids of the pods whose volumes are all ready to be mounted.
pub(super) fn reconcile(ctx: &Context, queue: &mut WorkQueue) -> HashSet<String> {
    let attachments = ctx.cache.attachments.state();
    let mut attacher = Attacher { ctx, attachments, desired: HashSet::new(), requested: Vec::new() };
    // A fixed order gives a node's last free attachment slot to the same pod in every tick.
    let mut pods = ctx.cache.pods.state();
    pods.sort_by_key(|pod| pod.uid());

    let mut mountable_pods = HashSet::new();
    for pod in pods.iter().filter(|pod| !is_finished(pod)) {
        let Some(instance) = ctx.registered_instance(node_of(pod)) else { continue };
        let mut is_mountable = true;
        for volume in volumes_of(pod, ctx) {
            is_mountable &= volume.is_some_and(|volume| attacher.attach(&volume, instance, queue));
        }
        if is_mountable {
            mountable_pods.extend(pod.uid());
        }
    }

    for attachment in &attacher.attachments {
        if !attacher.desired.contains(&attachment.name_any())
            && let Some(instance) = ctx.instances.get(attachment.spec.node_name.as_str())
            && (instance.has_live_kubelet() || is_released(&instance.name, ctx))
        {
            let detach = || vec![Write::delete::<VolumeAttachment>(&attachment.metadata)];
            queue.after(instance.config.delays.detach.0, format!("detach {}", attachment.name_any()), detach);
        }
    }
    mountable_pods
}

/// Only a kubelet can unmount a volume. Without one, Kubernetes detaches it early only from a node that has the
/// out-of-service taint and none of its pods.
fn is_released(name: &str, ctx: &Context) -> bool {
    let Some(node) = get(&ctx.cache.nodes, name) else { return false };
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let has_volumes = |pod: &Arc<Pod>| node_of(pod) == name && !volumes_of(pod, ctx).is_empty();
    taints.any(|taint| taint.key == keys::OUT_OF_SERVICE_TAINT) && !ctx.cache.pods.state().iter().any(has_volumes)
}

/// For each of the pod's claims, its volume if it is bound.
fn volumes_of(pod: &Pod, ctx: &Context) -> Vec<Option<Arc<PersistentVolume>>> {
    let claims = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let ephemeral = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone()).or(ephemeral)
    });
    let volume_of = |claim: String| {
        let claim = ctx.cache.claims.get(&ObjectRef::new(&claim).within(&pod.namespace()?))?;
        get(&ctx.cache.volumes, claim.spec.as_ref()?.volume_name.as_ref()?)
    };
    claims.map(volume_of).collect()
}

struct Attacher<'a> {
    ctx: &'a Context<'a>,
    attachments: Vec<Arc<VolumeAttachment>>,
    /// The names of the attachments that some pod needs. The others are detached.
    desired: HashSet<String>,
    /// The attachments requested in this tick, which the cache does not show yet.
    requested: Vec<DriverOnNode>,
}

#[derive(PartialEq)]
struct DriverOnNode {
    node: String,
    driver: String,
}

impl Attacher<'_> {
    /// Takes the next step toward attaching a volume to an instance, and returns whether it can be mounted there.
    fn attach(&mut self, volume: &PersistentVolume, instance: &FakeInstance, queue: &mut WorkQueue) -> bool {
        let Some(spec) = &volume.spec else { return true };
        let Some(csi) = &spec.csi else { return true };
        let node = instance.name.as_str();
        if !self.ctx.cache.runs_driver(node, &csi.driver) {
            return false;
        }
        let driver = instance.config.actual.drivers().iter().find(|driver| driver.name == csi.driver);
        let Some(limit) = driver.and_then(|driver| driver.attach_limit) else { return true };

        let volume_name = volume.name_any();
        let name = format!("{node}.{volume_name}");
        self.desired.insert(name.clone());
        if let Some(attachment) = get(&self.ctx.cache.attachments, &name) {
            let is_attached = attachment.status.as_ref().is_some_and(|status| status.attached);
            if !is_attached {
                let finish =
                    || vec![Write::status::<VolumeAttachment>(&attachment.metadata, json!({"attached": true}))];
                queue.after(instance.config.delays.attach.0, format!("attach {name}"), finish);
            }
            return is_attached;
        }

        let target = DriverOnNode { node: node.into(), driver: csi.driver.clone() };
        let is_shareable = spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many"));
        if self.attachment_count(&target) < limit as usize && (is_shareable || !self.has_attachment(&volume_name)) {
            self.requested.push(target);
            let spec =
                json!({"attacher": csi.driver, "nodeName": node, "source": {"persistentVolumeName": volume_name}});
            queue.now(format!("request {name}"), || {
                vec![Write::create::<VolumeAttachment>(json!({"metadata": {"name": name}, "spec": spec}))]
            });
        }
        false
    }

    fn attachment_count(&self, target: &DriverOnNode) -> usize {
        let specs = self.attachments.iter().map(|attachment| &attachment.spec);
        let existing = specs.filter(|spec| spec.node_name == target.node && spec.attacher == target.driver).count();
        existing + self.requested.iter().filter(|requested| *requested == target).count()
    }

    fn has_attachment(&self, volume: &str) -> bool {
        let mut sources = self.attachments.iter().map(|attachment| &attachment.spec.source);
        sources.any(|source| source.persistent_volume_name.as_deref() == Some(volume))
    }
}
