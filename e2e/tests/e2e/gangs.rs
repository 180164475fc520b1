//! Gangs and other all-or-nothing launches. The tests stand in for a gang's scheduler.

use crate::{REMOVED, SCALING_UP};
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{DELETION_TAINT, Scenario, eventually, has_taint, name_of, throughout, while_repeating};
use bellows_testbed::Setup;
use serde_json::{Value, json};

const GANG_SIZE: usize = 8;

/// Enough of Volcano's PodGroup for the API server to store one.
fn pod_group_definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.volcano.sh"},
        "spec": {
            "group": "scheduling.volcano.sh",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// One pass of a gang scheduler: it binds each member to a node of its own, or else refuses them all.
async fn schedule_gang(s: &Scenario) -> Result<()> {
    let pods = s.pods("train").await?;
    let mut nodes = s.nodes().await?;
    let is_taken = |node: &Value| pods.iter().any(|pod| pod["spec"]["nodeName"] == name_of(node));
    nodes.retain(|node| !is_taken(node) && !has_taint(node, DELETION_TAINT));
    let unbound: Vec<&Value> = pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null()).collect();
    let is_whole = pods.len() == GANG_SIZE && nodes.len() >= unbound.len();
    for (index, pod) in unbound.into_iter().enumerate() {
        if is_whole {
            let target = json!({"kind": "Node", "name": name_of(&nodes[index])});
            s.cluster.create(json!({"kind": "Binding", "metadata": {"name": name_of(pod)}, "target": target})).await?;
        } else {
            let reason = if index < nodes.len() { "Schedulable" } else { "Unschedulable" };
            let status = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]});
            s.cluster.patch("Pod", &format!("{}/status", name_of(pod)), json!({"status": status})).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_gang_of_eight_gives_back_the_six_that_the_cloud_has_and_runs_in_the_next_group() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        // The next group is slow, so the six are tainted before the scheduler could make up a gang with them.
        let groups = [
            s.group("spot", json!({"pricePerHour": 0.1, "faults": {"capacity": 6}})),
            s.group("on-demand", json!({"pricePerHour": 0.3, "delays": {"boot": "12s"}})),
        ];
        let flags = [
            "--expander=price",
            "--max-nodes-per-scaleup=3",
            "--scale-down-unneeded-time=1h",
            "--scale-down-delay-after-add=1h",
        ];
        let bellows = s.bellows(&groups, &flags)?;
        eventually("Bellows has planned", async || Ok(s.status().await?["autoscalerStatus"] == "Running")).await?;
        assert_eq!(bellows.logged("the gangs of Volcano").len(), 1, "one note says that the kind is missing");

        s.create(pod_group_definition()).await?;
        let pod_group = json!({"kind": "PodGroup", "metadata": {"name": "train"}, "spec": {"minMember": GANG_SIZE}});
        eventually("the kind is served", async || s.create(pod_group.clone()).await.map(|_| true)).await?;
        bellows.logs("the watch has recovered kind=VolcanoPodGroup").await?;

        let member = json!({
            "metadata": {"annotations": {"scheduling.k8s.io/group-name": "train"}},
            "spec": {"schedulerName": "volcano"},
        });
        s.create(merged(s.deployment("train", GANG_SIZE as u32, "3"), json!({"spec": {"template": member}}))).await?;
        while_repeating(async || schedule_gang(s).await, s.until_running("train", GANG_SIZE)).await?;
        s.until_nodes(GANG_SIZE).await?;
        eventually("the six are reported as removed", async || Ok(bellows.logged(REMOVED).len() == 6)).await?;

        assert!(s.node_names().await?.iter().all(|name| name.starts_with("on-demand")));
        let requests = bellows.logged(SCALING_UP);
        assert!(requests.len() == 2 && requests.iter().all(|line| line.contains("from=0 to=8")), "{requests:?}");
        let events = s.cluster.list("Event", "").await?;
        assert!(events.iter().any(|event| event["reason"] == "PartialScaleUp"), "{events:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_zero_or_max_group_grows_whole_for_one_pod_and_shrinks_only_whole() -> Result<()> {
    Scenario::run(async |s| {
        let group = s.group("slice", json!({"maxSize": 3, "zeroOrMaxNodeScaling": true}));
        let bellows = s.bellows(&[group], &["--max-nodes-per-scaleup=1", "--max-scale-down-parallelism=1"])?;
        s.create(s.deployment("job", 1, "3")).await?;
        s.until_running("job", 1).await?;
        s.until_nodes(3).await?;
        throughout(5, "the empty nodes stay", async || Ok(bellows.logged("removing a node").is_empty())).await?;

        s.cluster.scale("Deployment", "job", 0).await?;
        s.until_nodes(0).await?;
        assert_eq!(bellows.logged(SCALING_UP).len(), 1);
        Ok(())
    })
    .await
}
