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
use tokio::sync::{Mutex, Notify};

use self::floor::Floor;
use self::pace::Pace;
use super::reading::OpenOutbox;
use super::{Handle, MAX_ROWS_PER_SETTLEMENT, Outbox, OutboxRow, OutboxSpec};
use crate::log::batch::{BatchBuilder, SourceCheckpoint};
use crate::pipeline::{BATCH_BYTES, Batch, Checkpoint, Progress, Source, StreamId};
use crate::sql::Database;
use crate::store::HeldLanes;
use crate::{Error, Result};

/// Batches start small, since nothing is known yet of the size of the rows.
const FIRST_BATCH_ROWS: usize = 32;
const MAX_BATCH_ROWS: usize = 4000;

pub(super) struct PollSource {
    open: Arc<OpenOutbox>,
    wake: Arc<Notify>,
    /// The condition for a row being this relay's to send.
    own_rows: String,
    /// Set if that can't include the fence, because the leases are in another database.
    remote_lanes: Option<HeldLanes>,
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

impl PollSource {
    pub(super) async fn open(
        open: &Arc<OpenOutbox>,
        spec: &OutboxSpec,
        lanes: &HeldLanes,
        once: bool,
        wake: &Arc<Notify>,
    ) -> Result<Self> {
        let OpenOutbox { db, outbox, state, .. } = &**open;
        let reader = Reader {
            floor: Floor::new(outbox),
            pace: Pace::new(db, outbox, spec).await?,
            batch_rows: FIRST_BATCH_ROWS,
            horizon: if once { Some(horizon(db, outbox).await?) } else { None },
            exhausted: false,
        };
        let fence = state.are_with_own_table().then(|| lanes.fence_sql());
        Ok(Self {
            open: open.clone(),
            wake: wake.clone(),
            remote_lanes: fence.is_none().then(|| lanes.clone()),
            own_rows: fence.unwrap_or("1 = 1".to_owned()) + &in_lanes_sql(outbox, lanes),
            in_flight: Mutex::default(),
            turn: db.syntax().has_one_writer().then(Mutex::default),
            reader: Mutex::new(reader),
            has_caught_up: AtomicBool::new(false),
        })
    }

    async fn take_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.turn.as_ref()?.lock().await)
    }

    async fn poll(&self, reader: &mut Reader) -> Result<Page> {
        let _turn = self.take_turn().await;
        let OpenOutbox { db, outbox, rows, .. } = &*self.open;
        let attempt = reader.floor.before_poll(db).await?;
        let in_flight = match &*self.in_flight.lock().await {
            handles if handles.is_empty() => None,
            handles => Some(format!("({}) IS NOT TRUE", outbox.is_among(handles.iter())?)),
        };
        // After that copy, since a row leaves the set only once its event is parked.
        let mut conditions = vec![rows.is_waiting_sql().await?, self.own_rows.clone()];
        conditions.extend(
            [attempt.condition.clone(), reader.horizon.clone(), in_flight].into_iter().flatten(),
        );
        let select = outbox.select(&conditions.join(" AND "), Some(reader.batch_rows));
        let planning = outbox.layout.seq.as_ref().map_or("", |_| outbox.sql().before_polling());
        let sql = db.reading_bytes(&format!("{planning}{select}"));

        let mut page = Page { complete: true, ..Page::default() };
        db.scan(sql, &mut |row| page.add(outbox, row.into_values())).await?;
        if !page.batch.is_empty() {
            self.open.require_unchanged().await?;
            if let Some(lanes) = &self.remote_lanes {
                lanes.check_fence().await?;
            }
        }
        page.complete &= page.batch.len() < reader.batch_rows;
        self.in_flight.lock().await.extend(page.batch.checkpoint.handles.iter().cloned());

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
                page.batch.checkpoint.is_exhaustive = page.complete;
                return page.batch.take().map(Some);
            }
            page.obstacle.map_or(Ok(()), Err)?;
        }
        Ok(None)
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let checkpoint = SourceCheckpoint::merge(&checkpoints)?;
        for handles in checkpoint.handles.chunks(MAX_ROWS_PER_SETTLEMENT) {
            let _turn = self.take_turn().await;
            let OpenOutbox { db, outbox, rows, on_sent, .. } = &*self.open;
            let sent = rows.unless_parked(handles).await?;
            // The application may have deleted a row. One that is still unsent would go round for ever.
            if !sent.is_empty()
                && !outbox.settle(db, *on_sent, &sent).await?
                && outbox.count_unsent_among(db, &sent).await? > 0
            {
                return Err(Error::failed("rows that were sent could not be marked or deleted")
                    .with_fix(
                        "check the table's triggers, rules and row-level security policies",
                    ));
            }
            let mut in_flight = self.in_flight.lock().await;
            handles.iter().for_each(|handle| _ = in_flight.remove(handle));
        }

        self.has_caught_up.fetch_or(checkpoint.is_exhaustive, SeqCst);
        Ok(())
    }

    fn progress(&self) -> Progress {
        Progress { has_caught_up: self.has_caught_up.load(SeqCst), ..Progress::default() }
    }
}

/// Empty if the relay holds every lane.
fn in_lanes_sql(outbox: &Outbox, HeldLanes { lanes, lane_count, .. }: &HeldLanes) -> String {
    if lanes.len() == *lane_count {
        return String::new();
    }
    let key = outbox.quote(outbox.layout.key.as_ref().unwrap_or(&outbox.layout.id));
    let numbers: Vec<_> = lanes.iter().map(|lane| lane.number.to_string()).collect();
    format!(
        " AND coalesce({}, 0) % {lane_count} IN ({})",
        outbox.sql().hash_sql(&key),
        numbers.join(", ")
    )
}

/// Ends a `--once` even if writers outrun it. A prefix of the order is a prefix of each key.
async fn horizon(db: &Database, outbox: &Outbox) -> Result<String> {
    let layout = &outbox.layout;
    let Some(column) = layout.seq.as_ref().or(layout.created_at.as_ref()) else {
        return Ok("1 = 1".to_owned());
    };
    let (kind, column) = (column.kind, outbox.quote(column));
    let highest = outbox.sql().highest_sql(&column, kind);
    let sql =
        format!("SELECT {highest} FROM {} WHERE {}", outbox.quoted_name(), outbox.unsent_sql());
    Ok(format!("({column} > {}) IS NOT TRUE", db.value::<String>(sql).await?))
}
