//! What a source's reading thread tells the route.

use std::thread::Thread;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc};

use crate::pipeline::Batch;
use crate::{Error, Result};

pub(crate) enum Report {
    /// The slot exists, or the topics are subscribed to.
    Ready,
    Batch(Batch),
    End,
    Failure(Error),
}

/// The route's end of a channel, on which the thread parks while it is full.
pub(super) struct Reports {
    receiver: Mutex<mpsc::Receiver<Report>>,
    thread: Thread,
}

impl Reports {
    pub(super) fn new(receiver: mpsc::Receiver<Report>, thread: Thread) -> Self {
        Self { receiver: Mutex::new(receiver), thread }
    }

    /// `None` for a report that is no batch: the first, and the last.
    pub(super) async fn next(&self) -> Result<Option<Batch>> {
        let report = self.receiver.lock().await.recv().await;
        self.wake();
        match report {
            Some(Report::Batch(batch)) => Ok(Some(batch)),
            Some(Report::Ready | Report::End) => Ok(None),
            Some(Report::Failure(error)) => Err(error),
            None => Err(Error::failed(format!(
                "the thread {} ended unexpectedly",
                self.thread.name().unwrap_or_default()
            ))),
        }
    }

    pub(super) fn wake(&self) {
        self.thread.unpark();
    }

    /// Discards reports until the thread has ended, or the time is up.
    pub(super) async fn wait_for_end(&self, time_limit: Duration) {
        let mut receiver = self.receiver.lock().await;
        let ended = async { while receiver.recv().await.is_some() {} };
        _ = tokio::time::timeout(time_limit, ended).await;
    }
}
