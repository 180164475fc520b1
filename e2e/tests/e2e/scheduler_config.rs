//! Bellows and the real scheduler with the same configuration file.

use anyhow::Result;
use bellows_e2e::Scenario;
use bellows_testbed::Setup;
use serde_json::json;

#[tokio::test]
async fn the_nodes_that_a_profile_calls_for_are_those_that_the_scheduler_uses() -> Result<()> {
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["allowed"]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let spread = json!({
        "maxSkew": 1, "minDomains": 2, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
    });
    let profile = json!({
        "plugins": {"multiPoint": {"disabled": [{"name": "NodePorts"}]}},
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {"ignoredResourceGroups": ["example.com"]}},
            {"name": "NodeAffinity", "args": {"addedAffinity": affinity}},
            {"name": "PodTopologySpread", "args": {"defaultingType": "List", "defaultConstraints": [spread]}},
        ],
    });
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        // With a file, the scheduler ignores `--kubeconfig`. It runs in the control plane's folder.
        "clientConnection": {"kubeconfig": "kubeconfig"},
        "profiles": [profile],
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, config.to_string())?;
    let path = file.path().display();

    let setup = Setup { scheduler_flags: vec![format!("--config={path}")], ..Setup::default() };
    Scenario::run_on_own(setup, async |s| {
        let allowed =
            |zone: &str| json!({"zones": [zone], "pricePerHour": 1, "template": {"labels": {"pool": "allowed"}}});
        let groups = [
            s.group("cheap", json!({"pricePerHour": 0.1})),
            s.group("a", allowed("zone-a")),
            s.group("b", allowed("zone-b")),
        ];
        let _bellows = s.bellows(&groups, &["--expander=price", &format!("--scheduler-config-file={path}")])?;
        let mut deployment = s.deployment("web", 4, "100m");
        let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
        container["resources"]["limits"] = json!({"example.com/license": "1"});
        container["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
        s.create(deployment).await?;

        s.until_running("web", 4).await?;
        let names = s.node_names().await?;
        let groups: Vec<_> = names.iter().map(|name| name.rsplit_once('-').unwrap().0).collect();
        assert_eq!(groups, ["a", "b"]);
        Ok(())
    })
    .await
}
