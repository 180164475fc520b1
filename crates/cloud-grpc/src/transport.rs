//! Server addresses, and unary gRPC calls that carry plain bytes.
//!
//! The caller decodes the bytes, because one method's message type can depend on the protocol's revision.

use prost::bytes::{Buf, BufMut, Bytes};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use tokio::net::{TcpListener, UnixListener};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `host:port`.
    Tcp(String),
    Unix(PathBuf),
}

impl std::str::FromStr for Address {
    type Err = &'static str;

    /// Reads a target as grpc-go spells it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:"))
            && !path.is_empty()
        {
            return Ok(Self::Unix(path.into()));
        }
        let text =
            ["dns:///", "tcp://", "tcp:"].into_iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
        let (host, port) = text.rsplit_once(':').unwrap_or_default();
        if host.contains(['/', '@', ' ']) || port.parse::<u16>().is_err() {
            return Err("expected HOST:PORT or unix:/PATH");
        }
        if host.is_empty() { Ok(Self::Tcp(format!("localhost:{port}"))) } else { Ok(Self::Tcp(text.into())) }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(address) => f.write_str(address),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A codec that passes bytes through unchanged.
#[derive(Clone, Copy)]
pub(crate) struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

/// Serves unary calls until the listener fails. `handle` gets each call's method path and request.
pub async fn serve<F>(
    address: &Address,
    tls: Option<ServerTlsConfig>,
    handle: impl Fn(String, Bytes) -> F + Clone + Send + Sync + 'static,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
where
    F: Future<Output = Result<Vec<u8>, Status>> + Send + 'static,
{
    let route = async move |request: axum::extract::Request| {
        let path = request.uri().path().to_owned();
        let method = tower::service_fn(move |call: tonic::Request<Bytes>| {
            let answer = handle(path.clone(), call.into_inner());
            async move { answer.await.map(tonic::Response::new) }
        });
        tonic::server::Grpc::new(Raw).unary(method, request).await
    };
    let mut server = match tls {
        Some(tls) => Server::builder().tls_config(tls)?,
        None => Server::builder(),
    };
    let server = server.add_routes(axum::Router::new().fallback(route).into());
    match address {
        Address::Tcp(address) => {
            server
                .serve_with_incoming(TcpIncoming::from(TcpListener::bind(address).await?).with_nodelay(Some(true)))
                .await?
        }
        Address::Unix(path) => {
            // A server that was killed leaves its socket behind.
            let is_socket = path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
            if is_socket && tokio::net::UnixStream::connect(path).await.is_err() {
                std::fs::remove_file(path)?;
            }
            server.serve_with_incoming(UnixListenerStream::new(UnixListener::bind(path)?)).await?
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_targets_that_manifests_use() {
        for (text, shown) in [
            ("unix:/a/b", "unix:/a/b"),
            ("unix:///a/b", "unix:/a/b"),
            ("dns:///a:1", "a:1"),
            ("[fe80::1%eth0]:5200", "[fe80::1%eth0]:5200"),
            (":5200", "localhost:5200"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
        assert!(
            ["", "host", "http://host:1", "host:port", "unix:"].iter().all(|text| text.parse::<Address>().is_err())
        );
    }
}
