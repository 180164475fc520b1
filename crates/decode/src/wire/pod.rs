use super::common::{Condition, Meta, NodeSelectorWire, condition, converts, equalities, wire_structs};
use super::placement::{AffinityWire, SpreadWire, TolerationWire};
use super::scalars::{Amounts, Flag, LabelMap, List, Number, OrEmpty, Text};
use super::storage::ClaimSpecWire;
use super::volume_source::{DiskWire, InTreeSources};
use bellows_model::{
    ContainerRole, EphemeralVolume, EvictionSettings, HostPort, InlineDisk, NodeConstraints, Object, Owner, Phase, Pod,
    PodRole, PodShape, RequestSpec, ResourceList, SafeToEvict, fill_missing,
};
use serde::de::IgnoredAny;
use std::sync::Arc;
use std::time::Duration;

wire_structs! {
    pub(super) struct PodWire {
        pub metadata: OrEmpty<Meta>,
        pub spec: OrEmpty<Spec>,
        status: OrEmpty<Status>,
    }

    pub(super) struct Spec {
        node_name: Text,
        scheduler_name: Text,
        pub runtime_class_name: Text,
        priority: Number<i32>,
        pub host_network: Flag,
        termination_grace_period_seconds: Number<i64>,
        scheduling_gates: List<IgnoredAny>,
        resource_claims: List<IgnoredAny>,
        containers: List<Container>,
        init_containers: List<Container>,
        resources: OrEmpty<Requirements>,
        overhead: Amounts,
        node_selector: LabelMap,
        affinity: OrEmpty<AffinityWire>,
        tolerations: List<TolerationWire>,
        topology_spread_constraints: List<SpreadWire>,
        volumes: List<VolumeWire>,
    }

    struct Container {
        name: Text,
        restart_policy: Text,
        resources: OrEmpty<Requirements>,
        ports: List<Port>,
    }

    struct Requirements {
        requests: Amounts,
        limits: Amounts,
    }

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
        host_path: Option<IgnoredAny>,
        #[serde(deserialize_with = "present")]
        empty_dir: Option<EmptyDir>,
        aws_elastic_block_store: Option<DiskWire>,
        gce_persistent_disk: Option<DiskWire>,
        azure_disk: Option<DiskWire>,
        cinder: Option<DiskWire>,
        iscsi: Option<DiskWire>,
        rbd: Option<DiskWire>,
    }

    struct ClaimSource { claim_name: Text }
    struct EmptyDir { medium: Text }
    struct Ephemeral { volume_claim_template: OrEmpty<ClaimTemplate> }
    struct ClaimTemplate { spec: OrEmpty<ClaimSpecWire> }

    struct Status {
        phase: Text,
        nominated_node_name: Text,
        conditions: List<Condition>,
        container_statuses: List<ContainerStatus>,
        init_container_statuses: List<ContainerStatus>,
    }

    struct ContainerStatus {
        name: Text,
        resources: Option<Requirements>,
        allocated_resources: Amounts,
    }
}

/// A bare `emptyDir:` is an emptyDir, since that is what the API server defaults a volume to.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<EmptyDir>, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(|OrEmpty(source)| Some(source))
}

converts!(PodWire, |pod, _| Some(Object::Pod(pod.pod(pod.shape()))));

impl PodWire {
    pub fn pod(&self, shape: PodShape) -> Pod {
        let (meta, spec, status) = (&self.metadata, &self.spec, &self.status);
        let node = spec.node_name.clone().non_empty();
        let claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let scheduled = condition(&status.conditions, "PodScheduled").filter(|_| node.is_none());
        Pod {
            key: meta.key(),
            uid: meta.uid.0.clone(),
            created: meta.creation_timestamp.0,
            deletion: meta.deletion_timestamp.0,
            labels: meta.labels.labels(),
            shape: Arc::new(shape),
            claims: claims.map(|source| source.claim_name.0.clone()).collect(),
            nominated_node: status.nominated_node_name.clone().non_empty().filter(|_| node.is_none()),
            phase: match &*status.phase {
                "Succeeded" | "Failed" => Phase::Finished,
                "Pending" => Phase::Pending,
                _ => Phase::Running,
            },
            // Without the condition it is taken to be healthy, so that its budget protects it.
            ready: condition(&status.conditions, "Ready").is_none_or(|it| it.status.is_true()),
            gated: !spec.scheduling_gates.is_empty(),
            marked_unschedulable: scheduled.is_some_and(|it| !it.status.is_true() && &*it.reason == "Unschedulable"),
            node,
        }
    }

    pub fn shape(&self) -> PodShape {
        let (meta, spec) = (&*self.metadata, &*self.spec);
        let owner = meta.controller().map(|it| Owner { kind: it.kind.0.clone(), name: it.name.0.clone() });
        let is_daemon = meta.owner_references.iter().any(|owner| &*owner.kind == "DaemonSet")
            || meta.autoscaler_annotation("daemonset-pod") == Some("true");
        let role = match meta.annotation("kubernetes.io/config.mirror") {
            Some(_) => PodRole::Mirror,
            None if is_daemon => PodRole::Daemon,
            None => PodRole::Workload,
        };
        // A DaemonSet pins each pod to its node. They never move, and without the pin they share a shape.
        let affinity = spec.affinity.node_affinity.required.as_ref().filter(|_| role == PodRole::Workload);
        let ephemeral = |volume: &VolumeWire| {
            let claim = Arc::new(volume.ephemeral.as_ref()?.volume_claim_template.spec.spec());
            Some(EphemeralVolume { name: volume.name.0.clone(), claim })
        };
        PodShape {
            owner,
            role,
            scheduler: spec.scheduler_name.0.clone(),
            priority: spec.priority.0.unwrap_or(0),
            requests: self.requests().total(),
            node_rules: NodeConstraints {
                selector: equalities(&spec.node_selector),
                affinity: affinity.map(NodeSelectorWire::selector),
                tolerations: spec.tolerations.iter().filter_map(TolerationWire::toleration).collect(),
            },
            host_ports: spec.host_ports(),
            affinity: spec.affinity.pod_affinity.terms(meta),
            anti_affinity: spec.affinity.pod_anti_affinity.terms(meta),
            spread: spec.topology_spread_constraints.iter().filter_map(|it| it.constraint(meta)).collect(),
            ephemeral_volumes: spec.volumes.iter().filter_map(ephemeral).collect(),
            inline_disks: spec.volumes.iter().filter_map(VolumeWire::inline_disk).collect(),
            eviction: self.eviction_traits(),
            claims_devices: !spec.resource_claims.is_empty(),
            scale_up_delay: meta.autoscaler_annotation("pod-scale-up-delay").and_then(go_duration).unwrap_or_default(),
        }
    }

    pub fn requests(&self) -> RequestSpec {
        let (spec, status) = (&self.spec, &self.status);
        let is_infeasible =
            condition(&status.conditions, "PodResizePending").is_some_and(|it| &*it.reason == "Infeasible");
        let of = |(role, container): (ContainerRole, &Container)| {
            let mut requests = container.resources.requests.0.clone();
            fill_missing(&mut requests, &container.resources.limits.0);
            let mut statuses = status.container_statuses.iter().chain(status.init_container_statuses.iter());
            let running = statuses.find(|it| it.name.0 == container.name.0).filter(|_| role != ContainerRole::Init);
            // During a resize the node holds the larger of what is asked and what is in force.
            if let Some((actual, running)) = running.and_then(|it| Some((it.resources.as_ref()?, it))) {
                if is_infeasible {
                    requests.clear();
                }
                raise(&mut requests, &actual.requests.0);
                raise(&mut requests, &running.allocated_resources.0);
            }
            (role, requests)
        };
        RequestSpec {
            containers: spec.containers_by_role().map(of).collect(),
            pod_requests: spec.resources.requests.0.clone(),
            pod_limits: spec.resources.limits.0.clone(),
            overhead: spec.overhead.resources(),
        }
    }

    fn eviction_traits(&self) -> EvictionSettings {
        let meta = &self.metadata;
        let exempt = meta.autoscaler_annotation("safe-to-evict-local-volumes").unwrap_or_default();
        let is_local = |volume: &&VolumeWire| {
            (volume.host_path.is_some() || volume.empty_dir.as_ref().is_some_and(|it| &*it.medium != "Memory"))
                && (exempt.is_empty() || !exempt.split(',').any(|name| name == &*volume.name))
        };
        let grace = self.spec.termination_grace_period_seconds.0.unwrap_or(30);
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
        }
    }
}

impl Spec {
    fn containers_by_role(&self) -> impl Iterator<Item = (ContainerRole, &Container)> {
        let role =
            |it: &Container| if &*it.restart_policy == "Always" { ContainerRole::Sidecar } else { ContainerRole::Init };
        let init = self.init_containers.iter().map(move |container| (role(container), container));
        init.chain(self.containers.iter().map(|container| (ContainerRole::Main, container)))
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let lasting = self.containers_by_role().filter(|(role, _)| *role != ContainerRole::Init);
        let host_port = |port: &Port| {
            let implied = port.container_port.0.filter(|_| self.host_network.0);
            Some(HostPort {
                port: port.host_port.0.filter(|&port| port > 0).or(implied)?,
                protocol: port.protocol.clone().non_empty().unwrap_or("TCP".into()),
                address: port.host_ip.clone().non_empty().filter(|address| address != "0.0.0.0"),
            })
        };
        lasting.flat_map(|(_, container)| container.ports.iter()).filter_map(host_port).collect()
    }
}

impl VolumeWire {
    fn inline_disk(&self) -> Option<InlineDisk> {
        let in_tree = InTreeSources {
            ebs: &self.aws_elastic_block_store,
            gce: &self.gce_persistent_disk,
            azure: &self.azure_disk,
            cinder: &self.cinder,
        };
        (in_tree.disk().map(|(_, disk)| disk))
            .or_else(|| Some(self.iscsi.as_ref()?.unmigrated("kubernetes.io/iscsi")))
            .or_else(|| Some(self.rbd.as_ref()?.unmigrated("kubernetes.io/rbd")))
    }
}

fn raise(list: &mut ResourceList, floor: &ResourceList) {
    fill_missing(list, floor);
    for (name, amount) in list {
        *amount = floor.iter().filter(|(other, _)| other == name).map(|it| it.1).fold(*amount, i64::max);
    }
}

/// A value that is not a duration is ignored, as upstream ignores it.
fn go_duration(text: &str) -> Option<Duration> {
    bellows_model::text::parse_duration(text).ok()
}
