//! Polling: read the unsent rows in sequence order, and mark them once they are durable.
//!
//! # Why no row is lost, and keys stay in order
//!
//! There is no cursor. Each poll asks, in one snapshot, for the lowest unsent rows that aren't
//! already on their way. A row whose transaction commits late is simply in a later answer. When a
//! key's writers conflict, its earlier event was committed before its later one drew its final
//! number, so a snapshot that shows the later shows the earlier too, and sorts it first. A start is
//! refused where nothing ensures that.
//!
//! A poll reads only rows with no `not_before`. If a timed row turns out to be due, what the poll
//! read is dropped, and all the due rows are listed in one order.
//!
//! `seq > last` would be cheaper, and loses every row that commits after a higher one was read.
//! `created_at` is the start of a transaction, not its turn, and reorders. [`floor`] has the one
//! shortcut that is safe.

mod floor;
mod holes;
mod in_flight;
mod pace;
mod sweep;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use tokio::sync::{Mutex, Notify};

use self::floor::Floor;
use self::in_flight::InFlight;
use self::pace::Pace;
use super::reading::OpenOutbox;
use super::row_queue::RowQueue;
use super::tenants::Member;
use super::{MAX_ROWS_PER_SETTLEMENT, Outbox, OutboxRow, OutboxSpec};
use crate::log::batch::{BatchBuilder, SourceCheckpoint};
use crate::log::postgres::wait_until_flushed;
use crate::pipeline::{BATCH_BYTES, Batch, Checkpoint, Progress, Source, StreamId};
use crate::sql::{Database, Fields};
use crate::store::{HeldLanes, SourceRows};
use crate::{Error, Result};

/// Batches start small, since nothing is known yet of the size of the rows.
const FIRST_BATCH_ROWS: usize = 32;
const MAX_BATCH_ROWS: usize = 4000;
/// Each list sorts all the timed rows that are due, so it serves many batches.
const MAX_LISTED_ROWS: usize = 50_000;

pub(super) struct PollSource {
    open: Arc<OpenOutbox>,
    wake: Arc<Notify>,
    /// The condition for a row being this relay's to send.
    own_rows: String,
    /// Set if that can't include the fence, because the leases are in another database.
    remote_lanes: Option<HeldLanes>,
    /// A row leaves this set only after its mark is committed, and a poll copies the set before it
    /// takes its snapshot. So each row on its way is either left out by name or seen as sent.
    in_flight: Mutex<InFlight>,
    /// Whether a row can be read before its commit is on disk.
    has_lazy_commits: bool,
    /// SQLite can give a deleted row's number to a new row at once, which a poll that overlapped
    /// the deletion would then leave out. There, polling and settling take turns.
    turn: Option<Mutex<()>>,
    reader: Mutex<Reader>,
    has_caught_up: AtomicBool,
    tenant: Option<Arc<Member>>,
}

struct Reader {
    floor: Floor,
    pace: Pace,
    batch_rows: usize,
    /// For `--once`: the condition for having been there at the start.
    horizon: Option<String>,
    exhausted: bool,
    /// What is left of the last list, and whether that had all the due rows.
    listed: (RowQueue, bool),
    /// Changes when the table's numbers start again.
    lifetime: Option<String>,
}

/// What one poll found.
#[derive(Default)]
struct Page {
    batch: BatchBuilder,
    /// The rows' numbers, if they have any.
    numbers: Vec<i64>,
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
            listed: (RowQueue::new([]), false),
            lifetime: None,
        };
        let fence = state.are_with_own_table().then(|| lanes.fence_sql());
        Ok(Self {
            open: open.clone(),
            wake: wake.clone(),
            remote_lanes: fence.is_none().then(|| lanes.clone()),
            own_rows: fence.unwrap_or("1 = 1".to_owned()) + &in_lanes_sql(outbox, lanes),
            in_flight: Mutex::default(),
            has_lazy_commits: outbox.sql().has_lazy_commits(db).await?,
            turn: db.syntax().has_one_writer().then(Mutex::default),
            reader: Mutex::new(reader),
            has_caught_up: AtomicBool::new(false),
            tenant: None,
        })
    }

    pub(super) fn of_tenant(self, tenant: Option<Arc<Member>>) -> Self {
        Self { tenant, ..self }
    }

    async fn may_doze(&self) -> Result<bool> {
        match &self.tenant {
            Some(tenant) if self.in_flight.lock().await.is_empty() => tenant.may_doze().await,
            _ => Ok(false),
        }
    }

    async fn take_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.turn.as_ref()?.lock().await)
    }

    async fn next_page(&self, reader: &mut Reader) -> Result<Page> {
        let _turn = self.take_turn().await;
        let mut page = if reader.listed.0.is_empty() { self.poll(reader).await? } else { None };
        if !reader.listed.0.is_empty() {
            page = Some(self.load_listed(reader).await?);
        }
        let page = page.unwrap_or_default();
        if !page.batch.is_empty() {
            if self.has_lazy_commits {
                wait_until_flushed(&self.open.db).await?;
            }
            self.open.require_unchanged().await?;
            if let Some(lanes) = &self.remote_lanes {
                lanes.check_fence().await?;
            }
        }
        self.in_flight.lock().await.add(&page.batch.checkpoint.rows);
        Ok(page)
    }

    /// Narrows a condition to the rows that are this run's to send.
    fn is_own_sql(&self, reader: &Reader, condition: &str) -> String {
        let horizon = reader.horizon.as_deref().unwrap_or("1 = 1");
        format!("{condition} AND {} AND {horizon}", self.own_rows)
    }

    async fn is_to_read_sql(&self, reader: &Reader) -> Result<String> {
        Ok(self.is_own_sql(reader, &self.open.rows.is_waiting_sql().await?))
    }

    /// Done in the pause between two polls, where it delays no event.
    async fn maintain_floor(&self, reader: &mut Reader) -> Result<()> {
        if !self.open.rows.may_be_linked() || !reader.listed.0.is_empty() {
            return Ok(());
        }
        let _turn = self.take_turn().await;
        let exclusion = self.in_flight.lock().await.exclusion(&self.open.outbox)?;
        reader
            .floor
            .maintain(&self.open, &(self.own_rows.clone() + &and(&exclusion.condition)))
            .await
    }

    /// `None` if it has listed rows instead, or has to be made again.
    async fn poll(&self, reader: &mut Reader) -> Result<Option<Page>> {
        let OpenOutbox { db, outbox, .. } = &*self.open;
        let exclusion = self.in_flight.lock().await.exclusion(outbox)?;
        // After that copy, since a row leaves the set only once its event is parked.
        let has_parked = self.open.rows.may_be_linked();
        let attempt = reader.floor.before_poll(&self.open).await?;
        let is_waiting = self.open.rows.is_waiting_above_sql(attempt.bottom).await?;
        let is_to_read = self.is_own_sql(reader, &is_waiting);
        let is_new = is_to_read.clone() + &and(&exclusion.condition);
        // Before there is a floor, a poll takes as long as there are parked rows.
        let db = &if has_parked && attempt.bottom.is_none() {
            db.without_time_limit()
        } else {
            db.clone()
        };

        let select = outbox
            .select_untimed(&(is_new.clone() + &and(&attempt.condition)), Some(reader.batch_rows));
        let planning = outbox.layout.seq.as_ref().map_or("", |_| outbox.sql().before_polling());
        // Asked afterwards, so it shows any timed row that was due when the others were read.
        let any_due = outbox.any_fallen_due_sql(&is_to_read).unwrap_or("NULL".to_owned());
        let lifetime = outbox.sql().lifetime_sql(outbox);
        let probe =
            format!("SELECT ({any_due}) AS postroom_is_due, {lifetime} AS postroom_lifetime");

        let (mut page, mut probed, mut is_reading) =
            (Page { complete: true, ..Page::default() }, None, true);
        let mut take = |row: Fields| {
            if row.width() == 2 {
                probed = Some(row);
            } else if page.batch.weight_bytes() >= 2 * BATCH_BYTES {
                // Cutting an answer short costs its connection, so rows may overshoot the aim by some.
                page.complete = false;
                return ControlFlow::Break(());
            } else if is_reading {
                is_reading = page.add(outbox, outbox.read_selected(row.into_values()));
            }
            ControlFlow::Continue(())
        };
        db.scan(db.reading_bytes(&format!("{planning}{select}; {probe}")), &mut take).await?;
        let probed = match probed {
            Some(row) => row,
            None => db.query_one(db.reading_bytes(&probe)).await?,
        };

        let lifetime = probed.optional("postroom_lifetime")?;
        let before = std::mem::replace(&mut reader.lifetime, lifetime);
        // Even after a poll from the bottom, which may have come before the first new row.
        if before.is_some() && before != reader.lifetime {
            reader.floor.take_down();
            return Ok(None);
        }
        let may_be_parked = has_parked && attempt.bottom.is_some();
        if probed.is_true("postroom_is_due")? && (!may_be_parked || self.is_any_due(reader).await?)
        {
            let is_new = self.is_to_read_sql(reader).await? + &and(&exclusion.condition);
            let handles = outbox.list_due(db, &is_new, MAX_LISTED_ROWS).await?;
            if self.in_flight.lock().await.notices_reuse(&exclusion, handles.iter()) {
                return Ok(None);
            }
            let is_all = handles.len() < MAX_LISTED_ROWS;
            reader.listed = (RowQueue::new(handles), is_all);
            return Ok(Some(Page { complete: true, ..Page::default() }));
        }
        let handles = page.batch.checkpoint.rows.iter().map(|row| &row.0);
        if self.in_flight.lock().await.notices_reuse(&exclusion, handles) {
            return Ok(None);
        }
        page.complete &= page.batch.len() < reader.batch_rows;
        let (first, last) = (page.numbers.first().copied(), page.numbers.last().copied());
        reader.floor.after_poll(attempt, first, last, page.complete);
        page.numbers.iter().for_each(|number| reader.floor.note_found(*number));
        if let Some(row_bytes) = page.batch.weight_bytes().checked_div(page.batch.len()) {
            let fitting = BATCH_BYTES / row_bytes;
            reader.batch_rows = fitting.min(reader.batch_rows * 4).clamp(1, MAX_BATCH_ROWS);
        }
        Ok(Some(page))
    }

    async fn is_any_due(&self, reader: &Reader) -> Result<bool> {
        let OpenOutbox { db, outbox, .. } = &*self.open;
        match outbox.any_fallen_due_sql(&self.is_to_read_sql(reader).await?) {
            Some(any_due) => db.has_rows(db.reading_bytes(&any_due)).await,
            None => Ok(false),
        }
    }

    async fn load_listed(&self, reader: &mut Reader) -> Result<Page> {
        let OpenOutbox { db, outbox, .. } = &*self.open;
        let condition =
            format!("({} AND {}) IS TRUE", self.is_to_read_sql(reader).await?, outbox.is_due_sql());
        let (queue, is_all) = &mut reader.listed;
        let rows = queue.load(db, outbox, &condition).await?;
        let mut page = Page { complete: *is_all && queue.is_empty(), ..Page::default() };
        for OutboxRow { entry, row, .. } in rows {
            page.batch.push(entry, Some(outbox.require_handle(row)?));
        }
        Ok(page)
    }
}

impl Page {
    /// Returns whether the row could be read.
    fn add(&mut self, outbox: &Outbox, row: Result<OutboxRow>) -> bool {
        let added = row.and_then(|OutboxRow { entry, row, seq, .. }| {
            self.batch.push(entry, Some(outbox.require_handle(row)?));
            self.numbers.extend(seq);
            Ok(())
        });
        let Err(error) = added else { return true };
        (self.obstacle, self.complete) = (Some(error), false);
        false
    }
}

#[async_trait]
impl Source for PollSource {
    async fn read(&self) -> Result<Option<Batch>> {
        let reader = &mut *self.reader.lock().await;
        while !reader.exhausted {
            self.maintain_floor(reader).await?;
            tokio::select! {
                waited = reader.pace.wait() => waited?,
                () = self.wake.notified() => {}
            }
            let mut page = self.next_page(reader).await?;
            reader.pace.adapt(!page.batch.is_empty(), page.complete);
            reader.exhausted = page.complete && reader.horizon.is_some();
            // The rows before an obstacle go out first. The next poll meets it again.
            if !page.batch.is_empty() {
                // An empty poll wouldn't show this: it is also what a deposed relay gets.
                page.batch.checkpoint.is_exhaustive = page.complete;
                self.tenant.iter().for_each(|tenant| tenant.bell.stay_awake());
                return page.batch.take().map(Some);
            }
            page.obstacle.map_or(Ok(()), Err)?;
            if page.complete && reader.listed.0.is_empty() && self.may_doze().await? {
                break;
            }
        }
        Ok(None)
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let checkpoint = SourceCheckpoint::merge(&checkpoints)?;
        for rows in checkpoint.rows.chunks(MAX_ROWS_PER_SETTLEMENT) {
            let _turn = self.take_turn().await;
            self.open.settle(rows).await?;
            self.in_flight.lock().await.remove_oldest(rows.len());
        }

        self.has_caught_up.fetch_or(checkpoint.is_exhaustive, SeqCst);
        Ok(())
    }

    fn progress(&self) -> Progress {
        Progress { has_caught_up: self.has_caught_up.load(SeqCst), ..Progress::default() }
    }
}

/// Goes after another condition.
fn and(condition: &Option<String>) -> String {
    condition.as_ref().map(|sql| format!(" AND {sql}")).unwrap_or_default()
}

/// Empty if the relay holds every lane.
fn in_lanes_sql(outbox: &Outbox, HeldLanes { lanes, lane_count, .. }: &HeldLanes) -> String {
    if lanes.len() == *lane_count {
        return String::new();
    }
    // A key within a column's JSON can't be hashed here, so the first lane gets all such rows.
    let key = match (&outbox.layout.key, outbox.layout.has_key()) {
        (None, true) => "NULL".to_owned(),
        (key, _) => outbox.quote(key.as_ref().unwrap_or(&outbox.layout.id)),
    };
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
        format!("SELECT {highest} FROM {} WHERE {}", outbox.quoted_name(), outbox.to_send_sql());
    Ok(format!("({column} > {}) IS NOT TRUE", db.value::<String>(sql).await?))
}
