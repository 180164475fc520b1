use anyhow::{Result, bail, ensure};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Far longer than anything takes, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(200);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match holds().await {
            Ok(true) => return Ok(()),
            _ if Instant::now() < deadline => sleep(POLL).await,
            Ok(false) => bail!("it never came about that {what}"),
            Err(error) => return Err(error.context(format!("it never came about that {what}"))),
        }
    }
}

pub async fn throughout(seconds: u64, what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < end {
        ensure!(holds().await?, "it did not stay so that {what}");
        sleep(POLL).await;
    }
    Ok(())
}
