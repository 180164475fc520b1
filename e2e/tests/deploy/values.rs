//! What the chart makes of values, with no cluster.

use crate::helm::{args, everything, find, helm, items, render};
use anyhow::Result;
use bellows_e2e::manifests::merged;
use serde_json::{Value, json};
use std::collections::BTreeSet;

fn on_aws(changes: Value) -> Value {
    merged(json!({"autoDiscovery": {"clusterName": "prod"}}), changes)
}

/// Each permission to change something, as `verb resource` or `verb resource/name`.
fn writes(values: &Value) -> Result<BTreeSet<String>> {
    let objects = render(values)?;
    let mut permissions = BTreeSet::new();
    for rule in objects.iter().flat_map(|object| items(&object["rules"])) {
        let texts = |key: &str| items(&rule[key]).filter_map(Value::as_str);
        let name: String = texts("resourceNames").map(|name| format!("/{name}")).collect();
        for verb in texts("verbs").filter(|verb| !["get", "list", "watch"].contains(verb)) {
            permissions.extend(texts("resources").map(|resource| format!("{verb} {resource}{name}")));
        }
    }
    Ok(permissions)
}

#[test]
fn the_chart_passes_lint_and_has_the_products_version() -> Result<()> {
    for values in [everything(), json!({"cloudProvider": "fake"}), on_aws(json!({"dryRun": true}))] {
        helm(&["lint", "--strict"], &values)?;
    }
    let chart = bellows_e2e::manifests::read(&std::fs::read_to_string(crate::deploy("chart/Chart.yaml"))?)?;
    assert_eq!([&chart[0]["version"], &chart[0]["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    Ok(())
}

#[test]
fn upstreams_values_become_upstreams_flags() -> Result<()> {
    let expected = [
        "--cloud-provider=aws",
        "--namespace=scaling",
        "--address=:8085",
        "--cloud-config=/etc/bellows/cloud/cloud-config",
        "--config=/etc/bellows/config/config.yaml",
        "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod",
        "--nodes=0:1000000:workers",
        "--balance-similar-node-groups",
        "--balancing-ignore-label=first",
        "--balancing-ignore-label=second",
        "--expander=priority,least-waste",
        "--logtostderr=true",
        "--max-nodes-total=1000000",
        "--scale-down-utilization-threshold=0.6",
        "--skip-nodes-with-local-storage=false",
        "--stderrthreshold=info",
        "--v=4",
        "--scan-interval=20s",
    ];
    let objects = render(&everything())?;
    assert_eq!(args(find(&objects, "Deployment", "bellows")), expected);
    let priorities = &find(&objects, "ConfigMap", "cluster-autoscaler-priority-expander")["data"]["priorities"];
    assert_eq!(priorities.as_str().unwrap().trim(), "10: [\".*\"]\n50: [\"spot-.*\"]");
    Ok(())
}

#[test]
fn the_permissions_to_write_follow_the_flags() -> Result<()> {
    let permissions = |extra: &[&str]| -> BTreeSet<String> {
        ["update nodes", "create pods/eviction", "create events", "patch events"]
            .iter()
            .chain(extra)
            .map(|permission| (*permission).into())
            .collect()
    };
    let usual = ["create configmaps", "create leases"];
    let named = |status: &str, lease: &str| {
        permissions(&[usual[0], usual[1], &format!("update configmaps/{status}"), &format!("update leases/{lease}")])
    };
    assert_eq!(writes(&on_aws(json!({})))?, named("cluster-autoscaler-status", "cluster-autoscaler"));

    let renamed = json!({"customArgs": ["--status_config_map_name", "state", "-leader-elect-resource-name=lock"]});
    assert_eq!(writes(&on_aws(renamed))?, named("state", "lock"));

    let flags = json!({"leader-elect": false, "write-status-configmap": false, "release-disposable-volumes": true});
    assert_eq!(
        writes(&on_aws(json!({"replicaCount": 1, "extraArgs": flags})))?,
        permissions(&["delete persistentvolumeclaims", "delete persistentvolumes"])
    );

    let with_surge = writes(&on_aws(json!({"extraArgs": {"surge-before-eviction": true}})))?;
    assert_eq!(with_surge.difference(&writes(&on_aws(json!({})))?).collect::<Vec<_>>(), ["patch pods"]);
    Ok(())
}

#[test]
fn a_dry_run_can_only_read_and_takes_nothing_of_upstreams() -> Result<()> {
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]});
    let hostile = json!({"dryRun": true, "customArgs": ["--dry-run=false"], "rbac": {"additionalRules": [rule]}});
    let values = merged(everything(), hostile);
    assert_eq!(writes(&values)?, BTreeSet::new());
    assert_eq!(writes(&json!({"cloudProvider": "fake", "dryRun": true}))?, BTreeSet::new());

    let objects = render(&values)?;
    let deployment = find(&objects, "Deployment", "bellows");
    assert_eq!((args(deployment).pop(), &deployment["spec"]["replicas"]), (Some("--dry-run"), &json!(1)));
    assert!(objects.iter().all(|object| object["metadata"]["name"] != "cluster-autoscaler-priority-expander"));
    Ok(())
}

#[test]
fn a_dry_run_with_upstreams_names_takes_none_of_them() -> Result<()> {
    let names = |account: Value, dry_run: bool| -> Result<BTreeSet<String>> {
        let values =
            json!({"dryRun": dry_run, "fullnameOverride": "cluster-autoscaler", "rbac": {"serviceAccount": account}});
        let objects = render(&on_aws(values))?;
        let accounts = objects.iter().map(|object| &object["spec"]["template"]["spec"]["serviceAccountName"]);
        let subjects = objects.iter().map(|object| &object["subjects"][0]["name"]);
        let names = objects.iter().map(|object| &object["metadata"]["name"]).chain(accounts).chain(subjects);
        Ok(names.filter_map(Value::as_str).map(String::from).collect())
    };
    let created = json!({"name": "autoscaler-sa"});
    assert_eq!(Vec::from_iter(names(created.clone(), true)?), ["autoscaler-sa-shadow", "cluster-autoscaler-shadow"]);
    assert_eq!(Vec::from_iter(names(created, false)?), ["autoscaler-sa", "cluster-autoscaler"]);
    assert!(names(json!({"name": "autoscaler-sa", "create": false}), true)?.contains("autoscaler-sa"));
    assert!(names(json!({"name": "bellows-autoscaler"}), true)?.contains("bellows-autoscaler"));
    Ok(())
}

#[test]
fn upstreams_values_for_what_the_chart_lacks_change_nothing_at_their_defaults() -> Result<()> {
    let defaults = json!({
        "autoDiscovery": {"namespace": null, "roles": ["worker"], "labels": []},
        "autoscalingGroupsnamePrefix": [],
        "azureVMType": "vmss",
        "civoRegion": "",
        "clusterAPIMode": "incluster-incluster",
        "kwokConfigMapName": "kwok-provider-config",
        "magnumClusterName": "",
        "kubeTargetVersionOverride": "",
        "extraVolumeSecrets": {},
        "deployment": {"selector": {}},
        "podDisruptionBudget": {"annotations": {}, "selector": {}},
        "rbac": {"pspEnabled": false, "annotations": {}},
        "service": {"clusterIP": "", "externalIPs": [], "loadBalancerIP": "", "loadBalancerSourceRanges": [], "selector": {}},
        "vpa": {"enabled": false, "updateMode": "Auto", "containerPolicy": {}},
    });
    assert_eq!(render(&on_aws(defaults))?, render(&on_aws(json!({})))?);
    Ok(())
}

#[test]
fn a_recording_goes_to_a_volume_that_the_pod_can_write() -> Result<()> {
    let claim = json!({"name": "bellows-recording", "persistentVolumeClaim": {"claimName": "kept"}});
    let cases = [
        (json!({"enabled": true}), true, json!({"name": "bellows-recording", "emptyDir": {}}), "RollingUpdate"),
        (json!({"enabled": true, "claimName": "kept"}), true, claim.clone(), "Recreate"),
        (json!({"enabled": true, "claimName": "kept"}), false, claim, "RollingUpdate"),
    ];
    for (recording, dry_run, volume, strategy) in cases {
        let objects = render(&on_aws(json!({"recording": recording, "dryRun": dry_run})))?;
        let deployment = find(&objects, "Deployment", "bellows");
        let pod = &deployment["spec"]["template"]["spec"];
        assert_eq!(args(deployment)[3..5], ["--record=/recording", "--record-max-size=256Mi"]);
        assert_eq!(
            pod["containers"][0]["volumeMounts"],
            json!([{"name": "bellows-recording", "mountPath": "/recording"}])
        );
        assert_eq!((&pod["volumes"], &deployment["spec"]["strategy"]["type"]), (&json!([volume]), &json!(strategy)));
    }
    for recording in [json!({"claimName": "kept"}), Value::Null] {
        let objects = render(&on_aws(json!({"recording": recording})))?;
        assert!(!find(&objects, "Deployment", "bellows").to_string().contains("record"));
    }
    Ok(())
}

#[test]
fn values_that_cannot_work_are_refused_by_name() {
    let cases = [
        (json!({}), "set autoDiscovery.clusterName or autoscalingGroups"),
        (json!({"cloudProvider": "gce"}), "cloudProvider"),
        (json!({"cloudProvider": "grpc"}), "needs cloudConfig"),
        (json!({"cloudProvider": "fake", "cloudConfigPath": "/a"}), "fakeCloud.nodeGroups"),
        (on_aws(json!({"dryrun": true})), "dryrun"),
        (on_aws(json!({"autoscalingGroups": [{"name": "a", "minSize": 0}]})), "maxSize"),
        (on_aws(json!({"cloudConfig": "a", "cloudConfigSecret": "b"})), "only one of"),
        (on_aws(json!({"awsAccessKeyID": "a"})), "awsSecretAccessKey"),
        (on_aws(json!({"extraArgs": {"dry-run": true}})), "set dryRun"),
        (on_aws(json!({"extraArgs": {"leader-elect": false}})), "replicaCount=1"),
        (on_aws(json!({"rbac": {"clusterScoped": false}})), "clusterScoped"),
        (on_aws(json!({"rbac": {"pspEnabled": true}})), "pspEnabled"),
        (on_aws(json!({"vpa": {"enabled": true}})), "vpa"),
        (on_aws(json!({"extraVolumeSecrets": {"a": {"mountPath": "/a"}}})), "extraVolumeSecrets"),
        (on_aws(json!({"service": {"clusterIP": "None"}})), "clusterIP"),
        (on_aws(json!({"image": {"repository": "registry.k8s.io/autoscaling/cluster-autoscaler"}})), "image.tag"),
        (on_aws(json!({"service": {"create": false}, "serviceMonitor": {"enabled": true}})), "service.create"),
    ];
    for (values, expected) in cases {
        let error = render(&values).unwrap_err().to_string();
        assert!(error.contains(expected), "{values}: {error}");
    }
}
