//! A table map's optional metadata. Most fields list only the columns of some kind, in order.

use postroom_model::mysql::Flavor;

use super::{KeyPart, MappedColumn, Storage, TableMap};
use crate::Malformed;
use crate::cursor::{Cursor, Parsed, utf8};

const SIGNEDNESS: u8 = 1;
const DEFAULT_CHARSET: u8 = 2;
const COLUMN_CHARSET: u8 = 3;
const COLUMN_NAME: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const GEOMETRY_TYPE: u8 = 7;
const SIMPLE_PRIMARY_KEY: u8 = 8;
const PRIMARY_KEY_WITH_PREFIX: u8 = 9;
const LABELS_DEFAULT_CHARSET: u8 = 10;
const LABELS_COLUMN_CHARSET: u8 = 11;
const COLUMN_VISIBILITY: u8 = 12;
const VECTOR_DIMENSIONS: u8 = 13;

/// In the order of their codes.
pub(super) const GEOMETRY_TYPES: [&str; 8] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
];

const DOES_NOT_FIT: Malformed = Malformed("a table map's metadata doesn't fit its columns");

impl TableMap {
    pub(super) fn read_metadata(&mut self, field: u8, mut data: Cursor<'_>) -> Parsed<()> {
        let is_mariadb = self.server.flavor() == Flavor::MariaDb;
        let is_listed = |storage: Storage| match (field, storage) {
            (SIGNEDNESS, _) => storage.is_number() || storage == Storage::Year,
            (DEFAULT_CHARSET | COLUMN_CHARSET, Storage::Geometry { .. }) => is_mariadb,
            (DEFAULT_CHARSET | COLUMN_CHARSET, Storage::Vector { .. }) => true,
            (DEFAULT_CHARSET | COLUMN_CHARSET, _) => storage.is_string(),
            (LABELS_DEFAULT_CHARSET | LABELS_COLUMN_CHARSET, _) => storage.has_labels(),
            (SET_LABELS, _) => matches!(storage, Storage::Set { .. }),
            (ENUM_LABELS, _) => matches!(storage, Storage::Enum { .. }),
            (GEOMETRY_TYPE, _) => matches!(storage, Storage::Geometry { .. }),
            (VECTOR_DIMENSIONS, _) => matches!(storage, Storage::Vector { .. }),
            _ => true,
        };
        let mut listed: Vec<_> =
            self.columns.iter_mut().filter(|it| is_listed(it.storage)).collect();
        match field {
            SIGNEDNESS | COLUMN_VISIBILITY => {
                let bits = data.bits(listed.len())?;
                for (index, column) in listed.into_iter().enumerate() {
                    match field {
                        SIGNEDNESS => column.is_unsigned = Some(bits.has_from_top(index)),
                        _ => column.is_invisible = Some(!bits.has_from_top(index)),
                    }
                }
            }
            // The most common collation, and then the exceptions.
            DEFAULT_CHARSET | LABELS_DEFAULT_CHARSET => {
                let usual = number(&mut data)?;
                listed.iter_mut().for_each(|column| column.collation = Some(usual));
                while !data.is_empty() {
                    let column = listed.get_mut(data.count()?).ok_or(DOES_NOT_FIT)?;
                    column.collation = Some(number(&mut data)?);
                }
            }
            SIMPLE_PRIMARY_KEY | PRIMARY_KEY_WITH_PREFIX => {
                while !data.is_empty() {
                    let column =
                        Some(data.count()?).filter(|it| *it < listed.len()).ok_or(DOES_NOT_FIT)?;
                    let length = if field == SIMPLE_PRIMARY_KEY { 0 } else { number(&mut data)? };
                    self.primary_key
                        .push(KeyPart { column, prefix_length: (length > 0).then_some(length) });
                }
            }
            COLUMN_CHARSET
            | LABELS_COLUMN_CHARSET
            | COLUMN_NAME
            | SET_LABELS
            | ENUM_LABELS
            | GEOMETRY_TYPE
            | VECTOR_DIMENSIONS => {
                listed.into_iter().try_for_each(|column| read_entry(field, column, &mut data))?;
            }
            _ => return Ok(()),
        }
        // Left-overs would mean that the server counts other columns, and that all is shifted.
        if data.is_empty() { Ok(()) } else { Err(DOES_NOT_FIT) }
    }
}

fn read_entry(field: u8, column: &mut MappedColumn, data: &mut Cursor<'_>) -> Parsed<()> {
    match field {
        COLUMN_NAME => column.name = Some(utf8(data.packed_bytes()?)?.to_owned()),
        SET_LABELS | ENUM_LABELS => {
            let labels = (0..data.packed()?).map(|_| data.packed_bytes().map(<[u8]>::to_vec));
            column.labels = Some(labels.collect::<Parsed<_>>()?);
        }
        GEOMETRY_TYPE => {
            column.geometry_type = Some(GEOMETRY_TYPES.get(data.count()?).ok_or(DOES_NOT_FIT)?)
        }
        VECTOR_DIMENSIONS => column.vector_dimensions = Some(number(data)?),
        _ => column.collation = Some(number(data)?),
    }
    Ok(())
}

fn number(data: &mut Cursor<'_>) -> Parsed<u32> {
    data.packed()?.try_into().map_err(|_| DOES_NOT_FIT)
}
