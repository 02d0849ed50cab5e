//! A table's definition at the moment of a table map, from full metadata.

use postroom_model::mysql::{
    ColumnDefinition, DataType, Flavor, Index, IndexKind, TableDefinition,
};

use super::agreement::{BLOB_SIZES, HASH_COLUMN_PREFIX, integer_name};
use super::{MappedColumn, Storage, TableMap};
use crate::Error;
use crate::error::Result;

/// The columns that system versioning adds if the table declares none.
const ROW_START: &str = "row_start";
const ROW_END: &str = "row_end";

impl TableMap {
    /// `None` without full metadata. The result always agrees with this map.
    ///
    /// `known` is a definition from any other moment. It supplies what no map has, such as defaults,
    /// display widths and unique keys, for the columns whose name and type it shares. Without that,
    /// MariaDB's `uuid` and `inet6` can't be told from `binary(16)`.
    pub fn definition(&self, known: Option<&TableDefinition>) -> Result<Option<TableDefinition>> {
        if !self.has_full_metadata() {
            return Ok(None);
        }
        let mut table = known.cloned().unwrap_or_default();
        let known_columns = std::mem::take(&mut table.columns);
        let known = |mapped: &MappedColumn| {
            known_columns.iter().find(|it| is_same(&it.name, name_of(mapped)))
        };
        let (mut shown, mut hashes, mut has_hidden_period) = (&self.columns[..], 0, false);
        if self.server.flavor() == Flavor::MariaDb {
            while let [before @ .., last] = shown
                && name_of(last).starts_with(HASH_COLUMN_PREFIX)
                && last.storage == (Storage::Integer { bytes: 8 })
                && known(last).is_none()
            {
                (shown, hashes) = (before, hashes + 1);
            }
            if let [before @ .., start, end] = shown
                && (name_of(start), name_of(end)) == (ROW_START, ROW_END)
                && [start, end].iter().all(|it| it.storage == Storage::Timestamp { digits: 6 } && !it.nullable)
                && known(end).is_none()
                // Versioning adds its end to the key.
                && self.primary_key.last().is_none_or(|part| part.column == before.len() + 1)
            {
                (shown, has_hidden_period) = (before, true);
            }
        }
        table.columns =
            shown.iter().map(|mapped| self.column(mapped, known(mapped))).collect::<Result<_>>()?;
        (table.database, table.name) = (self.database.clone(), self.name.clone());
        keep_keys_of_present_columns(&mut table);
        table.is_system_versioned = has_hidden_period || table.system_time().is_some();
        set_long_unique_count(&mut table, hashes);
        self.set_primary_key(&mut table);
        Ok(Some(table))
    }

    fn column(
        &self,
        mapped: &MappedColumn,
        known: Option<&ColumnDefinition>,
    ) -> Result<ColumnDefinition> {
        let mut column = match known {
            Some(known) if self.type_difference(mapped, &known.data_type)?.is_none() => {
                known.clone()
            }
            _ => ColumnDefinition { data_type: self.data_type(mapped)?, ..Default::default() },
        };
        name_of(mapped).clone_into(&mut column.name);
        column.nullable = mapped.nullable;
        column.is_invisible = mapped.is_invisible.unwrap_or(column.is_invisible);
        column.is_compressed = mapped.storage.is_compressed();
        column.data_type.labels = self.labels(mapped)?.unwrap_or_default();
        Ok(column)
    }

    fn data_type(&self, mapped: &MappedColumn) -> Result<DataType> {
        let storage = mapped.storage;
        if storage.is_old_temporal() && self.server.flavor() == Flavor::MariaDb {
            return Err(self.old_temporal_error(name_of(mapped)));
        }
        let charset = match mapped.collation.filter(|_| storage.is_string() || storage.has_labels())
        {
            Some(collation) => Some(self.server.require_charset_of(collation)?),
            None => None,
        };
        let is_binary = charset == Some("binary") && storage.is_string();
        let either = |text, binary| if is_binary { binary } else { text };
        let chars =
            |bytes: u32| Some(bytes / charset.and_then(|it| self.server.max_char_bytes(it))?);
        let fraction = |digits: u8| (digits > 0).then_some(digits.into());
        let (name, length, scale) = match storage {
            Storage::Integer { bytes } => (integer_name(bytes), None, None),
            Storage::Float => ("float", None, None),
            Storage::Double => ("double", None, None),
            Storage::Decimal { precision, scale } => {
                ("decimal", Some(precision.into()), Some(scale.into()))
            }
            Storage::Bit { bits } => ("bit", Some(bits), None),
            Storage::Year => ("year", None, None),
            Storage::Date => ("date", None, None),
            Storage::Time { digits } => ("time", fraction(digits), None),
            Storage::DateTime { digits } => ("datetime", fraction(digits), None),
            Storage::Timestamp { digits } => ("timestamp", fraction(digits), None),
            Storage::OldTime => ("time", None, None),
            Storage::OldDateTime => ("datetime", None, None),
            Storage::OldTimestamp => ("timestamp", None, None),
            Storage::Char { max_bytes } => (either("char", "binary"), chars(max_bytes), None),
            Storage::VarChar { max_bytes, is_compressed } => (
                either("varchar", "varbinary"),
                chars(max_bytes.saturating_sub(is_compressed.into())),
                None,
            ),
            Storage::Blob { .. } => (either("text", "blob"), None, None),
            Storage::Enum { .. } => ("enum", None, None),
            Storage::Set { .. } => ("set", None, None),
            Storage::Json { .. } => ("json", None, None),
            Storage::Geometry { .. } => (mapped.geometry_type.unwrap_or("geometry"), None, None),
            Storage::Vector { .. } => ("vector", mapped.vector_dimensions, None),
        };
        let size = match storage {
            Storage::Blob { length_bytes, .. } => {
                BLOB_SIZES.get(usize::from(length_bytes).wrapping_sub(1))
            }
            _ => None,
        };
        Ok(DataType {
            name: format!("{}{name}", size.unwrap_or(&"")),
            is_unsigned: storage.is_number() && mapped.is_unsigned == Some(true),
            length,
            scale,
            charset: charset.filter(|_| !is_binary).map(str::to_owned),
            ..Default::default()
        })
    }

    /// The map doesn't say how many bytes MariaDB 5.3's fractions of a second take.
    pub(crate) fn old_temporal_error(&self, column: &str) -> Error {
        let table = self.qualified_name();
        Error::Unsupported(format!(
            "column `{column}` of {table} is stored in MariaDB 5.3's format; convert it with ALTER \
             TABLE {table} FORCE, while mysql56_temporal_format is ON"
        ))
    }

    fn set_primary_key(&self, table: &mut TableDefinition) {
        let logged = self.primary_key.iter().filter_map(|part| table.columns.get(part.column));
        let logged: Vec<_> = logged.map(|column| column.name.clone()).collect();
        let is_only_unique = table.primary_key.is_empty()
            && table.unique_keys.iter().any(|key| key.columns == logged);
        if !is_only_unique {
            table.primary_key = logged;
        }
    }
}

fn keep_keys_of_present_columns(table: &mut TableDefinition) {
    let TableDefinition { columns, unique_keys, indexes, foreign_keys, periods, .. } = table;
    let is_present = |name: &String| columns.iter().any(|column| is_same(&column.name, name));
    unique_keys.retain(|key| key.columns.iter().all(is_present));
    indexes.retain(|index| index.parts.iter().flat_map(|part| &part.column).all(is_present));
    foreign_keys.retain(|key| key.columns.iter().all(is_present));
    periods.retain(|period| is_present(&period.start) && is_present(&period.end));
}

/// The map shows how many keys have a hash, but not which.
fn set_long_unique_count(table: &mut TableDefinition, count: usize) {
    let mut missing = count;
    for index in table.indexes.iter_mut().filter(|index| index.is_long_unique) {
        index.is_long_unique = missing > 0;
        missing = missing.saturating_sub(1);
    }
    let unknown = Index { kind: IndexKind::Unique, is_long_unique: true, ..Default::default() };
    table.indexes.extend(std::iter::repeat_n(unknown, missing));
}

fn name_of(mapped: &MappedColumn) -> &str {
    mapped.name.as_deref().unwrap_or_default()
}

fn is_same(name: &str, other: &str) -> bool {
    name.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}
