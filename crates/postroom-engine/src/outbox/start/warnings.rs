//! What weakens a promise or will slow a route down, but does not stop it.

use crate::contract::Plan;
use crate::outbox::dialect::Advice;
use crate::spec::OnSent;
use crate::{Finding, Result};

pub(super) async fn advise(advice: &Advice<'_>, plan: &mut Plan) -> Result<()> {
    plan.advise("table", of_columns(advice).await)?;
    plan.advise("indexes", of_indexes(advice).await)?;
    plan.advise("durability", advice.db.catalog().durability_warnings(advice.db).await)?;
    advice.outbox.sql().advise(advice, plan).await
}

async fn of_columns(advice: &Advice<'_>) -> Result<Vec<Finding>> {
    let (layout, table, mut found) = (&advice.outbox.layout, &advice.outbox.table.name, Vec::new());
    if !layout.has_key() {
        found.push(Finding::warning(
            format!("table \"{table}\" has no key column, so its events are in no order"),
            "name the column with --column key=NAME, or a header with --column key=headers.NAME",
        ));
    }
    if let Some(status) = strange_status(advice).await? {
        found.push(Finding::warning(
            format!("table \"{table}\" has rows with status {status:?}, which are not sent"),
            "if that status means unsent, add it to --unsent-status",
        ));
    }
    Ok(found)
}

async fn strange_status(Advice { db, outbox, .. }: &Advice<'_>) -> Result<Option<String>> {
    let Some(marker) = outbox.layout.markers.first() else { return Ok(None) };
    super::doubts::sample(db, outbox, marker, marker.strange_sql(db.dialect())).await
}

/// Without an index, each poll or mark reads the whole table.
async fn of_indexes(&Advice { db, outbox, on_sent, .. }: &Advice<'_>) -> Result<Vec<Finding>> {
    let (layout, table, mut found) = (&outbox.layout, &outbox.table, Vec::new());
    let name = &table.name;
    if let (Some(marker), OnSent::Mark) = (layout.markers.first(), on_sent)
        && !db.catalog().is_indexed(db, table, &marker.column).await?
    {
        found.push(Finding::warning(
            format!(
                "no index finds the unsent rows of \"{name}\", so each look for them reads the sent ones too"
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
