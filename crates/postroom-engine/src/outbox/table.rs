//! An outbox's table, understood as its routes have recorded it.

use postroom::Dialect;

use super::dialect::{self, OutboxDialect};
use super::libraries::Library;
use super::recorded_layout::RecordedLayout;
use super::shape::Shape;
use super::{Layout, OutboxSpec};
use crate::base::error::nearest;
use crate::log::postgres::continuity::ServerChange;
use crate::spec::{Mode, OnSent};
use crate::sql::{Column, Database, Table};
use crate::store::{RouteRecord, StateTables};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Outbox {
    pub(crate) table: Table,
    pub(crate) layout: Layout,
    pub(super) shape: Shape,
    /// The layout as a route is to record it.
    pub(super) recorded: RecordedLayout,
    /// What was recorded of the table that had this name before, if that was another.
    pub(super) predecessor: Option<RecordedLayout>,
    /// Whether no route has recorded a layout, so that this one is guessed from the columns' names.
    pub(super) is_guessed: bool,
}

impl Outbox {
    /// Finds the table, and reads it as the route with this key does. It changes nothing.
    pub(super) async fn find(
        db: &Database,
        spec: &OutboxSpec,
        state: Option<&StateTables>,
        key: &str,
    ) -> Result<Self> {
        match db.describe(&spec.table).await? {
            Some(table) => Self::of(db, table, spec, state, key).await,
            None => Err(missing_table(db, spec).await?),
        }
    }

    /// A route that is new to a table reads it as the others do, its owner first.
    pub(crate) async fn of(
        db: &Database,
        table: Table,
        spec: &OutboxSpec,
        state: Option<&StateTables>,
        key: &str,
    ) -> Result<Self> {
        let readers = match state {
            Some(state) => state.readers_of(table.name.name()).await?,
            None => Vec::new(),
        };
        let model = readers.iter().min_by_key(|reader| (reader.key != key, !reader.is_owner()));
        let Some((model, json)) =
            model.and_then(|m| Some((m, m.outbox.as_ref()?.layout.as_ref()?)))
        else {
            return Self::new(db, table, spec, None, false).await;
        };
        let mut earlier = RecordedLayout::from_json(json)?;
        let server = db.catalog().server_identity(db).await?;
        if ServerChange::between(model.server.as_deref(), server.as_deref())
            == ServerChange::Cluster
        {
            earlier.forget_identity();
        }
        Self::new(db, table, spec, Some(earlier), needs_a_marker(spec, model)).await
    }

    pub(super) async fn new(
        db: &Database,
        table: Table,
        spec: &OutboxSpec,
        earlier: Option<RecordedLayout>,
        needs_a_marker: bool,
    ) -> Result<Self> {
        let in_table = |error: Error| error.context(format_args!("table \"{}\"", table.name));
        let layout = match &earlier {
            Some(earlier) => earlier.follow(&table, &spec.mapping, needs_a_marker),
            None => Layout::recognise(&table, &Library::of(&table).complete(&spec.mapping)),
        };
        let mut layout = layout.map_err(in_table)?;
        let recorded = RecordedLayout::of(&table, &layout, spec, earlier.as_ref());
        layout.find_zones(db, recorded.time_zone.as_deref()).await?;
        let source = recorded.source.as_deref().unwrap_or_default();
        let charset = dialect::of(table.dialect).charset_with_gaps(db).await?;
        let shape = Shape::new(&table, &layout, spec, source, charset).map_err(in_table)?;
        let is_guessed = earlier.is_none();
        let predecessor = earlier.filter(|earlier| earlier.is_of_another_than(&table));
        Ok(Self { table, layout, shape, recorded, predecessor, is_guessed })
    }

    /// Whether it has the columns that `init` and the library's DDL give.
    pub(crate) fn has_own_columns(&self) -> bool {
        super::roles::has_own_columns(&self.table)
    }

    /// The record of having created a table outlives the table, so its columns are checked too.
    pub(crate) fn was_made_by_init(&self, state_beside: &StateTables) -> bool {
        let layout = &self.layout;
        state_beside.has_created(self.table.name.name())
            && layout.seq.as_ref().is_some_and(|seq| seq.name == "seq" && !seq.nullable)
            && layout.markers.iter().any(|marker| marker.column.name == "published_at")
    }

    pub(crate) async fn has_unnumbered_rows(&self, db: &Database, seq: &Column) -> Result<bool> {
        self.has_rows(db, &format!("{} AND {} IS NULL", self.unsent_sql(), self.quote(seq))).await
    }

    pub(super) async fn has_rows(&self, db: &Database, condition: &str) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", self.quoted_name());
        db.has_rows(db.reading_bytes(&sql)).await
    }

    pub(super) async fn count(&self, db: &Database, condition: &str) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM {} WHERE {condition}", self.quoted_name());
        db.value(db.reading_bytes(&sql)).await
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.table.dialect
    }

    pub(super) fn sql(&self) -> &'static dyn OutboxDialect {
        dialect::of(self.dialect())
    }

    pub(crate) fn quoted_name(&self) -> String {
        self.table.name.quoted(self.dialect())
    }
}

/// Whether a route that has done without a marker is now asked for what takes one.
fn needs_a_marker(spec: &OutboxSpec, before: &RouteRecord) -> bool {
    match spec.on_sent {
        Some(on_sent) => on_sent == OnSent::Mark,
        None => !before.is_owner() && spec.mode == Some(Mode::Poll),
    }
}

async fn missing_table(db: &Database, spec: &OutboxSpec) -> Result<Error> {
    let tables = db.catalog().table_names(db).await?;
    let similar = nearest(spec.table.name(), tables.iter().map(|table| table.name()));
    let similar = tables.iter().find(|table| Some(table.name()) == similar);
    let guess = similar.map(|table| format!(" (did you mean \"{table}\"?)")).unwrap_or_default();
    Ok(Error::failed(format!("table \"{}\" does not exist", spec.table)).with_fix(format!(
        "create it with `postroom init URL`, or name another with --table{guess}"
    )))
}
