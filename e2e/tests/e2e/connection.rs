//! How Bellows reaches a real API server: proxies, credentials, permissions that come and go, and dead connections.

use anyhow::{Context, Result};
use bellows_cluster::live::{ClusterApi, KubeApi, ListScope, Target, connect};
use bellows_e2e::manifests::{merged, read};
use bellows_e2e::{Bellows, Endpoints, Scenario, Seen, Tunnel, eventually};
use bellows_model::Kind;
use bellows_testbed::Setup;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

#[tokio::test(flavor = "multi_thread")]
async fn proxies_credentials_and_lost_connections() -> Result<()> {
    Scenario::run_on_own(Setup { bare: true, ..Setup::default() }, async |s| {
        proxies_are_chosen_as_kubectl_chooses_them(s).await?;
        refused_credentials_are_loaded_again(s).await?;
        an_optional_kind_is_watched_again_after_a_403(s).await?;
        silent_connections_are_noticed_and_replaced(s).await
    })
    .await
}

/// The control plane's own kubeconfig.
struct Admin {
    cluster: Value,
    token: String,
    address: SocketAddr,
}

impl Admin {
    fn of(s: &Scenario) -> Result<Self> {
        let file = read(&std::fs::read_to_string(&s.kubeconfig)?)?.remove(0);
        let cluster = file["clusters"][0]["cluster"].clone();
        let address = cluster["server"].as_str().context("no server")?.trim_start_matches("https://").parse()?;
        let token = file["users"][0]["user"]["token"].as_str().context("no token")?.into();
        Ok(Self { cluster, token, address })
    }

    fn kubeconfig(&self, s: &Scenario, cluster_changes: Value, user: Value) -> Result<PathBuf> {
        let file = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": merged(self.cluster.clone(), cluster_changes)}],
            "users": [{"name": "a", "user": user}],
        });
        s.new_file("kubeconfig", file)
    }
}

async fn proxies_are_chosen_as_kubectl_chooses_them(s: &Scenario) -> Result<()> {
    let admin = Admin::of(s)?;
    let tunnel = Tunnel::start(admin.address).await?;
    let proxy = format!("http://me:secret@{}", tunnel.address);
    // Loopback is never proxied by the environment, so this is a name that only the proxy can reach.
    let behind_proxy = json!({"server": "https://api.invalid:6443", "tls-server-name": "kubernetes"});
    for (cluster, variables, target) in [
        (behind_proxy, [("HTTPS_PROXY", &*proxy), ("NO_PROXY", ",other,")], Some("api.invalid:6443".to_owned())),
        (json!({"proxy-url": proxy}), [("HTTPS_PROXY", ""), ("NO_PROXY", "*")], Some(admin.address.to_string())),
        (json!({}), [("HTTPS_PROXY", &*proxy), ("NO_PROXY", "127.0.0.0/8,")], None),
    ] {
        let mut command = s.command()?;
        command.env_clear().envs(variables).args(["--dry-run", "--once", "--cloud-provider=fake", "--cloud-config"]);
        command.arg(s.cloud_file(&[s.group("web", json!({}))])?);
        command.arg("--kubeconfig").arg(admin.kubeconfig(s, cluster, json!({"token": admin.token}))?);
        let mut bellows = Bellows::start(&mut command, s.folder())?;
        assert!(bellows.exit_status().await?.success(), "{variables:?}");
        assert_eq!(bellows.logged("secret"), [""; 0]);

        let connects = tunnel.take_connects();
        assert_eq!(connects.first().and_then(|head| head.split(' ').nth(1)), target.as_deref());
        assert!(connects.iter().all(|head| head.contains("Basic bWU6c2VjcmV0")), "{connects:?}");
    }
    Ok(())
}

async fn refused_credentials_are_loaded_again(s: &Scenario) -> Result<()> {
    const PLUGIN: &str = r#"#!/bin/sh
printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"%s}}' \
  "$(cat "$(dirname "$0")/token")" "$1"
"#;
    let admin = Admin::of(s)?;
    let token_file = s.folder().join("token");
    let plugin = s.folder().join("plugin");
    std::fs::write(&plugin, PLUGIN)?;
    std::fs::set_permissions(&plugin, std::fs::Permissions::from_mode(0o755))?;
    let exec = |expiry: &str| {
        let api_version = "client.authentication.k8s.io/v1";
        json!({"exec": {"apiVersion": api_version, "command": "./plugin", "args": [expiry], "interactiveMode": "Never"}})
    };
    let nodes = ListScope::all(Kind::Node);
    for user in [json!({"tokenFile": "token"}), exec(""), exec(r#", "expirationTimestamp": "2999-01-01T00:00:00Z""#)] {
        std::fs::write(&token_file, "revoked\n")?;
        let kubeconfig = admin.kubeconfig(s, json!({}), user)?;
        let api = KubeApi(connect(Target { kubeconfig: Some(&kubeconfig), ..Target::default() }).await?);
        assert_eq!(api.list(&nodes).await.unwrap_err().status, Some(401));
        std::fs::write(&token_file, format!("{}\n", admin.token))?;
        eventually("the new token is used", async || Ok(api.list(&nodes).await.map(|_| true)?)).await?;
    }
    Ok(())
}

async fn an_optional_kind_is_watched_again_after_a_403(s: &Scenario) -> Result<()> {
    let denial = s.proxy.fail(403, |request| request.uri.contains("/limitranges"));
    let bellows = s.bellows(&[s.group("web", json!({}))], &["--dry-run"])?;
    eventually("it plans without LimitRanges", async || Ok(!bellows.0.output().is_empty())).await?;
    let earlier = s.proxy.seen().len();
    drop(denial);
    let is_watch = |request: &Seen| {
        request.uri.contains("/limitranges") && request.uri.contains("watch=true") && request.status == 200
    };
    eventually("LimitRanges are watched", async || Ok(s.proxy.seen()[earlier..].iter().any(is_watch))).await?;
    bellows.logs("the watch has recovered").await
}

async fn silent_connections_are_noticed_and_replaced(s: &Scenario) -> Result<()> {
    let admin = Admin::of(s)?;
    let tunnel = Tunnel::start(admin.address).await?;
    let server = json!({"server": format!("https://{}", tunnel.address)});
    let kubeconfig = format!("--kubeconfig={}", admin.kubeconfig(s, server, json!({"token": admin.token}))?.display());
    let endpoints = Endpoints::on_free_port();
    let bellows = s.bellows(&[s.group("web", json!({}))], &[&kubeconfig, &endpoints.flag(), "--dry-run"])?;
    let is_ready = async || anyhow::Ok(endpoints.get("/readyz").await?.status == 200);
    eventually("it is ready", is_ready).await?;

    tunnel.silence_open_connections();
    let silenced = std::time::Instant::now();
    s.create(
        json!({"kind": "Pod", "metadata": {"name": "unseen"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}),
    )
    .await?;
    let status = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
    s.cluster.patch("Pod", "unseen/status", json!({"status": status})).await?;
    bellows.logs("the connection has gone silent").await?;
    println!("Silent connections were noticed after {:?}", silenced.elapsed());
    eventually("the pod is in a plan", async || Ok(bellows.0.output().contains("unseen"))).await?;
    eventually("it is ready again", is_ready).await?;
    println!("It was ready again after {:?}", silenced.elapsed());
    Ok(())
}
