//! What the stream and the surveys tell a session's ledger.

use postroom_model::Relation;

use super::{Keeper, Sighting, is_followable};
use crate::capture::postgres::survey::Survey;

impl Keeper {
    /// For a relation that has changes in the stream, with the name and the oid of the table that they are
    /// sent under. Returns whether that has a topic of its own.
    pub(in crate::capture) fn note_changes(
        &self,
        relation: &Relation,
        sent_as: Option<(&str, u32)>,
    ) -> bool {
        // decoderbufs gives no oids.
        if relation.replica_identity.is_none() {
            return false;
        }
        let survey = self.survey();
        let surveyed = survey.captured.iter().find(|table| table.oid == relation.oid);
        let own_name =
            surveyed.filter(|it| is_followable(&self.home.capture, it)).map(|it| it.ledger_name());
        if let Some(name) = own_name.filter(|own| sent_as.is_none_or(|(name, _)| name != own)) {
            self.edit_entry(&name, |entry| {
                entry.reset("some of its changes came under another name")
            });
        }
        let Some((name, oid)) = sent_as else {
            self.edit_around("", |ledger, _| ledger.header.notes.passed_over.insert(relation.oid));
            return false;
        };
        self.edit_around(name, |ledger, _| {
            ledger.note_sent(&self.home.capture, name, oid);
            ledger.tables.get(name).is_some_and(|entry| entry.is_set_apart)
        })
    }

    pub(in crate::capture) fn note_sighting(&self, name: &str, sighting: Sighting) {
        self.edit_around(name, |ledger, survey| {
            ledger.note_sighting(&self.home.capture, survey, name, sighting)
        });
    }

    /// For a survey that agrees with the plan's.
    pub(in crate::capture) fn reconcile(&self, survey: Survey) {
        self.resurvey(survey, |ledger, survey| {
            let passed_over = ledger.header.notes.passed_over.clone();
            ledger.reconcile(&self.home.capture, survey, false);
            // The stream may have passed over a table that is newer than the survey.
            let newest = survey.all.iter().map(|table| table.oid).max().unwrap_or(0);
            ledger
                .header
                .notes
                .passed_over
                .extend(passed_over.into_iter().filter(|oid| *oid > newest));
        });
    }
}
