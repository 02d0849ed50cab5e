//! The inbox: an event takes effect in the one transaction that inserts its id.
//!
//! The insert comes first, and the unique index decides. A rival waits for the first transaction to
//! end, then finds a duplicate if it committed, and takes over if it didn't. Looking before
//! inserting would let both through.
//!
//! MySQL has no `RETURNING`. `INSERT IGNORE` would count a refused row as a duplicate, and an
//! upsert's row count depends on a flag of the connection. Looking up the duplicates would start
//! the transaction's snapshot before a rival's effects are in it, or else lock gaps. So each id
//! gets an upsert that reports a duplicate through its insert id, and all go as one script.

mod claim_id;
#[cfg(feature = "_sqlx")]
mod handler;
mod received;

use std::collections::{BTreeSet, HashSet};

pub use claim_id::ClaimId;
#[cfg(feature = "_sqlx")]
pub use handler::{Handler, HandlerError};
pub use received::Received;

use crate::{Dialect, Error, Statement, TableName, Transaction};

const MAX_IDS_PER_STATEMENT: usize = 1000;

/// An insert id that no counter reaches.
const MYSQL_DUPLICATE: u64 = i64::MAX as u64;

/// One consumer's record of the events that have taken effect.
///
/// ```no_run
/// # async fn example(pool: sqlx::PgPool, event: postroom::Received) -> Result<(), postroom::Error> {
/// let inbox = postroom::Inbox::new("kitchen");
///
/// let mut tx = pool.begin().await?;
/// if inbox.claim(&mut tx, &event.claim_id()).await? {
///     sqlx::query("UPDATE stock SET meals = meals - 1").execute(&mut *tx).await?;
/// }
/// tx.commit().await?; // and only then acknowledge the event
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Inbox {
    consumer: String,
    table: TableName,
    id_column: String,
    has_consumer_column: bool,
    has_processed_at: bool,
}

impl Inbox {
    /// The inbox of `consumer`, in the table `inbox`. Consumers with different names each get to
    /// apply every event. A name takes up to 255 bytes.
    pub fn new(consumer: impl Into<String>) -> Self {
        Self {
            consumer: consumer.into(),
            table: TableName::new(None, "inbox"),
            id_column: "event_id".to_owned(),
            has_consumer_column: true,
            has_processed_at: true,
        }
    }

    /// Uses another table than `inbox`.
    #[must_use]
    pub fn table(self, table: TableName) -> Self {
        Self { table, ..self }
    }

    /// For an existing table: keeps ids in this column, of type UUID or text, instead of `event_id`.
    ///
    /// ```
    /// // CREATE TABLE inbox (message_id uuid PRIMARY KEY)
    /// let inbox = postroom::Inbox::new("kitchen")
    ///     .id_column("message_id")
    ///     .without_consumer_column()
    ///     .without_processed_at();
    /// ```
    #[must_use]
    pub fn id_column(self, name: impl Into<String>) -> Self {
        Self { id_column: name.into(), ..self }
    }

    /// For an existing table whose id is unique by itself. Such a table serves one consumer.
    #[must_use]
    pub fn without_consumer_column(self) -> Self {
        Self { has_consumer_column: false, ..self }
    }

    /// For an existing table: leaves `processed_at` out of the claim.
    #[must_use]
    pub fn without_processed_at(self) -> Self {
        Self { has_processed_at: false, ..self }
    }

    /// Claims an event. `true` means that it is new: apply it in `tx`.
    ///
    /// Call this before anything else in the transaction. It waits while another transaction holds
    /// the same claim. If the database reports a deadlock or a serialization failure, run the
    /// transaction again.
    pub async fn claim<T: Transaction>(&self, tx: &mut T, id: &ClaimId) -> Result<bool, Error> {
        Ok(self.claim_all(tx, std::slice::from_ref(id)).await? == [true])
    }

    /// Claims a batch, with one statement for each thousand ids, and answers in the order given.
    /// An id that is repeated in the batch is new at most the first time.
    pub async fn claim_all<T: Transaction>(
        &self,
        tx: &mut T,
        ids: &[ClaimId],
    ) -> Result<Vec<bool>, Error> {
        self.check_consumer()?;
        // Batches that overlap can't deadlock if they all take their locks in one order.
        let sorted: Vec<_> = ids.iter().collect::<BTreeSet<_>>().into_iter().collect();
        let mut new = HashSet::new();
        for chunk in sorted.chunks(MAX_IDS_PER_STATEMENT) {
            let answers = match T::DIALECT {
                Dialect::MySql => self.claim_by_upserts(tx, chunk).await?,
                Dialect::Postgres | Dialect::Sqlite => self.claim_by_returning(tx, chunk).await?,
            };
            // Taking an unclear answer for a duplicate would lose the event.
            let answers = answers.ok_or_else(|| {
                Error::Table(format!(
                    "the inbox {} did not store the claimed ids as given; \
                     its column {:?} must be of type UUID or text",
                    self.table, self.id_column
                ))
            })?;
            new.extend(chunk.iter().zip(answers).filter(|(_, is_new)| *is_new).map(|(id, _)| *id));
        }
        Ok(ids.iter().map(|id| new.remove(id)).collect())
    }

    /// The claim as a statement, for a driver that has no adapter here.
    ///
    /// The event is new if the statement inserts one row. For a duplicate it inserts none, or on
    /// MySQL fails with error 1062, which leaves the transaction usable.
    pub fn claim_statement(&self, dialect: Dialect, id: &ClaimId) -> Result<Statement, Error> {
        self.check_consumer()?;
        Ok(self.insert_statement(dialect, &[id]))
    }

    async fn claim_by_returning<T: Transaction>(
        &self,
        tx: &mut T,
        ids: &[&ClaimId],
    ) -> Result<Option<Vec<bool>>, Error> {
        let mut statement = self.insert_statement(T::DIALECT, ids);
        let column = T::DIALECT.identifier(&self.id_column);
        statement.sql += &format!(" RETURNING CAST({column} AS text)");
        let mut inserted: HashSet<_> = tx.run(&statement).await?.first_column().collect();
        let answers = ids.iter().map(|id| inserted.remove(id.as_str().as_bytes())).collect();
        Ok(inserted.is_empty().then_some(answers))
    }

    async fn claim_by_upserts<T: Transaction>(
        &self,
        tx: &mut T,
        ids: &[&ClaimId],
    ) -> Result<Option<Vec<bool>>, Error> {
        let dialect = Dialect::MySql;
        let (insert, column) = (self.insert_into(dialect), dialect.identifier(&self.id_column));
        // Mentioning the column keeps the optimizer from evaluating the call ahead of time.
        let report = format!("LAST_INSERT_ID({MYSQL_DUPLICATE} - ({column} <> {column}))");
        let upsert = |id: &&ClaimId| {
            let row = self.row(dialect, id, |text, _| dialect.literal(text));
            format!(
                "{insert} VALUES {row} \
                 ON DUPLICATE KEY UPDATE {column} = IF({report}, {column}, {column})"
            )
        };
        let script = ids.iter().map(upsert).collect::<Vec<_>>().join(";\n");
        let reported = tx.run(&Statement::new(dialect).with_sql(script)).await?.insert_ids;
        let answers = reported.iter().map(|insert_id| *insert_id != MYSQL_DUPLICATE).collect();
        Ok((reported.len() == ids.len()).then_some(answers))
    }

    fn insert_statement(&self, dialect: Dialect, ids: &[&ClaimId]) -> Statement {
        let mut statement = Statement::new(dialect);
        let mut bind = |text: &str, is_uuid| match is_uuid {
            true => statement.bind_as("uuid", text),
            false => statement.bind_text(text),
        };
        let rows: Vec<_> = ids.iter().map(|id| self.row(dialect, id, &mut bind)).collect();
        let mut sql = format!("{} VALUES {}", self.insert_into(dialect), rows.join(", "));
        if dialect != Dialect::MySql {
            // Without a target, a conflict on any other index would pass for a duplicate.
            sql += &format!(" ON CONFLICT ({}) DO NOTHING", self.unique_columns(dialect));
        }
        statement.with_sql(sql)
    }

    fn unique_columns(&self, dialect: Dialect) -> String {
        let consumer = if self.has_consumer_column { "consumer, " } else { "" };
        format!("{consumer}{}", dialect.identifier(&self.id_column))
    }

    fn insert_into(&self, dialect: Dialect) -> String {
        let (table, unique) = (self.table.quoted(dialect), self.unique_columns(dialect));
        let processed_at = if self.has_processed_at { ", processed_at" } else { "" };
        format!("INSERT INTO {table} ({unique}{processed_at})")
    }

    /// `format` turns a text, and whether it is a UUID, into SQL.
    fn row(
        &self,
        dialect: Dialect,
        id: &ClaimId,
        mut format: impl FnMut(&str, bool) -> String,
    ) -> String {
        let mut values = Vec::new();
        values.extend(self.has_consumer_column.then(|| format(&self.consumer, false)));
        values.push(format(id.as_str(), id.is_uuid()));
        values.extend(self.has_processed_at.then(|| dialect.now().to_owned()));
        format!("({})", values.join(", "))
    }

    /// A lenient MySQL would cut a long name short, and so merge two consumers.
    fn check_consumer(&self) -> Result<(), Error> {
        if self.consumer.len() > claim_id::MAX_BYTES || self.consumer.contains('\0') {
            return Err(Error::Invalid(format!(
                "the consumer's name {:?} is longer than {} bytes or holds a NUL",
                self.consumer,
                claim_id::MAX_BYTES
            )));
        }
        Ok(())
    }
}
