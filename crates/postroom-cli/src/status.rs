//! `postroom status`: how each route is doing, by its source and its store.

use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::BoolishValueParser;
use futures_util::future::join_all;
use postroom_engine::Route;
use postroom_engine::cli::{
    Backlog, BinlogHealth, Condition, InboxHealth, Inspector, Limits, Relays, Report, SlotHealth,
    StuckEvent, format_bytes, format_seconds,
};

use crate::args::RouteArgs;
use crate::failure::Failure;
use crate::listing::{self, FAILURE, OK, WARNING, plain};
use crate::{routes, snapshot, tenants};

const SNAPSHOTS_SHOWN: usize = 10;

#[derive(Args)]
pub(crate) struct StatusArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Fail if an unsent event is older [default: 5m]
    #[arg(long, value_name = "TIME", env = "POSTROOM_MAX_AGE", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Fail if an event has waited longer for an inbox's workers [default: --max-age]
    #[arg(long, value_name = "TIME", env = "POSTROOM_MAX_INBOX_AGE", value_parser = humantime::parse_duration)]
    max_inbox_age: Option<Duration>,
    /// Fail if more events are unsent [default: any number]
    #[arg(long, value_name = "N", env = "POSTROOM_MAX_BACKLOG")]
    max_backlog: Option<u64>,
    /// Fail if more events were rejected and are parked [default: 0]
    #[arg(long, value_name = "N", env = "POSTROOM_MAX_PARKED")]
    max_parked: Option<u64>,
    /// Fail if the slot holds back more WAL [default: 1GiB]
    #[arg(long, value_name = "SIZE", env = "POSTROOM_MAX_WAL")]
    max_wal: Option<ByteSize>,
    /// Don't fail just because no relay is running, as between runs of --once
    #[arg(long, env = "POSTROOM_ALLOW_DOWN", value_parser = BoolishValueParser::new())]
    allow_down: bool,
    #[command(flatten)]
    route: RouteArgs,
}

pub(crate) async fn all(args: StatusArgs) -> Result<ExitCode, Failure> {
    let usual = Limits::default();
    let limits = Limits {
        max_age: args.max_age.unwrap_or(usual.max_age),
        max_inbox_age: args.max_inbox_age,
        max_backlog: args.max_backlog,
        max_parked: args.max_parked.unwrap_or(usual.max_parked),
        max_wal_bytes: args.max_wal.map_or(usual.max_wal_bytes, |size| size.as_u64()),
        allows_down: args.allow_down,
    };
    let routes = tenants::with_tenants(routes::load(&args.route)?).await;
    let inspectors = routes.iter().map(Inspector::new).collect::<Result<Vec<_>, _>>()?;
    let report = async |inspector: &Inspector| {
        let mut report = inspector.report(&limits).await;
        inspector.verify(&mut report, &limits).await;
        report
    };
    let reports = match routes.iter().any(Route::has_tenants) {
        true => tenants::ask_each(&inspectors, report).await,
        false => join_all(inspectors.iter().map(report)).await,
    };
    join_all(inspectors.iter().map(Inspector::close)).await;

    let is_ok = reports.iter().all(|report| report.condition == Condition::Ok);
    listing::print(&match args.json {
        true => format!("{:#}\n", serde_json::json!({ "ok": is_ok, "routes": reports })),
        false => reports.iter().map(describe).collect::<Vec<_>>().join("\n"),
    })?;
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(report: &Report) -> String {
    let style = match report.condition {
        Condition::Ok => OK,
        Condition::Unverified | Condition::Attention | Condition::Behind => WARNING,
        _ => FAILURE,
    };
    let parked = report.parked.as_ref().map(|parked| match parked.rejected + parked.waiting {
        0 => "none".to_owned(),
        _ => format!("{} rejected, {} waiting behind", parked.rejected, parked.waiting),
    });
    let facts = [
        ("state", Some(format!("{style}{}{style:#}", report.condition.word()))),
        ("mode", report.mode.clone()),
        ("leader", report.relays.as_ref().map(leaders)),
        ("backlog", report.backlog.as_ref().map(backlog)),
        ("parked", parked),
        ("inbox", report.inbox.as_ref().map(inbox)),
        ("slot", report.slot.as_ref().map(slot)),
        ("binlog", report.binlog.as_ref().map(binlog)),
    ];
    let facts =
        facts.into_iter().chain(report.stuck.iter().map(|event| ("stuck", Some(stuck(event)))));
    let (shown, more) = report.snapshots.split_at(report.snapshots.len().min(SNAPSHOTS_SHOWN));
    let more = (!more.is_empty()).then(|| format!("and {} more", more.len()));
    let snapshots = shown.iter().map(snapshot::describe).chain(more);
    let facts = facts.chain(snapshots.map(|line| ("snapshot", Some(line))));
    let mut text = listing::heading(report) + "\n";
    for (name, fact) in facts {
        fact.inspect(|fact| _ = writeln!(text, "  {name:<9}{fact}"));
    }
    let findings: String = report.findings.iter().map(|f| listing::finding("", f)).collect();
    if findings.is_empty() { text } else { format!("{text}\n{findings}") }
}

fn leaders(relays: &Relays) -> String {
    let names = plain(&relays.leaders.join(", "));
    match relays.lanes {
        _ if relays.leaders.is_empty() => "none".to_owned(),
        1 => names,
        lanes => format!("{names} ({} of {lanes} lanes)", relays.lanes_led),
    }
}

fn backlog(backlog: &Backlog) -> String {
    let about = if backlog.is_estimate { "about " } else { "" };
    match (backlog.events, backlog.oldest_age_seconds) {
        (0, _) => "none".to_owned(),
        (events, None) => format!("{about}{events} unsent"),
        (events, Some(age)) => {
            format!("{about}{events} unsent, the oldest for {}", format_seconds(age))
        }
    }
}

fn inbox(inbox: &InboxHealth) -> String {
    let Some(oldest) = &inbox.oldest else { return "all processed".to_owned() };
    let age = oldest.age_seconds.map(|age| format!(" for {}", format_seconds(age)));
    format!(
        "{}{} unprocessed, {} failing; the oldest, {}, has waited{}",
        if inbox.is_estimate { "at least " } else { "" },
        inbox.unprocessed,
        inbox.failing,
        plain(&oldest.id),
        age.unwrap_or_default()
    )
}

fn stuck(event: &StuckEvent) -> String {
    let key = event.key.as_ref().map(|key| format!(", key {key}")).unwrap_or_default();
    plain(&format!(
        "{} (topic {}{key}), {} old, {} waiting behind: {}",
        event.id.as_deref().unwrap_or("no id"),
        event.topic,
        format_seconds(event.age_seconds),
        event.waiting,
        event.answer.as_deref().unwrap_or("no failure, but slow"),
    ))
}

fn binlog(binlog: &BinlogHealth) -> String {
    let position = plain(&binlog.position);
    if binlog.is_lost {
        return format!("{position}: lost");
    }
    let bytes = binlog.lag_bytes.map(|lag| format_bytes(lag) + " and ").unwrap_or_default();
    let headroom = match binlog.headroom_seconds {
        Some(left) => format!("kept for another {}", format_seconds(left as f64)),
        None => "no known expiry".to_owned(),
    };
    format!("{position}: lag {bytes}{}, {headroom}", format_seconds(binlog.lag_seconds))
}

fn slot(slot: &SlotHealth) -> String {
    let name = plain(&slot.name);
    if slot.is_lost {
        return format!("{name}: lost");
    }
    let headroom = match slot.headroom_bytes.zip(slot.cap_bytes) {
        Some((left, cap)) => {
            format!("headroom {} under a cap of {}", format_bytes(left), format_bytes(cap))
        }
        None => "no cap".to_owned(),
    };
    let (lag, held) = (format_bytes(slot.lag_bytes), format_bytes(slot.retained_bytes));
    format!("{name}: lag {lag}, holds back {held} of WAL, {headroom}")
}
