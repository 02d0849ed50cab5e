//! A session of a route that reads from Kafka. Its state is in its sink's database, if there is one.

use std::sync::Arc;

use super::Run;
use crate::Result;
use crate::pipeline::{Ending, ParkingLot, Source};
use crate::source::kafka::{KafkaSource, Subscription};

/// Returns how many records are parked, if the source came to an end.
pub(super) async fn session(run: &Run<'_>, subscription: &Arc<Subscription>) -> Result<u64> {
    let open = async {
        let (opened, lot) = run.open_with_lot().await?;
        Ok((opened, lot, KafkaSource::open(subscription).await?))
    };
    let Some((mut opened, lot, source)) = run.unless_stopped(open).await? else { return Ok(0) };
    run.note_relaying(format!("{subscription} to {}", run.destination));

    let parking_lot = lot.as_ref().map(|lot| lot as &dyn ParkingLot);
    let ending = run.pipeline(&source, &mut *opened.sink, parking_lot).run(run.stop).await;
    source.close().await?;
    match (ending?, lot) {
        (Ending::Finished, Some(lot)) => lot.count().await,
        _ => Ok(0),
    }
}
