//! Templates built from instance types, tags and managed node groups.

use super::*;
use aws_sdk_eks::types::Taint as ManagedTaint;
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
    for (name, pods, cpu, capacity, allocatable) in [
        ("t3.medium", 17, 1930, 3788, 3246),
        ("m5.large", 29, 1930, 7577, 6903),
        ("m6g.large", 29, 1930, 7518, 6844),
        ("m5.4xlarge", 234, 15890, 60620, 57691),
    ] {
        let node = variant(name).resources(None);
        assert_eq!(
            (node.allocatable.pods, node.allocatable.cpu, node.capacity.memory >> 20, node.allocatable.memory >> 20),
            (pods, cpu, capacity, allocatable),
            "{name}"
        );
        assert_eq!(node.allocatable.ephemeral_storage, 17 << 30);
    }
    let managed = variant("m5.4xlarge").resources(Some(&Nodegroup::builder().disk_size(100).build())).allocatable;
    assert_eq!((managed.pods, managed.memory >> 20, managed.ephemeral_storage), (110, 57691, 89 << 30));
}

#[test]
fn accelerators_architecture_and_system() {
    let amount = |name: &str, resource: &str| plain(&[variant(name)]).allocatable.unwrap().get(resource);
    assert_eq!((amount("g5.48xlarge", "nvidia.com/gpu"), amount("g6f.large", "nvidia.com/gpu")), (8, 1));
    assert_eq!(
        (amount("inf2.48xlarge", "aws.amazon.com/neuron"), amount("inf2.48xlarge", "aws.amazon.com/neuroncore")),
        (12, 24)
    );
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
    assert_eq!((amounts.cpu, amounts.memory >> 20, amounts.pods, amounts.gpu()), (1930, 6584, 29, None));
    assert_eq!((labels.get(keys::INSTANCE_TYPE), labels.get(keys::ARCH).unwrap().as_str()), (None, "amd64"));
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
