//! The fake cloud as a process of its own, behind each gRPC protocol.

use crate::SCALING_UP;
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{Bellows, Scenario, eventually};
use serde_json::{Value, json};

const SECRET: &str = "open-sesame";

/// The settings that `bellows fake-cloud` and the Bellows that calls it share.
pub struct GrpcCloud<'a> {
    s: &'a Scenario,
    protocol: &'static str,
    address: String,
    file: Value,
}

impl<'a> GrpcCloud<'a> {
    pub fn new(s: &'a Scenario, protocol: &'static str, file: Value) -> Self {
        let socket = format!("unix:{}", s.folder().join("socket").display());
        let address =
            if protocol.ends_with("grpc") { format!("127.0.0.1:{}", bellows_testbed::free_port()) } else { socket };
        Self { s, protocol, address, file }
    }

    fn write(&self, name: &str, text: impl ToString) -> Result<String> {
        Ok(self.s.new_file(name, text)?.display().to_string())
    }

    pub fn serve(&self) -> Result<Bellows> {
        let mut command = Bellows::command()?;
        command
            .args(["fake-cloud", "--protocol", self.protocol, "--listen", &self.address, "--kubeconfig"])
            .arg(&self.s.kubeconfig);
        command.args([
            "--cloud-config",
            &self.write("remote.json", &self.file)?,
            "--secret-file",
            &self.write("secret", SECRET)?,
        ]);
        Bellows::start(&mut command, self.s.folder())
    }

    pub fn autoscale(&self, flags: &[&str]) -> Result<Bellows> {
        let provider = if self.protocol.starts_with("grpc") { "grpc" } else { "externalgrpc" };
        let config = self.write(
            "grpc-config.json",
            json!({"address": self.address, "secret": SECRET, "timeout": 60, "grpc_timeout": "60s"}),
        )?;
        Bellows::start(
            self.s.command()?.args(["--cloud-provider", provider, "--cloud-config", &config]).args(flags),
            self.s.folder(),
        )
    }
}

async fn up_and_down_through_a_killed_provider(s: &Scenario, protocol: &'static str) -> Result<()> {
    let mut cloud =
        GrpcCloud::new(s, protocol, json!({"nodeGroups": [s.group("web", json!({"delays": {"answer": "50s"}}))]}));
    let bellows = cloud.autoscale(&[])?;
    bellows.logs("cannot read the cloud's node groups").await?;
    let provider = cloud.serve()?;
    s.create(s.deployment("web", 1, "3")).await?;
    s.until_running("web", 1).await?;

    // The request has taken effect, and is still unanswered.
    drop(provider);
    bellows.logs("may or may not have taken effect").await?;
    cloud.file["nodeGroups"][0]["delays"] = json!({});
    let _provider = cloud.serve()?;
    s.cluster.scale("Deployment", "web", 2).await?;
    s.until_running("web", 2).await?;
    s.cluster.scale("Deployment", "web", 0).await?;
    s.until_nodes(0).await?;
    assert_eq!(
        (bellows.logged(SCALING_UP).len(), bellows.logged("removing a node").len(), bellows.logged(SECRET).len()),
        (2, 2, 0)
    );
    Ok(())
}

#[tokio::test]
async fn externalgrpc_new() -> Result<()> {
    Scenario::run(async |s| up_and_down_through_a_killed_provider(s, "externalgrpc").await).await
}

#[tokio::test]
async fn externalgrpc_old() -> Result<()> {
    Scenario::run(async |s| up_and_down_through_a_killed_provider(s, "externalgrpc-old").await).await
}

#[tokio::test]
async fn bridge() -> Result<()> {
    Scenario::run(async |s| up_and_down_through_a_killed_provider(s, "grpc").await).await
}

/// The bridge's usual command line, with its minutes cut to seconds.
async fn declared_and_further_groups_are_created(s: &Scenario, protocol: &'static str) -> Result<()> {
    let machine_type = |name: &str, cpu: &str| {
        let template =
            merged(s.group("", json!({}))["template"].take(), json!({"allocatable": {"cpu": cpu, "memory": "6Gi"}}));
        json!({"name": name, "template": template})
    };
    let cloud = GrpcCloud::new(
        s,
        protocol,
        json!({"nodeGroups": [], "machineTypes": [machine_type("small", "2"), machine_type("large", "8")]}),
    );
    let _provider = cloud.serve()?;
    let pool = format!("--nodes=0:3:true/data-pool|tier=data;backup=true;bellows.dev/e2e={}", s.id());
    let sizes =
        format!("--config={}", cloud.write("sizes.json", json!({"machineTypes": [machine_type("large", "8")]}))?);
    let flags = "--v=4 --stderrthreshold=info --max-nodes-total=30 --cores-total=0:160 --memory-total=0:2400 --node-autoprovisioning-enabled \
        --grpc-create-groups --max-autoprovisioned-node-group-count=1 --unremovable-node-recheck-timeout=2m --scale-down-enabled=true \
        --scale-down-delay-after-delete=1s --scale-down-unready-time=1m";
    let bellows = cloud.autoscale(&flags.split_whitespace().chain([pool.as_str(), &sizes]).collect::<Vec<_>>())?;

    let selecting = |name: &str, replicas, cpu, tier: &str| {
        merged(
            s.deployment(name, replicas, cpu),
            json!({"spec": {"template": {"spec": {"nodeSelector": {"tier": tier}}}}}),
        )
    };
    s.create(selecting("data", 2, "1500m", "data")).await?;
    s.until_running("data", 2).await?;
    let scale_ups = bellows.logged(SCALING_UP);
    assert!(
        scale_ups.len() == 2 && scale_ups[0].contains("\"data-pool\" from=0 to=1"),
        "one node shows their size: {scale_ups:?}"
    );

    s.create(selecting("batch", 1, "7", "batch")).await?;
    s.until_running("batch", 1).await?;
    assert!(s.node_of(bellows_e2e::name_of(&s.pods("batch").await?[0])).await?.starts_with("bellows-auto-large-"));
    s.create(selecting("third", 1, "7", "third")).await?;
    bellows.logs("--max-autoprovisioned-node-group-count of 1").await?;

    s.cluster.delete_all("Deployment", "").await?;
    s.until_nodes(0).await?;
    let names = async || {
        Ok(s.status().await?["nodeGroups"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|group| group["name"].clone())
            .eq([json!("data-pool")]))
    };
    eventually("only the declared group is left", names).await
}

#[tokio::test]
async fn bridge_revision_a_autoprovisions() -> Result<()> {
    Scenario::run(async |s| declared_and_further_groups_are_created(s, "grpc-a").await).await
}

#[tokio::test]
async fn bridge_revision_b_autoprovisions() -> Result<()> {
    Scenario::run(async |s| declared_and_further_groups_are_created(s, "grpc").await).await
}
