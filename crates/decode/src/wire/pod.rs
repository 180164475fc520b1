//! Decodes pods, and the pod templates of DaemonSets.

use super::batch::consumed_request;
use super::common::{Condition, Meta, NodeSelectorWire, condition, converts, equalities, wire_structs};
use super::device_claim::{PodClaimWire, pod_claims};
use super::placement::{AffinityWire, SpreadWire, TolerationWire};
use super::pod_group::{SchedulingGroupWire, WorkloadRefWire, pod_group_ref};
use super::requests::{ClaimedResources, ContainerStatus, Requirements};
use super::scalars::{Amounts, Flag, LabelMap, List, Number, OrEmpty, Text, Time};
use super::storage::ClaimSpecWire;
use super::volume_source::{DiskWire, InTreeSources};
use bellows_model::{
    ContainerRole, EphemeralVolume, EvictionSettings, HostPort, InlineDisk, NodeConstraints, Object, Owner, Phase, Pod,
    PodRole, PodShape, Preferences, Release, RequestSpec, SafeToEvict, Str, keys,
};
use serde::de::IgnoredAny;
use std::sync::Arc;
use std::time::Duration;

/// Kubernetes' default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_SECONDS: i64 = 30;

wire_structs! {
    pub(super) struct PodWire {
        pub metadata: OrEmpty<Meta>,
        pub spec: OrEmpty<Spec>,
        pub status: OrEmpty<Status>,
    }

    pub(super) struct Spec {
        pub node_name: Text,
        scheduler_name: Text,
        scheduling_group: OrEmpty<SchedulingGroupWire>,
        workload_ref: OrEmpty<WorkloadRefWire>,
        pub runtime_class_name: Text,
        priority: Number<i32>,
        priority_class_name: Text,
        preemption_policy: Text,
        pub host_network: Flag,
        host_users: Option<Flag>,
        termination_grace_period_seconds: Number<i64>,
        scheduling_gates: List<IgnoredAny>,
        resource_claims: List<PodClaimWire>,
        containers: List<Container>,
        init_containers: List<Container>,
        pub resources: OrEmpty<Requirements>,
        pub overhead: Amounts,
        node_selector: LabelMap,
        affinity: OrEmpty<AffinityWire>,
        tolerations: List<TolerationWire>,
        topology_spread_constraints: List<SpreadWire>,
        volumes: List<VolumeWire>,
    }

    pub(super) struct Container {
        pub name: Text,
        restart_policy: Text,
        restart_policy_rules: List<RestartRule>,
        pub resources: OrEmpty<Requirements>,
        ports: List<Port>,
    }

    struct RestartRule { action: Text }

    struct Port {
        container_port: Number<u16>,
        host_port: Number<u16>,
        #[serde(rename = "hostIP")]
        host_ip: Text,
        protocol: Text,
    }

    struct VolumeWire {
        name: Text,
        persistent_volume_claim: Option<ClaimSource>,
        ephemeral: Option<Ephemeral>,
        csi: Option<InlineCsi>,
        host_path: Option<IgnoredAny>,
        #[serde(deserialize_with = "null_as_empty_dir")]
        empty_dir: Option<EmptyDir>,
        aws_elastic_block_store: Option<DiskWire>,
        gce_persistent_disk: Option<DiskWire>,
        azure_disk: Option<DiskWire>,
        cinder: Option<DiskWire>,
        portworx_volume: Option<DiskWire>,
        iscsi: Option<DiskWire>,
        rbd: Option<DiskWire>,
    }

    struct ClaimSource { claim_name: Text }
    struct InlineCsi { driver: Text }
    struct EmptyDir { medium: Text }
    struct Ephemeral { volume_claim_template: OrEmpty<ClaimTemplate> }
    struct ClaimTemplate { spec: OrEmpty<ClaimSpecWire> }

    pub(super) struct Status {
        phase: Text,
        nominated_node_name: Text,
        start_time: Time,
        pub conditions: List<Condition>,
        pub container_statuses: List<ContainerStatus>,
        pub init_container_statuses: List<ContainerStatus>,
        /// The state of a resize until Kubernetes 1.32. Conditions took its place.
        pub resize: Text,
        /// With `allocated_resources`, the pod-level counterpart of a container's status, from Kubernetes 1.35.
        pub resources: Option<Requirements>,
        pub allocated_resources: Amounts,
        resource_claim_statuses: List<PodClaimWire>,
        extended_resource_claim_status: OrEmpty<PodClaimWire>,
        pub node_allocatable_resource_claim_statuses: List<ClaimedResources>,
    }
}

/// A bare `emptyDir:` is an emptyDir, since that is what the API server defaults a volume to.
fn null_as_empty_dir<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<EmptyDir>, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(|OrEmpty(source)| Some(source))
}

converts!(PodWire, |pod, _| Some(Object::Pod(pod.pod(pod.shape()))));

impl PodWire {
    pub fn pod(&self, shape: PodShape) -> Pod {
        let Self { metadata: meta, spec, status } = self;
        let node = spec.node_name.clone().non_empty();
        let claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let is_bound = node.is_some();
        Pod {
            key: meta.key(),
            uid: meta.uid.0.clone(),
            created: meta.creation_timestamp.0,
            started: status.start_time.0.filter(|_| shape.eviction.do_not_disrupt.is_some()).map(Box::new),
            deletion: meta.deletion_timestamp.0,
            labels: meta.labels.labels(),
            shape: Arc::new(shape),
            claims: claims.map(|source| source.claim_name.0.clone()).collect(),
            device_claims: pod_claims(
                &spec.resource_claims,
                &status.resource_claim_statuses,
                &status.extended_resource_claim_status,
            ),
            nominated_node: if is_bound { None } else { status.nominated_node_name.clone().non_empty() },
            phase: match &*status.phase {
                "Succeeded" | "Failed" => Phase::Finished,
                "Pending" => Phase::Pending,
                _ => Phase::Running,
            },
            // Without the condition it is taken to be healthy, so that its PodDisruptionBudget protects it.
            ready: condition(&status.conditions, "Ready").is_none_or(|ready| ready.status.is_true()),
            gated: !spec.scheduling_gates.is_empty(),
            marked_unschedulable: !is_bound && status.is_unschedulable(),
            held_by_scheduler: !is_bound && status.is_held_by_scheduler(),
            node,
        }
    }

    pub fn shape(&self) -> PodShape {
        let meta = &*self.metadata;
        let spec = &*self.spec;
        let owner = meta
            .controller()
            .map(|owner| Owner::from_reference(&owner.api_version, owner.kind.0.clone(), owner.name.0.clone()));
        let eviction = self.eviction_settings();
        let released_from = |release: &Release| Owner { kind: "ReplicaSet".into(), name: release.replica_set.clone() };
        let owner = owner.or_else(|| eviction.release.as_deref().map(released_from));
        let role = self.role();
        // A DaemonSet pins each pod to its node with node affinity. Those pods never move, and without the affinity
        // they all share one shape.
        let node_affinity =
            if role == PodRole::Workload { spec.affinity.node_affinity.required.as_ref() } else { None };
        let ephemeral = |volume: &VolumeWire| {
            let claim = Arc::new(volume.ephemeral.as_ref()?.volume_claim_template.spec.spec());
            Some(EphemeralVolume { name: volume.name.0.clone(), claim })
        };
        let requests = self.effective_requests();
        let hard_spread = spec.topology_spread_constraints.iter().filter(|spread| !spread.is_soft());
        PodShape {
            owner,
            role,
            pod_group: pod_group_ref(meta, &spec.scheduling_group, &spec.workload_ref).map(Box::new),
            scheduler: spec.scheduler_name.0.clone(),
            priority: spec.priority.0.unwrap_or(0),
            priority_class: spec.priority_class_name.clone().non_empty(),
            consumes: consumed_request(meta),
            never_preempts: &*spec.preemption_policy == "Never",
            requests: requests.total(),
            resize: if role == PodRole::Workload { self.in_place_resize().map(Box::new) } else { None },
            node_rules: NodeConstraints {
                selector: equalities(&spec.node_selector),
                affinity: node_affinity.map(NodeSelectorWire::selector),
                tolerations: spec.tolerations.iter().filter_map(TolerationWire::toleration).collect(),
                numeric_tolerations: spec.tolerations.iter().filter_map(TolerationWire::numeric_toleration).collect(),
                required_features: spec.required_features(),
            },
            host_ports: spec.host_ports(),
            affinity: spec.affinity.pod_affinity.required_terms(meta),
            anti_affinity: spec.affinity.pod_anti_affinity.required_terms(meta),
            spread: hard_spread.map(|spread| spread.constraint(meta)).collect(),
            preferences: self.preferences(&requests),
            ephemeral_volumes: spec.volumes.iter().filter_map(ephemeral).collect(),
            inline_disks: spec.volumes.iter().filter_map(VolumeWire::inline_disk).collect(),
            inline_drivers: spec
                .volumes
                .iter()
                .filter_map(|volume| volume.csi.as_ref()?.driver.clone().non_empty())
                .collect(),
            eviction,
            claims_devices: !pod_claims(
                &spec.resource_claims,
                &self.status.resource_claim_statuses,
                &PodClaimWire::default(),
            )
            .is_empty(),
            scale_up_delay: meta.autoscaler_annotation("pod-scale-up-delay").and_then(go_duration).unwrap_or_default(),
        }
    }

    fn preferences(&self, requests: &RequestSpec) -> Option<Box<Preferences>> {
        let Self { metadata: meta, spec, .. } = self;
        let soft_spread = spec.topology_spread_constraints.iter().filter(|spread| spread.is_soft());
        let preferences = Preferences {
            node_affinity: spec.affinity.preferred_node_terms(),
            pod_affinity: spec.affinity.preferred_pod_terms(meta),
            spread: soft_spread.map(|spread| spread.constraint(meta)).collect(),
            default_requests: requests.default_requests(),
        };
        (preferences != Preferences::default()).then(|| Box::new(preferences))
    }

    fn role(&self) -> PodRole {
        let meta = &self.metadata;
        if meta.annotation("kubernetes.io/config.mirror").is_some() {
            return PodRole::Mirror;
        }
        // As in upstream, the kind's name decides, so the pods of a third-party DaemonSet count too.
        let is_daemon = meta.owner_references.iter().any(|owner| &*owner.kind == "DaemonSet")
            || meta.autoscaler_annotation("daemonset-pod") == Some("true");
        if is_daemon { PodRole::Daemon } else { PodRole::Workload }
    }

    fn eviction_settings(&self) -> EvictionSettings {
        let meta = &self.metadata;
        let exempt = meta.autoscaler_annotation("safe-to-evict-local-volumes").unwrap_or_default();
        let is_local = |volume: &&VolumeWire| {
            (volume.host_path.is_some()
                || volume.empty_dir.as_ref().is_some_and(|empty_dir| &*empty_dir.medium != "Memory"))
                && (exempt.is_empty() || !exempt.split(',').any(|name| name == &*volume.name))
        };
        let grace = self.spec.termination_grace_period_seconds.0.unwrap_or(DEFAULT_GRACE_SECONDS);
        EvictionSettings {
            safe_to_evict: match meta.autoscaler_annotation("safe-to-evict") {
                Some("true") => Some(SafeToEvict::Yes),
                Some("false") => Some(SafeToEvict::No),
                Some("on-completion") => Some(SafeToEvict::OnCompletion),
                _ => None,
            },
            local_storage: self.spec.volumes.iter().find(is_local).map(|volume| volume.name.0.clone()),
            evict_daemon: meta.autoscaler_annotation("enable-ds-eviction").map(|value| value == "true"),
            grace_seconds: u32::try_from(grace.max(0)).unwrap_or(u32::MAX),
            do_not_disrupt: meta.annotation(keys::DO_NOT_DISRUPT).map(Str::from),
            cost: meta.annotation(keys::EVICTION_COST).map(Str::from),
            wants_surge: meta.annotation(keys::SURGE) == Some("true"),
            // A pod that has a controller is not released, whatever has been copied into its annotations.
            release: meta
                .annotation(keys::RELEASED)
                .filter(|_| meta.controller().is_none())
                .and_then(|value| serde_json::from_str(value).ok()),
        }
    }
}

impl Status {
    /// The reason `SchedulingGated` comes from the API server, and stays after the gates are lifted.
    fn is_held_by_scheduler(&self) -> bool {
        condition(&self.conditions, "PodScheduled").is_some_and(|scheduled| {
            !scheduled.status.is_true() && !matches!(&*scheduled.reason, "Unschedulable" | "SchedulingGated")
        })
    }

    fn is_unschedulable(&self) -> bool {
        condition(&self.conditions, "PodScheduled")
            .is_some_and(|scheduled| !scheduled.status.is_true() && &*scheduled.reason == "Unschedulable")
    }
}

impl Spec {
    /// Init containers and sidecars in their start order, and then the main containers.
    pub fn containers_by_role(&self) -> impl Iterator<Item = (ContainerRole, &Container)> {
        let init = self.init_containers.iter().map(|container| {
            let is_sidecar = &*container.restart_policy == "Always";
            (if is_sidecar { ContainerRole::Sidecar } else { ContainerRole::Init }, container)
        });
        init.chain(self.containers.iter().map(|container| (ContainerRole::Main, container)))
    }

    /// What the scheduler's NodeDeclaredFeatures filter infers from the spec. The API server accepts these fields only
    /// under feature gates that need that filter's gate too.
    fn required_features(&self) -> Vec<Str> {
        let mut features = Vec::new();
        let mut rules = self.containers_by_role().flat_map(|(_, container)| container.restart_policy_rules.iter());
        if rules.any(|rule| &*rule.action == "RestartAllContainers") {
            features.push(Str::new_static(keys::RESTART_ALL_CONTAINERS));
        }
        if self.host_network.0 && self.host_users.as_ref().is_some_and(|host_users| !host_users.0) {
            features.push(Str::new_static(keys::USER_NAMESPACES_ON_HOST_NETWORK));
        }
        features
    }

    /// The scheduler does not count the ports of init containers, which end before the pod runs.
    fn host_ports(&self) -> Vec<HostPort> {
        let mut host_ports = Vec::new();
        for (role, container) in self.containers_by_role() {
            if role != ContainerRole::Init {
                host_ports.extend(container.ports.iter().filter_map(|port| port.host_port(self.host_network.0)));
            }
        }
        host_ports
    }
}

impl Port {
    fn host_port(&self, host_network: bool) -> Option<HostPort> {
        let port = match self.host_port.0 {
            Some(port) if port > 0 => port,
            // On the host network the API server defaults the host port to the container port.
            _ if host_network => self.container_port.0?,
            _ => return None,
        };
        Some(HostPort {
            port,
            protocol: self.protocol.clone().non_empty().unwrap_or("TCP".into()),
            address: self.host_ip.clone().non_empty().filter(|address| address != "0.0.0.0"),
        })
    }
}

impl VolumeWire {
    fn inline_disk(&self) -> Option<InlineDisk> {
        let in_tree = InTreeSources {
            ebs: &self.aws_elastic_block_store,
            gce: &self.gce_persistent_disk,
            azure: &self.azure_disk,
            cinder: &self.cinder,
            portworx: &self.portworx_volume,
        };
        if let Some(migrated) = in_tree.disk() {
            return Some(migrated.disk);
        }
        if let Some(iscsi) = &self.iscsi {
            return Some(iscsi.unmigrated("kubernetes.io/iscsi"));
        }
        Some(self.rbd.as_ref()?.unmigrated("kubernetes.io/rbd"))
    }
}

/// A value that is not a duration is ignored, as upstream ignores it.
fn go_duration(text: &str) -> Option<Duration> {
    bellows_model::text::parse_duration(text).ok()
}
