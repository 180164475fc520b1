//! The connection to a provider, and the order in which callers get to use it.
//!
//! Only one call is in flight at a time, because the known servers share unlocked maps between their handlers.

use crate::call_error::{CallError, CallResult, Fault, kind_of};
use crate::tls::Tls;
use crate::transport::{Address, Raw};
use hyper_util::rt::TokioIo;
use prost::Message;
use std::error::Error;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

/// A call's timeout may be minutes long, and a server that is down should be noticed sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The `grpc-timeout` header holds only eight digits, and tonic panics on a value that does not fit.
const MAX_TIMEOUT_HEADER: Duration = Duration::from_hours(24);
/// gRPC's default of 4 MiB would limit how many instances a group can list.
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// A server's message ends up in Events, whose text is limited to 1 kB.
const MAX_MESSAGE_CHARS: usize = 500;

/// The kinds of work that share the connection. Each has its own first-in, first-out queue.
///
/// Only the head of each queue waits for the connection, so the queues are served in rotation. However many deletions
/// are waiting, a scale-up or an inventory's next read waits for at most one turn of each other queue.
#[derive(Clone, Copy)]
pub enum Queue {
    Read,
    ScaleUp,
    ScaleDown,
}

pub struct Connection {
    address: Address,
    endpoint: Endpoint,
    tls: Option<Tls>,
    /// The time allowed for one call, from when it is sent.
    pub timeout: Duration,
    /// Longest first, so that a secret that contains another is redacted whole.
    secrets: Vec<String>,
    read_queue: Mutex<()>,
    scale_up_queue: Mutex<()>,
    scale_down_queue: Mutex<()>,
    /// `None` before the first call, and after a failure that may mean that the connection is dead.
    channel: Mutex<Option<Channel>>,
}

/// The exclusive use of the connection. A call made through it is sent at once.
pub struct Turn<'a> {
    connection: &'a Connection,
    channel: MutexGuard<'a, Option<Channel>>,
    _head_of_queue: MutexGuard<'a, ()>,
}

impl Connection {
    pub fn new(
        address: Address,
        tls: Option<Tls>,
        timeout: Duration,
        mut secrets: Vec<String>,
    ) -> Result<Self, String> {
        let endpoint = endpoint(&address, tls.is_some()).map_err(|error| root_cause(&error))?;
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Self {
            address,
            endpoint: endpoint.connect_timeout(CONNECT_TIMEOUT.min(timeout / 2)),
            tls,
            timeout,
            secrets,
            read_queue: Mutex::default(),
            scale_up_queue: Mutex::default(),
            scale_down_queue: Mutex::default(),
            channel: Mutex::default(),
        })
    }

    /// Waits for as long as it takes. Each call ahead of this one is bounded by its own timeout.
    pub async fn turn(&self, queue: Queue) -> Turn<'_> {
        let queue = match queue {
            Queue::Read => &self.read_queue,
            Queue::ScaleUp => &self.scale_up_queue,
            Queue::ScaleDown => &self.scale_down_queue,
        };
        let head_of_queue = queue.lock().await;
        Turn { connection: self, channel: self.channel.lock().await, _head_of_queue: head_of_queue }
    }

    /// Removes secrets from text that the server sent, and shortens it.
    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "[secret]");
        }
        text.chars().take(MAX_MESSAGE_CHARS).collect()
    }

    pub fn contains_secret(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }

    /// `path` is a method's name, or its full path.
    pub fn error(&self, fault: Fault, path: &str, cause: &str) -> CallError {
        let method = path.rsplit('/').next().unwrap_or_default();
        CallError::new(fault, format!("{method} at {}: {}", self.address, self.redact(cause)))
    }

    fn error_from_status(&self, path: &str, status: &Status) -> CallError {
        let fault = Fault::of(status);
        let cause = match status.source() {
            _ if fault == Fault::TimedOut => format!("no answer within {:?}", self.timeout),
            Some(source) => root_cause(source),
            None => status.message().into(),
        };
        let mut error = self.error(fault, path, &cause);
        if fault == Fault::Refused {
            error.kind = kind_of(status.code());
        }
        error
    }

    async fn dial(&self) -> Result<Channel, tonic::transport::Error> {
        let (address, tls) = (self.address.clone(), self.tls.clone());
        let connector = tower::service_fn(move |_| open_stream(address.clone(), tls.clone()));
        self.endpoint.connect_with_connector(connector).await
    }
}

impl Turn<'_> {
    /// Connects unless there is a connection already. `path` names the call in an error.
    pub async fn connect(&mut self, path: &str) -> CallResult<Channel> {
        if let Some(channel) = self.channel.as_ref() {
            return Ok(channel.clone());
        }
        let cause = match timeout(self.connection.timeout, self.connection.dial()).await {
            Ok(Ok(channel)) => return Ok(self.channel.insert(channel).clone()),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => "the connection timed out".into(),
        };
        Err(self.connection.error(Fault::NotSent, path, &cause))
    }

    pub async fn call<R: Message + Default>(&mut self, path: &str, request: impl Message) -> CallResult<R> {
        let connection = self.connection;
        let channel = self.connect(path).await?;
        let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES);
        let mut request = tonic::Request::new(request.encode_to_vec());
        request.set_timeout(connection.timeout.min(MAX_TIMEOUT_HEADER));
        let exchange = async {
            let path = path.parse().map_err(|_| Status::unimplemented(path))?;
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client.unary(request, path, Raw).await
        };
        let status = match timeout(connection.timeout, exchange).await {
            Ok(Ok(answer)) => {
                let decoded = R::decode(answer.into_inner());
                return decoded.map_err(|error| connection.error(Fault::ServerError, path, &error.to_string()));
            }
            Ok(Err(status)) => status,
            Err(_) => Status::deadline_exceeded(""),
        };
        let error = connection.error_from_status(path, &status);
        if error.is_outage() || error.fault == Fault::TimedOut {
            *self.channel = None;
        }
        Err(error)
    }
}

/// The name or IP address of the server, as its certificate has it.
fn host_name(address: &Address) -> &str {
    let host = match address {
        Address::Tcp(address) => address.rsplit_once(':').map_or("", |(host, _)| host),
        Address::Unix(_) => "localhost",
    };
    host.trim_matches(['[', ']']).split('%').next().unwrap_or_default()
}

/// The endpoint gives only the scheme and authority of requests. [`open_stream`] chooses where and how to connect.
fn endpoint(address: &Address, has_tls: bool) -> Result<Endpoint, tonic::transport::Error> {
    let name = host_name(address);
    let authority = if name.contains(':') { format!("[{name}]") } else { name.into() };
    let scheme = if has_tls { "https" } else { "http" };
    let origin = Endpoint::from_shared(format!("{scheme}://{authority}"))?.uri().clone();
    // With `https` as the endpoint's own scheme, tonic would start TLS a second time.
    Ok(Endpoint::from_shared(format!("http://{authority}"))?.origin(origin))
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

async fn open_stream(address: Address, tls: Option<Tls>) -> std::io::Result<TokioIo<Box<dyn Stream>>> {
    let mut stream: Box<dyn Stream> = match &address {
        Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
        Address::Tcp(address) => Box::new(dial_tcp(address).await?),
    };
    if let Some(tls) = tls {
        stream = Box::new(tls.connect(host_name(&address), stream).await?);
    }
    Ok(TokioIo::new(stream))
}

async fn dial_tcp(address: &str) -> std::io::Result<TcpStream> {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    // The resolver takes an IPv6 zone, as in fe80::1%eth0, but no brackets.
    let stream = TcpStream::connect((host.trim_matches(['[', ']']), port.parse().unwrap_or(0))).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
