//! Builds the API client from a kubeconfig or from the pod's service account.

use super::{kubeconfig, proxy, transport};
use bellows_model::text::parse_bool;
use http::header::USER_AGENT;
use http::{HeaderValue, Uri};
use kube::{Client, Config};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Long enough for a few lost packets, and shorter than the timeout of a whole request.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// It names Bellows in the audit log, and as the manager of the fields that it writes.
const AGENT: &str = concat!("bellows/", env!("CARGO_PKG_VERSION"));

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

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
    let server = target.server.filter(|text| !text.is_empty()).map(Server::parse).transpose().map_err(wrong_server)?;
    let Found { mut config, source } = find_config(target, server.as_ref())?;
    if let Some(server) = server {
        config.cluster_url = server.url;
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
        .map_err(|cause| ConnectError(format!("{source}: the cluster's credentials cannot be used: {cause}")))
}

/// The value of `--kubernetes`, with the options that upstream takes after a question mark.
struct Server {
    url: Uri,
    /// `inClusterConfig=false`: the credentials that Bellows would find by itself are not for this server.
    has_own_credentials: bool,
    /// `auth`: a kubeconfig that has them.
    kubeconfig: Option<PathBuf>,
    /// `useServiceAccount`: the pod's token is sent all the same.
    uses_service_account: bool,
}

impl Server {
    fn parse(text: &str) -> Result<Self, String> {
        let (url, query) = text.split_once('?').unwrap_or((text, ""));
        let option = |name: &str| {
            form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let switch = |name: &str, default: bool| match option(name) {
            Some(value) => parse_bool(&value).map_err(|cause| format!("{name}: {cause}")),
            None => Ok(default),
        };
        Ok(Self {
            url: url.parse::<Uri>().map_err(|error| error.to_string())?,
            has_own_credentials: !switch("inClusterConfig", true)?,
            kubeconfig: option("auth").filter(|path| !path.is_empty()).map(Into::into),
            uses_service_account: switch("useServiceAccount", false)?,
        })
    }

    fn own_config(&self, context: Option<&str>) -> Result<Config, String> {
        let mut config = match &self.kubeconfig {
            Some(path) => kubeconfig::load(std::slice::from_ref(path), context)?,
            None => Config::new(self.url.clone()),
        };
        if self.uses_service_account && Path::new(SERVICE_ACCOUNT_TOKEN).exists() {
            config.auth_info.token_file = Some(SERVICE_ACCOUNT_TOKEN.into());
        }
        Ok(config)
    }
}

fn wrong_server(cause: String) -> ConnectError {
    ConnectError(format!("--kubernetes: {cause}"))
}

struct Found {
    config: Config,
    /// The flag or the files that it came from, for error messages.
    source: String,
}

fn find_config(target: Target<'_>, server: Option<&Server>) -> Result<Found, ConnectError> {
    if let Some(path) = target.kubeconfig {
        let loaded = kubeconfig::load(&[path.into()], target.context);
        let config = loaded.map_err(|cause| ConnectError(format!("--kubeconfig: {cause}")))?;
        return Ok(Found { config, source: format!("--kubeconfig: {}", path.display()) });
    }
    if let Some(server) = server.filter(|server| server.has_own_credentials) {
        let config = server.own_config(target.context).map_err(wrong_server)?;
        return Ok(Found { config, source: "--kubernetes".into() });
    }
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && listed.is_none() && target.context.is_none() {
        let source = "the pod's service account";
        let config = Config::incluster().map_err(|error| ConnectError(format!("{source}: {error}")))?;
        return Ok(Found { config, source: source.into() });
    }
    let loaded = kubeconfig::default_files(listed).and_then(|files| {
        Ok(Found { config: kubeconfig::load(&files, target.context)?, source: kubeconfig::names(&files) })
    });
    match (loaded, server) {
        (Ok(found), _) => Ok(found),
        (Err(_), Some(server)) => Ok(Found { config: Config::new(server.url.clone()), source: "--kubernetes".into() }),
        (Err(cause), None) => Err(ConnectError(format!(
            "no cluster to connect to; give --kubeconfig, or --dry-run with --snapshot ({cause})"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upstreams_options_choose_the_credentials_for_a_server() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let kubeconfig = "{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], \
                          clusters: [{name: a, cluster: {server: other}}], users: [{name: a, user: {tokenFile: /own}}]}";
        std::fs::write(&file, kubeconfig).unwrap();
        let token_file = |options: &str| {
            let server = Server::parse(&format!("http://api:8080?inClusterConfig=false{options}")).unwrap();
            find_config(Target::default(), Some(&server)).unwrap().config.auth_info.token_file
        };
        assert_eq!(token_file(""), None);
        assert_eq!(token_file(&format!("&auth={}", file.path().display())).as_deref(), Some("/own"));
        assert!(
            Server::parse("http://api?inClusterConfig=no").is_err_and(|cause| cause.starts_with("inClusterConfig"))
        );
    }
}
