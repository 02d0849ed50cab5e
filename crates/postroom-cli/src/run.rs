//! `postroom run`: every route at once, until they finish, one fails, or a signal comes.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use postroom_engine::cli::{CancellationToken, Monitor};
use postroom_engine::{Route, Summary};
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::failure::Failure;
use crate::listen::{self, ListenArgs};
use crate::signals::StopSignals;

const EXIT_PARKED: u8 = 3;
/// Routes stop well within this. Leaving without them loses nothing.
const STOP_TIME_LIMIT: Duration = Duration::from_secs(15);

pub(crate) async fn all(routes: Vec<Route>, listening: &ListenArgs) -> Result<ExitCode, Failure> {
    let is_one_of_several = routes.len() > 1;
    let blame = move |route: &Route, error: postroom_engine::Error| match is_one_of_several {
        true => Failure::from(error).within(format!("route \"{}\"", route.name())),
        false => Failure::from(error),
    };
    routes.iter().try_for_each(|route| route.validate().map_err(|error| blame(route, error)))?;

    let mut signals = StopSignals::catch()?;
    let stop = CancellationToken::new();
    let mut running = JoinSet::new();
    let routes: Vec<_> = routes.into_iter().map(|route| (route, Arc::default())).collect();
    listen::beside_relays(listening, &routes).await?;
    for (route, monitor) in routes {
        let span = tracing::info_span!("route", name = %route.name());
        let stop = stop.clone();
        running.spawn(
            async move { one(&route, &stop, &monitor).await.map_err(|e| blame(&route, e)) }
                .instrument(span),
        );
    }

    let (mut failed, mut has_parked) = (None, false);
    let mut overdue = std::pin::pin!(async {
        stop.cancelled().await;
        tokio::time::sleep(STOP_TIME_LIMIT).await;
    });
    loop {
        tokio::select! {
            () = signals.next() => stop.cancel(),
            () = &mut overdue => break,
            ended = running.join_next() => match ended.map(|e| e.map_err(std::io::Error::from)?) {
                None => break,
                Some(Ok(summary)) => has_parked |= summary.still_parked > Some(0),
                Some(Err(failure)) => {
                    failed = Some(failure.report());
                    // A process that ran on with one route dead would look healthy to its supervisor.
                    stop.cancel();
                }
            },
        }
    }
    Ok(failed.unwrap_or(if has_parked { ExitCode::from(EXIT_PARKED) } else { ExitCode::SUCCESS }))
}

async fn one(
    route: &Route,
    stop: &CancellationToken,
    monitor: &Monitor,
) -> postroom_engine::Result<Summary> {
    let summary = route.run(stop, monitor).await?;
    let ending = if stop.is_cancelled() { "stopped" } else { "done" };
    tracing::info!("{ending}; events delivered: {}", summary.delivered);
    if let Some(parked @ 1..) = summary.still_parked {
        tracing::warn!("events parked: {parked}; `postroom parked list` shows them");
    }
    Ok(summary)
}
