//! The queries that read one table's rows, in a transaction that someone else has begun.

use postroom::Dialect;
use postroom_model::{ReplicaIdentity, Row, Table, Value};
use postroom_pgwal::Connection;

use crate::capture::postgres::Capture;
use crate::capture::postgres::catalog::Catalog;
use crate::capture::postgres::survey::Candidate;
use crate::log::postgres::query_one;
use crate::sql::postgres::explain_replication;
use crate::{Error, Result};

/// A policy would hide rows whose changes the stream shows. This makes that an error.
pub(super) const NO_POLICIES: &str = "SET LOCAL row_security = off";

/// Selected after a snapshot's columns.
const ROW_VERSION_SQL: &str = "concat_ws('-', tableoid, xmin, ctid)";

pub(super) struct TableReader<'a> {
    pub(super) capture: &'a Capture,
    pub(super) candidate: &'a Candidate,
    /// Whether the stream has those of a key's columns that are generated.
    pub(super) has_generated_keys: bool,
}

/// A table that inherits from this one has its own changes, so its rows aren't this one's either.
pub(in crate::capture) fn source_sql(table: &Candidate) -> String {
    format!("{}{}", if table.is_partitioned { "" } else { "ONLY " }, table.quoted())
}

/// Corrects what the catalog and the stream say of a table by what holds in all its partitions. In
/// postroom's own format, it keeps only a key that tells its rows apart.
pub(in crate::capture) fn fit_key(capture: &Capture, candidate: &Candidate, table: &mut Table) {
    let layout = &candidate.layout;
    if table.replica_identity == ReplicaIdentity::Full && candidate.is_partitioned {
        for column in &mut table.columns {
            let now = layout.columns.iter().find(|it| it.name == column.name);
            column.in_replica_identity &= now.is_none_or(|it| it.is_in_identity);
        }
    }
    let has_identity_key = table.replica_identity != ReplicaIdentity::Full
        && table.columns.iter().any(|column| column.in_replica_identity);
    if capture.is_plain() && !has_identity_key {
        let place = |name: &String| table.columns.iter().position(|column| column.name == *name);
        table.key = layout.key.iter().map(place).collect::<Option<_>>().unwrap_or_default();
    }
}

impl TableReader<'_> {
    /// The catalog is read as of the snapshot, but a query finds the table as it is now. One that
    /// has been rewritten since would look empty, so the snapshot has to be taken again.
    pub(super) fn describe(&self, connection: &mut Connection) -> Result<Table> {
        let (candidate, oid) = (self.candidate, self.candidate.oid);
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
            (!is_generated
                || self.has_generated_keys && candidate.layout.key.iter().any(|it| it == name))
                && published.is_none_or(|names| names.iter().any(|n| n == name))
        };
        let is_plain = self.capture.is_plain();
        let mut table =
            catalog.table(described, |name, generated| !is_plain || is_streamed(name, generated));
        fit_key(self.capture, candidate, &mut table);
        Ok(table)
    }

    /// The columns of `table`, and then in postroom's own format the row's version.
    pub(super) fn columns_sql(&self, table: &Table) -> String {
        let names = table.columns.iter().map(|column| Dialect::Postgres.identifier(&column.name));
        let version = self.capture.is_plain().then(|| ROW_VERSION_SQL.to_owned());
        names.chain(version).collect::<Vec<_>>().join(", ")
    }

    /// Debezium's snapshot has the rows that a publication's filter leaves out, too.
    pub(super) fn filter_sql(&self) -> &str {
        self.candidate.row_filter.as_deref().filter(|_| self.capture.is_plain()).unwrap_or("true")
    }

    /// Each column of the key, followed by `direction`.
    pub(super) fn key_sql(&self, direction: &str) -> String {
        let table = self.candidate.quoted();
        let column =
            |name: &String| format!("{table}.{}{direction}", Dialect::Postgres.identifier(name));
        self.candidate.layout.key.iter().map(column).collect::<Vec<_>>().join(", ")
    }

    /// Reads all rows of `source` by one statement, which ends with `ending`.
    pub(super) fn read_all(
        &self,
        connection: &mut Connection,
        (table, source, ending): (&Table, &str, &str),
        mut take: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let (columns, filter, custom) = (
            self.columns_sql(table),
            self.filter_sql(),
            self.capture.custom_select(&table.schema, &table.name),
        );
        let usual = format!("SELECT {columns} FROM {source} WHERE {filter}{ending}");
        let mut rows = connection.query_rows(custom.unwrap_or(&usual)).map_err(unreadable)?;
        let mut positions = None;
        while let Some(mut row) = rows.next().map_err(unreadable)? {
            if custom.is_some() {
                let find = |name: &String| rows.column_names().iter().position(|n| n == name);
                let positions: &Vec<_> = positions
                    .get_or_insert_with(|| table.columns.iter().map(|c| find(&c.name)).collect());
                let value = |position: &Option<usize>| row.get((*position)?).cloned();
                row = positions.iter().map(|p| value(p).unwrap_or(Value::Null)).collect();
            }
            take(row)?;
        }
        Ok(())
    }
}

pub(super) fn unreadable(error: postroom_pgwal::Error) -> Error {
    let is_denied = matches!(&error, postroom_pgwal::Error::Server(e) if e.code == "42501");
    let error = explain_replication(error);
    match is_denied {
        true => {
            error.with_fix("the role needs SELECT on the table, and BYPASSRLS if it has policies")
        }
        false => error,
    }
}
