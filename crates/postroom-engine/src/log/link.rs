//! The two ends of the link between a log's reader and the route.
//!
//! The reader has a thread of its own because wake-ups cost more than bytes: a socket in an event
//! loop wakes it for every packet, and the server sends one for each message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::mpsc::{self, error::TrySendError};

use crate::Result;
use crate::base::threads;
use crate::pipeline::{Batch, ReaderChannel, ReaderMessage};

/// The longest that the reader goes without looking up from a wait.
pub(crate) const WAKE_INTERVAL: Duration = Duration::from_millis(100);

/// The reader's end.
#[derive(Clone)]
pub(crate) struct Link {
    reports: mpsc::Sender<ReaderMessage>,
    stopping: Arc<AtomicBool>,
}

/// The route's end. Dropping it tells the reader to stop.
pub(crate) struct ReaderThread {
    reports: ReaderChannel,
    stopping: Arc<AtomicBool>,
}

impl Link {
    /// Hands over a report, calling `meanwhile` as long as the route has no room for it. Once the
    /// route is stopping, the report is dropped.
    pub(crate) fn report(
        &self,
        mut report: ReaderMessage,
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        while !self.is_stopping() {
            match self.reports.try_send(report) {
                Err(TrySendError::Full(returned)) => report = returned,
                Ok(()) | Err(TrySendError::Closed(_)) => break,
            }
            meanwhile()?;
            std::thread::park_timeout(WAKE_INTERVAL);
        }
        Ok(())
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }
}

impl ReaderThread {
    /// An error that `read` ends with is the reader's last report.
    pub(crate) fn spawn(
        name: &str,
        read: impl FnOnce(Link) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (sender, reports) = mpsc::channel(1);
        let stopping = Arc::new(AtomicBool::new(false));
        let link = Link { reports: sender, stopping: stopping.clone() };
        let run = move || {
            if let Err(error) = read(link.clone()) {
                _ = link.report(ReaderMessage::Failure(error), || Ok(()));
            }
        };
        Ok(Self { reports: ReaderChannel::new(reports, threads::spawn(name, run)?), stopping })
    }

    /// `None` for a report that is no batch: the first, and the last.
    pub(crate) async fn next_batch(&self) -> Result<Option<Batch>> {
        self.reports.next().await
    }

    pub(crate) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.reports.wake();
    }

    pub(crate) async fn wait_for_end(&self, time_limit: Duration) {
        self.reports.wait_for_end(time_limit).await;
    }
}

impl Drop for ReaderThread {
    fn drop(&mut self) {
        self.stop();
    }
}
