//! Inserting claims' rows, and looking rows up.
//!
//! MySQL has no `RETURNING`. `INSERT IGNORE` would count a refused row as a duplicate, and an
//! upsert's row count depends on a flag of the connection. Looking up the duplicates would start
//! the transaction's snapshot before a rival's effects are in it, or else lock gaps. So each id
//! gets an upsert that reports a duplicate through its insert id, and all go as one script.

use std::collections::{HashMap, HashSet};

use super::claim_id::is_uuid;
use super::{Inbox, Shape};
use crate::{Dialect, Error, Statement, Transaction};

pub(super) const MAX_ROWS_PER_STATEMENT: usize = 1000;

/// Insert ids that no counter reaches: the event is a repeat, or another claim's row was in the way.
const MYSQL_REPEAT: u64 = i64::MAX as u64;
const MYSQL_CLASH: u64 = MYSQL_REPEAT - 1;

/// The event is acknowledged after the commit, so a crash must not take that back.
pub(super) const POSTGRES_DURABLE: &str = "CASE WHEN current_setting('synchronous_commit') = 'off' \
     THEN set_config('synchronous_commit', 'on', true) END";

/// A row's id, and the fingerprint for its list.
pub(super) type Row<'a> = (&'a str, Option<&'a str>);

impl Inbox {
    /// Whether each row is new, or has a new fingerprint. No two have the same id.
    pub(super) async fn insert<T: Transaction>(
        &self,
        tx: &mut T,
        shape: &Shape,
        rows: &[Row<'_>],
    ) -> Result<Vec<bool>, Error> {
        let (dialect, lists) = (T::DIALECT, shape.has_fingerprints);
        let values =
            |row: &Row<'_>| self.values(dialect, *row, lists, |text, _| dialect.literal(text));
        let (insert, column) =
            (self.insert_into(dialect, lists), dialect.identifier(&self.id_column));
        let answers = if dialect == Dialect::MySql {
            let upsert =
                |row| format!("{insert} VALUES {} {}", values(row), self.report(*row, lists));
            let script = rows.iter().map(upsert).collect::<Vec<_>>().join(";\n");
            let reported = tx.run(&Statement::new(dialect).with_sql(script)).await?.insert_ids;
            if reported.contains(&MYSQL_CLASH) {
                return Err(Error::Table(format!(
                    "a unique index of the inbox \"{}\" takes another event's or consumer's row for \
                     this claim; drop that index, or give its columns a binary collation",
                    self.table
                )));
            }
            let answers = reported.iter().map(|insert_id| *insert_id != MYSQL_REPEAT).collect();
            (reported.len() == rows.len()).then_some(answers)
        } else {
            let mut sql = format!(
                "{insert} VALUES {} {} RETURNING CAST({column} AS text)",
                rows.iter().map(values).collect::<Vec<_>>().join(", "),
                self.on_conflict(dialect, lists)
            );
            if dialect == Dialect::Postgres {
                sql += &format!(", {POSTGRES_DURABLE}");
            }
            let reply = tx.run(&Statement::new(dialect).with_sql(sql)).await?;
            let mut written: HashSet<_> = reply.first_column().collect();
            let answers = rows.iter().map(|(id, _)| written.remove(id.as_bytes())).collect();
            written.is_empty().then_some(answers)
        };
        // Taking an unclear answer for a duplicate would lose the event.
        answers.ok_or_else(|| {
            Error::Table(format!(
                "the inbox \"{}\" did not store the claimed ids as given; \
                 its column {:?} must be of type UUID or text",
                self.table, self.id_column
            ))
        })
    }

    /// This consumer's rows with these ids, each with its fingerprints. The database may give more,
    /// by its own idea of equality.
    pub(super) async fn look_up<T: Transaction>(
        &self,
        tx: &mut T,
        shape: &Shape,
        ids: impl Iterator<Item = &String>,
    ) -> Result<HashMap<String, Option<String>>, Error> {
        let dialect = T::DIALECT;
        let ids: Vec<_> =
            ids.filter(|id| shape.can_hold(id)).map(|id| dialect.literal(id)).collect();
        let (table, column) = (self.table.quoted(dialect), dialect.identifier(&self.id_column));
        let text = dialect.pick("text", "char", "text");
        let list = if shape.has_fingerprints { ", fingerprint" } else { "" };
        let is_own = self.consumer_column.as_ref().map_or(String::new(), |column| {
            format!("{} = {} AND ", dialect.identifier(column), dialect.literal(&self.consumer))
        });
        let mut found = HashMap::new();
        for chunk in ids.chunks(MAX_ROWS_PER_STATEMENT) {
            let sql = format!(
                "SELECT CAST({column} AS {text}){list} FROM {table} WHERE {is_own}{column} IN ({})",
                chunk.join(", ")
            );
            for row in tx.run(&Statement::new(dialect).with_sql(sql)).await?.rows {
                let mut texts = row.into_iter().map(|value| String::from_utf8(value?).ok());
                found.extend(texts.next().flatten().map(|id| (id, texts.next().flatten())));
            }
        }
        Ok(found)
    }

    /// With `lists`, the statement fills the column `fingerprint`.
    pub(super) fn insert_into(&self, dialect: Dialect, lists: bool) -> String {
        let processed_at = if self.has_processed_at { ", processed_at" } else { "" };
        let fingerprint = if lists { ", fingerprint" } else { "" };
        let (table, key) = (self.table.quoted(dialect), self.key_sql(dialect));
        format!("INSERT INTO {table} ({key}{processed_at}{fingerprint})")
    }

    /// `format` turns a text, and whether it is a UUID, into SQL.
    pub(super) fn values(
        &self,
        dialect: Dialect,
        (id, fingerprint): Row<'_>,
        lists: bool,
        mut format: impl FnMut(&str, bool) -> String,
    ) -> String {
        let mut values = Vec::new();
        values.extend(self.consumer_column.as_ref().map(|_| format(&self.consumer, false)));
        values.push(format(id, is_uuid(id)));
        values.extend(self.has_processed_at.then(|| dialect.now().to_owned()));
        values.extend(lists.then(|| fingerprint.map_or("NULL".to_owned(), |f| format(f, false))));
        format!("({})", values.join(", "))
    }

    fn key_sql(&self, dialect: Dialect) -> String {
        self.unique_columns().map(|name| dialect.identifier(name)).collect::<Vec<_>>().join(", ")
    }

    /// For PostgreSQL and SQLite. Without a target, a conflict on any other index would pass for a
    /// duplicate. A NULL on either side makes the event a repeat.
    pub(super) fn on_conflict(&self, dialect: Dialect, lists: bool) -> String {
        let key = self.key_sql(dialect);
        if !lists {
            return format!("ON CONFLICT ({key}) DO NOTHING");
        }
        let old = dialect.identifier(self.table.name());
        let renewal = self.renewal(dialect, &format!("{old}.processed_at"), "TRUE");
        format!(
            "ON CONFLICT ({key}) DO UPDATE \
             SET {renewal}fingerprint = {old}.fingerprint || ' ' || excluded.fingerprint \
             WHERE {}({old}.fingerprint, excluded.fingerprint) = 0",
            dialect.pick("strpos", "instr", "instr")
        )
    }

    /// Has a row's retention count from its latest event. A stored event stays unprocessed.
    pub(super) fn renewal(&self, dialect: Dialect, old: &str, is_new: &str) -> String {
        if !self.has_processed_at {
            return String::new();
        }
        let now = dialect.now();
        format!(
            "processed_at = CASE WHEN {is_new} AND {old} IS NOT NULL THEN {now} ELSE {old} END, "
        )
    }

    /// MySQL's upsert names no target, so it has to look at the row that it met.
    fn report(&self, (id, fingerprint): Row<'_>, lists: bool) -> String {
        let dialect = Dialect::MySql;
        let equals = |column: &str, text: &str| {
            let (column, literal) = (dialect.identifier(column), dialect.literal(text));
            match is_uuid(text) {
                true => format!("{column} <=> {literal}"),
                false => format!("HEX(CONVERT({column} USING utf8mb4)) <=> HEX({literal})"),
            }
        };
        let mut is_same = equals(&self.id_column, id);
        if let Some(column) = &self.consumer_column {
            is_same += &format!(" AND {}", equals(column, &self.consumer));
        }
        // Mentioning a column keeps the optimizer from evaluating the call ahead of time.
        let report = format!("LAST_INSERT_ID({MYSQL_CLASH} + ({is_same}))");
        let Some(fingerprint) = fingerprint.filter(|_| lists) else {
            let column = dialect.identifier(&self.id_column);
            return format!("ON DUPLICATE KEY UPDATE {column} = IF({report}, {column}, {column})");
        };
        let is_new = format!("{is_same} AND INSTR(fingerprint, '{fingerprint}') = 0");
        format!(
            "ON DUPLICATE KEY UPDATE {}fingerprint = IF({is_new}, \
             CONCAT(fingerprint, ' {fingerprint}'), IF({report}, fingerprint, fingerprint))",
            self.renewal(dialect, "processed_at", &is_new)
        )
    }
}
