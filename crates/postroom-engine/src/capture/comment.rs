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

/// Which tables a slot has followed since their snapshot.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Note {
    /// The connector's filters, unless a table that they let through has a pending snapshot.
    pub(super) filters: Option<String>,
    /// Each table's [`token`](super::survey::Candidate::token).
    pub(super) tables: BTreeSet<u32>,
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

impl Note {
    pub(super) fn find(comment: &str, slot: &str) -> Option<Self> {
        find_line(comment, &note_opening(slot)).map(Self::parse)
    }

    pub(super) fn parse(text: &str) -> Self {
        let mut words = text.split(' ');
        let filters = words.next().filter(|word| *word != NO_FILTERS).map(str::to_owned);
        Self { filters, tables: words.filter_map(|word| word.parse().ok()).collect() }
    }

    /// The slots that have a note in this comment.
    pub(super) fn slots(comment: &str) -> impl Iterator<Item = &str> {
        comment.lines().filter_map(|line| line.strip_prefix("postroom: slot ")?.split(' ').next())
    }

    pub(super) fn text(&self) -> String {
        let start = self.filters.as_deref().unwrap_or(NO_FILTERS).to_owned();
        self.tables.iter().fold(start, |line, token| line + " " + &token.to_string())
    }

    pub(super) async fn write(&self, db: &Database, capture: &Capture) -> Result<()> {
        rewrite(db, capture, &[(note_opening(&capture.slot), Some(self.text()))]).await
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

pub(super) fn mentions(comment: &str, slot: &str) -> bool {
    [note_opening(slot), trace_opening(slot)]
        .iter()
        .any(|opening| find_line(comment, opening).is_some())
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
        let first = Note { filters: Some("9f".to_owned()), tables: [7, 16384].into() };
        assert_eq!(first.text(), "9f 7 16384");
        assert_eq!(Note::find(STORED, "a_b"), Some(first));
        assert_eq!(Note::find(STORED, "a"), Some(Note::default()));
        assert_eq!((Note::find(STORED, "b"), SlotTrace::find(STORED, "a_b")), (None, None));
        let trace = SlotTrace::find(STORED, "a").unwrap();
        assert_eq!((trace.since(), &*trace.route.destination), (Some(Lsn(0x1A)), "stdout"));
        assert_eq!(Note::slots(STORED).collect::<Vec<_>>(), ["a_b", "a"]);
    }
}
