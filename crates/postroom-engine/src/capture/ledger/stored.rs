//! A ledger as documents in a route's store.

use serde::de::DeserializeOwned;
use serde_json::json;

use super::Ledger;
use crate::capture::backend::Backend;
use crate::store::{Documents, Store};
use crate::{Error, Result};

/// The documents' names. The second is followed by a table's.
pub(in crate::capture) const HEADER: &str = "ledger";
const TABLE: &str = "ledger/";

pub(in crate::capture) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        Error::failed(format!("what the route has noted of its tables is malformed: {error}"))
            .with_fix("restore it from a backup, and let nothing but postroom write there")
    })
}

impl<B: Backend> Ledger<B> {
    /// `None` if the route with this key has never stored one.
    pub(in crate::capture) async fn read(store: &Store, key: &str) -> Result<Option<Self>> {
        Self::from_documents(&store.documents(key, HEADER, false).await?)
    }

    pub(in crate::capture) fn from_documents(documents: &Documents) -> Result<Option<Self>> {
        let Some(header) = documents.get(HEADER) else { return Ok(None) };
        let mut ledger = Self { header: parse(header)?, ..Self::default() };
        for (name, json) in documents {
            if let Some(table) = name.strip_prefix(TABLE) {
                ledger.tables.insert(table.to_owned(), parse(json)?);
            }
        }
        Ok(Some(ledger))
    }

    /// Writes what differs from `written`, and brings that up to date. Unless the ledger
    /// `is_whole`, the entries that it lacks stay as they are.
    pub(in crate::capture) async fn write(
        &self,
        (store, key): (&Store, &str),
        is_whole: bool,
        written: &mut Documents,
    ) -> Result<()> {
        let entry = |(name, entry)| (format!("{TABLE}{name}"), Some(json!(entry).to_string()));
        let is_gone = |name: &&String| {
            is_whole && name.strip_prefix(TABLE).is_some_and(|it| !self.tables.contains_key(it))
        };
        let gone = written.keys().filter(is_gone).map(|name| (name.clone(), None));
        let entries = Vec::from_iter(self.tables.iter().map(entry).chain(gone));
        // The header goes last, since it says that the entries have taken account of what it holds.
        let header = vec![(HEADER.to_owned(), Some(json!(self.header).to_string()))];
        for mut changes in [entries, header] {
            changes.retain(|(name, content)| written.get(name) != content.as_ref());
            store.put_documents(key, &changes).await?;
            for (name, content) in changes {
                match content {
                    Some(content) => written.insert(name, content),
                    None => written.remove(&name),
                };
            }
        }
        Ok(())
    }
}
