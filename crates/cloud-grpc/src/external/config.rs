//! Upstream's `--cloud-config` file for `externalgrpc`.

use crate::connection::Connection;
use crate::tls::{PemFiles, Tls};
use bellows_cloud::config::{ConfigError, parse_yaml};
use bellows_model::text::parse_duration;
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::time::Duration;

/// Upstream's default for `grpc_timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// Unknown keys are allowed, because upstream ignores them and so files in use may have some.
#[derive(Deserialize)]
struct File {
    address: Spanned<String>,
    cert: Option<Spanned<String>>,
    key: Option<Spanned<String>>,
    cacert: Option<Spanned<String>>,
    grpc_timeout: Option<Spanned<String>>,
}

pub(super) fn connection(text: &str) -> Result<Connection, ConfigError> {
    let file: File = parse_yaml(text)?;
    let address =
        file.address.value.parse().map_err(|cause| ConfigError::at(&file.address, format!("address: {cause}")))?;
    let timeout = file.timeout()?;
    Connection::new(address, file.tls()?, timeout, Vec::new()).map_err(ConfigError::new)
}

impl File {
    fn timeout(&self) -> Result<Duration, ConfigError> {
        let Some(given) = &self.grpc_timeout else { return Ok(DEFAULT_TIMEOUT) };
        match parse_duration(&given.value) {
            Ok(timeout) if !timeout.is_zero() => Ok(timeout),
            _ => Err(ConfigError::at(given, "grpc_timeout must be a duration such as 30s")),
        }
    }

    /// As upstream, `cert` alone turns TLS on.
    fn tls(&self) -> Result<Option<Tls>, ConfigError> {
        if !is_set(&self.cert) {
            if is_set(&self.cacert) {
                tracing::warn!("cacert has no effect without cert: the connection to the provider is not encrypted");
            }
            return Ok(None);
        }
        let files = PemFiles {
            cert: read_pem(&self.cert, "cert")?,
            key: read_pem(&self.key, "key")?,
            cacert: read_pem(&self.cacert, "cacert")?,
        };
        Tls::new(&files).map(Some).map_err(ConfigError::new)
    }
}

fn is_set(path: &Option<Spanned<String>>) -> bool {
    path.as_ref().is_some_and(|path| !path.value.is_empty())
}

/// An error does not quote the path, because a private key is easily pasted in its place.
fn read_pem(path: &Option<Spanned<String>>, key: &str) -> Result<Vec<u8>, ConfigError> {
    let path = path.as_ref().ok_or_else(|| ConfigError::new(format!("cert needs {key} too")))?;
    std::fs::read(&path.value)
        .map_err(|error| ConfigError::at(path, format!("the file of {key} cannot be read: {error}")))
}
