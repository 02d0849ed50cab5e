//! Finding an outbox's rows, and saying only what is known of each.

use postroom::ClaimId;

use super::origin::View;
use crate::Result;
use crate::base::event_id;
use crate::spec::OnSent;
use crate::sql::search::{EventState, EventTable, Found, SearchHit, is_any_sql, spellings};
use crate::sql::{Fields, Kind};

pub(super) async fn find(view: &View<'_>, route_key: &str, text: &str) -> Result<Found> {
    let (View { db, state, outbox, on_sent, .. }, layout) = (view, &view.outbox.layout);
    let marker = layout.markers.first();
    let is_left_out = [
        outbox.filter_sql().map(|filter| format!("({filter}) IS NOT TRUE")),
        marker.and_then(|marker| marker.strange_sql(db.dialect())),
    ];
    let is_left_out = is_left_out.into_iter().flatten().reduce(|a, b| format!("{a} OR {b}"));
    let events = EventTable {
        table: &outbox.table,
        id: &layout.id,
        key: layout.key.as_ref(),
        event_type: layout.event_type.as_ref(),
        payload_bytes: layout.payload_bytes.as_ref(),
        payload: Some(&layout.payload),
        reason: None,
        time: layout.created_at.as_ref(),
        order: layout.seq.as_ref().or(layout.created_at.as_ref()),
        is_own: "1 = 1".to_owned(),
        extras: vec![
            ("hit_handle", layout.handle.as_ref().map(|column| outbox.handle_sql(column))),
            ("hit_is_left_out", is_left_out.map(|sql| format!("({sql})"))),
            ("hit_is_early", outbox.is_early_sql()),
            ("hit_is_unsent", Some(outbox.unsent_sql())),
            ("hit_sent", outbox.sent_time_sql().map(|time| db.syntax().epoch_seconds(&time))),
        ],
    };
    let mut found = Found { blind_spots: blind_spots(view).await?, ..Found::default() };
    let started_seconds = state.started_seconds(route_key).await?;
    let has_id = is_any_sql(db, &layout.id, &spellings(text));
    for (mut hit, row) in events.find(db, text, &has_id, &mut found).await? {
        if layout.id.kind == Kind::Bytes {
            hit.id = row.binary("hit_id", db.dialect())?.map(|id| event_id::of_binary(&id));
        }
        let source = outbox.recorded.source.as_deref().unwrap_or_default();
        hit.claim = hit.id.as_ref().map(|id| ClaimId::new(source, id).to_string());
        hit.is_in_outbox = true;
        hit.handle = row.optional("hit_handle")?;
        hit.state = state_of(&hit, &row, *on_sent, started_seconds)?;
        found.hits.push(hit);
    }
    Ok(found)
}

/// A mark from before the route started may be that of `--start now`, or of another tool.
fn state_of(
    hit: &SearchHit,
    row: &Fields,
    on_sent: OnSent,
    started_seconds: Option<f64>,
) -> Result<EventState> {
    let marked_since = row.optional("hit_sent")?.or(hit.written_seconds);
    // A column that has only whole seconds may round up.
    let earliest = marked_since.map(|at: f64| if at.fract() == 0.0 { at - 0.5 } else { at });
    let is_own_mark = earliest.zip(started_seconds).is_some_and(|(at, started)| at > started);
    let is_unsent = row.is_true("hit_is_unsent")?;
    Ok(match on_sent {
        _ if row.is_true("hit_is_left_out")? => EventState::Excluded,
        OnSent::Keep => EventState::Written,
        _ if is_unsent && row.is_true("hit_is_early")? => EventState::Scheduled,
        _ if is_unsent => EventState::Waiting,
        OnSent::Mark if is_own_mark => EventState::Sent,
        OnSent::Mark | OnSent::Delete => EventState::Marked,
    })
}

async fn blind_spots(View { db, outbox, on_sent, .. }: &View<'_>) -> Result<Vec<String>> {
    let gone = match on_sent {
        OnSent::Delete => "the route deletes each row that it has sent",
        OnSent::Mark | OnSent::Keep => "a row that was deleted, as by retention, leaves no trace",
    };
    let is_key_unseen = outbox.layout.has_key() && outbox.layout.key.is_none();
    let spots = [
        (db.catalog().hides_rows(db, &outbox.table).await?)
            .then_some("row-level security may hide rows of the outbox from this role"),
        is_key_unseen.then_some("keys are within a column's JSON, where they can't be searched"),
        Some(gone),
    ];
    Ok(spots.into_iter().flatten().map(str::to_owned).collect())
}
