//! What `check`, `status` and `teardown` need to know of a capture. Nothing here writes.

use super::debt::Debts;
use super::note::Note;
use super::survey::{Publication, Survey};
use super::{Capture, Plan, publication, slot};
use crate::db::Database;
use crate::threads::lock;
use crate::{Finding, Result, Severity};

impl Capture {
    /// Fails as a start would, or returns a start's warnings. The capture can't be run afterwards.
    pub(crate) async fn rehearse(&self, db: &Database) -> Result<Vec<Finding>> {
        lock(&self.memory).is_rehearsal = true;
        Plan::make(db, self).await?;
        let of_config = self.connector.iter().flat_map(|connector| &connector.warnings);
        let mut warnings: Vec<_> = of_config.map(ToString::to_string).collect();
        warnings.extend(lock(&self.memory).warnings.iter().cloned());
        Ok(warnings.iter().map(|text| Finding::from_text(Severity::Warning, text)).collect())
    }

    /// Its own name, and the one that it has until the first snapshot is settled.
    pub(crate) fn slot_names(&self) -> [String; 2] {
        [self.slot.clone(), slot::provisional_name(self)]
    }

    /// Whoever is reading the slot, which may as well be Debezium.
    pub(crate) async fn reader(&self, db: &Database) -> Result<Option<String>> {
        let names = self.slot_names().map(|name| db.literal(&name)).join(", ");
        let sql = format!(
            "SELECT concat_ws(' ', nullif(application_name, ''), 'at ' || host(client_addr),
                              '(server process ' || active_pid || ')')
             FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid
             WHERE active AND slot_name IN ({names}) LIMIT 1"
        );
        Ok(db.query_optional(sql).await?.map(|row| row.text(0).to_owned()))
    }

    /// `None` if no snapshot is noted as owed in that way.
    pub(crate) async fn drop_debts_sql(&self, db: &Database) -> Result<Option<String>> {
        Ok((!Debts::find(db, self).await?.is_empty()).then(|| Debts::clear_sql(self)))
    }

    /// `None` unless postroom created the publication, and knows of no other slot that reads it.
    pub(crate) async fn drop_publication_sql(&self, db: &Database) -> Result<Option<String>> {
        let found = Survey::take(db, self, true).await?.publication;
        let Some(found) = found.filter(Publication::is_own) else {
            return Ok(None);
        };
        for other in Note::slots(&found.comment).filter(|name| *name != self.slot) {
            if slot::find(db, other).await?.is_some() {
                return Ok(None);
            }
        }
        Ok(Some(format!("DROP PUBLICATION {};", publication::quoted(self))))
    }
}
