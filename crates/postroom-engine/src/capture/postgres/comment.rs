//! What a route keeps in its publication's comment, as lines that name its slot.
//!
//! The comment needs no table and no right beyond owning the publication, and it moves with the
//! database. Slots that share a publication have their own lines, and other lines are left alone.

use std::collections::BTreeSet;

use postroom_pgwal::Lsn;
use serde::{Deserialize, Serialize};

use super::Capture;
use crate::Result;
use crate::contract::Trace;
use crate::sql::Database;
use crate::sql::postgres::do_block;

const NO_FILTERS: &str = "-";

/// How format 1 noted which tables a slot had followed since their snapshot.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct FormerNote {
    /// The connector's filters, unless a table that they let through had a pending snapshot.
    pub(super) filters: Option<String>,
    /// Each table's entry in the publication, or else its oid.
    pub(super) tokens: BTreeSet<u32>,
}

/// That the route has run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SlotTrace {
    #[serde(flatten)]
    pub(super) route: Trace,
    /// A WAL position at which the slot had its own name. `None` until it has.
    pub(super) since: Option<u64>,
}

fn note_opening(slot: &str) -> String {
    format!("postroom: slot {slot} follows ")
}

fn trace_opening(slot: &str) -> String {
    format!("postroom: route of slot {slot} is ")
}

fn find_line<'c>(comment: &'c str, opening: &str) -> Option<&'c str> {
    comment.lines().find_map(|line| line.strip_prefix(opening))
}

/// The slot's ledger, where it has no store, or a [`FormerNote`].
pub(super) fn note<'c>(comment: &'c str, slot: &str) -> Option<&'c str> {
    find_line(comment, &note_opening(slot))
}

pub(super) async fn write_note(
    db: &Database,
    capture: &Capture,
    note: Option<String>,
) -> Result<()> {
    rewrite(db, capture, &[(note_opening(&capture.slot), note)]).await
}

/// The slots that have a line in this comment.
pub(super) fn slots(comment: &str) -> BTreeSet<&str> {
    let rests = comment.lines().filter_map(|line| {
        line.strip_prefix("postroom: slot ").or(line.strip_prefix("postroom: route of slot "))
    });
    rests.filter_map(|rest| rest.split(' ').next()).collect()
}

impl FormerNote {
    /// `None` for a ledger.
    pub(super) fn parse(note: &str) -> Option<Self> {
        let mut words = Some(note).filter(|note| !note.starts_with('{'))?.split(' ');
        let filters = words.next().filter(|word| *word != NO_FILTERS).map(str::to_owned);
        Some(Self { filters, tokens: words.filter_map(|word| word.parse().ok()).collect() })
    }
}

impl SlotTrace {
    pub(super) fn find(comment: &str, slot: &str) -> Option<Self> {
        serde_json::from_str(find_line(comment, &trace_opening(slot))?).ok()
    }

    pub(super) fn since(&self) -> Option<Lsn> {
        self.since.map(Lsn)
    }

    pub(super) async fn write(&self, db: &Database, capture: &Capture) -> Result<()> {
        rewrite(
            db,
            capture,
            &[(trace_opening(&capture.slot), Some(serde_json::json!(self).to_string()))],
        )
        .await
    }
}

/// Removes the slot's lines.
pub(super) async fn erase(db: &Database, capture: &Capture) -> Result<()> {
    rewrite(
        db,
        capture,
        &[note_opening, trace_opening].map(|opening| (opening(&capture.slot), None)),
    )
    .await
}

/// Replaces or removes the lines with these openings.
async fn rewrite(
    db: &Database,
    capture: &Capture,
    lines: &[(String, Option<String>)],
) -> Result<()> {
    let publication = db.literal(&capture.publication);
    let (mut is_kept, mut new_lines) = (String::new(), String::new());
    for (opening, rest) in lines {
        is_kept += &format!(" AND NOT starts_with(line, {})", db.literal(opening));
        new_lines.extend(
            rest.as_ref().map(|rest| format!(", {}", db.literal(&format!("{opening}{rest}")))),
        );
    }
    let rewrite = do_block(&format!(
        r"EXECUTE format('COMMENT ON PUBLICATION %I IS %L', {publication}, concat_ws(E'\n', (
            SELECT string_agg(line, E'\n' ORDER BY place) FROM pg_publication,
                regexp_split_to_table(obj_description(oid, 'pg_publication'), E'\n') WITH ORDINALITY l(line, place)
            WHERE pubname = {publication}{is_kept}){new_lines}));"
    ));
    let written = db.execute(db.syntax().migration(&rewrite)).await;
    written.map(drop).map_err(|error| error.context("cannot comment on the publication"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It must open in every later release.
    const STORED: &str = r#"Ask Ada.
postroom: slot a_b follows 9f 7 16384
postroom: slot a follows -
postroom: route of slot a is {"delivered":true,"destination":"stdout","has_store":false,"id":"5e","since":26}"#;

    #[test]
    fn each_slot_finds_its_own_lines() {
        let former = |slot| FormerNote::parse(note(STORED, slot)?);
        let first = FormerNote { filters: Some("9f".to_owned()), tokens: [7, 16384].into() };
        assert_eq!(former("a_b"), Some(first));
        assert_eq!(former("a"), Some(FormerNote { filters: None, tokens: [].into() }));
        assert_eq!((former("b"), SlotTrace::find(STORED, "a_b")), (None, None));
        let trace = SlotTrace::find(STORED, "a").unwrap();
        assert_eq!((trace.since(), &*trace.route.destination), (Some(Lsn(0x1A)), "stdout"));
        assert_eq!(slots(STORED), ["a_b", "a"].into());
    }
}
