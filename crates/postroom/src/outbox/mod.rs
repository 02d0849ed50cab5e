//! The outbox, as its writers see it.

mod insert;
pub(crate) mod key_lock;
pub mod order_trigger;
pub(crate) mod outgoing;

pub use outgoing::{Event, IntoOutgoing, Outgoing};
use uuid::Uuid;

use crate::{Dialect, Error, Statement, TableName, Transaction};

/// Writes events in the caller's transaction. It holds no connection: make one and share it.
///
/// ```no_run
/// # async fn example(pool: sqlx::PgPool) -> Result<(), postroom::Error> {
/// # let paid = postroom::Outgoing::new("order", "8812", "order.paid");
/// let outbox = postroom::Outbox::new();
///
/// let mut tx = pool.begin().await?;
/// sqlx::query("UPDATE orders SET paid = true WHERE id = 8812").execute(&mut *tx).await?;
/// outbox.enqueue(&mut tx, &paid).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// Outside a transaction, enqueueing doesn't compile, be it on a pool:
///
/// ```compile_fail,E0277
/// # async fn example(mut pool: sqlx::PgPool, paid: postroom::Outgoing) {
/// postroom::Outbox::new().enqueue(&mut pool, &paid).await;
/// # }
/// ```
///
/// or on a bare connection:
///
/// ```compile_fail,E0277
/// # async fn example(mut connection: sqlx::PgConnection, paid: postroom::Outgoing) {
/// postroom::Outbox::new().enqueue(&mut connection, &paid).await;
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Outbox {
    pub(crate) table: TableName,
    locks_keys: bool,
    #[cfg(feature = "schemas")]
    schemas: Option<crate::schemas::Schemas>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Outbox {
    /// The outbox in the table `outbox`.
    pub fn new() -> Self {
        Self {
            table: TableName::new(None, "outbox"),
            locks_keys: false,
            #[cfg(feature = "schemas")]
            schemas: None,
        }
    }

    /// Uses another table than `outbox`.
    #[must_use]
    pub fn table(self, table: TableName) -> Self {
        Self { table, ..self }
    }

    /// Locks each event's key until the transaction ends, so that a key's events are numbered in
    /// the order of their commits even if its writers share no row, or on MySQL enqueue first.
    ///
    /// A batch locks its keys in a fixed order; separate calls in one transaction can deadlock, as
    /// row locks can. MySQL needs the table of [`ddl::mysql_key_locks`](crate::ddl::mysql_key_locks).
    #[must_use]
    pub fn lock_keys(self) -> Self {
        Self { locks_keys: true, ..self }
    }

    /// Validates every event before it is inserted, so that a bad one fails its writer.
    #[cfg(feature = "schemas")]
    #[must_use]
    pub fn schemas(self, schemas: crate::schemas::Schemas) -> Self {
        Self { schemas: Some(schemas), ..self }
    }

    /// Inserts one event, and returns its id. It is sent if, and only if, `tx` commits.
    pub async fn enqueue<T: Transaction>(
        &self,
        tx: &mut T,
        event: impl IntoOutgoing,
    ) -> Result<Uuid, Error> {
        let event = event.into_outgoing()?;
        let id = event.id;
        self.enqueue_all(tx, [event]).await?;
        Ok(id)
    }

    /// Inserts events in order, and returns their ids. All are checked before any is written.
    pub async fn enqueue_all<T: Transaction>(
        &self,
        tx: &mut T,
        events: impl IntoIterator<Item: IntoOutgoing>,
    ) -> Result<Vec<Uuid>, Error> {
        let events = self.checked(events)?;
        for statement in self.plan(T::DIALECT, &events) {
            tx.run(&statement).await?;
        }
        Ok(events.iter().map(Outgoing::id).collect())
    }

    /// What [`enqueue_all`](Self::enqueue_all) would run, for a driver that has no adapter here.
    /// Run all of them, in order, in one transaction.
    ///
    /// ```
    /// use postroom::{Dialect, Outbox, Outgoing, Param};
    ///
    /// let event = Outgoing::new("order", "8812", "order.cancelled");
    /// let statements = Outbox::new().statements(Dialect::MySql, [&event])?;
    /// assert_eq!(
    ///     statements[0].sql(),
    ///     "INSERT INTO `outbox` (id, aggregate_type, aggregate_id, event_type) VALUES (?, ?, ?, ?)"
    /// );
    /// assert_eq!(statements[0].params()[2], Param::Text("8812".into()));
    /// # Ok::<(), postroom::Error>(())
    /// ```
    pub fn statements(
        &self,
        dialect: Dialect,
        events: impl IntoIterator<Item: IntoOutgoing>,
    ) -> Result<Vec<Statement>, Error> {
        Ok(self.plan(dialect, &self.checked(events)?))
    }

    fn checked(
        &self,
        events: impl IntoIterator<Item: IntoOutgoing>,
    ) -> Result<Vec<Outgoing>, Error> {
        let events = events.into_iter().map(|event| {
            let event = event.into_outgoing()?;
            event.check()?;
            #[cfg(feature = "schemas")]
            if let Some(schemas) = &self.schemas {
                schemas.validate(&event.event_type, event.schema_version, event.payload())?;
            }
            Ok(event)
        });
        events.collect()
    }

    fn plan(&self, dialect: Dialect, events: &[Outgoing]) -> Vec<Statement> {
        let keys = events.iter().map(Outgoing::key);
        let lock = self.locks_keys.then(|| key_lock::statement(dialect, &self.table, keys));
        lock.flatten().into_iter().chain(insert::statements(dialect, &self.table, events)).collect()
    }
}
