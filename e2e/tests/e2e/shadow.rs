//! A shadow beside an acting Bellows, which stands in for the other autoscaler.

use crate::grpc::GrpcCloud;
use anyhow::{Context, Result};
use bellows_e2e::{Bellows, Endpoints, Scenario, eventually, http_request};
use serde_json::{Value, json};

/// The other autoscaler waits until a pod is this old, and Bellows does not.
const OTHERS_DELAY: i64 = 8;

/// Small nodes cost less for each core, and the other autoscaler buys large ones. It also keeps them for longer.
fn groups(s: &Scenario) -> [Value; 2] {
    let delays = json!({"boot": "12s"});
    let large = json!({"allocatable": {"cpu": "16", "memory": "64Gi"}});
    [
        s.group("small", json!({"pricePerHour": 20, "delays": delays, "targetSize": 0})),
        s.group("large", json!({"pricePerHour": 90, "delays": delays, "targetSize": 0, "template": large})),
    ]
}

async fn prints(shadow: &Bellows, text: &str) -> Result<()> {
    eventually(&format!("the shadow prints {text:?}"), async || Ok(shadow.0.output().contains(text))).await
}

/// `start` runs Bellows with these flags and the provider under test.
async fn follows_the_other_up_and_down(s: &Scenario, start: impl Fn(&[&str]) -> Result<Bellows>) -> Result<()> {
    // Creation times are in whole seconds, so the delay can end a second sooner for one pod than for the other. A
    // priority makes the other autoscaler buy a large node for one pod too.
    let metadata = json!({"name": "cluster-autoscaler-priority-expander"});
    s.create(json!({"kind": "ConfigMap", "metadata": metadata, "data": {"priorities": "10: [large]"}})).await?;
    let delay = format!("--new-pod-scale-up-delay={OTHERS_DELAY}s");
    let _other = start(&[&delay, "--expander=priority", "--scale-down-unneeded-time=25s"])?;
    let endpoints = Endpoints::on_free_port();
    let flags = ["--dry-run", "--expander=price", "--scan-interval=5s", "--report-address=:0", &endpoints.flag()];
    let mut shadow = start(&flags)?;
    prints(&shadow, "only changes are printed").await?;

    s.create(s.deployment("web", 2, "3")).await?;
    prints(&shadow, "Bellows would add 2 nodes to small at 40.00/h").await?;
    prints(&shadow, "The other autoscaler raised large from 0 to 1").await?;
    prints(&shadow, "Bellows would add no more nodes to small").await?;
    s.until_running("web", 2).await?;
    let node = s.node_names().await?.remove(0);
    s.cluster.scale("Deployment", "web", 0).await?;
    prints(&shadow, &format!("Bellows would remove {node} now")).await?;
    prints(&shadow, &format!("The other autoscaler is removing {node}")).await?;
    prints(&shadow, &format!("1 node left: {node}")).await?;

    let line = shadow.logged("serving the report").remove(0);
    let address = line.split('/').nth(2).context("no address")?;
    let get = async |path: &str| http_request(address, &format!("GET {path}"), "localhost").await;
    let verdict = serde_json::from_str::<Value>(&get("/plan.json").await?.body)?["verdict"].take();
    assert_eq!(verdict["bellowsBought"], json!({"nodes": 2, "perHour": 40.0, "estimated": false}), "{verdict}");
    assert_eq!(verdict["otherBought"], json!({"nodes": 1, "perHour": 90.0, "estimated": false}), "{verdict}");
    assert_eq!((&verdict["otherBoughtUnplanned"]["nodes"], &verdict["timedPods"]), (&json!(0), &json!(2)), "{verdict}");
    // The bound leaves time for a busy host, and none for the 12 seconds that the node takes to boot.
    let sooner = verdict["soonerSeconds"].as_i64().context("no time")?;
    assert!((1..=OTHERS_DELAY + 8).contains(&sooner), "{verdict}");
    let saved = verdict["saved"]["amount"].as_f64().context("no saving")?;
    assert!(saved > 0.0 && Some(saved) < verdict["clusterCost"]["amount"].as_f64(), "{verdict}");

    let comparison =
        "Bellows would have bought 2 nodes at 40.00/h, where the other autoscaler bought 1 node at 90.00/h.";
    assert!(get("/").await?.body.contains(comparison));
    assert_eq!(endpoints.metric("bellows_shadow_saved").await?, saved);
    assert_eq!(endpoints.metric("bellows_shadow_sooner_seconds").await?, sooner as f64);
    assert_eq!(endpoints.metric("bellows_machines_vanished_total").await?, 0.0);

    assert!(shadow.terminate().await?.success());
    let output = shadow.0.output();
    assert!(shadow.logged("final verdict").first().is_some_and(|line| line.contains(comparison)));
    assert_eq!(shadow.logged("WARN"), [""; 0]);
    assert_eq!((output.matches("===\n").count(), output.matches("would add 2 nodes").count()), (1, 1), "{output}");
    assert!(!output.contains("NotManaged") && output.lines().count() < 25, "{output}");
    Ok(())
}

#[tokio::test]
async fn with_the_fake_clouds_read_only_provider() -> Result<()> {
    Scenario::run(async |s| follows_the_other_up_and_down(s, |flags| s.bellows(&groups(s), flags)).await).await
}

#[tokio::test]
async fn with_a_cloud_that_both_read() -> Result<()> {
    Scenario::run(async |s| {
        let cloud = GrpcCloud::new(s, "externalgrpc", json!({"nodeGroups": groups(s)}));
        let server = cloud.serve()?;
        server.logs("serving the fake cloud").await?;
        follows_the_other_up_and_down(s, |flags| cloud.autoscale(flags)).await
    })
    .await
}
