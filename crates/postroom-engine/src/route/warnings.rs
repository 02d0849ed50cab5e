//! What weakens a promise or will slow a route down, but does not stop it.

use postroom::Dialect;

use super::{Check, risks};
use crate::config::{Mode, OnSent};
use crate::db::Database;
use crate::outbox::Outbox;
use crate::source::names;
use crate::state::RouteState;
use crate::{Finding, Result, Route};

/// Only some rows are looked at, as the table may be huge.
async fn strange_status(db: &Database, outbox: &Outbox) -> Result<Option<String>> {
    let Some(marker) = outbox.layout.markers.first() else { return Ok(None) };
    let Some(is_strange) = marker.strange_sql(db.dialect()) else { return Ok(None) };
    let (column, table) = (outbox.quote(&marker.column), outbox.quoted_name());
    let sql = format!(
        "SELECT {column} FROM (SELECT {column} FROM {table} LIMIT 10000) AS sample WHERE {is_strange} LIMIT 1"
    );
    Ok(db.query_optional(sql).await?.map(|row| row.text(0).to_owned()))
}

/// Says what weakens a promise without breaking the route.
pub(super) async fn warn(
    db: &Database,
    route: &Route,
    outbox: &Outbox,
    state: &RouteState,
) -> Result<()> {
    let slot = state.slot.as_ref().map_or("", |slot| &slot.name);
    let checks = all(db, route, outbox, (state.mode, state.on_sent), slot).await?;
    checks.iter().flat_map(|check| &check.findings).for_each(|found| tracing::warn!("{found}"));
    Ok(())
}

pub(super) async fn all(
    db: &Database,
    route: &Route,
    outbox: &Outbox,
    way @ (mode, _): (Mode, OnSent),
    own_slot: &str,
) -> Result<Vec<Check>> {
    let mut checks = vec![
        ("table", table_warnings(db, route, outbox, way).await?),
        ("indexes", risks::of_indexes(db, outbox, way).await?),
    ];
    if db.dialect() != Dialect::Sqlite {
        checks.push(("durability", risks::of_durability(db).await?));
    }
    if db.dialect() == Dialect::Postgres {
        checks.push(("table", risks::of_storage(db, outbox, mode).await?));
        checks.push(("WAL", risks::of_wal(db, mode, own_slot).await?));
    }
    if route.notify {
        checks.push(("database", Vec::from_iter(risks::of_notifications(db).await?)));
    }
    Ok(checks.into_iter().map(|(subject, findings)| Check { subject, findings }).collect())
}

async fn table_warnings(
    db: &Database,
    route: &Route,
    outbox: &Outbox,
    (mode, on_sent): (Mode, OnSent),
) -> Result<Vec<Finding>> {
    let (layout, table) = (&outbox.layout, &outbox.table.name);
    let mut found = Vec::new();
    let mut warn = |problem: String, help: &str| found.push(Finding::warning(problem, help));
    if layout.key.is_none() {
        warn(
            format!("table \"{table}\" has no key column, so its events are in no order"),
            "name the column with --column key=NAME",
        );
    }
    let sequence = layout.seq.as_ref().map(|seq| &seq.sequence);
    let may_fall = sequence.and_then(Option::as_ref).filter(|sequence| !sequence.always_rises);
    if mode == Mode::Poll && sequence.is_none() {
        warn(
            format!("table \"{table}\" has no sequence column, so order is best effort"),
            match db.dialect() {
                Dialect::Postgres => {
                    "run `postroom init URL`, which adds one online, or use --mode tail"
                }
                Dialect::MySql => {
                    "add a column `seq BIGINT AUTO_INCREMENT UNIQUE`; writers wait while it is filled"
                }
                _ => "make the table anew, without WITHOUT ROWID",
            },
        );
    }
    if let Some(status) = strange_status(db, outbox).await? {
        warn(
            format!(
                "table \"{table}\" has rows with status {status:?}, which a poll or a drain never sends"
            ),
            "if that status means unsent, pass it as --unsent-status",
        );
    }
    if db.dialect() != Dialect::Postgres {
        let deletes = super::guards::deletes_rows(route, on_sent);
        if db.dialect() == Dialect::Sqlite && may_fall.is_some() && deletes {
            warn(
                format!(
                    "SQLite will give the numbers of deleted rows of \"{table}\" to new ones, which an inbox would then drop as repeats"
                ),
                "declare the key AUTOINCREMENT, or mark rows and keep them",
            );
        }
        return Ok(found);
    }
    if let Some(sequence) = may_fall.filter(|_| mode == Mode::Poll) {
        warn(
            format!(
                "sequence {} hands out numbers out of order, so order is best effort",
                sequence.name
            ),
            "run `postroom init URL`, which adds a sequence of its own online, or use --mode tail",
        );
    }
    let sql = format!(
        "SELECT row_security_active({oid}::oid), EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = '{}')",
        names::of_table(table),
        oid = outbox.table.oid,
    );
    let row = db.query_one(sql).await?;
    if row.is_true(0) {
        warn(
            format!(
                "row-level security applies to \"{table}\", and rows that it hides are never sent"
            ),
            "give the relay's role a policy for all rows",
        );
    }
    if route.notify && !row.is_true(1) {
        warn(
            format!("table \"{table}\" has no trigger to NOTIFY the relay"),
            "run `postroom init URL --notify`",
        );
    }
    Ok(found)
}
