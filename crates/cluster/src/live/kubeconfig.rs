//! Reads kubeconfig files, and picks one context's cluster and user from them.
//!
//! kube parses and merges the files. Its way from there to a `Config` is not used, because it also chooses a proxy
//! by other rules than kubectl's, and fails on a `NO_PROXY` with an empty entry.

use super::proxy;
use http::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The files that `KUBECONFIG` lists, or else `~/.kube/config`. As for kubectl, not all of them have to exist.
pub(super) fn default_files(listed: Option<OsString>) -> Result<Vec<PathBuf>, String> {
    let Some(listed) = listed else {
        return Ok(vec![std::env::home_dir().ok_or("there is no home folder")?.join(".kube/config")]);
    };
    let files: Vec<PathBuf> = std::env::split_paths(&listed).filter(|path| path.exists()).collect();
    if files.is_empty() { Err(format!("no file of KUBECONFIG={} exists", listed.display())) } else { Ok(files) }
}

/// Where several files have an entry of one name, the first counts. The proxy is set only by `proxy-url`.
pub(super) fn load(files: &[PathBuf], context: Option<&str>) -> Result<Config, String> {
    let mut merged = Kubeconfig::default();
    for path in files {
        merged =
            Kubeconfig::read_from(path).and_then(|next| merged.merge(next)).map_err(|error| describe(path, error))?;
        // kubectl writes an empty name where there is none, which must not hide a later file's.
        merged.current_context.take_if(|name| name.is_empty());
    }
    select(merged, context).map_err(|cause| format!("{}: {cause}", names(files)))
}

pub(super) fn names(files: &[PathBuf]) -> String {
    let names: Vec<String> = files.iter().map(|path| path.display().to_string()).collect();
    names.join(", ")
}

fn describe(path: &Path, error: KubeconfigError) -> String {
    let path = path.display();
    match error {
        // The parser's own message quotes the lines around a mistake, and those may hold a token.
        KubeconfigError::Parse(error) => {
            let place = error.location().map(|at| format!(":{}:{}", at.line(), at.column())).unwrap_or_default();
            format!("{path}{place}: it is not a valid kubeconfig file")
        }
        KubeconfigError::ReadConfig(cause, _) => format!("{path}: {cause}"),
        other => format!("{path}: {other}"),
    }
}

fn select(file: Kubeconfig, context: Option<&str>) -> Result<Config, String> {
    let name = context.or(file.current_context.as_deref()).ok_or("no current-context is set; give --context")?;
    let context = file.contexts.into_iter().find(|entry| entry.name == name).and_then(|entry| entry.context);
    let context = context.ok_or_else(|| format!("there is no context {name:?}"))?;
    let cluster = file.clusters.into_iter().find(|entry| entry.name == context.cluster).and_then(|entry| entry.cluster);
    let cluster = cluster.ok_or_else(|| format!("there is no cluster {:?}", context.cluster))?;
    let user = file.auth_infos.into_iter().find(|entry| Some(&entry.name) == context.user.as_ref());

    let user = user.and_then(|entry| entry.auth_info).unwrap_or_default();
    let mut config = configure(cluster, user).map_err(|cause| format!("cluster {:?}: {cause}", context.cluster))?;
    if let Some(namespace) = context.namespace.filter(|namespace| !namespace.is_empty()) {
        config.default_namespace = namespace;
    }
    Ok(config)
}

fn configure(mut cluster: Cluster, mut user: AuthInfo) -> Result<Config, String> {
    // Go's base64 decoder skips line breaks, which the `base64` command adds.
    for data in [&mut cluster.certificate_authority_data, &mut user.client_certificate_data].into_iter().flatten() {
        data.retain(|c| !c.is_ascii_whitespace());
    }
    user.client_key_data =
        user.client_key_data.map(|data| data.expose_secret().split_ascii_whitespace().collect::<String>().into());
    // To Go, an empty string is the same as none.
    for text in [
        &mut cluster.certificate_authority_data,
        &mut cluster.proxy_url,
        &mut cluster.tls_server_name,
        &mut user.client_certificate_data,
        &mut user.impersonate,
        &mut user.username,
    ] {
        text.take_if(|text| text.is_empty());
    }
    for secret in [&mut user.client_key_data, &mut user.token] {
        secret.take_if(|secret| secret.expose_secret().is_empty());
    }

    let loaded = ExecAuthCluster::try_from(&cluster).map_err(|error| error.to_string())?;
    let mut config = Config::new(server_url(&cluster, &user)?);
    config.root_cert = loaded.certificate_authority_data.as_deref().map(certificates).transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    config.proxy_url = cluster.proxy_url.map(|url| proxy::parse("proxy-url", &url)).transpose()?;
    if let Some(exec) = &mut user.exec {
        exec.cluster = Some(loaded);
    }
    config.auth_info = user;
    Ok(config)
}

/// A bare `host:port` is HTTPS if anything about TLS is set, as for kubectl.
fn server_url(cluster: &Cluster, user: &AuthInfo) -> Result<Uri, String> {
    let server = cluster.server.as_deref().filter(|server| !server.is_empty()).ok_or("it has no server")?;
    let certificates = [
        &cluster.certificate_authority,
        &cluster.certificate_authority_data,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let has_tls = certificates.iter().any(|given| given.is_some()) || cluster.insecure_skip_tls_verify == Some(true);
    let url = match (server.contains("://"), has_tls) {
        (true, _) => server.into(),
        (false, true) => format!("https://{server}"),
        (false, false) => format!("http://{server}"),
    };
    url.parse().map_err(|error| format!("its server is not a URL: {error}"))
}

fn certificates(bundle: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let blocks = pem::parse_many(bundle).map_err(|error| format!("its certificate authority is not PEM: {error}"))?;
    let found: Vec<Vec<u8>> =
        blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect();
    if found.is_empty() { Err("its certificate authority holds no PEM certificate".into()) } else { Ok(found) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn file_of(cluster: Value, user: Value) -> Value {
        json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": "shop"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
        })
    }

    fn config_of(cluster: Value, user: Value) -> Result<Config, String> {
        select(Kubeconfig::from_yaml(&file_of(cluster, user).to_string()).unwrap(), None)
    }

    #[test]
    fn files_are_merged_as_kubectl_merges_them() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["missing", "empty", "first", "second"].map(|name| folder.path().join(name));
        std::fs::write(&paths[1], "current-context: \"\"\nclusters: null\n").unwrap();
        for (path, server) in [(&paths[2], "https://first"), (&paths[3], "https://second")] {
            std::fs::write(path, file_of(json!({"server": server}), json!({})).to_string()).unwrap();
        }
        let files = default_files(std::env::join_paths(&paths).ok()).unwrap();
        let config = load(&files, None).unwrap();
        assert_eq!((config.cluster_url.host(), config.default_namespace.as_str()), (Some("first"), "shop"));
        assert!(load(&files, Some("b")).unwrap_err().ends_with("second: there is no context \"b\""));
        assert!(default_files(Some(paths[0].clone().into())).unwrap_err().contains("missing"));
    }

    #[test]
    fn empty_strings_wrapped_base64_and_a_bare_host_are_read_as_kubectl_reads_them() {
        // A PEM certificate whose content is "abc".
        let authority = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCllXSmoKLS0tLS1F\nTkQgQ0VSVElGSUNBVEUtLS0tLQo=\n";
        let cluster = json!({"server": "api:6443", "certificate-authority-data": authority, "proxy-url": ""});
        let config = config_of(cluster, json!({"token": "", "client-key-data": "", "as": ""})).unwrap();
        assert_eq!(config.cluster_url, "https://api:6443/");
        assert_eq!((config.root_cert, config.proxy_url), (Some(vec![b"abc".to_vec()]), None));
        let user = config.auth_info;
        assert!(user.token.is_none() && user.client_key_data.is_none() && user.impersonate.is_none());
        assert_eq!(config_of(json!({"server": "api:8080"}), json!({})).unwrap().cluster_url, "http://api:8080/");
    }

    #[test]
    fn a_wrong_cluster_is_named_with_the_cause() {
        for (cluster, cause) in [
            (json!({}), "it has no server"),
            (json!({"server": "https://a b"}), "its server is not a URL"),
            (json!({"server": "a", "certificate-authority-data": "YWJj"}), "its certificate authority holds no PEM"),
            (json!({"server": "a", "proxy-url": "ftp://me:hunter2@proxy"}), "proxy-url is not the URL of"),
        ] {
            let error = config_of(cluster, json!({})).unwrap_err();
            assert!(error.starts_with(&format!("cluster \"a\": {cause}")) && !error.contains("hunter2"), "{error}");
        }
    }
}
