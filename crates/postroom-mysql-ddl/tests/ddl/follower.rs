//! Runs statements on a server, applies what the server logs, and compares with its catalog.

use anyhow::{Context as _, Result, ensure};
use postroom_model::mysql::{
    DataType, Flavor, Index, IndexKind, IndexOrigin, KeyPart, TableDefinition,
};
use postroom_mysql_ddl::{
    Change, Context, Definitions, TableEvent, TableName, difference, parse_create_table, sql_mode,
};
use testkit::{MySql, Session};

use crate::log::{Event, Log};

const LONGLONG: u8 = 8;
const TIMESTAMP2: u8 = 17;

pub(crate) struct Follower {
    pub(crate) session: Session,
    pub(crate) set: Definitions,
    context: Context,
    /// The default one. `$db` in a statement stands for it, so `$db_2` names another.
    pub(crate) database: String,
    log: Log,
    pub(crate) table_maps_compared: usize,
}

impl Follower {
    pub(crate) async fn new() -> Result<Self> {
        let database = MySql::shared().await?.create_database().await?;
        let mut session = database.session().await?;
        let mut context = Context::for_server(&database.value("SELECT version()").await?).unwrap();
        context.default_database = Some(database.name().to_owned());
        context.server_charset = Some("utf8mb4".to_owned());
        let log = Log::open(&mut session, context.flavor == Flavor::MariaDb).await?;
        let mut set = Definitions::default();
        set.list_databases([database.name().to_owned()]);
        set.list_tables(database.name(), []);
        set.set_database_charset(database.name(), "utf8mb4");
        let database = database.name().to_owned();
        let mut follower = Self { session, set, context, database, log, table_maps_compared: 0 };
        follower.run("SET sql_mode = 'STRICT_TRANS_TABLES', time_zone = '+00:00'").await??;
        Ok(follower)
    }

    pub(crate) fn is_mariadb(&self) -> bool {
        self.context.flavor == Flavor::MariaDb
    }

    /// The inner error is the server's refusal.
    pub(crate) async fn run(&mut self, statement: &str) -> Result<Result<Vec<TableEvent>>> {
        let statement = statement.replace("$db", &self.database);
        let answer = self.session.execute(&statement).await;
        let mut events = Vec::new();
        for logged in self.log.read()? {
            if let Event::Query { database, text, is_thread_specific } = logged {
                let default_database = Some(database);
                let context =
                    Context { default_database, is_thread_specific, ..self.context.clone() };
                events.extend(self.set.apply(&text, &context).events);
            }
        }
        ensure!(answer.is_ok() || events.is_empty(), "logged in spite of {answer:?}");
        if statement.starts_with("SET ") {
            self.read_settings().await?;
        }
        Ok(answer.map(|()| events))
    }

    async fn read_settings(&mut self) -> Result<()> {
        let query = "SELECT @@sql_mode, @@explicit_defaults_for_timestamp";
        let settings = self.session.rows(query).await?.remove(0);
        let bit = |mode| match mode {
            "REAL_AS_FLOAT" => sql_mode::REAL_AS_FLOAT,
            "ANSI_QUOTES" => sql_mode::ANSI_QUOTES,
            "NO_BACKSLASH_ESCAPES" => sql_mode::NO_BACKSLASH_ESCAPES,
            "STRICT_TRANS_TABLES" => sql_mode::STRICT_TRANS_TABLES,
            _ => 0,
        };
        self.context.sql_mode = settings[0].split(',').map(bit).sum();
        self.context.explicit_defaults_for_timestamp = Some(settings[1] == "1");
        Ok(())
    }

    pub(crate) async fn catalog(&mut self, table: &TableName) -> Result<TableDefinition> {
        let show =
            format!("SHOW CREATE TABLE `{}`.`{}`", table.database, table.name.replace('`', "``"));
        let text = self.session.rows(&show).await?.remove(0).remove(1);
        parse_create_table(&table.database, &text, &self.context).context(text)
    }

    async fn existing_tables(&mut self) -> Result<Vec<TableName>> {
        let query = format!(
            "SELECT table_schema, table_name FROM information_schema.tables
             WHERE table_schema IN ('{0}', '{0}_2') AND table_type <> 'VIEW'",
            self.database
        );
        let rows = self.session.rows(&query).await?;
        Ok(rows.iter().map(|row| self.context.table_name(&row[0], &row[1])).collect())
    }

    pub(crate) async fn start_from_catalog(&mut self) -> Result<()> {
        self.set.retain(|_| false);
        for name in self.existing_tables().await? {
            let table = self.catalog(&name).await?;
            self.set.insert(table);
        }
        Ok(())
    }

    /// Checks the tables of the events, and those that reference any. Takes what was not understood
    /// from the catalog, as a reader would.
    pub(crate) async fn check(&mut self, events: &[TableEvent]) -> Result<()> {
        let existing = self.existing_tables().await?;
        let phantom = self.set.tables().map(TableName::of).find(|name| !existing.contains(name));
        ensure!(phantom.is_none(), "the server has no {phantom:?}");
        for name in existing {
            let mut own_events = events.iter().filter(|event| event.table == name);
            let is_touched = own_events.clone().next().is_some();
            let held = self.set.get(&name.database, &name.name).cloned();
            match held {
                None if own_events
                    .any(|event| matches!(event.change, Change::NotUnderstood(_))) =>
                {
                    let table = self.catalog(&name).await?;
                    self.set.insert(table);
                }
                None => anyhow::bail!("{name} is not held"),
                Some(held) if is_touched || !held.foreign_keys.is_empty() => {
                    let shown = self.catalog(&name).await?;
                    compare_with_shown(&held, &shown)?;
                    self.compare_with_information_schema(&held).await?;
                    self.compare_with_table_map(&held).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// For the tables that have columns which no catalog shows. MySQL logs none of its own.
    async fn compare_with_table_map(&mut self, table: &TableDefinition) -> Result<()> {
        let hidden = table.hidden_columns();
        let mut parts = table.indexes.iter().flat_map(|index| &index.parts);
        if hidden.is_empty() && parts.all(|part| part.column.is_some()) {
            return Ok(());
        }
        let name = TableName::of(table);
        // A random table may refuse its own defaults, and then logs nothing.
        let write = format!("INSERT IGNORE INTO {name} () VALUES (); DELETE FROM {name}");
        self.session.execute(&write).await.ok();
        for event in self.log.read()? {
            if let Event::TableMap { database, table: name, column_types } = event
                && (&database, &name) == (&table.database, &table.name)
            {
                let code = |name: &str| if name == "timestamp" { TIMESTAMP2 } else { LONGLONG };
                let expected: Vec<_> = hidden.iter().map(|c| code(&c.data_type.name)).collect();
                ensure!(
                    column_types.get(table.columns.len()..) == Some(&expected),
                    "{column_types:?}"
                );
                self.table_maps_compared += 1;
            }
        }
        Ok(())
    }

    /// This check has no parser in it, so it also finds what both texts are misread in.
    async fn compare_with_information_schema(&mut self, table: &TableDefinition) -> Result<()> {
        let filter =
            format!("table_schema = '{}' AND table_name = '{}'", table.database, table.name);
        let query = format!(
            "SELECT column_name, data_type, is_nullable, character_set_name, column_type, extra,
                    character_maximum_length, numeric_precision, numeric_scale, datetime_precision
             FROM information_schema.columns WHERE {filter} ORDER BY ordinal_position"
        );
        let rows = self.session.rows(&query).await?;
        ensure!(rows.len() == table.columns.len(), "{rows:?} against {table:?}");
        for (row, column) in rows.iter().zip(&table.columns) {
            let data_type = &column.data_type;
            let charset = data_type.charset.as_deref().unwrap_or("NULL");
            let number = |value: Option<u32>| value.unwrap_or(0).to_string();
            let (length, scale) = (number(data_type.length), number(data_type.scale));
            let (declared, extra) = (&row[4], row[5].to_lowercase());
            let has_its_size = match data_type.name.as_str() {
                "char" | "varchar" | "binary" | "varbinary" => row[6] == length,
                "decimal" => row[7] == length && row[8] == scale,
                "bit" => row[7] == length,
                "time" | "datetime" | "timestamp" => row[9] == length,
                "enum" | "set" if charset != "binary" => *declared == with_labels(data_type),
                _ => true,
            };
            let is_alike = has_its_size
                && [&row[0], &row[1]] == [&column.name, &data_type.name]
                && (row[2] == "YES") == column.nullable
                && (row[3] == charset || row[3] == "NULL" && charset == "binary")
                && declared.contains(" unsigned") == data_type.is_unsigned
                && declared.contains(" zerofill") == data_type.is_zerofill
                && extra.contains("auto_increment") == column.is_auto_increment
                && extra.contains("invisible") == column.is_invisible
                && extra.contains(" generated") == column.is_generated
                && extra.contains("on update") == column.on_update_current_timestamp;
            ensure!(is_alike, "{row:?} against {column:?}");
        }
        let query = format!(
            "SELECT column_name FROM information_schema.statistics
             WHERE {filter} AND index_name = 'PRIMARY' AND column_name <> 'row_end'
             ORDER BY seq_in_index"
        );
        let key = self.session.rows(&query).await?.concat();
        ensure!(key.starts_with(&table.primary_key), "{key:?} against {:?}", table.primary_key);
        ensure!(key.len() == table.primary_key.len() || !table.periods.is_empty(), "{key:?}");
        Ok(())
    }
}

fn with_labels(data_type: &DataType) -> String {
    let escape = |character| match character {
        '\'' => "''".to_owned(),
        '\\' => r"\\".to_owned(),
        '\n' => r"\n".to_owned(),
        '\0' => r"\0".to_owned(),
        '\u{10000}'.. => "?".to_owned(),
        _ => character.to_string(),
    };
    let quote = |label: &String| format!("'{}'", label.chars().map(escape).collect::<String>());
    let labels: Vec<_> = data_type.labels.iter().map(quote).collect();
    format!("{}({})", data_type.name, labels.join(","))
}

/// Also compares what `difference` passes over.
fn compare_with_shown(held: &TableDefinition, shown: &TableDefinition) -> Result<()> {
    if let Some(difference) = difference(held, shown) {
        return Err(difference.into());
    }
    let is_doubtful =
        |index: &Index| index.origin == IndexOrigin::PerhapsDropped || index.is_name_doubtful;
    let has_doubts = held.indexes.iter().any(is_doubtful);
    let details = |table: &TableDefinition| {
        let mut details =
            vec![format!("{} {:?} {}", table.engine, table.comment, table.is_partitioned)];
        for index in table.indexes.iter().filter(|i| !has_doubts || i.kind != IndexKind::Plain) {
            let part = |part: &KeyPart| {
                // How far a server shortens a plain index also depends on the row format.
                let length =
                    part.prefix_length.filter(|n| index.kind != IndexKind::Plain || *n < 60);
                format!("{:?}({length:?})", part.column)
            };
            let parts: Vec<_> = index.parts.iter().map(part).collect();
            let is_named = |own: &Index| own.name == index.name && !own.is_name_doubtful;
            let has_doubtful_name = held.indexes.iter().any(|own| own.is_name_doubtful)
                && !held.indexes.iter().any(|own| is_named(own) && own.kind == index.kind);
            let name = if has_doubtful_name { "?" } else { &index.name };
            details.push(format!(
                "{name} {:?} {} {}",
                index.kind,
                parts.concat(),
                index.is_long_unique
            ));
        }
        details.extend(table.foreign_keys.iter().map(|key| format!("{key:?}").to_lowercase()));
        details.extend(table.periods.iter().map(|period| format!("{period:?}")));
        if !table.is_sequence {
            details.extend(table.columns.iter().map(|c| format!("{} {:?}", c.name, c.comment)));
        }
        details.sort();
        details
    };
    let (held, shown) = (details(held), details(shown));
    let only = |one: &[String], other: &[String]| -> Vec<String> {
        one.iter().filter(|detail| !other.contains(detail)).cloned().collect()
    };
    ensure!(held == shown, "held {:?}\nshown {:?}", only(&held, &shown), only(&shown, &held));
    Ok(())
}
