//! A server of a test's own, with the database `d`.

mod catalog;
mod charsets;
mod connecting;
mod damage;
mod json;
mod large;
mod resuming;
mod tables;
mod types;
mod verdicts;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use postroom_binlog::{
    Address, ConnectConfig, Connection, DumpOptions, Error, Event, Part, Position, Rows, Statement,
    Stream, Transaction,
};
use postroom_model::{Change, Row, Value};
use testkit::{MySql, PASSWORD, USER};

struct Db {
    server: MySql,
    session: Connection,
}

impl Db {
    async fn start(settings: &str) -> Result<Self> {
        Self::on(MySql::with_settings(settings).await?)
    }

    async fn with_gtids(settings: &str) -> Result<Self> {
        Self::on(MySql::with_gtids(settings).await?)
    }

    fn on(server: MySql) -> Result<Self> {
        let mut session = Connection::connect(&config(&server))?;
        run(&mut session, "CREATE DATABASE d; USE d")?;
        Ok(Self { server, session })
    }

    fn is_mariadb(&self) -> bool {
        self.server.is_mariadb()
    }

    fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::connect(&config(&self.server))?;
        connection.rows("USE d")?;
        Ok(connection)
    }

    fn run(&mut self, script: &str) -> Result<()> {
        run(&mut self.session, script)
    }

    fn head(&mut self) -> Result<Position> {
        Ok(self.session.head()?)
    }

    /// Of every table in `d` but `unwanted`.
    fn dump(&self, from: &Position) -> Result<Stream, Error> {
        let heartbeat = Duration::from_millis(20);
        let options = DumpOptions { heartbeat, with_queries: true, ..Default::default() };
        let wanted = |database: &str, table: &str| database == "d" && table != "unwanted";
        Connection::connect(&config(&self.server))?.dump(from, &options, wanted)
    }

    /// All that the binlog has after `from`.
    fn events(&mut self, from: &Position) -> Result<Vec<Event>> {
        let (head, mut stream, mut events) = (self.head()?, self.dump(from)?, Vec::new());
        let deadline = std::time::Instant::now() + Duration::from_secs(120);
        while !stream.position().covers(&head) {
            ensure!(
                std::time::Instant::now() < deadline,
                "stuck at {} before {head}",
                stream.position()
            );
            events.push(stream.next_event()?);
        }
        Ok(events)
    }

    fn transactions(&mut self, script: &str) -> Result<Vec<Transaction>> {
        let from = self.head()?;
        self.run(script)?;
        let transaction = |event| if let Event::Transaction(it) = event { Some(it) } else { None };
        Ok(self.events(&from)?.into_iter().filter_map(transaction).collect())
    }

    fn parts(&mut self, script: &str) -> Result<Vec<Part>> {
        let transactions = self.transactions(script)?;
        Ok(transactions.into_iter().flat_map(|it| it.parts).collect::<Result<_, _>>()?)
    }

    fn rows(&mut self, script: &str) -> Result<Vec<Rows>> {
        let rows = |part| if let Part::Rows(rows) = part { Some(rows) } else { None };
        Ok(self.parts(script)?.into_iter().filter_map(rows).collect())
    }

    fn statements(&mut self, script: &str) -> Result<Vec<Statement>> {
        let statement = |part| if let Part::Statement(it) = part { Some(it) } else { None };
        Ok(self.parts(script)?.into_iter().filter_map(statement).collect())
    }

    /// What `script` does to its one table, decoded by the catalog's definition.
    fn changes(&mut self, script: &str) -> Result<Vec<Change>> {
        let events = self.rows(script)?;
        let table = &events.first().context("no rows were logged")?.table;
        let decoder = table.decoder(&self.definition(&table.name)?)?;
        let mut changes = Vec::new();
        for rows in &events {
            for change in decoder.changes(rows)? {
                changes.push(change?.1);
            }
        }
        Ok(changes)
    }

    /// The first value of the first row.
    fn value(&mut self, sql: &str) -> Result<String> {
        Ok(text(self.session.rows(sql)?.first().and_then(|row| row.first()).context("no row")?))
    }

    /// Has `script` change `table`, whose first column is its key, and compares the binlog's old and
    /// new rows with what `SELECT` gives before and after.
    fn compare(&mut self, table: &str, script: &str) -> Result<()> {
        let columns = self.definition(table)?.columns;
        // SELECT cuts a float to six digits, so it is widened there and compared as a number.
        // ZEROFILL puts its zeros before the sign of -0.
        let is_float = |index: usize| {
            columns[index].data_type.name == "float" && columns[index].data_type.scale.is_none()
        };
        let list = (0..columns.len()).map(|it| {
            format!("`{}`{}", columns[it].name, if is_float(it) { " * 1e0" } else { "" })
        });
        let select = format!("SELECT {} FROM {table}", list.collect::<Vec<_>>().join(", "));
        let by_key = |rows: Vec<Row>| {
            std::collections::BTreeMap::from_iter(rows.into_iter().map(|row| (text(&row[0]), row)))
        };
        let require_equal = |logged: &Row, selected: &Row| {
            ensure!(logged.len() == selected.len(), "{logged:?} is not {selected:?}");
            for (index, (one, other)) in logged.iter().zip(selected).enumerate() {
                let number = |value: &Value| {
                    value
                        .as_str()
                        .and_then(|it| it.replace("0000000000-", "-").parse::<f64>().ok())
                        .map(|it| it as f32)
                };
                let is_equal = one == other
                    || is_float(index) && number(one).is_some() && number(one) == number(other);
                let (one, other) = (format!("{one:?}"), format!("{other:?}"));
                let same = one
                    .bytes()
                    .zip(other.bytes())
                    .take_while(|(a, b)| a == b)
                    .count()
                    .saturating_sub(60);
                ensure!(
                    is_equal,
                    "{:?}: logged {:.300}, selected {:.300}",
                    columns[index],
                    &one[same..],
                    &other[same..]
                );
            }
            Ok(())
        };
        let mut state = by_key(self.session.rows(&select)?);
        for change in self.changes(script)? {
            let (before, after) = match change {
                Change::Insert { after } => (None, Some(after)),
                Change::Update { before, after } => (before, Some(after)),
                Change::Delete { before } => (Some(before), None),
            };
            if let Some(before) = before {
                require_equal(&before, &state.remove(&text(&before[0])).context("no such row")?)?;
            }
            if let Some(after) = after {
                ensure!(state.insert(text(&after[0]), after).is_none(), "a row came twice");
            }
        }
        let selected = by_key(self.session.rows(&select)?);
        ensure!(
            state.keys().eq(selected.keys()),
            "{:?} are not {:?}",
            state.keys(),
            selected.keys()
        );
        state.values().zip(selected.values()).try_for_each(|(one, other)| require_equal(one, other))
    }
}

fn config(server: &MySql) -> ConnectConfig {
    let address = Address::Tcp { host: "127.0.0.1".into(), port: server.port() };
    ConnectConfig {
        timeout: Duration::from_secs(120),
        ..ConnectConfig::new(address, USER, PASSWORD.into())
    }
}

fn run(connection: &mut Connection, script: &str) -> Result<()> {
    for sql in script.split(';').map(str::trim).filter(|sql| !sql.is_empty()) {
        connection.rows(sql).with_context(|| format!("in: {sql:.300}"))?;
    }
    Ok(())
}

fn text(value: &Value) -> String {
    value.bytes().map_or("NULL".into(), |bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// The first column of each row that an event inserts, with `?` for an unknown XA transaction.
/// It needs full metadata.
fn inserted(event: Event) -> Result<Vec<String>> {
    let transaction = match event {
        Event::Transaction(transaction) => transaction,
        Event::Progress(_) => return Ok(Vec::new()),
        Event::CommitWithoutPrepare { .. } => return Ok(vec!["?".into()]),
    };
    let mut keys = Vec::new();
    for part in transaction.parts {
        let Part::Rows(rows) = part? else { continue };
        let definition = rows.table.definition(None)?.context("no full metadata")?;
        for change in rows.table.decoder(&definition)?.changes(&rows)? {
            let (_, Change::Insert { after }) = change? else { bail!("no insert") };
            keys.push(text(&after[0]));
        }
    }
    Ok(keys)
}

/// Like `1,2 3`, for two transactions.
fn summary(events: Vec<Event>) -> Result<String> {
    let each = events
        .into_iter()
        .map(|event| Ok(inserted(event)?.join(",")))
        .collect::<Result<Vec<_>>>()?;
    Ok(each.into_iter().filter(|keys| !keys.is_empty()).collect::<Vec<_>>().join(" "))
}

const FULL: &str = "binlog_row_metadata = FULL";

/// The error with which a dump ends, sooner or later.
fn failure(stream: Result<Stream, Error>) -> Error {
    // Far more heartbeats than any test has events.
    let run = |mut stream: Stream| (0..6000).try_for_each(|_| stream.next_event().map(drop));
    stream.and_then(run).expect_err("the dump goes on")
}
