//! Logs, on stderr: as text, or as one JSON object a line.

use std::fmt::{self, Debug};
use std::io::IsTerminal;
use std::sync::OnceLock;

use clap::ValueEnum;
use postroom_engine::{Finding, Severity};
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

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

#[derive(Serialize)]
struct Line {
    time: String,
    level: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<String>,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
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
        let (mut time, mut text) = (String::new(), String::new());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        event.record(&mut |_: &Field, value: &dyn Debug| text += &format!("{value:?}"));
        let route = context.event_scope().into_iter().flatten().find(|span| span.name() == "route");
        let route =
            route.and_then(|span| Some(span.extensions().get::<FormattedFields<N>>()?.to_string()));
        let Finding { message, fix, .. } = Finding::from_text(Severity::Warning, &text);
        let level = event.metadata().level().as_str().to_lowercase();
        let line = Line { time, level, route, message, fix };
        writeln!(writer, "{}", serde_json::to_string(&line).map_err(|_| fmt::Error)?)
    }
}
