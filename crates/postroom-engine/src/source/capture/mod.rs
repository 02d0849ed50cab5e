//! Change capture: the rows of some tables, and then their changes, from PostgreSQL's WAL.
//!
//! It may have no right to write anywhere, so the slot is both its lock and its memory. As in
//! [`tail`](super::tail), a position is confirmed only once all before it is durable.
//!
//! # Why a snapshot fits the stream
//!
//! A snapshot is that of a new slot, so it shows exactly the transactions before some point of the
//! WAL. The stream is read up to that point, then the snapshot is sent, then the stream goes on. A
//! row therefore comes after every change that it reflects, and before every other. Sending the
//! snapshot first and passing over older changes would need that point to be remembered.
//!
//! # Why an unfinished snapshot is never taken for a finished one
//!
//! Until the first snapshot is settled, the slot has a provisional name. A run that finds it under
//! that name takes the snapshot again. A temporary slot would say as much, but a row that was sent
//! before a crash and deleted after it would never be seen to go.
//!
//! A table that joins later is owed a snapshot until a [`note`] says that it has had one.

mod catalog;
mod debt;
mod note;
mod outside;
mod owed;
mod plain;
mod plan;
mod publication;
mod reader;
mod settings;
mod shape;
mod slot;
mod snapshot;
mod stream;
mod survey;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use async_trait::async_trait;
use postroom_pgwal::{Interrupter, Lsn};

pub(crate) use self::plan::{Outlook, Plan};
use self::reader::Reader;
pub(crate) use self::settings::Capture;
use super::receipt::Receipt;
use super::wal::link::ReaderHandle;
use crate::Result;
use crate::db::Database;
use crate::pipeline::{Batch, Checkpoint, Source, StreamId};

/// Ends after its plan's snapshot, if that has one.
pub(crate) struct CaptureSource {
    reader: ReaderHandle,
    settled: AtomicU64,
    _second_connection: Option<CutOnDrop>,
}

struct CutOnDrop(Interrupter);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

impl CaptureSource {
    /// Returns once the slot is held.
    pub(crate) async fn open(db: &Database, capture: &Capture, plan: &Plan) -> Result<Self> {
        let first = capture.connect(db).await?;
        let second = match plan.snapshot.is_some() && !plan.is_temporary {
            true => Some(capture.connect(db).await?),
            false => None,
        };
        let cut = second.as_ref().map(|connection| CutOnDrop(connection.interrupter()));
        let reader = Reader {
            db: db.clone(),
            runtime: tokio::runtime::Handle::current(),
            capture: capture.clone(),
            plan: plan.clone(),
        };
        let reader = ReaderHandle::start(db, first, |first, link| reader.run(first, second, link));
        Ok(Self { reader: reader.await?, settled: AtomicU64::new(0), _second_connection: cut })
    }

    pub(crate) fn settled(&self) -> Lsn {
        Lsn(self.settled.load(SeqCst))
    }
}

#[async_trait]
impl Source for CaptureSource {
    async fn read(&self) -> Result<Option<Batch>> {
        self.reader.next_batch().await
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        if let Some(position) = Receipt::merge(&checkpoints)?.lsn {
            self.settled.fetch_max(position, SeqCst);
            self.reader.confirm(Lsn(position));
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.reader.finish().await;
        Ok(())
    }
}
