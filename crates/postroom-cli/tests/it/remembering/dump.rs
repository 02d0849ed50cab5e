//! All that a database or a broker holds, as lines to compare before and after a command.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use testkit::{Database, Kafka};

/// Objects below OID 16384 are the server's own.
const POSTGRES_OBJECTS: [&str; 9] = [
    "SELECT 'schema', nspname, nspacl FROM pg_namespace WHERE nspname !~ '^pg_'",
    "SELECT 'relation', oid::regclass, relacl, relreplident FROM pg_class
     WHERE oid >= 16384 AND oid::regclass::text !~ '^pg_toast'",
    "SELECT 'column', attrelid::regclass, attname, atttypid::regtype FROM pg_attribute
     WHERE attrelid >= 16384 AND attnum > 0 AND attrelid::regclass::text !~ '^pg_toast'",
    "SELECT 'function', oid::regprocedure FROM pg_proc WHERE oid >= 16384",
    "SELECT 'trigger', tgrelid::regclass, tgname FROM pg_trigger",
    "SELECT 'comment', classoid::regclass, objoid, description FROM pg_description
     WHERE objoid >= 16384",
    "SELECT 'publication', p::text FROM pg_publication p",
    "SELECT 'published', pubname, schemaname, tablename FROM pg_publication_tables",
    "SELECT 'slot', slot_name, confirmed_flush_lsn FROM pg_replication_slots
     WHERE database = current_database()",
];
const MYSQL_OBJECTS: [&str; 2] = [
    "SELECT 'column', table_name, column_name FROM information_schema.columns
     WHERE table_schema = DATABASE()",
    "SELECT 'index', table_name, index_name FROM information_schema.statistics
     WHERE table_schema = DATABASE()",
];
const SQLITE_OBJECTS: [&str; 1] = ["SELECT type, name, sql FROM sqlite_schema"];

#[derive(Default)]
pub(super) struct Dump(BTreeSet<String>);

impl Dump {
    /// Adds the database's objects, and the rows of all its tables but the `restless` ones.
    pub(super) async fn add_database(
        &mut self,
        database: &Database,
        restless: &[&str],
    ) -> Result<()> {
        let objects: &[&str] = match database.file() {
            Some(_) => &SQLITE_OBJECTS,
            None if database.is_mysql() => &MYSQL_OBJECTS,
            None => &POSTGRES_OBJECTS,
        };
        let mut queries = Vec::from_iter(objects.iter().map(ToString::to_string));
        for table in tables(database).await? {
            if !restless.contains(&unqualified(&table)) {
                queries.push(format!("SELECT '{table}', t.* FROM {table} t"));
            }
        }
        let mut session = database.session().await?;
        for query in queries {
            let line = |row: &Vec<String>| format!("{}: {}", database.name(), row.join(" | "));
            self.0.extend(session.rows(&query).await?.iter().map(line));
        }
        Ok(())
    }

    /// Adds the topics that have `name` as a word, and the offsets of the group of that name.
    pub(super) async fn add_topics(&mut self, kafka: &Kafka, name: &str) -> Result<()> {
        for topic in kafka.topics().await? {
            if topic.split(['.', '_', '-']).any(|word| word == name) {
                let records = kafka.read(&topic).await?.len();
                let committed = kafka.committed(name, &topic).await?;
                self.0.insert(format!("topic {topic}: {records} records, {committed} committed"));
            }
        }
        Ok(())
    }

    /// Fails, naming `culprit` and the first differences, unless `later` is the same.
    pub(super) fn still_holds(&self, later: &Self, culprit: &str) -> Result<()> {
        let few = |one: &Self, other: &Self| -> Vec<_> {
            one.0.difference(&other.0).take(3).map(|line| format!("{line:.200}")).collect()
        };
        let (gone, new) = (few(self, later), few(later, self));
        ensure!(gone.is_empty() && new.is_empty(), "{culprit} removed {gone:?} and added {new:?}");
        Ok(())
    }
}

/// On PostgreSQL, each name has its schema.
async fn tables(database: &Database) -> Result<Vec<String>> {
    let query = match database.file() {
        Some(_) => "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1",
        None if database.is_mysql() => {
            "SELECT table_name FROM information_schema.tables
             WHERE table_schema = DATABASE() ORDER BY 1"
        }
        None => {
            "SELECT schemaname || '.' || tablename FROM pg_tables
             WHERE schemaname NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"
        }
    };
    database.column(query).await
}

fn unqualified(table: &str) -> &str {
    table.split_once('.').map_or(table, |(_, name)| name)
}

pub(super) async fn state_tables(database: &Database) -> Result<Vec<String>> {
    let mut tables = tables(database).await?;
    tables.retain(|table| unqualified(table).starts_with("postroom_"));
    Ok(tables)
}

/// As a migration tool does that finds no model for them.
pub(super) async fn drop_state_tables(database: &Database) -> Result<()> {
    let tables = state_tables(database).await?;
    ensure!(!tables.is_empty(), "there are no state tables to drop");
    for table in tables {
        database.execute(&format!("DROP TABLE {table}")).await?;
    }
    Ok(())
}
