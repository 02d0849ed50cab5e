//! `postroom parked`: looking at parked events, and asking for them to be retried or dropped.

use super::Admin;
use crate::route::FoundState;
use crate::route::registry::describe_key;
use crate::store::{ParkedList, ParkedRecord, ParkedTable, Selection};
use crate::{Error, Result};

impl Admin {
    pub async fn list_parked(&self, selection: &Selection, limit: u32) -> Result<ParkedList> {
        match self.parked(&self.state().await?) {
            Some(parked) => self.route.after(parked.list(selection, limit).await),
            None => Ok(ParkedList::default()),
        }
    }

    /// The oldest `limit` of the selected events, with their payloads.
    pub async fn show_parked(
        &self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Vec<ParkedRecord>> {
        match self.require_parked(&self.state().await?, selection).await? {
            Some(parked) => parked.show(selection, limit).await,
            None => Ok(Vec::new()),
        }
    }

    /// Returns how many rejected events will be tried again. Each keeps its place in its key.
    pub async fn retry_parked(&self, selection: &Selection) -> Result<u64> {
        match self.require_parked(&self.state().await?, selection).await? {
            Some(parked) => parked.retry(selection).await,
            None => Ok(0),
        }
    }

    /// Gives events up for good, and returns how many. Those that only wait are released instead,
    /// unless they are selected by id or `with_waiting` is set.
    pub async fn drop_parked(&self, selection: &Selection, with_waiting: bool) -> Result<u64> {
        let state = self.state().await?;
        let Some(parked) = self.require_parked(&state, selection).await? else { return Ok(0) };
        let rows = match self.route.origin.rows() {
            Some(rows) => rows.of_parked(state.outlook()).await?,
            None => None,
        };
        parked.with_rows(rows).give_up(selection, with_waiting).await
    }

    /// The other routes that have parked events here, in case this one was misnamed.
    pub async fn others_with_parked(&self) -> Result<Vec<String>> {
        let Some(parked) = self.parked(&self.state().await?) else { return Ok(Vec::new()) };
        Ok(parked.other_keys().await?.iter().map(|key| describe_key(key)).collect())
    }

    pub(super) fn parked(&self, state: &FoundState) -> Option<ParkedTable> {
        Some(state.tables()?.parked(&self.route.spec.key))
    }

    /// Fails if an id or a key selects nothing. `None` if nothing is parked at all.
    async fn require_parked(
        &self,
        state: &FoundState,
        selection: &Selection,
    ) -> Result<Option<ParkedTable>> {
        let parked = self.parked(state);
        let has = async |selection: &Selection| match &parked {
            Some(parked) => Ok::<_, Error>(!parked.list(selection, 1).await?.events.is_empty()),
            None => Ok(false),
        };
        let parts = match selection {
            Selection::All if !has(selection).await? => return Ok(None),
            Selection::All => Vec::new(),
            Selection::Key(key) => vec![(format!("with key {key:?}"), selection.clone())],
            Selection::Ids(ids) => {
                ids.iter().map(|id| (format!("{id:?}"), Selection::Ids(vec![id.clone()]))).collect()
            }
        };
        for (description, part) in parts {
            if !has(&part).await? {
                return Err(Error::failed(format!(
                    "route \"{}\" has no parked event {description}",
                    self.route_name()
                ))
                .with_fix("`postroom parked list` shows those that it has"));
            }
        }
        Ok(parked)
    }
}
