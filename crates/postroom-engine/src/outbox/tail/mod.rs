//! Tailing: read the outbox's inserts from PostgreSQL's WAL, in commit order.
//!
//! # Why nothing is lost
//!
//! The slot holds all WAL after its confirmed position, and a position is confirmed only after the
//! events before it are durable and their rows marked or deleted. Only the end of a commit, or a
//! keepalive between transactions, is ever confirmed: the positions of single changes are neither
//! unique nor rising. Streaming always starts from the slot's own position, because one remembered
//! here could be ahead of a promoted standby.
//!
//! Rows from before the slot are read in the slot's own snapshot, which shows exactly what the
//! stream won't. Reading them first and creating the slot afterwards would lose what came between.
//! The end of this drain is recorded when it is settled. After a crash before that, the slot is kept
//! and the table is read again. That loses nothing, though a row that the application has deleted
//! meanwhile then comes after later ones that it hasn't.

pub(super) mod attached;
pub(super) mod continuity;
mod cursor;
mod deletions;
mod errand;
mod evaluation;
mod held;
mod listing;
mod on_its_way;
mod positions;
pub(crate) mod publication;
mod reader;
mod stream;
mod table_rows;
pub(super) mod tenant;
pub(super) mod unread;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use async_trait::async_trait;
use postroom_pgwal::{ConnectConfig, Connection, Lsn};

use self::cursor::{Cursor, History};
use self::deletions::Deletions;
use self::on_its_way::OnItsWay;
use self::reader::{Beginning, Reader};
use super::MAX_ROWS_PER_SETTLEMENT;
use super::reading::OpenOutbox;
use crate::base::threads::{blocking, lock};
use crate::contract::SlotPosition;
use crate::log::batch::{Place, SourceCheckpoint};
use crate::log::postgres::link::ReaderHandle;
use crate::log::postgres::silence::StreamSilence;
use crate::log::postgres::{connect, connect_with, slot};
use crate::pipeline::{Batch, Checkpoint, Progress, SinkCheckpoint, Source, StreamId};
use crate::spec::OnSent;
use crate::sql::Database;
use crate::sql::postgres::explain_replication;
use crate::store::{Phase, Recorder, RouteRecord};
use crate::{Error, Result};

pub(super) struct TailSource {
    open: Arc<OpenOutbox>,

    /// A drain's query keeps the table as it is, from its first row on.
    has_checked_table: AtomicBool,
    reader: ReaderHandle,
    on_its_way: Arc<OnItsWay>,
    /// Whether all that the table had besides the stream is settled, at some time in this run.
    is_table_settled: AtomicBool,
    position: SlotPosition,
    deletions: Deletions,
    /// For exactly once: how far this run has settled, and the place at which it has caught up.
    cursor: Option<(std::sync::Mutex<Cursor>, Place)>,
}

impl TailSource {
    /// Returns once the slot exists. With `once`, the source ends at the present position. Given the
    /// checkpoints of `earlier` runs, it leaves out what they have sent.
    pub(super) async fn open(
        open: &Arc<OpenOutbox>,
        recorder: &Arc<Recorder>,
        delivered: &Arc<AtomicU64>,
        once: bool,
        earlier: Option<Vec<SinkCheckpoint>>,
    ) -> Result<Self> {
        let OpenOutbox { db, outbox, state, rows, .. } = &**open;
        // The plan may have made the publication only now.
        if recorder.record().await.slot.is_some_and(|slot| slot.published.is_none()) {
            let published = publication::inspect(db, outbox).await?;
            let published =
                published.ok_or_else(|| Error::outage("the publication has just gone"))?;
            recorder
                .update(|r| r.slot.iter_mut().for_each(|s| s.published = Some(published.clone())))
                .await?;
        }
        let record = recorder.record().await;
        let slot = record.slot.as_ref().ok_or_else(|| Error::failed("the route has no slot"))?;
        let mut connection = connect(server(db)?).await?;
        let end = if once { Some(slot::present_position(db).await?) } else { None };
        let beginning = match slot::find(db, &slot.name).await? {
            Some(found) => Beginning::Slot(found.require_free()?),
            // Slots are created only for a first start; one that vanished since is a gap.
            None if slot.phase == Phase::Stream => {
                return Err(Error::outage(format!("slot \"{}\" has just gone", slot.name)));
            }
            None => Beginning::NewSlot,
        };
        let (confirmed, repeats_end) = match beginning {
            Beginning::NewSlot => (Lsn(0), Lsn(0)),
            // A second drain overlaps the slot, up to a point that nothing tells.
            Beginning::Slot(confirmed)
                if open.on_sent == OnSent::Delete && slot.phase == Phase::Drain =>
            {
                (confirmed, Lsn(u64::MAX))
            }
            Beginning::Slot(confirmed) if open.on_sent == OnSent::Delete => {
                (confirmed, slot::present_position(db).await?)
            }
            Beginning::Slot(confirmed) => (confirmed, slot.position.unwrap_or_default()),
        };
        let deletions = Deletions::new(open, recorder, repeats_end);
        deletions.advance(confirmed);
        let (mut cursor, mut sent, mut left_to_slot) = (None, Vec::new(), None);
        if let Some(earlier) = earlier {
            let history;
            (connection, history) = History::ask(connection).await?;

            cursor = Some((history.first_cursor(confirmed).into(), Place::at(history.end)));
            sent = history.cursors_of(&earlier);
            if slot.phase == Phase::Drain && matches!(beginning, Beginning::Slot(_)) {
                let held;
                (connection, held) = begin_second_drain(open, connection, &slot.name).await?;
                left_to_slot = Some(held);
            }
        }
        // Another route's marks say nothing of what this one has sent.
        let readers = state.readers_of(outbox.table.name.name()).await?;
        let is_beside_owner = !record.is_owner() && readers.iter().any(RouteRecord::is_owner);
        let to_drain = match is_beside_owner {
            true => outbox.filter_sql().unwrap_or("true".to_owned()),
            false => rows.is_waiting_sql().await?,
        };
        let on_its_way = Arc::new(OnItsWay::default());
        let reader = Reader {
            open: open.clone(),
            runtime: tokio::runtime::Handle::current(),
            on_its_way: on_its_way.clone(),
            slot: slot.clone(),
            settles_rows: record.is_owner(),
            to_drain: Vec::from_iter([to_drain].into_iter().chain(attached::to_drain_sql(outbox)))
                .join(" AND "),
            beginning,
            end,
            sent,
            left_to_slot,
        };
        let reader = ReaderHandle::start(db, delivered, connection, |connection, link| {
            reader.run(connection, link)
        })
        .await?;
        Ok(Self {
            open: open.clone(),

            has_checked_table: AtomicBool::new(false),
            reader,
            on_its_way,
            is_table_settled: AtomicBool::new(!record.is_owner()),
            // Recording the first position is what ends the drain.
            position: SlotPosition::new(recorder, Phase::Stream),
            deletions,
            cursor,
        })
    }
}

#[async_trait]
impl Source for TailSource {
    async fn read(&self) -> Result<Option<Batch>> {
        let batch = self.reader.next_batch().await?;
        if !self.has_checked_table.swap(true, SeqCst) {
            self.open.require_unchanged().await?;
        }
        Ok(batch)
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let checkpoint = SourceCheckpoint::merge(&checkpoints)?;
        for rows in checkpoint.rows.chunks(MAX_ROWS_PER_SETTLEMENT) {
            if !self.open.settle(rows).await? {
                self.deletions.look_among(&self.open, rows).await?;
            }
            self.on_its_way.remove_oldest(rows.len());
        }
        self.deletions.advance(Lsn(checkpoint.lsn.unwrap_or(0)));
        self.is_table_settled.fetch_or(checkpoint.is_exhaustive, SeqCst);
        if let Some((cursor, _)) = &self.cursor {
            let place = checkpoint.last_place.max(Place::at(Lsn(checkpoint.lsn.unwrap_or(0))));
            lock(cursor).advance(place, checkpoint.latest_commit_us);
        }
        self.position.settle(&checkpoint, &self.reader).await
    }

    fn progress(&self) -> Progress {
        let Some((cursor, goal)) = &self.cursor else { return Progress::default() };
        let cursor = lock(cursor);
        let has_caught_up = cursor.place >= *goal && self.is_table_settled.load(SeqCst);
        Progress { position: cursor.encode(), has_caught_up }
    }

    async fn tick(&self) -> Result<()> {
        self.position.confirm(&self.reader).await
    }

    async fn close(&self) -> Result<()> {
        let confirmed = self.tick().await;
        self.reader.finish().await;
        confirmed
    }
}

pub(super) fn server(db: &Database) -> Result<&ConnectConfig> {
    db.server().ok_or_else(|| {
        Error::failed("this route was tailing, which can't be done on a pool")
            .with_fix("give it the database's URL, or run `postroom run --mode poll --once` first")
    })
}

/// Leaves a snapshot open, and returns at least those of its rows that the slot holds too.
async fn begin_second_drain(
    OpenOutbox { db, outbox, .. }: &OpenOutbox,
    mut connection: Connection,
    slot: &str,
) -> Result<(Connection, HashSet<String>)> {
    let begin = move || {
        for sql in ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "SELECT 1"] {
            connection.ask(sql).map_err(explain_replication)?;
        }
        Ok(connection)
    };
    let connection = blocking(begin).await?;
    let end = slot::present_position(db).await?;
    let second = connect_with(server(db)?, &held::SESSION_SETTINGS).await?;
    let (outbox, slot) = (outbox.clone(), slot.to_owned());
    let silence = StreamSilence::new(db, &tokio::runtime::Handle::current(), second.backend_pid());
    Ok((connection, blocking(move || held::rows(second, silence, &outbox, &slot, end)).await?))
}
