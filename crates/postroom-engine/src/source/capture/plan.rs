//! What one session of a capture is to do, worked out from the slot and the publication.

use std::sync::Arc;

use postroom_debezium::SnapshotMode;
use postroom_pgwal::{Lsn, Plugin};

use super::catalog::Catalog;
use super::debt::Debts;
use super::note::Note;
use super::owed::{self, require_readable};
use super::slot::{self, Found};
use super::survey::{Candidate, Survey};
use super::{Capture, publication};
use crate::db::Database;
use crate::error::nearest;
use crate::source::wal;
use crate::threads::lock;
use crate::{Error, Result};

const FIRST_VERSION_WITH_MESSAGES: u32 = 140_000;
const FIRST_VERSION_WITH_FAILOVER: u32 = 170_000;

pub(crate) enum Outlook {
    /// Another reader holds the slot.
    Wait(Error),
    Go(Box<Plan>),
}

#[derive(Clone)]
pub(crate) struct Plan {
    pub(super) plugin: Plugin,
    /// A temporary slot gets a name of its own, beside this.
    pub(super) slot: String,
    pub(super) is_temporary: bool,
    /// `None` if the slot is to be created.
    pub(super) confirmed: Option<Lsn>,
    pub(super) enables_failover: bool,
    pub(super) survey: Survey,
    /// The tables to read. The session ends after them.
    pub(super) snapshot: Option<Vec<Candidate>>,
    /// Where a bounded run ends.
    pub(super) end: Option<Lsn>,
    is_provisional: bool,
    /// Whether the slot was found with no note.
    is_adopted: bool,
    /// What the note says now.
    noted: Option<Note>,
}

impl Plan {
    pub(crate) async fn make(db: &Database, capture: &Capture) -> Result<Outlook> {
        let version = server_version(db).await?;
        let is_snapshot_only = capture.snapshot_mode == SnapshotMode::InitialOnly;
        let is_temporary = capture.is_shadow || is_snapshot_only;
        let provisional_name = slot::provisional_name(capture);
        // In this order, a slot that changes its name in between is seen under both.
        let provisional = slot::find(db, &provisional_name).await?;
        let own = slot::find(db, &capture.slot).await?;
        let plugin = choose_plugin(capture, own.as_ref().or(provisional.as_ref()), version)?;
        let (own, provisional) = if is_temporary { (None, None) } else { (own, provisional) };
        let is_real = !capture.is_rehearsal();
        let mut slots = own.iter().chain(&provisional).filter(|_| is_real);
        if let Some(in_use) = slots.find_map(|found| found.confirmed_if_free().err()) {
            return Ok(Outlook::Wait(in_use));
        }
        if own.is_some() && provisional.is_some() && is_real {
            wal::slot::drop(db, &provisional_name).await?;
        }
        let takes_snapshots = capture.snapshot_mode != SnapshotMode::NoData;
        let is_provisional = own.is_none()
            && !is_temporary
            && (provisional.is_some() || takes_snapshots || !capture.tables_to_repeat.is_empty());
        let found = own.or(provisional);
        require_continuity(db, capture, found.as_ref())?;
        if is_provisional && found.is_none() {
            slot::require_two_free(db).await?;
        }

        let has_publication = plugin != Plugin::Decoderbufs && !is_snapshot_only;
        let mut plan = Self {
            survey: Survey::take(db, capture, has_publication).await?,
            plugin,
            slot: if is_provisional { provisional_name } else { capture.slot.clone() },
            is_temporary,
            confirmed: found.as_ref().and_then(|found| found.state.confirmed),
            enables_failover: capture.connector.as_ref().is_some_and(|c| c.failover_slot)
                && version >= FIRST_VERSION_WITH_FAILOVER
                && !is_temporary
                && !is_provisional,
            snapshot: None,
            end: None,
            is_provisional,
            is_adopted: false,
            noted: None,
        };
        plan.noted = match &plan.survey.publication {
            Some(found) if plan.can_write_note() => Note::find(&found.comment, &capture.slot),
            _ => lock(&capture.memory).note.clone(),
        };
        plan.is_adopted = plan.noted.is_none();
        plan.check_tables(db, capture).await?;
        // A slot with no note is taken over as it is, with the tables that it has been sending.
        let is_first = is_provisional || is_snapshot_only;
        let noted = match plan.confirmed {
            Some(_) if !is_first => Some(plan.noted.clone().unwrap_or(plan.note(capture, &[]))),
            _ => None,
        };
        if is_first {
            require_readable(&owed::tables(capture, &plan.survey, None, &Debts::default()))?;
        }
        if has_publication {
            plan.publish(db, capture, noted.as_ref()).await?;
        }
        let debts = if is_temporary { Debts::default() } else { Debts::find(db, capture).await? };
        let owed = owed::tables(capture, &plan.survey, noted.as_ref(), &debts);
        require_readable(&owed)?;
        if is_real && !is_first && !is_temporary && !plan.can_write_note() {
            debts.add(db, capture, &owed).await?;
        }
        plan.keep(db, capture, plan.note(capture, &owed)).await?;
        plan.snapshot = Some(owed).filter(|owed| is_first || !owed.is_empty());
        plan.end = match capture.once && plan.snapshot.is_none() && is_real {
            true if capture.is_shadow => Some(Lsn(0)),
            true => Some(slot::present_position(db).await?),
            false => None,
        };
        Ok(Outlook::Go(Box::new(plan)))
    }

    /// Before anything is created.
    async fn check_tables(&self, db: &Database, capture: &Capture) -> Result<()> {
        let captured = &self.survey.captured;
        let is_captured = |name: &&_| captured.iter().any(|table| table.table_name() == **name);
        if let Some(name) = capture.tables.iter().find(|name| !is_captured(name)) {
            let names = self.survey.names.iter().map(String::as_str);
            let help = nearest(&name.to_string(), names).map_or_else(
                || "name tables as SCHEMA.NAME; views can't be captured".to_owned(),
                |near| format!("did you mean \"{near}\"?"),
            );
            return Err(Error::failed(format!("there is no table \"{name}\"")).with_help(help));
        }
        for table in captured {
            if capture.is_plain() && table.captured_ancestor.is_some() {
                return Err(Error::failed(format!("\"{table}\" is part of a captured table"))
                    .with_help("capture a partitioned table or its partitions, not both"));
            }
            let Some(unlogged) = &table.unlogged else { continue };
            let problem = format!("table {unlogged} is UNLOGGED, so its changes are never sent");
            let problem =
                Error::failed(problem).with_help(format!("ALTER TABLE {unlogged} SET LOGGED;"));
            if capture.is_plain() {
                return Err(problem);
            }
            capture.warn(&problem);
        }
        if lock(&capture.memory).has_checked_tables {
            return Ok(());
        }
        if let Some(name) = capture.tables_to_repeat.iter().find(|name| !is_captured(name)) {
            return Err(Error::failed(format!(
                "--snapshot names \"{name}\", which isn't captured"
            ))
            .with_help("name captured tables, as SCHEMA.NAME"));
        }
        if captured.is_empty() {
            let problem = Error::failed("no table passes the connector's filters yet");
            capture.warn(&problem.with_help("check table.include.list: it holds SCHEMA.NAME"));
        }
        let row = db.query_one(Catalog::sql(captured.iter().map(|table| table.oid), [])).await?;
        let catalog = Catalog::parse(&row)?;
        for described in &catalog.tables {
            lock(&capture.shaper).check(&Arc::new(catalog.table(described, |_, _| true)))?;
        }
        lock(&capture.memory).has_checked_tables = true;
        Ok(())
    }

    async fn publish(
        &mut self,
        db: &Database,
        capture: &Capture,
        noted: Option<&Note>,
    ) -> Result<()> {
        if self.survey.publication.is_none() {
            // pgoutput looks for the publication as of each change, so a later one is of no use.
            if self.confirmed.is_some() {
                let (slot, name) = (&self.slot, &capture.publication);
                let cause = format!("slot \"{slot}\" exists, but publication \"{name}\" doesn't");
                return Err(slot::gap(db, slot, &cause));
            }
            publication::create(db, capture, &self.survey).await?;
            if capture.is_rehearsal() {
                return Ok(());
            }
            self.survey = Survey::take(db, capture, true).await?;
        }
        let Some(publication) = self.survey.publication.clone() else {
            return Err(Error::outage("the publication has just gone"));
        };
        // The note comes first, or a crash would leave an added table looking as if taken over.
        if let Some(noted) = noted {
            publication::release(db, capture, &self.survey, noted).await?;
            self.keep(db, capture, noted.clone()).await?;
        }
        if publication::complete(db, capture, &self.survey, &publication).await? {
            self.survey = Survey::take(db, capture, true).await?;
        }
        Ok(())
    }

    fn note(&self, capture: &Capture, owed: &[Candidate]) -> Note {
        let published = self.survey.captured.iter().filter(|table| table.is_published);
        let mut note = Note {
            filters: capture.filters.clone().filter(|_| owed.is_empty()),
            tables: published.map(Candidate::token).collect(),
        };
        owed.iter().for_each(|table| _ = note.tables.remove(&table.token()));
        note
    }

    fn can_write_note(&self) -> bool {
        !self.is_temporary && self.survey.publication.as_ref().is_some_and(|p| p.is_writable)
    }

    async fn keep(&mut self, db: &Database, capture: &Capture, note: Note) -> Result<()> {
        if self.can_write_note() && self.noted.as_ref() != Some(&note) && !capture.is_rehearsal() {
            note.write(db, capture).await?;
        }
        self.noted = Some(note);
        lock(&capture.memory).note.clone_from(&self.noted);
        Ok(())
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.end.is_some()
    }

    pub(crate) fn has_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Says what the route can't promise, and what it takes the slot to mean.
    pub(crate) fn explain(&self, capture: &Capture) {
        let slot = &capture.slot;
        if self.is_temporary {
            return;
        }
        if self.confirmed.is_some() && self.is_provisional {
            tracing::info!("the first snapshot was not finished, and is taken again");
        } else if let Some(position) = self.confirmed {
            tracing::info!("slot \"{slot}\" exists, so reading goes on from {position}");
            if self.is_adopted && capture.snapshot_mode != SnapshotMode::NoData {
                tracing::info!(
                    "whoever created the slot is taken to have sent the rows from before it; if not, \
                     --snapshot sends them"
                );
            }
        }
        let problem = format!(
            "this route has no state store: if slot \"{slot}\" were dropped, that would look like \
             a first start"
        );
        capture.warn(&Error::failed(problem).with_help("keep the slot while the route is in use"));
        if !self.can_write_note() && capture.snapshot_mode == SnapshotMode::Initial {
            tracing::info!(
                "this role owns no publication to keep notes on, so a table that is added between \
                 runs gets a snapshot only with --snapshot"
            );
        }
    }

    /// For when the session ended before its snapshot did.
    pub(crate) fn warn_if_unfinished(&self) {
        if self.is_provisional {
            tracing::warn!(
                "the first snapshot is unfinished, and slot \"{}\" holds WAL until the next start",
                self.slot
            );
        }
    }

    /// Whether the tables and the publication are still as they were.
    pub(crate) async fn holds(&self, db: &Database, capture: &Capture) -> Result<bool> {
        let now = Survey::take(db, capture, self.plugin != Plugin::Decoderbufs).await?;
        Ok(now.agrees_with(&self.survey))
    }

    /// To be called once the snapshot is settled, while the slot is still held.
    pub(crate) async fn finish_snapshot(
        &self,
        db: &Database,
        capture: &Capture,
        settled: Lsn,
    ) -> Result<()> {
        if !self.is_temporary {
            // Otherwise the changes from before the snapshot would be sent again after it.
            slot::wait_until_confirmed(db, &self.slot, settled).await?;
            self.clone().keep(db, capture, self.note(capture, &[])).await?;
            db.execute(Debts::clear_sql(capture)).await?;
        }
        if self.is_provisional {
            slot::make_permanent(db, capture).await?;
        }
        lock(&capture.memory).has_finished_snapshot = true;
        Ok(())
    }

    /// After that, once the slot is let go. What fails here is left to the next plan.
    pub(crate) async fn tidy_up(&self, db: &Database) {
        if self.is_provisional {
            _ = wal::slot::drop(db, &self.slot).await;
        }
    }
}

async fn server_version(db: &Database) -> Result<u32> {
    let sql = "SELECT current_setting('server_version_num'), current_setting('wal_level')";
    let row = db.query_one(sql.to_owned()).await?;
    match row.text(1) {
        "logical" => row.parse(0),
        level => {
            Err(Error::failed(format!("capturing needs wal_level = logical, and it is {level}"))
                .with_help("run ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL"))
        }
    }
}

fn choose_plugin(capture: &Capture, found: Option<&Found>, version: u32) -> Result<Plugin> {
    let pgoutput = Plugin::Pgoutput {
        publications: vec![capture.publication.clone()],
        messages: !capture.is_plain() && version >= FIRST_VERSION_WITH_MESSAGES,
    };
    let allowed = match capture.connector.as_ref().map(|connector| connector.plugin) {
        None | Some(Some(postroom_debezium::Plugin::Pgoutput)) => vec![pgoutput],
        Some(Some(postroom_debezium::Plugin::Decoderbufs)) => vec![Plugin::Decoderbufs],
        Some(None) => vec![pgoutput, Plugin::Decoderbufs],
    };
    let Some(Found { name, plugin, .. }) = found else { return Ok(allowed[0].clone()) };
    allowed.iter().find(|allowed| allowed.name() == plugin).cloned().ok_or_else(|| {
        Error::failed(format!("slot \"{name}\" uses plugin {plugin}, not {}", allowed[0].name()))
            .with_help("a slot keeps its plugin: name that in plugin.name, or use another slot")
    })
}

fn require_continuity(db: &Database, capture: &Capture, found: Option<&Found>) -> Result<()> {
    let has_seen_slot = lock(&capture.memory).has_seen_slot;
    match found {
        Some(found) => found.require_unbroken(db),
        None if has_seen_slot && capture.is_shadow => {
            tracing::warn!("a shadow's slot ends with its connection, so it has missed changes");
            Ok(())
        }
        None if has_seen_slot && capture.snapshot_mode != SnapshotMode::InitialOnly => {
            Err(slot::gap(db, &capture.slot, &format!("slot \"{}\" is gone", capture.slot)))
        }
        None => Ok(()),
    }
}
