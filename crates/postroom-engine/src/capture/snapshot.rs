//! Reading tables in a slot's snapshot, and sending their rows. Each has a thread of its own.

use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use postroom::Dialect;
use postroom_model::{Event, Row, Snapshot, SnapshotPlace, Table, Value};
use postroom_pgwal::{Connection, Lsn};

use super::catalog::Catalog;
use super::plain::ROW_VERSION_SQL;
use super::shape::Shaper;
use super::survey::Candidate;
use super::{Capture, ReadPlan};
use crate::base::threads::lock;
use crate::log::batch::BatchBuilder;
use crate::log::postgres::link::ReaderLink;
use crate::log::postgres::query_one;
use crate::log::postgres::read_ahead::{Consumer, Item, Producer};
use crate::pipeline::ReaderMessage;
use crate::sql::postgres::explain_replication;
use crate::{Error, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// The point of the WAL that a snapshot shows.
pub(super) struct Moment {
    pub(super) position: Lsn,
    /// As `pg_current_snapshot` gives it.
    pub(super) transactions: String,
    stamp: Snapshot,
}

impl Moment {
    pub(super) fn of(connection: &mut Connection, position: Lsn) -> Result<Self> {
        let sql = "SELECT pg_current_snapshot() AS transactions, pg_snapshot_xmax(pg_current_snapshot()) AS xid,
                          (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS time_us";
        let row = query_one(connection, sql)?;
        let stamp =
            Snapshot { lsn: position.0, xid: row.get("xid")?, time_us: row.get("time_us")? };
        Ok(Self { position, transactions: row.get("transactions")?, stamp })
    }
}

struct Sender<'a> {
    shaper: MutexGuard<'a, Shaper>,
    link: &'a ReaderLink,
    stamp: Snapshot,
    batch: BatchBuilder,
    /// A row's place is known only once the next has been read.
    held: Option<(Arc<Table>, Row, SnapshotPlace)>,
    reported_at: Instant,
}

/// Sends what [`read`] gives of these tables.
pub(super) fn send(
    capture: &Capture,
    rows: &mut Consumer<'_, Arc<Table>>,
    link: &ReaderLink,
    tables: &[Candidate],
    moment: &Moment,
) -> Result<()> {
    let mut sender = Sender {
        shaper: lock(&capture.shaper),
        link,
        stamp: moment.stamp,
        batch: BatchBuilder::default(),
        held: None,
        reported_at: Instant::now(),
    };
    let outcome = sender.send_all(rows, tables);
    sender.hand_over().and(outcome)
}

/// Closing the connection at the end gives up the snapshot, and a temporary slot.
pub(super) fn read(
    capture: &Capture,
    plan: &ReadPlan,
    mut connection: Connection,
    rows: &mut Producer<'_, Arc<Table>>,
) -> Result<()> {
    // A policy would hide rows whose changes the stream shows. This makes that an error.
    let begin = "SET LOCAL row_security = off; SAVEPOINT postroom";
    connection.query(begin).map_err(explain_replication)?;
    let reader = TableReader { capture, has_generated_keys: plan.survey.publishes_generated() };
    for table in plan.snapshot.iter().flatten() {
        reader.read(&mut connection, table, rows).map_err(|error| in_snapshot(error, table))?;
        // This lets go of the table's lock, and keeps the snapshot.
        connection.ask("ROLLBACK TO postroom").map_err(explain_replication)?;
    }
    Ok(())
}

fn in_snapshot(error: Error, table: &Candidate) -> Error {
    error.context(format_args!("in the snapshot of \"{table}\""))
}

struct TableReader<'a> {
    capture: &'a Capture,
    /// Whether the stream has those of a key's columns that are generated.
    has_generated_keys: bool,
}

impl TableReader<'_> {
    fn read(
        &self,
        connection: &mut Connection,
        candidate: &Candidate,
        out: &mut Producer<'_, Arc<Table>>,
    ) -> Result<()> {
        let table = Arc::new(self.describe(connection, candidate)?);
        out.heading(table.clone())?;
        let custom = self.capture.connector.as_ref();
        let custom = custom.and_then(|c| c.snapshot_select(&candidate.schema, &candidate.name));
        let select = custom.map_or_else(|| self.select(&table, candidate), str::to_owned);
        let mut rows = connection.query_rows(&select).map_err(unreadable)?;
        let mut positions = None;
        while let Some(mut row) = rows.next().map_err(unreadable)? {
            if custom.is_some() {
                let find = |name: &String| rows.column_names().iter().position(|n| n == name);
                let positions: &Vec<_> = positions
                    .get_or_insert_with(|| table.columns.iter().map(|c| find(&c.name)).collect());
                let value = |position: &Option<usize>| row.get((*position)?).cloned();
                row = positions.iter().map(|p| value(p).unwrap_or(Value::Null)).collect();
            }
            out.row(row)?;
        }
        Ok(())
    }

    /// The catalog is read as of the snapshot, but a query finds the table as it is now. One that
    /// has been rewritten since would look empty, so the snapshot has to be taken again.
    fn describe(&self, connection: &mut Connection, candidate: &Candidate) -> Result<Table> {
        let oid = candidate.oid;
        let changed = || Error::outage("the table has been altered or emptied since it began");
        let name = Dialect::Postgres.literal(&candidate.quoted());
        let is_same = format!("SELECT to_regclass({name}) = {oid}::oid AS is_same");
        if !query_one(connection, &is_same)?.is_true("is_same")? {
            return Err(changed());
        }
        // This takes a lock that keeps the table as it is until it has been read.
        connection
            .query(&format!("SELECT FROM {} LIMIT 0", source_sql(candidate)))
            .map_err(unreadable)?;
        let is_intact = format!(
            "WITH RECURSIVE family(oid) AS (
                 SELECT {oid}::oid UNION SELECT inhrelid FROM family
                 JOIN pg_inherits ON inhparent = family.oid AND {}
             )
             SELECT bool_and(coalesce(pg_relation_filenode(oid), 0) = relfilenode
                             AND (oid = {oid} OR {oid} IN (SELECT pg_partition_ancestors(oid))))
                 AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
                     AND (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3]
                         IS DISTINCT FROM attname::text) AS is_intact
             FROM family JOIN pg_class USING (oid)",
            candidate.is_partitioned,
        );
        if !query_one(connection, &is_intact)?.is_true("is_intact")? {
            return Err(changed());
        }
        let catalog = Catalog::parse(&query_one(connection, &Catalog::sql([oid], []))?)?;
        let described =
            catalog.tables.iter().find(|table| table.oid() == oid).ok_or_else(changed)?;
        // Debezium's snapshot shows more than its stream does. A plain one doesn't.
        let is_streamed = |name: &str, is_generated: bool| {
            let published =
                candidate.published_columns.as_ref().filter(|_| candidate.has_column_list);
            (!is_generated || self.has_generated_keys && described.is_in_key(name))
                && published.is_none_or(|names| names.iter().any(|n| n == name))
        };
        let is_plain = self.capture.is_plain();
        Ok(catalog.table(described, |name, generated| !is_plain || is_streamed(name, generated)))
    }

    fn select(&self, table: &Table, candidate: &Candidate) -> String {
        let quote =
            |column: &postroom_model::TableColumn| Dialect::Postgres.identifier(&column.name);
        let mut columns: Vec<_> = table.columns.iter().map(quote).collect();
        let mut condition = "true";
        if self.capture.is_plain() {
            columns.push(ROW_VERSION_SQL.to_owned());
            condition = candidate.row_filter.as_deref().unwrap_or(condition);
        }
        format!("SELECT {} FROM {} WHERE {condition}", columns.join(", "), source_sql(candidate))
    }
}

impl Sender<'_> {
    fn send_all(
        &mut self,
        rows: &mut Consumer<'_, Arc<Table>>,
        tables: &[Candidate],
    ) -> Result<()> {
        let (began, mut candidates) = (Instant::now(), tables.iter().enumerate());
        let (mut current, mut count, mut total) = (None, 0, 0);
        while let Some(item) = rows.next()? {
            match (item, &current) {
                (Item::Heading(table), _) => {
                    let (index, candidate) = candidates.next().ok_or_else(stray_rows)?;
                    let (number, all) = (index + 1, tables.len());
                    tracing::info!("snapshot: reading \"{candidate}\", table {number} of {all}");
                    (current, count) = (Some((table, candidate)), 0);
                }
                (Item::Row(row), Some((table, candidate))) => {
                    self.send_row(table, row, count).map_err(|e| in_snapshot(e, candidate))?;
                    (count, total) = (count + 1, total + 1);
                    if self.batch.is_full() {
                        self.hand_over()?;
                        self.report_progress(candidate, count);
                    }
                }
                (Item::Row(_), None) => return Err(stray_rows()),
            }
        }
        if !self.link.is_stopping() {
            self.release(true, true)?;
            tracing::info!("snapshot: read {total} rows in {} s", began.elapsed().as_secs());
        }
        Ok(())
    }

    fn send_row(&mut self, table: &Arc<Table>, row: Row, rows_before: u64) -> Result<()> {
        let (first, first_in_table) = (self.held.is_none(), rows_before == 0);
        self.release(first_in_table, false)?;
        let place = SnapshotPlace { first, first_in_table, ..SnapshotPlace::default() };
        self.held = Some((table.clone(), row, place));
        Ok(())
    }

    fn release(&mut self, last_in_table: bool, last: bool) -> Result<()> {
        let Some((table, row, place)) = self.held.take() else { return Ok(()) };
        let place = SnapshotPlace { last_in_table, last, ..place };
        let event = Event::Read { table, row, snapshot: self.stamp, place };
        self.shaper.shape(&event, &mut self.batch)
    }

    fn hand_over(&mut self) -> Result<()> {
        self.link.report(ReaderMessage::Batch(self.batch.take()?), || Ok(()))
    }

    fn report_progress(&mut self, table: &Candidate, count: u64) {
        if self.reported_at.elapsed() >= PROGRESS_INTERVAL {
            self.reported_at = Instant::now();
            let estimate = Some(table.estimated_rows as u64).filter(|estimate| *estimate >= count);
            let estimate = estimate.map(|rows| format!(" of about {rows}")).unwrap_or_default();
            tracing::info!("snapshot: {count}{estimate} rows of \"{table}\"");
        }
    }
}

fn stray_rows() -> Error {
    Error::failed("the snapshot has rows of a table that it wasn't to read")
}

/// A table that inherits from this one has its own changes, so its rows aren't this one's either.
fn source_sql(table: &Candidate) -> String {
    format!("{}{}", if table.is_partitioned { "" } else { "ONLY " }, table.quoted())
}

fn unreadable(error: postroom_pgwal::Error) -> Error {
    let is_denied = matches!(&error, postroom_pgwal::Error::Server(e) if e.code == "42501");
    let error = explain_replication(error);
    match is_denied {
        true => {
            error.with_fix("the role needs SELECT on the table, and BYPASSRLS if it has policies")
        }
        false => error,
    }
}
