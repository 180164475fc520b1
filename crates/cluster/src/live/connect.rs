use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use std::path::Path;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// Which cluster to connect to. With nothing set: the pod's service account, else `KUBECONFIG` or `~/.kube/config`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target<'a> {
    pub kubeconfig: Option<&'a Path>,
    pub context: Option<&'a str>,
    /// In place of the one configured.
    pub server: Option<&'a str>,
}

pub async fn connect(Target { kubeconfig, context, server }: Target<'_>) -> Result<Client, ConnectError> {
    let in_cluster = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && std::env::var_os("KUBECONFIG").is_none();
    // Upstream takes options after a question mark, none of which apply here.
    let server =
        server.filter(|url| !url.is_empty()).map(|url| url.split('?').next().unwrap_or_default().parse::<http::Uri>());
    let server = server.transpose().map_err(|error| ConnectError(format!("--kubernetes: {error}")))?;
    let mut config = match kubeconfig {
        None if in_cluster && context.is_none() => {
            Config::incluster().map_err(|error| ConnectError(format!("the pod's service account: {error}")))?
        }
        None => match (load(Kubeconfig::read(), context).await, &server) {
            (Ok(config), _) => config,
            (Err(_), Some(server)) => Config::new(server.clone()),
            (Err(cause), None) => {
                return Err(ConnectError(format!(
                    "no cluster to connect to; give --kubeconfig, or --dry-run with --snapshot ({cause})"
                )));
            }
        },
        Some(path) => {
            let loaded = load(Kubeconfig::read_from(path), context).await;
            loaded.map_err(|cause| ConnectError(format!("--kubeconfig {}: {cause}", path.display())))?
        }
    };
    config.cluster_url = server.unwrap_or(config.cluster_url);
    // kube would retry a 429 for minutes, and that is also how a disruption budget says no.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    Client::try_from(config).map_err(|error| ConnectError(format!("the cluster's credentials cannot be used: {error}")))
}

async fn load(file: Result<Kubeconfig, KubeconfigError>, context: Option<&str>) -> Result<Config, String> {
    let describe = |error: KubeconfigError| match error {
        // The parser quotes the lines around a mistake, and those may hold a token.
        KubeconfigError::Parse(_) => "it is not a valid kubeconfig file".to_owned(),
        other => other.to_string(),
    };
    Config::from_custom_kubeconfig(
        file.map_err(describe)?,
        &KubeConfigOptions { context: context.map(Into::into), ..Default::default() },
    )
    .await
    .map_err(describe)
}
