//! Reading tables at the database's pace, whatever the sink's is.
//!
//! # Why the application never queues behind a drain or a snapshot
//!
//! A query locks its table, so an ALTER TABLE waits for it, and every later statement for that. An
//! open snapshot holds up vacuum and new indexes. So a thread of its own reads the rows, spools those
//! for which the route has no room, and ends the transaction as soon as it has them all.
//!
//! That can still take long, and the spool has a limit. The read is given up if another session waits
//! for it, or if the spool is full and the sink takes nothing. That is an outage like any other, after
//! which the rows are read again. The route hears of it only when it has room for more, so the next
//! read doesn't begin while the sink is still down.
//!
//! A cursor WITH HOLD would put the spool on the database's own disk.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use postroom_model::{Row, Value};
use postroom_pgwal::Connection;

use super::link::ReaderLink;
use crate::base::threads::{self, lock};
use crate::log::link::WAKE_INTERVAL;
use crate::log::spool::{Spool, SpooledRows};
use crate::sql::Database;
use crate::{Error, Result};

const CHUNK_BYTES: usize = 128 << 10;
const MAX_MEMORY_BYTES: usize = 1 << 20;
const MAX_SPOOLED_BYTES: usize = 1 << 30;
/// How long a transaction stays open with a full spool, and a sink that takes nothing.
const STALL_LIMIT: Duration = Duration::from_secs(20);
/// A session that is seen waiting twice gets its way. Until then the read may end by itself.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// `H` says what the rows after it are.
pub(crate) enum Item<H> {
    Heading(H),
    Row(Row),
}

enum Chunk<H> {
    Heading(H),
    InMemory(Vec<Row>),
    Spooled(SpooledRows),
}

struct Queue<H> {
    /// Each with the size of its rows.
    chunks: VecDeque<(Chunk<H>, usize)>,
    memory_bytes: usize,
    spooled_bytes: usize,
    /// Set once the read has ended, or is to be given up.
    ending: Option<Result<()>>,
}

struct Shared<H> {
    queue: Mutex<Queue<H>>,
    changed: Condvar,
}

/// The end that reads the database.
pub(crate) struct Producer<'a, H> {
    shared: &'a Shared<H>,
    link: &'a ReaderLink,
    rows: Vec<Row>,
    size_bytes: usize,
    /// `None` once it has failed.
    spool: Option<Spool>,
}

/// The end that feeds the route.
pub(crate) struct Consumer<'a, H> {
    shared: &'a Shared<H>,
    link: &'a ReaderLink,
    rows: std::vec::IntoIter<Row>,
}

/// Runs `produce` on another thread, where it must end the connection's transaction or drop it.
/// Returns its result, or `None` if `consume` ended first, or the route is stopping.
pub(crate) fn run<H: Send + 'static, T: Send>(
    connection: Connection,
    link: &ReaderLink,
    produce: impl FnOnce(Connection, &mut Producer<'_, H>) -> Result<T> + Send,
    consume: impl FnOnce(&mut Consumer<'_, H>) -> Result<()>,
) -> Result<Option<T>> {
    let queue = Queue { chunks: VecDeque::new(), memory_bytes: 0, spooled_bytes: 0, ending: None };
    let shared = Arc::new(Shared { queue: Mutex::new(queue), changed: Condvar::new() });
    let give_up = {
        let (shared, interrupter) = (shared.clone(), connection.interrupter());
        move |reason: Error| {
            if shared.end(Err(reason)) {
                interrupter.interrupt();
                // A server that is sorting doesn't notice a closed socket.
                _ = threads::spawn("cancel", move || interrupter.cancel_query());
            }
        }
    };
    let (db, pid, give_way) = (link.db.clone(), connection.backend_pid(), give_up.clone());
    let watcher = link.runtime.spawn(async move {
        let reason = until_waited_for(&db, pid).await;
        give_way(reason);
    });
    let (shared, span, fail) = (&*shared, tracing::Span::current(), give_up.clone());
    std::thread::scope(|scope| {
        let producing = scope.spawn(move || {
            let (rows, spool) = (Vec::new(), Some(Spool::default()));
            let mut producer = Producer { shared, link, rows, size_bytes: 0, spool };
            let produced = span.in_scope(|| produce(connection, &mut producer));
            watcher.abort();
            producer.queue_rows_in_memory();
            produced.map_err(fail).ok().filter(|_| shared.end(Ok(())))
        });
        let consumed = consume(&mut Consumer { shared, link, rows: Vec::new().into_iter() });
        give_up(stopped());
        let produced = producing.join().map_err(|_| Error::failed("reading the tables failed"))?;
        consumed.map(|()| produced)
    })
}

fn stopped() -> Error {
    Error::outage("the route has stopped")
}

/// postroom's own statements wait only briefly, and are tried again.
pub(crate) async fn until_waited_for(db: &Database, pid: i32) -> Error {
    let sql = format!(
        "SELECT pid FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
         WHERE CASE WHEN NOT granted THEN {pid} = ANY (pg_blocking_pids(pid)) END
           AND application_name IS DISTINCT FROM 'postroom' LIMIT 1"
    );
    let mut was_waited_for = false;
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        // A lost database is for others to notice.
        match db.optional_value::<i32>(&sql).await.ok().flatten() {
            Some(waiter) if was_waited_for => {
                return Error::outage(format!(
                    "gave way to server process {waiter}, which was waiting for a lock"
                ))
                .with_fix("none is needed; the rows are read again");
            }
            waiter => was_waited_for = waiter.is_some(),
        }
    }
}

impl<H> Shared<H> {
    /// Returns false if it had ended already. The rows of a read that is to be repeated are dropped.
    fn end(&self, ending: Result<()>) -> bool {
        let queue = &mut *lock(&self.queue);
        if queue.ending.is_some() {
            return false;
        }
        if ending.as_ref().is_err_and(Error::is_outage) {
            queue.chunks.clear();
        }
        queue.ending = Some(ending);
        self.changed.notify_all();
        true
    }

    fn push(&self, chunk: Chunk<H>, size_bytes: usize) {
        let queue = &mut *lock(&self.queue);
        if queue.ending.is_none() {
            *queue.bytes_of(&chunk) += size_bytes;
            queue.chunks.push_back((chunk, size_bytes));
            self.changed.notify_all();
        }
    }

    fn wait<'q>(&self, queue: MutexGuard<'q, Queue<H>>) -> MutexGuard<'q, Queue<H>> {
        self.changed.wait_timeout(queue, WAKE_INTERVAL).unwrap_or_else(PoisonError::into_inner).0
    }
}

impl<H> Queue<H> {
    fn bytes_of(&mut self, chunk: &Chunk<H>) -> &mut usize {
        match chunk {
            Chunk::Spooled(_) => &mut self.spooled_bytes,
            Chunk::Heading(_) | Chunk::InMemory(_) => &mut self.memory_bytes,
        }
    }
}

impl<H> Producer<'_, H> {
    pub(crate) fn heading(&mut self, heading: H) -> Result<()> {
        self.queue_rows()?;
        self.shared.push(Chunk::Heading(heading), 0);
        Ok(())
    }

    pub(crate) fn row(&mut self, row: Row) -> Result<()> {
        let size = |value: &Value| size_of::<Value>() + value.bytes().map_or(0, |b| b.len());
        self.size_bytes += size_of::<Row>() + row.iter().map(size).sum::<usize>();
        self.rows.push(row);
        if self.size_bytes >= CHUNK_BYTES { self.queue_rows() } else { Ok(()) }
    }

    fn queue_rows(&mut self) -> Result<()> {
        while !self.rows.is_empty() {
            let spool = match self.wait_for_room()? {
                Room::InMemory => None,
                Room::InSpool => self.spool.as_mut(),
            };
            match spool.map(|spool| spool.write(&self.rows)) {
                None => self.queue_rows_in_memory(),
                Some(Ok(spooled)) => {
                    self.rows.clear();
                    self.shared.push(Chunk::Spooled(spooled), std::mem::take(&mut self.size_bytes));
                }
                Some(Err(error)) => {
                    self.spool = None;
                    Error::failed(format!("cannot keep rows in a temporary file: {error}"))
                        .with_fix("point TMPDIR at a folder with room for 1 GiB")
                        .warn();
                }
            }
        }
        Ok(())
    }

    fn queue_rows_in_memory(&mut self) {
        let rows = Chunk::InMemory(std::mem::take(&mut self.rows));
        self.shared.push(rows, std::mem::take(&mut self.size_bytes));
    }

    fn wait_for_room(&self) -> Result<Room> {
        let (mut queue, mut progress) = (lock(&self.shared.queue), None);
        let mut progressed_at = Instant::now();
        while queue.ending.is_none() && !self.link.is_stopping() {
            if queue.memory_bytes < MAX_MEMORY_BYTES {
                return Ok(Room::InMemory);
            }
            if queue.spooled_bytes < MAX_SPOOLED_BYTES && self.spool.is_some() {
                return Ok(Room::InSpool);
            }
            let now = Some((self.link.delivered(), queue.chunks.len()));
            if std::mem::replace(&mut progress, now) != now {
                progressed_at = Instant::now();
            } else if progressed_at.elapsed() >= STALL_LIMIT {
                let reason = Error::outage("ended the transaction, as the sink was taking nothing")
                    .with_fix("get the sink working; the rows are then read again");
                reason.warn();
                return Err(reason);
            }
            queue = self.shared.wait(queue);
        }
        Err(stopped())
    }
}

enum Room {
    InMemory,
    InSpool,
}

impl<H> Consumer<'_, H> {
    /// `None` after the last, or once the route is stopping.
    pub(crate) fn next(&mut self) -> Result<Option<Item<H>>> {
        loop {
            if let Some(row) = self.rows.next() {
                return Ok(Some(Item::Row(row)));
            }
            let rows = match self.next_chunk()? {
                None => return Ok(None),
                Some(Chunk::Heading(heading)) => return Ok(Some(Item::Heading(heading))),
                Some(Chunk::InMemory(rows)) => rows,
                Some(Chunk::Spooled(rows)) => rows.read().map_err(|error| {
                    Error::outage(format!("cannot read rows from a temporary file: {error}"))
                })?,
            };
            self.rows = rows.into_iter();
        }
    }

    fn next_chunk(&self) -> Result<Option<Chunk<H>>> {
        let mut queue = lock(&self.shared.queue);
        while !self.link.is_stopping() {
            if let Some((chunk, size_bytes)) = queue.chunks.pop_front() {
                *queue.bytes_of(&chunk) -= size_bytes;
                self.shared.changed.notify_all();
                return Ok(Some(chunk));
            }
            if let Some(ending) = &queue.ending {
                return ending.clone().map(|()| None);
            }
            queue = self.shared.wait(queue);
        }
        Ok(None)
    }
}
