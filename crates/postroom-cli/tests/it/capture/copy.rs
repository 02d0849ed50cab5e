//! A consumer that folds records in postroom's own format into copies of their tables.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};
use testkit::{Database, Record};

type Row = Map<String, Value>;
/// By their keys: the rows, each with its partition.
type Rows = BTreeMap<String, Vec<(Option<i32>, Row)>>;

/// By their tables.
#[derive(Default)]
pub(super) struct Copies(BTreeMap<String, Rows>);

/// A column that a copy lacks is null.
fn row(json: &Value) -> Row {
    let mut row = json.as_object().cloned().unwrap_or_default();
    row.retain(|_, value| !value.is_null());
    row
}

fn sorted_text(row: &Row) -> String {
    serde_json::json!(BTreeMap::from_iter(row)).to_string()
}

impl Copies {
    pub(super) fn of<'r>(records: impl IntoIterator<Item = &'r Record>) -> Result<Self> {
        let mut copies = Self::default();
        for record in records {
            let Some(value) = &record.value else { continue };
            copies.apply(&serde_json::from_slice(value)?, record.partition)?;
        }
        Ok(copies)
    }

    /// As a consumer does that drops repeats by their ids, which a keyless table needs.
    pub(super) fn without_repeats(records: &[Record]) -> Result<Self> {
        let mut seen = HashSet::new();
        Self::of(records.iter().filter(|it| seen.insert((&it.topic, it.header("id")))))
    }

    /// In the order in which an inbox has stored them.
    pub(super) async fn in_inbox(inbox: &Database) -> Result<Self> {
        let mut copies = Self::default();
        for payload in inbox.column("SELECT payload FROM inbox ORDER BY seq").await? {
            copies.apply(&serde_json::from_str(&payload)?, None)?;
        }
        Ok(copies)
    }

    fn apply(&mut self, change: &Value, partition: Option<i32>) -> Result<()> {
        let table =
            self.0.entry(change["table"].as_str().context("no table")?.to_owned()).or_default();
        if change["op"] == "truncate" {
            table.values_mut().for_each(|rows| rows.retain(|(from, _)| *from != partition));
            return Ok(());
        }
        let rows = table.entry(change["key"].to_string()).or_default();
        let place = match change["key"].is_null() {
            true if change["before"].is_null() => None,
            true => rows.iter().position(|(_, old)| *old == row(&change["before"])),
            false => (!rows.is_empty()).then_some(0),
        };
        let (old, mut new) = (place.map(|place| rows.remove(place).1), row(&change["after"]));
        for (name, value) in new.iter_mut().filter(|(_, value)| **value == "__postroom_unchanged") {
            old.iter().filter_map(|old| old.get(name)).for_each(|kept| *value = kept.clone());
        }
        rows.extend((!change["after"].is_null()).then_some((partition, new)));
        Ok(())
    }

    /// Fails unless the copies of these tables are exactly the tables. `ONLY` may begin a name.
    pub(super) async fn check(&self, database: &Database, tables: &[&str]) -> Result<()> {
        for table in tables {
            let found = super::shop::rows_as_json(database, table).await?;
            let found =
                found.iter().map(|json| Ok(sorted_text(&row(&serde_json::from_str(json)?))));
            let mut counts = BTreeMap::<String, i64>::new();
            found
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .for_each(|row| *counts.entry(row).or_default() += 1);
            let schema = if database.is_mysql() { database.name() } else { "public" };
            let copy = self.0.get(&format!("{schema}.{}", table.trim_start_matches("ONLY ")));
            for (_, row) in copy.into_iter().flat_map(BTreeMap::values).flatten() {
                *counts.entry(sorted_text(row)).or_default() -= 1;
            }
            counts.retain(|_, count| *count != 0);
            let some = counts.iter().take(6).map(|(row, count)| format!("{count:+} {row:.200}"));
            let some = some.collect::<Vec<_>>().join("\n");
            ensure!(
                counts.is_empty(),
                "{table} (+) and its copy (-) differ in {} rows:\n{some}",
                counts.len()
            );
        }
        Ok(())
    }
}
