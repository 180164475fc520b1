//! Builds a group's node template from its instance types, its tags and its managed node group.

mod devices;
pub(crate) mod ebs;
mod sizing;
mod tags;
#[cfg(test)]
mod tests;

pub(crate) use tags::{Source, Tags};

use crate::instance_type::InstanceType;
use crate::launch::{Image, Launch, System};
use crate::user_data::KUBELET_MAX_PODS;
use aws_sdk_eks::types::{Nodegroup, TaintEffect};
use bellows_model::{AccessMode, Effect, Labels, LocalVolumes, NodeDriver, NodeTemplate, Resources, Str, Taint, keys};
use sizing::NodeResources;
use tags::{Disks, MAX_DISKS};

/// One kind of instance that a group may launch. A group with a mixed instances policy has several.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variant {
    pub instance_type: InstanceType,
    pub launch: Launch,
    pub image: Image,
}

impl Variant {
    fn labels(&self) -> Labels {
        let os = if matches!(self.image.system, System::Windows(_)) { "windows" } else { "linux" };
        let build = if let System::Windows(build) = self.image.system { build } else { None };
        let name = self.instance_type.name.as_str();
        let arch = if self.instance_type.arch.is_empty() { self.image.arch() } else { &self.instance_type.arch };
        let labels = [
            (keys::OS, os),
            ("beta.kubernetes.io/os", os),
            (keys::ARCH, arch),
            ("beta.kubernetes.io/arch", arch),
            (keys::INSTANCE_TYPE, name),
            ("beta.kubernetes.io/instance-type", name),
            ("node.kubernetes.io/windows-build", build.unwrap_or_default()),
        ];
        labels.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// Any variant may be launched, so the template has the least of each resource, and each one's own labels as a variant.
pub(crate) fn template(variants: &[Variant], tags: &Tags, managed: Option<&Nodegroup>, region: &str) -> NodeTemplate {
    let sized_variants = variants.iter().filter(|variant| variant.instance_type.vcpus > 0);
    let sizes: Vec<NodeResources> = sized_variants.map(|variant| variant.resources(managed)).collect();
    let with_tags = |mut resources: Resources| {
        for (name, amount) in &tags.resources {
            resources.set(name, *amount);
        }
        // Tags for CPU and memory are enough to size a group, as in upstream.
        if sizes.is_empty() && resources.pods == 0 {
            resources.pods = KUBELET_MAX_PODS.into();
        }
        if resources.cpu > 0 && resources.memory > 0 { Some(resources) } else { None }
    };
    let mut template = NodeTemplate {
        capacity: with_tags(Resources::lowest(sizes.iter().map(|size| &size.capacity))),
        allocatable: with_tags(Resources::lowest(sizes.iter().map(|size| &size.allocatable))),
        taints: tags.taints.clone(),
        revision: revision(variants),
        ..NodeTemplate::default()
    };
    template.max_allocatable = template.allocatable.as_ref().and_then(|least| amounts_in_doubt(least, &sizes, tags));

    // A later label overrides an earlier one.
    let mut labels = shared_labels(variants);
    labels.extend([keys::REGION, keys::BETA_REGION].map(|key| (key.into(), region.into())));
    labels.extend(tags.labels.clone());
    if let Some(managed) = managed {
        labels.extend(managed_labels(managed));
        template.taints.extend(managed_taints(managed).filter(|taint| !tags.taints.contains(taint)));
    }
    template.labels = labels.into_iter().collect();
    template.label_variants = label_variants(variants, &template.labels);

    // Without a tag these stay `None`, which means unknown and not none.
    if !tags.drivers.is_empty() {
        template.csi_drivers = Some(tags.drivers.iter().map(|name| driver(name, variants)).collect());
    }
    if !tags.disks.is_empty() {
        let volumes = tags.disks.iter().map(|(class, disks)| local_volumes(class, *disks, variants));
        template.local_volumes = Some(volumes.collect());
    }
    if !tags.devices.is_empty() {
        template.devices = Some(tags.devices.values().map(|tag| tag.devices(variants)).collect());
    }
    template
}

fn shared_labels(variants: &[Variant]) -> Vec<(Str, Str)> {
    let Some((first, others)) = variants.split_first() else { return Vec::new() };
    let mut shared: Vec<(Str, Str)> = first.labels().iter().cloned().collect();
    for other in others {
        let labels = other.labels();
        shared.retain(|(key, value)| labels.get(key) == Some(value));
    }
    shared
}

/// Empty if the variants differ in no label but those that `common` settles.
fn label_variants(variants: &[Variant], common: &Labels) -> Vec<Labels> {
    let mut distinct: Vec<Labels> = Vec::new();
    for variant in variants {
        let own: Labels = variant.labels().iter().filter(|(key, _)| common.get(key).is_none()).cloned().collect();
        if !distinct.contains(&own) {
            distinct.push(own);
        }
    }
    if distinct.len() > 1 { distinct } else { Vec::new() }
}

/// For each resource of which a real node could have more than `least`, the most. A tag leaves no doubt.
fn amounts_in_doubt(least: &Resources, sizes: &[NodeResources], tags: &Tags) -> Option<Resources> {
    let mut most = Resources::default();
    for size in sizes {
        most.raise_to(&size.max_allocatable);
    }
    let is_in_doubt = |(name, amount): &(&str, i64)| *amount > least.get(name) && !tags.resources.contains_key(*name);
    let in_doubt: Resources = most.iter().filter(is_in_doubt).collect();
    (in_doubt != Resources::default()).then_some(in_doubt)
}

fn revision(variants: &[Variant]) -> Option<Str> {
    let mut revisions: Vec<&str> = variants.iter().map(|variant| variant.launch.revision.as_str()).collect();
    revisions.retain(|revision| !revision.is_empty());
    revisions.dedup();
    if revisions.is_empty() { None } else { Some(revisions.join(" ").into()) }
}

fn managed_labels(group: &Nodegroup) -> Vec<(Str, Str)> {
    let derived = [
        ("eks.amazonaws.com/nodegroup", group.nodegroup_name.clone()),
        ("eks.amazonaws.com/capacityType", group.capacity_type().map(|capacity_type| capacity_type.as_str().into())),
        // No node has these three, but upstream's templates do, and balancing similar groups may depend on them.
        ("amiType", group.ami_type().map(|ami_type| ami_type.as_str().into())),
        ("diskSize", group.disk_size.map(|size| size.to_string())),
        ("k8sVersion", group.version.clone()),
    ];
    let derived = derived.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into())));
    derived.chain(group.labels.iter().flatten().map(|(key, value)| (key.into(), value.into()))).collect()
}

fn managed_taints(group: &Nodegroup) -> impl Iterator<Item = Taint> {
    group.taints().iter().filter_map(|taint| {
        let effect = match taint.effect()? {
            TaintEffect::PreferNoSchedule => Effect::PreferNoSchedule,
            TaintEffect::NoExecute => Effect::NoExecute,
            _ => Effect::NoSchedule,
        };
        Some(Taint { key: taint.key()?.into(), value: taint.value().unwrap_or_default().into(), effect })
    })
}

/// Only the EBS driver's attach limit and topology keys are known in advance.
fn driver(name: &Str, variants: &[Variant]) -> NodeDriver {
    if name != ebs::DRIVER {
        return NodeDriver { name: name.clone(), attach_limit: None, topology_keys: Vec::new() };
    }
    let limit = |variant: &Variant| ebs::planned_limit(&variant.instance_type, variant.volumes_at_boot());
    NodeDriver {
        name: name.clone(),
        attach_limit: variants.iter().filter_map(limit).min(),
        topology_keys: [ebs::ZONE_KEY, keys::ZONE, keys::OS].map(Str::from).into(),
    }
}

fn local_volumes(class: &Str, disks: Disks, variants: &[Variant]) -> LocalVolumes {
    let (count, size) = match disks {
        Disks::Given { count, size } => (count, size),
        Disks::InstanceStore => {
            let count = variants.iter().map(|variant| variant.instance_type.disks).min().unwrap_or(0);
            let gigabytes = variants.iter().map(|variant| variant.instance_type.disk_gb).min().unwrap_or(0);
            // The static provisioner rounds a disk's size down to whole GiB.
            let gibibytes = (i64::from(gigabytes) * 1_000_000_000) >> 30;
            (count.min(MAX_DISKS), gibibytes << 30)
        }
    };
    LocalVolumes {
        storage_class: class.clone(),
        count,
        size,
        volume_mode: Default::default(),
        access_modes: vec![AccessMode::ReadWriteOnce],
        labels: Labels::default(),
    }
}
