//! Reads the probes and metrics of a running Bellows.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

#[derive(Clone, Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub body: String,
}

/// Sends one request with no body. `target` is the method and the path, as in `GET /readyz`.
pub async fn http_request(address: &str, target: &str, host: &str) -> Result<HttpResponse> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(format!("{target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    let status = head.split(' ').nth(1).context("the answer has no status")?.parse()?;
    Ok(HttpResponse { status, body: body.into() })
}

/// The sum of all series of one metric on a page in Prometheus' text format.
pub fn sum_of_series(page: &str, name: &str) -> Result<f64> {
    let series: Vec<_> = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).collect();
    ensure!(!series.is_empty(), "{name} is not exported");
    series.iter().map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}

/// An address for Bellows to serve on.
pub struct Endpoints {
    address: String,
}

impl Endpoints {
    pub fn on_free_port() -> Self {
        Self { address: format!("127.0.0.1:{}", bellows_testbed::free_port()) }
    }

    /// The flag that makes Bellows serve here.
    pub fn flag(&self) -> String {
        format!("--address={}", self.address)
    }

    pub async fn get(&self, path: &str) -> Result<HttpResponse> {
        http_request(&self.address, &format!("GET {path}"), &self.address).await
    }

    pub async fn metric(&self, name: &str) -> Result<f64> {
        sum_of_series(&self.get("/metrics").await?.body, name)
    }
}
