//! The real binary and SDK against moto, and against an endpoint whose launches fail.

use crate::SCALING_UP;
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{Bellows, Endpoints, Scenario, eventually, name_of, while_repeating};
use bellows_testbed::fake_aws::{FakeAws, Fault, Group};
use bellows_testbed::{Moto, isolate_aws};
use serde_json::{Value, json};

pub const EBS: &str = "ebs.csi.aws.com";
const TEMPLATE: &str = "k8s.io/cluster-autoscaler/node-template/";

pub fn start(s: &Scenario, url: &str, flags: &[&str]) -> Result<Bellows> {
    let mut command = s.command()?;
    isolate_aws(
        command.args(["--cloud-provider=aws", "--node-group-auto-discovery=asg:tag=cluster=ours"]).args(flags),
        url,
    );
    Bellows::start(&mut command, s.folder())
}

/// Neither stand-in runs an instance, so this does one pass of what the kubelets of a group's instances would do.
pub async fn simulate_kubelets(s: &Scenario, group: &str, ids: &[String], zone: &str, driver: &str) -> Result<()> {
    let existing = s.cluster.list("Node", &format!("group={group},bellows.dev/e2e={}", s.id())).await?;
    for gone in existing.iter().map(name_of).filter(|name| !ids.iter().any(|id| id == name)) {
        s.cluster.delete("Node", gone, 0).await?;
    }
    for id in ids.iter().filter(|id| !existing.iter().any(|node| name_of(node) == *id)) {
        s.create(
            json!({"kind": "CSINode", "metadata": {"name": id}, "spec": {"drivers": [{"name": driver, "nodeID": id}]}}),
        )
        .await?;
        let labels = json!({"group": group, "topology.kubernetes.io/zone": zone, "topology.ebs.csi.aws.com/zone": zone, "pool": "db"});
        let resources = json!({"cpu": "1930m", "memory": "6903Mi", "pods": "29"});
        let status = json!({"allocatable": resources, "capacity": resources});
        s.create(json!({"kind": "Node", "metadata": {"name": id, "labels": labels}, "spec": {"providerID": format!("aws:///{zone}/{id}")}, "status": status})).await?;
    }
    for id in ids {
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": k8s_openapi::jiff::Timestamp::now().to_string()});
        s.cluster.patch("Node", &format!("{id}/status"), json!({"status": {"conditions": [ready]}})).await?;
    }
    for pod in s.cluster.list("Pod", "").await?.iter().filter(|pod| ids.iter().any(|id| pod["spec"]["nodeName"] == *id))
    {
        if pod["metadata"]["deletionTimestamp"].is_string() {
            s.cluster.delete("Pod", name_of(pod), 0).await?;
        } else if pod["status"]["phase"] == "Pending" {
            s.cluster
                .patch("Pod", &format!("{}/status", name_of(pod)), json!({"status": {"phase": "Running"}}))
                .await?;
        }
    }
    Ok(())
}

pub fn add_group(s: &Scenario, moto: &Moto, name: &str, zone: &str, size: &str, tags: &[(&str, &str)]) -> Result<()> {
    let image = moto.query("ec2", "DescribeImages", &[("Filter.1.Name", "name"), ("Filter.1.Value.1", "amzn*")])?;
    let image = image.split("<imageId>").nth(1).unwrap().split('<').next().unwrap();
    let data = [
        ("LaunchTemplateName", name),
        ("LaunchTemplateData.InstanceType", "m5.large"),
        ("LaunchTemplateData.ImageId", image),
    ];
    moto.query("ec2", "CreateLaunchTemplate", &data)?;

    let scenario = format!("{TEMPLATE}label/bellows.dev/e2e");
    let tags = tags.iter().copied().chain([("cluster", "ours"), (&scenario, s.id())]).zip(1..);
    let tags: Vec<(String, &str)> = tags
        .flat_map(|((key, value), n)| {
            [(format!("Tags.member.{n}.Key"), key), (format!("Tags.member.{n}.Value"), value)]
        })
        .collect();
    let mut parameters = vec![
        ("AutoScalingGroupName", name),
        ("LaunchTemplate.LaunchTemplateName", name),
        ("LaunchTemplate.Version", "$Latest"),
    ];
    parameters.extend([
        ("MinSize", size),
        ("DesiredCapacity", size),
        ("MaxSize", "5"),
        ("AvailabilityZones.member.1", zone),
    ]);
    parameters.extend(tags.iter().map(|(key, value)| (key.as_str(), *value)));
    moto.query("autoscaling", "CreateAutoScalingGroup", &parameters)?;
    Ok(())
}

pub fn instances(moto: &Moto, group: &str) -> Result<Vec<String>> {
    let xml = moto.query("autoscaling", "DescribeAutoScalingGroups", &[("AutoScalingGroupNames.member.1", group)])?;
    Ok(xml.split("<InstanceId>").skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect())
}

/// The group `ebs` is empty, and must scale up for a pod whose volume is in us-east-1b. `efs` is there too.
async fn scales_up_for_an_ebs_claim_and_returns_to_zero(s: &Scenario, moto: &Moto, pod_spec: Value) -> Result<()> {
    let driver_tag = format!("{TEMPLATE}csi-driver");
    add_group(
        s,
        moto,
        "efs",
        "us-east-1b",
        "1",
        &[(&driver_tag, "efs.csi.aws.com"), (&format!("{TEMPLATE}taint/files"), ":NoSchedule")],
    )?;
    add_group(s, moto, "ebs-elsewhere", "us-east-1a", "0", &[(&driver_tag, EBS)])?;
    let efs = instances(moto, "efs")?;
    let class = s.storage_class(EBS, json!({})).await?;
    crate::storage::add_bound_claim(s, &class, EBS, "topology.ebs.csi.aws.com/zone", "us-east-1b").await?;
    let simulate = async || {
        simulate_kubelets(s, "efs", &instances(moto, "efs")?, "us-east-1b", "efs.csi.aws.com").await?;
        s.cluster
            .patch("Node", &efs[0], json!({"spec": {"taints": [{"key": "files", "effect": "NoSchedule"}]}}))
            .await?;
        simulate_kubelets(s, "ebs", &instances(moto, "ebs")?, "us-east-1b", EBS).await
    };
    simulate().await?;
    while_repeating(&simulate, async {
        let bellows = start(s, &moto.url, &[])?;
        s.create(merged(s.stateful_set("db", 1, "1", &class), json!({"spec": {"template": {"spec": pod_spec}}})))
            .await?;
        s.until_running("db", 1).await?;
        assert_eq!(instances(moto, "ebs")?, [s.node_of("db-0").await?]);

        s.cluster.scale("StatefulSet", "db", 0).await?;
        s.until_nodes(1).await?;
        assert_eq!(
            (instances(moto, "ebs")?.len(), &instances(moto, "efs")?, bellows.logged(SCALING_UP).len()),
            (0, &efs, 1)
        );
        let status = s.status().await?;
        let group = status["nodeGroups"].as_array().unwrap().iter().find(|group| group["name"] == "efs").unwrap();
        assert_eq!(
            (&group["health"]["status"], &group["health"]["nodeCounts"]["registered"]["ready"]),
            (&json!("Healthy"), &json!(1))
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_tagged_empty_auto_scaling_group() -> Result<()> {
    Scenario::run(async |s| {
        let moto = Moto::start()?;
        add_group(s, &moto, "ebs", "us-east-1b", "0", &[(&format!("{TEMPLATE}csi-driver"), EBS)])?;
        scales_up_for_an_ebs_claim_and_returns_to_zero(s, &moto, json!({})).await
    })
    .await
}

#[tokio::test]
async fn a_managed_node_group_whose_labels_and_tags_outrank_its_auto_scaling_groups() -> Result<()> {
    Scenario::run(async |s| {
        let moto = Moto::start()?;
        let role = "arn:aws:iam::123456789012:role/eks";
        let driver_tag = format!("{TEMPLATE}csi-driver");
        moto.eks("/clusters", &json!({"name": "ours", "roleArn": role, "resourcesVpcConfig": {}}).to_string())?;
        let group = json!({"nodegroupName": "db", "nodeRole": role, "subnets": ["subnet-1"], "labels": {"pool": "db"}, "tags": {&driver_tag: EBS}});
        moto.eks("/clusters/ours/node-groups", &group.to_string())?;
        add_group(s, &moto, "ebs", "us-east-1b", "0", &[("eks:cluster-name", "ours"), ("eks:nodegroup-name", "db"), (&driver_tag, "efs.csi.aws.com")])?;
        scales_up_for_an_ebs_claim_and_returns_to_zero(s, &moto, json!({"nodeSelector": {"pool": "db"}})).await
    })
    .await
}

pub fn priced_group(s: &Scenario, zones: &[&'static str], size: usize, price: &str) -> Group {
    let mut group = Group::new("m5.large", zones, size);
    group.suspended = vec!["AZRebalance"];
    group.tags.push((format!("{TEMPLATE}label/bellows.dev/e2e"), s.id().into()));
    group.tags.push((format!("{TEMPLATE}price-per-hour"), price.into()));
    group
}

/// Every instance is taken to be in the zone of its group's first.
pub async fn simulate_account(s: &Scenario, aws: &FakeAws) -> Result<()> {
    let groups = aws.account().groups.clone();
    for (name, group) in groups {
        let running = group.instances.iter().filter(|instance| instance.state == "InService");
        let ids: Vec<String> = running.map(|instance| instance.id.clone()).collect();
        simulate_kubelets(s, &name, &ids, group.instances.first().map_or("", |first| first.zone), EBS).await?;
    }
    Ok(())
}

#[tokio::test]
async fn pods_leave_a_group_whose_launch_failed_and_get_their_zone_by_launch_instances() -> Result<()> {
    Scenario::run(async |s| {
        let group = |zones: &[&'static str], price: &str| priced_group(s, zones, 0, price);
        let mut spot = group(&["us-east-1b"], "0.03");
        spot.full_zones = vec!["us-east-1b"];
        let aws = FakeAws::start([("spot", spot), ("wide", group(&["us-east-1a", "us-east-1b"], "0.1"))]).await?;
        let wide = || aws.account().groups["wide"].instances.clone();
        let simulate = async || simulate_kubelets(s, "wide", &wide().into_iter().map(|instance| instance.id).collect::<Vec<_>>(), "us-east-1b", EBS).await;
        while_repeating(simulate, async {
            let bellows = start(s, &aws.url, &["--expander=price"])?;
            let in_b = json!({"spec": {"template": {"spec": {"nodeSelector": {"topology.kubernetes.io/zone": "us-east-1b"}}}}});
            s.create(merged(s.deployment("web", 2, "1500m"), in_b)).await?;
            s.until_running("web", 2).await?;
            assert_eq!(wide().iter().map(|instance| instance.zone).collect::<Vec<_>>(), ["us-east-1b"; 2]);
            assert!(bellows.logged("backing a group off")[0].contains("do not have sufficient capacity"));
            eventually("the target size is decreased", async || Ok(aws.account().groups["spot"].desired == 0)).await
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_failed_request_of_a_running_group_is_withdrawn_and_leaves_room_for_the_fallback() -> Result<()> {
    Scenario::run(async |s| {
        let mut spot = priced_group(s, &["us-east-1b"], 1, "0.03");
        spot.full_zones = vec!["us-east-1b"];
        let aws = FakeAws::start([("spot", spot), ("on-demand", priced_group(s, &["us-east-1b"], 0, "0.1"))]).await?;
        aws.account().allows_protection = true;
        // The nodes that a shared cluster has already count too.
        let limit = format!("--max-nodes-total={}", s.cluster.list("Node", "").await?.len() + 3);
        simulate_account(s, &aws).await?;
        s.create(s.deployment("web", 3, "1500m")).await?;
        while_repeating(async || simulate_account(s, &aws).await, async {
            let _bellows = start(s, &aws.url, &["--expander=price", &limit])?;
            s.until_running("web", 3).await?;
            eventually("the request is withdrawn", async || Ok(aws.account().groups["spot"].desired == 1)).await?;
            let spot = aws.account().groups["spot"].clone();
            assert_eq!((spot.protected.len(), spot.victims.len()), (1, 0));
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn only_instances_that_were_launched_are_counted_as_scaled_up() -> Result<()> {
    Scenario::run(async |s| {
        let mut full = priced_group(s, &["us-east-1a", "us-east-1b"], 0, "0.03");
        full.full_zones = full.zones.clone();
        let aws =
            FakeAws::start([("full", full), ("denied", priced_group(s, &["us-east-1a", "us-east-1b"], 0, "0.1"))])
                .await?;
        // The first two calls are for the cheaper group's zones, and the third is for the other group.
        aws.account().faults.insert("LaunchInstances", [Fault::None, Fault::None, Fault::Deny].into());
        let endpoints = Endpoints::on_free_port();
        while_repeating(async || simulate_account(s, &aws).await, async {
            let _bellows = start(s, &aws.url, &["--expander=price", &endpoints.flag()])?;
            s.create(s.deployment("web", 1, "1500m")).await?;
            s.until_running("web", 1).await?;
            assert_eq!((aws.calls("LaunchInstances").len(), aws.calls("SetDesiredCapacity").len()), (3, 1));
            assert_eq!(endpoints.metric("cluster_autoscaler_scaled_up_nodes_total").await?, 1.0);
            assert_eq!(endpoints.metric("cluster_autoscaler_failed_scale_ups_total").await?, 2.0);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn throttled_reads_before_a_termination_do_not_undo_the_removal() -> Result<()> {
    Scenario::run(async |s| {
        let aws = FakeAws::start([("web", priced_group(s, &["us-east-1b"], 1, "0.1"))]).await?;
        simulate_account(s, &aws).await?;
        while_repeating(async || simulate_account(s, &aws).await, async {
            let bellows = start(s, &aws.url, &[])?;
            eventually("the group is listed", async || Ok(!aws.calls("DescribeAutoScalingGroups").is_empty())).await?;
            // Enough for the read before the termination and the next inventory, with the SDK's retries of each.
            aws.account().faults.insert("DescribeAutoScalingGroups", [Fault::Throttle; 8].into());
            s.until_nodes(0).await?;
            assert!(aws.account().faults["DescribeAutoScalingGroups"].is_empty());
            assert_eq!(bellows.logged("undid a removal"), [""; 0]);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn prices_are_read_by_default_and_choose_a_group_only_when_asked() -> Result<()> {
    let mut spot = Group::new("m5.large", &["us-east-1b"], 0);
    spot.on_demand_percentage = Some(0);
    let aws = FakeAws::start([("on-demand", Group::new("m5.large", &["us-east-1b"], 0)), ("spot", spot)]).await?;
    let product = json!({"terms": {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": "0.104"}}}}}}});
    let history = "<DescribeSpotPriceHistoryResponse><spotPriceHistorySet><item><availabilityZone>us-east-1b</availabilityZone>\
        <spotPrice>0.03</spotPrice></item></spotPriceHistorySet></DescribeSpotPriceHistoryResponse>";
    let products = json!({"PriceList": [product.to_string()]}).to_string();
    aws.account().answers.extend([("GetProducts", products), ("DescribeSpotPriceHistory", history.into())]);
    let pod = json!({"kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": [{"resources": {"requests": {"cpu": 1}}}]}});
    let snapshot = tempfile::NamedTempFile::new()?;
    std::fs::write(&snapshot, pod.to_string())?;

    // The group that gets the node, what that costs, and whether the cost is an estimate.
    let scale_up = async |flags: &[&str]| -> Result<Value> {
        let mut command = Bellows::command()?;
        command.args(["--dry-run", "-ojson", "--live-groups", "--snapshot"]).arg(snapshot.path()).args(flags);
        isolate_aws(
            command.args(["--cloud-provider=aws", "--node-group-auto-discovery=asg:tag=cluster=ours"]),
            &aws.url,
        );
        let plan: Value = serde_json::from_str(&crate::questions::printed(command).await?)?;
        let prices = &plan["prices"];
        let cost = prices["scaleUpPerHour"].as_f64().map(|cost| format!("{cost:.3}"));
        Ok(json!([plan["scaleUp"][0]["nodeGroup"], cost, prices["estimated"]["scaleUp"]]))
    };
    assert_eq!(scale_up(&["--aws-prices=false"]).await?, json!(["on-demand", "0.096", true]));
    assert!(aws.calls("GetProducts").is_empty() && aws.calls("DescribeSpotPriceHistory").is_empty());
    assert_eq!(scale_up(&[]).await?, json!(["on-demand", "0.104", false]));
    assert_eq!(scale_up(&["--aws-prices"]).await?, json!(["spot", "0.030", false]));
    assert_eq!(scale_up(&["--aws-prices=false", "--expander=price"]).await?, json!(["spot", "0.030", false]));
    Ok(())
}

#[tokio::test]
async fn a_service_override_wins_over_the_endpoint_in_the_environment() -> Result<()> {
    Scenario::run(async |s| {
        let mut group = priced_group(s, &["us-east-1b"], 0, "0.1");
        group.tags.extend([("eks:cluster-name".into(), "ours".into()), ("eks:nodegroup-name".into(), "web".into())]);
        let (general, overriding) = (FakeAws::start([]).await?, FakeAws::start([("web", group)]).await?);
        let section = |service: &str| {
            let url = &overriding.url;
            format!("[ServiceOverride \"{service}\"]\nService={service}\nRegion=us-east-1\nURL={url}\nSigningRegion=us-east-1\n")
        };
        let path = s.new_file("cloud.conf", ["autoscaling", "ec2", "eks"].map(section).concat())?;
        let mut bellows = start(s, &general.url, &["--dry-run", "--once", &format!("--cloud-config={}", path.display())])?;
        assert!(bellows.exit_status().await?.success());
        assert_eq!((overriding.calls("DescribeNodegroup").len(), general.account().calls.len()), (1, 0));
        Ok(())
    })
    .await
}
