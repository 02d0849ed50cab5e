//! From a plan whose steps are applied to a capture that is being read.

use std::sync::Arc;

use async_trait::async_trait;
use postroom_debezium::SnapshotMode;
use postroom_pgwal::{Lsn, Plugin};

use super::comment::SlotTrace;
use super::continuity::published_text;
use super::ledger::{Extent, Home, Keeper, Ledger, MarkerSlots, Snapshot};
use super::reading::CaptureReading;
use super::slot::Slots;
use super::source::CaptureSource;
use super::survey::{Candidate, Survey};
use super::trace::Tracer;
use super::{Capture, ReadPlan, publication};
use crate::base::threads::lock;
use crate::capture::compaction::prepare_topics;
use crate::contract::{OpenContext, Opener, Reading};
use crate::log::postgres::slot::present_position;
use crate::sql::Database;
use crate::store::Documents;
use crate::{Error, Result};

pub(super) struct CaptureOpener {
    pub(super) db: Database,
    pub(super) capture: Capture,
    /// With no snapshot and no end yet.
    pub(super) read: ReadPlan,
    /// As it was before the plan's steps.
    pub(super) ledger: Ledger,
    /// What the store holds of it, unless a step has changed that.
    pub(super) documents: Option<Documents>,
    /// Whether the slot has followed no table so far.
    pub(super) is_fresh: bool,
    /// Of the plan's survey.
    pub(super) roster: Vec<(u32, bool, bool)>,
    pub(super) markers: MarkerSlots,
    /// Whether the slot was found with no ledger.
    pub(super) is_adopted: bool,
    pub(super) trace: Option<SlotTrace>,
    /// As in [`SlotTrace`], if the slot goes on.
    pub(super) since: Option<u64>,
}

#[async_trait]
impl Opener for CaptureOpener {
    async fn open(mut self: Box<Self>, context: OpenContext<'_>) -> Result<Box<dyn Reading>> {
        let survey = Arc::new(self.survey().await?);
        let Self { db, capture, mut read, mut ledger, markers, is_adopted, trace, since, .. } =
            *self;
        let recorder = context.recorder;
        ledger.compare_source(&capture, &survey, recorder.record().await.server.as_deref());
        ledger.reconcile(&capture, &survey, self.is_fresh);
        ledger.judge_sightings(&survey, |_| true);
        ledger.add_repeats(&capture, &survey, &markers);
        let pending = pending(&capture, &mut ledger, &survey, &read);

        let home = Home::new(&db, &capture, recorder.store(), &survey);
        let documents = match self.documents {
            Some(documents) => documents,
            None => home.documents().await?,
        };
        if !read.is_provisional && !capture.is_temporary() && !home.is_lasting() {
            markers.add(&db, &capture, pending.iter().map(|(table, _)| table)).await?;
        }
        lock(&capture.shaper).set_money_digits(survey.money_digits);
        let compacted = prepare_topics(&capture, &ledger, &survey, context.destination).await?;
        let tracer = Tracer::new(&db, &capture, recorder, &survey, trace);
        // The trace first: a note without one, and without a slot, stands for a slot that was dropped.
        tracer.update(|_| since).await?;
        let written = home.as_written(documents);
        let keeper = Arc::new(Keeper::new((home, written), ledger, survey.clone()));
        keeper.save().await?;
        let published = survey.publication.as_ref().map(published_text);
        recorder
            .update(|it| it.slot.iter_mut().for_each(|slot| slot.published = published.clone()))
            .await?;
        lock(&capture.memory).amendments.extend(publication::stale_marks(&capture, &survey));

        let is_first = read.is_provisional || capture.is_snapshot_only();
        read.snapshot = Some(pending)
            .filter(|tables| is_first || read.reads_at_once(&capture) && !tables.is_empty());
        if read.snapshot.is_none() {
            lock(&capture.memory).has_repeated = true;
        }
        if capture.route.once && read.snapshot.is_none() {
            keeper.take_requests(&capture, &mut Vec::new()).await?;
            read.end = Some(if capture.is_shadow { Lsn(0) } else { present_position(&db).await? });
        }
        if let Plugin::Pgoutput { publications, .. } = &mut read.plugin {
            *publications = survey.publications(&capture);
        }
        let source =
            CaptureSource::open(&db, &capture, (&read, &keeper), compacted, &context).await?;
        let reading =
            CaptureReading { db, capture, read, source, keeper, tracer, roster: self.roster };
        if !reading.read.is_provisional {
            reading.note_permanent_slot().await?;
        }
        if context.is_starting {
            explain(&reading, is_adopted);
        }
        Ok(Box::new(reading))
    }
}

impl CaptureOpener {
    async fn survey(&mut self) -> Result<Survey> {
        let Self { db, capture, read, ledger, .. } = self;
        if !capture.is_temporary() {
            let slots = Slots::find(db, capture).await?;
            slots.require_free()?;
            if slots.iter().next().and_then(|slot| slot.confirmed) != read.confirmed {
                return Err(Error::outage("another reader has just used the slot"));
            }
        }
        let mut survey = Survey::take(db, capture, read.needs_publication(capture)).await?;
        if read.needs_publication(capture) && survey.publication.is_none() {
            return Err(Error::outage("the publication has just gone"));
        }
        let known = ledger.header.notes.inserts_publication;
        survey.read_inserts_if(capture, |it| read.confirmed.is_none() || Some(it.oid) == known);
        Ok(survey)
    }
}

/// The snapshots of whole tables, in the order in which they are read at once.
fn pending(
    capture: &Capture,
    ledger: &mut Ledger,
    survey: &Survey,
    read: &ReadPlan,
) -> Vec<(Candidate, Snapshot)> {
    let is_repeated = read.confirmed.is_some() && read.reads_at_once(capture);
    let of_table = |table: &Candidate| {
        let entry = ledger.tables.get_mut(&table.ledger_name())?;
        let snapshot = entry.snapshots.iter_mut().find(|it| it.extent == Extent::All)?;
        // Rows with no key would add to those that were sent before.
        snapshot.truncates |= is_repeated && table.layout.key.is_empty();
        Some((table.clone(), snapshot.clone()))
    };
    let mut tables = Vec::from_iter(survey.captured.iter().filter_map(of_table));
    if let Some(connector) = &capture.connector {
        tables.sort_by_cached_key(|(table, _)| connector.snapshot_rank(&table.schema, &table.name));
    }
    tables
}

/// Says how the config is understood, and what the slot is taken to mean.
fn explain(CaptureReading { capture, read, keeper, .. }: &CaptureReading, is_adopted: bool) {
    capture.connector.iter().for_each(|connector| tracing::info!("{}", connector.converters));
    match read.confirmed {
        None => {}
        Some(_) if read.is_provisional => {
            tracing::info!("the first snapshot was not finished, and is taken again")
        }
        Some(position) => {
            tracing::info!("slot \"{}\" exists, so reading goes on from {position}", capture.slot);
            if is_adopted && capture.snapshot_mode != SnapshotMode::NoData {
                tracing::info!(
                    "whoever created the slot is taken to have sent the rows from before it; if not, \
                     --snapshot sends them"
                );
            }
        }
    }
    if !keeper.home.is_lasting() && capture.snapshot_mode == SnapshotMode::Initial {
        tracing::info!(
            "this route has no store, and its role owns no publication to keep notes on, so a table \
             that is added between runs gets a snapshot only with --snapshot"
        );
    }
}
