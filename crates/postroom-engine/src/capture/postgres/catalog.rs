//! Tables and their types, as the catalog describes them.

use std::collections::HashMap;
use std::sync::Arc;

use postroom::Dialect;
use postroom_model::{
    Relation, ReplicaIdentity, SESSION_SETTINGS, Table, TableColumn, Type, TypeKind,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::sql::Fields;
use crate::{Error, Result};

const TEXT_OID: u32 = 25;

#[derive(Default)]
pub(super) struct Catalog {
    pub(super) tables: Vec<Described>,
    types: HashMap<u32, DescribedType>,
}

#[derive(Deserialize)]
pub(super) struct Described {
    oid: u32,
    schema: String,
    name: String,
    replica_identity: u8,
    columns: Vec<DescribedColumn>,
    key: Vec<String>,
}

#[derive(Deserialize)]
struct DescribedColumn {
    name: String,
    type_oid: u32,
    type_modifier: i32,
    nullable: bool,
    default_sql: Option<String>,
    is_generated: bool,
    in_replica_identity: bool,
}

#[derive(Deserialize)]
struct DescribedType {
    oid: u32,
    name: String,
    element: Option<u32>,
    base: Option<u32>,
    type_modifier: i32,
    labels: Option<Vec<String>>,
}

/// For the rest of the transaction.
pub(super) fn settings_sql() -> String {
    let set = |(name, value)| format!("SET LOCAL {name} = {};", Dialect::Postgres.literal(value));
    SESSION_SETTINGS.map(set).concat()
}

/// Reads a column that `json_agg` made.
pub(super) fn json_rows<T: DeserializeOwned>(row: &Fields, name: &str) -> Result<Vec<T>> {
    serde_json::from_str(row.optional_text(name)?.unwrap_or("[]"))
        .map_err(|error| Error::failed(format!("the catalog gave a strange answer: {error}")))
}

pub(super) fn oid_array(oids: impl IntoIterator<Item = u32>) -> String {
    let oids: Vec<_> = oids.into_iter().map(|oid| oid.to_string()).collect();
    format!("'{{{}}}'::oid[]", oids.join(","))
}

impl Catalog {
    /// One row, for [`parse`](Self::parse): these tables, their types, and some more types.
    pub(super) fn sql(
        tables: impl IntoIterator<Item = u32>,
        types: impl IntoIterator<Item = u32>,
    ) -> String {
        let (settings, tables, types) = (settings_sql(), oid_array(tables), oid_array(types));
        format!(
            "{settings}
             WITH RECURSIVE used(oid) AS (
                 SELECT atttypid FROM pg_attribute WHERE attrelid = ANY ({tables}) AND attnum > 0
                 UNION SELECT unnest({types})
                 UNION SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END
                       FROM used JOIN pg_type USING (oid)
             ), unique_index AS (
                 SELECT *, (indkey::int2[])[0:indnkeyatts - 1] AS numbers FROM pg_index
                 WHERE indrelid = ANY ({tables}) AND indisunique AND indisvalid
                   AND indimmediate AND indexprs IS NULL
             )
             SELECT (SELECT json_agg(t ORDER BY schema, name) FROM (
                 SELECT c.oid::bigint, nspname AS schema, relname AS name,
                     ascii(relreplident::text) AS replica_identity,
                     ARRAY(SELECT to_json(a) FROM (
                         SELECT attname AS name, atttypid::bigint AS type_oid, atttypmod AS type_modifier,
                             NOT attnotnull AS nullable, attgenerated <> '' AS is_generated,
                             CASE attgenerated WHEN '' THEN pg_get_expr(adbin, adrelid) END AS default_sql,
                             relreplident = 'f' OR EXISTS (
                                 SELECT FROM unique_index WHERE indrelid = c.oid AND attnum = ANY (numbers)
                                 AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
                             ) AS in_replica_identity, attnum
                         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
                         WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                     ) a ORDER BY attnum) AS columns,
                     ARRAY(SELECT attname FROM (
                         SELECT CASE WHEN c.relreplident = 'f' AND NOT indisprimary THEN indkey::int2[] ELSE numbers END AS numbers
                         FROM unique_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid
                         ORDER BY indisprimary DESC, indisreplident DESC, indisclustered DESC, i.relname LIMIT 1
                     ) best, unnest(numbers) WITH ORDINALITY k(number, place), pg_attribute
                     WHERE (attrelid, attnum) = (c.oid, number) ORDER BY place) AS key
                 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ({tables})
             ) t) AS tables, (SELECT json_agg(t) FROM (
                 SELECT oid::bigint, typname AS name, typtypmod AS type_modifier,
                     CASE WHEN typcategory = 'A' AND typlen = -1 THEN nullif(typelem, 0)::bigint END AS element,
                     nullif(typbasetype, 0)::bigint AS base,
                     CASE typtype WHEN 'e' THEN ARRAY(
                         SELECT enumlabel FROM pg_enum WHERE enumtypid = used.oid ORDER BY enumsortorder
                     ) END AS labels
                 FROM used JOIN pg_type USING (oid)
             ) t) AS types"
        )
    }

    pub(super) fn parse(row: &Fields) -> Result<Self> {
        let types =
            json_rows::<DescribedType>(row, "types")?.into_iter().map(|found| (found.oid, found));
        Ok(Self { tables: json_rows(row, "tables")?, types: types.collect() })
    }

    /// A type that has been dropped since a change was written still has its text.
    fn data_type(&self, oid: u32) -> Arc<Type> {
        let Some(found) = self.types.get(&oid) else {
            return Arc::new(Type { oid: TEXT_OID, name: "text".to_owned(), kind: TypeKind::Base });
        };
        let kind = match (found.base, found.element, &found.labels) {
            (Some(base), ..) => {
                TypeKind::Domain { base: self.data_type(base), type_modifier: found.type_modifier }
            }
            (_, Some(element), _) => TypeKind::Array { element: self.data_type(element) },
            (.., Some(labels)) => TypeKind::Enum { labels: labels.clone() },
            _ => TypeKind::Base,
        };
        Arc::new(Type { oid, name: found.name.clone(), kind })
    }

    /// The table as it is now, with the columns that `keeps` by name and by being generated.
    pub(super) fn table(&self, described: &Described, keeps: impl Fn(&str, bool) -> bool) -> Table {
        let kept = described.columns.iter().filter(|c| keeps(&c.name, c.is_generated));
        let column = |column: &DescribedColumn| TableColumn {
            name: column.name.clone(),
            data_type: self.data_type(column.type_oid),
            type_modifier: column.type_modifier,
            nullable: column.nullable,
            default: column.default_sql.clone(),
            in_replica_identity: column.in_replica_identity,
        };
        let columns: Vec<_> = kept.map(column).collect();
        Table {
            oid: described.oid,
            schema: described.schema.clone(),
            name: described.name.clone(),
            key: described.key_among(&columns).unwrap_or_default(),
            replica_identity: ReplicaIdentity::from_code(described.replica_identity),
            columns,
        }
    }

    /// The table as the stream has it, completed from the one table here, if it still exists.
    pub(super) fn streamed_table(&self, relation: &Relation, schema: &str, name: &str) -> Table {
        let described = self.tables.first();
        let column = |column: &postroom_model::Column| {
            let now = described.and_then(|t| t.columns.iter().find(|c| c.name == column.name));
            TableColumn {
                name: column.name.clone(),
                data_type: self.data_type(column.type_oid),
                // decoderbufs gives no modifiers with a delete.
                type_modifier: now
                    .filter(|now| {
                        relation.replica_identity.is_none() && now.type_oid == column.type_oid
                    })
                    .filter(|_| column.type_modifier == -1)
                    .map_or(column.type_modifier, |now| now.type_modifier),
                nullable: now.is_none_or(|now| now.nullable),
                default: now.and_then(|now| now.default_sql.clone()),
                in_replica_identity: match relation.replica_identity {
                    Some(_) => column.is_key,
                    None => now.is_some_and(|now| now.in_replica_identity),
                },
            }
        };
        let columns: Vec<_> = relation.columns.iter().map(column).collect();
        let replica_identity = relation.replica_identity.unwrap_or(ReplicaIdentity::from_code(
            described.map_or(b'd', |table| table.replica_identity),
        ));
        // Where the table or its key has changed since, the stream still knows the identity's.
        let has_identity_key = replica_identity != ReplicaIdentity::Full;
        let identity = (0..columns.len())
            .filter(|index| has_identity_key && columns[*index].in_replica_identity);
        let identity: Vec<_> = identity.collect();
        let is_current = |key: &Vec<usize>| {
            replica_identity != ReplicaIdentity::Default
                || identity.is_empty()
                || key.len() == identity.len() && key.iter().all(|index| identity.contains(index))
        };
        let key = described.and_then(|table| table.key_among(&columns)).filter(is_current);
        Table {
            oid: relation.oid,
            schema: schema.to_owned(),
            name: name.to_owned(),
            key: key.unwrap_or(identity),
            replica_identity,
            columns,
        }
    }
}

impl Described {
    pub(super) fn oid(&self) -> u32 {
        self.oid
    }

    pub(super) fn is_in_key(&self, column: &str) -> bool {
        self.key.iter().any(|name| name == column)
    }

    pub(super) fn is_generated(&self, column: &str) -> bool {
        self.columns.iter().any(|found| found.is_generated && found.name == column)
    }

    fn key_among(&self, columns: &[TableColumn]) -> Option<Vec<usize>> {
        self.key.iter().map(|name| columns.iter().position(|c| c.name == *name)).collect()
    }
}
