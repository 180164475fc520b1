//! Templates built from instance types, tags and managed node groups.

use super::*;
use crate::user_data::Bootstrap;
use aws_sdk_eks::types::Taint as ManagedTaint;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::time::Duration;

const EBS: &str = "ebs.csi.aws.com";
const EFS: &str = "efs.csi.aws.com";

fn variant(name: &str) -> Variant {
    Variant { instance_type: InstanceType::built_in(name).unwrap(), ..Variant::default() }
}

fn tags(own: &[(&str, &str)], managed: &[(&str, &str)]) -> Tags {
    let mut tags = Tags::default();
    for (source, given) in [(Source::ScalingGroup, own), (Source::ManagedGroup, managed)] {
        let keys: Vec<String> =
            given.iter().map(|(key, _)| format!("k8s.io/cluster-autoscaler/node-template/{key}")).collect();
        tags.read(source, keys.iter().map(String::as_str).zip(given.iter().map(|(_, value)| *value)));
    }
    tags
}

fn plain(variants: &[Variant]) -> NodeTemplate {
    template(variants, &Tags::default(), None, "us-east-1")
}

#[test]
fn the_csi_driver_tag() {
    let both = format!("{EBS},{EFS}");
    let twice = format!(" {EBS}, {EBS} ");
    let gaps = format!(",{EBS},,");
    let counted = format!("{EBS}=39");
    let efs_and_counted = format!("{EFS},{EBS}=39");
    let ebs = (EBS, Some(24));
    let efs = (EFS, None);
    for (own, managed, expected) in [
        (None, None, &[][..]),
        (Some(""), None, &[]),
        (Some("  "), None, &[]),
        (Some(EBS), None, &[ebs]),
        (Some(EFS), None, &[efs]),
        (Some(&both), None, &[ebs, efs]),
        (Some(&twice), None, &[ebs]),
        (Some(&gaps), None, &[ebs]),
        (Some(&counted), None, &[]),
        (Some(&efs_and_counted), None, &[efs]),
        (Some("a b,c\td"), None, &[]),
        (Some(EBS), Some(EFS), &[efs]),
        (Some(EFS), Some(EBS), &[ebs]),
        (Some(EBS), Some(""), &[]),
    ] {
        let tags = tags(
            own.map(|value| ("csi-driver", value)).as_slice(),
            managed.map(|value| ("csi-driver", value)).as_slice(),
        );
        let template = template(&[variant("m5.large")], &tags, None, "us-east-1");
        let drivers: Vec<_> =
            template.drivers().iter().map(|driver| (driver.name.as_str(), driver.attach_limit)).collect();
        assert_eq!(
            (drivers.as_slice(), template.csi_drivers.is_none()),
            (expected, expected.is_empty()),
            "{own:?} {managed:?}"
        );
    }
}

#[test]
fn ebs_has_no_count_where_the_type_has_no_limit() {
    let mut unlimited = variant("m5.large");
    unlimited.instance_type.ebs_attachments = 0;
    for variants in [vec![unlimited], vec![]] {
        let template = template(&variants, &tags(&[("csi-driver", EBS)], &[]), None, "us-east-1");
        assert_eq!(template.drivers().iter().map(|driver| driver.attach_limit).collect::<Vec<_>>(), [None]);
    }
}

#[test]
fn the_ebs_drivers_count_with_one_interface_and_with_all() {
    for (name, interfaces, first, last) in [
        ("t3.medium", 3, 26, 24),
        ("m5.large", 3, 26, 24),
        ("m7g.large", 3, 26, 24),
        ("m5.4xlarge", 8, 26, 19),
        ("m5d.4xlarge", 8, 24, 17),
        ("m6i.metal", 15, 30, 16),
        ("i3en.24xlarge", 15, 18, 4),
        ("g4dn.xlarge", 3, 24, 22),
        ("g5.48xlarge", 7, 8, 2),
        ("inf2.xlarge", 4, 25, 22),
        ("d3.8xlarge", 3, 2, 1),
        ("m4.large", 2, 38, 38),
        ("m7i.large", 3, 31, 31),
        ("p4d.24xlarge", 60, 27, 27),
        ("r9gd.48xlarge", 8, 26, 19),
        ("t8i.medium", 3, 26, 24),
        ("trn3.48xlarge", 2, 26, 25),
    ] {
        let limit = |interfaces| ebs::attach_limit(&variant(name).instance_type, 1, interfaces);
        assert_eq!((limit(1), limit(interfaces)), (Some(first), Some(last)), "{name}");
    }
}

#[test]
fn the_planned_count_excludes_the_interfaces_and_boot_volumes_in_use() {
    let limit = |variant: &Variant| ebs::planned_limit(&variant.instance_type, variant.volumes_at_boot()).unwrap();
    assert_eq!(
        (limit(&variant("m5.large")), limit(&variant("m5.4xlarge")), limit(&variant("m7i.large"))),
        (24, 25, 31)
    );
    let mut bottlerocket = variant("m7i.large");
    bottlerocket.image.system = System::Bottlerocket;
    assert_eq!(limit(&bottlerocket), 30);
    bottlerocket.launch.mappings = [("/dev/xvdb".into(), Some(100)), ("/dev/xvdc".into(), None)].into();
    assert_eq!(limit(&bottlerocket), 29);
}

#[test]
fn allocatable_is_what_the_kubelet_leaves() {
    for (name, pods, cpu, reserved_mib) in
        [("t3.medium", 17, 1930, 542), ("m6g.large", 29, 1930, 674), ("m5.4xlarge", 234, 15890, 2929)]
    {
        let NodeResources { capacity, allocatable, .. } = variant(name).resources(None);
        assert_eq!(
            (allocatable.pods, allocatable.cpu, (capacity.memory - allocatable.memory) >> 20),
            (pods, cpu, reserved_mib),
            "{name}"
        );
        assert_eq!(allocatable.ephemeral_storage, 17 << 30);
    }
    let managed = variant("m5.4xlarge").resources(Some(&Nodegroup::builder().disk_size(100).build())).allocatable;
    assert_eq!((managed.pods, managed.memory >> 20, managed.ephemeral_storage), (110, 59357, 89 << 30));
}

/// The capacities are those that the Karpenter project measured on real nodes.
#[test]
fn memory_is_a_little_below_a_real_nodes_and_the_maximum_above() {
    for (name, real_capacity_mib) in [
        ("m5.large", 7633),
        ("m6g.large", 7740),
        ("m6i.2xlarge", 31563),
        ("m5.4xlarge", 62818),
        ("g5.12xlarge", 191178),
        ("r6i.8xlarge", 253678),
        ("i4i.32xlarge", 1015879),
    ] {
        let template = plain(&[variant(name)]);
        let predicted = template.allocatable.unwrap().memory;
        let real = (real_capacity_mib << 20) - (template.capacity.unwrap().memory - predicted);
        assert!((real * 965 / 1000..=real).contains(&predicted), "{name}: {predicted} against {real}");
        assert!(template.max_allocatable.unwrap().memory >= real, "{name}");
    }
}

#[test]
fn only_what_is_predicted_is_in_doubt() {
    let in_doubt = |variants: &[Variant], own: &[(&str, &str)]| {
        let most = template(variants, &tags(own, &[]), None, "us-east-1").max_allocatable;
        most.map(|most| (most.cpu, most.memory >> 20))
    };
    let mut eks = variant("m5.large");
    eks.image.is_from_eks = Some(true);
    assert_eq!(in_doubt(std::slice::from_ref(&eks), &[]), Some((0, 8092)));
    assert_eq!(in_doubt(&[eks], &[("resources/memory", "7Gi")]), None);
    assert_eq!(in_doubt(&[variant("m5.large"), variant("m5.xlarge")], &[]), Some((4000, 16284)));
}

fn with_user_data(name: &str, is_from_eks: bool, text: &str) -> NodeResources {
    let mut variant = variant(name);
    variant.image.is_from_eks = Some(is_from_eks);
    variant.launch.bootstrap = Bootstrap::read(Some(&BASE64_STANDARD.encode(text)));
    variant.resources(None)
}

#[test]
fn pods_follow_the_image_and_its_user_data() {
    for (name, is_from_eks, text, pods) in [
        ("m5.4xlarge", true, "/etc/eks/bootstrap.sh c --use-max-pods false", 110),
        ("m5.4xlarge", false, "kubeadm join", 110),
        ("t3.medium", false, "kubeadm join", 110),
        ("t3.medium", false, "/etc/eks/bootstrap.sh c", 17),
        ("m5.large", true, "maxPodsExpression: ((default_enis - 1) * (ips_per_eni - 1)) + 2", 20),
        ("m5.large", true, "maxPodsExpression: max_pods + 2\nmaxPods: 12", 12),
    ] {
        assert_eq!(with_user_data(name, is_from_eks, text).allocatable.pods, pods, "{name} {text}");
    }
}

#[test]
fn reservations_follow_the_image_and_its_user_data() {
    for (is_from_eks, text, millicores, mib) in [
        (true, "", 80, 993),
        (true, "--system-reserved=cpu=500m,memory=2Gi", 580, 993 + 2048),
        (true, "--kube-reserved=cpu=250m,memory=1Gi --eviction-hard=memory.available<500Mi", 250, 1524),
        (true, "maxPodsExpression: 10", 80, 465),
        (false, "", 0, 100),
    ] {
        let NodeResources { capacity, allocatable, .. } = with_user_data("m5.xlarge", is_from_eks, text);
        let withheld = (capacity.cpu - allocatable.cpu, (capacity.memory - allocatable.memory) >> 20);
        assert_eq!(withheld, (millicores, mib), "{text}");
    }
}

#[test]
fn accelerators_architecture_and_system() {
    let amount = |name: &str, resource: &str| plain(&[variant(name)]).allocatable.unwrap().get(resource);
    assert_eq!((amount("g5.48xlarge", "nvidia.com/gpu"), amount("g6f.large", "nvidia.com/gpu")), (8, 1));
    assert_eq!(
        (amount("inf2.48xlarge", "aws.amazon.com/neuron"), amount("inf2.48xlarge", "aws.amazon.com/neuroncore")),
        (12, 24)
    );
    assert_eq!((amount("trn3.48xlarge", "nvidia.com/gpu"), amount("trn3.48xlarge", "aws.amazon.com/neuron")), (0, 16));
    assert_eq!(plain(&[variant("mac2.metal")]).labels.get(keys::ARCH).unwrap(), "arm64");

    let mut other = variant("g4dn.xlarge");
    other.instance_type.gpu_maker = "AMD".into();
    other.image.system = System::named("WINDOWS_CORE_2022_x86_64", false);
    let NodeTemplate { allocatable: Some(amounts), labels, .. } = plain(&[other]) else { panic!() };
    assert_eq!([amounts.get("amd.com/gpu"), amounts.get("nvidia.com/gpu"), amounts.pods], [1, 0, 110]);
    assert_eq!(amounts.get("vpc.amazonaws.com/PrivateIPv4Address"), 9);
    assert_eq!(
        [keys::OS, "node.kubernetes.io/windows-build"].map(|key| labels.get(key).unwrap().as_str()),
        ["windows", "10.0.20348"]
    );
}

#[test]
fn a_mixed_group_has_the_least_of_each_and_only_shared_labels() {
    let NodeTemplate { allocatable: Some(amounts), labels, .. } =
        plain(&[variant("c5.xlarge"), variant("r5.large"), variant("g4dn.xlarge")])
    else {
        panic!()
    };
    assert_eq!((amounts.cpu, amounts.memory >> 20, amounts.pods, amounts.gpu()), (1930, 6530, 29, None));
    assert_eq!((labels.get(keys::INSTANCE_TYPE), labels.get(keys::ARCH).unwrap().as_str()), (None, "amd64"));
}

#[test]
fn a_mixed_group_lists_each_types_own_labels() {
    let values = |template: &NodeTemplate, key: &str| -> Vec<Option<Str>> {
        template.label_variants.iter().map(|labels| labels.get(key).cloned()).collect()
    };
    let alike = plain(&[variant("m5.large"), variant("m5a.large"), variant("m5.large")]);
    assert_eq!(values(&alike, keys::INSTANCE_TYPE), [Some("m5.large".into()), Some("m5a.large".into())]);
    assert_eq!(values(&alike, keys::ARCH), [None, None]);

    let both = plain(&[variant("m5.large"), variant("m6g.large")]);
    assert_eq!(values(&both, keys::ARCH), [Some("amd64".into()), Some("arm64".into())]);
    assert_eq!(both.labels.get(keys::ARCH), None);
    assert!(plain(&[variant("m5.large")]).label_variants.is_empty());
}

#[test]
fn a_taint_tag_without_a_valid_effect_still_keeps_pods_away() {
    for (value, expected, is_named) in [
        ("kafka:NoExecute", "dedicated=kafka:NoExecute", false),
        ("kafka", "dedicated=kafka:NoSchedule", true),
        ("kafka:NO_SCHEDULE", "dedicated=kafka:NoSchedule", true),
        ("", "dedicated:NoSchedule", true),
        ("NoExecute", "dedicated:NoExecute", true),
    ] {
        let tags = tags(&[("taint/dedicated", value)], &[]);
        assert_eq!((tags.taints[0].to_string().as_str(), tags.problems.len()), (expected, is_named.into()));
    }
}

#[test]
fn the_managed_group_outranks_tags_and_tags_outrank_the_instance_type() {
    let own = [
        ("resources/cpu", "1"),
        ("resources/memory", "1Gi"),
        ("label/a", "tag"),
        ("label/kubernetes.io/arch", "tag"),
        ("taint/k", ":NoSchedule"),
    ];
    let bare = ManagedTaint::builder().key("bare").effect(TaintEffect::NoExecute).build();
    let managed = Nodegroup::builder().nodegroup_name("db").labels("a", "managed").taints(bare).build();
    let template =
        template(&[variant("m5.large")], &tags(&own, &[("resources/cpu", "500m")]), Some(&managed), "us-west-2");
    assert_eq!(
        [&template.allocatable, &template.capacity]
            .map(|resources| resources.as_ref().map(|amounts| (amounts.cpu, amounts.memory))),
        [Some((500, 1 << 30)); 2]
    );
    let labels = ["a", keys::ARCH, "eks.amazonaws.com/nodegroup", keys::REGION]
        .map(|key| template.labels.get(key).unwrap().as_str());
    assert_eq!(labels, ["managed", "tag", "db", "us-west-2"]);
    assert_eq!(template.taints.iter().map(Taint::to_string).collect::<Vec<_>>(), ["k:NoSchedule", "bare:NoExecute"]);
}

#[test]
fn local_disks_are_given_or_taken_from_the_instance_type() {
    let tags = tags(&[("local-volume/a", "2x400Gi"), ("local-volume/b", "instance-store")], &[]);
    let template = template(&[variant("m5d.4xlarge")], &tags, None, "us-east-1");
    assert_eq!(
        template.disks().iter().map(|volumes| (volumes.count, volumes.size >> 30)).collect::<Vec<_>>(),
        [(2, 400), (2, 279)]
    );
}

#[test]
fn devices_are_given_by_tags_and_counted_by_the_instance_type_with_the_fewest_gpus() {
    use bellows_model::AttributeValue;
    let gpus = "gpus type=gpu productName=NVIDIA A10G cudaComputeCapability:version=8.6.0 memory:capacity=22Gi";
    let own = [
        ("devices/gpu.nvidia.com", gpus),
        ("devices/dra.net/b", "1 numaNode:int=1"),
        ("devices/dra.net/a", "2 numaNode:int=0 rdma:bool=true resource.kubernetes.io/pcieRoot=pci0000:10"),
    ];
    let tags = tags(&own, &[("devices/dra.net/b", "3 numaNode:int=1")]);
    assert_eq!(tags.problems, [""; 0]);
    let devices =
        template(&[variant("g5.48xlarge"), variant("g5.12xlarge")], &tags, None, "us-east-1").devices.unwrap();
    let counts: Vec<_> = devices.iter().map(|entry| (entry.driver.as_str(), entry.count)).collect();
    assert_eq!(counts, [("dra.net", 2), ("dra.net", 3), ("gpu.nvidia.com", 4)]);
    let attributes = |entry: usize| devices[entry].device.attributes.values().cloned().collect::<Vec<_>>();
    let text = |text: &str| AttributeValue::String(text.into());
    assert_eq!(attributes(0), [AttributeValue::Int(0), AttributeValue::Bool(true), text("pci0000:10")]);
    assert_eq!(attributes(2), [AttributeValue::Version("8.6.0".into()), text("NVIDIA A10G"), text("gpu")]);
    assert_eq!(devices[2].device.capacity["memory"].value, (22 << 30) * 1000);
}

#[test]
fn a_bad_devices_tag_is_named_and_leaves_the_devices_unknown() {
    for (key, value, cause) in [
        ("devices/a.io", "", "must start with gpus"),
        ("devices/a.io", "1001", "at most 1000"),
        ("devices/a.io", "2 a100", "expected NAME=VALUE"),
        ("devices/a.io", "2 numa:int=one", "numa: \"one\" is not an integer"),
        ("devices/a.io", "2 cuda:version=8", "not a semantic version"),
        ("devices/a.io", "2 memory:quantity=8Gi", "the type must be"),
        ("devices/a.io", "2 =a", "is not NAME or DOMAIN/NAME"),
        ("devices//a", "2", "not the name of a driver"),
    ] {
        let tags = tags(&[(key, value)], &[]);
        assert!(tags.problems[0].contains(key) && tags.problems[0].contains(cause), "{:?}", tags.problems);
        assert_eq!(template(&[variant("m5.large")], &tags, None, "us-east-1").devices, None);
    }
}

#[test]
fn a_bad_tag_is_named_and_costs_nothing_else() {
    let bad = [
        ("taint/a", "NoSchedule"),
        ("resources/memory", "4GB"),
        ("local-volume/a", "2*400Gi"),
        ("price-per-hour", "$1"),
        ("autoscaling-options/scaledownunreadytime", "5"),
        ("lable/a", "b"),
    ];
    let tags = tags(
        &[&bad[..], &[("autoscaling-options/maxnodeprovisiontime", "5m0s"), ("price-per-hour", "NaN")]].concat(),
        &[("price-per-hour", "0.5")],
    );
    assert!(
        bad.iter().all(|(key, _)| tags.problems.iter().any(|problem| problem.contains(key))),
        "{:?}",
        tags.problems
    );
    assert_eq!((tags.options.max_provision_time, tags.price_per_hour), (Some(Duration::from_mins(5)), Some(0.5)));
}
