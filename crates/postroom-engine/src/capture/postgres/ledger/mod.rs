//! What the [ledger](crate::capture::ledger) holds of PostgreSQL's tables.
//!
//! The log says nothing when a table is swapped, leaves the publication for a while, loses a partition or
//! has a column filled. So the ledger holds what was true when a table was last known to be followed
//! whole. Whatever differs from that, now or after a time with no relay, becomes a pending snapshot.
//! What comes and goes between two surveys shows in a [`Sighting`].

mod facts;
mod home;
mod keeper;
mod marker_slots;
mod reconcile;
mod sighting;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use self::facts::Facts;
pub(super) use self::home::Home;
pub(super) use self::marker_slots::MarkerSlots;
pub(super) use self::reconcile::is_followable;
pub(super) use self::sighting::Sighting;
use super::survey::{Candidate, Survey};
use crate::capture::backend::{Backend, CapturedTable};
use crate::capture::ledger;
pub(super) use crate::capture::ledger::{Extent, Snapshot};

pub(super) type Ledger = ledger::Ledger<Postgres>;
pub(super) type Keeper = ledger::Keeper<Postgres>;
type Entry = ledger::Entry<Postgres>;

#[derive(Clone, Default, PartialEq)]
pub(in crate::capture) struct Postgres;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct SourceNotes {
    /// The publication's version and its owner.
    pub(in crate::capture) publication: Option<(u32, u32)>,
    /// The second publication, once the slot has been read with it.
    pub(in crate::capture) inserts_publication: Option<u32>,
    /// The server, unless it sends only what its standbys have.
    unguarded_server: Option<String>,
    /// The tables that have had rows or changes which were not sent.
    pub(in crate::capture) passed_over: BTreeSet<u32>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct TableNotes {
    /// The only table to have had changes under this name, if that has yet to be surveyed.
    newcomer: Option<u32>,
    /// Those that differ from the last survey, which was too early to judge them.
    sightings: Vec<Sighting>,
}

impl Backend for Postgres {
    type Facts = Facts;
    type TableNotes = TableNotes;
    type SourceNotes = SourceNotes;
    type Survey = Survey;
    type Table = Candidate;
    type Home = Home;

    fn captured(survey: &Survey) -> &[Candidate] {
        &survey.captured
    }

    fn awaits_survey(notes: &TableNotes) -> bool {
        !notes.sightings.is_empty()
    }
}

impl CapturedTable for Candidate {
    fn schema(&self) -> &str {
        &self.schema
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn key(&self) -> &[String] {
        &self.layout.key
    }

    fn number(&self) -> u32 {
        self.oid
    }

    fn estimate(&self) -> Option<u64> {
        let stored = self.family().filter(|table| !table.is_partitioned);
        let rows: f64 = stored.map(|table| table.estimated_rows.max(0.0)).sum();
        (rows > 0.0).then_some(rows as u64)
    }
}

impl Entry {
    pub(in crate::capture) fn oid(&self) -> Option<u32> {
        self.facts.as_ref().map(|facts| facts.oid)
    }
}
