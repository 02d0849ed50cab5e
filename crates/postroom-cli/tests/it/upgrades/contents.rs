//! What a database holds, as text that can be compared.

use anyhow::{Result, ensure};
use testkit::Database;

use super::frozen::dialect;
use crate::fixture::{Outbox, Source};

/// The state tables' version in this build.
const FORMAT: &str = "2";

pub(super) const FORMAT_1_TABLES: [&str; 6] = [
    "postroom_formats",
    "postroom_routes",
    "postroom_leases",
    "postroom_relays",
    "postroom_parked",
    "postroom_dropped",
];

const POSTGRES_STRUCTURE: [&str; 2] = [
    "SELECT table_name, column_name, data_type, is_nullable, column_default, identity_generation
     FROM information_schema.columns WHERE table_schema IN ('public', 'postroom')",
    r"SELECT tablename, regexp_replace(indexdef, 'INDEX \S+ ON \S+', 'INDEX')
      FROM pg_indexes WHERE schemaname IN ('public', 'postroom')",
];
const MYSQL_STRUCTURE: [&str; 2] = [
    "SELECT table_name, column_name, column_type, is_nullable, column_default, collation_name, extra
     FROM information_schema.columns WHERE table_schema = database()",
    "SELECT table_name, 'INDEX', non_unique, group_concat(column_name ORDER BY seq_in_index)
     FROM information_schema.statistics WHERE table_schema = database()
     GROUP BY table_name, index_name, non_unique",
];
const SQLITE_STRUCTURE: [&str; 2] = [
    r#"SELECT t.name, c.name, lower(c.type), c."notnull", c.dflt_value, c.pk
       FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"#,
    r#"SELECT t.name, 'INDEX', i."unique", i.partial,
              (SELECT group_concat(name) FROM pragma_index_info(i.name))
       FROM sqlite_schema t, pragma_index_list(t.name) i WHERE t.type = 'table'"#,
];

const POSTGRES_OBJECTS: [&str; 3] = [
    "SELECT nspname FROM pg_namespace",
    "SELECT pubname, xmin, obj_description(oid, 'pg_publication') FROM pg_publication",
    "SELECT slot_name, confirmed_flush_lsn FROM pg_replication_slots
     WHERE database = current_database()",
];

async fn lines(database: &Database, queries: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let (mut session, mut lines) = (database.session().await?, Vec::new());
    for query in queries {
        lines.extend(session.rows(query.as_ref()).await?.iter().map(|row| row.join(" | ")));
    }
    lines.sort();
    Ok(lines)
}

/// A line for each column and index, which starts with its table's name.
async fn structure(database: &Database) -> Result<Vec<String>> {
    let queries = match dialect(database) {
        "postgres" => POSTGRES_STRUCTURE,
        "mysql" => MYSQL_STRUCTURE,
        _ => SQLITE_STRUCTURE,
    };
    lines(database, &queries).await
}

/// Differs after any write to a database that holds a format-1 outbox.
pub(super) async fn everything(database: &Database) -> Result<Vec<String>> {
    let tables = FORMAT_1_TABLES.iter().chain(&["outbox"]);
    let mut queries: Vec<_> = tables.map(|table| format!("SELECT * FROM {table}")).collect();
    if dialect(database) == "postgres" {
        queries.extend(POSTGRES_OBJECTS.map(str::to_owned));
    }
    Ok([structure(database).await?, lines(database, &queries).await?].concat())
}

/// The columns and indexes of the state tables that this build creates.
pub(super) struct Fresh(Vec<String>);

impl Fresh {
    pub(super) async fn new(source: Source) -> Result<Self> {
        Self::of(&Outbox::new(source).await?.database).await
    }

    async fn of(database: &Database) -> Result<Self> {
        let mut lines = structure(database).await?;
        lines.retain(|line| line.starts_with("postroom_"));
        Ok(Self(lines))
    }

    /// Fails unless the database's state tables are in this build's format, and just like these.
    pub(super) async fn check_migrated(&self, database: &Database) -> Result<()> {
        let sql = "SELECT DISTINCT version FROM postroom_formats WHERE table_name LIKE 'postroom%'";
        let versions = database.column(sql).await?;
        ensure!(versions == [FORMAT], "the state tables' formats are {versions:?}, not {FORMAT}");
        let Self(migrated) = Self::of(database).await?;
        let missing: Vec<_> = self.0.iter().filter(|line| !migrated.contains(line)).collect();
        let extra: Vec<_> = migrated.iter().filter(|line| !self.0.contains(line)).collect();
        ensure!(migrated == self.0, "the migration left out {missing:#?}, and has {extra:#?}");
        Ok(())
    }
}
