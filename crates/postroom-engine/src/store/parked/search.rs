//! What the parked and the dropped events add to a search.
//!
//! An outbox's row looks unsent while its event is parked, and sent once that is dropped.

use postroom::ClaimId;
use uuid::Uuid;

use super::admin::NO_ID;
use super::{ParkedTable, Selection, list_sql};
use crate::Result;
use crate::base::record_json::headers_from_json;
use crate::sql::search::{
    EventState, EventTable, Found, MAX_HITS, ParkedRow, SearchHit, is_any_sql, spellings,
};
use crate::sql::{Fields, Table};
use crate::store::schema::{DROPPED, PARKED};

/// Larger headers aren't fetched just to learn an event's source.
const MAX_HEADER_CHARS: usize = 65_536;
/// A row's own time may be rounded up.
const ROUNDING_SECONDS: f64 = 1.0;

impl ParkedTable {
    /// Corrects what a search has `found` in the route's own table, and adds what has no row there.
    pub(crate) async fn complete_search(&self, text: &str, found: &mut Found) -> Result<()> {
        let mut others = self.search_parked(text, found).await?;
        others.extend(self.search_dropped(text, found).await?);
        let mut rowless = Vec::new();
        for (other, is_match) in others {
            match found.hits.iter_mut().find(|row| is_row_of(row, &other)) {
                Some(row) => {
                    row.id = row.id.take().or(other.id);
                    (row.state, row.reason, row.parked) = (other.state, other.reason, other.parked);
                }
                None if is_match => rowless.push(other),
                None => {}
            }
        }
        found.hits.extend(rowless);
        self.add_stuck(text, found).await?;
        let written = |hit: &SearchHit| hit.written_seconds.unwrap_or(f64::INFINITY);
        found.hits.sort_by(|a, b| written(b).total_cmp(&written(a)));
        Ok(())
    }

    /// For a while, or for as long as nothing else is sent, a stuck event is only in its relay's memory.
    async fn add_stuck(&self, text: &str, found: &mut Found) -> Result<()> {
        let texts = spellings(text);
        for event in self.tables.leases(&self.key).stuck().await? {
            let is_it = |hit: &&mut SearchHit| hit.id == event.id && hit.key == event.key;
            let is_sought =
                [&event.id, &event.key].into_iter().flatten().any(|it| texts.contains(it));
            match found.hits.iter_mut().find(is_it) {
                Some(hit) if matches!(hit.state, EventState::Waiting | EventState::Written) => {
                    (hit.state, hit.reason) = (EventState::Stuck, event.answer);
                }
                None if is_sought => found.hits.push(SearchHit {
                    claim: event.id.as_deref().and_then(uuid_claim),
                    id: event.id,
                    key: event.key,
                    state: EventState::Stuck,
                    reason: event.answer,
                    age_seconds: Some(event.age_seconds),
                    ..SearchHit::default()
                }),
                _ => {}
            }
        }
        Ok(())
    }

    /// Each with whether it matches `text` itself, and not just a row that did.
    async fn search_parked(&self, text: &str, found: &mut Found) -> Result<Vec<(SearchHit, bool)>> {
        let Some(table) = self.db.describe(&self.tables.location.table(PARKED)).await? else {
            return Ok(Vec::new());
        };
        let extras = [
            ("n", "n".to_owned()),
            ("key_hash", "key_hash".to_owned()),
            ("is_rejected", "reason IS NOT NULL".to_owned()),
            ("since", self.parked_at_sql()),
            ("topic", "topic".to_owned()),
            ("is_deferred", format!("NOT {}", self.is_parked_sql())),
            (
                "last_answer",
                table.column("answer").map_or("NULL", |column| &column.name).to_owned(),
            ),
            (
                "short_headers",
                format!("CASE WHEN length(headers) < {MAX_HEADER_CHARS} THEN headers END"),
            ),
        ];
        let has_id = self.condition_sql(&Selection::Ids(vec![text.to_owned()]))?;
        let rows = self.matches(&table, "parked_at", &extras, (text, &has_id), found).await?;
        let blockers = self.blockers(rows.iter().map(|(_, row)| row)).await?;
        let complete = |(mut hit, row): (SearchHit, Fields)| {
            let (n, topic) = (row.get("n")?, row.text("topic")?);
            let headers = row.optional_text("short_headers")?.and_then(headers_from_json);
            hit.claim = hit.id.as_ref().zip(headers).map(|(id, headers)| {
                let source = headers.iter().find(|header| header.name == postroom::header::SOURCE);
                ClaimId::of_event(id, source.and_then(|source| source.value.as_deref()), topic)
                    .to_string()
            });
            hit.id.get_or_insert_with(|| format!("{NO_ID}{n}"));
            hit.state = blockers.state(&row)?;
            if row.is_true("is_deferred")? {
                hit.reason = row.optional("last_answer")?;
                hit.state =
                    if hit.reason.is_some() { EventState::Stuck } else { EventState::Deferred };
            }
            hit.parked = Some(ParkedRow { row: n, parked_at: row.get("since")? });
            Ok((hit, row.is_true("is_match")?))
        };
        rows.into_iter().map(complete).collect()
    }

    async fn search_dropped(
        &self,
        text: &str,
        found: &mut Found,
    ) -> Result<Vec<(SearchHit, bool)>> {
        let Some(table) = self.db.describe(&self.tables.location.table(DROPPED)).await? else {
            return Ok(Vec::new());
        };
        let ids = list_sql(spellings(text).iter().map(|id| self.db.literal(id)));
        let has_id = format!("event_id IN ({ids})");
        let rows = self.matches(&table, "dropped_at", &[], (text, &has_id), found).await?;
        let complete = |(mut hit, row): (SearchHit, Fields)| {
            hit.claim = hit.id.as_deref().and_then(uuid_claim);
            hit.state = EventState::Dropped;
            Ok((hit, row.is_true("is_match")?))
        };
        rows.into_iter().map(complete).collect()
    }

    /// The newest rows with the id or the key, the rejected or stuck ones among all those, and the rows that
    /// may be the events of what has been `found`.
    async fn matches(
        &self,
        table: &Table,
        time: &str,
        extras: &[(&'static str, String)],
        (text, has_id): (&str, &str),
        found: &mut Found,
    ) -> Result<Vec<(SearchHit, Fields)>> {
        let (db, key, handle) = (&self.db, table.column("record_key"), table.column("source_row"));
        let Some(id) = table.column("event_id") else { return Ok(Vec::new()) };
        let has_key = key.map_or("1 = 0".to_owned(), |key| is_any_sql(db, key, &spellings(text)));
        let is_match = format!("({has_id} OR {has_key})");
        let own = [
            ("number", Some("n".to_owned())),
            ("is_match", Some(is_match.clone())),
            ("handle", handle.map(|handle| handle.name.clone())),
        ];
        let extras = extras.iter().map(|(name, sql)| (*name, Some(sql.clone())));
        let events = EventTable {
            table,
            id,
            key,
            event_type: None,
            payload_bytes: table.column("record_value"),
            payload: None,
            reason: table.column("reason"),
            time: table.column(time),
            order: table.column("n"),
            is_own: format!("route = {}", self.route),
            extras: own.into_iter().chain(extras).collect(),
        };
        let mut rows = events.select(db, &is_match, MAX_HITS + 1).await?;
        if rows.len() > MAX_HITS {
            found.is_cut = true;
            rows.truncate(MAX_HITS);
            let causes =
                ["reason", "answer"].into_iter().filter(|name| table.column(name).is_some());
            if let Some(has_cause) =
                causes.map(|name| format!("{name} IS NOT NULL")).reduce(|a, b| a + " OR " + &b)
            {
                rows.extend(
                    events.select(db, &format!("{is_match} AND ({has_cause})"), MAX_HITS).await?,
                );
            }
        }
        if !found.hits.is_empty() {
            let list = |value: fn(&SearchHit) -> Option<&String>| {
                list_sql(found.hits.iter().filter_map(value).map(|text| db.literal(text)))
            };
            let mut is_found = format!("event_id IN ({})", list(|hit| hit.id.as_ref()));
            if handle.is_some() {
                is_found += &format!(" OR source_row IN ({})", list(|hit| hit.handle.as_ref()));
            }
            rows.extend(events.select(db, &format!("({is_found})"), 4 * MAX_HITS).await?);
        }
        let mut by_number = std::collections::BTreeMap::<i64, _>::new();
        for (mut hit, row) in rows {
            hit.handle = row.optional("handle")?;
            by_number.insert(row.get("number")?, (hit, row));
        }
        Ok(by_number.into_values().rev().collect())
    }
}

/// Any other id's claim depends on its source.
fn uuid_claim(id: &str) -> Option<String> {
    Some(ClaimId::new("", id)).filter(ClaimId::is_uuid).map(|claim| claim.to_string())
}

/// Whether a parked or dropped event was made from this row of the outbox. Ids that aren't UUIDs,
/// and handles, come again after a truncate or a restore, so the row must be the older of the two.
fn is_row_of(row: &SearchHit, event: &SearchHit) -> bool {
    let is_taken = row.parked.is_some() || row.state == EventState::Dropped;
    let is_unsent_again = event.state == EventState::Dropped && row.state == EventState::Waiting;
    let handles = row.handle.as_ref().zip(event.handle.as_ref());
    let has_same_id = match event.id.as_ref().filter(|id| !id.starts_with(NO_ID)) {
        None => handles.is_some() || row.id == event.id,
        id => row.id.as_ref() == id,
    };
    let is_uuid = row.id.as_ref().is_some_and(|id| Uuid::try_parse(id).is_ok());
    let times = row.written_seconds.zip(event.written_seconds).filter(|_| !is_uuid);
    let keys = row.key.as_ref().zip(event.key.as_ref()).filter(|_| !is_uuid);
    !is_taken
        && !is_unsent_again
        && has_same_id
        && handles.is_none_or(|(own, other)| own == other)
        && keys.is_none_or(|(own, other)| own == other)
        && times.is_none_or(|(written, parked)| written <= parked + ROUNDING_SECONDS)
}
