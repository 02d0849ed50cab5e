//! Which tables have a pending snapshot.

use postroom_debezium::SnapshotMode;

use super::Capture;
use super::comment::Note;
use super::marker_slots::MarkerSlots;
use super::survey::{Candidate, Survey};
use crate::Error;
use crate::base::threads::lock;

/// With no note, this is a first start.
pub(super) fn tables(
    capture: &Capture,
    survey: &Survey,
    noted: Option<&Note>,
    markers: &MarkerSlots,
) -> Vec<Candidate> {
    let Survey { captured, publication, .. } = survey;
    let may_repeat = !lock(&capture.memory).has_finished_snapshot;
    // Under the same filters, a new table of these has been in the stream since its creation.
    let has_all_tables = publication.as_ref().is_none_or(|found| found.has_all_tables);
    let is_followed = |table: &Candidate, note: &Note| {
        let ancestor = captured.iter().find(|above| Some(above.oid) == table.captured_ancestor);
        has_all_tables && note.filters.is_some() && note.filters == capture.filters
            || [Some(table), ancestor].iter().flatten().any(|t| note.tables.contains(&t.token()))
    };
    // Debezium's own publication would have streamed a new table's first rows, with no snapshot.
    let misses_first_rows = capture.publication_mode.is_none()
        && publication.as_ref().is_some_and(|found| found.is_own())
        && noted.is_some_and(|note| note.filters.is_none() || note.filters == capture.filters);
    let is_pending = |table: &&Candidate| {
        let is_new = noted.is_none_or(|note| table.is_published && !is_followed(table, note));
        let is_due = match capture.snapshot_mode {
            SnapshotMode::NoData => is_new && misses_first_rows,
            SnapshotMode::Always => is_new || may_repeat,
            SnapshotMode::Initial | SnapshotMode::InitialOnly => is_new,
        };
        let connector = capture.connector.as_ref();
        is_due && connector.is_none_or(|c| c.snapshots(&table.schema, &table.name))
            || may_repeat && capture.tables_to_repeat.contains(&table.table_name())
            || markers.include(table)
    };
    captured.iter().filter(is_pending).cloned().collect()
}

pub(super) fn unreadable(tables: &[Candidate]) -> impl Iterator<Item = Error> {
    tables.iter().filter(|table| !table.is_readable).map(|table| {
        let schema = postroom::Dialect::Postgres.identifier(&table.schema);
        Error::failed(format!("permission denied: the snapshot can't read \"{table}\"")).with_fix(
            format!(
                "GRANT USAGE ON SCHEMA {schema} TO this role, and GRANT SELECT ON {} TO it",
                table.quoted()
            ),
        )
    })
}
