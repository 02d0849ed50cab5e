//! A query that the reader's thread has the runtime make, while it goes on answering the server.

use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::base::threads::lock;
use crate::log::feed::{Feed, Upstream};
use crate::log::link::{Link, WAKE_INTERVAL};
use crate::{Error, Result};

pub(super) struct Errand<T> {
    answer: Arc<Mutex<Option<Result<T>>>>,
    task: JoinHandle<()>,
}

impl<T: Send + 'static> Errand<T> {
    pub(super) fn start(
        runtime: &Handle,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        let (answer, asker) = (Arc::new(Mutex::new(None)), std::thread::current());
        let slot = answer.clone();
        let task = runtime.spawn(async move {
            let answer = work.await;
            *lock(&slot) = Some(answer);
            asker.unpark();
        });
        Self { answer, task }
    }

    pub(super) fn is_done(&self) -> bool {
        lock(&self.answer).is_some() || self.task.is_finished()
    }

    pub(super) fn wait(self, feed: &mut Feed<'_, impl Upstream>) -> Result<T> {
        feed.hold_until(|| self.is_done())?;
        self.answer()
    }

    /// For a reader that has no stream open.
    pub(super) fn wait_beside(self, link: &Link) -> Result<T> {
        while !link.is_stopping() && !self.is_done() {
            std::thread::park_timeout(WAKE_INTERVAL);
        }
        self.answer()
    }

    fn answer(self) -> Result<T> {
        let answer = lock(&self.answer).take();
        answer.unwrap_or_else(|| Err(Error::failed("the route has stopped")))
    }
}

impl<T> Drop for Errand<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
