//! Finding a route's state tables, and moving them.

use postroom::TableName;

use super::schema::{FORMATS, ROUTES, Type, definitions, is_own_table};
use super::{Location, StateTables, dialect};
use crate::sql::Database;
use crate::{Error, Result};

/// The database in which a route keeps its state.
pub(crate) struct Home<'a> {
    pub(crate) db: &'a Database,
    /// The route's outbox or inbox, if that is in this database.
    pub(crate) table: Option<&'a TableName>,
    /// What `--state-schema` says.
    pub(crate) schema: Option<&'a str>,
    /// The route's key, by which its tables are found if it has no table here.
    pub(crate) key: &'a str,
    /// In that case, what tells its keys from those of routes that read other databases.
    pub(crate) suffix: &'a str,
}

impl<'a> Home<'a> {
    /// For a route whose outbox or inbox is in this database.
    pub(crate) fn beside(db: &'a Database, table: &'a TableName, schema: Option<&'a str>) -> Self {
        Self { db, table: Some(table), schema, key: "", suffix: "" }
    }

    /// For a route that has no table in this database.
    pub(crate) fn alone(db: &'a Database, key: &'a str, schema: Option<&'a str>) -> Self {
        Self { db, table: None, schema, key, suffix: "" }
    }

    /// Fails if a later release made the table. A role that may not ask is not told.
    pub(crate) async fn require_known_format(&self) -> Result<()> {
        match self.find().await {
            Err(error) if !error.is_setup() => Err(error),
            _ => Ok(()),
        }
    }

    /// The tables that the route has, or else the place where it would get them.
    pub(crate) async fn find(&self) -> Result<StateTables> {
        let location = dialect::of(self.db.dialect()).locate(self).await?;
        StateTables::open(self.db, location, self.table).await
    }

    /// The same, but fails if they are elsewhere than was asked for.
    pub(crate) async fn require(&self) -> Result<StateTables> {
        let tables = self.find().await?;
        match self.schema.filter(|schema| Some(*schema) != tables.location.schema()) {
            None => Ok(tables),
            Some(schema) => {
                let problem = format!("the route's state is in {tables}, not in \"{schema}\"");
                let mut fix = "leave out --state-schema".to_owned();
                if self.table.is_some() {
                    fix += &format!(
                        ", or move it with `postroom init URL --state-schema {schema}` (for an inbox, add --inbox)"
                    );
                }
                Err(Error::failed(problem).with_fix(fix))
            }
        }
    }
}

impl StateTables {
    /// Makes tables at `to` and moves this schema's routes there, on PostgreSQL. Tables that were
    /// beside the outbox are dropped if that empties them. The statements belong in one transaction.
    pub(crate) fn move_sql(&self, to: &Location) -> Vec<String> {
        let (db, sql) = (&self.db, dialect::of(self.db.dialect()));
        let (old, new) = (db.literal(self.location.suffix()), db.literal(to.suffix()));
        let quoted = definitions().into_iter().map(|table| self.quoted(table.name));
        let mut statements = vec![format!("LOCK TABLE {};", quoted.collect::<Vec<_>>().join(", "))];
        let mut emptiness = Vec::new();
        for table in definitions() {
            let keyed = match table.name {
                FORMATS => &["table_name"][..],
                ROUTES => &["name", "outbox", "owns"],
                _ => &["route"],
            };
            let value = |name: &str| match keyed.contains(&name) {
                true => format!(
                    "CASE {name} WHEN '' THEN '' ELSE left({name}, length({name}) - length({old})) || {new} END"
                ),
                false => name.to_owned(),
            };
            let columns = table.columns.iter().filter(|column| column.1 != Type::Serial);
            let names: Vec<_> = columns.map(|column| column.0).collect();
            let values: Vec<_> = names.iter().map(|name| value(name)).collect();
            let is_of_a_route = match table.name {
                FORMATS => {
                    let own = definitions().into_iter().map(|table| format!("'{}'", table.name));
                    format!("table_name NOT IN ({})", own.collect::<Vec<_>>().join(", "))
                }
                _ => "true".to_owned(),
            };
            let is_own = match self.location.suffix() {
                "" => format!("{is_of_a_route} AND strpos({}, '@') = 0", keyed[0]),
                _ => format!("right({}, length({old})) = {old}", keyed[0]),
            };
            let (from, target) = (self.quoted(table.name), to.table(table.name));
            statements.extend(sql.copy_grants(&self.location.table(table.name), &target));
            // A parked event's number is its place in its key's order.
            statements.push(format!(
                "INSERT INTO {} ({}) SELECT {} FROM {from} WHERE {is_own} ORDER BY {from}.{};",
                target.quoted(db.dialect()),
                names.join(", "),
                values.join(", "),
                table.columns[0].0,
            ));
            statements.push(format!("DELETE FROM {from} WHERE {is_own};"));
            emptiness.push(format!("NOT EXISTS (SELECT FROM {from} WHERE {is_of_a_route})"));
        }
        let tables: Vec<_> = definitions().iter().map(|table| self.quoted(table.name)).collect();
        let (is_empty, tables) = (emptiness.join(" AND "), tables.join(", "));
        statements.push(format!("IF {is_empty} THEN DROP TABLE {tables}; END IF;"));
        let mut script = to.creation_sql(db.dialect());
        script.extend(sql.briefly(statements));
        script
    }

    /// The inboxes that `init` created. Their consumers may have no record.
    pub(super) fn created_tables(&self) -> impl Iterator<Item = &str> {
        self.formats.keys().map(String::as_str).filter(|name| !is_own_table(name))
    }
}
