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

/// Runs a test while `step` is called again and again.
pub async fn while_repeating(step: impl AsyncFn() -> Result<()>, test: impl Future<Output = Result<()>>) -> Result<()> {
    let repeating = async {
        loop {
            // A step can lose a race with the test, and is then simply made again.
            let _ = step().await;
            sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        outcome = test => outcome,
        () = repeating => unreachable!(),
    }
}
