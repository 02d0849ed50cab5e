//! The fixed parts of Debezium's schemas.

use std::sync::{Arc, LazyLock};

use crate::connect::Kind::{self, Int64, String};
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
        ("source", source()),
        ("transaction", transaction_block()),
        ("message", message.logical("io.debezium.connector.postgresql.Message")),
    ]);
    [
        key.logical("io.debezium.connector.postgresql.MessageKey").into(),
        value.logical("io.debezium.connector.postgresql.MessageValue").into(),
    ]
}

pub(super) fn envelope(name: std::string::String, row: Schema) -> Schema {
    let fields = Kind::of_fields([
        ("before", row.clone()),
        ("after", row),
        ("source", source()),
        ("transaction", transaction_block()),
        ("op", String.required()),
        ("ts_ms", Int64.optional()),
        ("ts_us", Int64.optional()),
        ("ts_ns", Int64.optional()),
    ]);
    Schema { version: Some(2), ..fields.required().named(name) }
}

fn source() -> Schema {
    let markers =
        "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let snapshot = String.logical("io.debezium.data.Enum").with_parameter("allowed", markers);
    let fields = Kind::of_fields([
        ("version", String.required()),
        ("connector", String.required()),
        ("name", String.required()),
        ("ts_ms", Int64.required()),
        ("snapshot", Schema { default: Some(Datum::literal("false")), ..snapshot.optional() }),
        ("db", String.required()),
        ("sequence", String.optional()),
        ("ts_us", Int64.optional()),
        ("ts_ns", Int64.optional()),
        ("schema", String.required()),
        ("table", String.required()),
        ("txId", Int64.optional()),
        ("lsn", Int64.optional()),
        ("xmin", Int64.optional()),
        ("origin", String.optional()),
        ("origin_lsn", Int64.optional()),
    ]);
    fields.logical("io.debezium.connector.postgresql.Source")
}

fn transaction_block() -> Schema {
    let fields = Kind::of_fields([
        ("id", String.required()),
        ("total_order", Int64.required()),
        ("data_collection_order", Int64.required()),
    ]);
    fields.logical("event.block").optional()
}
