//! Polls for conditions, so that no test depends on how fast anything is.

use anyhow::{Result, bail, ensure};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Far longer than anything takes, so that a busy host fails no test.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(200);

/// Waits until `holds` is true. An error counts as false, and is returned if it is the last answer.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match holds().await {
            Ok(true) => return Ok(()),
            _ if Instant::now() < deadline => sleep(POLL).await,
            Ok(false) => bail!("timed out waiting until {what}"),
            Err(error) => return Err(error.context(format!("timed out waiting until {what}"))),
        }
    }
}

/// Checks that `holds` stays true for some seconds.
pub async fn throughout(seconds: u64, what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < end {
        ensure!(holds().await?, "it stopped being true that {what}");
        sleep(POLL).await;
    }
    Ok(())
}
