//! One table's schemas and codecs, worked out once, and its rows read by them.
//!
//! A null can turn up where the schema allows none: the catalog may be ahead of the stream, a NaN has
//! no precise form, and an old row may lack its key. Debezium then invents a value or fails. Here the
//! null stays, and that record's schema calls the column optional and gives it no default. The same
//! goes for a null among the items of an array that allows none.

use std::sync::Arc;

use postroom_model::{Row, Table, TypeKind, Value};

use super::names::sanitize_topic;
use super::{Settings, schemas};
use crate::Error;
use crate::connect::{Datum, Field, Kind, Schema, Typed};
use crate::error::Result;
use crate::types::{Codec, Mask, default_of, outgrows, widened};

pub(super) struct Layout {
    table: Arc<Table>,
    pub(super) topic: Arc<str>,
    /// Of the schema and the table, for the `source` block.
    pub(super) names: [Datum; 2],
    /// As transaction metadata names the table.
    pub(super) collection: String,
    key: Vec<Column>,
    row: Vec<Column>,
    /// Of the key, the row and the envelope.
    schema_names: [String; 3],
    source_schema: Schema,
    usual: Schemas,
    /// The last exception, which is likely to come again.
    loosened: Option<(Vec<usize>, Schemas)>,
}

struct Column {
    /// In the table's rows.
    index: usize,
    field: Field,
    codec: Codec,
    mask: Option<Mask>,
    placeholder: Datum,
    /// What an old row shows for this column if it doesn't hold it.
    invented: Datum,
}

#[derive(Clone)]
struct Schemas {
    key: Option<Arc<Schema>>,
    envelope: Arc<Schema>,
}

/// A change, decoded. What it doesn't have is null.
pub(super) struct Rows {
    /// The envelope's.
    pub(super) schema: Arc<Schema>,
    pub(super) before: Datum,
    pub(super) after: Datum,
    /// `None` if it is unknown.
    pub(super) old_key: Option<Typed>,
    pub(super) new_key: Typed,
}

impl Layout {
    pub(super) fn new(table: &Arc<Table>, settings: &Settings, is_snapshot: bool) -> Result<Self> {
        let collection = table.to_string();
        let columns = |indexes: Vec<usize>, is_key: bool| {
            let column = |index: usize| {
                Column::new(table, index, settings, is_key, is_snapshot)
                    .map_err(|error| error.within(format!("column {}", table.columns[index].name)))
                    .transpose()
            };
            indexes.into_iter().filter_map(column).collect::<Result<Vec<_>>>()
        };
        let mut wanted = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            wanted.extend(
                settings.columns.passes(&format!("{table}.{}", column.name))?.then_some(index),
            );
        }
        let row = columns(wanted, false)?;
        let key = key_of(table, settings).map_err(|error| error.within("message.key.columns"))?;
        let key = columns(key, true)?;
        Field::check_names(row.iter().map(|column| &column.field))?;

        let topic = [&settings.prefix, &table.schema, &table.name].map(String::as_str);
        let topic = sanitize_topic(&topic.join(&settings.delimiter));
        let schema_names = ["Key", "Value", "Envelope"]
            .map(|part| settings.schema_names.schema_name(&format!("{topic}.{part}")));
        Ok(Self {
            table: table.clone(),
            topic: topic.into(),
            names: [Datum::text(&table.schema), Datum::text(&table.name)],
            collection,
            usual: Schemas::new(&schema_names, &settings.source_schema, [&key, &row], &[]),
            source_schema: settings.source_schema.clone(),
            loosened: None,
            schema_names,
            key,
            row,
        })
    }

    pub(super) fn is_of(&self, table: &Arc<Table>) -> bool {
        Arc::ptr_eq(&self.table, table)
    }

    pub(super) fn schema(&self) -> &Arc<Schema> {
        &self.usual.envelope
    }

    pub(super) fn zeros(&self) -> Rows {
        let zeros =
            |columns: &[Column]| Datum::Struct(columns.iter().map(|c| c.codec.zero()).collect());
        Rows {
            schema: self.usual.envelope.clone(),
            before: Datum::Null,
            after: zeros(&self.row),
            old_key: None,
            new_key: self.usual.key(zeros(&self.key)),
        }
    }

    pub(super) fn read(&mut self, before: Option<&Row>, after: Option<&Row>) -> Result<Rows> {
        let mut loose = Vec::new();
        let is_made_up = |column: &&Column| {
            let is_logged = self.table.columns[column.index].in_replica_identity;
            let is_null = before.is_some_and(|row| row.get(column.index) == Some(&Value::Null));
            let schema = &column.field.schema;
            is_null && (!schema.optional || !is_logged && schema.default.is_some())
        };
        let unknown: Vec<usize> =
            self.key.iter().filter(is_made_up).map(|column| column.index).collect();
        // An update is whole without its old row, and a delete is not.
        let old = before.filter(|_| unknown.is_empty() || after.is_none());

        let mut read = |columns: &[Column], row: Option<&Row>, is_old: bool| {
            let Some(row) = row else { return Ok(Datum::Null) };
            let mut values = Vec::with_capacity(columns.len());
            for column in columns {
                let invents = is_old && !unknown.contains(&column.index);
                let value = column.read(row, before, invents)?;
                let is_unknown = is_old && !invents;
                let schema = &column.field.schema;
                if value.is_null() && (is_unknown || !schema.optional) || outgrows(schema, &value) {
                    loose.push(column.index);
                }
                values.push(value);
            }
            Ok::<_, Error>(Datum::Struct(values))
        };
        let old_key = read(&self.key, old.filter(|_| unknown.is_empty()), true)?;
        let new_key = read(&self.key, after, false)?;
        let (before, after) = (read(&self.row, old, true)?, read(&self.row, after, false)?);

        let schemas = match &mut self.loosened {
            _ if loose.is_empty() => &self.usual,
            Some((columns, schemas)) if *columns == loose => schemas,
            last => {
                let columns = [&self.key[..], &self.row];
                let schemas =
                    Schemas::new(&self.schema_names, &self.source_schema, columns, &loose);
                &last.insert((loose, schemas)).1
            }
        };
        Ok(Rows {
            schema: schemas.envelope.clone(),
            before,
            after,
            old_key: (!old_key.is_null()).then(|| schemas.key(old_key)),
            new_key: schemas.key(new_key),
        })
    }
}

/// The columns that `message.key.columns` names, or else the table's own key.
fn key_of(table: &Table, settings: &Settings) -> Result<Vec<usize>> {
    let name = table.to_string();
    let mut key = Vec::new();
    for (tables, patterns) in &settings.keys {
        if !tables.matches(&name)? {
            continue;
        }
        for pattern in patterns {
            for (index, column) in table.columns.iter().enumerate() {
                if pattern.matches(&column.name)? && !key.contains(&index) {
                    key.push(index);
                }
            }
        }
    }
    Ok(if key.is_empty() { table.key.clone() } else { key })
}

impl Column {
    /// `None` for a type that is left out. Keys are never masked.
    fn new(
        table: &Table,
        index: usize,
        settings: &Settings,
        is_key: bool,
        is_snapshot: bool,
    ) -> Result<Option<Self>> {
        let column = &table.columns[index];
        let name = format!("{table}.{}", column.name);
        let (mapped, declared) = match (&column.data_type.kind, &settings.mysql_modes) {
            (TypeKind::MySql(definition), Some(modes)) => {
                let mapped = modes.map(&settings.modes, (&name, definition), is_snapshot)?;
                (Some(mapped), Some(modes.declared(definition)))
            }
            _ => {
                let mapped = settings.modes.map(&column.data_type, column.type_modifier);
                let with_default = |(codec, schema)| {
                    let default = default_of(column, &codec);
                    (codec, Schema { default, ..schema })
                };
                (mapped.map(with_default), None)
            }
        };
        let declared = declared.as_ref();
        let Some((codec, mut schema)) = mapped else {
            if is_key {
                return Err(Error::new(format!("a key can't hold the type {}", column.data_type.name))
                    .with_help("set include.unknown.datatypes=true, or name another key in message.key.columns"));
            }
            tracing::warn!(
                "column {name} is left out, as in Debezium, which doesn't know the type {}",
                column.data_type.name
            );
            return Ok(None);
        };
        let mask = if is_key {
            None
        } else {
            settings.masks.of(&name, (column, declared), &mut schema)?
        };
        // Debezium gives a column only the first of these treatments that names it.
        if !is_key && settings.masks.rule(&name)?.is_none() {
            settings.source_types.note((table, column), declared, is_snapshot, &mut schema)?;
        }
        schema.optional |= column.nullable;
        let invented = if column.nullable {
            codec.null()
        } else {
            schema.default.clone().unwrap_or_else(|| codec.zero())
        };
        Ok(Some(Self {
            index,
            field: Field::new(&settings.field_names.field_name(&column.name), schema),
            placeholder: codec.placeholder(&column.data_type, &settings.modes),
            codec,
            mask,
            invented,
        }))
    }

    /// A large value that an update left alone is taken from `old`, if that holds it.
    fn read(&self, row: &Row, old: Option<&Row>, invents: bool) -> Result<Datum> {
        let failure = |why: &str| Error::new(format!("column {} {why}", self.field.name()));
        let decode = |text| {
            self.codec.decode(text).ok_or_else(|| failure("holds a value that can't be read"))
        };
        let value = match row.get(self.index).ok_or_else(|| failure("is missing from the row"))? {
            Value::Text(text) | Value::Binary(text) => decode(text)?,
            Value::Null if invents => self.invented.clone(),
            Value::Null => self.codec.null(),
            Value::UnchangedToast => match old.and_then(|old| old.get(self.index)?.bytes()) {
                Some(text) => decode(text)?,
                None => self.placeholder.clone(),
            },
            Value::TooLarge { size_bytes } => {
                return Err(failure(&format!("is too large, at {size_bytes} bytes")));
            }
        };
        Ok(match &self.mask {
            Some(mask) => mask.apply(value),
            None => value,
        })
    }
}

impl Schemas {
    fn new(
        names: &[String; 3],
        source: &Schema,
        [key, row]: [&[Column]; 2],
        loose: &[usize],
    ) -> Self {
        let field = |column: &Column| {
            let mut field = column.field.clone();
            if loose.contains(&column.index) {
                field.schema = Schema {
                    default: None,
                    optional: true,
                    ..widened(&field.schema, &column.codec)
                }
                .into();
            }
            field
        };
        let fields = |columns: &[Column]| Kind::Struct(columns.iter().map(field).collect());
        let [key_name, row_name, envelope_name] = names.clone();
        Self {
            key: (!key.is_empty()).then(|| fields(key).required().named(key_name).into()),
            envelope: schemas::envelope(
                envelope_name,
                fields(row).optional().named(row_name),
                source.clone(),
            )
            .into(),
        }
    }

    fn key(&self, key: Datum) -> Typed {
        self.key.as_ref().map_or_else(Typed::nothing, |schema| Typed::new(schema, key))
    }
}
