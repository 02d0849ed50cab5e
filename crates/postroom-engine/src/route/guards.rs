//! What would break a promise, found before anything is sent.

use postroom::Dialect;

use crate::config::{Mode, OnReject, OnSent, Retention};
use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::source::names;
use crate::state::{ParkedTable, RouteState, WRITTEN_TABLES};
use crate::watch::{Check, risks};
use crate::{Error, Finding, Result, Route};

/// Fails if the route would send events that it then couldn't settle, or in the wrong order.
pub(super) async fn require_fit(db: &Database, outbox: &Outbox, state: &RouteState) -> Result<()> {
    if state.is_owner() {
        outbox.handle_column()?;
        outbox.layout.markers.iter().try_for_each(|marker| marker.check())?;
    }
    if db.dialect() == Dialect::Postgres {
        require_privileges(db, outbox, state.on_sent).await?;
    }
    if state.is_owner() {
        // A dry run, which finds a status value or a column type that doesn't fit.
        let dry_run = db.execute(outbox.settle_sql(state.on_sent, "1 = 0")).await;
        dry_run.map_err(|error| error.context("sent rows could not be settled"))?;
    }
    if let Some(seq) = outbox.layout.seq.as_ref().filter(|seq| seq.nullable)
        && state.is_owner()
        && outbox.has_unnumbered_rows(db, seq).await?
    {
        return Err(Error::failed(format!(
            "some unsent rows of \"{}\" have no \"{}\", so newer ones would overtake them",
            outbox.table.name, seq.name
        ))
        .with_help("run `postroom init URL`, which numbers them"));
    }
    Ok(())
}

fn deletes_rows(route: &Route, on_sent: OnSent) -> bool {
    on_sent == OnSent::Delete || route.retention.and_then(Retention::age).is_some()
}

/// Fails if the destination would take new events for repeats of deleted ones.
pub(super) fn require_lasting_ids(route: &Route, outbox: &Outbox, on_sent: OnSent) -> Result<()> {
    let deletes = deletes_rows(route, on_sent);
    let drops_repeats = route.to.as_ref().is_none_or(|to| {
        to.split().0 == "nats" || Address::parse(to, &route.to_options).is_ok_and(|db| db.is_some())
    });
    if !(deletes && drops_repeats && outbox.may_reuse_ids() && outbox.layout.id.sequence.is_some())
    {
        return Ok(());
    }
    Err(Error::failed(format!(
        "SQLite will give the ids of deleted rows of \"{}\" to new events, which would be dropped as repeats",
        outbox.table.name
    ))
    .with_help("declare the key AUTOINCREMENT, give events a UUID, or mark rows and keep them"))
}

/// A route that doesn't look at its parked events would send their keys' later events past them.
pub(super) async fn require_nothing_parked(route: &Route, lot: Option<&ParkedTable>) -> Result<()> {
    match lot {
        Some(lot) if route.on_reject == OnReject::Stop && lot.count().await? > 0 => {
            Err(Error::failed(
                "this route has parked events, which --on-reject stop would leave behind",
            )
            .with_help("run without it until they are retried or dropped"))
        }
        _ => Ok(()),
    }
}

async fn require_privileges(db: &Database, outbox: &Outbox, on_sent: OnSent) -> Result<()> {
    let (oid, table) = (outbox.table.oid, outbox.quoted_name());
    let on_table = |right: &str, table: &str| {
        let held = format!("has_table_privilege(to_regclass({}), '{right}')", db.literal(table));
        (held, format!("{right} ON {table}"))
    };
    let mut needs = vec![on_table("SELECT", &table)];
    match on_sent {
        OnSent::Keep => {}
        OnSent::Delete => needs.push(on_table("DELETE", &table)),
        OnSent::Mark => needs.extend(outbox.layout.markers.iter().map(|marker| {
            let held = format!(
                "has_column_privilege({oid}::oid, {}, 'UPDATE')",
                db.literal(&marker.column.name)
            );
            (held, format!("UPDATE ({}) ON {table}", outbox.quote(&marker.column)))
        })),
    }
    for state_table in
        WRITTEN_TABLES.map(|name| outbox.table.name.sibling(name).quoted(db.dialect()))
    {
        needs.extend(
            ["SELECT", "INSERT", "UPDATE", "DELETE"].map(|right| on_table(right, &state_table)),
        );
    }
    // A state table that doesn't exist yet gives NULL, and will be this role's own.
    let held: Vec<_> = needs.iter().map(|(held, _)| format!("{held} IS NOT FALSE")).collect();
    let sql = format!(
        "SELECT quote_ident(current_user),
                row_security_active({oid}::oid) AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = {oid}), {}",
        held.join(", ")
    );
    let row = db.query_one(sql).await?;
    let role = row.text(0);
    let missing = needs.iter().zip(2..).filter(|(_, index)| !row.is_true(*index));
    let grants: Vec<_> =
        missing.map(|((_, right), _)| format!("GRANT {right} TO {role};")).collect();
    if !grants.is_empty() {
        return Err(Error::failed(format!(
            "permission denied: role {role} lacks a privilege that the route needs"
        ))
        .with_help(grants.join(" ")));
    }
    if row.is_true(1) {
        return Err(Error::failed(format!(
            "row-level security hides every row of \"{}\" from role {role}",
            outbox.table.name
        ))
        .with_help(format!("CREATE POLICY postroom ON {table} TO {role} USING (true);")));
    }
    Ok(())
}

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
    let checks = warnings(db, route, outbox, (state.mode, state.on_sent), slot).await?;
    checks.iter().flat_map(|check| &check.findings).for_each(|found| tracing::warn!("{found}"));
    Ok(())
}

pub(super) async fn warnings(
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
    if route.notify && mode == Mode::Poll {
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
        let deletes = deletes_rows(route, on_sent);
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
    if route.notify && mode == Mode::Poll && !row.is_true(1) {
        warn(
            format!("table \"{table}\" has no trigger to NOTIFY the relay"),
            "run `postroom init URL --notify`",
        );
    }
    Ok(found)
}
