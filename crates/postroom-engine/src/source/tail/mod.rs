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

mod cursor;
mod held;
pub(crate) mod publication;
mod reader;
mod stream;
pub(crate) mod unread;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use postroom_pgwal::{Connection, Lsn};
use tokio::task::spawn_blocking;

pub(super) use self::cursor::Place;
use self::cursor::{Cursor, History};
use self::reader::{Beginning, Reader};
use super::receipt::Receipt;
use super::wal::link::ReaderHandle;
use super::wal::{connect_with, slot, wait_until_visible};
use crate::config::OnSent;
use crate::db::Database;
use crate::db::postgres::explain_replication;
use crate::outbox::{Handle, MAX_ROWS_PER_SETTLEMENT, Outbox};
use crate::pipeline::{Batch, Checkpoint, Memo, Progress, Source, StreamId};
use crate::state::{Phase, RouteState, Routes, SlotState};
use crate::threads::lock;
use crate::{Error, Result};

/// A position costs a write, so a busy route passes one on only this often.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Confirmation {
    /// Settled, but not yet recorded and confirmed.
    unconfirmed: Option<Lsn>,
    confirmed_at: Option<Instant>,
}

pub(crate) struct TailSource {
    db: Database,
    outbox: Arc<Outbox>,
    routes: Routes,
    route: String,
    on_sent: OnSent,
    reader: ReaderHandle,
    confirmation: tokio::sync::Mutex<Confirmation>,
    /// For exactly once: how far this run has settled, and the place at which it has caught up.
    cursor: Option<(std::sync::Mutex<Cursor>, Place)>,
}

impl TailSource {
    /// Returns once the slot exists. With `once`, the source ends at the present position. Given the
    /// memos of `earlier` runs, it leaves out what they have sent.
    pub(crate) async fn open(
        db: &Database,
        outbox: Arc<Outbox>,
        mut connection: Connection,
        (state, slot): (&RouteState, &SlotState),
        once: bool,
        earlier: Option<Vec<Memo>>,
    ) -> Result<Self> {
        let routes = Routes::new(db, &outbox.table.name);
        let end = match once {
            true => Some(routes.present_position(&state.name).await?),
            false => None,
        };
        let beginning = match slot::find(db, &slot.name).await? {
            Some(found) => Beginning::Slot(found.require_free()?),
            // Slots are created only for a first start; one that vanished since is a gap.
            None if slot.phase == Phase::Stream => {
                return Err(Error::outage(format!("slot \"{}\" has just gone", slot.name)));
            }
            None => Beginning::NewSlot,
        };
        let (mut cursor, mut sent, mut left_to_slot) = (None, Vec::new(), None);
        if let Some(earlier) = earlier {
            let history;
            (connection, history) = History::ask(connection).await?;
            let confirmed =
                if let Beginning::Slot(confirmed) = beginning { confirmed } else { Lsn(0) };
            cursor = Some((history.first_cursor(confirmed).into(), Place::at(history.end)));
            sent = history.cursors_of(&earlier);
            if slot.phase == Phase::Drain && matches!(beginning, Beginning::Slot(_)) {
                let held;
                (connection, held) =
                    begin_second_drain(db, &outbox, connection, (state, slot)).await?;
                left_to_slot = Some(held);
            }
        }
        let reader = Reader {
            outbox: outbox.clone(),
            slot: slot.clone(),
            settles_rows: state.is_owner(),
            // Another route's marks say nothing of what this one has sent.
            drains_sent_rows: !state.is_owner()
                && routes.of_table(&state.outbox).await?.iter().any(RouteState::is_owner),
            beginning,
            end,
            sent,
            left_to_slot,
        };
        let reader =
            ReaderHandle::start(db, connection, |connection, link| reader.run(connection, link))
                .await?;
        let (route, on_sent) = (state.name.clone(), state.on_sent);
        Ok(Self {
            db: db.clone(),
            outbox,
            routes,
            route,
            on_sent,
            reader,
            confirmation: Default::default(),
            cursor,
        })
    }

    /// Recording comes first, so a slot that is ahead of the record was moved by someone else.
    async fn confirm(&self, progress: &mut Confirmation) -> Result<()> {
        if let Some(position) = progress.unconfirmed {
            self.routes.note_streaming(&self.route, position).await?;
            self.reader.confirm(position);
            *progress = Confirmation { unconfirmed: None, confirmed_at: Some(Instant::now()) };
        }
        Ok(())
    }

    /// A mark that misses is made again once the rows' transactions are visible. A row that is still
    /// missing then was deleted by the application.
    async fn settle_rows(&self, receipt: &Receipt) -> Result<()> {
        for handles in receipt.handles.chunks(MAX_ROWS_PER_SETTLEMENT) {
            let settle = || self.outbox.settle(&self.db, self.on_sent, handles);
            if !settle().await? && !receipt.xids.is_empty() {
                wait_until_visible(&self.db, &receipt.xids).await?;
                settle().await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Source for TailSource {
    async fn read(&self) -> Result<Option<Batch>> {
        self.reader.next_batch().await
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let receipt = Receipt::merge(&checkpoints)?;
        self.settle_rows(&receipt).await?;
        if let Some((cursor, _)) = &self.cursor {
            let place = receipt.last_place.max(Place::at(Lsn(receipt.lsn.unwrap_or(0))));
            lock(cursor).advance(place, receipt.latest_commit_us);
        }
        let progress = &mut *self.confirmation.lock().await;
        progress.unconfirmed = progress.unconfirmed.max(receipt.lsn.map(Lsn));
        let is_due = progress.confirmed_at.is_none_or(|at| at.elapsed() >= CONFIRM_INTERVAL);
        if receipt.has_events && is_due { self.confirm(progress).await } else { Ok(()) }
    }

    fn progress(&self) -> Progress {
        let Some((cursor, goal)) = &self.cursor else { return Progress::default() };
        let cursor = lock(cursor);
        Progress { position: cursor.encode(), has_caught_up: cursor.place >= *goal }
    }

    async fn tend(&self) -> Result<()> {
        self.confirm(&mut *self.confirmation.lock().await).await
    }

    async fn close(&self) -> Result<()> {
        let confirmed = self.tend().await;
        self.reader.finish().await;
        confirmed
    }
}

/// Leaves a snapshot open, and returns at least those of its rows that the slot holds too.
async fn begin_second_drain(
    db: &Database,
    outbox: &Arc<Outbox>,
    mut connection: Connection,
    (state, slot): (&RouteState, &SlotState),
) -> Result<(Connection, HashSet<Handle>)> {
    let crashed = |error: tokio::task::JoinError| Error::failed(error.to_string());
    let begin = move || {
        connection.ask("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        connection.ask("SELECT 1").map(|_| connection)
    };
    let connection = spawn_blocking(begin).await.map_err(crashed)?.map_err(explain_replication)?;
    let end = Routes::new(db, &outbox.table.name).present_position(&state.name).await?;
    let server = db.server().ok_or_else(|| Error::failed("tailing needs the database's URL"))?;
    let second = connect_with(server, &held::SESSION_SETTINGS).await?;
    let (outbox, slot) = (outbox.clone(), slot.name.clone());
    let held = spawn_blocking(move || held::rows(second, &outbox, &slot, end));
    Ok((connection, held.await.map_err(crashed)??))
}
