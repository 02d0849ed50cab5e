//! The thread that reads one table for a snapshot beside the stream. It holds nothing between chunks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use postroom::Dialect;
use postroom_model::{Row, Table};
use postroom_pgwal::{Connection, Lsn};

use super::leash::Leash;
use super::table::{NO_POLICIES, TableReader, source_sql, unreadable};
use crate::base::threads::lock;
use crate::capture::postgres::catalog::oid_array;
use crate::capture::postgres::ledger::{Extent, Keeper};
use crate::capture::snapshot::{
    MAX_CHUNK_BYTES, Method, Piece, Report, key_text, require_key, size_of_row, spool,
};
use crate::log::chunks::{Progress, key_of};
use crate::log::postgres::horizon::{Flushed, Writers};
use crate::log::postgres::query_one;
use crate::{Error, Result};

const WRITERS_INTERVAL: Duration = Duration::from_millis(50);
/// A wait for writers is worth a word after this long.
const NOTABLE_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Worker<'a> {
    pub(super) reader: TableReader<'a>,
    pub(super) keeper: &'a Keeper,
    pub(super) extent: Extent,
    pub(super) progress: Progress,
    pub(super) reports: &'a SyncSender<Report<String>>,
    pub(super) leash: &'a Leash,
    pub(super) flushed: Flushed,
}

impl Worker<'_> {
    /// Returns the last piece, for the caller to report once the connection is free.
    pub(super) fn run(
        mut self,
        connection: &mut Connection,
        method: Method,
    ) -> Result<Piece<String>> {
        self.wait_for_writers(connection)?;
        let isolation = if method == Method::Whole { "REPEATABLE READ" } else { "READ COMMITTED" };
        self.begin(connection, isolation)?;
        let table = Arc::new(self.reader.describe(connection)?);
        let (source, columns) =
            (source_sql(self.reader.candidate), self.reader.columns_sql(&table));
        let condition = self.condition(connection)?;
        if self.progress.estimated_rows.is_none() {
            let sql =
                format!("EXPLAIN (FORMAT JSON) SELECT {columns} FROM {source} WHERE {condition}");
            let plan = serde_json::from_str::<serde_json::Value>(
                query_one(connection, &sql)?.text("QUERY PLAN")?,
            );
            self.progress.estimated_rows =
                plan.ok().and_then(|it| it[0]["Plan"]["Plan Rows"].as_u64());
        }
        let (transactions, signature) = self.look(connection)?;
        let mut spooled = VecDeque::new();
        match method {
            Method::Chunks => return self.read_chunks(connection, table, &condition, &signature),
            Method::Whole => {
                spooled =
                    spool(|take| self.reader.read_all(connection, (&table, &source, ""), take))?
            }
            Method::Truncate => {}
        }
        connection.query("COMMIT").map_err(unreadable)?;
        // A position of its own sets a truncate apart from the rows of an earlier snapshot.
        let (Lsn(offset), stamp) = self.flushed.position(connection, true)?;
        let (rows, progress, is_last) = (Vec::new(), self.progress, true);
        Ok(Piece { table, transactions, offset, stamp, rows, spooled, progress, is_last })
    }

    fn report(&self, report: Report<String>) -> Result<()> {
        let is_heard = !self.leash.is_cut.load(SeqCst) && self.reports.send(report).is_ok();
        is_heard.then_some(()).ok_or_else(|| Error::outage("the snapshot was interrupted"))
    }

    /// Their changes may have been streamed already, or may never be, if they began before the table
    /// was published.
    fn wait_for_writers(&self, connection: &mut Connection) -> Result<()> {
        let tables = oid_array(self.reader.candidate.family().map(|table| table.oid));
        let (mut writers, began, mut has_told) = (Writers::new(tables), Instant::now(), false);
        loop {
            let (transactions, writer) = writers.look(connection)?;
            self.report(Report::Horizon(transactions))?;
            let Some(writer) = writer else { return Ok(()) };
            if began.elapsed() >= NOTABLE_WAIT && !std::mem::replace(&mut has_told, true) {
                let error =
                    Error::outage(format!("it waits for {writer}, which has written to the table"));
                self.report(Report::Waiting(error.with_fix("none is needed once that ends")))?;
            }
            std::thread::sleep(WRITERS_INTERVAL.min(began.elapsed()));
        }
    }

    fn begin(&self, connection: &mut Connection, isolation: &str) -> Result<()> {
        connection.query(&begin_sql(isolation)).map(drop).map_err(unreadable)
    }

    fn condition(&self, connection: &mut Connection) -> Result<String> {
        let own = match &self.extent {
            Extent::All => "true".to_owned(),
            Extent::Where(sql) => require_key(self.reader.candidate).map(|()| sql.clone())?,
            Extent::Partition(oid, writer) => {
                let sql = format!(
                    "SELECT coalesce(pg_get_partition_constraintdef({oid}), 'true') AS bounds"
                );
                let bounds = query_one(connection, &sql)?.get::<String>("bounds")?;
                let written = writer.map(|xid| format!(" AND xmin = '{xid}'")).unwrap_or_default();
                format!("{bounds} AND tableoid = {oid}{written}")
            }
        };
        Ok(format!("({}) AND ({own})", self.reader.filter_sql()))
    }

    fn look_sql(&self) -> String {
        let name = Dialect::Postgres.literal(&self.reader.candidate.quoted());
        format!(
            "SELECT pg_current_snapshot() AS transactions, (SELECT string_agg(attrelid || ' ' || xmin, ' '
                 ORDER BY attnum) FROM pg_attribute WHERE attrelid = to_regclass({name})) AS signature"
        )
    }

    /// The transactions that the next statement will see, and what changes with the table's columns.
    fn look(&self, connection: &mut Connection) -> Result<(String, String)> {
        let row = query_one(connection, &self.look_sql())?;
        Ok((row.get("transactions")?, row.get("signature")?))
    }

    /// Begins within the transaction that described the table.
    fn read_chunks(
        mut self,
        connection: &mut Connection,
        table: Arc<Table>,
        condition: &str,
        signature: &str,
    ) -> Result<Piece<String>> {
        let candidate = self.reader.candidate;
        let (source, key, key_sql) =
            (source_sql(candidate), &candidate.layout.key, self.reader.key_sql(""));
        if self.progress.key != *key {
            (self.progress.key, self.progress.after, self.progress.until) =
                (key.clone(), None, None);
        }
        // Or a key such as citext's would be compared as text, and sorted as itself.
        let operators = format!(
            "SELECT set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''), (
                 SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ', ') FROM pg_index
                 JOIN pg_opclass o ON o.oid = ANY (indclass::oid[])
                 WHERE indrelid = {} AND opcnamespace <> 'pg_catalog'::regnamespace)), true) AS path",
            candidate.oid
        );
        let path = Dialect::Postgres.literal(query_one(connection, &operators)?.text("path")?);
        // A bare literal takes its column's type, unless that is a composite one.
        let casts = format!(
            "SELECT CASE typcategory WHEN 'C' THEN '::' || t.oid::regtype ELSE '' END AS cast_sql
             FROM unnest(ARRAY[{}]::name[]) WITH ORDINALITY k(name, place)
             JOIN pg_attribute ON (attrelid, attname) = ({}, name) JOIN pg_type t ON t.oid = atttypid ORDER BY place",
            Vec::from_iter(key.iter().map(|name| Dialect::Postgres.literal(name))).join(", "),
            candidate.oid
        );
        let casts = connection.query(&casts).map_err(unreadable)?;
        let casts = Vec::from_iter(casts.iter().map(|row| row[0].as_str().unwrap_or_default()));
        if self.progress.until.is_none() {
            let order = self.reader.key_sql(" DESC");
            let sql = format!("SELECT {key_sql} FROM {source} ORDER BY {order} LIMIT 1");
            let highest = connection.query(&sql).map_err(unreadable)?.pop();
            let text = |row: Row| {
                row.iter().map(|it| it.as_str().map(str::to_owned)).collect::<Option<_>>()
            };
            self.progress.until = highest.and_then(text);
        }
        connection.query("COMMIT").map_err(unreadable)?;

        let (columns, mut most_rows) = (self.reader.columns_sql(&table), usize::MAX);
        let opening = format!(
            "{}; DO {}; SELECT FROM {source} LIMIT 0; {}",
            begin_sql("READ COMMITTED"),
            Dialect::Postgres.dollar_quoted(&format!(
                "BEGIN PERFORM set_config('search_path', {path}, true); END"
            )),
            self.look_sql()
        );
        loop {
            let look = query_one(connection, &opening)?;
            if look.optional_text("signature")? != Some(signature) {
                return Err(Error::outage("the table has been altered"));
            }
            let bound = |operator: &str, values: &Option<Vec<String>>| {
                let literals = values
                    .as_ref()?
                    .iter()
                    .zip(&casts)
                    .map(|(value, cast)| Dialect::Postgres.literal(value) + cast);
                Some(format!(
                    " AND ({key_sql}) {operator} ({})",
                    literals.collect::<Vec<_>>().join(", ")
                ))
            };
            let bounds = [bound(">", &self.progress.after), bound("<=", &self.progress.until)];
            let bounds: String = bounds.into_iter().flatten().collect();
            let limit = lock(&self.keeper.pace).rows().min(most_rows);
            let sql = format!(
                "SELECT {columns} FROM {source} WHERE {condition}{bounds} ORDER BY {key_sql} LIMIT {limit}; COMMIT"
            );
            let (mut found, mut rows) =
                (connection.query_rows(&sql).map_err(unreadable)?, Vec::new());
            let (mut size_bytes, mut count) = (0, 0);
            while let Some(row) = found.next().map_err(unreadable)? {
                count += 1;
                if size_bytes < 2 * MAX_CHUNK_BYTES {
                    size_bytes += size_of_row(&row);
                    rows.push(row);
                }
            }
            most_rows = (MAX_CHUNK_BYTES * rows.len() / size_bytes.max(1)).max(1);
            let is_last = count < limit && count == rows.len();
            if let Some(last) = rows.last() {
                let after = key_of(key, &table, last, None).and_then(|key| key_text(&key));
                self.progress.after =
                    Some(after.ok_or_else(|| Error::failed("a row's key can't be read as text"))?);
            }
            self.progress.rows += rows.len() as u64;
            let (Lsn(offset), stamp) = self.flushed.position(connection, false)?;
            let piece = Piece {
                table: table.clone(),
                transactions: look.get("transactions")?,
                offset,
                stamp,
                rows,
                spooled: VecDeque::new(),
                progress: self.progress.clone(),
                is_last,
            };
            if is_last {
                return Ok(piece);
            }
            self.report(Report::Read(piece.into()))?;
        }
    }
}

/// Waiting for a migration's lock harms nobody, but keeps other tables' snapshots waiting.
fn begin_sql(isolation: &str) -> String {
    format!(
        "BEGIN READ ONLY ISOLATION LEVEL {isolation}; {NO_POLICIES}; SET LOCAL lock_timeout = '1s'; \
         SET LOCAL jit = off"
    )
}
