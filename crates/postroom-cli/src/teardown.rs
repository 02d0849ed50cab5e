//! `postroom teardown`: shows what postroom created for a route, and removes it when told to.

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Args;
use postroom_engine::cli::Admin;

use crate::args::RouteArgs;
use crate::failure::Failure;
use crate::routes;

#[derive(Args)]
pub(crate) struct TeardownArgs {
    /// Remove what is shown
    #[arg(long)]
    yes: bool,
    /// Go on even if events are parked, or unread in the slot or the binlog
    #[arg(long)]
    discard_events: bool,
    #[command(flatten)]
    route: RouteArgs,
}

pub(crate) async fn execute(args: TeardownArgs) -> Result<ExitCode, Failure> {
    let admin = Admin::new(&routes::load_one(&args.route)?)?;
    let plan = admin.plan_teardown().await?;
    let removals: Vec<_> = plan.removals().map(str::to_owned).collect();
    for (verb, things) in
        [("remove", &removals), ("discard", &plan.losses), ("keep", &plan.leftovers)]
    {
        things.iter().try_for_each(|thing| writeln!(stdout(), "{verb:8}{thing}"))?;
    }
    if removals.is_empty() {
        tracing::info!("there is nothing to remove");
    } else if !args.yes {
        tracing::info!("nothing was changed; pass --yes to do this");
    } else if !plan.losses.is_empty() && !args.discard_events {
        return Err(Failure::failed(
            "the route has events that it has not delivered, so nothing was changed",
            "deliver them with `postroom run --once` and `postroom parked retry`, or pass \
             --discard-events",
        ));
    } else {
        admin.tear_down(&plan).await?;
    }
    admin.close().await;
    Ok(ExitCode::SUCCESS)
}
