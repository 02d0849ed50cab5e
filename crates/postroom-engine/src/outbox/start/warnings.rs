//! What weakens a promise or will slow a route down, but does not stop it.

use crate::contract::Plan;
use crate::outbox::dialect::Advice;
use crate::spec::{Mode, OnSent};
use crate::{Finding, Result};

pub(super) async fn advise(advice: &Advice<'_>, plan: &mut Plan) -> Result<()> {
    plan.advise("table", of_columns(advice).await)?;
    plan.advise("indexes", of_indexes(advice).await)?;
    plan.advise("durability", advice.db.catalog().durability_warnings(advice.db).await)?;
    advice.outbox.sql().advise(advice, plan).await
}

async fn of_columns(advice: &Advice<'_>) -> Result<Vec<Finding>> {
    let (layout, table, mut found) = (&advice.outbox.layout, &advice.outbox.table.name, Vec::new());
    if layout.key.is_none() {
        found.push(Finding::warning(
            format!("table \"{table}\" has no key column, so its events are in no order"),
            "name the column with --column key=NAME",
        ));
    }
    if advice.mode == Mode::Poll && layout.seq.is_none() {
        found.push(Finding::warning(
            format!("table \"{table}\" has no sequence column, so order is best effort"),
            advice.outbox.sql().how_to_add_a_sequence(),
        ));
    }
    if let Some(status) = strange_status(advice).await? {
        found.push(Finding::warning(
            format!("table \"{table}\" has rows with status {status:?}, which a poll or a drain never sends"),
            "if that status means unsent, pass it as --unsent-status",
        ));
    }
    Ok(found)
}

/// Only some rows are looked at, as the table may be huge.
async fn strange_status(Advice { db, outbox, .. }: &Advice<'_>) -> Result<Option<String>> {
    let Some(marker) = outbox.layout.markers.first() else { return Ok(None) };
    let Some(is_strange) = marker.strange_sql(db.dialect()) else { return Ok(None) };
    let (column, table) = (outbox.quote(&marker.column), outbox.quoted_name());
    let sql = format!(
        "SELECT {column} FROM (SELECT {column} FROM {table} LIMIT 10000) AS sample WHERE {is_strange} LIMIT 1"
    );
    db.optional_value(sql).await
}

/// Without an index, each poll or mark reads the whole table.
async fn of_indexes(
    &Advice { db, outbox, mode, on_sent, .. }: &Advice<'_>,
) -> Result<Vec<Finding>> {
    let (layout, table, mut found) = (&outbox.layout, &outbox.table, Vec::new());
    let name = &table.name;
    if let (Some(marker), Mode::Poll, OnSent::Mark) = (layout.markers.first(), mode, on_sent)
        && !db.catalog().is_indexed(db, table, &marker.column).await?
    {
        found.push(Finding::warning(
            format!(
                "no index finds the unsent rows of \"{name}\", so each poll reads the sent ones too"
            ),
            "run `postroom init URL`, which adds one online",
        ));
    }
    if let Some(handle) = layout.handle.as_ref().filter(|_| on_sent != OnSent::Keep)
        && !table.is_unique(handle)
        && !table.has_rowid
        && !db.catalog().is_indexed(db, table, handle).await?
    {
        let (index, column) =
            (db.dialect().identifier(&name.with_suffix("postroom_row")), outbox.quote(handle));
        found.push(Finding::warning(
            format!("no index on {column} finds the rows of \"{name}\" that are to be settled"),
            format!(
                "CREATE INDEX{} {index} ON {} ({column});",
                outbox.sql().online(),
                outbox.quoted_name()
            ),
        ));
    }
    Ok(found)
}
