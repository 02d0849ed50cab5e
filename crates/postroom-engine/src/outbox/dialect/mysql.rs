//! An outbox on MySQL or MariaDB. A handle is a literal that the server wrote.

use postroom::Dialect;

use super::OutboxDialect;
use crate::outbox::{Marker, Outbox};
use crate::sql::Kind;

pub(super) struct MySql;

/// On a small table MySQL would rather scan, and so wait for every uncommitted insert.
fn index_hint(outbox: &Outbox) -> Option<&'static str> {
    let handle = outbox.layout.handle.as_ref()?;
    (handle.in_primary_key && outbox.table.is_unique(handle)).then_some(" FORCE INDEX (PRIMARY)")
}

fn exact(text: &str) -> String {
    format!("CONVERT({text} USING utf8mb4) COLLATE utf8mb4_bin")
}

impl OutboxDialect for MySql {
    fn unsent_sql(&self, marker: &Marker) -> String {
        marker.typed_unsent_sql(Dialect::MySql)
    }

    fn handle_sql(&self, column: &str, kind: Kind) -> String {
        match kind {
            Kind::Integer => column.to_owned(),
            Kind::Bytes => format!("concat('x''', hex({column}), '''')"),
            _ => format!("concat('_utf8mb4 x''', hex(CONVERT({column} USING utf8mb4)), '''')"),
        }
    }

    fn handle_text_sql(&self, column: &str, kind: Kind) -> String {
        exact(&self.handle_sql(column, kind))
    }

    fn digest_sql(&self, column: &str, _: Kind) -> String {
        format!("crc32(left(concat({column}), 2000))")
    }

    fn join_sql(&self, texts: &[String]) -> String {
        exact(&format!("concat_ws('/', {})", texts.join(", ")))
    }

    fn exact_text_sql(&self, column: &str, _: Kind) -> String {
        format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY)")
    }

    fn update_target(&self, outbox: &Outbox) -> String {
        outbox.quoted_name() + index_hint(outbox).unwrap_or_default()
    }

    fn delete_sql(&self, outbox: &Outbox, condition: &str) -> String {
        let (table, other) = (outbox.quoted_name(), outbox.quote(&outbox.layout.payload));
        match index_hint(outbox) {
            None => format!("DELETE FROM {table} WHERE {condition};"),
            // If only the key were read, the hint would allow a scan of the whole of it.
            Some(hint) => format!(
                "DELETE {table} FROM {table}{hint}
                 WHERE ({condition}) AND ({other} IS NULL OR {other} IS NOT NULL);"
            ),
        }
    }

    /// As text, a large number would be compared as a float.
    fn highest_sql(&self, column: &str, kind: Kind) -> String {
        match kind {
            Kind::Integer => format!("coalesce(max({column}), 'NULL')"),
            _ => format!("quote(max({column}))"),
        }
    }

    fn hash_sql(&self, column: &str) -> String {
        format!("crc32({column})")
    }

    fn how_to_add_a_sequence(&self) -> &'static str {
        "add a column `seq BIGINT AUTO_INCREMENT UNIQUE`; writers wait while it is filled"
    }
}
