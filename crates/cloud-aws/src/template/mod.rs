//! The node that a group will launch, from its machines, its tags and its managed node group.

pub(crate) mod ebs;
mod sizing;
mod tags;
#[cfg(test)]
mod tests;

pub(crate) use tags::{Source, Tags};

use crate::instance_type::InstanceType;
use crate::launch::{Image, Launch, System};
use aws_sdk_eks::types::{Nodegroup, TaintEffect};
use bellows_model::{AccessMode, Effect, Labels, LocalVolumes, NodeDriver, NodeTemplate, Resources, Str, Taint, keys};
use tags::Disks;

/// One kind of machine that a group may launch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variant {
    pub machine: InstanceType,
    pub launch: Launch,
    pub image: Image,
}

impl Variant {
    fn labels(&self) -> Labels {
        let (os, build) =
            if let System::Windows(build) = self.image.system { ("windows", build) } else { ("linux", None) };
        let (name, arch) = (self.machine.name.as_str(), self.machine.arch.as_str());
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

/// Any of the variants may launch, so the template has the least of each resource and the labels that all share.
pub(crate) fn template(variants: &[Variant], tags: &Tags, managed: Option<&Nodegroup>, region: &str) -> NodeTemplate {
    let sized: Vec<(Resources, Resources)> =
        variants.iter().filter(|it| it.machine.vcpus > 0).map(|it| it.resources(managed)).collect();
    let tagged = |mut resources: Resources| {
        tags.resources.iter().for_each(|(name, amount)| resources.set(name, *amount));
        // Tags alone can size a group, as upstream's 110 pods go with them.
        if sized.is_empty() && resources.pods == 0 {
            resources.pods = 110;
        }
        Some(resources).filter(|it| it.cpu > 0 && it.memory > 0)
    };

    let labels: Vec<Labels> = variants.iter().map(Variant::labels).collect();
    let all = labels.first().into_iter().flat_map(Labels::iter);
    let shared = all.filter(|(key, value)| labels.iter().all(|other| other.get(key) == Some(value))).cloned();
    let mut labels: Vec<(Str, Str)> = shared.collect();
    // Left out, the label would be taken for amd64.
    if variants.iter().any(|it| it.machine.arch != variants[0].machine.arch) {
        labels.push((keys::ARCH.into(), "mixed".into()));
    }
    labels.extend([keys::REGION, keys::BETA_REGION].map(|key| (key.into(), region.into())));
    labels.extend(tags.labels.clone());
    labels.extend(managed.into_iter().flat_map(managed_labels));

    let mut revisions: Vec<&str> =
        variants.iter().map(|it| it.launch.revision.as_str()).filter(|it| !it.is_empty()).collect();
    revisions.dedup();
    let mut taints = tags.taints.clone();
    taints.extend(managed.into_iter().flat_map(managed_taints).filter(|taint| !tags.taints.contains(taint)));
    NodeTemplate {
        capacity: tagged(Resources::lowest(sized.iter().map(|it| &it.0))),
        allocatable: tagged(Resources::lowest(sized.iter().map(|it| &it.1))),
        labels: labels.into_iter().collect(),
        taints,
        csi_drivers: (!tags.drivers.is_empty())
            .then(|| tags.drivers.iter().map(|name| driver(name, variants)).collect()),
        local_volumes: (!tags.disks.is_empty())
            .then(|| tags.disks.iter().map(|(class, it)| disks(class, *it, variants)).collect()),
        storage_capacity: None,
        revision: (!revisions.is_empty()).then(|| revisions.join(" ").into()),
    }
}

fn managed_labels(group: &Nodegroup) -> Vec<(Str, Str)> {
    let derived = [
        ("eks.amazonaws.com/nodegroup", group.nodegroup_name.clone()),
        ("eks.amazonaws.com/capacityType", group.capacity_type().map(|it| it.as_str().into())),
        // No node has these three, but upstream's templates do, and balancing may rest on them.
        ("amiType", group.ami_type().map(|it| it.as_str().into())),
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

fn driver(name: &Str, variants: &[Variant]) -> NodeDriver {
    let ebs = variants.iter().filter(|_| name == ebs::DRIVER);
    let topology_keys = [ebs::ZONE_KEY, keys::ZONE, keys::OS].into_iter().filter(|_| name == ebs::DRIVER);
    NodeDriver {
        name: name.clone(),
        attach_limit: ebs.filter_map(|it| ebs::planned_limit(&it.machine, it.volumes_at_boot())).min(),
        topology_keys: topology_keys.map(Str::from).collect(),
    }
}

fn disks(class: &Str, declared: Disks, variants: &[Variant]) -> LocalVolumes {
    let least = |of: fn(&InstanceType) -> u32| variants.iter().map(|it| of(&it.machine)).min().unwrap_or(0);
    let (count, size) = match declared {
        Disks::Given { count, size } => (count, size),
        // The static provisioner rounds a disk's size down to whole GiB.
        Disks::InstanceStore => {
            (least(|it| it.disks).min(1000), (i64::from(least(|it| it.disk_gb)) * 1_000_000_000) >> 30 << 30)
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
