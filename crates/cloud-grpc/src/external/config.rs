use crate::link::Link;
use bellows_cloud::config::{ConfigError, parse_yaml};
use bellows_model::text::parse_duration;
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::time::Duration;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// Upstream ignores unknown keys, so files in use may have them.
#[derive(Deserialize)]
struct File {
    address: Spanned<String>,
    cert: Option<Spanned<String>>,
    key: Option<Spanned<String>>,
    cacert: Option<Spanned<String>>,
    grpc_timeout: Option<Spanned<String>>,
}

pub(super) fn link(text: &str) -> Result<Link, ConfigError> {
    let file: File = parse_yaml(text)?;
    let address =
        file.address.value.parse().map_err(|cause| ConfigError::at(&file.address, format!("address: {cause}")))?;
    let timeout = match &file.grpc_timeout {
        Some(given) => parse_duration(&given.value)
            .ok()
            .filter(|it| !it.is_zero())
            .ok_or_else(|| ConfigError::at(given, "grpc_timeout must be a duration such as 30s"))?,
        None => Duration::from_secs(5),
    };
    // The value is not quoted, since a key itself is easily pasted in place of its path.
    let read = |path: &Option<Spanned<String>>, key: &str| {
        let path = path.as_ref().ok_or_else(|| ConfigError::new(format!("cert needs {key} too")))?;
        std::fs::read(&path.value)
            .map_err(|error| ConfigError::at(path, format!("the file of {key} cannot be read: {error}")))
    };
    let tls = if file.cert.as_ref().is_some_and(|path| !path.value.is_empty()) {
        let identity = Identity::from_pem(read(&file.cert, "cert")?, read(&file.key, "key")?);
        Some(
            ClientTlsConfig::new()
                .identity(identity)
                .ca_certificate(Certificate::from_pem(read(&file.cacert, "cacert")?)),
        )
    } else {
        if file.cacert.is_some_and(|path| !path.value.is_empty()) {
            tracing::warn!("cacert has no effect without cert: the link to the provider is not encrypted");
        }
        None
    };
    Link::new(address, tls, timeout, Vec::new()).map_err(ConfigError::new)
}
