//! The `converters` that come with Debezium. The first that takes a column decides its type.

use postroom_model::mysql::ColumnDefinition;

use super::decode::{Calendar, Moment};
use super::{Declared, MySqlCodec};
use crate::Error;
use crate::config::{Properties, Scope};
use crate::connect::{Datum, Kind, Schema};
use crate::error::Result;
use crate::java::Pattern;
use crate::types::Codec;
use crate::types::time::Unit;

const PACKAGES: [&str; 2] =
    ["io.debezium.connector.binlog.converters.", "io.debezium.connector.mysql.converters."];
const DATED_TYPES: [&str; 3] = ["date", "datetime", "timestamp"];

#[derive(Clone)]
pub(super) struct Converters(Vec<Converter>);

/// Patterns are of `database.table.column`. An empty `columns` has them all.
#[derive(Clone)]
enum Converter {
    TinyIntOne { columns: Vec<Pattern>, checks_length: bool },
    JdbcSink { booleans: Vec<Pattern>, reals: Vec<Pattern>, strings: Vec<Pattern>, as_double: bool },
    ZeroDate { columns: Vec<Pattern>, types: Vec<String>, fallbacks: Properties },
}

impl Converters {
    pub(super) fn read(all: &Scope<'_>) -> Result<Self> {
        let read = |alias: &str| {
            let options = all.scope(alias);
            let class = options.get("type").ok_or_else(|| {
                all.invalid("converters", format!("the config has no {}", options.name("type")))
            })?;
            Ok(match PACKAGES.iter().find_map(|package| class.strip_prefix(package)) {
                Some("TinyIntOneToBooleanConverter") => Converter::TinyIntOne {
                    columns: options.patterns("selector")?,
                    checks_length: options.flag("length.checker", true)?,
                },
                Some("JdbcSinkDataTypesConverter") => Converter::JdbcSink {
                    booleans: options.patterns("selector.boolean")?,
                    reals: options.patterns("selector.real")?,
                    strings: options.patterns("selector.string")?,
                    as_double: options.flag("treat.real.as.double", true)?,
                },
                Some("ZeroDateFallbackConverter") => read_zero_date(&options)?,
                _ => {
                    return Err(options
                        .invalid("type", "postroom has no such converter")
                        .with_help(
                            "it has TinyIntOneToBooleanConverter, JdbcSinkDataTypesConverter and \
                         ZeroDateFallbackConverter",
                        ));
                }
            })
        };
        all.list("converters").into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// `default` is the column's as it would be without a converter.
    pub(super) fn map(
        &self,
        name: &str,
        column: &ColumnDefinition,
        declared: &Declared,
        default: &Option<Datum>,
    ) -> Result<Option<(Codec, Schema)>> {
        for converter in &self.0 {
            let mapped =
                converter.map(name, column, declared).map_err(|e| e.within("converters"))?;
            if let Some((codec, schema)) = mapped {
                let default = match (&codec, default) {
                    (_, None) => None,
                    (Codec::MySql(MySqlCodec::WidenedFloat), Some(Datum::Float(number))) => {
                        Some(Datum::Double((*number).into()))
                    }
                    (Codec::MySql(dated @ MySqlCodec::Calendar(_)), _) => {
                        Some(dated.null()).filter(|fallback| !fallback.is_null())
                    }
                    _ => super::default::default_of(column, declared, &codec),
                };
                return Ok(Some((codec, Schema { default, ..schema })));
            }
        }
        Ok(None)
    }
}

fn read_zero_date(options: &Scope<'_>) -> Result<Converter> {
    let mut types = options.strings("target.types");
    if types.is_empty() {
        types = DATED_TYPES.map(str::to_owned).into();
    }
    let by_type = DATED_TYPES.map(|name| format!("fallback.{name}"));
    let by_column = options.under("column.").into_iter().map(|(rest, _)| format!("column.{rest}"));
    let mut fallbacks = Properties::new();
    for option in by_type.into_iter().chain(by_column) {
        let Some(text) = options.raw(&option).map(str::trim) else { continue };
        // A timestamp has an offset, and the others have none.
        let moment = match text.parse::<jiff::Timestamp>() {
            _ if text.is_empty() || text.eq_ignore_ascii_case("null") => String::new(),
            Ok(moment) => moment.strftime("%F %T%.f").to_string(),
            Err(_) if text.parse::<jiff::civil::DateTime>().is_ok() => text.replace('T', " "),
            Err(_) => return Err(options.invalid(&option, "it must be a date, a time or NULL")),
        };
        fallbacks.insert(option, moment);
    }
    Ok(Converter::ZeroDate { columns: options.patterns("selector")?, types, fallbacks })
}

impl Converter {
    fn map(
        &self,
        name: &str,
        column: &ColumnDefinition,
        declared: &Declared,
    ) -> Result<Option<(Codec, Schema)>> {
        let lists = |patterns: &[Pattern]| Pattern::any_matches(patterns, name);
        let selects =
            |patterns: &[Pattern]| Ok::<_, Error>(patterns.is_empty() || lists(patterns)?);
        let type_name = column.data_type.name.as_str();
        let require = |is_fit: bool, what: &str| {
            is_fit.then_some(()).ok_or_else(|| {
                Error::new(format!("a selector takes it for {what}, but it is of type {type_name}"))
                    .with_help("narrow the selector")
            })
        };
        let positive = |as_number| Codec::MySql(MySqlCodec::Positive { as_number });
        Ok(Some(match self {
            Self::TinyIntOne { columns, checks_length }
                if ["TINYINT", "TINYINT UNSIGNED"].contains(&declared.type_name.as_str())
                    && (!checks_length || declared.length == Some(1))
                    && selects(columns)? =>
            {
                (positive(false), Kind::Boolean.required())
            }
            Self::JdbcSink { booleans, .. } if lists(booleans)? => {
                require(type_name.ends_with("int") && type_name != "point", "a boolean")?;
                (positive(true), Kind::Int16.required())
            }
            Self::JdbcSink { reals, as_double, .. } if lists(reals)? => {
                require(["float", "double", "decimal"].contains(&type_name), "a real number")?;
                match (as_double, type_name) {
                    (false, _) => (Codec::Float, Kind::Float.required()),
                    (_, "float") => {
                        (Codec::MySql(MySqlCodec::WidenedFloat), Kind::Double.required())
                    }
                    _ => (Codec::Double, Kind::Double.required()),
                }
            }
            Self::JdbcSink { strings, .. } if lists(strings)? => {
                require(declared.is_text(), "a string")?;
                let charset = declared.charset.as_deref().unwrap_or_default();
                let parameter = "__debezium.source.column.character_set";
                (Codec::Text, Kind::String.required().with_parameter(parameter, charset))
            }
            Self::ZeroDate { columns, types, fallbacks }
                if DATED_TYPES.contains(&type_name)
                    && types.iter().any(|name| name.eq_ignore_ascii_case(type_name))
                    && selects(columns)? =>
            {
                let own = fallbacks.get(&format!("column.{name}.fallback"));
                with_fallback(column, own.or(fallbacks.get(&format!("fallback.{type_name}"))))
            }
            _ => return Ok(None),
        }))
    }
}

/// This converter heeds neither `time.precision.mode` nor `enable.time.adjuster`.
fn with_fallback(column: &ColumnDefinition, fallback: Option<&String>) -> (Codec, Schema) {
    let unit = if column.data_type.length > Some(3) { Unit::Micro } else { Unit::Milli };
    let (moment, schema) = match column.data_type.name.as_str() {
        "date" => (Moment::Date(unit), unit.date_schema()),
        "datetime" => (Moment::DateTime(unit), unit.timestamp_schema()),
        _ => (
            Moment::Timestamp { digits: 0 },
            Kind::String.logical("io.debezium.time.ZonedTimestamp"),
        ),
    };
    let fallback = fallback.and_then(|text| moment.decode(text)).unwrap_or_default();
    let schema = Schema { optional: fallback.is_null(), ..schema };
    let mut calendar = Calendar::new(moment, false, fallback.clone());
    calendar.null = fallback;
    (Codec::MySql(MySqlCodec::Calendar(calendar.into())), schema)
}
