//! The steps that give a consumer's database its inbox.

use postroom::{Dialect, TableName, ddl};

use super::Init;
use super::grants::{self, Rights};
use super::plan::Step;
use crate::outbox::catalog::Table;
use crate::state;

/// `found` is the table of that name, if there is one. One of the application's own stays as it is.
pub(super) fn steps(
    init: &Init,
    dialect: Dialect,
    table: &TableName,
    found: Option<&Table>,
    database: Option<&str>,
) -> Vec<Step> {
    let format = state::record_formats_sql(dialect, table, &[(table.name(), ddl::INBOX_FORMAT)]);
    let create = Step::new("create the inbox", format!("{}\n{format}", ddl::inbox(dialect, table)));
    let mut steps = Vec::new();
    if found.is_none_or(|found| found.column("payload_bytes").is_some()) {
        steps.push(Step { is_done: found.is_some(), ..create });
    }
    let sequences = match found {
        Some(found) => Rights::sequences_of(found),
        None if dialect == Dialect::Postgres => {
            vec![table.sibling(&serial_name(table)).quoted(dialect)]
        }
        None => Vec::new(),
    };
    steps.extend(grants::for_inbox(init, dialect, table, database, &sequences));
    steps
}

/// PostgreSQL names a serial's sequence after its table and column, cut to fit.
fn serial_name(table: &TableName) -> String {
    const ENDING: &str = "_seq_seq";
    let name = table.name();
    format!("{}{ENDING}", &name[..name.floor_char_boundary(63 - ENDING.len())])
}
