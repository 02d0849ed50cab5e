//! A capture's reader, as the pipeline's source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use postroom_pgwal::{Interrupter, Lsn};

use super::ledger::Keeper;
use super::reader::Reader;
use super::{Capture, ReadPlan};
use crate::Result;
use crate::contract::{OpenContext, SlotPosition};
use crate::log::batch::SourceCheckpoint;
use crate::log::postgres::link::ReaderHandle;
use crate::log::postgres::slot;
use crate::pipeline::{Batch, Checkpoint, Source, StreamId};
use crate::sql::Database;
use crate::store::Phase;

const CONFIRMATION_POLL: Duration = Duration::from_millis(20);

/// Ends after its plan's snapshot, if that has one.
pub(super) struct CaptureSource {
    pub(super) reader: ReaderHandle,
    keeper: Arc<Keeper>,
    position: SlotPosition,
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
    pub(super) async fn open(
        db: &Database,
        capture: &Capture,
        (plan, keeper): (&ReadPlan, &Arc<Keeper>),
        compacted: Vec<String>,
        OpenContext { recorder, delivered, .. }: &OpenContext<'_>,
    ) -> Result<Self> {
        let first = capture.replication_connection(db).await?;
        let second = match plan.snapshot.is_some() && !capture.is_temporary() {
            true => Some(capture.replication_connection(db).await?),
            false => None,
        };
        let cut = second.as_ref().map(|connection| CutOnDrop(connection.interrupter()));
        let runtime = tokio::runtime::Handle::current();
        let reader = Reader {
            db: db.clone(),
            runtime,
            capture: capture.clone(),
            plan: plan.clone(),
            keeper: keeper.clone(),
            compacted,
        };
        let reader = ReaderHandle::start(db, delivered, first, |first, link| {
            reader.run(first, second, link)
        })
        .await?;
        let position = SlotPosition::new(
            recorder,
            if plan.is_provisional { Phase::Drain } else { Phase::Stream },
        );
        if let Some(confirmed) = reader.confirmed() {
            position.record(confirmed).await?;
        }
        Ok(Self {
            reader,
            keeper: keeper.clone(),
            position,
            settled: AtomicU64::new(0),
            _second_connection: cut,
        })
    }

    /// The ledger goes first, since it may hold what the stream has shown up to that position.
    async fn pass_on(&self, has_events: bool) -> Result<()> {
        let lsn = Some(self.settled.load(SeqCst)).filter(|position| *position > 0);
        self.keeper.save().await?;
        let checkpoint = SourceCheckpoint { lsn, has_events, ..SourceCheckpoint::default() };
        self.position.settle(&checkpoint, &self.reader).await
    }

    /// Returns once the server has the position of all that is settled.
    pub(super) async fn wait_until_confirmed(&self, db: &Database, slot: &str) -> Result<()> {
        let settled = Some(Lsn(self.settled.load(SeqCst)));
        while slot::find(db, slot).await?.is_some_and(|found| found.confirmed < settled) {
            self.tick().await?;
            tokio::time::sleep(CONFIRMATION_POLL).await;
        }
        Ok(())
    }
}

/// While the store is out of reach the slot only stays behind. Reconnecting would cost a snapshot.
fn unless_outage(recorded: Result<()>) -> Result<()> {
    recorded.or_else(|error| if error.is_outage() { Ok(()) } else { Err(error) })
}

#[async_trait]
impl Source for CaptureSource {
    async fn read(&self) -> Result<Option<Batch>> {
        self.reader.next_batch().await
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let checkpoint = SourceCheckpoint::merge(&checkpoints)?;
        self.settled.fetch_max(checkpoint.lsn.unwrap_or(0), SeqCst);
        self.keeper.note_settled(&checkpoint.snapshots);
        unless_outage(self.pass_on(checkpoint.has_events).await)
    }

    async fn tick(&self) -> Result<()> {
        let confirmed =
            async { self.pass_on(false).await.and(self.position.confirm(&self.reader).await) };
        unless_outage(confirmed.await)
    }

    async fn close(&self) -> Result<()> {
        let confirmed = self.tick().await;
        self.reader.finish().await;
        confirmed
    }
}
