//! Routes' records, in their table.

use postroom::TableName;

use super::record::Columns;
use super::schema::{DOCUMENTS, DROPPED, PARKED, POSITIONS, ROUTES, table_names, written_tables};
use super::{RouteRecord, StateTables};
use crate::sql::{Column, Fields, Kind};
use crate::{Error, Result};

/// These hold the name of the route's table.
const TABLE_COLUMNS: [&str; 2] = ["outbox", "owns"];

impl StateTables {
    pub(crate) async fn record(&self, key: &str) -> Result<Option<RouteRecord>> {
        Ok(self.records_where(&format!("name = {}", self.key_sql(key))).await?.pop())
    }

    /// A route of format 1 that reads no outbox has parked events, but no record.
    pub(crate) async fn knows(&self, key: &str) -> Result<bool> {
        Ok(self.record(key).await?.is_some() || !self.parked(key).is_empty().await?)
    }

    /// The routes that read a table of this name.
    pub(crate) async fn readers_of(&self, table: &str) -> Result<Vec<RouteRecord>> {
        self.records_where(&format!("outbox = {}", self.key_sql(table))).await
    }

    /// The outbox of a route that knew `now`'s table, by this text in its layout, under another name.
    pub(crate) async fn former_name(
        &self,
        now: &RouteRecord,
        table: &str,
        text: &str,
    ) -> Result<Option<String>> {
        if !self.has_part(ROUTES, "layout") {
            return Ok(None);
        }
        let db = &self.db;
        let sql = format!(
            "SELECT outbox FROM {} WHERE outbox <> {} AND source = {} AND cluster = {} AND layout LIKE {} LIMIT 1",
            self.quoted(ROUTES),
            self.key_sql(table),
            db.optional_literal(now.source.as_deref()),
            db.optional_literal(now.server.as_deref()),
            db.literal(&format!("%{text}%")),
        );
        db.optional_value(sql).await
    }

    pub(crate) async fn has_owner_of_own_table(&self) -> Result<bool> {
        let Some(table) = &self.own_table else { return Ok(false) };
        Ok(self.readers_of(table.name()).await?.iter().any(RouteRecord::is_owner))
    }

    /// Every route of this schema.
    pub(crate) async fn records(&self) -> Result<Vec<RouteRecord>> {
        // It only spares reading every other schema's, so it may match too much.
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '@' { c } else { '%' };
        let suffix: String = self.location.suffix().chars().map(plain).collect();
        self.records_where(&format!("name LIKE '%{suffix}'")).await
    }

    /// When the route first ran, or began to settle its outbox's rows, in seconds since 1970.
    pub(crate) async fn started_seconds(&self, key: &str) -> Result<Option<f64>> {
        let column =
            Column { name: "started_at".to_owned(), kind: Kind::Time, ..Column::default() };
        let Some(seconds) = self.db.syntax().seconds_of(&column).filter(|_| self.has(ROUTES))
        else {
            return Ok(None);
        };
        let (table, key) = (self.quoted(ROUTES), self.key_sql(key));
        self.db
            .optional_value(format!("SELECT {seconds} AS started FROM {table} WHERE name = {key}"))
            .await
    }

    /// The streams in which the route has a position.
    pub(crate) async fn streams_read(&self, key: &str) -> Result<Vec<String>> {
        if !self.has(POSITIONS) {
            return Ok(Vec::new());
        }
        let (table, route) = (self.quoted(POSITIONS), self.key_sql(key));
        let sql = format!("SELECT DISTINCT stream FROM {table} WHERE route = {route}");
        self.db.query(sql).await?.iter().map(|row| row.get("stream")).collect()
    }

    async fn records_where(&self, condition: &str) -> Result<Vec<RouteRecord>> {
        if !self.has(ROUTES) {
            return Ok(Vec::new());
        }
        let names: Vec<_> = RouteRecord::default().columns().into_keys().collect();
        let list: Vec<_> = names.iter().map(|name| self.column_or_null(ROUTES, name)).collect();
        let (list, table) = (list.join(", "), self.quoted(ROUTES));
        let sql = format!("SELECT name, {list} FROM {table} WHERE {condition} ORDER BY name");
        let mut records = Vec::new();
        for row in self.db.query(sql).await? {
            let Some(key) = self.unqualified(row.text("name")?) else { continue };
            records.push(RouteRecord::from_columns(key, &self.read_columns(&names, &row)?)?);
        }
        Ok(records)
    }

    fn read_columns(&self, names: &[String], row: &Fields) -> Result<Columns> {
        let read = |name: &String| {
            let mut value = row.optional_text(name)?;
            if TABLE_COLUMNS.contains(&name.as_str()) {
                value = value.map(|table| self.unqualified(table).unwrap_or(table));
            }
            Ok((name.clone(), value.map(str::to_owned)))
        };
        names.iter().map(read).collect()
    }

    /// A position mustn't wait for a synchronous standby, whose absence would keep a slot from moving.
    pub(super) async fn save(&self, before: Option<&RouteRecord>, now: &RouteRecord) -> Result<()> {
        let sql =
            format!("{}{}", self.db.syntax().relaxed_commit(false), self.save_sql(before, now));
        self.db.execute(sql).await.map(drop)
    }

    /// Saves a route as it starts. `displaced` is the table's earlier owner, with what is to become
    /// of it. If that is nothing, its parked events pass to this route.
    ///
    /// Of two routes that both set out to own a table, the unique `owns` column lets one through.
    pub(crate) async fn claim(
        &self,
        before: Option<&RouteRecord>,
        now: &RouteRecord,
        displaced: Option<&(RouteRecord, Option<RouteRecord>)>,
    ) -> Result<()> {
        let mut script = match displaced {
            None => String::new(),
            Some((owner, Some(reader))) => self.save_sql(Some(owner), reader),
            Some((owner, None)) => {
                let (from, to) = (self.key_sql(&owner.key), self.key_sql(&now.key));
                let hand_over = |table| {
                    format!("UPDATE {} SET route = {to} WHERE route = {from};", self.quoted(table))
                };
                let delete = format!("DELETE FROM {} WHERE name = {from};", self.quoted(ROUTES));
                let mut script = delete + &[PARKED, DROPPED].map(hand_over).concat();
                // Its place in a binlog is among them.
                if owner.slot.is_some() {
                    let documents = self.quoted(DOCUMENTS);
                    script += &format!("DELETE FROM {documents} WHERE route = {to};");
                    script += &hand_over(DOCUMENTS);
                }
                script
            }
        };
        script += &self.save_sql(before, now);
        if script.is_empty() {
            return Ok(());
        }
        let Err(error) = self.db.execute_atomically(script).await else { return Ok(()) };
        let Some(outbox) = now.outbox.as_ref().filter(|_| !error.is_outage()) else {
            return Err(error);
        };
        let is_rival = |other: &RouteRecord| {
            other.is_owner()
                && other.key != now.key
                && displaced.is_none_or(|(owner, _)| owner.key != other.key)
        };
        match now.is_owner() && self.readers_of(&outbox.table).await?.iter().any(is_rival) {
            true => Err(Error::outage("another route has just taken the table")),
            false => Err(error),
        }
    }

    fn save_sql(&self, before: Option<&RouteRecord>, now: &RouteRecord) -> String {
        let (db, table, key) = (&self.db, self.quoted(ROUTES), self.key_sql(&now.key));
        let literal = |name: &str, value: Option<&str>| match value {
            Some(table) if TABLE_COLUMNS.contains(&name) && !table.is_empty() => {
                self.key_sql(table)
            }
            value => db.optional_literal(value),
        };
        let old = before.map(RouteRecord::columns);
        let mut columns = now.columns();
        columns.retain(|name, value| old.as_ref().is_none_or(|old| old.get(name) != Some(value)));
        let values = columns.iter().map(|(name, value)| (name, literal(name, value.as_deref())));
        if let Some(before) = before {
            let mut changes: Vec<_> =
                values.map(|(name, value)| format!("{name} = {value}")).collect();
            if now.is_owner() && !before.is_owner() {
                changes.push(format!("started_at = {}", db.dialect().now()));
            }
            return match changes.join(", ") {
                changes if changes.is_empty() => changes,
                changes => format!("UPDATE {table} SET {changes} WHERE name = {key};"),
            };
        }
        let (names, values): (Vec<_>, Vec<_>) = values.map(|(n, v)| (n.as_str(), v)).unzip();
        // MySQL's upsert would answer a clash of `owns` by changing the other route's row.
        format!(
            "INSERT INTO {table} (name, started_at, {}) SELECT {key}, {}, {} FROM (SELECT 1) AS one
             WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE name = {key}) {};",
            names.join(", "),
            db.dialect().now(),
            values.join(", "),
            self.sql().unless_route_present(),
        )
    }

    /// Removes all that they hold of a route.
    pub(crate) async fn forget(&self, key: &str) -> Result<()> {
        let own = written_tables().filter(|(table, _)| self.has(table)).map(|(table, column)| {
            format!("DELETE FROM {} WHERE {column} = {};", self.quoted(table), self.key_sql(key))
        });
        self.db.execute_atomically(own.collect()).await
    }

    pub(crate) fn present_tables(&self) -> Vec<&'static str> {
        table_names().filter(|table| self.has(table)).collect()
    }

    pub(crate) async fn drop_all(&self) -> Result<()> {
        let drop = |name| format!("DROP TABLE {};", self.quoted(name));
        let script = self
            .present_tables()
            .into_iter()
            .map(drop)
            .chain(self.sql().drop_schema(&self.location));
        self.db.execute_atomically(script.collect()).await
    }

    /// The keys of the other routes that have a row here, of whichever schema.
    pub(crate) async fn other_keys(&self, key: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for (table, column) in [(ROUTES, "name"), (PARKED, "route")] {
            if self.has(table) {
                let (table, own) = (self.quoted(table), self.key_sql(key));
                let sql = format!("SELECT DISTINCT {column} FROM {table} WHERE {column} <> {own}");
                keys.extend(self.db.values::<String>(sql).await?);
            }
        }
        Ok(keys.iter().map(|key| self.unqualified(key).unwrap_or(key).to_owned()).collect())
    }

    /// A table that `init` created, other than the route's own, which is still there. Its relay may not have
    /// run yet, or may not be allowed to create state tables.
    pub(crate) async fn other_table(&self) -> Result<Option<TableName>> {
        let own = self.own_table.as_ref().map(TableName::name);
        let beside = self.own_table.as_ref().and_then(TableName::schema);
        for name in self.created_tables().collect::<Vec<_>>() {
            let table = match self.unqualified(name).filter(|bare| !bare.contains('@')) {
                Some(bare) if Some(bare) == own => continue,
                Some(bare) => TableName::new(beside, bare),
                None => match name.rsplit_once('@') {
                    Some((bare, schema)) => TableName::new(Some(schema), bare),
                    None => self.location.table(name),
                },
            };
            if self.db.describe(&table).await?.is_some() {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }
}
