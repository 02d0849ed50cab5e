//! A capture while a relay reads it.

use std::time::Duration;

use async_trait::async_trait;
use postroom_debezium::SnapshotMode;
use postroom_pgwal::{Lsn, Plugin};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::comment::{Note, SlotTrace};
use super::marker_slots::MarkerSlots;
use super::notes::Notes;
use super::slot::{self, Slots};
use super::source::CaptureSource;
use super::survey::Survey;
use super::{Capture, ReadPlan, pending};
use crate::base::retry::Trouble;
use crate::base::threads::lock;
use crate::contract::{Next, OpenContext, Opener, Reading};
use crate::log::postgres::slot::{drop as drop_slot, present_position};
use crate::pipeline::{Ending, Source};
use crate::sql::Database;
use crate::store::Phase;
use crate::{Error, Result};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// While a snapshot is read or the sink is slow, nothing else notices a server that has gone silent.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct CaptureOpener {
    pub(super) db: Database,
    pub(super) capture: Capture,
    /// As it was before the plan's steps, and with no snapshot yet.
    pub(super) read: ReadPlan,
    /// What the slot has followed so far. `None` at a first start.
    pub(super) followed: Option<Note>,
    pub(super) markers: MarkerSlots,
    /// Whether the slot was found with no note.
    pub(super) is_adopted: bool,
    pub(super) trace: Option<SlotTrace>,
    /// As in [`SlotTrace`], if the slot goes on.
    pub(super) since: Option<u64>,
}

#[async_trait]
impl Opener for CaptureOpener {
    async fn open(self: Box<Self>, context: OpenContext<'_>) -> Result<Box<dyn Reading>> {
        let Self { db, capture, mut read, followed, markers, is_adopted, trace, since } = *self;
        if !capture.is_temporary() {
            let slots = Slots::find(&db, &capture).await?;
            slots.require_free()?;
            if slots.iter().next().and_then(|slot| slot.confirmed) != read.confirmed {
                return Err(Error::outage("another reader has just used the slot"));
            }
        }
        let has_publication = read.plugin != Plugin::Decoderbufs && !capture.is_snapshot_only();
        read.survey = Survey::take(&db, &capture, has_publication).await?;
        if has_publication && read.survey.publication.is_none() {
            return Err(Error::outage("the publication has just gone"));
        }
        let comment = read.survey.writable_comment().filter(|_| !capture.is_temporary());
        let comment =
            comment.map(|comment| Mutex::new((Note::find(comment, &capture.slot), trace)));
        let notes = Notes {
            publication_oid: read.survey.publication.as_ref().map(|publication| publication.oid),
            db: db.clone(),
            capture: capture.clone(),
            recorder: context.recorder.clone(),
            comment,
        };

        let pending = pending::tables(&capture, &read.survey, followed.as_ref(), &markers);
        let is_first = read.is_provisional || capture.is_snapshot_only();
        if !is_first && !capture.is_temporary() && !notes.are_lasting() {
            markers.add(&db, &capture, &pending).await?;
        }
        // The trace first: a note without one, and without a slot, stands for a slot that was dropped.
        notes.trace(|_| since).await?;
        notes.keep(read.note(&capture, &pending)).await?;
        read.snapshot = Some(pending).filter(|pending| is_first || !pending.is_empty());
        read.end = match capture.route.once && read.snapshot.is_none() {
            true if capture.is_shadow => Some(Lsn(0)),
            true => Some(present_position(&db).await?),
            false => None,
        };
        let source =
            CaptureSource::open(&db, &capture, &read, context.recorder, context.delivered).await?;
        let reading = CaptureReading { db, capture, read, source, notes };
        if !reading.read.is_provisional {
            reading.note_permanent_slot().await?;
        }
        if context.is_starting {
            reading.explain(is_adopted);
        }
        Ok(Box::new(reading))
    }
}

struct CaptureReading {
    db: Database,
    capture: Capture,
    read: ReadPlan,
    source: CaptureSource,
    notes: Notes,
}

impl CaptureReading {
    async fn note_permanent_slot(&self) -> Result<()> {
        self.notes
            .trace(|since| since.or(self.source.reader.confirmed().map(|Lsn(position)| position)))
            .await
    }

    /// Says how the config is understood, and what the slot is taken to mean.
    fn explain(&self, is_adopted: bool) {
        let Self { capture, read, .. } = self;
        capture.connector.iter().for_each(|connector| tracing::info!("{}", connector.converters));
        match read.confirmed {
            None => {}
            Some(_) if read.is_provisional => {
                tracing::info!("the first snapshot was not finished, and is taken again")
            }
            Some(position) => {
                tracing::info!(
                    "slot \"{}\" exists, so reading goes on from {position}",
                    capture.slot
                );
                if is_adopted && capture.snapshot_mode != SnapshotMode::NoData {
                    tracing::info!(
                        "whoever created the slot is taken to have sent the rows from before it; if not, \
                         --snapshot sends them"
                    );
                }
            }
        }
        if !self.notes.are_lasting() && capture.snapshot_mode == SnapshotMode::Initial {
            tracing::info!(
                "this route has no store, and its role owns no publication to keep notes on, so a table \
                 that is added between runs gets a snapshot only with --snapshot"
            );
        }
    }

    /// Whether the tables and the publication are still as they were.
    async fn holds(&self) -> Result<bool> {
        let now =
            Survey::take(&self.db, &self.capture, self.read.plugin != Plugin::Decoderbufs).await?;
        Ok(now.agrees_with(&self.read.survey))
    }
}

#[async_trait]
impl Reading for CaptureReading {
    fn source(&self) -> &dyn Source {
        &self.source
    }

    fn describe(&self) -> (String, String) {
        let how = if self.capture.is_shadow { "as a shadow of slot" } else { "slot" };
        (self.capture.to_string(), format!("{how} \"{}\"", self.capture.slot))
    }

    async fn watch(&self, replan: &CancellationToken) -> Error {
        let (db, heartbeat) = (&self.db, self.capture.heartbeat_query());
        let (mut next_survey, mut next_heartbeat) = (Instant::now(), Instant::now());
        let mut trouble = Trouble::new("heartbeat query");
        loop {
            sleep(
                heartbeat.as_ref().map_or(WATCH_INTERVAL, |(_, every)| WATCH_INTERVAL.min(*every)),
            )
            .await;
            if let Err(error) = db.urgent(SILENCE_LIMIT).execute("SELECT").await {
                return error;
            }
            // A publication that has gone is for the survey to find.
            _ = self.notes.trace(|since| since).await;
            let now = Instant::now();
            if self.read.snapshot.is_some() {
                continue;
            }
            if let Some((sql, every)) = heartbeat.as_ref().filter(|_| now >= next_heartbeat) {
                next_heartbeat = now + *every;
                match db.execute(sql.clone()).await {
                    Ok(_) => trouble.clear(),
                    Err(error) => {
                        _ = trouble.report(&error.context("heartbeat.action.query failed"))
                    }
                }
            }
            if now >= next_survey && self.read.end.is_none() {
                match self.holds().await {
                    // With very many tables, the survey may take a hundredth of the time at most.
                    Ok(true) => next_survey = now + WATCH_INTERVAL.max(now.elapsed() * 100),
                    Err(error) if error.is_outage() => return error,
                    // The next plan finds out what the change means.
                    Ok(false) | Err(_) => replan.cancel(),
                }
            }
        }
    }

    async fn complete(&self) -> Result<()> {
        let Self { db, capture, read, notes, .. } = self;
        if read.snapshot.is_none() {
            return Ok(());
        }
        if !capture.is_temporary() {
            // Otherwise the changes from before the snapshot would be sent again after it.
            self.source.wait_until_confirmed(db, &read.slot).await?;
            notes.keep(read.note(capture, &[])).await?;
            db.execute(MarkerSlots::clear_sql(capture)).await?;
        }
        if read.is_provisional {
            slot::make_permanent(db, capture).await?;
            notes
                .recorder
                .update(|r| r.slot.iter_mut().for_each(|slot| slot.phase = Phase::Stream))
                .await?;
            self.note_permanent_slot().await?;
        }
        lock(&capture.memory).has_finished_snapshot = true;
        Ok(())
    }

    async fn finish(&self, ending: Result<Ending>) -> Result<Next> {
        let Self { db, capture, read, .. } = self;
        _ = self.notes.trace(|since| since).await;
        if ending != Ok(Ending::Finished) {
            if read.is_provisional {
                tracing::warn!(
                    "the first snapshot is unfinished, and slot \"{}\" holds WAL until the next start",
                    read.slot
                );
            }
            return ending.map(|_| Next::Again);
        }
        if read.is_provisional {
            // If this fails, the next plan does it.
            _ = drop_slot(db, &read.slot).await;
        }
        Ok(match read.snapshot {
            // Exiting would have a supervisor start it again, for another snapshot.
            Some(_) if capture.is_snapshot_only() && !capture.route.once => {
                tracing::info!("the snapshot is delivered, and snapshot.mode asks for no more");
                Next::Idle
            }
            Some(_) if !capture.is_snapshot_only() => Next::Again,
            _ => Next::Done,
        })
    }

    /// The slot is forgotten first, or a crash in between would look like a gap.
    async fn leave(&self) -> Result<()> {
        let Self { db, capture, notes, .. } = self;
        if !capture.drops_slot_on_stop() || capture.is_shadow {
            return Ok(());
        }
        notes.recorder.update(|record| record.slot = None).await?;
        notes.trace(|_| None).await?;
        slot::drop_all(db, capture).await
    }
}
