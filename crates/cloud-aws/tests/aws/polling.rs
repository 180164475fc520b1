//! How many calls inventories make.

use crate::acting::{freeze_reads, inject, start};
use crate::{A, DESCRIBE, LISTING_INTERVAL, advance_clock, first_group, provider};
use bellows_cloud::CloudProvider;
use bellows_testbed::fake_aws::{FakeAws, Fault, Group};
use std::time::Duration;

#[tokio::test]
async fn only_a_changing_group_is_read_again_and_a_booting_instance_costs_no_call() {
    let endpoint = FakeAws::start(["idle", "web"].map(|name| (name, Group::new("m5.large", &[A], 1)))).await.unwrap();
    let aws = provider(&endpoint, &[]);
    aws.inventory(&[]).await.unwrap();
    freeze_reads(&endpoint);
    aws.increase_size("web", 1, &[]).await;
    endpoint.account().calls.clear();

    assert_eq!(aws.inventory(&[]).await.unwrap().groups[1].target_size, 1);
    endpoint.account().stale = None;
    for _ in 0..10 {
        let groups = aws.inventory(&[]).await.unwrap().groups;
        assert_eq!((groups[0].instances.len(), groups[1].instances.len()), (1, 2));
    }
    let names: Vec<String> =
        endpoint.calls(DESCRIBE).iter().map(|call| call["AutoScalingGroupNames.member.1"].clone()).collect();
    assert_eq!((names, endpoint.account().calls.len()), (vec!["web".to_owned(); 2], 2));

    endpoint.account().groups.remove("idle");
    advance_clock(LISTING_INTERVAL).await;
    assert_eq!(first_group(&aws).await.name, "web");
}

#[tokio::test]
async fn an_uncached_inventory_shows_at_once_what_another_process_has_done() {
    let (endpoint, aws) = start(&[A], 1).await;
    aws.inventory(&[]).await.unwrap();
    endpoint.account().groups.clear();
    assert_eq!(aws.inventory(&[]).await.unwrap().groups.len(), 1);
    assert_eq!(aws.uncached_inventory(&[]).await.unwrap().groups, []);
}

#[tokio::test]
async fn reads_pause_for_longer_each_time_that_aws_throttles_them() {
    let (endpoint, aws) = start(&[A], 1).await;
    inject(&endpoint, DESCRIBE, &[Fault::Throttle; 6]);
    for (wait, calls) in [(0, 3), (0, 3), (5, 6), (5, 6)] {
        advance_clock(Duration::from_secs(wait)).await;
        assert!(aws.inventory(&[]).await.unwrap_err().to_string().contains("Throttling"));
        assert_eq!(endpoint.calls(DESCRIBE).len(), calls);
    }
    advance_clock(Duration::from_secs(5)).await;
    assert_eq!(first_group(&aws).await.target_size, 1);
}
