use crate::{
    ClaimSpec, DiskId, LabelSelector, Labels, Node, NodeSelector, ObjectKey, Resources, Str, Taint, Timestamp,
    Toleration, keys,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// What sets one pod apart from its siblings. The rest is in the shape that they share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pod {
    pub key: ObjectKey,
    pub uid: Str,
    pub created: Option<Timestamp>,
    /// `deletionTimestamp`: the pod is terminating, and its grace period ends then.
    pub deletion: Option<Timestamp>,
    pub labels: Labels,
    /// A saved snapshot holds it once for all the pods that share it.
    #[serde(skip)]
    pub shape: Arc<PodShape>,
    /// The claims it names, in its own namespace. Generic ephemeral volumes are in the shape.
    pub claims: Box<[Str]>,
    pub node: Option<Str>,
    pub nominated_node: Option<Str>,
    pub phase: Phase,
    pub ready: bool,
    pub gated: bool,
    /// The scheduler has tried it and found no node.
    pub marked_unschedulable: bool,
}

impl Pod {
    /// Whether the scheduler has yet to bind it, and will try to.
    pub fn awaits_binding(&self) -> bool {
        self.node.is_none() && !self.gated && self.deletion.is_none() && self.phase != Phase::Finished
    }

    /// Its deletion is well overdue, as happens under a dead kubelet.
    pub fn is_long_terminating(&self, now: Timestamp) -> bool {
        let allowance = Duration::from_secs(u64::from(self.shape.eviction.grace_seconds) + 30);
        self.deletion.is_some_and(|deletion| crate::elapsed(deletion, now) > allowance)
    }

    /// Every claim of the pod, with the template where it is a generic ephemeral volume's.
    pub fn claim_keys(&self) -> impl Iterator<Item = (ObjectKey, Option<&Arc<ClaimSpec>>)> {
        let key = |name: Str| ObjectKey { namespace: self.key.namespace.clone(), name };
        let ephemeral = self.shape.ephemeral_volumes.iter().map(move |volume| {
            (key(smol_str::format_smolstr!("{}-{}", self.key.name, volume.name)), Some(&volume.claim))
        });
        self.claims.iter().map(move |name| (key(name.clone()), None)).chain(ephemeral)
    }

    /// Its controller, or the pod itself if it has none.
    pub fn workload(&self) -> ObjectKey {
        ObjectKey::new(
            self.key.namespace.clone(),
            self.shape.owner.as_ref().map_or(&self.key.name, |owner| &owner.name).clone(),
        )
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty() || !self.shape.ephemeral_volumes.is_empty()
    }

    /// Whether the pod's StatefulSet would make this claim anew if it were deleted.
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
    pub scheduler: Str,
    pub priority: i32,
    pub requests: Resources,
    pub node_rules: NodeConstraints,
    pub host_ports: Vec<HostPort>,
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    pub spread: Vec<SpreadConstraint>,
    pub ephemeral_volumes: Vec<EphemeralVolume>,
    pub inline_disks: Vec<InlineDisk>,
    pub eviction: EvictionSettings,
    pub scale_up_delay: Duration,
    /// It has dynamic resource claims, which Bellows does not simulate.
    pub claims_devices: bool,
}

impl PodShape {
    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    pub fn is_scheduled_by_one_of(&self, names: &[Str]) -> bool {
        names.iter().any(|name| *name == self.scheduler || (self.scheduler.is_empty() && name == "default-scheduler"))
    }

    /// Whether where it may go depends on where other pods are.
    pub fn has_topology_rules(&self) -> bool {
        !(self.affinity.is_empty() && self.anti_affinity.is_empty() && self.spread.is_empty())
    }
}

/// The controller of a pod, in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub kind: Str,
    pub name: Str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PodRole {
    #[default]
    Workload,
    Daemon,
    Mirror,
}

/// The rules that depend on nothing but the node's name, labels and taints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeConstraints {
    pub selector: LabelSelector,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

impl NodeConstraints {
    pub fn selects(&self, node: &Node) -> bool {
        self.selector.matches(&node.labels)
            && self.affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
    }

    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| taint.is_not_tolerated_by(&self.tolerations))
    }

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

/// Which pods a rule is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// `None` matches no pod.
    pub selector: Option<LabelSelector>,
    /// The owning pod's namespace is filled in where the rule names none.
    pub namespaces: Vec<Str>,
    pub namespace_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AffinityTerm {
    pub pods: PodSelector,
    pub topology_key: Str,
}

/// A `DoNotSchedule` topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub selector: Option<LabelSelector>,
    pub topology_key: Str,
    pub max_skew: u32,
    pub min_domains: u32,
    pub honors_affinity: bool,
    pub honors_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EphemeralVolume {
    pub name: Str,
    pub claim: Arc<ClaimSpec>,
}

/// A disk that the pod names directly, without a claim.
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
    Unchecked,
}

impl InlineDisk {
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.id == other.id && (self.sharing == DiskSharing::Exclusive || other.sharing == DiskSharing::Exclusive)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EvictionSettings {
    pub safe_to_evict: Option<SafeToEvict>,
    /// The first `hostPath` or disk-backed `emptyDir` that no annotation exempts.
    pub local_storage: Option<Str>,
    /// A DaemonSet pod's own word on whether a drain evicts it.
    pub evict_daemon: Option<bool>,
    pub grace_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}
