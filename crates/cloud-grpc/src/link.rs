//! One server, called one call at a time: the known ones share plain maps between handlers.

use crate::transport::{Address, Raw};
use bellows_cloud::CloudError;
use hyper_util::rt::TokioIo;
use prost::Message;
use std::error::Error;
use std::time::Duration;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A deletion rests on a look at its node, which must not grow old behind a slow call.
const LONGEST_QUEUEING: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server lacks the method.
    Unimplemented,
    /// The server said no.
    Refused,
    /// The call never left.
    NotSent,
    /// The connection broke on the way.
    Lost,
    TimedOut,
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub fault: Fault,
    pub message: String,
}

impl CallError {
    /// Whether it is about the whole server, and not one group.
    pub fn is_outage(&self) -> bool {
        matches!(self.fault, Fault::NotSent | Fault::Lost)
    }
}

impl From<CallError> for CloudError {
    fn from(error: CallError) -> Self {
        if matches!(error.fault, Fault::Lost | Fault::TimedOut) {
            Self::Unknown(error.message)
        } else {
            Self::Refused(error.message)
        }
    }
}

pub struct Link {
    address: Address,
    endpoint: Endpoint,
    pub timeout: Duration,
    secrets: Vec<String>,
    /// Made on first use, and again after a timeout, in case the connection is dead.
    channel: Mutex<Option<Channel>>,
}

impl Link {
    pub fn new(
        address: Address,
        tls: Option<ClientTlsConfig>,
        timeout: Duration,
        mut secrets: Vec<String>,
    ) -> Result<Self, String> {
        let host = match &address {
            Address::Tcp(address) => address.rsplit_once(':').map_or("", |(host, _)| host),
            Address::Unix(_) => "localhost",
        };
        let name = host.trim_matches(['[', ']']).split('%').next().unwrap_or_default();
        let authority = if name.contains(':') { format!("[{name}]") } else { name.into() };
        let endpoint = Endpoint::from_shared(format!("http{}://{authority}", if tls.is_some() { "s" } else { "" }));
        let endpoint = endpoint
            .and_then(|endpoint| tls.into_iter().try_fold(endpoint, |it, tls| it.tls_config(tls.domain_name(name))));
        let endpoint = endpoint.map_err(|error| root_cause(&error))?.connect_timeout(CONNECT_TIMEOUT.min(timeout / 2));
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Self { address, endpoint, timeout, secrets, channel: Mutex::default() })
    }

    /// Text from the server, made fit for a log.
    pub fn scrub(&self, text: &str) -> String {
        self.secrets
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
            .chars()
            .take(500)
            .collect()
    }

    pub fn holds_secret(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }

    pub fn error(&self, fault: Fault, path: &str, cause: &str) -> CallError {
        let method = path.rsplit('/').next().unwrap_or_default();
        CallError { fault, message: format!("{method} at {}: {}", self.address, self.scrub(cause)) }
    }

    pub async fn call<R: Message + Default>(&self, path: &str, request: impl Message) -> Result<R, CallError> {
        self.send(self.channel.lock().await, path, request).await
    }

    /// Like `call`, but it gives up rather than wait long for its turn.
    pub async fn call_promptly<R: Message + Default>(&self, path: &str, request: impl Message) -> Result<R, CallError> {
        let turn = timeout(LONGEST_QUEUEING, self.channel.lock()).await;
        self.send(
            turn.map_err(|_| self.error(Fault::Refused, path, "the provider is busy with another call"))?,
            path,
            request,
        )
        .await
    }

    async fn send<R: Message + Default>(
        &self,
        mut channel: MutexGuard<'_, Option<Channel>>,
        path: &str,
        request: impl Message,
    ) -> Result<R, CallError> {
        let mut client = tonic::client::Grpc::new(channel.get_or_insert_with(|| self.connect()).clone())
            .max_decoding_message_size(MAX_ANSWER_BYTES);
        let mut request = tonic::Request::new(request.encode_to_vec());
        request.set_timeout(self.timeout.min(Duration::from_hours(24)));
        let exchange = async {
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client.unary(request, path.parse().map_err(|_| Status::unimplemented(path))?, Raw).await
        };
        let error = match timeout(self.timeout, exchange).await.unwrap_or_else(|_| Err(Status::deadline_exceeded(""))) {
            Ok(answer) => {
                return R::decode(answer.into_inner())
                    .map_err(|error| self.error(Fault::Lost, path, &error.to_string()));
            }
            Err(status) => self.classify(path, &status),
        };
        if matches!(error.fault, Fault::TimedOut | Fault::Lost) {
            *channel = None;
        }
        Err(error)
    }

    fn classify(&self, path: &str, status: &Status) -> CallError {
        let causes = || std::iter::successors(status.source(), |&error| error.source());
        let has_timed_out = causes().any(|it| it.is::<tonic::TimeoutExpired>())
            || status.message() == tonic::TimeoutExpired(()).to_string();
        let fault = match status.code() {
            _ if causes().any(|error| error.is::<tonic::ConnectError>()) => Fault::NotSent,
            code if code == Code::DeadlineExceeded || has_timed_out => {
                return self.error(Fault::TimedOut, path, &format!("no answer within {:?}", self.timeout));
            }
            _ if status.source().is_some() => Fault::Lost,
            Code::Unavailable | Code::Cancelled | Code::Internal => Fault::Lost,
            Code::Unimplemented => Fault::Unimplemented,
            _ => Fault::Refused,
        };
        self.error(fault, path, &status.source().map_or_else(|| status.message().into(), root_cause))
    }

    fn connect(&self) -> Channel {
        match self.address.clone() {
            Address::Unix(path) => self.endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
                let connecting = UnixStream::connect(path.clone());
                async { connecting.await.map(TokioIo::new) }
            })),
            Address::Tcp(address) => self.endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
                // The resolver takes a zone, as in fe80::1%eth0, but no brackets.
                let (host, port) = address.rsplit_once(':').unwrap_or_default();
                let connecting =
                    TcpStream::connect((host.trim_matches(['[', ']']).to_owned(), port.parse().unwrap_or(0)));
                async { connecting.await.and_then(|stream| stream.set_nodelay(true).map(|()| TokioIo::new(stream))) }
            })),
        }
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}
