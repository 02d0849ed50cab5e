//! The statements that a connector's snapshot makes up, to say which tables there are.

use std::sync::Arc;

use postroom::Dialect;
use postroom_model::mysql::TableDefinition;
use postroom_model::{SchemaChange, SnapshotPlace, TableChange};
use postroom_mysql_ddl::Definitions;

use super::session::Session;
use crate::capture::mysql::Capture;
use crate::log::mysql::texts;
use crate::{Error, Result};

pub(super) fn statements(
    session: &mut Session<'_>,
    capture: &Capture,
    definitions: &Definitions,
) -> Result<Vec<SchemaChange>> {
    let mut tables = Vec::new();
    for table in definitions.tables().filter(|table| !table.is_sequence) {
        tables.extend(capture.describes(&table.database, &table.name)?.then_some(table));
    }
    let mut ask = |sql: String| {
        let first = session.rows(&sql)?.first().map(texts::<2>);
        first.ok_or_else(|| Error::outage("a database has just been dropped"))
    };
    let mut all = Vec::new();
    let mut add = |database: &str, statement: String, table: Option<TableChange>| {
        let (database, tables) = (database.to_owned(), Vec::from_iter(table));
        all.push(SchemaChange {
            database,
            statement,
            tables,
            snapshot: Some(SnapshotPlace::default()),
        });
    };
    let [charset, collation] = ask("SELECT @@character_set_server, @@collation_server".to_owned())?;
    add("", format!("SET character_set_server={charset}, collation_server={collation}"), None);
    let quoted = |table: &TableDefinition| {
        [&table.database, &table.name].map(|name| Dialect::MySql.identifier(name)).join(".")
    };
    for table in &tables {
        let dropped =
            TableChange::Dropped { database: table.database.clone(), name: table.name.clone() };
        add(&table.database, format!("DROP TABLE IF EXISTS {}", quoted(table)), Some(dropped));
    }
    for tables in tables.chunk_by(|one, other| one.database == other.database) {
        let Some(database) = tables.first().map(|table| &table.database) else { continue };
        let [charset, collation] = ask(format!(
            "SELECT default_character_set_name, default_collation_name FROM information_schema.schemata
             WHERE schema_name = {}",
            Dialect::MySql.literal(database)
        ))?;
        let name = Dialect::MySql.identifier(database);
        add(database, format!("DROP DATABASE IF EXISTS {name}"), None);
        add(
            database,
            format!("CREATE DATABASE {name} CHARSET {charset} COLLATE {collation}"),
            None,
        );
        add(database, format!("USE {name}"), None);
        for table in tables {
            let [_, statement] = ask(format!("SHOW CREATE TABLE {}", quoted(table)))?;
            add(database, statement, Some(TableChange::Created(Arc::new((*table).clone()))));
        }
    }
    Ok(all)
}
