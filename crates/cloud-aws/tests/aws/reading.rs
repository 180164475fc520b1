//! Inventories: discovery, templates, and groups that cannot be scaled.

use crate::acting::inject;
use crate::{A, B, LISTING_INTERVAL, advance_clock, first_group, provider, scaling_answer};
use bellows_cloud::CloudProvider;
use bellows_model::{InstanceState, Node, NodeGroup};
use bellows_testbed::fake_aws::{FakeAws, Fault, Group, Instance};
use std::sync::Arc;
use std::time::Duration;

fn plain() -> Group {
    Group::new("m5.large", &[A], 1)
}

fn with_xml(xml: &str) -> Group {
    let mut group = plain();
    group.further_xml = xml.into();
    group
}

fn suspended(process: &'static str) -> Group {
    let mut group = plain();
    group.suspended = vec![process];
    group
}

#[tokio::test]
async fn with_no_ec2_rights_every_page_is_read_and_the_table_gives_the_template() {
    let mut foreign = plain();
    foreign.tags[0].1 = "theirs".into();
    let endpoint = FakeAws::start(
        ["a", "b", "c", "d", "e"]
            .map(|name| (name, plain()))
            .into_iter()
            .chain([("foreign", foreign.clone()), ("named", foreign)]),
    )
    .await
    .unwrap();
    let inventory = provider(&endpoint, &["1:2:named".into(), "0:1:absent".into()]).inventory(&[]).await.unwrap();
    assert_eq!(
        inventory.groups.iter().map(|group| group.name.as_str()).collect::<Vec<_>>(),
        ["a", "b", "c", "d", "e", "named", "absent"]
    );
    assert_eq!((inventory.groups[5].min_size, inventory.groups[5].max_size), (1, 2));
    assert_eq!(inventory.groups[0].template.allocatable.as_ref().unwrap().cpu, 1930);
    assert_eq!(inventory.groups[0].zone_labels[A].get("topology.ebs.csi.aws.com/zone").unwrap(), A);
    assert_eq!(inventory.terms.warnings, ["--nodes names absent, but AWS has no such Auto Scaling group in us-east-1"]);
}

#[tokio::test]
async fn groups_that_cannot_be_handled_are_not_scaled_with_the_reason() {
    let mut weighted = plain();
    weighted.machine += "<WeightedCapacity>4</WeightedCapacity>";
    let mut shrinking = plain();
    shrinking.desired = 0;
    for (group, no_growth, no_removal) in [
        (weighted, "weights", "weights"),
        (with_xml("<DesiredCapacityType>vcpu</DesiredCapacityType>"), "vCPUs", "vCPUs"),
        (with_xml("<Status>Delete in progress</Status>"), "Delete in progress", "Delete in progress"),
        (suspended("Launch"), "Launch process", ""),
        (suspended("Terminate"), "", "Terminate process"),
        (shrinking, "", "replacing or removing"),
    ] {
        let id = group.instances[0].id.as_str().into();
        let endpoint = FakeAws::start([("odd", group), ("plain", plain())]).await.unwrap();
        let aws = provider(&endpoint, &[]);
        let [odd, plain] = &aws.inventory(&[]).await.unwrap().groups[..] else { panic!() };
        for (reason, expected) in [(&odd.no_growth, no_growth), (&odd.no_removal, no_removal)] {
            assert!(
                reason.as_ref().map_or(expected.is_empty(), |reason| !expected.is_empty() && reason.contains(expected)),
                "{reason:?}"
            );
        }
        assert_eq!((&plain.no_growth, &plain.no_removal), (&None, &None));
        assert_eq!(
            (aws.delete("odd", &id).await.is_ok(), aws.grow("odd", 1, &[]).await.is_ok()),
            (no_removal.is_empty(), no_growth.is_empty())
        );
    }
}

#[tokio::test]
async fn standby_and_warm_instances_are_left_out_and_a_refresh_pauses_removals() {
    let mut group = Group::new("m5.large", &[A, B], 1);
    group.further_xml = "<WarmPoolConfiguration><MinSize>1</MinSize></WarmPoolConfiguration>".into();
    group.instances.extend(["Standby", "Warmed:Stopped", "Terminating:Retained"].map(|state| Instance {
        id: state.into(),
        zone: A,
        state,
    }));
    let endpoint = FakeAws::start([("web", group)]).await.unwrap();
    let refreshing = "<InstanceRefreshes><member><Status>InProgress</Status></member></InstanceRefreshes>";
    let answer = scaling_answer("DescribeInstanceRefreshes", refreshing);
    endpoint.account().answers.insert("DescribeInstanceRefreshes", answer);

    let inventory = provider(&endpoint, &[]).inventory(&[]).await.unwrap();
    let group = &inventory.groups[0];
    assert_eq!(
        group.instances.iter().map(|instance| instance.state.clone()).collect::<Vec<_>>(),
        [InstanceState::Alive, InstanceState::Deleting]
    );
    assert!(group.no_removal.as_ref().unwrap().contains("instance refresh") && !group.zone_is_choosable);
    assert!(inventory.terms.warnings[0].starts_with("AZRebalance is on in web"));
}

#[tokio::test]
async fn requirements_are_sent_whole_and_count_at_their_minimums_if_ec2_will_not_say() {
    const ACTION: &str = "GetInstanceTypesFromInstanceRequirements";
    let mut group = plain();
    group.machine = "<InstanceRequirements><VCpuCount><Min>2</Min></VCpuCount><MemoryMiB><Min>4096</Min></MemoryMiB>\
        <AllowedInstanceTypes><member>r5.*</member></AllowedInstanceTypes></InstanceRequirements>"
        .into();
    let endpoint = FakeAws::start([("web", group)]).await.unwrap();
    let memory = async || first_group(&provider(&endpoint, &[])).await.template.capacity.unwrap().memory >> 20;
    assert_eq!(memory().await, 3615);

    let types = "<item><instanceType>r5.xlarge</instanceType></item><item><instanceType>r5.large</instanceType></item>";
    endpoint
        .account()
        .answers
        .insert(ACTION, format!("<{ACTION}Response><instanceTypeSet>{types}</instanceTypeSet></{ACTION}Response>"));
    assert_eq!(memory().await, 15346);
    let sent = endpoint.calls(ACTION).remove(0);
    assert_eq!(
        [&sent["InstanceRequirements.MemoryMiB.Min"], &sent["InstanceRequirements.AllowedInstanceType.1"]],
        ["4096", "r5.*"]
    );
}

#[tokio::test]
async fn calls_do_not_grow_with_nodes_and_an_idle_cluster_makes_none() {
    let mut counts = Vec::new();
    for size in [1, 500] {
        let group = Group::new("m5.large", &[A], size);
        let node = |instance: &Instance| {
            Arc::new(Node {
                name: instance.id.as_str().into(),
                provider_id: format!("aws://{A}/{}", instance.id).into(),
                ..Node::default()
            })
        };
        let nodes: Vec<_> = group.instances.iter().map(node).collect();
        let endpoint = FakeAws::start([("web", group)]).await.unwrap();
        let aws = provider(&endpoint, &[]);
        for _ in 0..3 {
            aws.inventory(&nodes).await.unwrap();
        }
        assert_eq!(endpoint.calls("DescribeAutoScalingGroups").len(), 1);
        counts.push(endpoint.account().calls.len());
    }
    assert_eq!(counts[0], counts[1]);
}

#[tokio::test]
async fn a_failed_listing_costs_only_the_groups_that_it_would_have_found() {
    let mut named = plain();
    named.tags.clear();
    let endpoint = FakeAws::start([("named", named), ("tagged", plain())]).await.unwrap();
    let aws = provider(&endpoint, &["0:5:named".into()]);
    let before = aws.inventory(&[]).await.unwrap().groups;

    advance_clock(LISTING_INTERVAL).await;
    inject(&endpoint, "DescribeAutoScalingGroups", &[Fault::Deny]);
    let [named, tagged] = &aws.inventory(&[]).await.unwrap().groups[..] else { panic!() };
    assert_eq!(*named, before[0]);
    assert!(tagged.read_failure.is_some() && tagged.no_growth.is_some() && tagged.no_removal.is_some());
    assert_eq!((tagged.target_size, &tagged.instances), (1, &before[1].instances));

    inject(&endpoint, "DescribeAutoScalingGroups", &[Fault::Deny; 2]);
    assert!(aws.inventory(&[]).await.is_err());
    assert_eq!(aws.inventory(&[]).await.unwrap().groups, before);
}

/// The inventory's group, if `action` never answers and the clock jumps by `wait` once it has been called.
async fn group_when_a_lookup_hangs(action: &'static str, wait: Duration) -> NodeGroup {
    let endpoint = FakeAws::start([("web", plain())]).await.unwrap();
    inject(&endpoint, action, &[Fault::Hang; 10]);
    let aws = provider(&endpoint, &[]);
    let let_time_pass = async {
        while endpoint.calls(action).is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        advance_clock(wait).await;
    };
    let (group, ()) = tokio::join!(first_group(&aws), let_time_pass);
    assert_eq!(endpoint.calls(action).len(), 1);
    group
}

#[tokio::test]
async fn a_lookup_that_hangs_costs_only_its_detail_or_its_group() {
    let group = group_when_a_lookup_hangs("GetProducts", Duration::from_secs(11)).await;
    assert!(group.price_per_hour.is_none() && group.no_growth.is_none() && group.template.allocatable.is_some());

    // Past the time for all details, further lookups are not waited for.
    let group = group_when_a_lookup_hangs("DescribeInstanceTypes", Duration::from_secs(31)).await;
    assert!(group.no_growth.unwrap().contains("not answered in time"));
    assert_eq!((group.target_size, group.instances.len()), (1, 1));
}
