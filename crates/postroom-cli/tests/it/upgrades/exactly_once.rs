//! A checkpoint that format 1 committed still keeps events from being sent twice.

use anyhow::Result;
use testkit::Kafka;

use super::frozen::{Frozen, dialect};
use super::released::Released;
use crate::fixture::Source;

// Each fixture's topics have fixed names, so only one test can load it.
from_every_source!(events_that_were_delivered_but_not_marked_are_not_sent_again);

async fn events_that_were_delivered_but_not_marked_are_not_sent_again(
    source: Source,
) -> Result<()> {
    let (kafka, mode) = (Kafka::shared().await?, source.mode());
    let released = Released::load(source, &format!("exactly-once-{mode}"), &kafka.url()).await?;
    let database = &released.outbox.database;
    let (frozen, prefix) = (Frozen::of(database), format!("{}-{mode}", dialect(database)));
    let delivered = frozen.load_topic(kafka, &format!("{prefix}-events")).await?;
    frozen.load_topic(kafka, &format!("{prefix}-checkpoints")).await?;
    released.check_bound_to(&kafka.url()).await?;

    let once = released.command("run --exactly-once --once").flag("--to", kafka.url());
    for _ in 0..2 {
        once.succeeds().await?;
        assert_eq!(released.outbox.unsent().await?, 0);
    }
    released.ledger(&[1, 2, 3, 4, 5]).check_exactly_once(&kafka.read(&delivered[0].topic).await?)
}
