//! MySQL's and MariaDB's types as Debezium maps them. This file chooses a column's codec and schema.

mod converters;
mod declared;
mod decode;
mod default;
mod json;

use postroom_model::mysql::{ColumnDefinition, Flavor};

pub(crate) use declared::{Declared, escaped};
pub(crate) use decode::MySqlCodec;

use super::time::Unit;
use super::{Codec, Decimals, Modes, Times, geometry_schema, outgrows, point_schema};
use crate::config::{Binlog, Scope};
use crate::connect::{Datum, Kind, Schema};
use crate::error::Result;
use converters::Converters;
use decode::{Calendar, Moment};

/// The options that only these types heed.
#[derive(Clone)]
pub(crate) struct MySqlModes {
    flavor: Flavor,
    /// `bigint.unsigned.handling.mode`.
    wraps_unsigned: bool,
    /// `enable.time.adjuster`.
    adjusts_years: bool,
    /// `include.schema.comments`. MariaDB's connector goes by `include.schema.changes` instead.
    pub(crate) has_comments: bool,
    /// Whether rows may go to an outbox router, whose payloads must keep their numbers.
    keeps_json_numbers: bool,
    converters: Converters,
}

impl MySqlModes {
    pub(crate) fn read(options: &Scope<'_>, binlog: &Binlog, has_outbox: bool) -> Result<Self> {
        let has_comments = options.flag("include.schema.comments", false)?;
        let unsigned = [("long", true), ("precise", false)];
        Ok(Self {
            flavor: binlog.flavor,
            wraps_unsigned: options.first_or("bigint.unsigned.handling.mode", &unsigned)?,
            adjusts_years: options.flag("enable.time.adjuster", true)?,
            has_comments: match binlog.flavor {
                Flavor::MySql => has_comments,
                Flavor::MariaDb => binlog.sends_schema_changes,
            },
            keeps_json_numbers: has_outbox,
            converters: Converters::read(options)?,
        })
    }

    pub(crate) fn declared(&self, column: &ColumnDefinition) -> Declared {
        Declared::of(column, self.flavor, self.has_comments)
    }

    /// The schema has the column's default. `name` is `database.table.column`.
    pub(crate) fn map(
        &self,
        modes: &Modes,
        (name, column): (&str, &ColumnDefinition),
        is_snapshot: bool,
    ) -> Result<(Codec, Schema)> {
        let declared = self.declared(column);
        // A default is read alike in both.
        let (streamed, schema) = self.usual(modes, column, &declared, false);
        let default =
            default::default_of(column, &declared, &streamed).filter(|it| !outgrows(&schema, it));
        let (codec, schema) = match self.converters.map(name, column, &declared, &default)? {
            Some(converted) => converted,
            None => {
                let (mut codec, schema) = self.usual(modes, column, &declared, is_snapshot);
                if !column.nullable {
                    let zero = default.clone().unwrap_or_else(|| codec.zero());
                    if let Codec::MySql(MySqlCodec::Calendar(calendar)) = &mut codec {
                        calendar.zero = zero;
                    }
                }
                (codec, Schema { default, ..schema })
            }
        };
        let doc = declared.comment.map(Into::into).or(schema.doc.clone());
        Ok((codec, Schema { doc, ..schema }))
    }

    fn usual(
        &self,
        modes: &Modes,
        column: &ColumnDefinition,
        declared: &Declared,
        is_snapshot: bool,
    ) -> (Codec, Schema) {
        let data_type = &column.data_type;
        let own = |codec, schema| (Codec::MySql(codec), schema);
        let text = |name| (Codec::Text, Kind::String.logical(name));
        let integer = |kind: Kind| (Codec::Int, kind.required());
        let labels = |name| {
            let listed = |label: &String| label.replace('\\', r"\\").replace(',', r"\,");
            let labels: Vec<_> = data_type.labels.iter().map(listed).collect();
            Kind::String.logical(name).with_parameter("allowed", labels.join(","))
        };
        let digits = data_type.length.map_or(0, |digits| digits.min(6) as usize);
        let unit = match modes.times {
            Times::Always(unit) => unit,
            _ if digits <= 3 && data_type.name != "time" => Unit::Milli,
            _ => Unit::Micro,
        };
        let calendar = |moment, schema| {
            let calendar = Calendar::new(moment, self.adjusts_years, Datum::Null);
            own(MySqlCodec::Calendar(calendar.into()), schema)
        };
        let is_unsigned = data_type.is_unsigned || data_type.is_zerofill;
        match data_type.name.as_str() {
            _ if declared.jdbc_type == declared::BOOLEAN => {
                own(MySqlCodec::NonZero, Kind::Boolean.required())
            }
            _ if declared.jdbc_type == declared::REAL => (Codec::Float, Kind::Float.required()),
            "smallint" if is_unsigned => integer(Kind::Int32),
            "tinyint" | "smallint" => integer(Kind::Int16),
            "int" if is_unsigned => integer(Kind::Int64),
            "mediumint" | "int" => integer(Kind::Int32),
            "bigint" if !is_unsigned => integer(Kind::Int64),
            "bigint" if self.wraps_unsigned => own(MySqlCodec::Wrapped, Kind::Int64.required()),
            "bigint" => own(
                MySqlCodec::Decimal { mode: Decimals::Precise, scale: 0 },
                Decimals::Precise.schema(0, Some(20)),
            ),
            "decimal" => {
                let (mode, scale) = (modes.decimals, declared.scale.unwrap_or(0));
                own(MySqlCodec::Decimal { mode, scale }, mode.schema(scale, declared.length))
            }
            "float" if data_type.scale.is_none() && !declared.type_name.starts_with("FLOAT4") => {
                (Codec::Float, Kind::Float.required())
            }
            "float" => own(MySqlCodec::WidenedFloat, Kind::Double.required()),
            "double" => (Codec::Double, Kind::Double.required()),
            "bit" => match data_type.length.unwrap_or(1).min(64) {
                ..=1 => own(MySqlCodec::Bit, Kind::Boolean.required()),
                length => own(
                    MySqlCodec::Bits { bytes: length.div_ceil(8) as usize },
                    Kind::Bytes.logical("io.debezium.data.Bits").with_parameter("length", length),
                ),
            },
            "year" => own(
                MySqlCodec::Year { zero: if is_snapshot { 2000 } else { 1900 } },
                Kind::Int32.logical("io.debezium.time.Year"),
            ),
            "time" => own(MySqlCodec::Time(unit), unit.time_schema()),
            "date" => calendar(Moment::Date(unit), unit.date_schema()),
            "datetime" => calendar(Moment::DateTime(unit), unit.timestamp_schema()),
            "timestamp" => calendar(
                Moment::Timestamp { digits: if is_snapshot { 0 } else { digits } },
                text("io.debezium.time.ZonedTimestamp").1,
            ),
            "enum" if is_snapshot => (Codec::Text, labels("io.debezium.data.Enum")),
            "enum" => own(MySqlCodec::EscapedLabel, labels("io.debezium.data.Enum")),
            "set" => (Codec::Text, labels("io.debezium.data.EnumSet")),
            "json" if !is_snapshot && self.flavor == Flavor::MySql => own(
                MySqlCodec::Json { keeps_numbers: self.keeps_json_numbers },
                text("io.debezium.data.Json").1,
            ),
            _ if declared.type_name == "JSON" => text("io.debezium.data.Json"),
            "uuid" => text("io.debezium.data.Uuid"),
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                own(MySqlCodec::Binary(modes.binary), modes.binary.schema())
            }
            "point" => own(MySqlCodec::Point, point_schema()),
            "geometry" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geometrycollection" | "geomcollection" => own(
                MySqlCodec::Geometry,
                geometry_schema("io.debezium.data.geometry.Geometry", "Geometry").optional(),
            ),
            "vector" => own(
                MySqlCodec::Vector,
                Kind::Array(Kind::Float.required().into()).logical("io.debezium.data.FloatVector"),
            ),
            // Characters, and MariaDB's `inet4` and `inet6`, at which Debezium stops.
            _ => (Codec::Text, Kind::String.required()),
        }
    }
}
