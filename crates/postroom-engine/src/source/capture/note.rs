//! Which tables a slot has followed since their snapshot, as a line in the publication's comment.
//!
//! The comment needs no table and no right beyond owning the publication, and it moves with the
//! database. Slots that share a publication have a line each, and other lines are left alone.

use std::collections::BTreeSet;

use super::Capture;
use crate::Result;
use crate::db::Database;
use crate::db::postgres::do_block;
use crate::state::POSTGRES_DDL_LOCK;

const NO_FILTERS: &str = "-";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Note {
    /// The connector's filters, unless a table that they let through is still owed a snapshot.
    pub(super) filters: Option<String>,
    /// Each table's [`token`](super::survey::Candidate::token).
    pub(super) tables: BTreeSet<u32>,
}

fn opening(slot: &str) -> String {
    format!("postroom: slot {slot} follows ")
}

impl Note {
    pub(super) fn find(comment: &str, slot: &str) -> Option<Self> {
        let mut words = comment.lines().find_map(|l| l.strip_prefix(&opening(slot)))?.split(' ');
        let filters = words.next().filter(|word| *word != NO_FILTERS).map(str::to_owned);
        Some(Self { filters, tables: words.filter_map(|word| word.parse().ok()).collect() })
    }

    /// The slots that have a line in this comment.
    pub(super) fn slots(comment: &str) -> impl Iterator<Item = &str> {
        comment.lines().filter_map(|line| line.strip_prefix("postroom: slot ")?.split(' ').next())
    }

    fn line(&self, slot: &str) -> String {
        let start = opening(slot) + self.filters.as_deref().unwrap_or(NO_FILTERS);
        self.tables.iter().fold(start, |line, token| line + " " + &token.to_string())
    }

    pub(super) async fn write(&self, db: &Database, capture: &Capture) -> Result<()> {
        let publication = db.literal(&capture.publication);
        let (opening, line) = (opening(&capture.slot), self.line(&capture.slot));
        let rewrite = do_block(&format!(
            r"EXECUTE format('COMMENT ON PUBLICATION %I IS %L', {publication}, concat_ws(E'\n', (
                SELECT string_agg(line, E'\n' ORDER BY place) FROM pg_publication,
                    regexp_split_to_table(obj_description(oid, 'pg_publication'), E'\n') WITH ORDINALITY l(line, place)
                WHERE pubname = {publication} AND NOT starts_with(line, {})
            ), {}));",
            db.literal(&opening),
            db.literal(&line),
        ));
        let written = db.execute_atomically(format!("{POSTGRES_DDL_LOCK}{rewrite}")).await;
        written.map_err(|error| error.context("cannot comment on the publication"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slot_finds_its_own_line() {
        let first = Note { filters: Some("9f".to_owned()), tables: [7, 16384].into() };
        let comment = format!("Ask Ada.\n{}\n{}", first.line("a_b"), Note::default().line("a"));
        assert!(comment.contains("postroom: slot a_b follows 9f 7 16384\n"));
        assert_eq!(Note::find(&comment, "a_b"), Some(first));
        assert_eq!(Note::find(&comment, "a"), Some(Note::default()));
        assert_eq!(Note::find(&comment, "b"), None);
    }
}
