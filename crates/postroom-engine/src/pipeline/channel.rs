//! What a source's reading thread tells the route.

use std::thread::Thread;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc};

use crate::pipeline::Batch;
use crate::{Error, Result};

pub(crate) enum ReaderMessage {
    /// The slot exists, or the topics are subscribed to.
    Ready,
    Batch(Batch),
    End,
    Failure(Error),
}

/// The route's end of a channel, on which the thread parks while it is full.
pub(crate) struct ReaderChannel {
    receiver: Mutex<mpsc::Receiver<ReaderMessage>>,
    thread: Thread,
}

impl ReaderChannel {
    pub(crate) fn new(receiver: mpsc::Receiver<ReaderMessage>, thread: Thread) -> Self {
        Self { receiver: Mutex::new(receiver), thread }
    }

    /// `None` for a report that is no batch: the first, and the last.
    pub(crate) async fn next(&self) -> Result<Option<Batch>> {
        let report = self.receiver.lock().await.recv().await;
        self.wake();
        match report {
            Some(ReaderMessage::Batch(batch)) => Ok(Some(batch)),
            Some(ReaderMessage::Ready | ReaderMessage::End) => Ok(None),
            Some(ReaderMessage::Failure(error)) => Err(error),
            None => Err(Error::failed(format!(
                "the thread {} ended unexpectedly",
                self.thread.name().unwrap_or_default()
            ))),
        }
    }

    pub(crate) fn wake(&self) {
        self.thread.unpark();
    }

    /// Discards reports until the thread has ended, or the time is up.
    pub(crate) async fn wait_for_end(&self, time_limit: Duration) {
        let mut receiver = self.receiver.lock().await;
        let ended = async { while receiver.recv().await.is_some() {} };
        _ = tokio::time::timeout(time_limit, ended).await;
    }
}
