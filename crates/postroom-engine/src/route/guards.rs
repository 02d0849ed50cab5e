//! What would break a promise, found before anything is sent.

use postroom::Dialect;

use crate::config::{OnReject, OnSent, Retention};
use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::state::{ParkedTable, RouteState, WRITTEN_TABLES};
use crate::{Error, Result, Route};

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

pub(super) fn deletes_rows(route: &Route, on_sent: OnSent) -> bool {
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
