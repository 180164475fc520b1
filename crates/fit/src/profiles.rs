//! Applies a scheduler profile to a pod.
//!
//! Most settings are the same as a change to the pod's spec, such as a further node affinity or one request fewer. So the
//! prepared pod gets a shape with those changes, and the filters and all that reads that shape follow without knowing of it.

use crate::claims::VolumeNeeds;
use crate::{PodOrigin, Simulation};
use bellows_model::{
    FilterPlugin, LabelSelector, Pod, PodShape, Requirement, Resources, SchedulerProfile, SchedulerProfiles, Snapshot,
    SpreadConstraint, Str, Toleration,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The labels in which the pods of one StatefulSet differ.
const PER_POD_LABELS: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];

/// The kubelet refuses a pod that fails one of these, whatever the scheduler does. So no pod is evicted for a node that does.
const CHECKED_BY_KUBELET: [FilterPlugin; 4] = [
    FilterPlugin::NodeResourcesFit,
    FilterPlugin::NodeAffinity,
    FilterPlugin::NodePorts,
    FilterPlugin::NodeDeclaredFeatures,
];

#[derive(Debug, Default)]
pub(crate) struct Profiles {
    profiles: SchedulerProfiles,
    /// By namespace, the address of the pod's own shape, and whether the pod is moved.
    applied: FxHashMap<(Str, usize, bool), AppliedProfile>,
    /// By the address of a changed shape, so that a prepared pod can be prepared again.
    originals: FxHashMap<usize, Arc<PodShape>>,
}

#[derive(Clone, Debug)]
pub(crate) struct AppliedProfile {
    pub profile: Arc<SchedulerProfile>,
    pub original: Arc<PodShape>,
    pub shape: Arc<PodShape>,
}

impl Simulation {
    /// Call this before any pod is prepared.
    pub fn set_profiles(&mut self, profiles: SchedulerProfiles) {
        self.profiles = Profiles { profiles, ..Profiles::default() };
    }
}

impl Profiles {
    /// `None` for a pod that no profile judges.
    pub fn apply(&mut self, pod: &Pod, origin: PodOrigin, snapshot: &Snapshot) -> Option<AppliedProfile> {
        let profile = self.profiles.of(&pod.shape)?;
        let original = self.originals.get(&(Arc::as_ptr(&pod.shape) as usize)).unwrap_or(&pod.shape).clone();
        let is_moved = origin.is_moved();
        let key = (pod.key.namespace.clone(), Arc::as_ptr(&original) as usize, is_moved);
        if let Some(applied) = self.applied.get(&key) {
            return Some(applied.clone());
        }
        let unchanged = Pod { shape: original.clone(), ..pod.clone() };
        let shape = Arc::new(shape_under(profile, &unchanged, is_moved, snapshot));
        self.originals.insert(Arc::as_ptr(&shape) as usize, original.clone());
        let applied = AppliedProfile { profile: profile.clone(), original, shape };
        self.applied.insert(key, applied.clone());
        Some(applied)
    }
}

impl AppliedProfile {
    pub fn relax(&self, needs: &mut VolumeNeeds) {
        if self.profile.disables(FilterPlugin::VolumeRestrictions) {
            needs.single_pod_claims.clear();
        }
        if self.profile.disables(FilterPlugin::NodeVolumeLimits) {
            needs.disks.clear();
        }
        needs.ignores_zone_labels = self.profile.disables(FilterPlugin::VolumeZone);
    }
}

fn shape_under(profile: &SchedulerProfile, pod: &Pod, is_moved: bool, snapshot: &Snapshot) -> PodShape {
    let mut shape = PodShape::clone(&pod.shape);
    shape.requests = shape.requests.iter().filter(|(resource, _)| !profile.ignores(resource)).collect();
    if let Some(added) = &profile.added_affinity {
        let own = shape.node_rules.affinity.take();
        shape.node_rules.affinity = Some(own.map_or_else(|| added.clone(), |own| own.and(added)));
    }
    if shape.spread.is_empty()
        && shape.soft_spread().is_empty()
        && let Some(selector) = default_selector(pod, snapshot)
    {
        let selecting = |rule: &SpreadConstraint| SpreadConstraint { selector: Some(selector.clone()), ..rule.clone() };
        shape.spread = profile.default_spread.iter().map(selecting).collect();
    }
    for filter in &profile.disabled_filters {
        if !(is_moved && CHECKED_BY_KUBELET.contains(filter)) {
            remove_what_is_read_by(*filter, &mut shape);
        }
    }
    // The DynamicResources filter reads these requests, whatever NodeResourcesFit does with them.
    for resource in snapshot.classes_by_extended_resource().into_keys() {
        shape.requests.set(resource, pod.shape.requests.get(resource));
    }
    shape
}

fn remove_what_is_read_by(filter: FilterPlugin, shape: &mut PodShape) {
    let rules = &mut shape.node_rules;
    match filter {
        FilterPlugin::TaintToleration => rules.tolerations.push(Toleration { key: None, value: None, effect: None }),
        FilterPlugin::NodeAffinity => {
            rules.selector = LabelSelector::default();
            rules.affinity = None;
        }
        FilterPlugin::NodeDeclaredFeatures => rules.required_features.clear(),
        FilterPlugin::NodePorts => shape.host_ports.clear(),
        FilterPlugin::NodeResourcesFit => shape.requests = Resources::from_iter([("pods", shape.requests.pods)]),
        FilterPlugin::PodTopologySpread => shape.spread.clear(),
        FilterPlugin::InterPodAffinity => {
            shape.affinity.clear();
            shape.anti_affinity.clear();
        }
        // These are left out where they run.
        FilterPlugin::NodeUnschedulable
        | FilterPlugin::VolumeRestrictions
        | FilterPlugin::NodeVolumeLimits
        | FilterPlugin::VolumeZone => {}
    }
}

/// The pods that the default constraints count: those that the pod's controller selects. Files and what-ifs may lack
/// the controller, and the pod's own labels then stand for its selector.
fn default_selector(pod: &Pod, snapshot: &Snapshot) -> Option<LabelSelector> {
    if !["ReplicaSet", "ReplicationController", "StatefulSet"].iter().any(|kind| pod.shape.is_owned_by(kind)) {
        return None;
    }
    let selector =
        snapshot.controller_of(pod).and_then(|controller| controller.selector.clone()).unwrap_or_else(|| {
            let shared = pod.labels.iter().filter(|(key, _)| !PER_POD_LABELS.contains(&key.as_str()));
            let equal = |(key, value): &(Str, Str)| Requirement::equals(key.clone(), value.clone());
            LabelSelector(shared.map(equal).collect())
        });
    if selector.0.is_empty() { None } else { Some(selector) }
}
