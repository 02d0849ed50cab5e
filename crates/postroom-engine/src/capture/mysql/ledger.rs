//! What the [ledger](crate::capture::ledger) holds of a binlog's tables. Their definitions are in the
//! route's bookmark.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::numbering::Numbering;
use super::survey::{Captured, Survey};
use crate::Result;
use crate::capture::backend::{Backend, LedgerHome};
use crate::capture::ledger;
use crate::store::{Documents, Store};

pub(super) type Ledger = ledger::Ledger<MySql>;
pub(super) type Keeper = ledger::Keeper<MySql>;
pub(super) type Entry = ledger::Entry<MySql>;

#[derive(Clone, Default, PartialEq)]
pub(in crate::capture) struct MySql;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct Facts {
    /// Whether a foreign key may have changed its rows unseen.
    pub(super) has_cascades: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct TableNotes {
    /// The position at which a connector's snapshot of it had been read. DDL before that may have spoilt it.
    pub(super) read_until: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct SourceNotes {
    /// The server that was last read. Offsets in the ledger are its own.
    pub(super) server: Option<String>,
    /// The last run, unless it has stored the position of all that it sent.
    pub(super) open_run: Option<String>,
    pub(super) numbering: Numbering,
    /// Whether a connector's first snapshot, with its schema changes, is yet to be settled.
    pub(super) is_first_pending: bool,
}

/// A shadow has no store.
pub(in crate::capture) struct Home {
    pub(super) store: Option<Store>,
    pub(super) key: String,
}

impl Backend for MySql {
    type Facts = Facts;
    type TableNotes = TableNotes;
    type SourceNotes = SourceNotes;
    type Survey = Survey;
    type Table = Captured;
    type Home = Home;

    fn captured(survey: &Survey) -> &[Captured] {
        &survey.captured
    }
}

#[async_trait]
impl LedgerHome<MySql> for Home {
    fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    async fn write(&self, ledger: &Ledger, is_whole: bool, written: &mut Documents) -> Result<()> {
        match &self.store {
            Some(store) => ledger.write((store, &self.key), is_whole, written).await,
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It must open in every later release.
    #[test]
    fn the_stored_form_is_fixed() {
        let header = r#"{"filters":"f","is_first_pending":true,"numbering":{"former":[9,0],"shift":5},"open_run":"r","server":"1"}"#;
        let entry = r#"{"facts":{"has_cascades":true},"read_until":7}"#;
        let documents = [("ledger", header), ("ledger/app.t", entry)];
        let documents = documents.map(|(name, json)| (name.to_owned(), json.to_owned()));
        let ledger = Ledger::from_documents(&documents.into()).unwrap().unwrap();
        let (notes, entry) = (&ledger.header.notes, &ledger.tables["app.t"]);
        assert!(notes.is_first_pending && entry.facts.as_ref().unwrap().has_cascades);
        assert_eq!((notes.server.as_deref(), notes.open_run.as_deref()), (Some("1"), Some("r")));
        let number = |position: &str| notes.numbering.of(&position.parse().unwrap());
        assert_eq!((number("b.0:9"), number("b.0:10"), entry.notes.read_until), (9, 15, 7));
    }
}
