//! The outbox's publication, and the ways in which a table can silently stay out of the WAL.

use postroom::{Dialect, TableName};

use crate::db::Database;
use crate::outbox::Outbox;
use crate::source::names;
use crate::{Error, Result};

/// Inserts only: publishing the updates or deletes of a table that has no replica identity would
/// make the application's own fail.
pub(crate) fn create_sql(table: &TableName) -> String {
    format!(
        "CREATE PUBLICATION {} FOR TABLE {} WITH (publish = 'insert', publish_via_partition_root = true);",
        names::of_table(table),
        table.quoted(Dialect::Postgres)
    )
}

pub(crate) fn add_table_sql(table: &TableName) -> String {
    let quoted = table.quoted(Dialect::Postgres);
    format!("ALTER PUBLICATION {} ADD TABLE {quoted};", names::of_table(table))
}

pub(crate) async fn require_logical_wal(db: &Database) -> Result<()> {
    let level = db.query_one("SELECT current_setting('wal_level')".to_owned()).await?;
    match level.text(0) {
        "logical" => Ok(()),
        level => Err(Error::failed(format!(
            "tailing needs wal_level = logical, and it is {level}"
        ))
        .with_help(
            "run ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL, or use --mode poll",
        )),
    }
}

/// Creates the publication, and then does as [`inspect`].
pub(crate) async fn create(db: &Database, outbox: &Outbox) -> Result<String> {
    let sql = create_sql(&outbox.table.name);
    let created = db.execute(sql.clone()).await;
    // Another relay may have been quicker.
    match (inspect(db, outbox).await?, created) {
        (Some(membership), _) => Ok(membership),
        (None, Err(error)) if !error.is_outage() => Err(error
            .context("cannot create the publication")
            .with_help(format!("as the table's owner, run `postroom init URL`, or {sql}"))),
        (None, created) => Err(created.err().unwrap_or(Error::outage("the publication has gone"))),
    }
}

/// Whether two texts from [`inspect`] are of one table and one publication, however it was altered.
pub(crate) fn is_same_one(membership: &str, other: &str) -> bool {
    membership.split('.').next() == other.split('.').next()
}

/// Checks that every insert into the table is published. `None` if there is no publication.
///
/// The text that it returns changes whenever the table or the publication is created anew, the
/// publication is altered, or the one is taken out of the other and put back: in each case inserts may have gone unpublished.
pub(crate) async fn inspect(db: &Database, outbox: &Outbox) -> Result<Option<String>> {
    let (table, name) = (&outbox.table, names::of_table(&outbox.table.name));
    let sql = format!(
        "SELECT (SELECT min(oid::regclass::text) FROM pg_class WHERE relpersistence <> 'p' AND relkind = 'r'
                 AND oid IN (SELECT relid FROM pg_partition_tree({oid}) UNION ALL SELECT {oid})),
                p.oid || '.' || p.xmin::text, p.pubinsert AND (p.pubviaroot OR NOT {partitioned}), t.tablename,
                to_jsonb(t) ->> 'rowfilter',
                (SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = {oid}),
                NOT {partitioned} AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = {oid})
         FROM (SELECT) one LEFT JOIN pg_publication p ON pubname = '{name}'
         LEFT JOIN pg_publication_tables t ON t.pubname = '{name}' AND schemaname = {} AND tablename = {}",
        db.optional_literal(table.name.schema()),
        db.literal(table.name.name()),
        oid = table.oid,
        partitioned = table.is_partitioned,
    );
    let row = db.query_one(sql).await?;
    let trap = |problem: String, fix: String| {
        Err(Error::failed(format!("{problem}, so its events would never be sent")).with_help(fix))
    };
    if let Some(unlogged) = row.optional_text(0) {
        let fix = format!("ALTER TABLE {unlogged} SET LOGGED;");
        return trap(format!("table {unlogged} is UNLOGGED"), fix);
    }
    if row.is_true(6) {
        return Err(Error::failed(format!(
            "table \"{}\" is inherited from, and tailing would miss the children's rows",
            table.name
        ))
        .with_help("use --mode poll, or declarative partitions"));
    }
    let Some(publication_oid) = row.optional_text(1) else { return Ok(None) };
    let table_name = &table.name;
    if !row.is_true(2) {
        let fix = format!(
            "ALTER PUBLICATION {name} SET (publish = 'insert', publish_via_partition_root = true);"
        );
        return trap(
            format!("publication \"{name}\" leaves out inserts into \"{table_name}\""),
            fix,
        );
    }
    if row.optional_text(3).is_none() {
        let problem = format!("table \"{table_name}\" is not in publication \"{name}\"");
        return trap(problem, add_table_sql(table_name));
    }
    if row.optional_text(4).is_some() {
        let fix = format!("ALTER PUBLICATION {name} SET TABLE {};", outbox.quoted_name());
        return trap(format!("publication \"{name}\" filters the rows of \"{table_name}\""), fix);
    }
    if let Some(column) = outbox.shape.columns.iter().find(|column| column.is_computed) {
        return Err(Error::failed(format!(
            "the WAL leaves out generated column \"{}\"",
            column.name
        ))
        .with_help("use --mode poll, or another column"));
    }
    Ok(Some(format!("{}/{publication_oid}/{}", table.oid, row.text(5))))
}
