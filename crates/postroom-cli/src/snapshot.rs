//! `postroom snapshot`: having a capture send tables' rows again, beside their changes.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use postroom_engine::cli::{Admin, SnapshotReport, format_seconds};

use crate::args::RouteArgs;
use crate::failure::Failure;
use crate::listing::{self, plain};
use crate::routes;

const CONFIG_ENDINGS: [&str; 5] = ["toml", "json", "properties", "yaml", "yml"];
const WAIT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub(crate) enum SnapshotCommand {
    /// Ask the route's relay for the tables' rows, or with --where for some of them
    Start(StartArgs),
    /// Show how far the unfinished snapshots have got
    Status(StatusArgs),
    /// Give unfinished snapshots up
    Cancel(Tables),
}

#[derive(Args)]
pub(crate) struct StartArgs {
    /// Show their progress until they are delivered
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    tables: Tables,
}

#[derive(Args)]
pub(crate) struct StatusArgs {
    /// Print a JSON line for each snapshot
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tables: Tables,
}

#[derive(Args)]
pub(crate) struct Tables {
    #[command(flatten)]
    route: RouteArgs,
    /// Captured tables, in which * stands for any characters [default: all]
    #[arg(value_name = "TABLE")]
    names: Vec<String>,
}

impl Tables {
    /// The config file is optional too, so a word is told from it by what it is.
    fn open(mut self) -> Result<(Admin, Vec<String>), Failure> {
        let is_config = |word: &String| {
            let ending = Path::new(word).extension().and_then(|ending| ending.to_str());
            Path::new(word).is_file()
                && (word.contains('/') || ending.is_some_and(|it| CONFIG_ENDINGS.contains(&it)))
                || word.contains('/') && !word.contains('"')
        };
        let from_variable = std::env::var("POSTROOM_CONFIG").ok();
        let first = self.route.config.take().map(|path| path.to_string_lossy().into_owned());
        let words =
            first.filter(|word| Some(word) != from_variable.as_ref()).into_iter().chain(self.names);
        let (mut files, names): (Vec<_>, Vec<_>) = words.partition(is_config);
        if files.len() > 1 {
            return Err(Failure::usage("several config files were given", "give the route's one"));
        }
        self.route.config = files.pop().or(from_variable).map(Into::into);
        // The route's state says which tables it captures.
        if self.route.config.is_none() && self.route.capturing.capture.is_empty() {
            self.route.capturing.capture.push("*.*".to_owned());
        }
        Ok((Admin::new(&routes::load_one(&self.route)?)?, names))
    }
}

pub(crate) async fn execute(command: SnapshotCommand) -> Result<ExitCode, Failure> {
    let admin = match command {
        SnapshotCommand::Start(StartArgs { wait, tables }) => {
            let (admin, names) = tables.open()?;
            let tables = admin.start_snapshots(&names).await?;
            tracing::info!(
                "asked for a snapshot of {}; the route's relay takes it up",
                tables.join(", ")
            );
            if wait {
                follow(&admin, &names).await?;
            }
            admin
        }
        SnapshotCommand::Status(StatusArgs { json, tables }) => {
            let (admin, names) = tables.open()?;
            let snapshots = admin.snapshots(&names).await?;
            if snapshots.is_empty() {
                tracing::info!("no snapshot is unfinished");
            }
            let line =
                |it| if json { serde_json::json!(it).to_string() } else { describe(it) } + "\n";
            listing::print(&snapshots.iter().map(line).collect::<String>())?;
            admin
        }
        SnapshotCommand::Cancel(tables) => {
            let (admin, names) = tables.open()?;
            let cancelled = admin.cancel_snapshots(&names).await?;
            if cancelled.is_empty() {
                tracing::warn!("no snapshot is unfinished, so none is cancelled");
            }
            for SnapshotReport { table, reason, .. } in cancelled {
                tracing::info!(
                    "cancelled the snapshot of {table}, which was pending because {reason}"
                );
            }
            admin
        }
    };
    admin.close().await;
    Ok(ExitCode::SUCCESS)
}

async fn follow(admin: &Admin, names: &[String]) -> Result<(), Failure> {
    let mut shown = String::new();
    loop {
        let snapshots = admin.snapshots(names).await?;
        let Some(furthest) = snapshots.iter().max_by_key(|it| (it.problem.is_some(), it.rows))
        else {
            tracing::info!("no snapshot is unfinished");
            return Ok(());
        };
        if std::mem::replace(&mut shown, describe(furthest)) != shown {
            tracing::info!("{shown}");
        }
        tokio::time::sleep(WAIT_INTERVAL).await;
    }
}

pub(crate) fn describe(snapshot: &SnapshotReport) -> String {
    let SnapshotReport { table, state, rows, reason, .. } = snapshot;
    let part = |text: Option<String>| text.unwrap_or_default();
    plain(&format!(
        "{table}{}: {state}, {rows}{} rows{}; because {reason}{}",
        part(snapshot.condition.as_ref().map(|sql| format!(" where {sql}"))),
        part(snapshot.estimated_rows.map(|all| format!(" of about {all}"))),
        part(snapshot.seconds_left.map(|seconds| format!(", {} left", format_seconds(seconds)))),
        part(snapshot.problem.as_ref().map(|problem| format!("; {problem}"))),
    ))
}
