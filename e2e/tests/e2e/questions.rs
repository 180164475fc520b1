//! What-if plans, snapshots, explanations and the served report, against what really happens.

use anyhow::{Context, Result, ensure};
use bellows_e2e::manifests::{DRIVER, drivers, merged};
use bellows_e2e::{Bellows, HttpResponse, Scenario, eventually, http_request};
use serde_json::{Value, json};
use std::process::Command;

/// Runs a command and returns its output. It waits on another thread, since the proxy runs on the test's.
pub async fn printed(mut command: Command) -> Result<String> {
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn without_stats(plan: &str) -> Result<Value> {
    let mut plan: Value = serde_json::from_str(plan)?;
    ensure!(plan["stats"].take().is_object(), "not a plan: {plan}");
    Ok(plan)
}

fn live(s: &Scenario, mut command: Command, groups: &[Value], args: &[&str]) -> Result<Command> {
    command.args(args).arg("--cloud-provider=fake").arg("--cloud-config").arg(s.cloud_file(groups)?);
    command.arg("--kubeconfig").arg(&s.kubeconfig);
    Ok(command)
}

async fn replayed(s: &Scenario, snapshot: &str) -> Result<Value> {
    let file = s.new_file("snapshot.json", snapshot)?;
    let mut command = Bellows::command()?;
    command.env_clear().args(["--dry-run", "--output=json", "--snapshot"]).arg(file);
    without_stats(&printed(command).await?)
}

#[tokio::test]
async fn a_what_if_plan_is_what_the_autoscaler_then_does() -> Result<()> {
    Scenario::run(async |s| {
        let groups = [
            s.group("web", json!({"pricePerHour": 0.2, "template": {"csiDrivers": [], "labels": {"tier": "web"}}})),
            s.group("db", json!({"pricePerHour": 0.5, "template": {"csiDrivers": drivers(2), "labels": {"tier": "db"}}})),
        ];
        let on = |tier: &str| json!({"spec": {"template": {"spec": {"nodeSelector": {"tier": tier}}}}});
        let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"memory": "7Gi"}}]});
        s.create(json!({"kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": limits})).await?;
        let _bellows = s.bellows(&groups, &["--scale-down-enabled=false"])?;
        s.create(merged(s.deployment("web", 3, "1"), on("web"))).await?;
        s.until_running("web", 3).await?;

        // Memory that only admission asks for sizes one group, and attach limits size the other.
        let class = s.storage_class(DRIVER, json!({})).await?;
        let small = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "app", "resources": {"requests": {"memory": "1Gi"}}}]}}}});
        let db = merged(merged(s.stateful_set("db", 5, "100m", &class), on("db")), small);
        let file = s.new_file("change.json", json!({"kind": "List", "items": [merged(s.deployment("web", 7, "1"), on("web")), db]}))?;
        let mut command = live(s, s.command()?, &groups, &["--dry-run", "-ojson", "--scale-down-enabled=false", "--what-if-namespace", s.id()])?;
        command.arg("--what-if").arg(file);
        let predicted = without_stats(&printed(command).await?)?["whatIf"].take();
        assert_eq!(predicted["changes"][0], format!("Deployment {}/web: from 3 to 7 pods", s.id()));
        assert_eq!((&predicted["nodes"], &predicted["pricePerHour"]), (&json!(5), &json!(1.9)), "{predicted}");

        let before = s.nodes().await?;
        s.cluster.scale("Deployment", "web", 7).await?;
        s.create(db).await?;
        s.until_running("web", 7).await?;
        s.until_running("db", 5).await?;
        let after = s.nodes().await?;
        for group in predicted["groups"].as_array().unwrap() {
            let size = |nodes: &[Value]| nodes.iter().filter(|node| node["metadata"]["labels"]["tier"] == group["nodeGroup"]).count();
            assert_eq!(group["bought"], size(&after) - size(&before), "{group}");
        }
        assert_eq!(predicted["nodes"], after.len() - before.len());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_snapshot_replays_to_the_live_plan_and_the_plugin_explains_it() -> Result<()> {
    Scenario::run(async |s| {
        let [group] = crate::drains::two_idle_nodes(s, json!({"pricePerHour": 0.2})).await?;
        let groups = [merged(group, json!({"targetSize": null, "maxSize": 3}))];
        let mut pod = merged(s.pod_template("huge", "64"), json!({"kind": "Pod", "metadata": {"name": "huge"}}));
        pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
        s.create(pod).await?;
        s.create(s.deployment("big", 2, "4")).await?;
        let now =
            format!("--now={}", s.cluster.get("Pod", "huge").await?["metadata"]["creationTimestamp"].as_str().unwrap());
        let ask = |args: &[&str]| {
            live(s, Bellows::command()?, &groups, &[args, &[&now, "--max-node-startup-time=0s"]].concat())
        };
        let plan = async || without_stats(&printed(ask(&["--dry-run", "--once", "-ojson"])?).await?);
        eventually("the scheduler has refused all three", async || Ok(plan().await?["unschedulable"][1].is_object()))
            .await?;

        let plan = plan().await?;
        let snapshot = printed(ask(&["snapshot"])?).await?;
        assert_eq!(
            (&plan["scaleUp"][0]["delta"], plan["scaleDown"].as_array().unwrap().len()),
            (&json!(1), 1),
            "{plan}"
        );
        assert_eq!(replayed(s, &snapshot).await?, plan);
        assert!(!snapshot.contains("hunter2"));

        // kubectl runs a plugin under this name, with the words that follow `kubectl bellows`.
        let plugin = s.folder().join("kubectl-bellows");
        std::os::unix::fs::symlink(std::fs::canonicalize(Bellows::command()?.get_program())?, &plugin)?;
        let answer =
            printed(live(s, Command::new(plugin), &groups, &["explain", "pod", "huge", "-n", s.id()])?).await?;
        assert!(answer.contains("web: needs 64 cpu, a new node has 4"), "{answer}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_controller_serves_its_report_on_loopback_when_asked() -> Result<()> {
    Scenario::run(async |s| {
        let groups = [s.group("web", json!({"maxSize": 0}))];
        s.create(s.deployment("web", 1, "1")).await?;
        let bellows = s.bellows(&groups, &["--report-address=:0"])?;
        bellows.logs("serving the report at http://127.0.0.1:").await?;
        let line = bellows.logged("serving the report").remove(0);
        let address = line.split('/').nth(2).context("no address")?;
        let get = async |path: &str| http_request(address, &format!("GET {path}"), "localhost:8086").await;
        eventually("the plan has the pod", async || Ok(get("/plan.json").await?.body.contains("GroupAtMax"))).await?;

        assert_eq!(
            replayed(s, &get("/snapshot.json").await?.body).await?,
            without_stats(&get("/plan.json").await?.body)?
        );
        let HttpResponse { status, body: page } = get("/").await?;
        assert!(status == 200 && page.starts_with("<!doctype html>") && page.contains(&format!("{}/web-", s.id())));
        assert_eq!(http_request(address, "POST /plan.json", address).await?.status, 405);
        assert_eq!(http_request(address, "GET /plan.json", "rebound.example").await?.status, 403);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn explain_reads_the_running_controllers_timers() -> Result<()> {
    Scenario::run(async |s| {
        let groups = crate::drains::two_idle_nodes(s, json!({})).await?;
        let _bellows = s.bellows(&groups, &["--scale-down-unneeded-time=1h"])?;
        let groups = [merged(groups[0].clone(), json!({"targetSize": null}))];
        let is_timed = async || {
            let mut answers = String::new();
            for node in s.node_names().await? {
                let args =
                    ["explain", "node", &node, "--autoscaler-namespace", s.id(), "--scale-down-unneeded-time=1h"];
                answers += &printed(live(s, Bellows::command()?, &groups, &args)?).await?;
            }
            Ok(answers.contains("It has been unneeded since") && answers.contains(", and can go at 2"))
        };
        eventually("one node's timer is told", is_timed).await
    })
    .await
}

#[tokio::test]
async fn explain_knows_of_the_notices_that_the_controller_has_stored() -> Result<()> {
    Scenario::run(async |s| {
        let groups = [s.group("spot", json!({}))];
        let _bellows = s.bellows(&groups, &["--handle-interruptions"])?;
        s.create(s.deployment("web", 1, "3")).await?;
        s.until_running("web", 1).await?;
        let node = &s.node_names().await?[0];
        crate::fixtures::fake_event(s, node, "rebalance").await?;
        let args = ["explain", "node", node, "--autoscaler-namespace", s.id(), "--handle-interruptions"];
        let is_told =
            async || Ok(printed(live(s, Bellows::command()?, &groups, &args)?).await?.contains("raised risk"));
        eventually("the notice is told", is_told).await
    })
    .await
}
