//! A record's text, in forms that the parked table holds whatever its database's encoding.

use postroom_model::Record;

use super::ParkedTable;
use crate::base::record_json::headers_to_json;

/// MySQL's column holds no more than 64 KB.
const MAX_ID_CHARS: usize = 10_000;

impl ParkedTable {
    /// They are JSON, so escapes lose nothing.
    pub(super) fn headers_literal(&self, record: &Record) -> String {
        self.db.lenient_literal(Some(&headers_to_json(&record.headers).to_string()))
    }

    /// The record's own id is among its headers, and this one only names it. An id from a row of
    /// this database fits as it is, and must go on matching that row.
    pub(super) fn id_literal(&self, id: Option<&str>, has_row: bool) -> String {
        let id = id.map(|id| format!("{id:.MAX_ID_CHARS$}"));
        match has_row && self.tables.are_with_own_table() {
            true => self.db.optional_literal(id.as_deref()),
            false => self.db.lenient_literal(id.as_deref()),
        }
    }
}
