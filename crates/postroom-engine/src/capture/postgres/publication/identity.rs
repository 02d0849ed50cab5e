//! A connector's `replica.identity.autoset.values`.

use postroom_debezium::IdentityChoice;

use super::{Amendment, Publisher, may, quoted};
use crate::sql::postgres::briefly_locking;
use crate::{Error, Result};

impl Publisher<'_> {
    pub(super) async fn plan_identities(&mut self) -> Result<()> {
        let Some(connector) = self.capture.connector.as_ref().filter(|_| !self.capture.is_shadow)
        else {
            return Ok(());
        };
        for index in 0..self.survey.captured.len() {
            let table = &self.survey.captured[index];
            let (layout, now) = (&table.layout, table.replica_identity);
            let choice =
                connector.replica_identity(&table.schema, &table.name).map_err(Error::from);
            let Some(choice) = self.plan.require("tables", choice)?.flatten() else { continue };
            let (words, is_set, is_usable) = match &choice {
                IdentityChoice::Default => {
                    ("DEFAULT".to_owned(), now == 'd', layout.has_primary_key)
                }
                IdentityChoice::Nothing => ("NOTHING".to_owned(), now == 'n', false),
                IdentityChoice::Full => {
                    let has_virtual = layout.columns.iter().any(|column| column.generation == "v");
                    ("FULL".to_owned(), now == 'f', !has_virtual)
                }
                IdentityChoice::Index(name) => {
                    let is_set = now == 'i' && layout.identity_index.as_ref() == Some(name);
                    (format!("USING INDEX {}", quoted(name)), is_set, true)
                }
            };
            let sql = format!("ALTER TABLE {} REPLICA IDENTITY {words};", table.quoted());
            let problem = |why| {
                format!("replica.identity.autoset.values can't be applied to \"{table}\": {why}")
            };
            if is_set {
                continue;
            } else if !is_usable && table.hazard.is_none() {
                let error =
                    Error::failed(problem("the application's UPDATE and DELETE would fail"));
                self.plan.refuse("tables", error.with_fix("choose another identity for it"));
            } else if !may(self.db, "true", &[table.oid]).await? {
                let error = Error::failed(problem("this role doesn't own it"));
                self.plan.refuse("tables", error.with_fix(format!("as its owner, run {sql}")));
            } else {
                let purpose = format!("give table \"{table}\" the replica identity {words}");
                let alteration = Amendment::new(purpose, briefly_locking(&[sql]));
                let table = &mut self.survey.captured[index];
                // Publishing it has to wait for that.
                if table.hazard.take_if(|_| is_usable && !table.is_partitioned).is_some() {
                    table.is_published &= !std::mem::take(&mut table.is_insert_only);
                    alteration.needed().add_to(self.plan, self.db, self.capture, false);
                } else {
                    self.amendments.push(alteration);
                }
            }
        }
        Ok(())
    }
}
