//! Pods, and the scheduling constraints that the pods of one template share.

use crate::{
    ClaimSpec, ConsumedRequest, DefaultRequests, DiskId, Effect, InPlaceResize, Kind, LabelSelector, Labels, Node,
    NodeSelector, NumericToleration, ObjectKey, PodDeviceClaim, Preferences, PreferredNodeTerm, PreferredPodTerm,
    RequestSpec, Resources, Str, Taint, Timestamp, Toleration, keys,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// Added to a pod's grace period before it counts as stuck terminating. Upstream uses the same margin.
const LONG_TERMINATING_MARGIN: Duration = Duration::from_secs(30);

/// The fields that differ between the pods of one template. The rest is in the [`PodShape`] that they share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pod {
    pub key: ObjectKey,
    pub uid: Str,
    pub created: Option<Timestamp>,
    /// `status.startTime`. Kept only for a pod with [`keys::DO_NOT_DISRUPT`], whose duration counts from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Box<Timestamp>>,
    /// `deletionTimestamp`: the pod is terminating, and its grace period ends then.
    pub deletion: Option<Timestamp>,
    pub labels: Labels,
    /// Not serialized with the pod, because a saved snapshot stores it once for all the pods that share it.
    #[serde(skip)]
    pub shape: Arc<PodShape>,
    /// The PersistentVolumeClaims that it names, in its own namespace. Generic ephemeral volumes are in the shape.
    pub claims: Box<[Str]>,
    /// Its ResourceClaims, in the order in which the scheduler allocates them.
    #[serde(skip_serializing_if = "<[PodDeviceClaim]>::is_empty")]
    pub device_claims: Box<[PodDeviceClaim]>,
    /// `spec.nodeName`.
    pub node: Option<Str>,
    /// `status.nominatedNodeName`, while the pod is unbound.
    pub nominated_node: Option<Str>,
    pub phase: Phase,
    /// The `Ready` condition is true or absent.
    pub ready: bool,
    /// It has scheduling gates.
    pub gated: bool,
    /// `PodScheduled` is false with the reason `Unschedulable`: the scheduler has tried it and found no node.
    pub marked_unschedulable: bool,
    /// `PodScheduled` is false with some other reason, as when a batch scheduler keeps the pod in its queue.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held_by_scheduler: bool,
}

impl Pod {
    /// Whether the scheduler has yet to bind it, and will try to.
    pub fn awaits_binding(&self) -> bool {
        self.node.is_none() && !self.gated && self.deletion.is_none() && self.phase != Phase::Finished
    }

    /// Whether it should have finished terminating long ago, as happens when its kubelet is dead.
    pub fn is_long_terminating(&self, now: Timestamp) -> bool {
        let allowance = Duration::from_secs(self.shape.eviction.grace_seconds.into()) + LONG_TERMINATING_MARGIN;
        self.deletion.is_some_and(|deletion| crate::elapsed(deletion, now) > allowance)
    }

    /// The key of each of the pod's claims. A generic ephemeral volume's claim comes with the spec it is created from.
    pub fn claim_keys(&self) -> impl Iterator<Item = (ObjectKey, Option<&Arc<ClaimSpec>>)> {
        let key = |name: Str| ObjectKey { namespace: self.key.namespace.clone(), name };
        let ephemeral = self.shape.ephemeral_volumes.iter().map(move |volume| {
            (key(smol_str::format_smolstr!("{}-{}", self.key.name, volume.name)), Some(&volume.claim))
        });
        self.claims.iter().map(move |name| (key(name.clone()), None)).chain(ephemeral)
    }

    /// Its controller, or the pod itself if it has none.
    pub fn workload(&self) -> ObjectKey {
        match &self.shape.owner {
            Some(owner) => ObjectKey::new(self.key.namespace.clone(), owner.name.clone()),
            None => self.key.clone(),
        }
    }

    /// A dead kubelet cannot finish a pod, so on an unready node a terminating one counts as stopped when its grace period ends.
    pub fn may_still_run(&self, is_node_ready: bool, now: Timestamp) -> bool {
        is_node_ready || self.deletion.is_none_or(|deadline| now < deadline)
    }

    /// Whether Bellows has released it from its ReplicaSet, which has then created its successor.
    pub fn is_released(&self) -> bool {
        self.shape.eviction.release.is_some()
    }

    /// The resource claims that the pod names, and those that have been made for it.
    pub fn device_claim_keys(&self) -> impl Iterator<Item = ObjectKey> {
        self.device_claims.iter().filter_map(PodDeviceClaim::claim_name).map(|name| self.key.sibling(name))
    }

    /// What its spec says, without the claims that were made for this very pod. A further replica starts with these.
    pub fn device_claims_in_spec(&self) -> impl Iterator<Item = PodDeviceClaim> {
        self.device_claims.iter().filter_map(|claim| match claim {
            PodDeviceClaim::Named(_) => Some(claim.clone()),
            PodDeviceClaim::Templated { template, .. } => {
                Some(PodDeviceClaim::Templated { template: template.clone(), generated: None })
            }
            PodDeviceClaim::ExtendedResources(_) => None,
        })
    }

    /// The ResourceClaims that it names in its spec, and that other pods may name too.
    pub fn named_device_claims(&self) -> impl Iterator<Item = &Str> {
        self.device_claims.iter().filter_map(|reference| match reference {
            PodDeviceClaim::Named(name) => Some(name),
            _ => None,
        })
    }

    /// Whether this ResourceClaim is one of those.
    pub fn names_claim(&self, namespace: &str, claim: &str) -> bool {
        self.key.namespace == namespace && self.named_device_claims().any(|name| name == claim)
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty() || !self.shape.ephemeral_volumes.is_empty()
    }

    /// Whether the pod's StatefulSet would recreate this claim, which it names `TEMPLATE-POD`, if it were deleted.
    pub fn recreates_claim(&self, claim: &str) -> bool {
        self.shape.is_owned_by("StatefulSet")
            && claim.strip_suffix(self.key.name.as_str()).is_some_and(|template| template.ends_with('-'))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    #[default]
    Running,
    /// `Succeeded` or `Failed`.
    Finished,
}

/// What the pods of one template have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodShape {
    pub owner: Option<Owner>,
    pub role: PodRole,
    /// `spec.schedulerName`. Empty means the default scheduler.
    pub scheduler: Str,
    pub priority: i32,
    /// `spec.priorityClassName`, by which a ResourceQuota may select the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<Str>,
    /// `preemptionPolicy` is `Never`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub never_preempts: bool,
    pub requests: Resources,
    /// Set for a bound pod that may have been resized in place, and whose replacement may then request other amounts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resize: Option<Box<InPlaceResize>>,
    /// Its node selector, required node affinity, tolerations and required node features.
    pub node_rules: NodeConstraints,
    pub host_ports: Vec<HostPort>,
    /// Required pod affinity.
    pub affinity: Vec<AffinityTerm>,
    /// Required pod anti-affinity.
    pub anti_affinity: Vec<AffinityTerm>,
    /// The `DoNotSchedule` constraints.
    pub spread: Vec<SpreadConstraint>,
    /// `None` if there are none, which keeps such a shape small.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preferences: Option<Box<Preferences>>,
    pub ephemeral_volumes: Vec<EphemeralVolume>,
    pub inline_disks: Vec<InlineDisk>,
    /// The drivers of its inline `csi` volumes, which count against no attach limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inline_drivers: Vec<Str>,
    pub eviction: EvictionSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_group: Option<Box<crate::PodGroupRef>>,
    /// The `pod-scale-up-delay` annotation: how old a pod must be to trigger a scale-up.
    pub scale_up_delay: Duration,
    /// The ProvisioningRequest whose room it is to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumes: Option<Box<ConsumedRequest>>,
    /// It has `spec.resourceClaims`. Where a saved pod has no [`Pod::device_claims`] even so, they are not known.
    pub claims_devices: bool,
}

impl PodShape {
    /// For a pod that is made from a template, once admission has added to its requests.
    pub fn set_requests(&mut self, requests: &RequestSpec) {
        self.requests = requests.total();
        if let Some(preferences) = &mut self.preferences {
            preferences.default_requests = requests.default_requests();
        }
    }

    /// Whether its controller is of this built-in kind.
    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    /// Whether its controller's kind has this name, in whatever API group.
    pub fn has_owner_kind_named(&self, name: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind_name() == name)
    }

    pub fn is_scheduled_by_one_of(&self, names: &[Str]) -> bool {
        names.iter().any(|name| *name == self.scheduler || (self.scheduler.is_empty() && name == "default-scheduler"))
    }

    /// Whether it has pod affinity, anti-affinity or spread constraints, which depend on where other pods run.
    pub fn has_topology_rules(&self) -> bool {
        !(self.affinity.is_empty() && self.anti_affinity.is_empty() && self.spread.is_empty())
    }

    pub fn preferred_node_terms(&self) -> &[PreferredNodeTerm] {
        self.preferences.as_ref().map_or(&[], |preferences| &preferences.node_affinity)
    }

    pub fn preferred_pod_terms(&self) -> &[PreferredPodTerm] {
        self.preferences.as_ref().map_or(&[], |preferences| &preferences.pod_affinity)
    }

    /// Its `ScheduleAnyway` constraints.
    pub fn soft_spread(&self) -> &[SpreadConstraint] {
        self.preferences.as_ref().map_or(&[], |preferences| &preferences.spread)
    }

    pub fn default_requests(&self) -> DefaultRequests {
        self.preferences.as_ref().map(|preferences| preferences.default_requests).unwrap_or_default()
    }
}

/// The controller of a pod, in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// A third-party kind with the name of a built-in one is followed by its API group, as kubectl spells it:
    /// `StatefulSet.apps.kruise.io`. So it is never looked up among the built-in objects.
    pub kind: Str,
    pub name: Str,
}

impl Owner {
    /// From the fields of an owner reference. An empty `api_version`, as a hand-written file may have, means built-in.
    pub fn from_reference(api_version: &str, kind: Str, name: Str) -> Self {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        // ReplicaSets and DaemonSets were once served under `extensions`, and references from then still say so.
        let is_in_other_group = |built_in: Kind| !["", "extensions", built_in.api().group].contains(&group);
        if Kind::named(&kind).is_some_and(is_in_other_group) {
            return Self { kind: smol_str::format_smolstr!("{kind}.{group}"), name };
        }
        Self { kind, name }
    }

    /// Its kind without any API group.
    pub fn kind_name(&self) -> &str {
        self.kind.split_once('.').map_or(&self.kind, |(name, _)| name)
    }
}

/// Whether a pod moves to another node when its own is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PodRole {
    /// Any pod that is not one of the other two. Only these move.
    #[default]
    Workload,
    /// A DaemonSet's pod.
    Daemon,
    /// The mirror of a kubelet's static pod.
    Mirror,
}

/// The constraints that depend on nothing but the node's name, labels, taints and declared features.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeConstraints {
    pub selector: LabelSelector,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub numeric_tolerations: Vec<NumericToleration>,
    /// What the node must have in [`Node::declared_features`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required_features: Vec<Str>,
}

impl NodeConstraints {
    /// Whether the node matches both the node selector and the required node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.selector.matches(&node.labels)
            && self.affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
    }

    /// Whether the node's name, labels, taints and declared features all suit the pod.
    pub fn admits(&self, node: &Node) -> bool {
        self.selects(node) && self.untolerated(node).is_none() && self.undeclared_feature(node).is_none()
    }

    /// The first taint that keeps the pod off the node.
    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerates(taint))
    }

    /// Whether the taint lets the pod onto its node.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        taint.effect == Effect::PreferNoSchedule || self.has_toleration_for(taint)
    }

    /// Whether it is a `PreferNoSchedule` taint that lowers its node's score for the pod.
    pub fn is_discouraged_by(&self, taint: &Taint) -> bool {
        taint.effect == Effect::PreferNoSchedule && !self.has_toleration_for(taint)
    }

    fn has_toleration_for(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
            || self.numeric_tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// A copy with nothing but the tolerations.
    pub fn only_tolerations(&self) -> Self {
        Self {
            tolerations: self.tolerations.clone(),
            numeric_tolerations: self.numeric_tolerations.clone(),
            ..Self::default()
        }
    }

    /// The first feature that the pod requires and the node does not declare.
    pub fn undeclared_feature(&self, node: &Node) -> Option<&Str> {
        self.required_features.iter().find(|feature| !node.declared_features.contains(feature))
    }

    /// Whether the node is cordoned and the pod does not tolerate that.
    pub fn is_cordoned_off(&self, node: &Node) -> bool {
        node.cordoned && Taint::no_schedule(keys::UNSCHEDULABLE_TAINT).is_not_tolerated_by(&self.tolerations)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPort {
    pub port: u16,
    pub protocol: Str,
    /// `None` for every address.
    pub address: Option<Str>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// The pods that an affinity or anti-affinity term matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// `None` matches no pod.
    pub selector: Option<LabelSelector>,
    /// The owning pod's namespace is filled in where the term names none.
    pub namespaces: Vec<Str>,
    pub namespace_selector: Option<LabelSelector>,
}

/// A pod affinity or anti-affinity term.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AffinityTerm {
    pub pods: PodSelector,
    pub topology_key: Str,
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub selector: Option<LabelSelector>,
    pub topology_key: Str,
    pub max_skew: u32,
    pub min_domains: u32,
    /// `nodeAffinityPolicy` is `Honor`.
    pub honors_affinity: bool,
    /// `nodeTaintsPolicy` is `Honor`.
    pub honors_taints: bool,
}

/// A generic ephemeral volume, whose claim is created and deleted with the pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EphemeralVolume {
    pub name: Str,
    pub claim: Arc<ClaimSpec>,
}

/// An in-tree volume source in the pod's own spec, such as `awsElasticBlockStore`, with no claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InlineDisk {
    pub id: DiskId,
    pub sharing: DiskSharing,
}

/// Whether two pods on one node may name the same inline disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DiskSharing {
    Exclusive,
    /// Only if both mount it read-only.
    ReadOnly,
    /// The scheduler's VolumeRestrictions filter does not check this type of disk.
    Unchecked,
}

impl InlineDisk {
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.id == other.id && (self.sharing == DiskSharing::Exclusive || other.sharing == DiskSharing::Exclusive)
    }
}

/// What decides whether and how a drain evicts the pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EvictionSettings {
    pub safe_to_evict: Option<SafeToEvict>,
    /// The name of the first `hostPath` or disk-backed `emptyDir` that no annotation exempts.
    pub local_storage: Option<Str>,
    /// The `enable-ds-eviction` annotation of a DaemonSet pod. If it is absent, the flags decide.
    pub evict_daemon: Option<bool>,
    /// `terminationGracePeriodSeconds`.
    pub grace_seconds: u32,
    /// The value of [`keys::DO_NOT_DISRUPT`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub do_not_disrupt: Option<Str>,
    /// The value of [`keys::EVICTION_COST`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Str>,
    /// Its [`keys::SURGE`] annotation is `true`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wants_surge: bool,
    /// Set while Bellows has it released from its ReplicaSet. The shape's `owner` still names that ReplicaSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Box<Release>>,
}

/// What it takes to give a released pod back to its ReplicaSet. Its JSON is the value of [`keys::RELEASED`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub replica_set: Str,
    /// The value that its [`keys::POD_TEMPLATE_HASH`] label had.
    pub template_hash: Str,
    /// The Deployment owns the pod meanwhile, so that deleting the Deployment deletes the pod.
    pub deployment_uid: Str,
}

/// The values of the `safe-to-evict` annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}
