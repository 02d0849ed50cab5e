//! `TimestampConverter`: a time as text, as a count since 1970, or as one of Connect's own types.

use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Kind, Schema, logical};
use crate::error::Result;
use crate::java::DateFormat;

const DAY_MS: i64 = 86_400_000;
const MILLISECOND_NS: i128 = 1_000_000;

#[derive(Clone)]
pub(super) struct TimeConversion {
    target: Form,
    format: Option<DateFormat>,
    /// The unit of [`Form::Unix`].
    unit_ns: i128,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Text,
    Unix,
    Date,
    Time,
    Timestamp,
}

impl TimeConversion {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        let forms = [
            ("string", Form::Text),
            ("unix", Form::Unix),
            ("Date", Form::Date),
            ("Time", Form::Time),
            ("Timestamp", Form::Timestamp),
        ];
        let units = [
            ("milliseconds", MILLISECOND_NS),
            ("seconds", 1_000_000_000),
            ("microseconds", 1000),
            ("nanoseconds", 1),
        ];
        options.required("target.type")?;
        let target = options.first_or("target.type", &forms)?;
        if target == Form::Text {
            options.required("format")?;
        }
        let format = options.get("format").map(DateFormat::new).transpose();
        Ok(Self {
            target,
            format: format.map_err(|why| options.invalid("format", why))?,
            unit_ns: options.first_or("unix.precision", &units)?,
        })
    }

    /// Fails if no value of the `old` schema could be converted.
    pub(super) fn schema(&self, old: &Schema) -> Result<Schema> {
        if Form::of(old)? == Form::Text {
            let format = self.format.as_ref();
            let format =
                format.ok_or_else(|| Error::new("it is text, so the transform needs a format"))?;
            if let Some(letters) = format.unreadable() {
                return Err(Error::new(format!(
                    "postroom can't read a time by the {letters} in format"
                ))
                .with_help("use yyyy, M, d, E, a, H, h, m, s, S, Z and X"));
            }
        }
        Ok(match self.target {
            Form::Text => Kind::String.required(),
            Form::Unix => Kind::Int64.required(),
            Form::Date => Kind::Int32.logical(logical::DATE),
            Form::Time => Kind::Int32.logical(logical::TIME),
            Form::Timestamp => Kind::Int64.logical(logical::TIMESTAMP),
        })
    }

    pub(super) fn convert(&self, schema: &Schema, value: &Datum) -> Result<Datum> {
        // As Java's TimeUnit does, this rounds towards zero and saturates.
        let rescale = |count: i64, from_ns: i128, to_ns: i128| {
            (i128::from(count) * from_ns / to_ns).clamp(i64::MIN.into(), i64::MAX.into()) as i64
        };
        let format = self.format.as_ref();
        let time_ms = match Form::of(schema)? {
            Form::Text => value.as_text().and_then(|text| format?.parse(&text)),
            Form::Unix => value.as_int().map(|count| rescale(count, self.unit_ns, MILLISECOND_NS)),
            Form::Date => value.as_int().map(|days| days.saturating_mul(DAY_MS)),
            Form::Time | Form::Timestamp => value.as_int(),
        };
        let time_ms = time_ms.ok_or_else(|| {
            Error::new("its text doesn't fit the format")
                .with_help("correct the value, or the format")
        })?;
        let converted = match self.target {
            Form::Text => format.and_then(|format| format.format(time_ms)).map(Datum::text),
            Form::Unix => Some(Datum::Int(rescale(time_ms, MILLISECOND_NS, self.unit_ns))),
            Form::Date => {
                i32::try_from(time_ms.div_euclid(DAY_MS)).ok().map(|days| Datum::Int(days.into()))
            }
            Form::Time => Some(Datum::Int(time_ms.rem_euclid(DAY_MS))),
            Form::Timestamp => Some(Datum::Int(time_ms)),
        };
        converted.ok_or_else(|| {
            Error::new("its time is too distant to be written")
                .with_help("if the column counts microseconds, set unix.precision=microseconds")
        })
    }
}

impl Form {
    fn of(schema: &Schema) -> Result<Self> {
        Ok(match (schema.name.as_deref(), &schema.kind) {
            (Some(logical::DATE), _) => Self::Date,
            (Some(logical::TIME), _) => Self::Time,
            (Some(logical::TIMESTAMP), _) => Self::Timestamp,
            (_, Kind::String) => Self::Text,
            (_, Kind::Int64) => Self::Unix,
            (_, other) => {
                return Err(Error::new(format!("Connect takes no {} for a time", other.name()))
                    .with_help("for a date or a time of day, set time.precision.mode=connect"));
            }
        })
    }
}
