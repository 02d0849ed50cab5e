//! Which tables are captured, and how each stands with the publication. It locks no table.

use std::collections::HashMap;
use std::fmt;

use postroom::{Dialect, TableName};
use serde::Deserialize;

use super::Capture;
use super::catalog::json_rows;
use super::hazard::{Cause, Hazard};
use crate::Result;
use crate::sql::Database;

#[derive(Clone)]
pub(super) struct Survey {
    pub(super) publication: Option<Publication>,
    /// Ordered by schema and name.
    pub(super) captured: Vec<Candidate>,
    /// Any table of the database whose updates would fail if they were published.
    pub(super) any_hazard: Option<Hazard>,
    /// Whether the server can publish generated columns, and so insists on an identity's.
    pub(super) can_publish_generated: bool,
    /// The names of all tables, to offer as corrections.
    pub(super) names: Vec<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct Publication {
    pub(super) oid: u32,
    pub(super) has_all_tables: bool,
    pub(super) inserts: bool,
    pub(super) updates: bool,
    pub(super) deletes: bool,
    pub(super) has_generated: bool,
    /// Whether this role may alter it here.
    pub(super) is_writable: bool,
    pub(super) comment: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct Candidate {
    pub(super) oid: u32,
    pub(super) schema: String,
    pub(super) name: String,
    pub(super) is_partitioned: bool,
    pub(super) is_readable: bool,
    pub(super) estimated_rows: f64,
    pub(super) row_filter: Option<String>,
    pub(super) published_columns: Option<Vec<String>>,
    pub(super) has_column_list: bool,
    pub(super) is_published: bool,
    parent: Option<u32>,
    is_logged: bool,
    has_identity: bool,
    /// The kind of generated column that its replica identity has: `v` if any is virtual, or else `s`.
    generated_identity: Option<char>,
    membership: Option<u32>,
    /// The nearest captured table of which this is a partition.
    #[serde(skip)]
    pub(super) captured_ancestor: Option<u32>,
    /// This table or a partition of it, if that is not in the WAL.
    #[serde(skip)]
    pub(super) unlogged: Option<String>,
    /// This table or a partition of it, if publishing its updates and deletes would make them fail.
    #[serde(skip)]
    pub(super) hazard: Option<Hazard>,
}

impl Publication {
    pub(super) fn is_own(&self) -> bool {
        self.comment.contains(super::publication::OWN_COMMENT)
    }

    /// Whether postroom may have it publish generated columns.
    pub(super) fn may_gain_generated(&self, capture: &Capture) -> bool {
        self.is_own() && self.is_writable && !capture.is_shadow
    }
}

impl Candidate {
    pub(super) fn quoted(&self) -> String {
        self.table_name().quoted(Dialect::Postgres)
    }

    pub(super) fn table_name(&self) -> TableName {
        TableName::new(Some(&self.schema), &self.name)
    }

    /// Changes when the table is created anew, or is taken out of the publication and put back.
    pub(super) fn token(&self) -> u32 {
        self.membership.unwrap_or(self.oid)
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// A new partition inherits a primary key but no other identity, so only that counts for its parent.
fn sql(publication: &str) -> String {
    format!(
        "WITH published AS MATERIALIZED (
             SELECT schemaname, tablename, to_jsonb(t) AS facts FROM pg_publication_tables t WHERE pubname = {publication}
         )
         SELECT (SELECT json_agg(p) FROM (
             SELECT oid::bigint, puballtables AS has_all_tables, pubinsert AS inserts, pubupdate AS updates,
                 pubdelete AS deletes, coalesce(to_jsonb(pg_publication) ->> 'pubgencols' = 's', false) AS has_generated,
                 coalesce(obj_description(oid, 'pg_publication'), '') AS comment,
                 pg_has_role(pubowner, 'USAGE') AND NOT current_setting('transaction_read_only')::bool AS is_writable
             FROM pg_publication WHERE pubname = {publication}
         ) p) AS publications, (SELECT json_agg(t ORDER BY schema, name) FROM (
             SELECT c.oid::bigint, nspname AS schema, relname AS name, relkind = 'p' AS is_partitioned,
                 (has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')) IS TRUE AS is_readable,
                 reltuples AS estimated_rows, facts ->> 'rowfilter' AS row_filter,
                 facts -> 'attnames' AS published_columns, facts IS NOT NULL AS is_published,
                 (SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) AS parent,
                 relpersistence = 'p' AS is_logged,
                 relreplident = 'f' AND relkind = 'r' OR EXISTS (
                     SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND CASE
                         WHEN relkind = 'p' OR relreplident = 'd' THEN indisprimary
                         WHEN relreplident = 'i' THEN indisreplident END
                 ) AS has_identity,
                 (SELECT max(attgenerated::text) FROM pg_attribute
                  WHERE can_publish_generated AND attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
                    AND (relreplident = 'f' OR EXISTS (
                        SELECT FROM pg_index WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
                        AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END
                    ))) AS generated_identity,
                 r.oid::bigint AS membership, to_jsonb(r) ->> 'prattrs' IS NOT NULL AS has_column_list
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             LEFT JOIN pg_publication_rel r
                 ON prrelid = c.oid AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = {publication})
             LEFT JOIN published ON (schemaname, tablename) = (nspname, relname)
             WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND nspname NOT IN ('pg_catalog', 'information_schema')
         ) t) AS tables, can_publish_generated
         FROM (SELECT current_setting('server_version_num')::int >= 180000 AS can_publish_generated) server"
    )
}

impl Survey {
    /// decoderbufs has no publication, and sends every table that is in the WAL.
    pub(super) async fn take(
        db: &Database,
        capture: &Capture,
        has_publication: bool,
    ) -> Result<Self> {
        let name = db.optional_literal(has_publication.then_some(&capture.publication));
        let row = db.query_one(sql(&name)).await?;
        let publication: Option<Publication> = json_rows(&row, "publications")?.pop();
        let all: Vec<Candidate> = json_rows(&row, "tables")?;
        let has_all = !has_publication || publication.as_ref().is_some_and(|p| p.has_all_tables);

        let will_have_generated = publication
            .as_ref()
            .is_none_or(|found| found.has_generated || found.may_gain_generated(capture));
        let hazard = |table: &Candidate| {
            let cause = match table.generated_identity {
                _ if !table.has_identity => Cause::NoIdentity,
                Some('v') => Cause::VirtualColumn,
                Some(_) if !will_have_generated && !table.has_column_list => Cause::StoredColumn,
                _ => return None,
            };
            Some(Hazard { table: table.quoted(), cause })
        };

        let by_oid: HashMap<u32, &Candidate> = all.iter().map(|t| (t.oid, t)).collect();
        let ancestors = |table: &Candidate| {
            let parent = |table: &Candidate| by_oid.get(&table.parent?).copied();
            std::iter::successors(parent(table), move |table| parent(table))
        };
        let mut partitions: HashMap<u32, Vec<&Candidate>> = HashMap::new();
        for leaf in all.iter().filter(|table| !table.is_partitioned) {
            ancestors(leaf).for_each(|above| partitions.entry(above.oid).or_default().push(leaf));
        }
        let captured = all.iter().map(|t| Ok((t.oid, capture.captures(&t.schema, &t.name)?)));
        let captured: HashMap<u32, bool> = captured.collect::<Result<_>>()?;
        let is_captured = |table: &&Candidate| captured.get(&table.oid) == Some(&true);
        let complete = |table: &Candidate| {
            let leaves = partitions.get(&table.oid).map_or(&[][..], Vec::as_slice);
            let family = || std::iter::once(table).chain(leaves.iter().copied());
            // The server lists a partitioned table either as itself or as its partitions.
            let is_listed_otherwise = match leaves {
                [] if table.is_partitioned => has_all || table.membership.is_some(),
                [] => false,
                leaves => leaves.iter().all(|leaf| leaf.is_published || !leaf.is_logged),
            };
            let mut captured_ancestors = ancestors(table).filter(is_captured);
            Candidate {
                captured_ancestor: ancestors(table).find(is_captured).map(|above| above.oid),
                is_published: table.is_published
                    || !has_publication
                    || is_listed_otherwise
                    || captured_ancestors.any(|above| above.is_published),
                unlogged: family().find(|t| !t.is_logged).map(Candidate::quoted),
                hazard: family().find_map(hazard),
                ..table.clone()
            }
        };
        let is_written_to = |t: &&Candidate| t.is_logged && !t.is_partitioned;
        Ok(Self {
            captured: all.iter().filter(is_captured).map(complete).collect(),
            any_hazard: all.iter().filter(is_written_to).find_map(hazard),
            can_publish_generated: row.is_true("can_publish_generated")?,
            names: all.iter().map(ToString::to_string).collect(),
            publication,
        })
    }

    pub(super) fn publishes_generated(&self) -> bool {
        self.publication.as_ref().is_some_and(|found| found.has_generated)
    }

    /// The publication's comment, if this role can keep it up to date.
    pub(super) fn writable_comment(&self) -> Option<&str> {
        self.publication.as_ref().filter(|found| found.is_writable).map(|found| &*found.comment)
    }

    /// Whether a plan that was made from `earlier` still holds.
    pub(super) fn agrees_with(&self, earlier: &Self) -> bool {
        let outline = |survey: &Self| {
            let table = |t: &Candidate| {
                (t.token(), t.is_published, t.unlogged.is_some(), t.hazard.is_some())
            };
            let publication = survey.publication.clone();
            (
                publication.map(|found| Publication { comment: String::new(), ..found }),
                survey.captured.iter().map(table).collect::<Vec<_>>(),
            )
        };
        outline(self) == outline(earlier)
    }
}
