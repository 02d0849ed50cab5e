//! Linking the events that format 1 has parked to their rows.

use super::ParkedRows;
use crate::Result;
use crate::spec::OnSent;
use crate::store::{RowLink, Unlinked};

const ROWS_LINKED_AT_ONCE: usize = 500;

impl ParkedRows {
    /// Format 1 marked a row as sent when it parked its event. This links each such row, and makes
    /// it unsent again. State tables of that format are always beside the outbox.
    pub(in crate::outbox) async fn link_marked_rows(&self) -> Result<()> {
        if self.on_sent == OnSent::Keep {
            return Ok(());
        }
        loop {
            let events = self.parked.unlinked(ROWS_LINKED_AT_ONCE).await?;
            if events.is_empty() {
                return Ok(());
            }
            let (mut script, mut linked) = (String::new(), Vec::new());
            for (event, link) in events.iter().zip(self.rows_of(&events).await?) {
                script += &self.parked.link_sql(event.place, link.as_ref());
                linked.extend(link);
            }
            let (handle, row_id) = self.link_sql()?;
            let Some(is_linked) = self.parked.is_linked_sql(&handle, &row_id) else {
                return Ok(());
            };
            if self.on_sent == OnSent::Mark && !linked.is_empty() {
                let among = self.outbox.is_among(linked.iter().map(|link| &link.handle))?;
                script += &self.outbox.mark_sql(false, &format!("{among} AND {is_linked}"));
            }
            self.db.execute_atomically(self.db.reading_bytes(&script)).await?;
        }
    }

    /// For each event, its row, if only one can be.
    async fn rows_of(&self, events: &[Unlinked]) -> Result<Vec<Option<RowLink>>> {
        let (outbox, mut terms) = (&self.outbox, vec!["1 = 0".to_owned()]);
        for event in events {
            terms.extend(match (&event.handle, &event.event_id) {
                (Some(handle), _) => Some(outbox.is_among([handle].into_iter())?),
                (None, Some(id)) if !outbox.may_reuse_ids() => {
                    self.db.syntax().equals(&outbox.layout.id, id)
                }
                _ => None,
            });
        }
        let rows = self.rows_where(&terms.join(" OR ")).await?;
        let only_row = |event: &Unlinked| {
            let mut own = rows.iter().filter(|(link, id)| {
                *id == event.event_id
                    && event.handle.as_ref().is_none_or(|handle| *handle == link.handle)
            });
            own.next().filter(|_| own.next().is_none()).map(|(link, _)| link.clone())
        };
        Ok(events.iter().map(only_row).collect())
    }
}
