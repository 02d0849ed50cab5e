//! The [link](crate::log::link) of a slot's reader, which also carries the positions to confirm.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use postroom_pgwal::{Connection, Interrupter, Lsn, Silence};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::synchronous;
use crate::Result;
use crate::base::retry::Trouble;
use crate::log::link::{Link, ReaderThread, WAKE_INTERVAL};
use crate::pipeline::Batch;
use crate::sql::Database;

/// How long the server gets to take the last position and release the slot.
pub(super) const FINISH_TIME_LIMIT: Duration = Duration::from_secs(3);
const QUICK_QUERY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Shared {
    confirmed: AtomicU64,
    has_confirmed: Notify,
    /// As much of what is confirmed as [may be reported](synchronous) to the server.
    cleared: AtomicU64,
    streaming: AtomicBool,
}

/// The reader's end.
pub(crate) struct ReaderLink {
    link: Link,
    shared: Arc<Shared>,
    delivered: Arc<AtomicU64>,
    pub(super) db: Database,
    pub(super) runtime: Handle,
}

/// The route's end. Dropping it cuts the connection.
pub(crate) struct ReaderHandle {
    thread: ReaderThread,
    shared: Arc<Shared>,
    interrupter: Interrupter,
    db: Database,
    backend_pid: i32,
    silence: Silence,
    clearing: AbortHandle,
}

impl Shared {
    async fn keep_clearing(self: Arc<Self>, db: Database) {
        let mut trouble = Trouble::new("slot");
        loop {
            let position = self.confirmed.load(SeqCst);
            if position <= self.cleared.load(SeqCst) {
                self.has_confirmed.notified().await;
                continue;
            }
            let note = |Lsn(position)| _ = self.cleared.fetch_max(position, SeqCst);
            match synchronous::clear(&db, Lsn(position), note).await {
                Ok(()) => trouble.clear(),
                Err(error) => {
                    // An outage is for the session to report.
                    if !error.is_outage() {
                        trouble.report(&error.context("cannot move the slot on"));
                    }
                    tokio::time::sleep(QUICK_QUERY).await;
                }
            }
        }
    }
}

impl Deref for ReaderLink {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl ReaderLink {
    pub(crate) fn confirmed(&self) -> Lsn {
        Lsn(self.shared.confirmed.load(SeqCst))
    }

    pub(super) fn cleared(&self) -> Lsn {
        Lsn(self.shared.cleared.load(SeqCst))
    }

    /// How many records the sink has taken.
    pub(super) fn delivered(&self) -> u64 {
        self.delivered.load(SeqCst)
    }

    /// From here on, a stop waits for the reader to tell the server its position.
    pub(crate) fn begin_streaming(&self, position: Lsn) {
        self.shared.cleared.fetch_max(position.0, SeqCst);
        self.shared.confirmed.fetch_max(position.0, SeqCst);
        self.shared.streaming.store(true, SeqCst);
    }
}

impl ReaderHandle {
    /// Runs `read` on a thread, and returns once it has reported that its slot exists.
    pub(crate) async fn start(
        db: &Database,
        delivered: &Arc<AtomicU64>,
        connection: Connection,
        read: impl FnOnce(Connection, &ReaderLink) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let handle = Self::spawn(db, delivered, connection, read)?;
        tokio::select! {
            ready = handle.slot_exists() => ready?,
            error = super::slot::report_blockers(db, handle.backend_pid) => return Err(error),
        }
        Ok(handle)
    }

    fn spawn(
        db: &Database,
        delivered: &Arc<AtomicU64>,
        connection: Connection,
        read: impl FnOnce(Connection, &ReaderLink) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (interrupter, silence) = (connection.interrupter(), connection.silence());
        let backend_pid = connection.backend_pid();
        let shared = Arc::new(Shared::default());
        let parts = (shared.clone(), delivered.clone(), db.clone(), Handle::current());
        let thread = ReaderThread::spawn("wal-reader", move |link| {
            let (shared, delivered, db, runtime) = parts;
            read(connection, &ReaderLink { link, shared, delivered, db, runtime })
        })?;
        let clearing = shared.clone().keep_clearing(db.clone()).in_current_span();
        let clearing = tokio::spawn(clearing).abort_handle();
        Ok(Self { thread, shared, interrupter, db: db.clone(), backend_pid, silence, clearing })
    }

    /// Waits for the reader's first report.
    async fn slot_exists(&self) -> Result<()> {
        // The server goes on waiting to create a slot for a client that has left, unless told.
        struct CancelOnDrop(Option<Interrupter>);
        impl Drop for CancelOnDrop {
            fn drop(&mut self) {
                if let Some(interrupter) = self.0.take() {
                    tokio::task::spawn_blocking(move || interrupter.cancel_query());
                }
            }
        }
        let mut guard = CancelOnDrop(Some(self.interrupter.clone()));
        let report = self.next_batch().await;
        guard.0 = None;
        report.map(|_| ())
    }

    pub(crate) async fn next_batch(&self) -> Result<Option<Batch>> {
        tokio::select! {
            biased;
            report = self.thread.next_batch() => report,
            lost = super::silence::until_lost(&self.db, self.backend_pid, &self.silence) => Err(lost),
        }
    }

    /// The slot's own position, once streaming has begun, or the last that was confirmed since.
    pub(crate) fn confirmed(&self) -> Option<Lsn> {
        self.shared.streaming.load(SeqCst).then(|| Lsn(self.shared.confirmed.load(SeqCst)))
    }

    pub(crate) fn confirm(&self, position: Lsn) {
        self.shared.confirmed.fetch_max(position.0, SeqCst);
        self.shared.has_confirmed.notify_one();
    }

    /// If this fails, the slot stays a little behind, and the next run repeats a few events.
    pub(crate) async fn finish(&self) {
        let (Shared { confirmed, cleared, .. }, db) = (&*self.shared, &self.db);
        let position = confirmed.load(SeqCst);
        if position > cleared.load(SeqCst)
            && synchronous::is_matched(&db.with_time_limit(QUICK_QUERY)).await == Ok(false)
        {
            cleared.fetch_max(position, SeqCst);
        }
        self.thread.stop();
        if self.shared.streaming.load(SeqCst) {
            self.thread.wait_for_end(FINISH_TIME_LIMIT + WAKE_INTERVAL).await;
        }
        self.interrupter.interrupt();
    }
}

impl Drop for ReaderHandle {
    fn drop(&mut self) {
        self.thread.stop();
        self.interrupter.interrupt();
        self.clearing.abort();
    }
}
