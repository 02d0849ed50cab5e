//! `postroom replay`: sent events that are still in the outbox, once more.

use std::process::ExitCode;

use clap::Args;
use postroom_engine::cli::{ReplayFilter, Replayed};

use crate::args::RouteArgs;
use crate::failure::Failure;
use crate::routes;

#[derive(Args)]
pub(crate) struct ReplayArgs {
    #[command(flatten)]
    events: Retained,
    #[command(flatten)]
    route: RouteArgs,
}

#[derive(Args)]
#[group(required = true)]
struct Retained {
    /// Events written from this time on: 2026-03-01T14:30:00Z, 2026-03-01 (UTC), or 90min (ago)
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Events written before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Events with this key; may be repeated
    #[arg(long)]
    key: Vec<String>,
    /// Events of this type; may be repeated
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Vec<String>,
    /// Every retained event
    #[arg(long, conflicts_with_all = ["since", "until", "key", "event_type"])]
    all: bool,
}

pub(crate) async fn execute(args: ReplayArgs) -> Result<ExitCode, Failure> {
    let Retained { since, until, key, event_type, all: _ } = args.events;
    let filter = ReplayFilter::new(since.as_deref(), until.as_deref(), key, event_type)?;
    let Replayed { sent, undelivered, rejected } =
        routes::load_one(&args.route)?.replay(&filter).await?;
    tracing::info!("events replayed: {sent}");
    if undelivered > 0 {
        tracing::warn!("events left out because they are parked or were dropped: {undelivered}");
    }
    if rejected > 0 {
        return Err(Failure::failed(
            format!("events rejected: {rejected}"),
            "fix the causes given above, and replay them again",
        ));
    }
    Ok(ExitCode::SUCCESS)
}
