//! Waiting for a condition, which is the only way a test waits.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Long enough for a busy machine: running out of it means stuck, not slow.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Asks `holds` until it says yes. `what` completes "waiting until …".
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = FIRST_PAUSE;
    while !holds().await.with_context(|| format!("while waiting until {what}"))? {
        ensure!(Instant::now() < deadline, "gave up after {PATIENCE:?} of waiting until {what}");
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Ok(())
}
