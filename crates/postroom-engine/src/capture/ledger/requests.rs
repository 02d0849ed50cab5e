//! What `postroom snapshot` asks of a relay. It waits in the route's store until one takes it up.

use serde::{Deserialize, Serialize};

use super::{Extent, Keeper, Ledger, Snapshot};
use crate::Result;
use crate::capture::CaptureSpec;
use crate::capture::backend::{Backend, LedgerHome};
use crate::store::Store;

pub(in crate::capture) const REQUESTED: &str = "it was requested";
const PREFIX: &str = "request/";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::capture) enum Request {
    Start { tables: Vec<String>, condition: Option<String> },
    Cancel { tables: Vec<String> },
}

impl Request {
    pub(in crate::capture) async fn submit(
        &self,
        capture: &CaptureSpec,
        store: &Store,
    ) -> Result<()> {
        // Such ids sort by their time.
        let name = format!("{PREFIX}{}", uuid::Uuid::now_v7());
        let document = (name, Some(serde_json::json!(self).to_string()));
        store.put_documents(&capture.route.key, &[document]).await
    }

    /// The oldest first, each with its document's name. One that can't be read asks for nothing.
    pub(in crate::capture) async fn waiting(
        capture: &CaptureSpec,
        store: &Store,
        is_polling: bool,
    ) -> Result<Vec<(String, Option<Self>)>> {
        let documents = store.documents(&capture.route.key, PREFIX, is_polling).await?;
        Ok(documents
            .into_iter()
            .map(|(name, json)| (name, serde_json::from_str(&json).ok()))
            .collect())
    }

    pub(in crate::capture) fn apply<B: Backend>(&self, ledger: &mut Ledger<B>) {
        let (Self::Start { tables, .. } | Self::Cancel { tables }) = self;
        for name in tables {
            let Some(entry) = ledger.tables.get_mut(name).filter(|it| it.is_followed()) else {
                continue;
            };
            match self {
                Self::Start { condition, .. } => {
                    let extent = condition.clone().map_or(Extent::All, Extent::Where);
                    entry.add(Snapshot::new(REQUESTED, extent));
                }
                Self::Cancel { .. } => entry.cancel(),
            }
        }
    }
}

impl<B: Backend> Keeper<B> {
    /// A request goes only once its effect is stored. `applied` has those that could not be removed yet.
    pub(in crate::capture) async fn take_requests(
        &self,
        capture: &CaptureSpec,
        applied: &mut Vec<(String, Option<String>)>,
    ) -> Result<()> {
        let Some(store) = self.home.store() else { return Ok(()) };
        for (name, request) in Request::waiting(capture, store, true).await? {
            if applied.iter().all(|(known, _)| *known != name) {
                request.inspect(|request| self.edit(|ledger| request.apply(ledger)));
                applied.push((name, None));
            }
        }
        self.save().await?;
        store.put_documents(&capture.route.key, applied).await.map(|()| applied.clear())
    }
}
