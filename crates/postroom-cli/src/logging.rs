//! Logs, on stderr: as text, or as one JSON object a line.

use std::fmt::{self, Debug};
use std::io::IsTerminal;
use std::sync::OnceLock;

use clap::ValueEnum;

use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::listing::plain;

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn install(verbose: bool, format: Format) {
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match FORMAT.get_or_init(|| format) {
        Format::Text => lines
            .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .with_target(false)
            .fmt_fields(TextFields)
            .boxed(),
        // A route's span has one field, its name, which is kept as it is until a line needs it.
        Format::Json => lines
            .fmt_fields(debug_fn(|writer, _, value| write!(writer, "{value:?}")))
            .event_format(JsonLines)
            .boxed(),
    };
    // The libraries' own logs repeat what postroom explains, and could hold a secret.
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("postroom", level))
        .init();
}

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

/// What an event says, or the name of a route's span.
#[derive(Default, Serialize)]
struct Fields {
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message += value,
            "fix" => self.fix = Some(value.to_owned()),
            name => self.message += &format!("{name}={value}"),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

struct TextFields;

impl FormatFields<'_> for TextFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'_>, given: R) -> fmt::Result {
        let mut fields = Fields::default();
        given.record(&mut fields);
        writer.write_str(&plain(&fields.message))?;
        fields.fix.iter().try_for_each(|fix| write!(writer, "\n help: {}", plain(fix)))
    }
}

#[derive(Serialize)]
struct Line {
    time: String,
    level: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<String>,
    #[serde(flatten)]
    fields: Fields,
}

struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut time, mut fields) = (String::new(), Fields::default());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        event.record(&mut fields);
        let route = context.event_scope().into_iter().flatten().find(|span| span.name() == "route");
        let route =
            route.and_then(|span| Some(span.extensions().get::<FormattedFields<N>>()?.to_string()));

        let level = event.metadata().level().as_str().to_lowercase();
        let line = Line { time, level, route, fields };
        writeln!(writer, "{}", serde_json::to_string(&line).map_err(|_| fmt::Error)?)
    }
}
