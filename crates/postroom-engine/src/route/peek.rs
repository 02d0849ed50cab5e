//! Showing unsent events without consuming them.

use std::io::{ErrorKind, Write};
use std::ops::ControlFlow;

use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::record_json;
use crate::{Error, Result, Route};

impl Route {
    /// Writes the first `limit` unsent events as JSON lines, and changes nothing.
    #[doc(hidden)]
    pub async fn peek(&self, limit: u32, out: &mut (impl Write + Send)) -> Result<()> {
        if self.is_capture() {
            return Err(Error::config("only an outbox has unsent rows to show").with_help(
                "to see changes without consuming them, use `postroom run --shadow --to stdout`",
            ));
        }
        let db = Database::connect(&Address::of_source(self)?).await?;
        let outbox = Outbox::find(&db, self).await?;
        outbox.layout.markers.iter().take(1).try_for_each(|marker| marker.check())?;
        let select = outbox.select(&outbox.unsent_sql(), Some(limit as usize));

        let (mut shown, mut written) = (0, Ok(()));
        let mut show = |row| {
            match outbox.read_selected(row) {
                Ok(row) => {
                    row.entry
                        .refusal
                        .inspect(|why| tracing::warn!("the next event would be parked: {why}"));
                    written =
                        record_json::write_line(out, &row.entry.record).and_then(|()| out.flush());
                }
                Err(error) => tracing::warn!("{error}"),
            }
            shown += 1;
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        db.without_time_limit().scan(db.reading_bytes(&select), &mut show).await?;
        if shown == 0 {
            tracing::info!("table \"{}\" has no unsent events", outbox.table.name);
        } else if shown == limit {
            tracing::info!("those are the first {limit}; --limit shows more");
        }
        db.close().await;
        match written {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Error::failed(format!("cannot write the events: {error}")))
            }
            _ => Ok(()),
        }
    }
}
