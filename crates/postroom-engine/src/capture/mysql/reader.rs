//! The reader's course: stream, or else stream up to a snapshot and send that.

use std::sync::{Arc, mpsc};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::ledger::Keeper;
use super::lock::Lease;
use super::stream::Streamer;
use super::{Capture, snapshot};
use crate::log::mysql::{Bookmark, Feed, ReaderLink, Server};
use crate::pipeline::ReaderMessage;
use crate::sql::Database;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    /// A bounded run ends at this offset, once the pending snapshots are sent.
    Stream { end: Option<u64> },
    /// A connector's tables as of one moment. With `is_first`, nothing has been sent that it must follow.
    Snapshot { is_first: bool },
}

/// What a thread needs to ask the server.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) db: Database,
    pub(super) server: Server,
    /// Of the server whose offsets this session goes by.
    pub(super) identity: Arc<str>,
    pub(super) capture: Capture,
    pub(super) runtime: Handle,
    /// Ends the thread's waiting.
    pub(super) stop: CancellationToken,
}

pub(in crate::capture) struct Reader {
    pub(super) access: Access,
    pub(super) keeper: Arc<Keeper>,
    pub(super) lease: Option<Arc<Lease>>,
    pub(super) task: Task,
}

impl Access {
    /// Runs `work` on the route's runtime.
    pub(super) fn wait_for<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let ((sender, answer), stop) = (mpsc::channel(), self.stop.clone());
        self.runtime.spawn(async move { sender.send(stop.run_until_cancelled(work).await) });
        answer.recv().ok().flatten().unwrap_or_else(|| Err(Error::outage("the route has stopped")))
    }

    pub(super) fn require_server(&self, identity: &str) -> Result<()> {
        match identity == &*self.identity {
            true => Ok(()),
            false => Err(Error::outage("another server has just taken the place of the route's")),
        }
    }
}

impl Reader {
    pub(super) fn run(&self, bookmark: Bookmark, link: &ReaderLink) -> Result<()> {
        let mut feed = Feed::open(link, bookmark)?;
        link.report(ReaderMessage::Ready, || Ok(()))?;
        let outcome = Streamer::new(self, &mut feed).and_then(|mut streamer| match self.task {
            Task::Stream { end } => streamer.run(end),
            Task::Snapshot { .. } => snapshot::send_first(&mut streamer, link),
        });
        feed.conclude(outcome)
    }
}
