//! The fixed parts of Debezium's schemas.

use std::sync::{Arc, LazyLock};

use postroom_model::mysql::Flavor;

use super::binlog::connector_name;
use crate::connect::Kind::{self, Boolean, Int32, Int64, String};
use crate::connect::{Datum, Schema};

/// Of the key and of the value.
type Pair = [Arc<Schema>; 2];

pub(super) static HEARTBEAT: LazyLock<Pair> = LazyLock::new(|| {
    let key = Kind::of_fields([("serverName", String.required())]);
    let value = Kind::of_fields([("ts_ms", Int64.required())]);
    [
        key.logical("io.debezium.connector.common.ServerNameKey").into(),
        value.logical("io.debezium.connector.common.Heartbeat").into(),
    ]
});

pub(super) static TRANSACTION: LazyLock<Pair> = LazyLock::new(|| {
    let count = Kind::of_fields([
        ("data_collection", String.required()),
        ("event_count", Int64.required()),
    ]);
    let counts = Kind::Array(count.logical("event.collection").optional().into());
    let key = Kind::of_fields([("id", String.required())]);
    let value = Kind::of_fields([
        ("status", String.required()),
        ("id", String.required()),
        ("event_count", Int64.optional()),
        ("data_collections", counts.optional()),
        ("ts_ms", Int64.required()),
    ]);
    [
        key.logical("io.debezium.connector.common.TransactionMetadataKey").into(),
        value.logical("io.debezium.connector.common.TransactionMetadataValue").into(),
    ]
});

pub(super) fn message(content: Schema) -> Pair {
    let key = Kind::of_fields([("prefix", String.optional())]);
    let message = Kind::of_fields([("prefix", String.optional()), ("content", content.optional())]);
    let value = Kind::of_fields([
        ("op", String.required()),
        ("ts_ms", Int64.optional()),
        ("source", source(None)),
        ("transaction", transaction_block()),
        ("message", message.logical("io.debezium.connector.postgresql.Message")),
    ]);
    [
        key.logical("io.debezium.connector.postgresql.MessageKey").into(),
        value.logical("io.debezium.connector.postgresql.MessageValue").into(),
    ]
}

pub(super) fn envelope(name: std::string::String, row: Schema, source: Schema) -> Schema {
    let fields = Kind::of_fields([
        ("before", row.clone()),
        ("after", row),
        ("source", source),
        ("transaction", transaction_block()),
        ("op", String.required()),
        ("ts_ms", Int64.optional()),
        ("ts_us", Int64.optional()),
        ("ts_ns", Int64.optional()),
    ]);
    Schema { version: Some(2), ..fields.required().named(name) }
}

pub(super) fn schema_change(flavor: Flavor) -> Pair {
    let strings = || Kind::Array(String.required().into()).optional();
    let column = Kind::of_fields([
        ("name", String.required()),
        ("jdbcType", Int32.required()),
        ("nativeType", Int32.optional()),
        ("typeName", String.required()),
        ("typeExpression", String.optional()),
        ("charsetName", String.optional()),
        ("length", Int32.optional()),
        ("scale", Int32.optional()),
        ("position", Int32.required()),
        ("optional", Boolean.optional()),
        ("autoIncremented", Boolean.optional()),
        ("generated", Boolean.optional()),
        ("comment", String.optional()),
        ("defaultValueExpression", String.optional()),
        ("enumValues", strings()),
    ]);
    let list = |items: Kind, name| Kind::Array(items.logical(name).into()).required();
    let table = Kind::of_fields([
        ("defaultCharsetName", String.optional()),
        ("primaryKeyColumnNames", strings()),
        ("columns", list(column, "io.debezium.connector.schema.Column")),
        ("comment", String.optional()),
    ]);
    let change = Kind::of_fields([
        ("type", String.required()),
        ("id", String.required()),
        ("table", table.logical("io.debezium.connector.schema.Table").optional()),
    ]);
    let key = Kind::of_fields([("databaseName", String.required())]);
    let value = Kind::of_fields([
        ("source", source(Some(flavor))),
        ("ts_ms", Int64.required()),
        ("databaseName", String.optional()),
        ("schemaName", String.optional()),
        ("ddl", String.optional()),
        ("tableChanges", list(change, "io.debezium.connector.schema.Change")),
    ]);
    [(key, "SchemaChangeKey"), (value, "SchemaChangeValue")]
        .map(|(fields, name)| of_connector(fields, connector_name(flavor), name).into())
}

fn of_connector(fields: Kind, connector: &str, name: &str) -> Schema {
    let name = format!("io.debezium.connector.{connector}.{name}");
    Schema { version: Some(1), ..fields.required().named(name) }
}

/// `None` for PostgreSQL.
pub(super) fn source(flavor: Option<Flavor>) -> Schema {
    let markers =
        "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let snapshot = String.logical("io.debezium.data.Enum").with_parameter("allowed", markers);
    let common = [
        ("version", String.required()),
        ("connector", String.required()),
        ("name", String.required()),
        ("ts_ms", Int64.required()),
        ("snapshot", Schema { default: Some(Datum::literal("false")), ..snapshot.optional() }),
        ("db", String.required()),
        ("sequence", String.optional()),
        ("ts_us", Int64.optional()),
        ("ts_ns", Int64.optional()),
    ];
    let own = match flavor {
        None => vec![
            ("schema", String.required()),
            ("table", String.required()),
            ("txId", Int64.optional()),
            ("lsn", Int64.optional()),
            ("xmin", Int64.optional()),
            ("origin", String.optional()),
            ("origin_lsn", Int64.optional()),
        ],
        Some(_) => vec![
            ("table", String.optional()),
            ("server_id", Int64.required()),
            ("gtid", String.optional()),
            ("file", String.required()),
            ("pos", Int64.required()),
            ("row", Int32.required()),
            ("thread", Int64.optional()),
            ("query", String.optional()),
        ],
    };
    let fields = Kind::of_fields(common.into_iter().chain(own));
    of_connector(fields, flavor.map_or("postgresql", connector_name), "Source")
}

fn transaction_block() -> Schema {
    let fields = Kind::of_fields([
        ("id", String.required()),
        ("total_order", Int64.required()),
        ("data_collection_order", Int64.required()),
    ]);
    fields.logical("event.block").optional()
}
