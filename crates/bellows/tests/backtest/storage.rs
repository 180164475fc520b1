//! Volumes in a replay, and the storage incidents of a recording.

use crate::script::{MINUTE, Script, pod};
use crate::{assert_minutes, assert_seconds};
use bellows_model::{AccessMode, LocalVolumes, NodeDriver, VolumeMode, keys};
use serde_json::{Value, json};

const DRIVER: &str = "disk.example.com";

fn shadow_with_class(provisioner: &str) -> Script {
    let mut script = Script::recorded_with(&[], false);
    script.apply(json!({
        "kind": "StorageClass", "metadata": {"name": "data"},
        "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer",
    }));
    script
}

fn claim_spec() -> Value {
    json!({"storageClassName": "data", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

fn claim(name: &str) -> Value {
    json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "uid": name}, "spec": claim_spec()})
}

fn pod_with_claim(name: &str, cpu: u32) -> Value {
    let mut pod = pod(name, "StatefulSet/db", cpu);
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{name}")}}]);
    pod
}

/// Binds the pod's claim to a volume that nodes with this label can reach.
fn bind_claim(script: &mut Script, pod: &str, key: &str, value: &str) {
    let name = format!("data-{pod}");
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    let spec = json!({
        "storageClassName": "data", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "shop", "name": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    });
    script.apply(
        json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec, "status": {"phase": "Bound"}}),
    );
    let mut claim = claim(&name);
    claim["spec"]["volumeName"] = name.into();
    claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
    script.apply(claim);
}

fn one_local_disk() -> Option<Vec<LocalVolumes>> {
    let (volume_mode, access_modes) = (VolumeMode::Filesystem, vec![AccessMode::ReadWriteOnce]);
    let labels = Default::default();
    Some(vec![LocalVolumes {
        storage_class: "data".into(),
        count: 1,
        size: 1 << 30,
        volume_mode,
        access_modes,
        labels,
    }])
}

fn incidents(report: &Value) -> Vec<String> {
    let describe =
        |incident: &Value| format!("{}: {}", incident["kind"].as_str().unwrap(), incident["message"].as_str().unwrap());
    report["storageIncidents"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn each_harmful_removal_is_an_incident() {
    let mut script = shadow_with_class(keys::NO_PROVISIONER);
    for node in ["a", "b", "c", "harmless"] {
        script.add_node(node, []);
    }
    bind_claim(&mut script, "db-0", keys::HOSTNAME, "a");
    let mut selecting = claim("data-db-1");
    selecting["metadata"]["annotations"] = json!({keys::SELECTED_NODE: "b"});
    script.apply(selecting);
    script.apply(pod_with_claim("db-1", 1));
    let attachment = json!({"attacher": DRIVER, "nodeName": "c", "source": {"persistentVolumeName": "other"}});
    script.apply(json!({"kind": "VolumeAttachment", "metadata": {"name": "other"}, "spec": attachment}));
    for node in ["a", "b", "c", "harmless"] {
        script.taint(node);
        script.delete_node(node);
    }
    script.wait(1);

    let report = script.backtest(&["--compare=--volume-detach-timeout=0s"]);
    assert_eq!(report["compared"][0]["storageIncidentsPrevented"], 2);
    let expected = [
        "LocalVolumeLost: node a was removed with the local volume of claim shop/data-db-0",
        "BindingInterrupted: node b was removed while pod shop/db-1 was being bound to it",
        "VolumesStillAttached: node c was removed with 1 volume attached",
    ];
    assert_eq!(incidents(&report), expected);
    assert_eq!(report["simulated"]["storageIncidentsPrevented"], 3);
}

#[test]
fn a_node_with_local_data_is_kept_and_paid_for() {
    let mut script = shadow_with_class(keys::NO_PROVISIONER);
    script.add_node("a", []);
    bind_claim(&mut script, "db-0", keys::HOSTNAME, "a");
    script.wait(10 * MINUTE);
    script.taint("a");
    script.delete_node("a");
    script.wait(20 * MINUTE);
    assert_minutes(&script.backtest(&[])["simulated"]["saving"], -20.0);
}

#[test]
fn a_wait_for_a_local_disk_counts_as_prevented_only_if_the_replay_ends_it() {
    let mut script = shadow_with_class(keys::NO_PROVISIONER);
    script.group.template.local_volumes = one_local_disk();
    script.add_node("a", [pod_with_claim("db-0", 1)]);
    bind_claim(&mut script, "db-0", keys::HOSTNAME, "a");
    script.wait(MINUTE);
    script.apply(claim("data-db-1"));
    script.apply(pod_with_claim("db-1", 1));
    script.wait(20 * MINUTE);

    let report = script.backtest(&["--compare=--max-nodes-total=1"]);
    assert_eq!(incidents(&report), ["WaitedForStorage: pod shop/db-1 waited more than 5m for a local disk"]);
    assert_seconds(&report["simulated"]["pendingPodSeconds"], 90.0);
    assert_eq!(report["simulated"]["storageIncidentsPrevented"], 1);
    assert_eq!(report["compared"][0]["storageIncidentsPrevented"], 0);
}

#[test]
fn a_new_claim_gets_its_volume_where_the_replay_puts_its_pod() {
    let mut script = shadow_with_class(DRIVER);
    let driver = NodeDriver { name: DRIVER.into(), attach_limit: Some(1), topology_keys: vec![keys::ZONE.into()] };
    script.group.template.csi_drivers = Some(vec![driver]);
    script.wait(MINUTE);
    // The recorded volumes are in a zone that no node of the replay is in.
    for name in ["db-0", "db-1"] {
        bind_claim(&mut script, name, keys::ZONE, "zone-z");
        script.apply(pod_with_claim(name, 1));
    }
    script.wait(20 * MINUTE);
    let report = script.backtest(&[]);
    // Each node attaches one volume.
    assert_seconds(&report["simulated"]["pendingPodSeconds"], 2.0 * 90.0);
    assert_minutes(&report["simulated"]["nodeHours"], 40.0);
}

#[test]
fn the_disk_of_an_ephemeral_volume_is_free_again_after_its_pod() {
    let mut script = shadow_with_class(keys::NO_PROVISIONER);
    script.group.template.local_volumes = one_local_disk();
    script.group.max_size = 1;
    script.wait(MINUTE);
    for name in ["report-0", "report-1"] {
        let mut job = pod(name, "Job/report", 1);
        job["spec"]["volumes"] =
            json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}]);
        script.run_on("elsewhere", job);
    }
    script.register("elsewhere");
    script.wait(2 * MINUTE);
    script.finish_pod("report-0");
    script.finish_pod("report-1");
    script.wait(20 * MINUTE);
    // The first waits for the boot, and the second for that and for the first.
    assert_seconds(&script.backtest(&[])["simulated"]["pendingPodSeconds"], 90.0 + 90.0 + 120.0);
}

#[test]
fn a_slow_or_broken_provisioner_is_as_slow_in_the_replay() {
    let mut script = shadow_with_class(DRIVER);
    script.add_node("a", [pod("web-0", "ReplicaSet/web", 2)]);
    script.wait(MINUTE);
    for name in ["slow", "never"] {
        let mut selecting = claim(&format!("data-{name}"));
        selecting["metadata"]["annotations"] = json!({keys::SELECTED_NODE: "a"});
        script.apply(selecting);
        script.apply(pod_with_claim(name, 1));
    }
    script.wait(3 * MINUTE);
    bind_claim(&mut script, "slow", keys::ZONE, "zone-a");
    script.bind("slow", "a");
    script.wait(7 * MINUTE);
    let report = script.backtest(&[]);
    for side in [&report["recorded"], &report["simulated"]] {
        assert_seconds(&side["pendingPodSeconds"], 180.0 + 600.0);
        assert_eq!(side["podsNeverStarted"], 1);
    }
}
