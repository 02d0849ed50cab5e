//! A capture's reader, as the pipeline's source.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio_util::sync::DropGuard;

use super::Capture;
use super::ledger::Keeper;
use super::lock::Lease;
use super::reader::Reader;
use crate::Result;
use crate::base::threads::lock;
use crate::contract::BookmarkKeeper;
use crate::log::batch::SourceCheckpoint;
use crate::log::mysql::{Bookmark, ReaderHandle};
use crate::pipeline::{Batch, Checkpoint, Source, StreamId};

pub(super) struct CaptureSource {
    capture: Capture,
    reader: ReaderHandle,
    keeper: Arc<Keeper>,
    lease: Option<Arc<Lease>>,
    bookmarks: BookmarkKeeper,
    progress: Mutex<Progress>,
    _stop: DropGuard,
}

struct Progress {
    settled: Bookmark,
    /// Whether the keeper of bookmarks has yet to get that.
    is_new: bool,
    unsettled_batches: usize,
    /// The offset after the last transaction of which a settled batch had events.
    sent_until: u64,
}

impl CaptureSource {
    /// Returns once the server has accepted the position.
    pub(super) async fn open(
        reader: Reader,
        bookmark: Bookmark,
        bookmarks: BookmarkKeeper,
    ) -> Result<Self> {
        let (access, keeper, lease) =
            (reader.access.clone(), reader.keeper.clone(), reader.lease.clone());
        let settled = bookmark.clone();
        let (scope, _stop) = (access.capture.scope(), access.stop.drop_guard());
        let reader =
            ReaderHandle::start(&access.server, &scope, move |link| reader.run(bookmark, link))?;
        reader.next_batch().await?;
        let progress =
            Progress { settled, is_new: false, unsettled_batches: 0, sent_until: 0 }.into();
        Ok(Self { capture: access.capture, reader, keeper, lease, bookmarks, progress, _stop })
    }

    pub(super) fn settled(&self) -> Bookmark {
        lock(&self.progress).settled.clone()
    }

    pub(super) fn require_lock(&self) -> Result<()> {
        self.lease.as_ref().map_or(Ok(()), |lease| lease.require())
    }

    /// The ledger goes first, since it may hold what the stream has shown up to that position.
    async fn pass_on(&self, has_events: bool) -> Result<()> {
        self.require_lock()?;
        let newest = {
            let progress = &*lock(&self.progress);
            progress.is_new.then(|| progress.settled.clone())
        };
        self.keeper.save().await?;
        if let Some(newest) = &newest {
            let progress = &mut *lock(&self.progress);
            progress.is_new = progress.settled.position != newest.position;
        }
        self.bookmarks.settle(newest, has_events).await
    }

    /// Stores the position of all that is settled.
    pub(super) async fn flush(&self) -> Result<()> {
        self.pass_on(false).await?;
        self.bookmarks.flush().await
    }
}

/// While the store is out of reach the position only stays behind. Reconnecting could cost a snapshot.
fn unless_outage(recorded: Result<()>) -> Result<()> {
    recorded.or_else(|error| if error.is_outage() { Ok(()) } else { Err(error) })
}

#[async_trait]
impl Source for CaptureSource {
    async fn read(&self) -> Result<Option<Batch>> {
        let batch = self.reader.next_batch().await?;
        self.require_lock()?;
        lock(&self.progress).unsettled_batches += usize::from(batch.is_some());
        Ok(batch)
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let checkpoint = SourceCheckpoint::merge(&checkpoints)?;
        self.keeper.note_settled(&checkpoint.snapshots);
        {
            let progress = &mut *lock(&self.progress);
            progress.unsettled_batches =
                progress.unsettled_batches.saturating_sub(checkpoints.len());
            progress.sent_until = progress.sent_until.max(checkpoint.last_place.commit_lsn);
            if let Some(bookmark) = checkpoint.lsn.and_then(|offset| self.reader.settle(offset)) {
                if self.capture.is_shadow {
                    lock(&self.capture.memory).settled = Some(bookmark.clone());
                }
                (progress.settled, progress.is_new) = (bookmark, true);
            }
        }
        unless_outage(self.pass_on(checkpoint.has_events).await)
    }

    async fn tick(&self) -> Result<()> {
        unless_outage(async { self.pass_on(false).await.and(self.bookmarks.tick().await) }.await)
    }

    async fn close(&self) -> Result<()> {
        self.reader.stop();
        self.flush().await?;
        let has_stored_all = {
            let progress = lock(&self.progress);
            progress.unsettled_batches == 0 && progress.sent_until <= progress.settled.offset()
        };
        if has_stored_all {
            self.keeper.edit_around("", |ledger, _| ledger.header.notes.open_run = None);
        }
        self.keeper.save().await
    }
}
