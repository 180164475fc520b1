//! Replaces kube's client whenever its credentials or its connections have gone bad.
//!
//! kube refreshes only a token that says when it expires, and keeps idle connections whatever became of the others.
//! Building a client anew reads the token file and certificates again, runs the exec plugin, and starts an empty
//! pool of connections. Requests under way, such as watches, go on with the old one.

use bellows_decode::files::read_text;
use bellows_model::Timestamp;
use http::{Request, Response, StatusCode};
use kube::client::{AuthError, Body};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::BoxError;

/// The kubelet rotates a service account's token well ahead of its expiry. client-go reads it as often.
const TOKEN_FILE_PERIOD: Duration = Duration::from_mins(1);

/// So that credentials that stay bad do not run the exec plugin for every request.
const MIN_CLIENT_AGE: Duration = Duration::from_secs(2);

/// A request that is given up after this long without an answer may have been sent on a dead connection.
const SUSPECT_SILENCE: Duration = Duration::from_secs(2);

/// Fails if the credentials cannot be loaded now.
pub(super) fn client(config: Config) -> Result<Client, String> {
    let namespace = config.default_namespace.clone();
    let current = Arc::new(Mutex::new(Current::new(config)?));
    let runtime = Handle::current();
    Ok(Client::new(tower::service_fn(move |request| send(current.clone(), runtime.clone(), request)), namespace))
}

async fn send(
    current: Arc<Mutex<Current>>,
    runtime: Handle,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let mut current = current.lock_owned().await;
    if current.is_due() {
        // The lock moves along, so that a slow plugin is not started again when this request times out.
        // kube's client runs on the runtime that builds it, which must not be one that a long list keeps busy.
        let renewal = runtime.spawn_blocking(move || {
            current.renew();
            current
        });
        current = renewal.await?;
    }
    let client = current.client.clone();
    let mut pending = Pending { is_suspect: current.is_suspect.clone(), since: Some(Instant::now()) };
    drop(current);

    let result = client.send(request).await;
    pending.since = None;
    match result {
        Ok(response) => {
            if response.status() == StatusCode::UNAUTHORIZED {
                pending.suspect();
            }
            Ok(response)
        }
        Err(kube::Error::Service(error)) if error.is::<AuthError>() => {
            pending.suspect();
            Err(error.downcast_ref().map(describe).unwrap_or_default().into())
        }
        Err(error) => Err(error.into()),
    }
}

/// A request that has been sent. A timeout shows here only in that this is dropped before the answer.
struct Pending {
    is_suspect: Arc<AtomicBool>,
    /// `None` once it has been answered.
    since: Option<Instant>,
}

impl Pending {
    fn suspect(&self) {
        self.is_suspect.store(true, Ordering::Relaxed);
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= SUSPECT_SILENCE) {
            self.suspect();
        }
    }
}

struct Current {
    /// As it was given, with the token that was last read from its token file.
    config: Config,
    client: Client,
    /// Each client has its own, so that a late failure of an old one does not replace its successor.
    is_suspect: Arc<AtomicBool>,
    checked: Instant,
}

impl Current {
    fn new(mut config: Config) -> Result<Self, String> {
        // As for kubectl, a token beside the file serves until the file can be read.
        if let Err(cause) = read_token_file(&mut config)
            && config.auth_info.token.is_none()
        {
            return Err(cause);
        }
        Ok(Self { client: build(&config)?, config, is_suspect: Arc::default(), checked: Instant::now() })
    }

    fn is_bad(&self) -> bool {
        // Only a certificate from an exec plugin gives the client an end.
        let has_expired = self.client.valid_until().is_some_and(|end| end <= Timestamp::now());
        has_expired || self.is_suspect.load(Ordering::Relaxed)
    }

    fn is_due(&self) -> bool {
        let age = self.checked.elapsed();
        (age >= MIN_CLIENT_AGE && self.is_bad())
            || (age >= TOKEN_FILE_PERIOD && self.config.auth_info.token_file.is_some())
    }

    /// Whatever cannot be loaded stays as it was, since it may still work.
    fn renew(&mut self) {
        let has_new_token = read_token_file(&mut self.config).unwrap_or_else(|cause| {
            tracing::warn!(?cause, "the token file cannot be read again; going on with the last token");
            false
        });
        if has_new_token || self.is_bad() {
            match build(&self.config) {
                Ok(client) => (self.client, self.is_suspect) = (client, Arc::default()),
                Err(cause) => tracing::warn!(?cause, "the cluster's credentials cannot be renewed"),
            }
        }
        self.checked = Instant::now();
    }
}

/// Sets the token from the token file, if there is one, and returns whether that changed it.
/// kube would send the file as it is, with its last newline.
fn read_token_file(config: &mut Config) -> Result<bool, String> {
    let user = &mut config.auth_info;
    let Some(path) = &user.token_file else { return Ok(false) };
    let text = read_text(Path::new(path)).map_err(|error| error.to_string())?;
    let token = check_token(&text).map_err(|cause| format!("{path}: {cause}"))?;
    let earlier = user.token.replace(token.into());
    Ok(earlier.is_none_or(|earlier| earlier.expose_secret() != token))
}

/// kube panics on a token that cannot be a header's value.
fn check_token(text: &str) -> Result<&str, &'static str> {
    match text.trim() {
        "" => Err("the token is empty"),
        token if token.contains(char::is_control) => Err("the token has a line break or a control character in it"),
        token => Ok(token),
    }
}

fn build(config: &Config) -> Result<Client, String> {
    let mut config = config.clone();
    if let Some(token) = &mut config.auth_info.token {
        *token = check_token(token.expose_secret())?.into();
    }
    let plugin = config.auth_info.exec.as_ref().and_then(|exec| exec.command.clone()).unwrap_or_default();
    Client::try_from(config).map_err(|error| match error {
        kube::Error::Auth(AuthError::AuthExecStart(cause)) => {
            format!("the exec plugin {plugin} cannot be run: {cause}")
        }
        kube::Error::Auth(error) => describe(&error),
        other => other.to_string(),
    })
}

/// kube's own messages quote what a plugin printed, which may be a token.
fn describe(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { cmd, out } => format!("the exec plugin {cmd} failed with {}", out.status),
        AuthError::AuthExecParse(_) => "the exec plugin did not print an ExecCredential".into(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_file_is_read_again_each_minute_and_its_last_token_outlives_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut config = Config::new("http://127.0.0.1:1".parse().unwrap());
        config.auth_info.token_file = Some(file.path().display().to_string());
        std::fs::write(&file, "first\n").unwrap();
        let mut current = Current::new(config).unwrap();

        for (text, token) in [("\u{feff}second\r\n", "second"), ("", "second"), ("a\nb", "second"), ("third", "third")]
        {
            std::fs::write(&file, text).unwrap();
            assert!(!current.is_due());
            tokio::time::advance(TOKEN_FILE_PERIOD).await;
            assert!(current.is_due());
            current.renew();
            assert_eq!(current.config.auth_info.token.as_ref().unwrap().expose_secret(), token);
        }
    }
}
