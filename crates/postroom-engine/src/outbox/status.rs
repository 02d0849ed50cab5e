//! What only the outbox can tell of a route.

use super::backlog;
use super::origin::{OutboxOrigin, View};
use super::tail::continuity::{Continuity, Purpose};
use super::tail::{self, Recorded};
use crate::contract::{Condition, Outlook, Plan, Report};
use crate::spec::{Mode, OnSent, Risk};
use crate::sql::Fields;
use crate::store::{Phase, RouteRecord};
use crate::{Error, Finding, Result};

const ROWS_SAMPLED_FOR_TOPICS: usize = 1000;
const MAX_TOPICS_CHECKED: usize = 20;

pub(super) async fn fill(
    origin: &OutboxOrigin,
    now: Outlook<'_>,
    report: &mut Report,
) -> Result<()> {
    let view = origin.view(now).await?;
    let (View { db, state, outbox, .. }, spec) = (&view, &origin.spec);
    let mode = now.record.and_then(|record| Some(record.outbox.as_ref()?.mode));
    let is_tailed_tenant = spec.tenancy.as_ref().is_some_and(|tenancy| tenancy.is_tailed);
    report.mode =
        is_tailed_tenant.then_some(Mode::Tail).or(mode).or(spec.mode).map(|mode| mode.to_string());
    if let Some(route) = now.record.and_then(|record| Recorded::new(db, state, record)) {
        tail::log_of(db)?.report(route, report).await?;
    }
    if let Some(before) = now.record.filter(|_| mode == Some(Mode::Tail)) {
        let record =
            &RouteRecord { server: db.catalog().server_identity(db).await?, ..before.clone() };
        let (route, mode, before, purpose) =
            (&origin.route, Mode::Tail, now.record, Purpose::Status);
        let continuity =
            Continuity { db, state, route, spec, outbox, record, mode, before, purpose };
        let mut plan = Plan::new(&origin.route);
        tail::log_of(db)?.plan(&continuity, Phase::Drain, &mut plan).await?;
        report.note_plan(&plan);
    }
    // A report on a route that doesn't exist would hide the state of the one that does.
    let table = &outbox.table.name;
    if now.record.is_none()
        && !origin.route.is_named
        && let Some(other) = state.readers_of(table.name()).await?.first()
    {
        return Err(Error::failed(format!("table \"{table}\" is read by route \"{}\"", other.key))
            .with_fix("name that route with --name, or give its config file"));
    }
    if db.catalog().hides_rows(db, &outbox.table).await? {
        let hidden = Finding::failure(
            format!(
                "row-level security may hide rows of \"{table}\" from this role, so the backlog isn't known"
            ),
            format!(
                "CREATE POLICY postroom ON {} TO ROLE USING (true), with this role's name, and exempt it from any restrictive policy",
                outbox.quoted_name()
            ),
        );
        // A route that is meant to see only some rows has only those as its backlog.
        if !origin.route.accepts(Risk::HiddenRows) {
            report.note(Condition::Unverified, hidden);
            return Ok(());
        }
    }
    // Where sent rows stay as they are, or another route marks them, only the slot shows a backlog.
    if view.on_sent != OnSent::Keep {
        outbox.layout.markers.iter().try_for_each(|marker| marker.check())?;
        report.backlog = Some(backlog::measure(&view).await?);
    }
    Ok(())
}

/// The topics that the outbox's next and latest events go to.
pub(super) async fn topics(View { db, outbox, rows, .. }: &View<'_>) -> Result<Vec<String>> {
    let columns: Vec<_> = outbox.shape.topic_columns().map(|column| outbox.quote(column)).collect();
    if columns.is_empty() {
        return Ok(Vec::from_iter(outbox.shape.topic_of(&[], is_plain)));
    }
    let (columns, table) = (columns.join(", "), outbox.quoted_name());
    let seq = outbox.layout.seq.as_ref().map(|seq| outbox.quote(seq));
    let order = |way| seq.as_ref().map(|seq| format!("ORDER BY {seq} {way}")).unwrap_or_default();
    let mut topics = indexmap::IndexSet::new();
    for sample in [
        format!("WHERE {} AND {}", rows.is_backlog_sql().await?.0, outbox.is_untimed_sql()),
        format!("WHERE {} {}", outbox.filter_sql().as_deref().unwrap_or("1 = 1"), order("DESC")),
    ] {
        let sql = format!("SELECT {columns} FROM {table} {sample} LIMIT {ROWS_SAMPLED_FOR_TOPICS}");
        let rows = db.query(db.reading_bytes(&sql)).await?.into_iter().map(Fields::into_values);
        topics.extend(rows.filter_map(|row| outbox.shape.topic_of(&row, is_plain)));
    }
    Ok(topics.into_iter().take(MAX_TOPICS_CHECKED).collect())
}

/// Any other value may make an illegal topic, which is that event's fault and not the route's.
fn is_plain(value: &str) -> bool {
    value.len() < 200 && value.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}
