//! A TCP relay to the API server. It serves as an HTTP proxy, and its open connections can be made to go silent.

use crate::intercept::lock;
use anyhow::Result;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Tunnel {
    pub address: SocketAddr,
    server: SocketAddr,
    connects: Arc<Mutex<Vec<String>>>,
    silence: Arc<Notify>,
}

impl Tunnel {
    /// Every connection leads to `server`, whichever host a `CONNECT` names.
    pub async fn start(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let tunnel =
            Self { address: listener.local_addr()?, server, connects: Arc::default(), silence: Arc::default() };
        let accepting = tunnel.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().relay(stream));
            }
        });
        Ok(tunnel)
    }

    /// The heads of the `CONNECT` requests since the last call.
    pub fn take_connects(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.connects))
    }

    /// The connections that are open stay so and pass nothing more, as when a NAT forgets them. New ones work.
    pub fn silence_open_connections(&self) {
        self.silence.notify_waiters();
    }

    async fn relay(self, stream: TcpStream) -> Result<()> {
        let silenced = self.silence.notified();
        let mut client = BufReader::new(stream);
        // A TLS handshake starts with another byte.
        if client.fill_buf().await?.starts_with(b"C") {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
            lock(&self.connects).push(head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        let mut server = TcpStream::connect(self.server).await?;
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut server) => Ok(()),
            () = silenced => std::future::pending().await,
        }
    }
}
