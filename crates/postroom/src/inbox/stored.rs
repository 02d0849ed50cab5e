//! The rows of events that the relay stores whole. Each event needs one of its own.

use super::{ClaimId, Inbox, Shape};
use crate::{Error, Transaction};

impl Inbox {
    /// The id of each event's row, or `None` for a repeat.
    ///
    /// This only looks. Two rivals that see the same pick the same id, so one's insert fails, and
    /// it has to begin again.
    #[doc(hidden)]
    pub async fn free_rows<T: Transaction>(
        &self,
        tx: &mut T,
        shape: &Shape,
        ids: &[ClaimId],
    ) -> Result<Vec<Option<String>>, Error> {
        let spellings: Vec<_> = ids.iter().map(ClaimId::spellings).collect();
        let mut rows = self.look_up(tx, shape, spellings.iter().flatten()).await?;
        let place = |(id, spellings): (&ClaimId, &[String; 4])| {
            let [bare, others @ ..] = spellings;
            let row = match (rows.get(bare), id.fingerprint()) {
                _ if others.iter().any(|other| rows.contains_key(other)) => return None,
                (None, _) if shape.has_fingerprints => bare.clone(),
                (None, _) => shape.own_row(id),
                (Some(Some(list)), Some(own)) if !list.contains(own) => shape.fitted(id.suffixed()),
                (Some(_), _) => return None,
            };
            let list = id.fingerprint().filter(|_| shape.has_fingerprints);
            rows.insert(row.clone(), list.map(str::to_owned));
            Some(row)
        };
        Ok(ids.iter().zip(&spellings).map(place).collect())
    }
}
