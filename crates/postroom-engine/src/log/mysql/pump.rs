//! Reading a dump on a thread of its own, so that the reader never waits longer than it means to.
//!
//! # Why no XA transaction is missed
//!
//! One that was prepared before a route's first position, and commits after it, is in no snapshot, and
//! its rows lie behind the reader. Few users may list prepared transactions. So when such a commit
//! comes, the dump begins again from ever earlier files, until it has passed the rows on its way.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use postroom_binlog::{Connection, Event, FilePosition, Interrupter, Point, Position, Stream};

use super::bookmark::FIRST_OFFSET;
use super::server::{dump, texts};
use super::{Scope, Server, explain, offset_of};
use crate::base::threads::{self, lock};
use crate::{Error, Result};

/// So much of the binlog waits for the reader, and one transaction more.
const MAX_QUEUED_BYTES: u64 = 128 << 10;
const MAX_QUEUED_EVENTS: usize = 256;

/// Dropping it ends the dump.
pub(super) struct Pump(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Result<Event>>,
    size_bytes: u64,
    is_closed: bool,
    interrupter: Option<Interrupter>,
}

impl Pump {
    pub(super) fn start(
        server: &Server,
        connection: Connection,
        scope: &Scope,
        from: &Position,
    ) -> Result<Self> {
        let (pump, server, scope) = (Self(Arc::default()), server.clone(), scope.clone());
        let (stream, shared) = (pump.0.open(connection, &scope, from)?, pump.0.clone());
        threads::spawn("binlog-dump", move || {
            if let Err(error) = shared.run(&server, &scope, stream) {
                shared.push(Err(error), 0);
            }
        })?;
        Ok(pump)
    }

    pub(super) fn has_more(&self) -> bool {
        !lock(&self.0.queue).events.is_empty()
    }

    /// Waits this long for events, and moves all that there are to `events`, which is empty.
    pub(super) fn take(&self, events: &mut VecDeque<Result<Event>>, timeout: Duration) {
        let is_empty = |queue: &mut Queue| queue.events.is_empty();
        let waited = self.0.changed.wait_timeout_while(lock(&self.0.queue), timeout, is_empty);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if queue.is_full() {
            self.0.changed.notify_all();
        }
        std::mem::swap(&mut queue.events, events);
        queue.size_bytes = 0;
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        let mut queue = lock(&self.0.queue);
        queue.is_closed = true;
        queue.interrupter.iter().for_each(Interrupter::interrupt);
        self.0.changed.notify_all();
    }
}

impl Queue {
    fn is_full(&self) -> bool {
        self.size_bytes >= MAX_QUEUED_BYTES || self.events.len() >= MAX_QUEUED_EVENTS
    }
}

impl Shared {
    fn open(&self, connection: Connection, scope: &Scope, from: &Position) -> Result<Stream> {
        let mut queue = lock(&self.queue);
        if queue.is_closed {
            return Err(Error::outage("the route has stopped"));
        }
        queue.interrupter = Some(connection.interrupter());
        drop(queue);
        let own = scope.clone();
        let wanted = move |db: &str, table: &str| own.follows(db, table) || own.is_state(db, table);
        dump(connection, from, scope.wants_queries, wanted).map_err(explain)
    }

    fn run(&self, server: &Server, scope: &Scope, mut stream: Stream) -> Result<()> {
        let mut last = stream.position().read;
        loop {
            let mut event = stream.next_event().map_err(explain)?;
            if let Event::CommitWithoutPrepare { position, .. } = &event {
                // A dump by GTID may have skipped to here, so only this says where the commit is.
                let end = &position.read.file;
                let file = FilePosition::new(&end.name, end.offset.saturating_sub(1));
                let read = Point { file, gtids: last.gtids.clone() };
                for file in earlier_starts(&mut server.connect()?, &read.file)? {
                    let replay_from = Some(Point { file, gtids: None });
                    let from = Position { read: read.clone(), replay_from };
                    stream = self.open(server.connect()?, scope, &from)?;
                    event = stream.next_event().map_err(explain)?;
                    while matches!(event, Event::Progress(_)) {
                        event = stream.next_event().map_err(explain)?;
                    }
                    if !matches!(event, Event::CommitWithoutPrepare { .. }) {
                        break;
                    }
                }
            }
            let now = &event.position().read;
            let size_bytes = offset_of(&now.file).saturating_sub(offset_of(&last.file));
            last.clone_from(now);
            if !self.push(Ok(event), size_bytes) {
                return Ok(());
            }
        }
    }

    /// Waits for room. False once nobody reads any more.
    fn push(&self, event: Result<Event>, size_bytes: u64) -> bool {
        let must_wait = |queue: &mut Queue| queue.is_full() && !queue.is_closed;
        let waited = self.changed.wait_while(lock(&self.queue), must_wait);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
        if queue.events.is_empty() {
            self.changed.notify_all();
        }
        queue.events.push_back(event);
        queue.size_bytes = queue.size_bytes.saturating_add(size_bytes);
        !queue.is_closed
    }
}

/// The starts of the file that has `place`, of files ever further back, and of the oldest.
fn earlier_starts(connection: &mut Connection, place: &FilePosition) -> Result<Vec<FilePosition>> {
    let files = connection.rows("SHOW BINARY LOGS").map_err(explain)?;
    let starts = files.iter().map(texts).map(|[name]| FilePosition::new(&name, FIRST_OFFSET));
    let starts = Vec::from_iter(starts.filter(|start| start < place));
    let (count, newest_first) = (starts.len(), (1_usize..).zip(starts.into_iter().rev()));
    Ok(newest_first.filter(|(n, _)| n.is_power_of_two() || *n == count).map(|it| it.1).collect())
}
