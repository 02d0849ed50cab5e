//! `postroom parked`: the events that were rejected, and those that wait behind them.

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use comfy_table::{ContentArrangement, Table, presets};
use postroom_engine::cli::{Admin, Dropped, EventState, Page, Parked, ParkedEvent, Selection};
use serde_json::json;

use crate::args::RouteArgs;
use crate::failure::Failure;
use crate::{routes, tenants};

const MAX_CELL_CHARS: usize = 200;

#[derive(Subcommand)]
pub(crate) enum ParkedCommand {
    /// List parked events, oldest first
    List(ListArgs),
    /// Print parked events with their records, as JSON lines
    Show(ShowArgs),
    /// Have the relay stop trying a stuck event, and park it
    Add(AddArgs),
    /// Have the relay try rejected events again, and then those that wait behind them
    Retry(Selected),
    /// Give rejected events up for good, and have the relay send those that wait behind them
    Drop(DropArgs),
}

#[derive(Args)]
pub(crate) struct ListArgs {
    /// Only the events with this key
    #[arg(long)]
    key: Option<String>,
    /// How many events to list
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// How many to pass over first
    #[arg(long, default_value_t = 0, value_name = "N")]
    offset: u32,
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
pub(crate) struct AddArgs {
    /// The event with this id, as `postroom status` names it; may be repeated
    #[arg(long, required = true)]
    id: Vec<String>,
    #[command(flatten)]
    route: RouteArgs,
}

#[derive(Args)]
pub(crate) struct DropArgs {
    /// With --key or --all, give up the events that only wait, too
    #[arg(long, conflicts_with_all = ["id", "row"])]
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
    /// The event with this id; may be repeated
    #[arg(long)]
    id: Vec<String>,
    /// The event in this row of `parked list`, where several have one id; may be repeated
    #[arg(long, value_name = "N")]
    row: Vec<i64>,
    /// The events with this key
    #[arg(long)]
    key: Option<String>,
    /// All of the route's parked events
    #[arg(long)]
    all: bool,
}

impl Selected {
    async fn open(self) -> Result<(Vec<Admin>, Selection), Failure> {
        let selection = match self.events {
            Events { all: true, .. } => Selection::All,
            Events { key: Some(key), .. } => Selection::Key(key),
            Events { row, .. } if !row.is_empty() => Selection::Numbers(row),
            Events { id, .. } => Selection::Ids(id),
        };
        Ok((tenants::with_parked(&routes::load_one(&self.route)?, &selection).await?, selection))
    }
}

pub(crate) async fn execute(command: ParkedCommand) -> Result<ExitCode, Failure> {
    match command {
        ParkedCommand::List(args) => {
            for route in routes::load(&args.route)? {
                // Together they keep one pool open.
                let admins: Vec<_> =
                    tenants::of(&route).await?.iter().map(Admin::new).collect::<Result<_, _>>()?;
                for admin in &admins {
                    list(admin, &args, route.has_tenants()).await?;
                }
                futures_util::future::join_all(admins.into_iter().map(Admin::close)).await;
            }
        }
        ParkedCommand::Show(ShowArgs { limit, selected }) => {
            let (admins, selection) = selected.open().await?;
            for admin in admins {
                for shown in admin.show_parked(&selection, limit).await? {
                    writeln!(stdout(), "{}", json!(shown))?;
                }
                admin.close().await;
            }
        }
        ParkedCommand::Add(AddArgs { id: ids, route }) => {
            let route = routes::load_one(&route)?;
            for id in ids {
                for admin in tenants::with_undelivered(&route, &id).await? {
                    match admin.park(&id).await? {
                        Parked::Done => tracing::info!("event {id} is parked"),
                        Parked::Requested => tracing::info!(
                            "the route's relay will park event {id} when it next comes to it"
                        ),
                    }
                    admin.close().await;
                }
            }
        }
        ParkedCommand::Retry(selected) => {
            let (admins, selection) = selected.open().await?;
            for admin in admins {
                match admin.retry_parked(&selection).await? {
                    0 => tracing::warn!(
                        "none of the selected events is rejected, so none is retried"
                    ),
                    count => tracing::info!("events for the route's relay to try again: {count}"),
                }
                admin.close().await;
            }
        }
        ParkedCommand::Drop(DropArgs { with_waiting, selected }) => {
            let (admins, selection) = selected.open().await?;
            for admin in admins {
                let Dropped { count, too_late } =
                    admin.drop_parked(&selection, with_waiting).await?;
                tracing::info!("events dropped: {count}");
                if too_late > 0 {
                    tracing::warn!(
                        "events that it is too late to drop, since a relay may be sending them: {too_late}"
                    );
                }
                admin.close().await;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(admin: &Admin, args: &ListArgs, is_tenant: bool) -> Result<(), Failure> {
    let selection = args.key.clone().map_or(Selection::All, Selection::Key);
    let page = Page { offset: args.offset, limit: args.limit };
    let (route, parked) = (admin.route_name(), admin.list_parked(&selection, page).await?);
    if is_tenant && parked.rejected + parked.waiting == 0 {
        return Ok(());
    }
    if args.json {
        for event in &parked.events {
            let mut line = json!(event);
            line["route"] = route.into();
            writeln!(stdout(), "{line}")?;
        }
    } else if !parked.events.is_empty() {
        if is_tenant {
            writeln!(stdout(), "{}", cell(route))?;
        }
        writeln!(stdout(), "{}", table(&parked.events).trim_fmt())?;
    }
    let (rejected, waiting) = (parked.rejected, parked.waiting);
    let is_cut_short = rejected + waiting > u64::from(args.offset) + parked.events.len() as u64;
    let more = if is_cut_short { "; --limit and --offset list more" } else { "" };
    tracing::info!("route \"{route}\": {rejected} rejected, {waiting} waiting{more}");
    if rejected + waiting == 0 && args.route.config.is_none() {
        for other in admin.others_with_parked().await? {
            tracing::warn!("{other} has parked events; give its flags, and name it with --name");
        }
    }
    Ok(())
}

fn table(events: &[ParkedEvent]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    table.set_header(["ID", "ROW", "PARKED AT", "TOPIC", "KEY", "REASON"]);
    for ParkedEvent { id, place, state, topic, key, reason, .. } in events {
        let no_reason =
            if *state == EventState::Retrying { "(being retried)" } else { "(waiting)" };
        let (key, reason) = (key.as_deref().unwrap_or("-"), reason.as_deref().unwrap_or(no_reason));
        table.add_row([id, &place.row.to_string(), &place.parked_at, topic, key, reason].map(cell));
    }
    table
}

/// An event's text stays on its line, and can't command the terminal.
pub(crate) fn cell(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    let mut chars = text.chars();
    let cell: String = chars.by_ref().take(MAX_CELL_CHARS).map(shown).collect();
    cell + if chars.next().is_some() { "…" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_one_short_line_of_plain_text() {
        assert_eq!(cell("é\n\u{1b}[2J"), r"é\n\u{1b}[2J");
        assert_eq!(cell(&"x".repeat(999)).chars().count(), MAX_CELL_CHARS + 1);
    }
}
