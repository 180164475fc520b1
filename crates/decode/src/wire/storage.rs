//! Decodes PersistentVolumeClaims, PersistentVolumes, StorageClasses and the CSI objects.

use super::common::{Meta, NodeSelectorWire, SelectorWire, converts, wire_structs};
use super::scalars::{Bytes, Choice, Flag, List, Number, OrEmpty, Text};
use super::volume_source::{DiskWire, InTreeSources};
use bellows_model::{
    AccessMode, ClaimRef, ClaimSpec, CsiDriver, CsiNode, DiskId, LabelSelector, NodeDriver, NodeSelector,
    NodeSelectorTerm, Object, Operator, PersistentVolume, PersistentVolumeClaim, Requirement, StorageCapacity,
    StorageClass, Str, VolumeAttachment, VolumeMode, VolumePhase, keys,
};
use std::sync::Arc;

/// Where this annotation is set, it takes precedence over `storageClassName`.
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

wire_structs! {
    pub(super) struct ClaimWire {
        metadata: Meta,
        spec: OrEmpty<ClaimSpecWire>,
        status: OrEmpty<Status>,
    }

    pub(super) struct ClaimSpecWire {
        storage_class_name: Option<Text>,
        access_modes: List<AccessMode>,
        volume_mode: Choice<VolumeMode>,
        volume_attributes_class_name: Text,
        volume_name: Text,
        selector: Option<SelectorWire>,
        resources: OrEmpty<ClaimResources>,
    }

    struct ClaimResources { requests: OrEmpty<Size> }
    struct Size { storage: Bytes }
    struct Status { phase: Text }

    pub(super) struct VolumeWire {
        metadata: Meta,
        spec: OrEmpty<VolumeSpec>,
        status: OrEmpty<Status>,
    }

    struct VolumeSpec {
        storage_class_name: Text,
        capacity: OrEmpty<Size>,
        access_modes: List<AccessMode>,
        volume_mode: Choice<VolumeMode>,
        volume_attributes_class_name: Text,
        node_affinity: OrEmpty<VolumeAffinity>,
        claim_ref: Option<Meta>,
        csi: Option<CsiSource>,
        aws_elastic_block_store: Option<DiskWire>,
        gce_persistent_disk: Option<DiskWire>,
        azure_disk: Option<DiskWire>,
        cinder: Option<DiskWire>,
        portworx_volume: Option<DiskWire>,
    }

    struct VolumeAffinity { required: Option<NodeSelectorWire> }
    struct CsiSource { driver: Text, volume_handle: Text }

    pub(super) struct ClassWire {
        metadata: Meta,
        provisioner: Text,
        volume_binding_mode: Text,
        allowed_topologies: List<TopologyTerm>,
    }

    struct TopologyTerm { match_label_expressions: List<TopologyExpression> }
    struct TopologyExpression { key: Text, values: List<Text> }

    pub(super) struct CsiNodeWire { metadata: Meta, spec: OrEmpty<CsiNodeSpec> }
    struct CsiNodeSpec { drivers: List<DriverEntry> }
    struct Slots { count: Number<u32> }

    struct DriverEntry {
        name: Text,
        #[serde(rename = "nodeID")]
        node_id: Text,
        topology_keys: List<Text>,
        allocatable: OrEmpty<Slots>,
    }

    pub(super) struct CsiDriverWire { metadata: Meta, spec: OrEmpty<CsiDriverSpec> }
    struct CsiDriverSpec { storage_capacity: Flag }

    pub(super) struct CapacityWire {
        metadata: Meta,
        storage_class_name: Text,
        node_topology: Option<SelectorWire>,
        capacity: Bytes,
        maximum_volume_size: Bytes,
    }

    pub(super) struct AttachmentWire { metadata: Meta, spec: OrEmpty<AttachmentSpec> }
    struct AttachmentSpec { attacher: Text, node_name: Text, source: OrEmpty<AttachmentSource> }
    struct AttachmentSource { persistent_volume_name: Text }
}

impl ClaimSpecWire {
    pub fn spec(&self) -> ClaimSpec {
        ClaimSpec {
            class: self.storage_class_name.clone().map(|name| name.0),
            size: self.resources.requests.storage.0.unwrap_or(0),
            access_modes: self.access_modes.to_vec(),
            volume_mode: self.volume_mode.0.unwrap_or_default(),
            attributes_class: self.volume_attributes_class_name.0.clone(),
            selector: self.selector.as_ref().map(SelectorWire::selector),
        }
    }
}

converts!(ClaimWire, |claim, _| {
    let meta = &claim.metadata;
    let mut spec = claim.spec.spec();
    spec.class = meta.annotation(BETA_CLASS).map(Str::from).or(spec.class);
    Some(Object::Claim(PersistentVolumeClaim {
        key: meta.key(),
        uid: meta.uid.0.clone(),
        created: meta.creation_timestamp.0,
        spec: Arc::new(spec),
        volume: claim.spec.volume_name.clone().non_empty(),
        bind_completed: meta.annotation("pv.kubernetes.io/bind-completed").is_some(),
        selected_node: meta.annotation(keys::SELECTED_NODE).filter(|node| !node.is_empty()).map(Str::from),
        lost: &*claim.status.phase == "Lost",
        deleting: meta.deletion_timestamp.0.is_some(),
        owner_uid: meta.controller().map(|owner| owner.uid.0.clone()),
    }))
});

converts!(VolumeWire, |volume, _| {
    let meta = &volume.metadata;
    let spec = &volume.spec;
    let sources = InTreeSources {
        ebs: &spec.aws_elastic_block_store,
        gce: &spec.gce_persistent_disk,
        azure: &spec.azure_disk,
        cinder: &spec.cinder,
        portworx: &spec.portworx_volume,
    };
    let migrated = sources.disk();
    let csi_disk =
        spec.csi.as_ref().map(|csi| DiskId { driver: csi.driver.0.clone(), handle: csi.volume_handle.0.clone() });
    Some(Object::Volume(PersistentVolume {
        name: meta.name.0.clone(),
        uid: meta.uid.0.clone(),
        labels: meta.labels.labels(),
        class: meta.annotation(BETA_CLASS).unwrap_or(&spec.storage_class_name).into(),
        size: spec.capacity.storage.0.unwrap_or(0),
        access_modes: spec.access_modes.to_vec(),
        volume_mode: spec.volume_mode.0.unwrap_or_default(),
        attributes_class: spec.volume_attributes_class_name.0.clone(),
        affinity: spec.node_affinity.required.as_ref().map(|required| Arc::new(required.selector())),
        claim: spec.claim_ref.as_ref().map(|claim| ClaimRef { key: claim.key(), uid: claim.uid.0.clone() }),
        phase: match &*volume.status.phase {
            "Available" => VolumePhase::Available,
            "Bound" => VolumePhase::Bound,
            "Released" | "Failed" => VolumePhase::Released,
            _ => VolumePhase::Pending,
        },
        deleting: meta.deletion_timestamp.0.is_some(),
        in_tree: migrated.as_ref().map(|migrated| migrated.plugin),
        disk: csi_disk.or(migrated.map(|migrated| migrated.disk.id)),
    }))
});

converts!(ClassWire, |class, _| {
    let requirement = |expression: &TopologyExpression| Requirement {
        key: expression.key.0.clone(),
        operator: Operator::In,
        values: expression.values.strings(),
    };
    let term = |term: &TopologyTerm| NodeSelectorTerm {
        labels: LabelSelector(term.match_label_expressions.iter().map(requirement).collect()),
        name: Vec::new(),
    };
    let terms: Vec<_> = class.allowed_topologies.iter().map(term).collect();
    let is_set = |annotation: &str| class.metadata.annotation(annotation) == Some("true");
    Some(Object::StorageClass(StorageClass {
        name: class.metadata.name.0.clone(),
        provisioner: class.provisioner.0.clone(),
        waits_for_consumer: &*class.volume_binding_mode == "WaitForFirstConsumer",
        allowed_topologies: if terms.is_empty() { None } else { Some(NodeSelector(terms)) },
        is_default: is_set("storageclass.kubernetes.io/is-default-class")
            || is_set("storageclass.beta.kubernetes.io/is-default-class"),
        created: class.metadata.creation_timestamp.0,
        disposable: is_set(keys::DISPOSABLE_DATA),
    }))
});

converts!(CsiNodeWire, |node, _| {
    let driver = |entry: &DriverEntry| NodeDriver {
        name: entry.name.0.clone(),
        attach_limit: entry.allocatable.count.0,
        topology_keys: entry.topology_keys.strings(),
    };
    let migrated = node.metadata.annotation("storage.alpha.kubernetes.io/migrated-plugins");
    Some(Object::CsiNode(CsiNode {
        name: node.metadata.name.0.clone(),
        drivers: node.spec.drivers.iter().map(driver).collect(),
        node_ids: node.spec.drivers.iter().map(|driver| driver.node_id.0.clone()).collect(),
        migrated_plugins: migrated.into_iter().flat_map(|list| list.split(',')).map(Str::from).collect(),
    }))
});

converts!(CsiDriverWire, |driver, _| {
    Some(Object::CsiDriver(CsiDriver { name: driver.metadata.name.0, tracks_capacity: driver.spec.storage_capacity.0 }))
});

converts!(CapacityWire, |capacity, _| {
    Some(Object::StorageCapacity(StorageCapacity {
        key: capacity.metadata.key(),
        class: capacity.storage_class_name.0,
        topology: capacity.node_topology.as_ref().map(SelectorWire::selector),
        largest_volume: capacity.maximum_volume_size.0.or(capacity.capacity.0).unwrap_or(0),
    }))
});

converts!(AttachmentWire, |attachment, _| {
    let spec = attachment.spec.0;
    Some(Object::VolumeAttachment(VolumeAttachment {
        name: attachment.metadata.name.0,
        node: spec.node_name.0,
        attacher: spec.attacher.0,
        volume: spec.source.0.persistent_volume_name.non_empty(),
    }))
});
