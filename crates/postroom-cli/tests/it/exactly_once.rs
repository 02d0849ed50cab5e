//! `--exactly-once`, at the very moments that repeat events without it. `chaos` mixes them all.

use anyhow::Result;
use testkit::{Kafka, Postgres, Postroom};

use crate::fixture::{BARE_COLUMNS, Outbox, Source};

from_every_source!(kills_under_concurrent_writers_repeat_nothing);
also_from_a_binlog!(
    kills_under_concurrent_writers_repeat_nothing,
    a_kill_in_a_backlog_of_many_batches_repeats_nothing
);
with_sources!(other_events_under_old_ids_arrive: poll Poll, tail Tail, mysql MySql);
in_both_modes!(
    events_that_were_committed_but_not_marked_are_not_sent_again,
    a_frozen_leader_is_fenced,
    a_kill_in_a_backlog_of_many_batches_repeats_nothing,
    a_parked_event_and_those_behind_it_are_delivered_once,
);

fn run(outbox: &Outbox, kafka: &Kafka) -> Postroom {
    outbox.run_to(&kafka.url()).arg("--exactly-once")
}

async fn check(outbox: &Outbox, kafka: &Kafka) -> Result<()> {
    outbox.ledger.check_exactly_once(&kafka.read(&outbox.topic()).await?)
}

async fn checkpoint_topic(outbox: &Outbox) -> Result<String> {
    let id = outbox.database.value("SELECT id FROM postroom_routes").await?;
    Ok(format!("postroom.checkpoints.{id}"))
}

async fn kills_under_concurrent_writers_repeat_nothing(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let (kafka, mut writers) = (outbox.kafka().await?, outbox.start_writers().await?);
    for _ in 0..6 {
        let relay = run(&outbox, kafka).spawn()?;
        outbox.wait_for_progress(&relay).await?;
        writers.wait_for_more(fastrand::usize(1..30)).await?;
        relay.kill().await?;
    }
    outbox.ledger = writers.finish().await?;
    run(&outbox, kafka).arg("--once").succeeds().await?;
    check(&outbox, kafka).await
}

async fn events_that_were_committed_but_not_marked_are_not_sent_again(
    source: Source,
) -> Result<()> {
    // The lock is a write transaction, which creating any slot in the cluster would wait for.
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, source).await?;
    let kafka = outbox.kafka().await?;
    run(&outbox, kafka).arg("--once").succeeds().await?;
    outbox.write(20).await?;
    let mut holder = outbox.database.session().await?;
    holder.execute("BEGIN; SELECT FROM outbox FOR UPDATE").await?;

    let relay = run(&outbox, kafka).spawn()?;
    let have_arrived = async || Ok(kafka.read(&outbox.topic()).await?.len() == 20);
    relay.wait_until("Kafka has the events", have_arrived).await?;
    relay.kill().await?;
    // The server would go on with the dead relay's UPDATE once the lock is gone.
    let evict = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                 WHERE application_name = 'postroom'";
    outbox.database.execute(evict).await?;
    holder.execute("ROLLBACK").await?;
    assert_eq!(outbox.unsent().await?, 20);

    outbox.write(5).await?;
    run(&outbox, kafka).arg("--once").succeeds().await?;
    assert_eq!(outbox.unsent().await?, 0);
    check(&outbox, kafka).await
}

async fn a_frozen_leader_is_fenced(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let (kafka, mut writers) = (outbox.kafka().await?, outbox.start_writers().await?);
    let frozen = run(&outbox, kafka).start().await?;
    outbox.wait_for_progress(&frozen).await?;
    frozen.freeze()?;
    let next = run(&outbox, kafka).start().await?;
    outbox.wait_for_progress(&next).await?;
    frozen.thaw()?;
    frozen.wait_for_log("standing by").await?;
    writers.wait_for_more(20).await?;
    outbox.ledger = writers.finish().await?;
    outbox.finish(next).await?;
    check(&outbox, kafka).await
}

/// Killed in the first drain, with later rows in the slot, and then within one large transaction.
async fn a_kill_in_a_backlog_of_many_batches_repeats_nothing(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    for _ in 0..2 {
        let rows: Vec<_> = outbox.rows(700).into_iter().map(|row| row.with_size(60_000)).collect();
        // One statement would be too large for MySQL.
        let mut session = outbox.database.session().await?;
        session.execute("BEGIN").await?;
        for rows in rows.chunks(100) {
            session.execute(&testkit::insert_sql("outbox", rows)).await?;
        }
        session.execute("COMMIT").await?;
        outbox.ledger.commit(&rows);
        let (sent, relay) = (outbox.sent().await?, run(&outbox, kafka).spawn()?);
        relay.wait_until("rows are marked", async || Ok(outbox.sent().await? > sent)).await?;
        relay.kill().await?;
        outbox.write(10).await?;
        if source.tails() {
            outbox.write_and_delete().await?;
        }
        run(&outbox, kafka).arg("--once").succeeds().await?;
    }
    check(&outbox, kafka).await
}

async fn a_parked_event_and_those_behind_it_are_delivered_once(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    kafka.configure_topic(&outbox.topic(), "max.message.bytes", "50000").await?;
    outbox.commit(&[outbox.row("order1").with_size(100_000)]).await?;
    outbox.write(20).await?;
    run(&outbox, kafka).arg("--once").exits(3).await?;

    kafka.configure_topic(&outbox.topic(), "max.message.bytes", "1000000").await?;
    outbox.database.execute("UPDATE postroom_parked SET reason = NULL").await?;
    run(&outbox, kafka).arg("--once").succeeds().await?;
    check(&outbox, kafka).await
}

/// A slot's position is saved only now and then, so a crash moves it back.
#[tokio::test]
async fn what_a_slot_hands_out_again_after_a_database_crash_is_left_out() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let kafka = outbox.kafka().await?;
    let once = run(&outbox, kafka).args("--on-sent keep --start now --once");
    once.succeeds().await?;
    let slot = outbox.slots().await?.concat();
    let copy = |from, to| format!("SELECT pg_copy_logical_replication_slot('{from}', '{to}')");
    outbox.database.execute(&copy(&*slot, "behind")).await?;
    for _ in 0..3 {
        outbox.write(10).await?;
        once.succeeds().await?;
    }
    // The same, but for sure.
    outbox.database.execute(&format!("SELECT pg_drop_replication_slot('{slot}')")).await?;
    outbox.database.execute(&copy("behind", &slot)).await?;
    outbox.write(10).await?;
    once.succeeds().await?;
    check(&outbox, kafka).await
}

#[tokio::test]
async fn the_checkpoint_topic_must_be_compacted_and_keeps_one_memo() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let kafka = outbox.kafka().await?;
    let once = run(&outbox, kafka).arg("--once");
    for _ in 0..3 {
        outbox.write(5).await?;
        once.succeeds().await?;
    }
    let topic = checkpoint_topic(&outbox).await?;
    let latest: std::collections::HashMap<_, _> =
        kafka.read(&topic).await?.into_iter().map(|record| (record.key, record.value)).collect();
    assert_eq!(latest.values().flatten().count(), 2, "the last opening, and the last checkpoint");

    // This also puts every other setting back to the broker's default.
    kafka.configure_topic(&topic, "cleanup.policy", "compact").await?;
    once.exits(1).await?.explains(&[&topic, "too little", "max.message.bytes=2097152"])?;
    kafka.configure_topic(&topic, "cleanup.policy", "delete").await?;
    once.exits(1).await?.explains(&[&topic, "cleanup.policy=compact"])?;
    check(&outbox, kafka).await
}

#[tokio::test]
async fn what_it_cannot_promise_is_refused() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    let kafka = outbox.kafka().await?;
    outbox.write(1).await?;
    outbox
        .run()
        .arg("--exactly-once")
        .exits(2)
        .await?
        .explains(&["only for a route into Kafka"])?;
    run(&outbox, kafka).exits(1).await?.explains(&["--start now"])?;
    outbox.database.execute("DELETE FROM outbox").await?;
    run(&outbox, kafka).arg("--once").succeeds().await?;
    let polled = Outbox::new(Source::Poll).await?;
    run(&polled, kafka).args("--lanes 2").exits(2).await?.explains(&["--lanes"])
}

/// The last checkpoint still names the old events when their ids come again.
async fn other_events_under_old_ids_arrive(source: Source) -> Result<()> {
    let columns = "id serial PRIMARY KEY, aggregate_type text, aggregate_id text, event_type text, \
                   payload text, published_at timestamptz";
    let outbox = Outbox::existing(source, columns).await?;
    let kafka = outbox.kafka().await?;
    let once = run(&outbox, kafka).args("--once --accept-risk order");
    let restart = if source == Source::MySql { "" } else { " RESTART IDENTITY" };
    for dish in ["dal", "rice", "naan"] {
        let sql = format!(
            "TRUNCATE outbox{restart}; INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
             VALUES ('{}', '1', 'paid', '{dish}')",
            outbox.database.name()
        );
        outbox.database.execute(&sql).await?;
        once.succeeds().await?;
    }
    let records = kafka.read(&outbox.topic()).await?;
    assert!(records.iter().all(|record| record.header("id") == Some("1")));
    let dishes: Vec<_> = records.into_iter().filter_map(|record| record.value).collect();
    assert_eq!(dishes, ["dal", "rice", "naan"].map(str::as_bytes));
    Ok(())
}
