//! postroom's own format for changes: one JSON object with `op`, `table`, `key`, `before`, `after`
//! and `position`.
//!
//! # Why an id is the same on redelivery
//!
//! A change is known by its commit, its table, and its number among that table's changes in the
//! transaction. The commit's time is in there because a promoted standby writes other commits at
//! the same positions. A snapshot's row is known by its version in the heap, which a later snapshot
//! shows again exactly if the row hasn't changed.

mod value;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use postroom_debezium::Shaped;
use postroom_model::{Change, Event, Header, Record, ReplicaIdentity, Row, Table, Value};
use sha2::{Digest, Sha256};

use self::value::{JsonForm, write_string};
use crate::spec::Template;
use crate::{Error, Result};

/// Selected after a snapshot's columns.
pub(super) const ROW_VERSION_SQL: &str = "concat_ws('-', tableoid, xmin, ctid)";
const DEFAULT_TOPIC: &str = "{schema}.{table}";
/// Stands for a large value that an update left alone, and that the WAL therefore doesn't hold.
const UNCHANGED: &[u8] = b"\"__postroom_unchanged\"";

pub(super) struct Plain {
    database: String,
    topic: Template,
    layouts: HashMap<u32, Layout>,
    /// The open transaction's part of an id, and its position.
    commit: (String, u64),
    /// How many records of each table it has given.
    counts: HashMap<u32, u64>,
}

/// What is worked out once for a table.
struct Layout {
    table: Arc<Table>,
    topic: Arc<str>,
    source: Bytes,
    /// As JSON.
    name: Vec<u8>,
    /// Each column's `"name":`, and how its values are written.
    columns: Vec<(Vec<u8>, JsonForm)>,
    key: Vec<usize>,
    /// Changes with the columns, which alters a row but not its version.
    fingerprint: String,
}

struct Operation<'a> {
    name: &'static str,
    key: Option<Vec<u8>>,
    before: Option<&'a Row>,
    after: Option<&'a Row>,
}

fn topic(template: &Template, database: &str, schema: &str, table: &str) -> Result<String> {
    template.fill(|placeholder| {
        let text = match placeholder {
            "database" => database,
            "schema" => schema,
            "table" => table,
            _ => {
                return Err(Error::config(format!(
                    "a capture's topic can't have {{{placeholder}}}"
                ))
                .with_fix("use {database}, {schema} and {table}"));
            }
        };
        Ok(text.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_"))
    })
}

impl Plain {
    pub(super) fn new(database: &str, template: Option<&Template>) -> Result<Self> {
        let template = template.cloned().map_or_else(|| DEFAULT_TOPIC.parse(), Ok)?;
        topic(&template, database, "", "")?;
        Ok(Self {
            database: database.to_owned(),
            topic: template,
            layouts: HashMap::new(),
            commit: Default::default(),
            counts: HashMap::new(),
        })
    }

    pub(super) fn shape(&mut self, event: &Event, out: &mut Vec<Shaped>) -> Result<()> {
        let table = match event {
            Event::Begin { commit_lsn, commit_time_us, .. } => {
                self.commit = (format!("{commit_lsn:X}-{commit_time_us:X}"), *commit_lsn);
                self.counts.clear();
                return Ok(());
            }
            Event::Read { table, .. }
            | Event::Change { table, .. }
            | Event::Truncate { table, .. } => table,
            _ => return Ok(()),
        };
        if self.layouts.get(&table.oid).is_none_or(|known| !Arc::ptr_eq(&known.table, table)) {
            let topic = topic(&self.topic, &self.database, &table.schema, &table.name)?;
            self.layouts.insert(table.oid, Layout::new(table, &self.database, topic));
        }
        let layout = &self.layouts[&table.oid];
        let mut push = |name, key, before: Option<&Row>, after: Option<&Row>| {
            let (id, position) = match event {
                Event::Read { row, snapshot, .. } => {
                    let version = row.last().and_then(Value::as_str).unwrap_or_default();
                    (format!("{}-{version}", layout.fingerprint), snapshot.lsn)
                }
                _ => {
                    let count = self.counts.entry(table.oid).and_modify(|n| *n += 1).or_insert(1);
                    (format!("{}-{}-{count}", self.commit.0, table.oid), self.commit.1)
                }
            };
            out.push(layout.record(Operation { name, key, before, after }, id, position)?);
            Ok(())
        };
        match event {
            Event::Read { row, .. } => push("snapshot", layout.key(row)?, None, Some(row)),
            Event::Change { change: Change::Insert { after }, .. } => {
                push("insert", layout.key(after)?, None, Some(after))
            }
            Event::Change { change: Change::Delete { before }, .. } => {
                push("delete", layout.key(before)?, Some(before), None)
            }
            Event::Change { change: Change::Update { before: None, after }, .. } => {
                push("update", layout.key(after)?, None, Some(after))
            }
            Event::Change { change: Change::Update { before: Some(before), after }, .. } => {
                let after = layout.completed(after, before);
                let (old_key, key) = (layout.key(before)?, layout.key(&after)?);
                if old_key == key {
                    return push("update", key, Some(before), Some(&after));
                }
                // The two keys may be in different partitions, so each gets its own record.
                push("delete", old_key, Some(before), None)?;
                push("insert", key, Some(before), Some(&after))
            }
            _ => push("truncate", None, None, None),
        }
    }
}

impl Layout {
    fn new(table: &Arc<Table>, database: &str, topic: String) -> Self {
        let json = |text: &str| {
            let mut json = Vec::new();
            write_string(&mut json, text);
            json
        };
        let columns = table.columns.iter().map(|column| {
            ([json(&column.name), b":".into()].concat(), JsonForm::of(&column.data_type))
        });
        // A delete holds only the replica identity, so that is the key if it is another index.
        let identity = (0..table.columns.len()).filter(|i| table.columns[*i].in_replica_identity);
        let key = match table.replica_identity {
            ReplicaIdentity::Index => identity.collect(),
            _ => table.key.clone(),
        };
        let outline = table.columns.iter().map(|c| format!("{}\0{}\0", c.name, c.data_type.oid));
        Self {
            table: table.clone(),
            topic: topic.into(),
            source: format!("{database}.{table}").into(),
            name: json(&table.to_string()),
            columns: columns.collect(),
            key,
            fingerprint: hex::encode(&Sha256::digest(outline.collect::<String>())[..4]),
        }
    }

    /// `after`, with what `before` knows of the values that the update left alone.
    fn completed(&self, after: &Row, before: &Row) -> Row {
        let values = after.iter().zip(before).zip(&self.table.columns);
        let value = |((new, old), column): ((&Value, &Value), &postroom_model::TableColumn)| {
            let is_known = column.in_replica_identity && *old != Value::Null;
            if *new == Value::UnchangedToast && is_known { old.clone() } else { new.clone() }
        };
        values.map(value).collect()
    }

    fn key(&self, row: &Row) -> Result<Option<Vec<u8>>> {
        let mut key = Vec::with_capacity(32);
        self.write_object(&mut key, row, self.key.iter().copied())?;
        Ok(Some(key).filter(|_| !self.key.is_empty()))
    }

    fn record(&self, operation: Operation<'_>, id: String, position: u64) -> Result<Shaped> {
        let Operation { name, key, before, after } = operation;
        let rows = before.into_iter().chain(after).flatten();
        let size_bytes: usize = rows.map(|v| 24 + v.bytes().map_or(0, Bytes::len)).sum();
        let mut value = Vec::with_capacity(160 + size_bytes);
        let key_json = key.as_deref().unwrap_or(b"null");
        for part in
            [b"{\"op\":\"", name.as_bytes(), b"\",\"table\":", &self.name, b",\"key\":", key_json]
        {
            value.extend_from_slice(part);
        }
        for (member, row, is_whole) in
            [(",\"before\":", before, false), (",\"after\":", after, true)]
        {
            value.extend_from_slice(member.as_bytes());
            let is_known = |i: &usize| is_whole || self.table.columns[*i].in_replica_identity;
            match row {
                Some(row) => {
                    self.write_object(&mut value, row, (0..self.columns.len()).filter(is_known))?
                }
                None => value.extend_from_slice(b"null"),
            }
        }
        // Padded, so that positions compare as text.
        let (high, low) = (position >> 32, position as u32);
        value.extend_from_slice(format!(",\"position\":\"{high:08X}/{low:08X}\"}}").as_bytes());
        let header =
            |name: &'static str, value: Bytes| Header { name: name.into(), value: Some(value) };
        let record = Record {
            topic: self.topic.clone(),
            key: key.map(Into::into),
            value: Some(value.into()),
            headers: vec![
                header(postroom::header::ID, id.into()),
                header(postroom::header::TYPE, name.into()),
                header(postroom::header::SOURCE, self.source.clone()),
            ],
            ..Record::default()
        };
        Ok(Shaped { record, refusal: None })
    }

    fn write_object(
        &self,
        out: &mut Vec<u8>,
        row: &Row,
        indexes: impl Iterator<Item = usize>,
    ) -> Result<()> {
        out.push(b'{');
        for (place, index) in indexes.enumerate() {
            let (member, form) = &self.columns[index];
            out.extend((place > 0).then_some(b','));
            out.extend_from_slice(member);
            match row.get(index) {
                None | Some(Value::Null) => out.extend_from_slice(b"null"),
                Some(Value::UnchangedToast) => out.extend_from_slice(UNCHANGED),
                Some(Value::Text(text) | Value::Binary(text)) => {
                    form.write(out, &String::from_utf8_lossy(text));
                }
                Some(Value::TooLarge { size_bytes }) => {
                    let (table, column) = (&self.table, &self.table.columns[index].name);
                    return Err(Error::failed(format!(
                        "a value of \"{column}\" in \"{table}\" is too large: it has {size_bytes} bytes"
                    ))
                    .with_fix("raise --max-event-size; the change is still unsent"));
                }
            }
        }
        out.push(b'}');
        Ok(())
    }
}
