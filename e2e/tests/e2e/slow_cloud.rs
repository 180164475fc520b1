//! Scaling through a provider that is slow, lags or answers wrongly.

use crate::drains::tainted_nodes;
use crate::fixtures::{
    ERRORS, FAILED_SCALE_UPS, ProxiedCloud, SCALED_DOWN, bind_tolerant_pod, granted_evictions, rolled_back,
    until_stored_phase,
};
use crate::storage::create_pending;
use crate::{DELETED_EVENT, REMOVED};
use anyhow::Result;
use bellows_e2e::provider_proxy::{DELETE_NODES, INCREASE_SIZE, INSTANCES, PRICE, TEMPLATE, Timing, WrongAnswer};
use bellows_e2e::{Scenario, eventually};
use serde_json::json;
use std::time::Duration;
use tonic::Code;

#[tokio::test]
async fn scales_up_and_down_through_a_provider_that_takes_4s_a_call_and_lags_by_2s() -> Result<()> {
    Scenario::run(async |s| {
        let timing = Timing { latency: Duration::from_secs(4), lag: Duration::from_secs(2) };
        let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"delays": {"boot": "3s"}}))], timing).await?;
        create_pending(s, s.deployment("fill", 3, "3")).await?;
        let bellows = cloud.autoscale(&[])?;
        eventually("instances are asked for", async || Ok(cloud.launched() > 0)).await?;
        s.until_running("fill", 3).await?;
        let nodes = s.node_names().await?;
        // Beside the filler only one fits each node. So one node is then empty, and one has a pod to evict.
        s.create(s.deployment("web", 2, "600m")).await?;
        s.until_running("web", 2).await?;

        s.cluster.scale("Deployment", "fill", 0).await?;
        s.until_nodes(1).await?;
        s.until_running("web", 2).await?;
        cloud.until_metric(SCALED_DOWN, 2.0).await?;

        let left = s.node_names().await?;
        let removed: Vec<_> = nodes.into_iter().filter(|node| !left.contains(node)).collect();
        assert_eq!(cloud.launched(), 3);
        assert_eq!(cloud.deleted(), removed);
        assert_eq!(rolled_back(s), [""; 0]);
        assert_eq!(granted_evictions(s).len(), 1);
        assert_eq!(bellows.logged(REMOVED).len(), 2);
        assert_eq!(cloud.endpoints.metric(FAILED_SCALE_UPS).await?, 0.0);
        assert_eq!(cloud.endpoints.metric(ERRORS).await?, 0.0);
        for call in cloud.provider.calls(DELETE_NODES) {
            assert_eq!(call.node_names, call.nodes, "a server may find the instance by its node's name");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn launches_through_a_faulty_provider() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_launch_that_reads_do_not_show_yet_is_not_repeated).await;
        s.step(a_launch_that_takes_effect_after_its_timeout_is_not_repeated).await;
        s.step(wrong_answers_about_some_groups_cost_only_those_groups).await;
        Ok(())
    })
    .await
}

async fn a_launch_that_reads_do_not_show_yet_is_not_repeated(s: &mut Scenario) -> Result<()> {
    let timing = Timing { lag: Duration::from_secs(5), ..Timing::default() };
    let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"delays": {"boot": "7s"}}))], timing).await?;
    let _bellows = cloud.autoscale(&[])?;
    s.create(s.deployment("web", 1, "3")).await?;
    s.until_running("web", 1).await?;
    assert_eq!(cloud.launched(), 1);
    assert_eq!(cloud.endpoints.metric(FAILED_SCALE_UPS).await?, 0.0);
    Ok(())
}

async fn a_launch_that_takes_effect_after_its_timeout_is_not_repeated(s: &mut Scenario) -> Result<()> {
    let groups = ["east", "west"].map(|name| s.group(name, json!({"delays": {"boot": "2s"}})));
    let mut cloud = ProxiedCloud::start(s, &groups, Timing::default()).await?;
    cloud.timeout = "5s";
    create_pending(s, s.deployment("web", 4, "3")).await?;
    let mut increase = cloud.provider.hold(INCREASE_SIZE);
    let _bellows = cloud.autoscale(&[])?;
    increase.reached().await?;
    // Bellows makes one call at a time, so these reads come after the timeout. They do not show the launch.
    cloud.until_refreshed(2).await?;
    drop(increase);

    s.until_running("web", 4).await?;
    cloud.until_refreshed(1).await?;
    assert_eq!(cloud.launched(), 4);
    assert_eq!(cloud.endpoints.metric(FAILED_SCALE_UPS).await?, 0.0);
    Ok(())
}

async fn wrong_answers_about_some_groups_cost_only_those_groups(s: &mut Scenario) -> Result<()> {
    let names = ["template-fails", "template-garbled", "instances-fail", "web"];
    let groups = names.map(|name| s.group(name, json!({"pricePerHour": 0.1})));
    let cloud = ProxiedCloud::start(s, &groups, Timing::default()).await?;
    let fail = |method: &'static str, group: &'static str, answer: WrongAnswer| {
        cloud.provider.fail(answer, move |call| call.method == method && call.group == group)
    };
    let outages = [
        fail(TEMPLATE, "template-fails", WrongAnswer::Status(Code::Internal)),
        fail(TEMPLATE, "template-garbled", WrongAnswer::Garbage),
        fail(INSTANCES, "instances-fail", WrongAnswer::Status(Code::Unavailable)),
        cloud.provider.fail(WrongAnswer::Status(Code::Internal), |call| call.method == PRICE),
    ];
    let _bellows = cloud.autoscale(&[])?;
    s.create(s.deployment("web", 1, "3")).await?;
    s.until_running("web", 1).await?;
    s.cluster.scale("Deployment", "web", 0).await?;
    s.until_nodes(0).await?;

    let increases = cloud.provider.calls(INCREASE_SIZE);
    assert!(increases.len() == 1 && increases[0].group == "web", "{increases:?}");
    assert!(outages.iter().all(|outage| outage.hits() > 0));
    Ok(())
}

#[tokio::test]
async fn deletions_through_a_faulty_provider() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_pod_that_is_bound_while_a_deletion_is_queued_keeps_its_node).await;
        s.step(ten_slow_deletions_all_get_their_turn).await;
        s.step(a_deletion_with_an_unknown_outcome_is_retried_and_reported_only_once_it_shows).await;
        Ok(())
    })
    .await
}

async fn a_pod_that_is_bound_while_a_deletion_is_queued_keeps_its_node(s: &mut Scenario) -> Result<()> {
    let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"targetSize": 3}))], Timing::default()).await?;
    let mut deletion = cloud.provider.hold(DELETE_NODES);
    let _bellows = cloud.autoscale(&[])?;
    deletion.reached().await?;
    until_stored_phase(s, 3, "Deleting").await?;

    let first = cloud.deleted();
    let mut queued = s.node_names().await?;
    queued.retain(|node| !first.contains(node));
    assert_eq!(queued.len(), 2);
    for node in &queued {
        bind_tolerant_pod(s, node).await?;
    }
    drop(deletion);

    eventually("no node is tainted", async || Ok(tainted_nodes(s).await? == 0)).await?;
    assert_eq!(cloud.deleted(), first);
    assert_eq!(s.node_names().await?, queued);
    assert_eq!(granted_evictions(s), [""; 0]);
    s.until_running("tolerant", 2).await
}

async fn ten_slow_deletions_all_get_their_turn(s: &mut Scenario) -> Result<()> {
    let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"targetSize": 10}))], Timing::default()).await?;
    let nodes = s.node_names().await?;
    let holds: Vec<_> = nodes.iter().map(|_| cloud.provider.hold(DELETE_NODES)).collect();
    let _bellows = cloud.autoscale(&[])?;
    for mut deletion in holds {
        deletion.reached().await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    s.until_nodes(0).await?;
    cloud.until_metric(SCALED_DOWN, 10.0).await?;
    assert_eq!(cloud.deleted(), nodes);
    assert_eq!(rolled_back(s), [""; 0]);
    assert_eq!(cloud.endpoints.metric(ERRORS).await?, 0.0);
    Ok(())
}

async fn a_deletion_with_an_unknown_outcome_is_retried_and_reported_only_once_it_shows(s: &mut Scenario) -> Result<()> {
    let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"targetSize": 3}))], Timing::default()).await?;
    let nodes = s.node_names().await?;
    let deletion_events = async || {
        // A node has no namespace, so its Events are in the default one.
        let mut events = s.cluster.within("default").list("Event", "").await?;
        events.retain(|event| nodes.iter().any(|node| event["involvedObject"]["name"] == *node));
        anyhow::Ok(events.iter().filter(|event| event["message"] == DELETED_EVENT).count())
    };
    let outage = cloud.provider.fail(WrongAnswer::Status(Code::Internal), |call| call.method == DELETE_NODES);
    let bellows = cloud.autoscale(&["--cloud-lag-timeout=4s"])?;
    eventually("each deletion has been tried twice", async || {
        let tried = cloud.deleted();
        Ok(nodes.iter().all(|node| tried.iter().filter(|name| *name == node).count() >= 2))
    })
    .await?;
    assert_eq!(bellows.logged(REMOVED), [""; 0]);
    assert_eq!(deletion_events().await?, 0);
    assert_eq!(cloud.endpoints.metric(SCALED_DOWN).await?, 0.0);
    assert!(cloud.endpoints.metric(ERRORS).await? >= 3.0);

    drop(outage);
    s.until_nodes(0).await?;
    cloud.until_metric(SCALED_DOWN, 3.0).await?;
    eventually("each removal has its Event", async || Ok(deletion_events().await? == 3)).await?;
    assert_eq!(bellows.logged(REMOVED).len(), 3);
    assert_eq!(cloud.launched(), 0);
    Ok(())
}

#[tokio::test]
async fn writes_that_the_provider_accepts_and_carries_out_late_or_never() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_deletion_that_finishes_late_leaves_the_minimum_size_whole).await;
        s.step(a_deletion_that_never_happens_is_repeated_and_hides_no_pending_pod).await;
        s.step(a_launch_that_never_happens_moves_its_pod_to_another_group).await;
        Ok(())
    })
    .await
}

async fn a_deletion_that_finishes_late_leaves_the_minimum_size_whole(s: &mut Scenario) -> Result<()> {
    let group = s.group("web", json!({"minSize": 3, "targetSize": 4}));
    let cloud = ProxiedCloud::start(s, &[group], Timing::default()).await?;
    // It outlasts the unneeded time and the lag timeout, and so the call is repeated too.
    let late = WrongAnswer::Deferred(Duration::from_secs(12));
    let _outage = cloud.provider.fail(late, |call| call.method == DELETE_NODES);
    let _bellows = cloud.autoscale(&["--cloud-lag-timeout=6s"])?;
    cloud.until_metric(SCALED_DOWN, 1.0).await?;
    cloud.until_refreshed(5).await?;
    let mut deleted = cloud.deleted();
    deleted.dedup();
    assert_eq!((deleted.len(), s.node_names().await?.len(), cloud.launched()), (1, 3, 0));
    Ok(())
}

async fn a_deletion_that_never_happens_is_repeated_and_hides_no_pending_pod(s: &mut Scenario) -> Result<()> {
    let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"targetSize": 1}))], Timing::default()).await?;
    let outage = cloud.provider.fail(WrongAnswer::Ignored, |call| call.method == DELETE_NODES);
    let bellows = cloud.autoscale(&["--cloud-lag-timeout=4s"])?;
    outage.until_hits(2).await?;
    s.create(s.deployment("web", 1, "3")).await?;
    s.until_running("web", 1).await?;
    assert_eq!(bellows.logged(REMOVED), [""; 0]);
    assert_eq!(cloud.endpoints.metric(SCALED_DOWN).await?, 0.0);
    Ok(())
}

async fn a_launch_that_never_happens_moves_its_pod_to_another_group(s: &mut Scenario) -> Result<()> {
    let groups = [s.group("bad", json!({"pricePerHour": 0.1})), s.group("good", json!({"pricePerHour": 0.2}))];
    let cloud = ProxiedCloud::start(s, &groups, Timing::default()).await?;
    let outage = cloud.provider.fail(WrongAnswer::Ignored, |call| call.method == INCREASE_SIZE && call.group == "bad");
    let _bellows = cloud.autoscale(&["--cloud-lag-timeout=4s", "--expander=price"])?;
    s.create(s.deployment("web", 1, "3")).await?;
    s.until_running("web", 1).await?;
    assert_eq!((outage.hits(), cloud.launched()), (1, 2));
    cloud.until_metric(FAILED_SCALE_UPS, 1.0).await
}
