//! `TimezoneConverter`: a change's times in another zone.
//!
//! Debezium looks a zone's offset up by the time as it is written, as if that were local. Within
//! hours of a change of the clocks it thus picks the other offset, and so does this.

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::config::Scope;
use crate::connect::{Datum, Draft, Field, Typed, logical};
use crate::error::Result;
use crate::java::civil_time;

#[derive(Clone)]
pub(super) struct TimezoneConverter {
    zone: TimeZone,
    rules: Vec<Rule>,
    /// Whether the rules are of `include.list`.
    includes: bool,
}

/// An entry of `include.list` or `exclude.list`.
#[derive(Clone)]
struct Rule {
    subject: Subject,
    name: String,
    field: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Topic,
    Table,
    Either,
}

impl TimezoneConverter {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        let name = options.required("converted.timezone")?;
        let fixed = parse_offset(name).and_then(|seconds| Offset::from_seconds(seconds).ok());
        let zone = fixed.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok());
        let why = "it must be a zone such as Europe/Berlin, or an offset such as +05:30";
        let includes = options.get("include.list").is_some();
        if options.get("exclude.list").is_some() && includes {
            return Err(options.invalid("exclude.list", "include.list is set too"));
        }
        Ok(Self {
            zone: zone.ok_or_else(|| options.invalid("converted.timezone", why))?,
            rules: read_rules(options, if includes { "include.list" } else { "exclude.list" })?,
            includes,
        })
    }

    pub(super) fn apply(&self, draft: &mut Draft) {
        let Typed { schema, datum } = &mut draft.value;
        if !schema.is_envelope() {
            return;
        }
        let table = schema.position("source").and_then(|at| {
            datum.field(at).field(schema.fields()[at].schema.position("table")?).as_text()
        });
        let named = self.fields_named(&draft.topic, table.as_deref().unwrap_or_default());
        let (named, is_named_converted) = match (named, self.includes) {
            (None, true) => return,
            (Some(named), false) if named.is_empty() => return,
            (Some(named), includes) if !named.is_empty() => (named, includes),
            _ => (Vec::new(), false),
        };
        let Datum::Struct(parts) = datum else { return };
        for (part, values) in schema.fields().iter().zip(parts) {
            let (part_name, Datum::Struct(values)) = (part.name(), values) else { continue };
            let is_source = part_name == "source";
            let names = named.iter().filter_map(|name| match name.split_once('.') {
                Some((part @ ("before" | "after" | "source"), name)) => {
                    (part == part_name).then_some(name)
                }
                _ => (!is_source).then_some(*name),
            });
            if is_source && names.clone().next().is_none() {
                continue;
            }
            for (field, value) in part.schema.fields().iter().zip(values) {
                if names.clone().any(|name| field.name == name) == is_named_converted
                    && let Some(converted) = self.convert(field, value, is_source)
                {
                    *value = converted;
                }
            }
        }
    }

    /// The fields of the rules that are about this record. `None` if none is.
    fn fields_named(&self, topic: &str, table: &str) -> Option<Vec<&str>> {
        let order = [
            (Subject::Topic, topic),
            (Subject::Table, table),
            (Subject::Either, topic),
            (Subject::Either, table),
        ];
        order.into_iter().find_map(|(subject, name)| {
            let rules =
                self.rules.iter().filter(|rule| rule.subject == subject && rule.name == name);
            rules.clone().next().map(|_| rules.filter_map(|rule| rule.field.as_deref()).collect())
        })
    }

    /// `None` for what stays as it is: other types, and infinite or very distant times.
    fn convert(&self, field: &Field, value: &Datum, is_source: bool) -> Option<Datum> {
        let per_second: i64 = match (field.schema.name.as_deref(), &field.name[..]) {
            (Some("io.debezium.time.ZonedTimestamp"), _) => {
                return self.zoned_timestamp(&value.as_text()?);
            }
            (Some("io.debezium.time.ZonedTime"), _) => return self.zoned_time(&value.as_text()?),
            (Some("io.debezium.time.Timestamp" | logical::TIMESTAMP), _) => 1000,
            (Some("io.debezium.time.MicroTimestamp"), _) => 1_000_000,
            (Some("io.debezium.time.NanoTimestamp"), _) => 1_000_000_000,
            (None, b"ts_ms") if is_source => 1000,
            (None, b"ts_us") if is_source => 1_000_000,
            (None, b"ts_ns") if is_source => 1_000_000_000,
            _ => return None,
        };
        let count = value.as_int()?;
        let seconds = count.div_euclid(per_second);
        // A column is taken for local time and made UTC, and the source's time the other way round.
        let shift = match is_source {
            true => self.zone.to_offset(jiff::Timestamp::from_second(seconds).ok()?).seconds(),
            false => -self.offset_at(civil_time(seconds.checked_mul(1000)?)?),
        };
        count.checked_add(i64::from(shift) * per_second).map(Datum::Int)
    }

    fn offset_at(&self, local: DateTime) -> i32 {
        match self.zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Fold { before: offset, .. } => offset.seconds(),
        }
    }

    fn zoned_timestamp(&self, text: &str) -> Option<Datum> {
        let (time, old) = split_offset(text)?;
        let time: DateTime = time.parse().ok()?;
        let new = self.offset_at(time);
        let time = time.checked_add(SignedDuration::from_secs((new - old).into())).ok()?;
        (time.year() >= 0).then(|| Datum::text(format!("{time}{}", format_offset(new))))
    }

    /// A time of day has no date, so it gets the zone's present offset.
    fn zoned_time(&self, text: &str) -> Option<Datum> {
        let (time, old) = split_offset(text)?;
        let new = self.zone.to_offset(jiff::Timestamp::now()).seconds();
        let time =
            time.parse::<Time>().ok()?.wrapping_add(SignedDuration::from_secs((new - old).into()));
        Some(Datum::text(format!("{time}{}", format_offset(new))))
    }
}

/// An entry without `source:` or `topic:` has that of the entry before it.
fn read_rules(options: &Scope<'_>, option: &str) -> Result<Vec<Rule>> {
    let mut subject = Subject::Either;
    let read = |entry: &str| {
        let mut parts = &entry.split(':').collect::<Vec<_>>()[..];
        if let [prefix @ ("source" | "topic"), _, ..] = parts {
            subject = if *prefix == "topic" { Subject::Topic } else { Subject::Table };
            parts = &parts[1..];
        }
        match *parts {
            [name] => Ok(Rule { subject, name: name.to_owned(), field: None }),
            [name, field] => {
                Ok(Rule { subject, name: name.to_owned(), field: Some(field.to_owned()) })
            }
            _ => Err(options.invalid(option, "each entry must be [source:|topic:]NAME[:FIELD]")),
        }
    };
    options.list(option).into_iter().map(read).collect()
}

/// The text before its `Z` or `+05:30`, and that offset in seconds.
fn split_offset(text: &str) -> Option<(&str, i32)> {
    if let Some(time) = text.strip_suffix('Z') {
        return Some((time, 0));
    }
    let (time, offset) = text.split_at(text.rfind(['+', '-'])?);
    Some((time, parse_offset(offset)?))
}

/// From `+05:30` or `-00:53:28`.
fn parse_offset(text: &str) -> Option<i32> {
    let time: Time =
        text.strip_prefix(['+', '-']).filter(|time| time.contains(':'))?.parse().ok()?;
    let seconds = time.duration_since(Time::midnight()).as_secs() as i32;
    Some(if text.starts_with('-') { -seconds } else { seconds })
}

fn format_offset(offset: i32) -> String {
    let (sign, seconds) = (if offset < 0 { '-' } else { '+' }, offset.abs());
    let minutes = format!("{sign}{:02}:{:02}", seconds / 3600, seconds / 60 % 60);
    match seconds % 60 {
        _ if seconds == 0 => "Z".to_owned(),
        0 => minutes,
        rest => format!("{minutes}:{rest:02}"),
    }
}
