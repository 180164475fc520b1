//! Label, annotation and taint keys that more than one crate needs.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const OS: &str = "kubernetes.io/os";
pub const ARCH: &str = "kubernetes.io/arch";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const BETA_OS: &str = "beta.kubernetes.io/os";
pub const BETA_ARCH: &str = "beta.kubernetes.io/arch";
pub const BETA_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
pub const ZONE_AND_REGION: [&str; 4] = [ZONE, REGION, BETA_ZONE, BETA_REGION];
/// Standard labels that say where a node is or what it is made of, and so never name one node.
pub const NEVER_PER_NODE: [&str; 10] = [
    ZONE,
    REGION,
    INSTANCE_TYPE,
    OS,
    ARCH,
    BETA_ZONE,
    BETA_REGION,
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
];
pub const ACCELERATOR: &str = "k8s.amazonaws.com/accelerator";
/// Labels that name the type of a node's GPUs.
pub const GPU_TYPES: [&str; 3] = [ACCELERATOR, "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product"];
pub const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const NODE_GROUP: &str = "bellows.dev/node-group";

pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Upstream's `NoSchedule` taint on a node that is being removed.
pub const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// Upstream's `PreferNoSchedule` taint on an unneeded node.
pub const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";

/// Makes Kubernetes delete a node's pods and detach their volumes without waiting for its kubelet.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// The taints of AWS's and GKE's termination handlers.
pub const TERMINATION_TAINTS: [&str; 5] = [
    "aws-node-termination-handler/spot-itn",
    ADVANCE_NOTICE_TAINTS[0],
    ADVANCE_NOTICE_TAINTS[1],
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
];
/// Those of them that can come long before the instance ends.
pub const ADVANCE_NOTICE_TAINTS: [&str; 2] =
    ["aws-node-termination-handler/rebalance-recommendation", "aws-node-termination-handler/scheduled-maintenance"];

/// On a Deployment's pod: `true` asks that its successor be ready before it is evicted.
pub const SURGE: &str = "bellows.dev/surge";
/// On a pod that Bellows has released from its ReplicaSet. The value is a [`Release`](crate::Release).
pub const RELEASED: &str = "bellows.dev/released";
/// The label that tells the ReplicaSets of one Deployment apart.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const DISPOSABLE_DATA: &str = "bellows.dev/disposable-data";
/// Karpenter's annotation on a node or pod: `true`, or on a pod also a duration from its start.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// On a pod: the hourly saving that its eviction has to bring.
pub const EVICTION_COST: &str = "bellows.dev/eviction-cost";
/// On a ResourceClaim that the scheduler made for a pod's extended resources.
pub const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";
/// Followed by the name of a DeviceClass, it is an extended resource that asks for devices of that class.
pub const DEVICE_CLASS_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

pub const RESTART_ALL_CONTAINERS: &str = "RestartAllContainersOnContainerExits";
pub const USER_NAMESPACES_ON_HOST_NETWORK: &str = "UserNamespacesHostNetworkSupport";
/// The entries of a node's `status.declaredFeatures` that the scheduler can require for a pod.
pub const SCHEDULING_FEATURES: [&str; 2] = [RESTART_ALL_CONTAINERS, USER_NAMESPACES_ON_HOST_NETWORK];

pub const PRIORITY_CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";

pub const GPU_RESOURCES: [&str; 5] =
    ["nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "gpu.intel.com/xe", "microsoft.com/directx"];

/// The label by which a pod names its PodGroup of the coscheduling plugin.
pub const COSCHEDULING_POD_GROUP: &str = "scheduling.x-k8s.io/pod-group";
/// The annotation by which a pod names its PodGroup of Volcano.
pub const VOLCANO_POD_GROUP: &str = "scheduling.k8s.io/group-name";
/// The annotation or label with a pod's task in a Volcano job.
pub const VOLCANO_TASK: &str = "volcano.sh/task-spec";
