//! PostgreSQL's types as Debezium maps them. This file chooses a column's codec and schema, and
//! [`mysql`] does so for MySQL's.

mod decimal;
mod decode;
mod default;
mod literal;
mod mask;
mod modes;
mod mysql;
mod source_type;
mod sparse;
mod stand_ins;
mod time;

use bytes::Bytes;
use postroom_model::{Type, TypeKind};

pub(crate) use default::default_of;
pub(crate) use mask::{Mask, Masks};
pub(crate) use mysql::{Declared, MySqlModes, escaped};
pub(crate) use source_type::SourceTypes;
pub(crate) use stand_ins::{outgrows, widened};

use crate::connect::{Kind, Schema, logical};
use mysql::MySqlCodec;
use time::Unit;

/// Types from here on were made by an extension or a user.
const FIRST_USER_OID: u32 = 16_384;
/// A type modifier counts the four bytes of a value's header.
const HEADER_BYTES: i32 = 4;

/// The `*.handling.mode` options and their kin.
#[derive(Clone)]
pub(crate) struct Modes {
    decimals: Decimals,
    times: Times,
    intervals_as_text: bool,
    hstore_as_map: bool,
    pub(crate) binary: Binary,
    includes_unknown: bool,
    /// Stands for a value that the log doesn't hold.
    placeholder: Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Decimals {
    Precise,
    Double,
    Text,
}

#[derive(Clone, Copy, PartialEq)]
enum Times {
    Adaptive,
    AdaptiveWithMicroTime,
    Always(Unit),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Binary {
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

/// How a column's text becomes a value.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Codec {
    Bool,
    Int,
    Float,
    Double,
    /// As PostgreSQL wrote it.
    Text,
    /// Without a scale, each value has its own.
    Decimal {
        mode: Decimals,
        scale: Option<i32>,
    },
    Money(Decimals),
    Bytea(Binary),
    /// A type that Debezium doesn't know, as the bytes of its text. Its driver respells shapes.
    Unknown {
        binary: Binary,
        is_shape: bool,
    },
    Bit,
    Bits,
    Date(Unit),
    /// Debezium's driver loses precision in arrays: values are cut to a multiple of `step_us`.
    Time {
        unit: Unit,
        step_us: i64,
    },
    ZonedTime {
        step_us: i64,
    },
    Timestamp(Unit),
    ZonedTimestamp {
        digits: usize,
    },
    Interval {
        as_text: bool,
    },
    Hstore {
        as_map: bool,
    },
    Point,
    /// PostGIS.
    Geometry,
    /// pgvector's, and the catalog's `int2vector` and `oidvector`.
    Vector(Box<Codec>),
    SparseVector,
    Array {
        element: Box<Codec>,
        separator: u8,
    },
    MySql(MySqlCodec),
}

impl Modes {
    /// `None` for a column that Debezium leaves out.
    pub(crate) fn map(&self, data_type: &Type, modifier: i32) -> Option<(Codec, Schema)> {
        let (data_type, modifier) = base_of(data_type, modifier);
        match &data_type.kind {
            TypeKind::Enum { labels } => {
                let schema = Kind::String.logical("io.debezium.data.Enum");
                Some((Codec::Text, schema.with_parameter("allowed", labels.join(","))))
            }
            TypeKind::Array { element }
                if ["int2vector", "oidvector"].contains(&&*data_type.name) =>
            {
                let (codec, items) = self.map(element, modifier)?;
                Some((Codec::Vector(codec.into()), Kind::Array(items.into()).required()))
            }
            TypeKind::Array { element } => self.array(element, modifier),
            _ => self.known(data_type, modifier).or_else(|| self.unknown(data_type)),
        }
    }

    fn array(&self, element: &Type, modifier: i32) -> Option<(Codec, Schema)> {
        const LEFT_OUT: [&str; 7] =
            ["xml", "money", "name", "point", "interval", "varbit", "refcursor"];
        if element.oid < FIRST_USER_OID && LEFT_OUT.contains(&element.name.as_str()) {
            return None;
        }
        let is_base = element.kind == TypeKind::Base;
        let mapped = match element.name.as_str() {
            "tsvector" | "isbn" if is_base => self.unknown(element),
            _ if matches!(element.kind, TypeKind::Domain { .. }) => self.unknown(element),
            _ => self.map(element, modifier),
        };
        mapped.map(|(codec, schema)| {
            let codec = match codec {
                Codec::Time { unit, .. } => Codec::Time { unit, step_us: 1000 },
                Codec::ZonedTime { .. } => Codec::ZonedTime { step_us: 1_000_000 },
                Codec::Unknown { binary, .. } => Codec::Unknown { binary, is_shape: false },
                other => other,
            };
            let optional = is_base
                && !matches!(codec, Codec::Unknown { .. } | Codec::Vector(_) | Codec::SparseVector);
            let items = Schema { optional, ..schema };
            let separator = match codec {
                Codec::Geometry => b':',
                _ if element.name == "box" => b';',
                _ => b',',
            };
            (
                Codec::Array { element: codec.into(), separator },
                Kind::Array(items.into()).required(),
            )
        })
    }

    fn unknown(&self, data_type: &Type) -> Option<(Codec, Schema)> {
        let shapes = ["box", "circle", "line", "lseg", "path", "polygon"];
        let is_shape = data_type.oid < FIRST_USER_OID && shapes.contains(&data_type.name.as_str());
        let codec = Codec::Unknown { binary: self.binary, is_shape };
        self.includes_unknown.then(|| (codec, self.binary.schema()))
    }

    fn known(&self, data_type: &Type, modifier: i32) -> Option<(Codec, Schema)> {
        let text = |name| (Codec::Text, Kind::String.logical(name));
        let vector = |codec: Codec, items: Kind, name| {
            (Codec::Vector(codec.into()), Kind::Array(items.required().into()).logical(name))
        };
        let spatial = |name, doc| (Codec::Geometry, geometry_schema(name, doc));
        if data_type.oid < FIRST_USER_OID {
            return self.built_in(&data_type.name, modifier);
        }
        Some(match data_type.name.as_str() {
            "citext" | "isbn" => (Codec::Text, Kind::String.required()),
            "ltree" => text("io.debezium.data.Ltree"),
            "hstore" if self.hstore_as_map => (
                Codec::Hstore { as_map: true },
                Kind::Map(Kind::String.optional().into()).required(),
            ),
            "hstore" => (Codec::Hstore { as_map: false }, text("io.debezium.data.Json").1),
            "vector" => vector(Codec::Double, Kind::Double, "io.debezium.data.DoubleVector"),
            "halfvec" => vector(Codec::Float, Kind::Float, "io.debezium.data.FloatVector"),
            "sparsevec" => (Codec::SparseVector, sparse::schema(Kind::Int16)),
            "geometry" => {
                let (codec, schema) = spatial("io.debezium.data.geometry.Geometry", "Geometry");
                (codec, schema.optional())
            }
            "geography" => spatial("io.debezium.data.geometry.Geography", "Geography"),
            _ => return None,
        })
    }

    fn built_in(&self, name: &str, modifier: i32) -> Option<(Codec, Schema)> {
        let text = |name| (Codec::Text, Kind::String.logical(name));
        let digits = usize::try_from(modifier).map_or(6, |digits| digits.min(6));
        let unit = match self.times {
            Times::Always(unit) => unit,
            Times::AdaptiveWithMicroTime if name == "time" => Unit::Micro,
            _ if digits <= 3 => Unit::Milli,
            _ => Unit::Micro,
        };
        Some(match name {
            "bool" => (Codec::Bool, Kind::Boolean.required()),
            "int2" => (Codec::Int, Kind::Int16.required()),
            "int4" => (Codec::Int, Kind::Int32.required()),
            "int8" | "oid" => (Codec::Int, Kind::Int64.required()),
            "float4" => (Codec::Float, Kind::Float.required()),
            "float8" => (Codec::Double, Kind::Double.required()),
            "text" | "varchar" | "bpchar" | "char" | "name" | "inet" | "cidr" | "macaddr"
            | "macaddr8" | "int4range" | "int8range" | "numrange" | "daterange" | "tsrange"
            | "tstzrange" => (Codec::Text, Kind::String.required()),
            "json" | "jsonb" => text("io.debezium.data.Json"),
            "uuid" => text("io.debezium.data.Uuid"),
            "xml" => text("io.debezium.data.Xml"),
            "tsvector" => text("io.debezium.data.Tsvector"),
            "bytea" => (Codec::Bytea(self.binary), self.binary.schema()),
            "bit" | "varbit" if modifier == 1 => (Codec::Bit, Kind::Boolean.required()),
            "bit" | "varbit" => {
                let length = if modifier < 0 { i32::MAX } else { modifier };
                let schema = Kind::Bytes.logical("io.debezium.data.Bits");
                (Codec::Bits, schema.with_parameter("length", length))
            }
            "numeric" => self.numeric(modifier),
            "money" => (Codec::Money(self.decimals), self.decimals.schema(2, None)),
            "date" => (Codec::Date(unit), unit.date_schema()),
            "time" => (Codec::Time { unit, step_us: 1 }, unit.time_schema()),
            "timestamp" => (Codec::Timestamp(unit), unit.timestamp_schema()),
            "timetz" => (Codec::ZonedTime { step_us: 1 }, text("io.debezium.time.ZonedTime").1),
            "timestamptz" => {
                (Codec::ZonedTimestamp { digits }, text("io.debezium.time.ZonedTimestamp").1)
            }
            "interval" if self.intervals_as_text => {
                (Codec::Interval { as_text: true }, text("io.debezium.time.Interval").1)
            }
            "interval" => {
                let schema = Kind::Int64.logical("io.debezium.time.MicroDuration");
                (Codec::Interval { as_text: false }, schema)
            }
            "point" => (Codec::Point, point_schema()),
            _ => return None,
        })
    }

    fn numeric(&self, modifier: i32) -> (Codec, Schema) {
        let mode = self.decimals;
        if modifier >= HEADER_BYTES {
            // The precision is the upper half, and the scale is eleven bits with a sign.
            let packed = modifier - HEADER_BYTES;
            let scale = ((packed & 0x7ff) ^ 0x400) - 0x400;
            return (
                Codec::Decimal { mode, scale: Some(scale) },
                mode.schema(scale, Some(packed >> 16)),
            );
        }
        let schema = if mode == Decimals::Precise {
            let fields = [("scale", Kind::Int32.required()), ("value", Kind::Bytes.required())];
            let schema = Kind::of_fields(fields).logical("io.debezium.data.VariableScaleDecimal");
            Schema { doc: Some("Variable scaled decimal".into()), ..schema }
        } else {
            mode.schema(0, None)
        };
        (Codec::Decimal { mode, scale: None }, schema)
    }
}

fn geometry_schema(name: &'static str, doc: &'static str) -> Schema {
    let fields = [("wkb", Kind::Bytes.required()), ("srid", Kind::Int32.optional())];
    Schema { doc: Some(doc.into()), ..Kind::of_fields(fields).logical(name) }
}

fn point_schema() -> Schema {
    let fields = Kind::of_fields([
        ("x", Kind::Double.required()),
        ("y", Kind::Double.required()),
        ("wkb", Kind::Bytes.optional()),
        ("srid", Kind::Int32.optional()),
    ]);
    Schema {
        doc: Some("Geometry (POINT)".into()),
        ..fields.logical("io.debezium.data.geometry.Point")
    }
}

/// The type under any domains, with the modifier that applies to it.
fn base_of(data_type: &Type, modifier: i32) -> (&Type, i32) {
    match &data_type.kind {
        TypeKind::Domain { base, type_modifier } => base_of(base, modifier.max(*type_modifier)),
        _ => (data_type, modifier),
    }
}

impl Decimals {
    fn schema(self, scale: i32, precision: Option<i32>) -> Schema {
        match self {
            Self::Double => Kind::Double.required(),
            Self::Text => Kind::String.required(),
            Self::Precise => {
                let schema = Kind::Bytes.logical(logical::DECIMAL).with_parameter("scale", scale);
                match precision {
                    Some(precision) => {
                        schema.with_parameter("connect.decimal.precision", precision)
                    }
                    None => schema,
                }
            }
        }
    }
}

impl Binary {
    pub(crate) fn schema(self) -> Schema {
        if self == Self::Bytes { Kind::Bytes.required() } else { Kind::String.required() }
    }
}
