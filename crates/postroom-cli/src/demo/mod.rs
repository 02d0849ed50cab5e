//! `postroom demo`: one lunch service, built four ways, whose processes are killed at random.
//!
//! Nothing is staged. Every design has the same pause between an order's two writes, each process
//! gets SIGKILL at a random moment, and the results are counted from the databases afterwards.

mod design;
mod parts;
mod report;
mod trial;

use std::io::Write;
use std::process::ExitCode;

use futures_util::future::try_join_all;

use self::design::Design;
use self::parts::Part;
use self::report::Progress;
use crate::failure::Failure;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(clap::Args)]
pub(crate) struct DemoArgs {
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
    /// What a child process is to be, in the current folder
    #[arg(long, hide = true, requires = "design")]
    part: Option<Part>,
    #[arg(long, hide = true, requires = "part")]
    design: Option<Design>,
}

pub(crate) async fn run(args: DemoArgs) -> std::result::Result<ExitCode, Failure> {
    let work = async {
        match args.part.zip(args.design) {
            Some((part, design)) => part.play(design).await,
            None => compare(args.json).await,
        }
    };
    // Dropping the work kills the children and removes the files.
    tokio::select! {
        biased;
        interrupt = tokio::signal::ctrl_c() => interrupt?,
        done = work => done.map_err(std::io::Error::other)?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn compare(as_json: bool) -> Result<()> {
    if !as_json {
        writeln!(std::io::stdout(), "{}", report::INTRODUCTION)?;
    }
    let progress = Progress::new();
    let trials = Design::ALL.map(|design| trial::run(design, progress.of(design)));
    let tallies = try_join_all(trials).await?;
    let text = if as_json { report::json(&tallies) } else { report::table(&tallies) };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
