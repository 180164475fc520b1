//! Templates that rest on further lookups: of managed node groups and of launch templates.

use crate::acting::inject;
use crate::{A, B, advance_clock, first_group, provider};
use base64::prelude::{BASE64_STANDARD, Engine};
use bellows_cloud::CloudProvider;
use bellows_testbed::fake_aws::{FakeAws, Fault, Group};
use std::time::Duration;

const NODE_GROUP: &str = "DescribeNodegroup";

async fn managed(size: usize, faults: &[Fault]) -> FakeAws {
    let mut group = Group::new("g5.12xlarge", &[A, B], size);
    group.tags.extend([("eks:cluster-name".into(), "ours".into()), ("eks:nodegroup-name".into(), "gpu".into())]);
    let endpoint = FakeAws::start([("gpu", group)]).await.unwrap();
    let answer = r#"{"nodegroup": {"taints": [{"key": "gpu", "effect": "NO_SCHEDULE"}]}}"#;
    endpoint.account().answers.insert(NODE_GROUP, answer.into());
    inject(&endpoint, NODE_GROUP, faults);
    endpoint
}

#[tokio::test]
async fn an_empty_managed_group_is_not_grown_until_its_taints_are_known() {
    let endpoint = managed(0, &[Fault::Throttle; 3]).await;
    let aws = provider(&endpoint, &[]);
    let mut group = first_group(&aws).await;
    assert!(group.no_growth.as_ref().unwrap().contains("eks:DescribeNodegroup"));
    while group.no_growth.is_some() {
        advance_clock(Duration::from_secs(1)).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        group = first_group(&aws).await;
    }
    assert_eq!(group.template.taints[0].to_string(), "gpu:NoSchedule");
}

#[tokio::test]
async fn a_node_groups_own_name_is_its_display_name() {
    for tag in ["eks:nodegroup-name", "alpha.eksctl.io/nodegroup-name"] {
        let mut group = Group::new("g5.12xlarge", &[A], 0);
        group.tags.extend([(tag.into(), "gpu".into())]);
        let endpoint = FakeAws::start([("eks-gpu-0ec9d1f4", group)]).await.unwrap();
        let group = first_group(&provider(&endpoint, &[])).await;
        assert_eq!((group.name.as_str(), group.display_name.as_deref()), ("eks-gpu-0ec9d1f4", Some("gpu")));
    }
}

#[tokio::test]
async fn a_lookup_that_fails_for_good_or_a_group_with_nodes_does_not_stop_scale_up() {
    for endpoint in [managed(0, &[Fault::Deny]).await, managed(1, &[Fault::Internal; 100]).await] {
        assert_eq!(first_group(&provider(&endpoint, &[])).await.no_growth, None);
    }
    let aws = provider(&managed(0, &[Fault::Internal; 100]).await, &[]);
    assert!(first_group(&aws).await.no_growth.is_some());
    advance_clock(Duration::from_mins(3)).await;
    assert_eq!(first_group(&aws).await.no_growth, None);
}

#[tokio::test]
async fn a_managed_group_is_not_said_to_be_rebalanced_undrained() {
    let inventory = provider(&managed(1, &[]).await, &[]).inventory(&[]).await.unwrap();
    assert_eq!(inventory.terms.warnings, [""; 0]);
}

#[tokio::test]
async fn an_unresolved_alias_tells_the_image_and_unread_user_data_is_named_but_not_quoted() {
    const ACTION: &str = "DescribeLaunchTemplateVersions";
    let mut group = Group::new("m7i.large", &[A], 0);
    group.tags.push(("k8s.io/cluster-autoscaler/node-template/csi-driver".into(), "ebs.csi.aws.com".into()));
    let endpoint = FakeAws::start([("web", group)]).await.unwrap();
    let data = format!(
        "<imageId>resolve:ssm:/aws/service/bottlerocket/aws-k8s-1.33/x86_64/latest/image_id</imageId><userData>{}</userData>",
        BASE64_STANDARD.encode("max-pods = $SECRET")
    );
    let versions = format!("<item><launchTemplateData>{data}</launchTemplateData></item>");
    let answer =
        format!("<{ACTION}Response><launchTemplateVersionSet>{versions}</launchTemplateVersionSet></{ACTION}Response>");
    endpoint.account().answers.insert(ACTION, answer);

    let inventory = provider(&endpoint, &[]).inventory(&[]).await.unwrap();
    // Two volumes at boot, of the 32 that the type can have.
    assert_eq!(inventory.groups[0].template.drivers()[0].attach_limit, Some(30));
    let [warning] = &inventory.terms.warnings[..] else { panic!() };
    assert!(warning.contains("(maxPods)") && !warning.contains("SECRET"), "{warning}");
}
