//! The names of what postroom creates in PostgreSQL for a table or a route.

use postroom::TableName;
use sha2::{Digest, Sha256};

const MAX_NAME_BYTES: usize = 63;
/// Also the name of such a route, unless it is given one.
pub(crate) const CAPTURE: &str = "capture";

/// Names the table's publication, and its channel for NOTIFY.
pub(crate) fn of_table(table: &TableName) -> String {
    name(&[own_schema(table), Some(table.name())])
}

/// Slots belong to the whole cluster, so the name includes the database.
pub(crate) fn of_slot(database: &str, table: &TableName, route: &str) -> String {
    name(&[Some(database), own_schema(table), Some(route)])
}

/// The publication and the slot of a route that captures tables.
pub(crate) fn of_capture(database: &str, route: &str) -> (String, String) {
    let route = Some(route).filter(|route| *route != CAPTURE);
    (name(&[Some(CAPTURE), route]), name(&[Some(database), Some(CAPTURE), route]))
}

fn own_schema(table: &TableName) -> Option<&str> {
    table.schema().filter(|schema| *schema != "public")
}

/// A slot's name may hold only lower-case letters, digits and underscores. Where that or its length
/// would let two lists of parts share a name, a hash keeps them apart.
fn name(parts: &[Option<&str>]) -> String {
    let parts: Vec<&str> = parts.iter().flatten().copied().collect();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joined = format!("postroom_{}", parts.join("_"));
    if joined.len() <= MAX_NAME_BYTES && parts.iter().all(|part| part.chars().all(is_plain)) {
        return joined;
    }
    let hash = hex::encode(&Sha256::digest(parts.join("\0"))[..4]);
    let plain = joined.chars().map(|c| c.to_ascii_lowercase());
    let plain = plain.map(|c| if is_plain(c) { c } else { '_' });
    format!("{}_{hash}", plain.take(MAX_NAME_BYTES - 1 - hash.len()).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_names_read_plainly_and_others_never_collide() {
        let outbox = TableName::new(Some("public"), "outbox");
        assert_eq!(of_table(&outbox), "postroom_outbox");
        assert_eq!(of_slot("shop", &outbox, "outbox"), "postroom_shop_outbox");
        let long = "x".repeat(70);
        let names = [
            of_slot("a_b", &outbox, "c"),
            of_slot("a", &outbox, "b_c"),
            of_slot("a", &outbox, "B-c"),
            of_slot("a", &TableName::new(Some("b"), "outbox"), "c"),
            of_slot("a", &outbox, &format!("{long}1")),
            of_slot("a", &outbox, &format!("{long}2")),
        ];
        assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
        assert!(names.iter().all(|name| name.len() <= MAX_NAME_BYTES));
    }
}
