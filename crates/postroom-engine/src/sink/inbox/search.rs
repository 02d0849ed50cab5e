//! Finding an inbox's rows. An id that is no UUID is stored as `SCOPE:ID`, and any id may be
//! followed by `#` and a fingerprint.

use postroom::ClaimId;
use uuid::Uuid;

use super::layout::InboxLayout;
use super::stored_events::SKIPPED;
use crate::Result;
use crate::sql::search::{EventState, EventTable, Found, InboxRow, is_any_sql, spellings};
use crate::sql::{Column, Database, Kind};

const FINGERPRINT_DIGITS: usize = 16;

/// The events with `text` as their id or key, and those with one of these `claims`.
pub(super) async fn find(
    db: &Database,
    layout: &InboxLayout,
    consumer: &str,
    (text, claims): (&str, &[String]),
) -> Result<Found> {
    let (table, mut found) = (&layout.table, Found::default());
    let Some(id) = layout.id_column() else { return Ok(found) };
    let is_set =
        |name| Some(format!("{} IS NOT NULL", db.dialect().identifier(&table.column(name)?.name)));
    let events = EventTable {
        table,
        id,
        key: table.column("key"),
        event_type: table.column("event_type"),
        payload_bytes: table.column("payload_bytes"),
        payload: table.column("payload"),
        reason: table.column("last_error"),
        time: table.column("received_at"),
        order: table.column("seq"),
        is_own: layout.is_own_sql(db, consumer),
        extras: vec![("hit_is_processed", is_set("processed_at"))],
    };
    let has_id = has_id_sql(db, id, text, claims);
    for (mut hit, row) in events.find(db, text, &has_id, &mut found).await? {
        let stored_id = hit.id.clone().filter(|_| layout.has("retry_at"));
        hit.stored = stored_id.map(|id| InboxRow { consumer: consumer.to_owned(), id });
        let claim = hit.id.as_deref().map(without_fingerprint).map(str::to_owned);
        hit.id = claim
            .as_deref()
            .map(|claim| claim.split_once(':').map_or(claim, |(_, id)| id).to_owned());
        hit.claim = claim.map(|claim| match ClaimId::new("", &claim) {
            uuid if uuid.is_uuid() => uuid.to_string(),
            _ => claim,
        });
        let before_skipping = hit.reason.as_ref().and_then(|error| error.strip_prefix(SKIPPED));
        (hit.state, hit.reason) = match (row.is_true("hit_is_processed")?, before_skipping) {
            (true, Some(error)) => (EventState::Skipped, Some(error.to_owned())),
            (true, None) => (EventState::Processed, None),
            (false, _) if hit.reason.is_some() => (EventState::Failing, hit.reason),
            (false, _) => (EventState::Received, None),
        };
        let is_claimed =
            hit.claim.as_ref().is_some_and(|claim| claims.contains(claim) || claim == text);
        let is_sought = |value: &Option<String>| {
            let is_same =
                |value: &String| spellings(text).iter().any(|s| s.eq_ignore_ascii_case(value));
            value.as_ref().is_some_and(is_same)
        };
        // The patterns also match an id that merely ends in the text.
        if is_claimed
            || is_sought(&hit.id)
            || is_sought(&hit.key)
            || row.optional_text("hit_id") == Ok(Some(text))
        {
            found.hits.push(hit);
        }
    }
    let spots = [
        (db.catalog().hides_rows(db, table).await?)
            .then_some("row-level security may hide rows of the inbox from this role"),
        (Uuid::try_parse(text).is_err() && !layout.has("fingerprint"))
            .then_some("the inbox keeps only a hash of an id that its column can't hold"),
        Some(
            "an event that was applied, and not stored, leaves only its id in the inbox, until retention",
        ),
    ];
    found.blind_spots.extend(spots.into_iter().flatten().map(str::to_owned));
    Ok(found)
}

fn has_id_sql(db: &Database, id: &Column, text: &str, claims: &[String]) -> String {
    let mut terms = vec![is_any_sql(db, id, &[&spellings(text), claims].concat())];
    let escaped = |text: &str| text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    let is_hyphenated = |text: &str| ClaimId::new("", text).is_uuid();
    let mut patterns = Vec::new();
    if !is_hyphenated(text) {
        patterns.extend([format!("%:{}", escaped(text)), format!("%:{}#%", escaped(text))]);
    }
    let scoped = claims.iter().filter(|claim| !is_hyphenated(claim));
    patterns.extend(scoped.map(|claim| format!("{}#%", escaped(claim))));
    if matches!(id.kind, Kind::Text | Kind::Bytes) {
        let column = db.syntax().as_text(id);
        terms
            .extend(patterns.iter().map(|p| format!("{column} LIKE {} ESCAPE '!'", db.literal(p))));
    }
    format!("({})", terms.join(" OR "))
}

fn without_fingerprint(stored: &str) -> &str {
    let is_fingerprint =
        |end: &str| end.len() == FINGERPRINT_DIGITS && end.bytes().all(|b| b.is_ascii_hexdigit());
    stored
        .rsplit_once('#')
        .filter(|(_, end)| is_fingerprint(end))
        .map_or(stored, |(claim, _)| claim)
}
