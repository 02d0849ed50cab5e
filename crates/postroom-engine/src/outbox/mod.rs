//! An outbox table: what its columns mean, the SQL for its rows, and the records they become.

pub(crate) mod catalog;
mod layout;
mod marker;
mod retained;
mod roles;
mod settle;
mod shape;
mod sql;
mod template;

use postroom::Dialect;

use self::catalog::{Column, Table};
pub(crate) use self::layout::Layout;
pub(crate) use self::marker::Marker;
pub(crate) use self::retained::Listed;
pub(crate) use self::roles::Mapping;
pub(crate) use self::settle::MAX_ROWS_PER_SETTLEMENT;
pub(crate) use self::shape::Shape;
pub(crate) use self::sql::{Handle, OutboxRow};
pub(crate) use self::template::Template;
use crate::config::Route;
use crate::db::Database;
use crate::error::nearest;
use crate::state::Formats;
use crate::{Error, Result};

pub(crate) struct Outbox {
    pub(crate) table: Table,
    pub(crate) layout: Layout,
    pub(crate) shape: Shape,
}

impl Outbox {
    /// Finds the route's table and makes sense of it, changing nothing.
    pub(crate) async fn find(db: &Database, route: &Route) -> Result<Self> {
        match catalog::describe(db, &route.table).await? {
            Some(table) => Self::new(table, route),
            None => Err(missing_table(db, route).await?),
        }
    }

    pub(crate) fn new(table: Table, route: &Route) -> Result<Self> {
        let in_table = |error: Error| error.context(format_args!("table \"{}\"", table.name));
        let layout = Layout::recognise(&table, &route.mapping).map_err(in_table)?;
        let shape = Shape::new(&table, &layout, route).map_err(in_table)?;
        Ok(Self { table, layout, shape })
    }

    /// The record of having created a table outlives the table, so its columns are checked too.
    pub(crate) fn was_made_by_init(&self, formats: &Formats) -> bool {
        let layout = &self.layout;
        formats.version(self.table.name.name()).is_some()
            && layout.seq.as_ref().is_some_and(|seq| seq.name == "seq" && !seq.nullable)
            && layout.markers.iter().any(|marker| marker.column.name == "published_at")
    }

    pub(crate) async fn has_unnumbered_rows(&self, db: &Database, seq: &Column) -> Result<bool> {
        let (table, unsent, seq) = (self.quoted_name(), self.unsent_sql(), self.quote(seq));
        let sql = format!("SELECT 1 FROM {table} WHERE {unsent} AND {seq} IS NULL LIMIT 1");
        Ok(db.query_optional(sql).await?.is_some())
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.table.dialect
    }

    pub(crate) fn quoted_name(&self) -> String {
        self.table.name.quoted(self.dialect())
    }
}

async fn missing_table(db: &Database, route: &Route) -> Result<Error> {
    let tables = catalog::table_names(db).await?;
    let similar = nearest(route.table.name(), tables.iter().map(|table| table.name()));
    let similar = tables.iter().find(|table| Some(table.name()) == similar);
    let guess = similar.map(|table| format!(" (did you mean \"{table}\"?)")).unwrap_or_default();
    Ok(Error::failed(format!("table \"{}\" does not exist", route.table)).with_help(format!(
        "create it with `postroom init URL`, or name another with --table{guess}"
    )))
}
