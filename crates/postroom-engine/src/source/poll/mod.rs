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
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use postroom::Dialect;
use tokio::sync::{Mutex, Notify};

use self::floor::Floor;
use self::pace::Pace;
use super::receipt::{BatchBuilder, Receipt};
use crate::config::{OnSent, Route};
use crate::db::Database;
use crate::outbox::{Handle, MAX_ROWS_PER_SETTLEMENT, Outbox, OutboxRow};
use crate::pipeline::{BATCH_BYTES, Batch, Checkpoint, Progress, Source, StreamId};
use crate::state::ParkedTable;
use crate::{Error, Result};

/// Batches start small, since nothing is known yet of the size of the rows.
const FIRST_BATCH_ROWS: usize = 32;
const MAX_BATCH_ROWS: usize = 4000;

/// Statistics are always stale on a queue. Left to them, the planner would sort the whole backlog
/// for each batch instead of walking the index.
const PREFER_INDEX_ORDER: &str = "SET LOCAL enable_sort = off; SET LOCAL jit = off;";

pub(crate) struct PollSource<'a> {
    wake: &'a Notify,
    lot: &'a ParkedTable,
    /// The condition for a row being this relay's to send.
    own_rows: String,
    /// Unsent rows that are parked by reference. They are left out like those on their way.
    held: Mutex<HashSet<Handle>>,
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
    has_caught_up: AtomicBool,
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

impl<'a> PollSource<'a> {
    pub(crate) async fn open(
        db: &Database,
        outbox: Arc<Outbox>,
        on_sent: OnSent,
        route: &Route,
        own_rows: String,
        lot: &'a ParkedTable,
        wake: &'a Notify,
    ) -> Result<Self> {
        let reader = Reader {
            floor: Floor::new(&outbox),
            pace: Pace::new(db, &outbox, route).await?,
            batch_rows: FIRST_BATCH_ROWS,
            horizon: if route.once { Some(horizon(db, &outbox).await?) } else { None },
            exhausted: false,
        };
        Ok(Self {
            wake,
            lot,
            own_rows,
            held: Mutex::new(lot.rows_held().await?),
            db: db.clone(),
            outbox,
            on_sent,
            in_flight: Mutex::default(),
            turn: (db.dialect() == Dialect::Sqlite).then(Mutex::default),
            reader: Mutex::new(reader),
            has_caught_up: AtomicBool::new(false),
        })
    }

    async fn take_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.turn.as_ref()?.lock().await)
    }

    async fn poll(&self, reader: &mut Reader) -> Result<Page> {
        let _turn = self.take_turn().await;
        let attempt = reader.floor.before_poll(&self.db).await?;
        let mut conditions = vec![self.outbox.unsent_sql(), self.own_rows.clone()];
        conditions.extend(attempt.condition.clone().into_iter().chain(reader.horizon.clone()));
        {
            let (held, in_flight) = (self.held.lock().await, self.in_flight.lock().await);
            if !in_flight.is_empty() || !held.is_empty() {
                let left_out = self.outbox.is_among(in_flight.iter().chain(held.iter()))?;
                conditions.push(format!("({left_out}) IS NOT TRUE"));
            }
        }
        let select = self.outbox.select(&conditions.join(" AND "), Some(reader.batch_rows));
        let has_index_order =
            self.db.dialect() == Dialect::Postgres && self.outbox.layout.seq.is_some();
        let planning = if has_index_order { PREFER_INDEX_ORDER } else { "" };
        let sql = self.db.reading_bytes(&format!("{planning}{select}"));

        let mut page = Page { complete: true, ..Page::default() };
        self.db.scan(sql, &mut |row| page.add(&self.outbox, row)).await?;
        page.complete &= page.batch.len() < reader.batch_rows;

        let Receipt { handles, held, .. } = &page.batch.receipt;
        self.in_flight.lock().await.extend(handles.iter().chain(held).cloned());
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
impl Source for PollSource<'_> {
    async fn read(&self) -> Result<Option<Batch>> {
        let reader = &mut *self.reader.lock().await;
        while !reader.exhausted {
            tokio::select! {
                waited = reader.pace.wait() => waited?,
                () = self.wake.notified() => {}
            }
            let mut page = self.poll(reader).await?;
            reader.pace.adapt(!page.batch.is_empty(), page.complete);
            reader.exhausted = page.complete && reader.horizon.is_some();
            // The rows before an obstacle go out first. The next poll meets it again.
            if !page.batch.is_empty() {
                // An empty poll wouldn't show this: it is also what a deposed relay gets.
                page.batch.receipt.is_exhaustive = page.complete;
                return page.batch.take().map(Some);
            }
            page.obstacle.map_or(Ok(()), Err)?;
        }
        Ok(None)
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let receipt = Receipt::merge(&checkpoints)?;
        for handles in receipt.handles.chunks(MAX_ROWS_PER_SETTLEMENT) {
            let _turn = self.take_turn().await;
            // The application may have deleted a row. One that is still unsent would go round for ever.
            if !self.outbox.settle(&self.db, self.on_sent, handles).await?
                && self.outbox.count_unsent_among(&self.db, handles).await? > 0
            {
                return Err(Error::failed("rows that were sent could not be marked or deleted")
                    .with_help(
                        "check the table's triggers, rules and row-level security policies",
                    ));
            }
            let mut in_flight = self.in_flight.lock().await;
            handles.iter().for_each(|handle| _ = in_flight.remove(handle));
        }
        for handle in receipt.held {
            let mut held = self.held.lock().await;
            self.in_flight.lock().await.remove(&handle);
            held.insert(handle);
        }
        self.has_caught_up.fetch_or(receipt.is_exhaustive, SeqCst);
        Ok(())
    }

    fn progress(&self) -> Progress {
        Progress { has_caught_up: self.has_caught_up.load(SeqCst), ..Progress::default() }
    }

    async fn tend(&self) -> Result<()> {
        let mut held = self.held.lock().await;
        if !held.is_empty() {
            *held = self.lot.rows_held().await?;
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
        // As text, a large number would be compared as a float.
        Dialect::MySql if layout.seq.is_some() => format!("coalesce(max({column}), 'NULL')"),
        _ => format!("quote(max({column}))"),
    };
    let sql =
        format!("SELECT {highest} FROM {} WHERE {}", outbox.quoted_name(), outbox.unsent_sql());
    Ok(format!("({column} > {}) IS NOT TRUE", db.query_one(sql).await?.text(0)))
}
