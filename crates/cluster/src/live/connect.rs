use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use std::path::Path;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// Uses `kubeconfig` if given, else the pod's service account, else `KUBECONFIG` or `~/.kube/config`.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, ConnectError> {
    let in_cluster = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && std::env::var_os("KUBECONFIG").is_none();
    let mut config = match kubeconfig {
        None if in_cluster => {
            Config::incluster().map_err(|error| ConnectError(format!("the pod's service account: {error}")))?
        }
        None => load(Kubeconfig::read()).await.map_err(|cause| {
            ConnectError(format!("no cluster to connect to; give --kubeconfig, or --dry-run with --snapshot ({cause})"))
        })?,
        Some(path) => {
            let loaded = load(Kubeconfig::read_from(path)).await;
            loaded.map_err(|cause| ConnectError(format!("--kubeconfig {}: {cause}", path.display())))?
        }
    };
    // kube would retry a 429 for minutes, and that is also how a disruption budget says no.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    Client::try_from(config).map_err(|error| ConnectError(format!("the cluster's credentials cannot be used: {error}")))
}

async fn load(file: Result<Kubeconfig, KubeconfigError>) -> Result<Config, String> {
    let describe = |error: KubeconfigError| match error {
        // The parser quotes the lines around a mistake, and those may hold a token.
        KubeconfigError::Parse(_) => "it is not a valid kubeconfig file".to_owned(),
        other => other.to_string(),
    };
    Config::from_custom_kubeconfig(file.map_err(describe)?, &KubeConfigOptions::default()).await.map_err(describe)
}
