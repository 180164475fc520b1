//! Runs etcd, kube-apiserver, kube-scheduler and kube-controller-manager as local processes.

use crate::{Process, Programs, free_port};
use anyhow::Result;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::TempDir;

/// kube-scheduler 1.34 can retry a pod for a new PersistentVolume before its own cache has the volume, and then leaves
/// the pod pending for five minutes. With this flag it tries again within about 30 seconds.
const RETRY_PENDING_PODS_SOON: &str = "--pod-max-in-unschedulable-pods-duration=1s";

/// How a control plane differs from the usual one.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub scheduler_flags: Vec<String>,
    /// Turned on in every Kubernetes server.
    pub feature_gates: Vec<String>,
    /// Served besides those that are on by default, such as `resource.k8s.io/v1alpha3`.
    pub api_versions: Vec<String>,
    /// Only etcd and an API server that stores objects as they are given.
    pub bare: bool,
    /// Serve on port 443 of this address, the first of its subnet, in place of loopback. It becomes the address of
    /// the `kubernetes` Service too, so that real pods reach the API server without kube-proxy.
    pub pod_gateway: Option<Ipv4Addr>,
}

/// etcd and the Kubernetes servers. Dropping this ends them and deletes their files.
///
/// The fields are dropped in their order, so each process ends before what it depends on.
pub struct ControlPlane {
    controllers: Vec<Process>,
    /// `None` while it is stopped.
    api_server: Option<Process>,
    _etcd: Process,
    setup: Setup,
    etcd_url: String,
    host: Ipv4Addr,
    port: u16,
    token: String,
    folder: TempDir,
}

impl ControlPlane {
    pub fn start(setup: Setup) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("bellows-").tempdir()?;
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let peer_url = format!("http://127.0.0.1:{}", free_port());
        let mut etcd = Programs::get()?.command("etcd");
        etcd.current_dir(&folder).env("ETCD_UNSUPPORTED_ARCH", "arm64").args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            &format!("--listen-client-urls={etcd_url}"),
            &format!("--advertise-client-urls={etcd_url}"),
            &format!("--listen-peer-urls={peer_url}"),
            &format!("--initial-advertise-peer-urls={peer_url}"),
            &format!("--initial-cluster=default={peer_url}"),
        ]);
        let mut this = Self {
            controllers: Vec::new(),
            api_server: None,
            _etcd: Process::spawn(&mut etcd, &folder.path().join("etcd.log"))?,
            host: setup.pod_gateway.unwrap_or(Ipv4Addr::LOCALHOST),
            port: if setup.pod_gateway.is_some() { 443 } else { free_port() },
            setup,
            etcd_url,
            // A generated key is the one source of secure randomness at hand.
            token: rcgen::KeyPair::generate()?.public_key_raw().iter().map(|byte| format!("{byte:02x}")).collect(),
            folder,
        };
        this.write_credentials()?;
        this.start_api_server()?;
        if !this.setup.bare {
            let controllers = [
                "--node-monitor-period=1s".into(),
                "--service-account-private-key-file=accounts.key".into(),
                "--root-ca-file=certs/apiserver.crt".into(),
            ];
            let mut scheduler = vec![RETRY_PENDING_PODS_SOON.into()];
            scheduler.extend(this.setup.scheduler_flags.iter().cloned());
            this.controllers =
                vec![this.start_scheduler(&scheduler)?, this.start_client("kube-controller-manager", &controllers)?];
        }
        Ok(this)
    }

    /// A scratch folder, which is deleted with the control plane.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    fn write_credentials(&self) -> Result<()> {
        let Self { host, port, token, .. } = self;
        let folder = self.folder();
        let accounts = rcgen::KeyPair::generate()?;
        std::fs::write(folder.join("accounts.key"), accounts.serialize_pem())?;
        std::fs::write(folder.join("accounts.pub"), accounts.public_key_pem())?;
        std::fs::write(folder.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        let kubeconfig = format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: local\n\
             contexts: [{{name: local, context: {{cluster: local, user: admin}}}}]\n\
             users: [{{name: admin, user: {{token: '{token}'}}}}]\n\
             clusters: [{{name: local, cluster: {{server: 'https://{host}:{port}', certificate-authority: {:?}}}}}]\n",
            folder.join("certs/apiserver.crt")
        );
        Ok(std::fs::write(self.kubeconfig(), kubeconfig)?)
    }

    /// Kills the API server. Its clients lose their connections without warning.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn start_api_server(&mut self) -> Result<()> {
        let services = self.setup.pod_gateway.map_or("10.96.0.0/16".into(), |gateway| format!("{gateway}/24"));
        let mut flags: Vec<String> = [
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            &format!("--bind-address={}", self.host),
            &format!("--advertise-address={}", self.host),
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            &format!("--service-cluster-ip-range={services}"),
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
        ]
        .map(Into::into)
        .into();
        flags.extend(self.setup.api_versions.iter().map(|version| format!("--runtime-config={version}=true")));
        if self.setup.bare {
            flags.push(
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection".into(),
            );
        }
        let mut server = self.spawn("kube-apiserver", &flags)?;
        server.wait_until_up(|| self.is_ready())?;
        self.api_server = Some(server);
        Ok(())
    }

    fn is_ready(&self) -> bool {
        // The server makes its own certificate as it starts, and this only asks whether it is up.
        let tls = ureq::tls::TlsConfig::builder().disable_verification(true).build();
        let config =
            ureq::Agent::config_builder().tls_config(tls).proxy(None).timeout_global(Some(Duration::from_secs(5)));
        config.build().new_agent().get(format!("https://{}:{}/readyz", self.host, self.port)).call().is_ok()
    }

    /// A scheduler that runs until it is dropped.
    pub fn start_scheduler(&self, flags: &[String]) -> Result<Process> {
        self.start_client("kube-scheduler", flags)
    }

    /// Starts one of the programs that talk to the API server.
    pub fn start_client(&self, name: &str, flags: &[String]) -> Result<Process> {
        let common = [
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ];
        self.spawn(name, &[&common.map(String::from), flags].concat())
    }

    fn spawn(&self, name: &str, flags: &[String]) -> Result<Process> {
        let mut command = Programs::get()?.command(name);
        command.args(self.setup.feature_gates.iter().map(|gate| format!("--feature-gates={gate}=true")));
        Process::spawn(command.current_dir(self.folder()).args(flags), &self.folder().join(format!("{name}.log")))
    }
}
