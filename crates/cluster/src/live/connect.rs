//! Builds the API client from a kubeconfig or from the pod's service account.

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use std::path::Path;
use std::time::Duration;

/// Long enough for a few lost packets, and shorter than the timeout of a whole request.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// Which cluster to connect to. With nothing set: the pod's service account, else `KUBECONFIG` or `~/.kube/config`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target<'a> {
    pub kubeconfig: Option<&'a Path>,
    pub context: Option<&'a str>,
    /// The URL of the API server, in place of the configured one.
    pub server: Option<&'a str>,
}

pub async fn connect(target: Target<'_>) -> Result<Client, ConnectError> {
    let server = parse_server(target.server.unwrap_or_default())?;
    let mut config = find_config(target, server.as_ref()).await?;
    if let Some(server) = server {
        config.cluster_url = server;
    }
    // kube's own retries would repeat writes too, and wait for minutes on a 429, which is also how a
    // PodDisruptionBudget refuses an eviction. Reads are retried in `requests.rs`.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    Client::try_from(config).map_err(|error| ConnectError(format!("the cluster's credentials cannot be used: {error}")))
}

fn parse_server(url: &str) -> Result<Option<http::Uri>, ConnectError> {
    if url.is_empty() {
        return Ok(None);
    }
    // Upstream takes options after a question mark, none of which apply here.
    let without_options = url.split('?').next().unwrap_or_default();
    let server = without_options.parse().map_err(|error| ConnectError(format!("--kubernetes: {error}")))?;
    Ok(Some(server))
}

async fn find_config(target: Target<'_>, server: Option<&http::Uri>) -> Result<Config, ConnectError> {
    if let Some(path) = target.kubeconfig {
        let loaded = load_kubeconfig(Kubeconfig::read_from(path), target.context).await;
        return loaded.map_err(|cause| ConnectError(format!("--kubeconfig {}: {cause}", path.display())));
    }
    let in_cluster = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && std::env::var_os("KUBECONFIG").is_none();
    if in_cluster && target.context.is_none() {
        return Config::incluster().map_err(|error| ConnectError(format!("the pod's service account: {error}")));
    }
    match (load_kubeconfig(Kubeconfig::read(), target.context).await, server) {
        (Ok(config), _) => Ok(config),
        (Err(_), Some(server)) => Ok(Config::new(server.clone())),
        (Err(cause), None) => Err(ConnectError(format!(
            "no cluster to connect to; give --kubeconfig, or --dry-run with --snapshot ({cause})"
        ))),
    }
}

async fn load_kubeconfig(file: Result<Kubeconfig, KubeconfigError>, context: Option<&str>) -> Result<Config, String> {
    let describe = |error: KubeconfigError| match error {
        // The parser quotes the lines around a mistake, and those may hold a token.
        KubeconfigError::Parse(_) => "it is not a valid kubeconfig file".to_owned(),
        other => other.to_string(),
    };
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(file.map_err(describe)?, &options).await.map_err(describe)
}
