//! What an inbox's table can hold and tell apart, from the database's catalog. No I/O.

use super::{ClaimId, Inbox};
use crate::{Dialect, Error};

const UUID_LENGTH: usize = 36;

/// What the spelling of a claim depends on.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub struct Shape {
    /// Whether it is postroom's own table, in format 2 or later.
    pub has_fingerprints: bool,
    id: Column,
}

#[derive(Debug, Clone, Copy)]
struct Column {
    holds: Holds,
    /// Whether it may take ids for equal that differ in case, accents or trailing spaces.
    compares_loosely: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Holds {
    Uuids,
    /// Of up to this length.
    Text(usize),
    Other,
}

/// A table, as its catalog has it.
#[derive(Default)]
struct Description {
    columns: Vec<(String, Column)>,
    /// What is wrong with it, and the fix.
    fault: Option<&'static str>,
}

impl Shape {
    pub(super) fn can_hold(&self, spelling: &str) -> bool {
        match self.id.holds {
            Holds::Text(length) => spelling.len() <= length,
            Holds::Uuids | Holds::Other => super::claim_id::is_uuid(spelling),
        }
    }

    /// The spelling under which a table with no fingerprints has a row for this very event.
    pub(super) fn own_row(&self, id: &ClaimId) -> String {
        let is_bare = id.is_uuid() || id.fingerprint().is_none() && !self.id.compares_loosely;
        self.fitted(if is_bare { id.as_str().to_owned() } else { id.suffixed() })
    }

    pub(super) fn fitted(&self, spelling: String) -> String {
        if self.can_hold(&spelling) { spelling } else { super::claim_id::as_uuid(&spelling) }
    }
}

impl Inbox {
    /// A query whose rows [`Self::read_shape`] takes.
    #[doc(hidden)]
    pub fn shape_sql(&self, dialect: Dialect) -> String {
        let table = self.table.quoted(dialect);
        match dialect {
            // Reading the table keeps a column from being added before the transaction ends.
            Dialect::Postgres => format!(
                "SELECT attname::text,
                        format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(typtypmod, atttypmod)),
                        (typname IN ('citext', 'bpchar') OR NOT coalesce(collisdeterministic, true))::text,
                        (SELECT bool_or(relpersistence = 'u') FROM pg_class WHERE oid = attrelid
                         OR oid IN (SELECT relid FROM pg_partition_tree(attrelid)))::text
                 FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                 LEFT JOIN pg_collation c ON c.oid = attcollation
                 WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped
                   AND NOT EXISTS (SELECT FROM {table} WHERE false)",
                dialect.literal(&table)
            ),
            // MySQL's information schema would start the transaction's snapshot.
            Dialect::MySql => format!("SHOW CREATE TABLE {table}"),
            Dialect::Sqlite => {
                let schema = self.table.schema().map(|name| format!(", {}", dialect.literal(name)));
                let (name, schema) = (dialect.literal(self.table.name()), schema.unwrap_or_default());
                format!(
                    "SELECT name, lower(type), CASE WHEN EXISTS (
                         SELECT 1 FROM pragma_index_list({name}{schema}) l, pragma_index_xinfo(l.name{schema}) i
                         WHERE l.\"unique\" AND i.name = c.name AND upper(i.coll) <> 'BINARY'
                     ) THEN 'true' END
                     FROM pragma_table_xinfo({name}{schema}) c WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE 0)"
                )
            }
        }
    }

    /// Fails if the table could take two events for one, or forget its claims in a crash.
    #[doc(hidden)]
    pub fn read_shape(&self, dialect: Dialect, rows: &[Vec<String>]) -> Result<Shape, Error> {
        let table = match dialect {
            Dialect::MySql => {
                let script = rows.first().and_then(|row| row.get(1));
                self.read_mysql_script(script.map_or("", String::as_str))
            }
            Dialect::Postgres | Dialect::Sqlite => read_columns(dialect, rows),
        };
        let column = |wanted: &str| {
            let named = |same: fn(&str, &str) -> bool| {
                table.columns.iter().find(|(name, _)| same(name, wanted)).map(|(_, column)| *column)
            };
            named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case))
        };
        let refusal = |fault: &str| Error::Table(format!("the inbox \"{}\" {fault}", self.table));
        let name = &self.id_column;
        let id = column(name).ok_or_else(|| refusal(&format!("has no column {name:?}")))?;
        if id.holds == Holds::Other || matches!(id.holds, Holds::Text(..UUID_LENGTH)) {
            return Err(refusal(&format!(
                "can't tell two ids apart in its column {name:?}; make that a UUID, or text of at \
                 least {UUID_LENGTH} characters"
            )));
        }
        let consumer = self.consumer_column.as_deref().and_then(column).map(|column| column.holds);
        if matches!(consumer, Some(Holds::Text(length)) if length < self.consumer.chars().count()) {
            return Err(refusal("has no room for the consumer's name; choose a shorter one"));
        }
        table.fault.map_or(Ok(()), |fault| Err(refusal(fault)))?;
        // A table of the application's may have a `fingerprint` that means something else.
        let has_fingerprints = self.may_have_fingerprints
            && ["fingerprint", "payload_bytes"].iter().all(|name| column(name).is_some())
            && !id.compares_loosely
            && matches!(id.holds, Holds::Text(super::claim_id::MAX_BYTES..));
        Ok(Shape { has_fingerprints, id })
    }

    /// The server writes each column and each index on a line of its own.
    fn read_mysql_script(&self, script: &str) -> Description {
        let (mut table, mut is_unique, mut has_prefix) = (Description::default(), false, false);
        for line in script.lines().skip(1).map(str::trim) {
            if line.starts_with("PRIMARY KEY") || line.starts_with("UNIQUE KEY") {
                let parts = key_parts(line);
                let is_claimed = |name: &str| {
                    self.unique_columns().any(|column| column.eq_ignore_ascii_case(name))
                };
                if parts.iter().all(|(name, _)| is_claimed(name)) {
                    is_unique = true;
                    has_prefix |= parts.iter().any(|(_, is_prefix)| *is_prefix);
                }
            } else if line.starts_with(')') {
                if ["MyISAM", "Aria", "MEMORY"]
                    .iter()
                    .any(|e| line.contains(&format!("ENGINE={e}")))
                {
                    table.fault = Some("takes no part in transactions; give it ENGINE = InnoDB");
                }
            } else {
                let (name, rest) = split_name(line);
                let type_name = rest.trim_start().split([' ', ',']).next().unwrap_or_default();
                let compares_loosely = !type_name.starts_with("varbinary");
                table.columns.push((name, Column { holds: holds(type_name), compares_loosely }));
            }
        }
        let fault = match (is_unique, has_prefix) {
            (false, _) => Some("has no unique index on the claim's columns; add one"),
            (_, true) => Some(
                "can't tell two ids apart, as its unique index has only a prefix of a column; \
                 index the whole column",
            ),
            _ => None,
        };
        Description { fault: table.fault.or(fault), ..table }
    }
}

/// Each row has a name, a type, whether it compares loosely, and whether the table is unlogged.
fn read_columns(dialect: Dialect, rows: &[Vec<String>]) -> Description {
    let mut table = Description::default();
    for row in rows {
        let [name, type_name, flags @ ..] = &row[..] else { continue };
        let is_set = |index: usize| flags.get(index).is_some_and(|flag| flag == "true");
        let is_number =
            || ["int", "real", "floa", "doub", "num", "dec"].iter().any(|n| type_name.contains(n));
        let holds = match dialect {
            // SQLite enforces no length.
            Dialect::Sqlite if !is_number() => Holds::Text(usize::MAX),
            _ => holds(type_name),
        };
        table.columns.push((name.clone(), Column { holds, compares_loosely: is_set(0) }));
        if is_set(1) {
            table.fault = Some("is UNLOGGED, so a crash would empty it; ALTER TABLE … SET LOGGED");
        }
    }
    table
}

/// From a type such as `character varying(40)`.
fn holds(type_name: &str) -> Holds {
    let (name, length) = type_name.split_once('(').unwrap_or((type_name, ""));
    let length = length.trim_end_matches(')').parse().ok();
    match name {
        "uuid" => Holds::Uuids,
        // Anything shorter would be padded.
        "binary" if length == Some(UUID_LENGTH) => Holds::Uuids,
        "tinytext" => Holds::Text(255),
        "varbinary" => Holds::Text(length.unwrap_or(0)),
        _ if name.contains("char") || name.ends_with("text") => {
            Holds::Text(length.unwrap_or(usize::MAX))
        }
        _ => Holds::Other,
    }
}

/// The name that begins `sql`, without its quotes, and what follows it.
fn split_name(sql: &str) -> (String, &str) {
    let Some(quote) = sql.chars().next().filter(|first| matches!(first, '`' | '"')) else {
        let (name, rest) = sql.split_at(sql.find([' ', '(', ',', ')']).unwrap_or(sql.len()));
        return (name.to_owned(), rest);
    };
    let (mut name, mut rest) = (String::new(), &sql[1..]);
    while let Some((part, after)) = rest.split_once(quote) {
        name += part;
        let Some(more) = after.strip_prefix(quote) else { return (name, after) };
        name.push(quote);
        rest = more;
    }
    (name, "")
}

/// Each column of a MySQL index, and whether only its start is indexed.
fn key_parts(line: &str) -> Vec<(String, bool)> {
    let unnamed = line.strip_prefix("UNIQUE KEY ").map_or(line, |named| split_name(named).1);
    let (mut parts, mut rest) = (Vec::new(), unnamed.split_once('(').map(|(_, list)| list));
    while let Some((name, after)) = rest.map(split_name) {
        let after_prefix = after.strip_prefix('(').and_then(|length| length.split_once(')'));
        parts.push((name, after_prefix.is_some()));
        let after = after_prefix.map_or(after, |(_, after)| after);
        rest = after.trim_start_matches(" DESC").strip_prefix(',');
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mysql_indexes_are_read_however_names_are_quoted() {
        let parts = [("a`,(".to_owned(), false), ("b".to_owned(), true), ("c".to_owned(), false)];
        assert_eq!(key_parts("UNIQUE KEY `k(` (`a``,(`,\"b\"(8) DESC,c) USING BTREE,"), parts);
        assert_eq!(key_parts("PRIMARY KEY (`c`),"), parts[2..]);
    }
}
