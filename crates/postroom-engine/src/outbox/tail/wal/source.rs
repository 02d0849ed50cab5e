//! The route's end of a slot's reader.

use std::collections::HashSet;
use std::sync::Mutex;

use async_trait::async_trait;
use postroom_pgwal::{Connection, Lsn};

use super::cursor::{Cursor, History};
use super::reader::{Beginning, SlotReader};
use super::{held, publication, server};
use crate::base::threads::{blocking, lock};
use crate::contract::SlotPosition;
use crate::log::batch::{Place, SourceCheckpoint};
use crate::log::postgres::link::ReaderHandle;
use crate::log::postgres::silence::StreamSilence;
use crate::log::postgres::{connect, connect_with, slot};
use crate::outbox::reading::OpenOutbox;
use crate::outbox::tail::source::{Opening, Tap, Tapped};
use crate::pipeline::{Batch, Progress};
use crate::sql::postgres::explain_replication;
use crate::store::Phase;
use crate::{Error, Result};

struct SlotTap {
    reader: ReaderHandle,
    position: SlotPosition,
    /// For exactly once: how far this run has settled, and the place at which it has caught up.
    cursor: Option<(Mutex<Cursor>, Place)>,
}

pub(super) async fn open(
    Opening { reader, recorder, delivered, earlier, .. }: Opening<'_>,
) -> Result<Tapped> {
    let open = reader.open.clone();
    let OpenOutbox { db, outbox, .. } = &*open;
    // The plan may have made the publication only now.
    if recorder.record().await.slot.is_some_and(|slot| slot.published.is_none()) {
        let published = publication::inspect(db, outbox).await?;
        let published = published.ok_or_else(|| Error::outage("the publication has just gone"))?;
        recorder
            .update(|r| r.slot.iter_mut().for_each(|s| s.published = Some(published.clone())))
            .await?;
    }
    let slot = recorder.record().await.slot;
    let slot = slot.ok_or_else(|| Error::failed("the route has no slot"))?;
    let mut connection = connect(server(db)?).await?;
    let (beginning, resumed_at) = match slot::find(db, &slot.name).await? {
        Some(found) => found.require_free().map(|at| (Beginning::Slot(at), Some(at.0)))?,
        // Slots are created only for a first start; one that vanished since is a gap.
        None if slot.phase == Phase::Stream => {
            return Err(Error::outage(format!("slot \"{}\" has just gone", slot.name)));
        }
        None => (Beginning::NewSlot, None),
    };
    let (mut cursor, mut sent, mut left_to_slot) = (None, Vec::new(), None);
    if let Some(earlier) = earlier {
        let history;
        (connection, history) = History::ask(connection).await?;
        let first = history.first_cursor(Lsn(resumed_at.unwrap_or(0)));
        cursor = Some((first.into(), Place::at(history.end)));
        sent = history.cursors_of(&earlier);
        if slot.phase == Phase::Drain && resumed_at.is_some() {
            let held;
            (connection, held) = begin_second_drain(&open, connection, &slot.name).await?;
            left_to_slot = Some(held);
        }
    }
    let recorded = slot.position.unwrap_or_default().0;
    let reader = SlotReader { reader, slot, beginning, sent, left_to_slot };
    let run = |connection, link: &_| reader.run(connection, link);
    let reader = ReaderHandle::start(db, delivered, connection, run).await?;
    let position = SlotPosition::new(recorder, Phase::Stream);
    Ok(Tapped { tap: Box::new(SlotTap { reader, position, cursor }), resumed_at, recorded })
}

#[async_trait]
impl Tap for SlotTap {
    async fn next_batch(&self) -> Result<Option<Batch>> {
        self.reader.next_batch().await
    }

    async fn settle(&self, checkpoint: &SourceCheckpoint) -> Result<()> {
        if let Some((cursor, _)) = &self.cursor {
            let place = checkpoint.last_place.max(Place::at(Lsn(checkpoint.lsn.unwrap_or(0))));
            lock(cursor).advance(place, checkpoint.latest_commit_us);
        }
        self.position.settle(checkpoint, &self.reader).await
    }

    fn progress(&self) -> Progress {
        let Some((cursor, goal)) = &self.cursor else { return Progress::default() };
        let cursor = lock(cursor);
        Progress { position: cursor.encode(), has_caught_up: cursor.place >= *goal }
    }

    async fn tick(&self) -> Result<()> {
        self.position.confirm(&self.reader).await
    }

    async fn close(&self) -> Result<()> {
        let confirmed = self.tick().await;
        self.reader.finish().await;
        confirmed
    }
}

/// Leaves a snapshot open, and returns at least those of its rows that the slot holds too.
async fn begin_second_drain(
    OpenOutbox { db, outbox, .. }: &OpenOutbox,
    mut connection: Connection,
    slot: &str,
) -> Result<(Connection, HashSet<String>)> {
    let begin = move || {
        for sql in ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "SELECT 1"] {
            connection.ask(sql).map_err(explain_replication)?;
        }
        Ok(connection)
    };
    let connection = blocking(begin).await?;
    let end = slot::present_position(db).await?;
    let second = connect_with(server(db)?, &held::SESSION_SETTINGS).await?;
    let (outbox, slot) = (outbox.clone(), slot.to_owned());
    let silence = StreamSilence::new(db, &tokio::runtime::Handle::current(), second.backend_pid());
    Ok((connection, blocking(move || held::rows(second, silence, &outbox, &slot, end)).await?))
}
