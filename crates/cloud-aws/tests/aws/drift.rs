//! Drift, as it follows from what Auto Scaling and EC2 answer.

use crate::{A, B, DESCRIBE, first_group, provider, scaling_answer};
use bellows_model::NodeGroup;
use bellows_testbed::fake_aws::FakeAws;

const VERSIONS: &str = "DescribeLaunchTemplateVersions";
const REFRESHES: &str = "DescribeInstanceRefreshes";

fn template(version: &str) -> String {
    format!("<LaunchTemplate><LaunchTemplateId>lt-1</LaunchTemplateId><Version>{version}</Version></LaunchTemplate>")
}

fn instance(id: &str, version: &str, instance_type: &str, zone: &str) -> String {
    format!(
        "<member><InstanceId>{id}</InstanceId><InstanceType>{instance_type}</InstanceType>\
         <AvailabilityZone>{zone}</AvailabilityZone><LifecycleState>InService</LifecycleState>{}</member>",
        template(version)
    )
}

/// A group that launches `$Latest`, which is version 2, as `m7i.large` in zone A. Only `i-current` matches all that.
async fn changed_group() -> FakeAws {
    let instances = [
        instance("i-current", "2", "m7i.large", A),
        instance("i-template", "1", "m7i.large", A),
        instance("i-type", "2", "m5.large", A),
        instance("i-zone", "2", "m7i.large", B),
    ];
    let groups = format!(
        "<AutoScalingGroups><member><AutoScalingGroupName>web</AutoScalingGroupName>{}\
         <MinSize>0</MinSize><MaxSize>9</MaxSize><DesiredCapacity>4</DesiredCapacity>\
         <AvailabilityZones><member>{A}</member></AvailabilityZones><Instances>{}</Instances>\
         <Tags><member><Key>cluster</Key><Value>ours</Value></member></Tags></member></AutoScalingGroups>",
        template("$Latest"),
        instances.concat()
    );
    let versions = format!(
        "<{VERSIONS}Response><launchTemplateVersionSet><item><launchTemplateId>lt-1</launchTemplateId>\
         <versionNumber>2</versionNumber><launchTemplateData><instanceType>m7i.large</instanceType>\
         </launchTemplateData></item></launchTemplateVersionSet></{VERSIONS}Response>"
    );
    let endpoint = FakeAws::start([]).await.unwrap();
    endpoint.account().answers.extend([(DESCRIBE, scaling_answer(DESCRIBE, &groups)), (VERSIONS, versions)]);
    endpoint
}

async fn group_at(endpoint: &FakeAws) -> NodeGroup {
    first_group(&provider(endpoint, &[])).await
}

#[tokio::test]
async fn instances_with_another_template_version_type_or_zone_have_drifted() {
    let group = group_at(&changed_group().await).await;
    let drifted: Vec<_> = group.drifted.iter().map(|(id, difference)| format!("{id}: {difference}")).collect();
    assert_eq!(
        drifted,
        [
            "i-template: it was launched from launch template lt-1:1, and its group now has lt-1:2",
            "i-type: its group no longer has its instance type m5.large",
            "i-zone: its group no longer has its zone us-east-1b",
        ]
    );
    assert!(group.revision.is_some());
}

#[tokio::test]
async fn nothing_has_drifted_while_the_launch_template_may_not_be_read() {
    let endpoint = changed_group().await;
    endpoint.account().answers.remove(VERSIONS);
    let group = group_at(&endpoint).await;
    assert_eq!((group.instances.len(), group.drifted.len(), group.revision), (4, 0, None));
}

#[tokio::test]
async fn drifted_instances_are_left_to_an_instance_refresh() {
    let endpoint = changed_group().await;
    let refreshes = "<InstanceRefreshes><member><Status>InProgress</Status></member></InstanceRefreshes>";
    endpoint.account().answers.insert(REFRESHES, scaling_answer(REFRESHES, refreshes));
    let group = group_at(&endpoint).await;
    assert_eq!((group.instances.len(), group.drifted.len()), (4, 0));
    assert!(group.revision.is_some());
}
