//! Processes that die at the worst moment.

use anyhow::Result;
use testkit::{Kafka, Postgres, Row, Workload};

use crate::fixture::{Outbox, Source};

from_every_source!(twenty_kills_and_a_broker_restart_under_concurrent_writers);

in_both_modes!(
    the_relay_outlives_a_database_crash,
    a_kill_halfway_through_the_rows_of_one_copy,
    a_kill_halfway_through_the_first_backlog,
    what_the_broker_never_acknowledged_is_sent_again,
);

async fn twenty_kills_and_a_broker_restart_under_concurrent_writers(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let kafka = Kafka::private().await?;
    kafka.create_topic(&outbox.topic(), 4).await?;
    let run = outbox.run_to(&kafka.url());

    let mut writers = outbox.start_writers().await?;
    for round in 0..20 {
        let relay = run.spawn()?;
        // Every fourth relay dies wherever it happens to be, which may be its first start-up.
        if round % 4 != 0 {
            outbox.wait_for_progress(&relay).await?;
        }
        // Others live to move the slot, so that one moved too far would show as a loss.
        if round % 4 == 1 && source == Source::Tail {
            outbox.wait_until_confirmed(&relay).await?;
        }
        if round == 10 {
            kafka.crash().await?;
            writers.wait_for_more(50).await?;
            kafka.start().await?;
            outbox.wait_for_progress(&relay).await?;
        }
        writers.wait_for_more(fastrand::usize(1..30)).await?;
        relay.kill().await?;
    }
    let ledger = writers.finish().await?;

    outbox.finish(run.start().await?).await?;
    assert_eq!(outbox.parked().await?, 0);
    let verdict = ledger.check(&kafka.read(&outbox.topic()).await?)?;
    println!("{} events: {verdict}", ledger.len());
    Ok(())
}

async fn the_relay_outlives_a_database_crash(source: Source) -> Result<()> {
    let cluster = Postgres::private().await?;
    let restart = async |is_clean| {
        if is_clean {
            cluster.stop().await?
        } else {
            cluster.crash().await?
        }
        cluster.start().await
    };
    outlives_restarts(Outbox::on(&cluster, source).await?, restart).await
}

/// A crash of the server and then a clean restart, under load.
pub(crate) async fn outlives_restarts(
    outbox: Outbox,
    restart: impl AsyncFn(bool) -> Result<()>,
) -> Result<()> {
    let relay = outbox.run().start().await?;
    let workload = Workload { expect_outages: true, ..Workload::default() };
    let mut writers = workload.start(&outbox.database).await?;
    for is_clean in [false, true] {
        outbox.wait_for_progress(&relay).await?;
        restart(is_clean).await?;
        writers.wait_for_more(100).await?;
    }
    let ledger = writers.finish().await?;
    ledger.check(&outbox.finish(relay).await?).map(drop)
}

/// The rows of one COPY share a few LSNs, so a relay that resumed by LSN would skip some.
async fn a_kill_halfway_through_the_rows_of_one_copy(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.drain().await?;
    let rows = outbox.rows(6000);
    Postgres::shared().await?.psql(&outbox.database, &copy_script(&rows)).await?;
    outbox.ledger.commit(&rows);
    kill_halfway_then_drain(&outbox).await
}

/// When tailing, this is the snapshot of a new slot, which is gone after the kill.
async fn a_kill_halfway_through_the_first_backlog(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(6000).await?;
    kill_halfway_then_drain(&outbox).await
}

fn copy_script(rows: &[Row]) -> String {
    let lines: Vec<_> = rows.iter().map(|row| row.values().join("\t")).collect();
    let columns = "id, aggregate_type, aggregate_id, event_type, payload";
    format!("COPY outbox ({columns}) FROM STDIN;\n{}\n\\.\n", lines.join("\n"))
}

async fn kill_halfway_then_drain(outbox: &Outbox) -> Result<()> {
    let (relay, mut stdout) = outbox.run().spawn_piped()?;
    let mut records = stdout.read(outbox.ledger.len() / 2).await?;
    relay.kill().await?;
    records.extend(stdout.read_to_end().await?);
    assert!(records.len() < outbox.ledger.len(), "the full pipe held the relay back");

    records.extend(outbox.drain().await?);
    assert_eq!(outbox.unsent().await?, 0);
    outbox.ledger.check(&records).map(drop)
}

async fn what_the_broker_never_acknowledged_is_sent_again(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let (kafka, topic) = (outbox.kafka().await?, outbox.topic());
    let link = kafka.behind_proxy().await?;
    let relay = outbox.run_to(&link.url()).start().await?;
    outbox.write(10).await?;
    outbox.wait_until_sent(&relay).await?;

    link.proxy.withhold_replies();
    let unacknowledged = outbox.rows(10);
    outbox.commit(&unacknowledged).await?;
    let has_arrived = async || Ok(kafka.read(&topic).await?.len() > 10);
    relay.wait_until("the broker has some of them", has_arrived).await?;
    relay.kill().await?;
    assert_eq!(outbox.unsent().await?, unacknowledged.len());

    link.proxy.heal();
    outbox.run_to(&link.url()).arg("--once").succeeds().await?;
    let verdict = outbox.ledger.check(&kafka.read(&topic).await?)?;
    assert!(unacknowledged.iter().any(|row| verdict.repeated.contains(&row.id)));
    Ok(())
}
