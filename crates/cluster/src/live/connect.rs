//! Builds the API client from a kubeconfig or from the pod's service account.

use super::{kubeconfig, proxy, transport};
use http::header::USER_AGENT;
use http::{HeaderValue, Uri};
use kube::{Client, Config};
use std::path::Path;
use std::time::Duration;

/// Long enough for a few lost packets, and shorter than the timeout of a whole request.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// It names Bellows in the audit log, and as the manager of the fields that it writes.
const AGENT: &str = concat!("bellows/", env!("CARGO_PKG_VERSION"));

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
    let mut config = find_config(target, server.as_ref())?;
    if let Some(server) = server {
        config.cluster_url = server;
    }
    if config.proxy_url.is_none() {
        config.proxy_url =
            proxy::from_env(&config.cluster_url, |name| std::env::var(name).ok()).map_err(ConnectError)?;
    }
    if let Some(proxy) = config.proxy_url.as_ref().and_then(Uri::host) {
        tracing::info!(proxy, "the API server is reached through a proxy");
    }
    // kube's own retries would repeat writes too, and wait for minutes on a 429, which is also how a
    // PodDisruptionBudget refuses an eviction. Reads are retried in `requests.rs`.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
    transport::client(config)
        .map_err(|cause| ConnectError(format!("the cluster's credentials cannot be used: {cause}")))
}

fn parse_server(url: &str) -> Result<Option<Uri>, ConnectError> {
    if url.is_empty() {
        return Ok(None);
    }
    // Upstream takes options after a question mark, none of which apply here.
    let without_options = url.split('?').next().unwrap_or_default();
    let server = without_options.parse().map_err(|error| ConnectError(format!("--kubernetes: {error}")))?;
    Ok(Some(server))
}

fn find_config(target: Target<'_>, server: Option<&Uri>) -> Result<Config, ConnectError> {
    if let Some(path) = target.kubeconfig {
        let loaded = kubeconfig::load(&[path.into()], target.context);
        return loaded.map_err(|cause| ConnectError(format!("--kubeconfig: {cause}")));
    }
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && listed.is_none() && target.context.is_none() {
        return Config::incluster().map_err(|error| ConnectError(format!("the pod's service account: {error}")));
    }
    let loaded = kubeconfig::default_files(listed).and_then(|files| kubeconfig::load(&files, target.context));
    match (loaded, server) {
        (Ok(config), _) => Ok(config),
        (Err(_), Some(server)) => Ok(Config::new(server.clone())),
        (Err(cause), None) => Err(ConnectError(format!(
            "no cluster to connect to; give --kubeconfig, or --dry-run with --snapshot ({cause})"
        ))),
    }
}
