//! What was done to the cluster and the cloud, and what came of it. Events and metrics both render these.

use bellows_model::{
    AtomicSetId, CloudErrorKind, DisruptionReason, Kind, Labels, NoticeKind, ObjectKey, Pod, ReplacementStatus,
    Resources, SimulatedOwner, Snapshot, Str, keys,
};
use bellows_plan::disruption::{Outcome, ReplacementResult};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

#[derive(actix::Message)]
#[rtype("()")]
pub(crate) enum ActuationEvent {
    /// The cloud is about to be asked.
    ScaleUpRequested {
        group: Str,
        from: u32,
        to: u32,
        max: u32,
        pods: Vec<Arc<Pod>>,
    },
    /// The same, where some of the nodes are for ProvisioningRequests or CapacityBuffers.
    ScaleUpReserved {
        group: Str,
        /// Each with the number of the nodes that have one of its pods.
        objects: Vec<(ObjectRef, usize)>,
    },
    StatusNotWritten {
        object: ObjectRef,
        cause: String,
    },
    /// The cloud accepted `delta` launches, or an inventory showed that it had.
    ScaledUp {
        group: Str,
        to: u32,
        delta: u32,
        gpu: GpuLabels,
    },
    /// The call failed in a way that may have taken effect.
    ScaleUpInDoubt {
        group: Str,
        cause: String,
    },
    ScaleUpFailed {
        group: Str,
        failure: ScaleUpFailure,
        cause: String,
        gpu: GpuLabels,
    },
    /// An all-or-nothing set did not get all its nodes, so those of its other `launches` are given back.
    PartialScaleUp {
        set: AtomicSetId,
        group: Str,
        cause: String,
        launches: usize,
    },
    DecreaseFailed {
        group: Str,
        cause: String,
    },
    /// An inventory showed that an instance which never registered has been deleted.
    UnregisteredDeleted {
        instance: Str,
    },
    UnregisteredNotDeleted {
        instance: Str,
        cause: String,
    },
    InstanceVanished {
        group: Str,
        node: Str,
    },
    GroupCreated,
    GroupDeleted,
    InventoryRead {
        took: Duration,
        has_failed: bool,
    },
    DisruptionStarted {
        node: NodeRef,
        reason: DisruptionReason,
        pods: usize,
    },
    Evicted {
        pod: Arc<Pod>,
    },
    EvictionFailed {
        pod: ObjectKey,
        uid: Str,
        cause: String,
    },
    VolumesStillAttached {
        node: NodeRef,
    },
    /// The cloud refused to delete a node's instance, or did not say whether it had.
    DeletionFailed {
        node: NodeRef,
        cause: String,
        may_have_happened: bool,
    },
    DisruptionEnded {
        node: NodeRef,
        reason: DisruptionReason,
        gpu: GpuLabels,
        outcome: Outcome,
        took: Duration,
    },
    /// Its new nodes are about to be asked for.
    ReplacementStarted {
        status: ReplacementStatus,
        old_nodes: Vec<NodeRef>,
    },
    ReplacementEnded(ReplacementResult),
    OrphanedTaintLifted {
        node: NodeRef,
    },
    /// A new one, about an instance of these groups.
    NoticeReceived(NoticeKind),
    OptionalCallFailed(OptionalCall),
    OutOfServiceTaintSet {
        node: NodeRef,
    },
    /// The pod has been released from its ReplicaSet.
    SurgeStarted {
        pod: Arc<Pod>,
    },
    SurgeRefused {
        pod: Arc<Pod>,
        why: String,
    },
}

/// The object that an Event is about.
#[derive(Clone, Debug)]
pub(crate) struct ObjectRef {
    pub kind: Kind,
    pub key: ObjectKey,
    pub uid: Str,
}

impl ActuationEvent {
    /// `nodes` has the pods of each node that is about to be asked for. `None` if all of those are real.
    pub fn scale_up_reserved<'a>(
        group: &Str,
        nodes: impl Iterator<Item = &'a [ObjectKey]>,
        snapshot: &Snapshot,
    ) -> Option<Self> {
        let mut node_counts: BTreeMap<SimulatedOwner, usize> = BTreeMap::new();
        for pods in nodes {
            let owners: BTreeSet<SimulatedOwner> = pods.iter().filter_map(SimulatedOwner::of).collect();
            for owner in owners {
                *node_counts.entry(owner).or_default() += 1;
            }
        }
        let mut objects = Vec::new();
        for (owner, nodes) in node_counts {
            objects.extend(ObjectRef::of_owner(owner, snapshot).map(|object| (object, nodes)));
        }
        if objects.is_empty() { None } else { Some(Self::ScaleUpReserved { group: group.clone(), objects }) }
    }
}

impl ObjectRef {
    /// `None` if the object is gone.
    pub fn of_owner(owner: SimulatedOwner, snapshot: &Snapshot) -> Option<Self> {
        Some(Self { uid: owner.uid(snapshot)?.clone(), kind: owner.kind, key: owner.key })
    }
}

/// What an Event needs to name a Node, which may have gone by then.
#[derive(Clone, Debug)]
pub(crate) struct NodeRef {
    pub name: Str,
    pub uid: Str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScaleUpFailure {
    /// The request did not take effect.
    Refused(CloudErrorKind),
    /// The cloud took the request and could not launch.
    LaunchFailed(CloudErrorKind),
    /// Instances did not come, did not register or did not start in time.
    TimedOut,
}

impl ScaleUpFailure {
    pub fn kind(self) -> CloudErrorKind {
        match self {
            Self::Refused(kind) | Self::LaunchFailed(kind) => kind,
            Self::TimedOut => CloudErrorKind::Other,
        }
    }
}

/// The GPU labels of upstream's metrics. Both are empty for a node without GPUs.
#[derive(Clone, Debug, Default)]
pub(crate) struct GpuLabels {
    pub resource: Str,
    pub model: Str,
}

impl GpuLabels {
    pub fn of(allocatable: Option<&Resources>, labels: &Labels) -> Self {
        let Some((resource, _)) = allocatable.and_then(Resources::gpu) else { return Self::default() };
        let model = keys::GPU_TYPES.iter().find_map(|key| labels.get(key));
        Self { resource: resource.clone(), model: model.cloned().unwrap_or("generic".into()) }
    }
}

/// A call that only an opt-in feature makes. While it fails, plans warn of that and everything else goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OptionalCall {
    ReceiveNotices,
    ReadPowerStates,
    CompleteLifecycleHook,
}

impl OptionalCall {
    pub fn consequence(self) -> &'static str {
        match self {
            Self::ReceiveNotices => "no interruption notice is received",
            Self::ReadPowerStates => "stopped and terminated instances are not recognized",
            Self::CompleteLifecycleHook => "a lifecycle hook is left to time out",
        }
    }
}
