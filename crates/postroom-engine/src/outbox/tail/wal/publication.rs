//! The outbox's publication, and the ways in which a table can silently stay out of the WAL.

use postroom::{Dialect, TableName};

use crate::log::postgres::names;
use crate::outbox::Outbox;
use crate::sql::Database;
use crate::sql::postgres::BEFORE_PUBLISHING;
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

/// Fails unless this role may create the publication.
pub(super) async fn require_right_to_create(db: &Database, outbox: &Outbox) -> Result<()> {
    let sql = format!(
        "SELECT has_database_privilege(current_database(), 'CREATE') AND pg_has_role(relowner, 'USAGE')
         FROM pg_class WHERE oid = {}",
        outbox.table.oid
    );
    if db.is_true(sql).await? {
        return Ok(());
    }
    let sql = create_sql(&outbox.table.name);
    Err(Error::failed("the table's publication is missing, and this role may not create it")
        .with_fix(format!("as the table's owner, run `postroom init URL`, or {sql}")))
}

pub(super) async fn create(db: &Database, outbox: &Outbox) -> Result<()> {
    let created = db.execute(BEFORE_PUBLISHING.to_owned() + &create_sql(&outbox.table.name)).await;
    // Another route may have been quicker.
    if inspect(db, outbox).await?.is_some() { Ok(()) } else { created.map(drop) }
}

/// What of a text from [`inspect`] no change to the table or the publication alters.
pub(super) fn identity(membership: &str) -> &str {
    membership.split('.').next().unwrap_or(membership)
}

fn trap<T>(problem: String, fix: String) -> Result<T> {
    Err(Error::failed(format!("{problem}, so its events would never be sent")).with_fix(fix))
}

/// Fails if inserts stay out of the WAL or the publication for a cause whose cure leaves no trace.
pub(super) async fn require_logged(db: &Database, outbox: &Outbox) -> Result<()> {
    let sql = format!(
        "SELECT (SELECT min(oid::regclass::text) FROM pg_class WHERE relpersistence <> 'p' AND relkind = 'r'
                   AND oid IN (SELECT relid FROM pg_partition_tree({oid}) UNION ALL SELECT {oid})) AS unlogged,
                NOT {} AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = {oid}) AS has_children",
        outbox.table.is_partitioned,
        oid = outbox.table.oid,
    );
    let row = db.query_one(sql).await?;
    if let Some(unlogged) = row.optional_text("unlogged")? {
        return trap(
            format!("table {unlogged} is UNLOGGED"),
            format!("ALTER TABLE {unlogged} SET LOGGED;"),
        );
    }
    if row.is_true("has_children")? {
        let table = &outbox.table.name;
        return Err(Error::failed(format!(
            "table \"{table}\" is inherited from, and tailing would miss the children's rows"
        ))
        .with_fix("use declarative partitions, or --mode poll with --accept-risk order"));
    }
    Ok(())
}

/// Fails unless a publication can give all that the table's events need.
pub(in crate::outbox) async fn require_readable(db: &Database, outbox: &Outbox) -> Result<()> {
    require_logged(db, outbox).await?;
    if let Some(column) = outbox.logged_columns().find(|column| column.is_computed) {
        return Err(Error::failed(format!(
            "the WAL leaves out generated column \"{}\"",
            column.name
        ))
        .with_fix("use --mode poll, or another column"));
    }
    Ok(())
}

/// Checks that every insert into the table is published. `None` if there is no publication.
///
/// The text that it returns changes whenever the table or the publication is created anew, the
/// publication is altered, or the one is taken out of the other and put back: in each case inserts may have gone unpublished.
pub(crate) async fn inspect(db: &Database, outbox: &Outbox) -> Result<Option<String>> {
    require_readable(db, outbox).await?;
    let (table, name) = (&outbox.table, names::of_table(&outbox.table.name));
    let sql = format!(
        "SELECT p.oid || '.' || p.xmin::text AS version, p.pubinsert AND (p.pubviaroot OR NOT {partitioned}) AS has_inserts,
                t.tablename IS NOT NULL AS has_table, to_jsonb(t) ->> 'rowfilter' IS NOT NULL AS has_filter,
                (SELECT min(name) FROM unnest(ARRAY[{}]) name WHERE NOT to_jsonb(t) -> 'attnames' ? name) AS left_out,
                (SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = {oid}) AS membership
         FROM pg_publication p
         LEFT JOIN pg_publication_tables t ON t.pubname = p.pubname AND schemaname = {} AND tablename = {}
         WHERE p.pubname = '{name}'",
        Vec::from_iter(outbox.logged_columns().map(|column| db.literal(&column.name))).join(", "),
        db.optional_literal(table.name.schema()),
        db.literal(table.name.name()),
        oid = table.oid,
        partitioned = table.is_partitioned,
    );
    let Some(row) = db.query_optional(sql).await? else { return Ok(None) };
    let table_name = &table.name;
    if !row.is_true("has_inserts")? {
        let fix = format!(
            "ALTER PUBLICATION {name} SET (publish = 'insert', publish_via_partition_root = true);"
        );
        return trap(
            format!("publication \"{name}\" leaves out inserts into \"{table_name}\""),
            fix,
        );
    }
    if !row.is_true("has_table")? {
        let problem = format!("table \"{table_name}\" is not in publication \"{name}\"");
        return trap(problem, add_table_sql(table_name));
    }
    if row.is_true("has_filter")? {
        let fix = format!("ALTER PUBLICATION {name} SET TABLE {};", outbox.quoted_name());
        return trap(format!("publication \"{name}\" filters the rows of \"{table_name}\""), fix);
    }
    if let Some(column) = row.optional_text("left_out")? {
        let fix = format!("ALTER PUBLICATION {name} SET TABLE {};", outbox.quoted_name());
        let problem =
            format!("publication \"{name}\" leaves out column \"{column}\", which events need");
        return Err(Error::failed(problem).with_fix(fix));
    }
    // A publication of all tables, or of a schema, has no row for each.
    let membership = row.optional_text("membership")?.unwrap_or("");
    Ok(Some(format!("{}/{}/{membership}", table.oid, row.text("version")?)))
}
