//! On SQLite, a table of each key's oldest unfinished event, and the triggers that keep it.

use super::names;
use crate::{Dialect, TableName};

pub(super) const TRIGGERS: [&str; 3] = ["next_on_insert", "next_on_update", "next_on_delete"];

/// The index and the triggers are made anew, since a table that was renamed keeps their names.
pub(super) fn script(inbox: &TableName) -> String {
    let sqlite = Dialect::Sqlite;
    // Inside a trigger, no name may have a schema.
    let [next, index] = ["next", "waiting_keys"].map(|s| sqlite.identifier(&inbox.with_suffix(s)));
    let table = sqlite.identifier(inbox.name());
    // One row's change can move only the first two events of its key.
    let refresh = |row: &str| {
        let queue = format!(
            "FROM {table} INDEXED BY {index} WHERE consumer = {row}.consumer AND topic = {row}.topic\n        \
             AND key = {row}.key AND processed_at IS NULL ORDER BY seq LIMIT 1"
        );
        format!(
            "DELETE FROM {next} WHERE consumer = {row}.consumer AND seq = (SELECT seq {queue} OFFSET 1);\n    \
             INSERT INTO {next} SELECT consumer, seq {queue} ON CONFLICT DO NOTHING;"
        )
    };
    let keyless = format!(
        "INSERT INTO {next} SELECT NEW.consumer, NEW.seq\n        \
         WHERE NEW.processed_at IS NULL AND (NEW.topic IS NULL OR NEW.key IS NULL) ON CONFLICT DO NOTHING;"
    );
    let [on_insert, on_update, on_delete] = names(sqlite, inbox).map(|name| name.quoted(sqlite));
    let qualified = |suffix| inbox.sibling(&inbox.with_suffix(suffix)).quoted(sqlite);
    let script = format!(
        include_str!("sqlite_next.sql"),
        table = table,
        next = next,
        qualified_table = inbox.quoted(sqlite),
        qualified_next = qualified("next"),
        keys_index = qualified("waiting_keys"),
        failing_index = qualified("failing"),
        on_insert = on_insert,
        on_update = on_update,
        on_delete = on_delete,
        refresh_old = refresh("OLD"),
        refresh_new = format!("{}\n    {keyless}", refresh("NEW")),
    );
    script.trim_end().to_owned()
}
