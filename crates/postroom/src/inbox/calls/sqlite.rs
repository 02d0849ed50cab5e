//! On SQLite, a table of each key's oldest unfinished event, and the triggers that keep it.

use super::{BARRIER_KEY, names};
use crate::{Dialect, TableName};

pub(super) const TRIGGERS: [&str; 3] = ["next_on_insert", "next_on_update", "next_on_delete"];

/// The index and the triggers are made anew, since a table that was renamed keeps their names.
pub(super) fn script(inbox: &TableName) -> String {
    let sqlite = Dialect::Sqlite;
    // Inside a trigger, no name may have a schema.
    let [next, index] = ["next", "waiting_keys"].map(|s| sqlite.identifier(&inbox.with_suffix(s)));
    let table = sqlite.identifier(inbox.name());
    // Of the event `head`, which is the first of its key.
    let is_free = |table: &str| {
        let earlier = format!(
            "SELECT 1 FROM {table} WHERE consumer = head.consumer AND processed_at IS NULL AND seq < head.seq"
        );
        format!(
            "CASE head.key WHEN '{BARRIER_KEY}' THEN NOT EXISTS ({earlier} AND +topic = head.topic)\n        \
             ELSE NOT EXISTS ({earlier} AND topic = head.topic AND key = '{BARRIER_KEY}') END"
        )
    };
    let unfinished = |row: &str| {
        format!(
            "FROM {table} INDEXED BY {index} WHERE consumer = {row}.consumer AND topic = {row}.topic\n        \
             AND processed_at IS NULL"
        )
    };
    let add = |heads: String| {
        format!(
            "INSERT INTO {next} SELECT consumer, seq FROM ({heads}) head\n        WHERE {} ON CONFLICT DO NOTHING;",
            is_free(&table)
        )
    };
    let first_of =
        |row: &str, key: &str| format!("{} AND key = {key} ORDER BY seq LIMIT 1", unfinished(row));
    // One row's change can move only the first two events of its key.
    let refresh = |row: &str| {
        let queue = first_of(row, &format!("{row}.key"));
        format!(
            "DELETE FROM {next} WHERE consumer = {row}.consumer AND seq = (SELECT seq {queue} OFFSET 1);\n    {}",
            add(format!("SELECT consumer, topic, key, seq {queue}"))
        )
    };
    // Its end can free a barrier, and a barrier's end all the keys of its topic.
    let refresh_old = [
        refresh("OLD"),
        add(format!(
            "SELECT consumer, topic, key, seq {}",
            first_of("OLD", &format!("'{BARRIER_KEY}'"))
        )),
        add(format!(
            "SELECT consumer, topic, key, min(seq) AS seq {} AND OLD.key = '{BARRIER_KEY}' GROUP BY key",
            unfinished("OLD")
        )),
    ];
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
        refresh_old = refresh_old.join("\n    "),
        is_free = is_free(&inbox.quoted(sqlite)),
        refresh_new = format!("{}\n    {keyless}", refresh("NEW")),
    );
    script.trim_end().to_owned()
}
