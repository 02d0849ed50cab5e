//! Looking at stored events from outside, and hurrying or giving up those that fail.
//!
//! A change applies only to a row that is still unprocessed once its lock is had. So an event that
//! a worker finishes meanwhile is never counted as skipped, and a skipped one is never taken.

use base64::prelude::{BASE64_STANDARD, Engine};
use postroom::Dialect;

use super::store::COLUMNS;
use crate::contract::{
    InboxEvent, InboxEventState, InboxHealth, InboxPage, InboxRecord, InboxSelection,
};
use crate::sql::{Database, Fields, Table};
use crate::{Error, Result};

const WORKERS_COLUMNS: [&str; 6] =
    ["seq", "received_at", "processed_at", "attempts", "retry_at", "last_error"];
const IS_FAILING: &str = "processed_at IS NULL AND retry_at IS NOT NULL AND attempts > 0";
/// Goes before the `last_error` of an event that was given up.
pub(super) const SKIPPED: &str = "[skipped] ";
/// Counting further would load a database that is in trouble already.
const MAX_ROWS_COUNTED: u64 = 100_000;
const FAILING_EVENTS_REPORTED: u32 = 10;
const LISTED_ERROR_CHARS: usize = 500;
const KEPT_ERROR_CHARS: usize = 4000;
const BATCH_ROWS: usize = 500;
/// How long a change waits for a worker that has taken one of its events.
const CHANGE_TIME_LIMIT: std::time::Duration = std::time::Duration::from_secs(10);

pub(crate) struct StoredEvents {
    db: Database,
    table: Table,
    /// `None` for every consumer's.
    consumer: Option<String>,
}

impl StoredEvents {
    /// `None` for a table that holds only claims.
    pub(crate) fn of(db: Database, table: Table, consumer: Option<String>) -> Option<Self> {
        Self::are_in(&table).then_some(Self { db, table, consumer })
    }

    pub(crate) fn are_in(table: &Table) -> bool {
        let has = |name: &&str| table.column_names().any(|column| column == *name);
        COLUMNS.iter().chain(&WORKERS_COLUMNS).all(has)
    }

    pub(crate) async fn health(&self) -> Result<InboxHealth> {
        let count = |condition: &str| {
            let rows = self.rows_sql(condition);
            format!("(SELECT count(*) FROM (SELECT 1 AS one {rows} LIMIT {MAX_ROWS_COUNTED}) AS c)")
        };
        let (unprocessed, failing) = (count("processed_at IS NULL"), count(IS_FAILING));
        let sql = format!("SELECT {unprocessed} AS unprocessed, {failing} AS failing");
        let counts = self.db.query_one(sql).await?;
        let mut health = InboxHealth {
            unprocessed: counts.get("unprocessed")?,
            failing: counts.get("failing")?,
            ..InboxHealth::default()
        };
        health.is_estimate = health.unprocessed == MAX_ROWS_COUNTED;
        if health.unprocessed > 0 {
            health.oldest = self.list(&InboxSelection::All, InboxPage::first(1)).await?.pop();
        }
        if health.failing > 0 {
            let page =
                InboxPage { only_failing: true, ..InboxPage::first(FAILING_EVENTS_REPORTED) };
            health.failing_events = self.list(&InboxSelection::All, page).await?;
        }
        Ok(health)
    }

    pub(crate) async fn list(
        &self,
        selection: &InboxSelection,
        page: InboxPage,
    ) -> Result<Vec<InboxEvent>> {
        let error = format!("substr(last_error, 1, {LISTED_ERROR_CHARS}) AS last_error");
        self.select(&error, selection, page).await?.iter().map(read_event).collect()
    }

    pub(crate) async fn show(
        &self,
        selection: &InboxSelection,
        page: InboxPage,
    ) -> Result<Vec<InboxRecord>> {
        let read = |row: &Fields| {
            let bytes = row.binary("payload_bytes", self.db.dialect())?;
            let headers = row.optional_text("headers")?.map(serde_json::from_str);
            Ok(InboxRecord {
                event: read_event(row)?,
                headers: headers.and_then(Result::ok).unwrap_or_default(),
                payload: text(row, "payload")?,
                payload_b64: bytes.map(|bytes| BASE64_STANDARD.encode(bytes)),
            })
        };
        let columns = "last_error, headers, payload, payload_bytes";
        self.select(columns, selection, page).await?.iter().map(read).collect()
    }

    /// Ends the back-off of the failing events among the selected, and returns how many those are.
    pub(crate) async fn retry(&self, selection: &InboxSelection) -> Result<u64> {
        let now = self.db.dialect().now();
        self.change(selection, true, &format!("retry_at = {now}")).await
    }

    /// Marks events as processed, and returns how many. Their claims stay, so a repeat is dropped.
    pub(crate) async fn skip(&self, selection: &InboxSelection, only_failing: bool) -> Result<u64> {
        let now = self.db.dialect().now();
        let error = format!("substr(coalesce(last_error, ''), 1, {KEPT_ERROR_CHARS})");
        let note = format!("processed_at = {now}, last_error = concat('{SKIPPED}', {error})");
        self.change(selection, only_failing, &note).await
    }

    /// The consumers that have any of the selected events.
    pub(crate) async fn consumers(&self, selection: &InboxSelection) -> Result<Vec<String>> {
        let rows = self.rows_sql(&self.selected_sql(selection));
        self.db.values(format!("SELECT DISTINCT consumer {rows} ORDER BY 1")).await
    }

    /// The events are chosen once, and changed newest first. Otherwise a worker could take one that
    /// an earlier batch has let go, and its failure would select it.
    async fn change(
        &self,
        selection: &InboxSelection,
        only_failing: bool,
        assignments: &str,
    ) -> Result<u64> {
        let (db, table) = (&self.db, self.table.name.quoted(self.db.dialect()));
        let condition = if only_failing { IS_FAILING } else { "processed_at IS NULL" };
        let chosen = self.rows_sql(&format!("{} AND {condition}", self.selected_sql(selection)));
        let sql = format!("SELECT consumer, event_id {chosen} ORDER BY seq DESC");
        let claim = |row: &Fields| Ok((row.get("consumer")?, row.get("event_id")?));
        let claims: Vec<(String, String)> =
            db.query(sql).await?.iter().map(claim).collect::<Result<_>>()?;
        let batches = claims.chunk_by(|a, b| a.0 == b.0).flat_map(|own| own.chunks(BATCH_ROWS));
        let mut changed = 0;
        for batch in batches.collect::<Vec<_>>() {
            let sql = format!(
                "{}UPDATE {table} SET {assignments} WHERE consumer = {} AND event_id IN ({}) AND {condition}",
                db.syntax().statement_time_limit(CHANGE_TIME_LIMIT),
                db.literal(&batch[0].0),
                literals(db.dialect(), batch.iter().map(|(_, id)| id)),
            );
            changed += db.execute(sql).await.map_err(|error| match error.is_outage() {
                true => error.with_fix("a worker may be busy with one of the events; try again"),
                false => error,
            })?;
        }
        Ok(changed)
    }

    async fn select(
        &self,
        more_columns: &str,
        selection: &InboxSelection,
        page: InboxPage,
    ) -> Result<Vec<Fields>> {
        let (syntax, key) = (self.db.syntax(), self.db.dialect().identifier("key"));
        let age = |name| {
            let age = self.table.column(name).and_then(|column| syntax.age_seconds(column));
            age.unwrap_or_else(|| "NULL".to_owned())
        };
        let mut conditions = vec![self.selected_sql(selection)];
        conditions.extend(page.only_failing.then(|| IS_FAILING.to_owned()));
        conditions.extend(page.after_seq.map(|seq| format!("seq > {seq}")));
        let sql = format!(
            "SELECT consumer, event_id, seq, topic, {key}, event_type, attempts, {more_columns},
                    processed_at IS NOT NULL AS is_processed, ({IS_FAILING}) AS is_failing,
                    {} AS age, {} AS due_for {} ORDER BY seq LIMIT {}",
            age("received_at"),
            age("retry_at"),
            self.rows_sql(&conditions.join(" AND ")),
            page.limit
        );
        self.db.query(self.db.reading_bytes(&sql)).await
    }

    fn rows_sql(&self, condition: &str) -> String {
        let own =
            self.consumer.as_ref().map(|name| format!("consumer = {} AND ", self.db.literal(name)));
        let table = self.table.name.quoted(self.db.dialect());
        format!("FROM {table} WHERE {}{condition}", own.unwrap_or_default())
    }

    fn selected_sql(&self, selection: &InboxSelection) -> String {
        let dialect = self.db.dialect();
        match selection {
            InboxSelection::Ids(ids) if ids.is_empty() => "1 = 0".to_owned(),
            InboxSelection::Ids(ids) => {
                // A UUID is claimed in lower case, with its dashes.
                let uuids = ids.iter().flat_map(|id| uuid::Uuid::try_parse(id));
                let uuids: Vec<_> = uuids.map(|uuid| uuid.to_string()).collect();
                format!("event_id IN ({})", literals(dialect, ids.iter().chain(&uuids)))
            }
            InboxSelection::Key(key) => {
                let (column, key) = (dialect.identifier("key"), dialect.literal(key));
                // MySQL's comparison ignores trailing spaces.
                format!(
                    "processed_at IS NULL AND {column} = {key} AND length({column}) = length({key})"
                )
            }
            InboxSelection::All => "processed_at IS NULL".to_owned(),
        }
    }
}

fn literals<'t>(dialect: Dialect, texts: impl Iterator<Item = &'t String>) -> String {
    texts.map(|text| dialect.literal(text)).collect::<Vec<_>>().join(", ")
}

/// The application writes some of these columns, and SQLite lets it write any bytes.
fn text(row: &Fields, name: &str) -> Result<Option<String>> {
    Ok(row.value(name)?.bytes().map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

fn read_event(row: &Fields) -> Result<InboxEvent> {
    let mut last_error = text(row, "last_error")?;
    let before_skipping = last_error.as_ref().and_then(|error| error.strip_prefix(SKIPPED));
    let state = match (row.is_true("is_processed")?, before_skipping) {
        (true, Some(error)) => {
            last_error = Some(error.to_owned()).filter(|error| !error.is_empty());
            InboxEventState::Skipped
        }
        (true, None) => InboxEventState::Processed,
        (false, _) if row.is_true("is_failing")? => InboxEventState::Failing,
        (false, _) => InboxEventState::Waiting,
    };
    let seconds = |name| Ok::<_, Error>(row.optional(name)?.filter(|n: &f64| n.is_finite()));
    let due_for = seconds("due_for")?.filter(|_| state == InboxEventState::Failing);
    Ok(InboxEvent {
        consumer: text(row, "consumer")?.unwrap_or_default(),
        id: text(row, "event_id")?.unwrap_or_default(),
        seq: row.get("seq")?,
        topic: text(row, "topic")?,
        key: text(row, "key")?,
        event_type: text(row, "event_type")?,
        state,
        age_seconds: seconds("age")?.map(|age| age.max(0.0)),
        attempts: row.optional::<i64>("attempts")?.map_or(0, |count| count.max(0).unsigned_abs()),
        retry_in_seconds: due_for.map(|seconds| (-seconds).max(0.0)),
        last_error,
    })
}
