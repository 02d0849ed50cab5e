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
pub(super) mod feed;
mod held;
pub(super) mod link;
pub(crate) mod publication;
mod reader;
pub(crate) mod slot;
mod stream;
pub(crate) mod unread;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use postroom_pgwal::{ConnectConfig, Connection, Lsn};
use tokio::task::spawn_blocking;

pub(super) use self::cursor::Place;
use self::cursor::{Cursor, History};
use self::link::ReaderHandle;
use self::reader::{Beginning, Reader};
use super::receipt::Receipt;
use crate::config::OnSent;
use crate::db::Database;
use crate::db::postgres::explain_replication;
use crate::outbox::{Handle, Outbox};
use crate::pipeline::{Batch, Checkpoint, Memo, Progress, Source, StreamId};
use crate::retry::Backoff;
use crate::state::{Phase, RouteState, Routes, SlotState};
use crate::threads::lock;
use crate::{Error, Result};

const SESSION_SETTINGS: [(&str, &str); 4] = [
    // A frozen reader holds the slot for this long; the default is a minute.
    ("wal_sender_timeout", "6s"),
    // A drain takes as long as the sink does, and creating a slot as long as other transactions do.
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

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

pub(crate) async fn connect(config: &ConnectConfig) -> Result<Connection> {
    connect_with(config, &[]).await
}

pub(super) async fn connect_with(
    config: &ConnectConfig,
    settings: &'static [(&str, &str)],
) -> Result<Connection> {
    let owned = config.clone();
    let connect = move || Connection::connect(&owned, &[&SESSION_SETTINGS, settings].concat());
    let connection = spawn_blocking(connect).await;
    connection.map_err(|error| Error::failed(error.to_string()))?.map_err(|error| {
        let lacks_right = matches!(&error, postroom_pgwal::Error::Server(e) if e.code == "42501");
        let error = explain_replication(error).context("cannot open a replication connection");
        if !lacks_right {
            return error;
        }
        let role = postroom::Dialect::Postgres.identifier(&config.user);
        error.with_help(format!("ALTER ROLE {role} REPLICATION;"))
    })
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
            true => Some(present_position(db, &routes, &state.name).await?),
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
            drains_sent_rows: !state.is_owner() && has_owner(&routes, state).await?,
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

    /// A commit is in the WAL before it is visible, for long if it waits for a synchronous standby.
    /// So a mark that misses is made again, until the rows' transactions are known to be visible. A
    /// row that is still missing then was deleted by the application.
    async fn settle_rows(&self, receipt: &Receipt) -> Result<()> {
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(500));
        let mut all_visible = receipt.xids.is_empty();
        loop {
            if self.outbox.settle(&self.db, self.on_sent, &receipt.handles).await? || all_visible {
                return Ok(());
            }
            while !all_visible {
                let snapshot = self.db.query_one("SELECT pg_current_snapshot()".to_owned()).await?;
                all_visible = receipt.xids.iter().all(|xid| is_visible(*xid, snapshot.text(0)));
                if !all_visible {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
            }
        }
    }
}

#[async_trait]
impl Source for TailSource {
    async fn read(&self) -> Result<Option<Batch>> {
        self.reader.next_batch().await
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        let receipt = Receipt::merge(&checkpoints)?;
        if !receipt.handles.is_empty() {
            self.settle_rows(&receipt).await?;
        }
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
        connection.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        connection.query("SELECT 1").map(|_| connection)
    };
    let connection = spawn_blocking(begin).await.map_err(crashed)?.map_err(explain_replication)?;
    let end = present_position(db, &Routes::new(db, &outbox.table.name), &state.name).await?;
    let server = db.server().ok_or_else(|| Error::failed("tailing needs the database's URL"))?;
    let second = connect_with(server, &held::SESSION_SETTINGS).await?;
    let (outbox, slot) = (outbox.clone(), slot.name.clone());
    let held = spawn_blocking(move || held::rows(second, &outbox, &slot, end));
    Ok((connection, held.await.map_err(crashed)??))
}

/// Another route's marks say nothing of what this one has sent.
async fn has_owner(routes: &Routes, state: &RouteState) -> Result<bool> {
    Ok(routes.all().await?.iter().any(|other| other.outbox == state.outbox && other.is_owner()))
}

/// A position after every commit so far. The stream is sure to pass it, since this statement's own
/// commit comes after it.
async fn present_position(db: &Database, routes: &Routes, route: &str) -> Result<Lsn> {
    let write = routes.update_sql(route, "started_at = now()");
    let sql =
        format!("SET LOCAL synchronous_commit = local; {write} SELECT pg_current_wal_insert_lsn()");
    db.query_one(sql).await?.parse(0)
}

/// Whether a committed transaction shows in a snapshot, given as `xmin:xmax:running,…`. The WAL has
/// only the low half of a transaction's id, which wraps around.
pub(super) fn is_visible(xid: u32, snapshot: &str) -> bool {
    let mut ids = snapshot.split([':', ',']).skip(1).filter_map(|id| id.parse::<u64>().ok());
    let began_before = ids.next().is_some_and(|xmax| (xid.wrapping_sub(xmax as u32) as i32) < 0);
    began_before && ids.all(|running| running as u32 != xid)
}

#[cfg(test)]
mod tests {
    use super::is_visible;

    #[test]
    fn visibility_survives_the_wraparound_of_ids() {
        assert!(is_visible(11, "10:20:10,14"));
        assert!(!is_visible(14, "10:20:10,14") && !is_visible(20, "10:20:"));
        let wrapped = format!("{}:{}:", u32::MAX, (1u64 << 32) + 5);
        assert!(is_visible(u32::MAX - 1, &wrapped) && is_visible(4, &wrapped));
        assert!(!is_visible(5, &wrapped));
    }
}
