//! `postroom inbox`: the events that are stored for the application's workers.

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use comfy_table::{ContentArrangement, Table, presets};
use postroom_engine::Route;
use postroom_engine::cli::{InboxAdmin, InboxEvent, InboxPage, InboxSelection, format_seconds};
use serde_json::json;

use crate::args::RouteArgs;
use crate::failure::Failure;
use crate::listing::plain;
use crate::parked::cell;
use crate::routes;

#[derive(Subcommand)]
pub(crate) enum InboxCommand {
    /// List unprocessed events, oldest first
    List(ListArgs),
    /// Print stored events with their payloads, as JSON lines
    Show(ShowArgs),
    /// Let the workers take failing events again now
    Retry(Selected),
    /// Give failing events up for good, which lets the later events of their keys go
    Skip(SkipArgs),
}

#[derive(Args)]
pub(crate) struct ListArgs {
    /// Only the events with this key
    #[arg(long)]
    key: Option<String>,
    /// Only the events that a worker has failed
    #[arg(long)]
    failing: bool,
    /// How many events to list
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print a JSON line for each event
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    route: RouteArgs,
}

#[derive(Args)]
pub(crate) struct ShowArgs {
    /// How many events to show
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    selected: Selected,
}

#[derive(Args)]
pub(crate) struct SkipArgs {
    /// With --key or --all, give up the events that only wait, too
    #[arg(long, conflicts_with = "id")]
    with_waiting: bool,
    #[command(flatten)]
    selected: Selected,
}

#[derive(Args)]
pub(crate) struct Selected {
    #[command(flatten)]
    events: Events,
    #[command(flatten)]
    route: RouteArgs,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Events {
    /// The event with this id, as `list` gives it; may be repeated
    #[arg(long)]
    id: Vec<String>,
    /// The unprocessed events with this key
    #[arg(long)]
    key: Option<String>,
    /// All unprocessed events
    #[arg(long)]
    all: bool,
}

impl Selected {
    fn open(self) -> Result<(InboxAdmin, InboxSelection), Failure> {
        let selection = match self.events {
            Events { all: true, .. } => InboxSelection::All,
            Events { key: Some(key), .. } => InboxSelection::Key(key),
            Events { id, .. } => InboxSelection::Ids(id),
        };
        let inbox = InboxAdmin::new(&routes::load_one(&self.route)?)?;
        Ok((inbox.ok_or_else(no_inbox)?, selection))
    }
}

fn no_inbox() -> Failure {
    Failure::usage("no inbox was given", "pass the URL of its database as --to")
}

pub(crate) async fn execute(command: InboxCommand) -> Result<ExitCode, Failure> {
    match command {
        InboxCommand::List(args) => list_all(&routes::load(&args.route)?, &args).await?,
        InboxCommand::Show(ShowArgs { limit, selected }) => {
            let (inbox, selection) = selected.open()?;
            for shown in inbox.show(&selection, InboxPage::first(limit)).await? {
                writeln!(stdout(), "{}", json!(shown))?;
            }
            inbox.close().await;
        }
        InboxCommand::Retry(selected) => {
            let (inbox, selection) = selected.open()?;
            match inbox.retry(&selection).await? {
                0 => tracing::warn!("none of the selected events is failing, so none is retried"),
                count => tracing::info!("events for the workers to try again: {count}"),
            }
            inbox.close().await;
        }
        InboxCommand::Skip(SkipArgs { with_waiting, selected }) => {
            let (inbox, selection) = selected.open()?;
            match inbox.skip(&selection, with_waiting).await? {
                0 if !with_waiting && !matches!(selection, InboxSelection::Ids(_)) => {
                    tracing::warn!(
                        fix = "--with-waiting skips those that only wait",
                        "none of the selected events is failing, so none is skipped"
                    )
                }
                count => tracing::info!("events skipped: {count}"),
            }
            inbox.close().await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A file's other routes are passed over.
async fn list_all(routes: &[Route], args: &ListArgs) -> Result<(), Failure> {
    let inboxes = routes.iter().map(InboxAdmin::new).collect::<Result<Vec<_>, _>>()?;
    if inboxes.iter().all(Option::is_none) {
        return Err(no_inbox());
    }
    for inbox in inboxes.iter().flatten() {
        list(inbox, args).await?;
        inbox.close().await;
    }
    Ok(())
}

async fn list(inbox: &InboxAdmin, args: &ListArgs) -> Result<(), Failure> {
    let selection = args.key.clone().map_or(InboxSelection::All, InboxSelection::Key);
    // One more tells whether the list is whole.
    let page = InboxPage::first(args.limit.saturating_add(1));
    let mut events =
        inbox.list(&selection, InboxPage { only_failing: args.failing, ..page }).await?;
    let is_cut_short = events.len() > args.limit as usize;
    events.truncate(args.limit as usize);
    if args.json {
        events.iter().try_for_each(|event| writeln!(stdout(), "{}", json!(event)))?;
    } else if !events.is_empty() {
        writeln!(stdout(), "{}", table(&events).trim_fmt())?;
    }
    if is_cut_short {
        tracing::info!("there are more; raise --limit to list them");
    } else if events.is_empty() {
        tracing::info!("no event is {}", if args.failing { "failing" } else { "unprocessed" });
        if args.route.config.is_none() {
            for other in inbox.other_consumers().await? {
                let other = plain(&other);
                tracing::warn!(
                    "consumer \"{other}\" has unprocessed events; name it with --consumer"
                );
            }
        }
    }
    Ok(())
}

fn table(events: &[InboxEvent]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    table.set_header([
        "CONSUMER",
        "ID",
        "AGE",
        "TOPIC",
        "KEY",
        "ATTEMPTS",
        "RETRY IN",
        "LAST ERROR",
    ]);
    for event in events {
        let cells = [
            Some(event.consumer.clone()),
            Some(event.id.clone()),
            event.age_seconds.map(format_seconds),
            event.topic.clone(),
            event.key.clone(),
            Some(event.attempts.to_string()),
            event.retry_in_seconds.map(format_seconds),
            event.last_error.clone(),
        ];
        table.add_row(cells.map(|text| cell(text.as_deref().unwrap_or("-"))));
    }
    table
}
