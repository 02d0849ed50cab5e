//! Polling: read the unsent rows in sequence order, and mark them once they are durable.
//!
//! # Why no row is lost, and keys stay in order
//!
//! There is no cursor. Each poll asks, in one snapshot, for the lowest unsent rows that aren't
//! already on their way. A row whose transaction commits late is simply in a later answer. When a
//! key's writers take turns, its earlier event was committed before its later one drew a number,
//! so a snapshot that shows the later shows the earlier too, and sorts it first.
//!
//! `seq > last` would be cheaper, and loses every row that commits after a higher one was read.
//! `created_at` is the start of a transaction, not its turn, and reorders. [`floor`] has the one
//! shortcut that is safe.

mod floor;
mod pace;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use postroom::Dialect;
use tokio::sync::Mutex;

use self::floor::Floor;
use self::pace::Pace;
use super::receipt::{BatchBuilder, Receipt};
use crate::config::{OnSent, Route};
use crate::db::Database;
use crate::db::postgres::HEX_OUTPUT;
use crate::outbox::{Handle, Outbox, OutboxRow};
use crate::pipeline::{BATCH_BYTES, Batch, Checkpoint, Source, StreamId};
use crate::{Error, Result};

/// Batches start small, since nothing is known yet of the size of the rows.
const FIRST_BATCH_ROWS: usize = 32;
const MAX_BATCH_ROWS: usize = 4000;
/// Bounds how long SQLite's one write lock is held.
const MAX_ROWS_PER_SETTLEMENT: usize = 4000;

/// Statistics are always stale on a queue. Left to them, the planner would sort the whole backlog
/// for each batch instead of walking the index.
const PREFER_INDEX_ORDER: &str = "SET LOCAL enable_sort = off; SET LOCAL jit = off;";

pub(crate) struct PollSource {
    db: Database,
    outbox: Arc<Outbox>,
    on_sent: OnSent,
    /// A row leaves this set only after its mark is committed, and a poll copies the set before it
    /// takes its snapshot. So each row on its way is either left out by name or seen as sent.
    in_flight: Mutex<HashSet<Handle>>,
    /// SQLite can give a deleted row's number to a new row at once, which a poll that overlapped
    /// the deletion would then leave out. There, polling and settling take turns.
    turn: Option<Mutex<()>>,
    reader: Mutex<Reader>,
}

struct Reader {
    floor: Floor,
    pace: Pace,
    batch_rows: usize,
    /// For `--once`: the condition for having been there at the start.
    horizon: Option<String>,
    exhausted: bool,
}

/// What one poll found.
#[derive(Default)]
struct Page {
    batch: BatchBuilder,
    first_seq: Option<i64>,
    last_seq: Option<i64>,
    /// Whether it holds all the rows that there were.
    complete: bool,
    /// Why the row after its last can't be read.
    obstacle: Option<Error>,
}

impl PollSource {
    pub(crate) async fn open(
        db: &Database,
        outbox: Arc<Outbox>,
        on_sent: OnSent,
        route: &Route,
    ) -> Result<Self> {
        let reader = Reader {
            floor: Floor::new(&outbox),
            pace: Pace::new(db, &outbox, route).await?,
            batch_rows: FIRST_BATCH_ROWS,
            horizon: if route.once { Some(horizon(db, &outbox).await?) } else { None },
            exhausted: false,
        };
        Ok(Self {
            db: db.clone(),
            outbox,
            on_sent,
            in_flight: Mutex::default(),
            turn: (db.dialect() == Dialect::Sqlite).then(Mutex::default),
            reader: Mutex::new(reader),
        })
    }

    async fn take_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.turn.as_ref()?.lock().await)
    }

    async fn poll(&self, reader: &mut Reader) -> Result<Page> {
        let _turn = self.take_turn().await;
        let attempt = reader.floor.before_poll(&self.db).await?;
        let mut conditions = vec![self.outbox.unsent_sql()];
        conditions.extend(attempt.condition.clone().into_iter().chain(reader.horizon.clone()));
        {
            let in_flight = self.in_flight.lock().await;
            if !in_flight.is_empty() {
                conditions
                    .push(format!("({}) IS NOT TRUE", self.outbox.is_among(in_flight.iter())?));
            }
        }
        let select = self.outbox.select(&conditions.join(" AND "), Some(reader.batch_rows));
        let sql = match (self.db.dialect(), &self.outbox.layout.seq) {
            (Dialect::Postgres, Some(_)) => format!("{HEX_OUTPUT}{PREFER_INDEX_ORDER}{select}"),
            (Dialect::Postgres, None) => format!("{HEX_OUTPUT}{select}"),
            _ => select,
        };

        let mut page = Page { complete: true, ..Page::default() };
        self.db.scan(sql, &mut |row| page.add(&self.outbox, row)).await?;
        page.complete &= page.batch.len() < reader.batch_rows;

        self.in_flight.lock().await.extend(page.batch.receipt.handles.iter().cloned());
        reader.floor.after_poll(attempt, page.first_seq, page.last_seq, page.complete);
        if let Some(row_bytes) = page.batch.weight_bytes().checked_div(page.batch.len()) {
            let fitting = BATCH_BYTES / row_bytes;
            reader.batch_rows = fitting.min(reader.batch_rows * 4).clamp(1, MAX_BATCH_ROWS);
        }
        Ok(page)
    }
}

impl Page {
    fn add(&mut self, outbox: &Outbox, row: postroom_model::Row) -> ControlFlow<()> {
        // Cutting an answer short costs its connection, so rows may overshoot the aim by some.
        if self.batch.weight_bytes() >= 2 * BATCH_BYTES {
            self.complete = false;
            return ControlFlow::Break(());
        }
        let added = outbox.read_selected(row).and_then(|OutboxRow { entry, handle, seq }| {
            self.batch.push(entry, Some(outbox.require_handle(handle)?));
            (self.first_seq, self.last_seq) = (self.first_seq.or(seq), seq.or(self.last_seq));
            Ok(())
        });
        let Err(error) = added else { return ControlFlow::Continue(()) };
        (self.obstacle, self.complete) = (Some(error), false);
        ControlFlow::Break(())
    }
}

#[async_trait]
impl Source for PollSource {
    async fn read(&self) -> Result<Option<Batch>> {
        let reader = &mut *self.reader.lock().await;
        while !reader.exhausted {
            reader.pace.wait().await?;
            let mut page = self.poll(reader).await?;
            reader.pace.adapt(!page.batch.is_empty(), page.complete);
            reader.exhausted = page.complete && reader.horizon.is_some();
            // The rows before an obstacle go out first. The next poll meets it again.
            if !page.batch.is_empty() {
                return page.batch.take().map(Some);
            }
            page.obstacle.map_or(Ok(()), Err)?;
        }
        Ok(None)
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        for handles in Receipt::merge(&checkpoints)?.handles.chunks(MAX_ROWS_PER_SETTLEMENT) {
            let _turn = self.take_turn().await;
            let sql = self.outbox.settle_sql(self.on_sent, &self.outbox.is_among(handles.iter())?);
            self.db.execute(sql).await.map_err(|error| error.context("cannot settle sent rows"))?;
            let mut in_flight = self.in_flight.lock().await;
            handles.iter().for_each(|handle| _ = in_flight.remove(handle));
        }
        Ok(())
    }
}

/// Ends a `--once` even if writers outrun it. A prefix of the order is a prefix of each key.
async fn horizon(db: &Database, outbox: &Outbox) -> Result<String> {
    let layout = &outbox.layout;
    let Some(column) = layout.seq.as_ref().or(layout.created_at.as_ref()) else {
        return Ok("1 = 1".to_owned());
    };
    let column = outbox.quote(column);
    let highest = match db.dialect() {
        Dialect::Postgres => format!("quote_nullable(max({column}))"),
        _ => format!("quote(max({column}))"),
    };
    let sql =
        format!("SELECT {highest} FROM {} WHERE {}", outbox.quoted_name(), outbox.unsent_sql());
    Ok(format!("({column} > {}) IS NOT TRUE", db.query_one(sql).await?.text(0)))
}
