//! A session of a route that reads from Kafka. Its state is in its sink's database, if there is one.

use std::sync::Arc;

use super::Run;
use crate::Result;
use crate::chores::Chores;
use crate::pipeline::{Ending, ParkingLot, Source};
use crate::source::kafka::{KafkaSource, Subscription};

/// Returns how many records are parked, if the source came to an end.
pub(super) async fn session(run: &Run<'_>, subscription: &Arc<Subscription>) -> Result<u64> {
    let open = async {
        let (opened, lot) = run.open_with_lot().await?;
        let chores = Chores::of_inbox(run.route, opened.home.as_ref()).await?;
        Ok((opened, lot, chores, KafkaSource::open(subscription).await?))
    };
    let Some((mut opened, lot, chores, source)) = run.unless_stopped(open).await? else {
        return Ok(0);
    };
    run.note_relaying(format!("{subscription} to {}", run.destination));

    let parking_lot = lot.as_ref().map(|lot| lot as &dyn ParkingLot);
    let ending = tokio::select! {
        ending = run.pipeline(&source, &mut *opened.sink, parking_lot).run(run.stop) => ending,
        never = chores.repeat(run.route) => match never {},
    };
    source.close().await?;
    match (ending?, lot) {
        (Ending::Finished, Some(lot)) => {
            run.stop.run_until_cancelled(chores.once()).await;
            lot.count().await
        }
        _ => Ok(0),
    }
}
