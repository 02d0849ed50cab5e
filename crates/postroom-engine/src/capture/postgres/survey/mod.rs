//! Which tables are captured, and how each stands with the publication. It locks no table.

mod candidate;
mod families;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use self::candidate::Layout;
pub(super) use self::candidate::{Candidate, LayoutColumn};
use self::families::Families;
use super::catalog::{json_rows, oid_array};
use super::publication::{Hazard, OWN_COMMENT};
use super::{Capture, slot};
use crate::Result;
use crate::sql::Database;

const FIRST_VERSION_WITH_SCHEMAS: u32 = 150_000;
const FIRST_VERSION_WITH_GENERATED: u32 = 180_000;

#[derive(Clone)]
pub(in crate::capture) struct Survey {
    pub(super) version: u32,
    /// Those whose work it shows.
    transactions: String,
    pub(super) publication: Option<Publication>,
    /// The one beside it, for the tables whose updates and deletes can't be published.
    pub(super) inserts: Option<Publication>,
    /// Whether the slot is read with that too.
    pub(super) reads_inserts: bool,
    /// Ordered by schema and name.
    pub(super) captured: Vec<Candidate>,
    /// Every table, with only what the catalog itself says of it.
    pub(super) all: Arc<[Candidate]>,
    /// Any table of the database whose updates would fail if they were published.
    pub(super) any_hazard: Option<Hazard>,
    /// How many of a `money` value's digits are its fraction.
    pub(super) money_digits: usize,
    /// Whether the server sends a slot only what its standbys have.
    pub(super) waits_for_standbys: bool,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct Publication {
    pub(super) oid: u32,
    /// Changes when it is altered, other than in its tables.
    pub(super) version: u32,
    pub(super) owner: u32,
    pub(super) has_all_tables: bool,
    pub(super) inserts: bool,
    pub(super) updates: bool,
    pub(super) deletes: bool,
    pub(super) truncates: bool,
    pub(super) is_via_root: bool,
    pub(super) has_generated: bool,
    /// Whether this role may alter it here.
    pub(super) is_writable: bool,
    pub(super) comment: String,
    is_main: bool,
    /// pgoutput looks for a publication as of each change, and fails if it wasn't there yet.
    is_older_than_slot: bool,
}

impl Publication {
    pub(super) fn is_own(&self) -> bool {
        self.comment.contains(OWN_COMMENT)
    }

    /// Whether postroom may have it publish generated columns.
    pub(super) fn may_gain_generated(&self, capture: &Capture) -> bool {
        self.is_own() && self.is_writable && !capture.is_shadow
    }
}

const SERVER_SQL: &str = "SELECT current_setting('server_version_num') AS version,
    scale('0'::money::numeric) AS money_digits,
    current_setting('synchronized_standby_slots', true) <> '' AS waits_for_standbys";

fn tables_sql(db: &Database, capture: &Capture, needs_publication: bool, version: u32) -> String {
    let name = |name: &str| db.optional_literal(needs_publication.then_some(name));
    let slots = [&capture.slot, &slot::provisional_name(capture)].map(|name| db.literal(name));
    format!(
        include_str!("tables.sql"),
        publication = name(&capture.publication),
        inserts = name(&capture.inserts_publication()),
        slots = slots.join(", "),
        can_publish_generated = version >= FIRST_VERSION_WITH_GENERATED,
        schema_membership = match version >= FIRST_VERSION_WITH_SCHEMAS {
            true => {
                "(SELECT s.oid::bigint FROM pg_publication_namespace s WHERE pnnspid = n.oid
                  AND pnpubid = (SELECT oid::oid FROM publications WHERE is_main))"
            }
            false => "NULL",
        },
    )
}

impl Survey {
    pub(super) async fn take(
        db: &Database,
        capture: &Capture,
        needs_publication: bool,
    ) -> Result<Self> {
        let server = db.query_one(SERVER_SQL).await?;
        let version = server.get("version")?;
        // Compiling these would take the server longer than running them.
        let query = async |sql: String| db.query_one(format!("SET LOCAL jit = off; {sql}")).await;
        let row = query(tables_sql(db, capture, needs_publication, version)).await?;
        let publications = json_rows::<Publication>(&row, "publications")?.into_iter();
        let (mut main, mut inserts): (Vec<_>, Vec<_>) = publications.partition(|it| it.is_main);
        let (publication, all) = (main.pop(), json_rows::<Candidate>(&row, "tables")?);

        let transactions = row.get("transactions")?;

        let families = Families::new(capture, (publication.as_ref(), needs_publication), &all);
        let mut captured = families.captured()?;
        let mut written_to = all.iter().filter(|table| table.is_logged && !table.is_partitioned);
        let any_hazard = written_to.find_map(|table| families.hazard(table));

        let oids = oid_array(captured.iter().flat_map(Candidate::family).map(|table| table.oid));
        let row = query(format!(include_str!("layouts.sql"), tables = oids)).await?;
        let layouts = json_rows::<Layout>(&row, "layouts")?.into_iter();
        let layouts: HashMap<_, _> = layouts.map(|layout| (layout.oid, layout)).collect();
        let has_generated = version >= FIRST_VERSION_WITH_GENERATED
            && publication
                .as_ref()
                .is_none_or(|it| it.has_generated || it.may_gain_generated(capture));
        for table in &mut captured {
            table.lay_out(|oid| layouts.get(&oid).cloned(), has_generated || !needs_publication);
        }
        let mut survey = Self {
            version,
            transactions,
            publication,
            inserts: inserts.pop(),
            reads_inserts: false,
            captured,
            all: all.into(),
            any_hazard,
            money_digits: server.get("money_digits")?,
            waits_for_standbys: server.is_true("waits_for_standbys")?,
        };
        survey.read_inserts_if(capture, |inserts| inserts.is_older_than_slot);
        Ok(survey)
    }

    /// Counts the second publication's tables as published, if the slot can be read with it.
    pub(super) fn read_inserts_if(
        &mut self,
        capture: &Capture,
        can_be_read: impl FnOnce(&Publication) -> bool,
    ) {
        let Some(inserts) =
            self.inserts.as_ref().filter(|it| !capture.is_plain() && can_be_read(it))
        else {
            return;
        };
        self.reads_inserts = true;
        let count = |table: &mut Candidate| {
            let is_enough = table.hazard.is_some() || capture.needs_only_inserts();
            let is_in = inserts.has_all_tables || table.inserts_membership.is_some();
            if is_in && is_enough && table.is_logged && !table.is_published {
                (table.is_published, table.is_insert_only, table.is_whole) = (true, true, true);
                table.token = table.inserts_membership.unwrap_or(table.oid);
            }
        };
        for table in &mut self.captured {
            table.parts.iter_mut().for_each(count);
            match table.is_published_by_parts {
                true => {
                    table.is_published =
                        table.parts.iter().all(|it| it.is_published || !it.is_logged)
                }
                false => count(table),
            }
        }
    }

    /// The publications that the slot is read with.
    pub(super) fn publications(&self, capture: &Capture) -> Vec<String> {
        let inserts = self.reads_inserts.then(|| capture.inserts_publication());
        std::iter::once(capture.publication.clone()).chain(inserts).collect()
    }

    /// Whether the server can publish generated columns, and so insists on an identity's.
    pub(super) fn can_publish_generated(&self) -> bool {
        self.version >= FIRST_VERSION_WITH_GENERATED
    }

    pub(super) fn publishes_generated(&self) -> bool {
        self.publication.as_ref().is_some_and(|found| found.has_generated)
    }

    /// The publication's comment, if this role can keep it up to date.
    pub(super) fn writable_comment(&self) -> Option<&str> {
        self.publication.as_ref().filter(|found| found.is_writable).map(|found| &*found.comment)
    }

    /// The captured table that this one is, or is a partition of.
    pub(super) fn owner_of(&self, oid: u32) -> Option<&Candidate> {
        let has_it = |table: &&Candidate| table.parts.iter().any(|part| part.oid == oid);
        let mut tables = self.captured.iter();
        tables.clone().find(|table| table.oid == oid).or_else(|| tables.find(has_it))
    }

    pub(super) fn named(&self, ledger_name: &str) -> Option<&Candidate> {
        self.captured.iter().find(|table| table.ledger_name() == ledger_name)
    }

    pub(super) fn shows(&self, xid: u32) -> bool {
        crate::log::postgres::is_visible(xid, &self.transactions)
    }

    /// Whether `xid` is one that it shows, and that began after `earlier`.
    pub(super) fn has_since(&self, earlier: u32, xid: u32) -> bool {
        (xid.wrapping_sub(earlier) as i32) > 0 && self.shows(xid)
    }

    /// What a plan has to act on, as far as its own steps leave it alone.
    pub(super) fn roster(&self) -> Vec<(u32, bool, bool)> {
        let members = self.captured.iter().flat_map(Candidate::members);
        members.map(|it| (it.oid, it.is_logged, it.hazard.is_some())).collect()
    }

    /// Whether a plan that was made from `earlier` still holds.
    pub(super) fn agrees_with(&self, earlier: &Self) -> bool {
        let outline = |survey: &Self| {
            let table = |t: &Candidate| {
                let is_fit = (t.unlogged().is_none(), t.layout.unlogged_identity.is_none());
                let hazards = t.members().iter().filter(|it| it.hazard.is_some()).count();
                (t.oid, t.ledger_name(), t.token, t.is_published, is_fit, hazards)
            };
            let publication = |found: &Option<Publication>| {
                found.as_ref().map(|it| (it.oid, it.version, it.is_writable, it.is_own()))
            };
            (
                [&survey.publication, &survey.inserts].map(publication),
                (survey.reads_inserts, survey.money_digits),
                survey.captured.iter().map(table).collect::<Vec<_>>(),
            )
        };
        outline(self) == outline(earlier)
    }
}
