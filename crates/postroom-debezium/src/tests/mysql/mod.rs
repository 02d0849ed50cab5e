//! The connectors for MySQL and MariaDB.
//!
//! Expected values are Debezium 3.6.1's, most from the cases in `postroom-cli/tests/debezium-mysql`.
//! postroom's differences are in `docs/debezium-mysql.md`.

mod config;
mod offsets;
mod records;
mod schema_changes;
mod types;

use std::sync::Arc;

use postroom_model::mysql::{Flavor, TableDefinition};
use postroom_model::{BinlogPlace, Event, Row, Snapshot, SnapshotPlace, Table, Value};
use postroom_mysql_ddl::{Context, Definitions};

use super::fixture::NULL;

const MYSQL: &str = "connector.class=io.debezium.connector.mysql.MySqlConnector\n";
const MARIADB: &str = "connector.class=io.debezium.connector.mariadb.MariaDbConnector\n";
const GTID: &str = "0e70c096-0372-11f2-8e56-02fc00000001:5";

/// A table in `app`, as a statement in the log creates it.
fn definition(flavor: Flavor, name: &str, columns: &str) -> Arc<TableDefinition> {
    let version = if flavor == Flavor::MySql { 80_402 } else { 101_106 };
    let context = Context {
        default_database: Some("app".to_owned()),
        explicit_defaults_for_timestamp: Some(true),
        ..Context::new(flavor, version)
    };
    let statement = format!("CREATE TABLE {name} ({columns}) CHARSET utf8mb4");
    let mut outcome = Definitions::default().apply(&statement, &context);
    outcome.events[0].definition.take().unwrap_or_else(|| panic!("{statement}: {outcome:?}")).into()
}

fn table(name: &str, columns: &str) -> Arc<Table> {
    let oid = name.bytes().map(u32::from).sum();
    Table::from_definition(oid, &definition(Flavor::MySql, name, columns)).into()
}

fn lamps() -> Arc<Table> {
    table("lamps", "id int PRIMARY KEY, name varchar(40) NOT NULL, watts int")
}

/// A value that begins with `0x` is binary.
fn row(values: &[&str]) -> Row {
    let value = |text: &&str| match text.strip_prefix("0x") {
        Some(digits) => Value::Binary(hex::decode(digits).unwrap().into()),
        None if *text == NULL => Value::Null,
        None => Value::Text((*text).to_owned().into()),
    };
    values.iter().map(value).collect()
}

fn place(position: u64) -> BinlogPlace {
    let (file, time_us) = ("binlog.000001".into(), 1_798_541_249_889_123);
    BinlogPlace { server_id: 1, file, position, time_us, ..BinlogPlace::default() }
}

fn at(place: BinlogPlace) -> Event {
    Event::Binlog(place.into())
}

fn read(table: &Arc<Table>, values: &[&str], place: SnapshotPlace) -> Event {
    let snapshot = Snapshot { time_us: 1_798_541_216_000_000, ..Snapshot::default() };
    Event::Read { table: table.clone(), row: row(values), snapshot, place }
}
