//! The records that the connector itself makes of events, before any transform.

mod binlog;
mod layout;
mod names;
mod schemas;
mod settings;
mod source;
mod wal;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use postroom_model::{Change, Event, Row, Table};

pub(crate) use names::{Adjustment, is_legal_topic};
pub(crate) use settings::{NameFilter, Settings};

use crate::config::Tables;
use crate::connect::{Datum, Draft, Schema, Typed};
use crate::error::Result;
use binlog::{SchemaChanges, connector_name};
use layout::{Layout, Rows};
use source::{Source, now_ns};

/// What transaction metadata counts messages as. Debezium appends an object's hash.
const MESSAGE_COLLECTION: &str =
    "io.debezium.connector.postgresql.LogicalDecodingMessageMonitor$LogicalDecodingMessageId";

pub(crate) struct Envelopes {
    /// By oid, and whether it is of a snapshot, which may run beside the table's changes.
    layouts: HashMap<(u32, bool), Layout>,
    writer: Writer,
    schema_changes: Option<SchemaChanges>,
}

/// All that is the same for every table.
struct Writer {
    settings: Arc<Settings>,
    source: Source,
    context: Vec<(&'static str, Typed)>,
}

impl Envelopes {
    pub(crate) fn new(settings: Arc<Settings>, tables: &Tables, database: &str) -> Self {
        let connector =
            settings.binlog.as_ref().map_or("postgresql", |it| connector_name(it.flavor));
        let mut context = vec![
            ("__debezium.context.connectorLogicalName", Typed::text(&settings.prefix)),
            ("__debezium.context.taskId", Typed::text("0")),
            ("__debezium.context.connectorName", Typed::text(connector)),
            ("__debezium.context.runId", Typed::text(&uuid::Uuid::now_v7().to_string())),
        ];
        context.retain(|_| settings.has_context_headers);
        let source = Source::new(&settings, database);
        let schema_changes = SchemaChanges::new(&settings, tables);
        Self {
            layouts: HashMap::new(),
            writer: Writer { settings, source, context },
            schema_changes,
        }
    }

    /// The record of an insert of zeros, to find out whether the table's rows can be sent.
    pub(crate) fn sample(&self, table: &Arc<Table>) -> Result<Draft> {
        let layout = Layout::new(table, &self.writer.settings, true)?;
        let rows = layout.zeros();
        let parts =
            [Datum::Null, rows.after, self.writer.source.of_change(&layout, 0), Datum::Null];
        Ok(self.writer.draft(&layout, "c", rows.new_key, &rows.schema, parts, None))
    }

    pub(crate) fn write(&mut self, event: &Event, out: &mut Vec<Draft>) -> Result<()> {
        let Self { layouts, writer, schema_changes } = self;
        let Writer { settings, source, context } = writer;
        match event {
            Event::Read { table, row, snapshot, place } => {
                let layout = layout_of(layouts, table, settings, true)?;
                let rows = layout.read(None, Some(row))?;
                let parts = [
                    Datum::Null,
                    rows.after,
                    source.of_read(layout, snapshot, *place),
                    Datum::Null,
                ];
                out.push(writer.draft(layout, "r", rows.new_key, &rows.schema, parts, None));
            }
            Event::Change { table, change, lsn } => {
                if !source.next_change() || is_skipped_whole(settings, change) {
                    return Ok(());
                }
                let layout = layout_of(layouts, table, settings, false)?;
                let (before, after): (Option<&Row>, Option<&Row>) = match change {
                    Change::Insert { after } => (None, Some(after)),
                    Change::Update { before, after } => (before.as_ref(), Some(after)),
                    Change::Delete { before } => (Some(before), None),
                };
                let rows = layout.read(before, after)?;
                writer.change(layout, change, rows, *lsn, out);
            }
            Event::Truncate { table, lsn } => {
                let layout = layout_of(layouts, table, settings, false)?;
                if !settings.skipped.contains(&"t") {
                    let transaction = source.count(&layout.collection, *lsn);
                    let parts =
                        [Datum::Null, Datum::Null, source.of_truncate(layout, *lsn), transaction];
                    out.push(writer.draft(
                        layout,
                        "t",
                        Typed::nothing(),
                        layout.schema(),
                        parts,
                        None,
                    ));
                }
            }
            Event::Binlog(place) => source.move_to(place)?,
            Event::SchemaChange(change) => {
                if let Some(schema_changes) = schema_changes {
                    let drafts = schema_changes.drafts(change, source)?.into_iter();
                    out.extend(drafts.map(|draft| Draft { headers: context.clone(), ..draft }));
                }
            }
            Event::Begin { xid, lsn, commit_time_us, .. } => {
                source.begin(*xid, *commit_time_us);
                out.extend(source.boundary(&settings.transaction_topic, "BEGIN", *lsn));
            }
            Event::Origin { name, lsn } => source.set_origin(name, *lsn),
            Event::Commit { end_lsn } => {
                out.extend(source.boundary(&settings.transaction_topic, "END", *end_lsn));
                source.commit(*end_lsn);
            }
            Event::Message { prefix, content, lsn, .. } => {
                if settings.messages.passes(prefix)? {
                    out.push(writer.message(prefix, content, *lsn));
                }
            }
            Event::Heartbeat => {
                let key = Datum::Struct(vec![Datum::text(&settings.prefix)]);
                let value = Datum::Struct(vec![Datum::Int(now_ns() / 1_000_000)]);
                let [key_schema, value_schema] = &*schemas::HEARTBEAT;
                let (key, value) = (Typed::new(key_schema, key), Typed::new(value_schema, value));
                out.push(Draft {
                    partition: Some(0),
                    ..Draft::new(&settings.heartbeat_topic, key, value)
                });
            }
        }
        Ok(())
    }
}

/// A binlog's connectors skip an operation before they turn a change of key into a delete and an insert.
fn is_skipped_whole(settings: &Settings, change: &Change) -> bool {
    let op = match change {
        Change::Insert { .. } => "c",
        Change::Update { .. } => "u",
        Change::Delete { .. } => "d",
    };
    settings.binlog.is_some() && settings.skipped.contains(&op)
}

fn layout_of<'a>(
    layouts: &'a mut HashMap<(u32, bool), Layout>,
    table: &Arc<Table>,
    settings: &Settings,
    is_snapshot: bool,
) -> Result<&'a mut Layout> {
    use std::collections::hash_map::Entry;
    Ok(match layouts.entry((table.oid, is_snapshot)) {
        Entry::Occupied(known) if known.get().is_of(table) => known.into_mut(),
        entry => entry.insert_entry(Layout::new(table, settings, is_snapshot)?).into_mut(),
    })
}

/// What the records of one streamed change have in common.
#[derive(Clone, Copy)]
struct Step<'a> {
    layout: &'a Layout,
    schema: &'a Arc<Schema>,
    lsn: u64,
}

impl Writer {
    fn change(
        &mut self,
        layout: &Layout,
        change: &Change,
        rows: Rows,
        lsn: u64,
        out: &mut Vec<Draft>,
    ) {
        let Rows { schema, before, after, old_key, new_key } = rows;
        let step = Step { layout, schema: &schema, lsn };
        match (change, old_key) {
            (Change::Insert { .. }, _) => {
                out.extend(self.streamed(step, "c", new_key, [Datum::Null, after], None));
            }
            // A tombstone deletes by key, so with the key unknown there can be none.
            (Change::Delete { .. }, None) => {
                out.extend(self.streamed(step, "d", Typed::nothing(), [before, Datum::Null], None));
            }
            (Change::Delete { .. }, Some(key)) => self.delete(step, key, before, None, out),
            (Change::Update { .. }, _) if self.settings.skips_unchanged && before == after => {}
            (Change::Update { .. }, Some(old_key)) if old_key.datum != new_key.datum => {
                let header = ("__debezium.newkey", new_key.clone());
                self.delete(step, old_key.clone(), before, Some(header), out);
                let header = ("__debezium.oldkey", old_key);
                out.extend(self.streamed(step, "c", new_key, [Datum::Null, after], Some(header)));
            }
            (Change::Update { .. }, _) => {
                out.extend(self.streamed(step, "u", new_key, [before, after], None));
            }
        }
    }

    fn delete(
        &mut self,
        step: Step<'_>,
        key: Typed,
        before: Datum,
        header: Option<(&'static str, Typed)>,
        out: &mut Vec<Draft>,
    ) {
        let Some(delete) = self.streamed(step, "d", key, [before, Datum::Null], header) else {
            return;
        };
        let tombstone = self.settings.has_tombstones.then(|| Draft {
            headers: delete.headers.clone(),
            ..Draft::new(&delete.topic, delete.key.clone(), Typed::nothing())
        });
        out.push(Draft { has_tombstone: tombstone.is_some(), ..delete });
        out.extend(tombstone);
    }

    /// `None` if the operation is skipped.
    fn streamed(
        &mut self,
        Step { layout, schema, lsn }: Step<'_>,
        op: &'static str,
        key: Typed,
        [before, after]: [Datum; 2],
        header: Option<(&'static str, Typed)>,
    ) -> Option<Draft> {
        if self.settings.binlog.is_none() && self.settings.skipped.contains(&op) {
            return None;
        }
        let transaction = self.source.count(&layout.collection, lsn);
        let parts = [before, after, self.source.of_change(layout, lsn), transaction];
        Some(self.draft(layout, op, key, schema, parts, header))
    }

    /// `parts` are the envelope's `before`, `after`, `source` and `transaction`.
    fn draft(
        &self,
        layout: &Layout,
        op: &'static str,
        key: Typed,
        schema: &Arc<Schema>,
        parts: [Datum; 4],
        header: Option<(&'static str, Typed)>,
    ) -> Draft {
        let now_ns = now_ns();
        let times = [now_ns / 1_000_000, now_ns / 1000, now_ns].map(Datum::Int);
        let fields = parts.into_iter().chain([Datum::literal(op)]).chain(times).collect();
        let mut draft = Draft::new(&layout.topic, key, Typed::new(schema, Datum::Struct(fields)));
        // Room for what an outbox router usually adds.
        draft.headers.reserve(self.context.len() + 2);
        draft.headers.extend(header.into_iter().chain(self.context.iter().cloned()));
        draft
    }

    fn message(&mut self, prefix: &str, content: &Bytes, lsn: u64) -> Draft {
        let prefix = Datum::text(prefix);
        let content = self.settings.modes.binary.encode(content.clone());
        let value = Datum::Struct(vec![
            Datum::literal("m"),
            Datum::Int(now_ns() / 1_000_000),
            self.source.of_message(lsn),
            self.source.count(MESSAGE_COLLECTION, lsn),
            Datum::Struct(vec![prefix.clone(), content]),
        ]);
        let [key_schema, value_schema] = &self.settings.message_schemas;
        let key = Typed::new(key_schema, Datum::Struct(vec![prefix]));
        Draft::new(&self.settings.message_topic, key, Typed::new(value_schema, value))
    }
}
