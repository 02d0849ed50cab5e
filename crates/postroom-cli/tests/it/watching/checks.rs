//! `check` and `status` on each kind of route.

use anyhow::Result;
use testkit::{Postgres, PostgresOptions};

use super::{says, status_of, wait_for_state};
use crate::fixture::{Outbox, Source, postroom};

from_every_source!(a_check_changes_nothing_and_status_follows_the_relay);

async fn a_check_changes_nothing_and_status_follows_the_relay(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(5).await?;
    let check = outbox.command("check --to stdout").flag("--mode", source.mode());
    says(check.clone(), 0, &["0 failures"]).await?;
    assert_eq!((outbox.unsent().await?, outbox.database.count("postroom_routes").await?), (5, 0));
    if source == Source::Tail {
        assert!(outbox.slots().await?.is_empty());
    }
    let status = status_of(&outbox).await?;
    assert_eq!((&status["state"], &status["backlog"]["events"]), (&"down".into(), &5.into()));

    let relay = outbox.run().start().await?;
    outbox.wait_until_sent(&relay).await?;
    wait_for_state(&outbox, &relay, "ok").await?;
    says(check, 0, &["0 failures"]).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn settings_that_weaken_a_promise_warn_and_those_that_break_one_fail() -> Result<()> {
    let settings = &["wal_level = replica"];
    let cluster = Postgres::with(PostgresOptions { settings, tls: None }).await?;
    let outbox = Outbox::on(&cluster, Source::Poll).await?;
    outbox.database.execute("DROP INDEX outbox_due").await?;
    says(outbox.command("check"), 0, &["fsync is off", "no index finds"]).await?;
    says(outbox.command("check --mode tail"), 1, &["wal_level"]).await?;
    let stranger = cluster.url_as(&cluster.create_role("stranger").await?, &outbox.database);
    says(postroom("check").flag("--from", &stranger), 1, &["permission denied"]).await?;

    // No refusal hides another.
    let doubtful =
        "CREATE UNLOGGED TABLE odd (id int PRIMARY KEY, payload text, cancelled_at timestamptz)";
    outbox.database.execute(doubtful).await?;
    says(outbox.command("check --table odd --name odd"), 1, &["cancelled_at", "UNLOGGED"]).await?;
    says(outbox.command("check --table absent --mode tail"), 1, &["does not exist", "wal_level"])
        .await?;
    let keyless = "CREATE TABLE bare (id int); CREATE TABLE naked (id int)";
    outbox.database.execute(keyless).await?;
    let all = ["wal_level", "public.gone", "public.lost", "\"bare\" has no", "\"naked\" has no"];
    says(postroom("check --capture gone,lost,bare,naked").flag("--from", &outbox.url), 1, &all)
        .await?;
    let all = ["permission denied", "wal_level", "REPLICATION"];
    says(postroom("check --mode tail").flag("--from", stranger), 1, &all).await
}

#[tokio::test]
async fn a_gap_is_named_before_a_start() -> Result<()> {
    for (on_sent, code, words) in
        [("mark", 0, "recovers from the table"), ("keep", 1, "--accept-gap")]
    {
        let outbox = Outbox::new(Source::Tail).await?;
        outbox.once().flag("--on-sent", on_sent).succeeds().await?;
        let slot = outbox.slots().await?.concat();
        outbox.database.execute(&format!("SELECT pg_drop_replication_slot('{slot}')")).await?;
        says(outbox.command("check"), code, &["is gone", words]).await?;
        says(outbox.command("status --allow-down"), 1, &[words]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_capture_is_checked_watched_and_torn_down() -> Result<()> {
    let outbox = Outbox::absent(Source::Tail).await?;
    let tables = "CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE keyless (id int)";
    outbox.database.execute(tables).await?;
    let capture = |command: &str| outbox.command(command).args("--capture orders --to stdout");
    let left = async || {
        anyhow::Ok((outbox.slots().await?.len(), outbox.database.count("pg_publication").await?))
    };
    says(capture("check"), 0, &["0 failures"]).await?;
    says(outbox.command("check --capture keyless"), 1, &["no replica identity"]).await?;
    assert_eq!(left().await?, (0, 0));

    capture("run --once").succeeds().await?;
    says(capture("status"), 1, &["no relay is running", "keeps growing"]).await?;
    let relay = capture("run").start().await?;
    says(capture("status"), 0, &["capture", "leader"]).await?;
    says(capture("check"), 0, &["0 failures"]).await?;
    capture("teardown --yes --discard-events").exits(1).await?.explains(&["is running route"])?;
    relay.terminate().await?;

    capture("parked list").succeeds().await?;
    capture("replay --key 1").exits(2).await?.explains(&["postroom snapshot start"])?;
    capture("snapshot status").succeeds().await?;
    outbox.database.execute("TRUNCATE orders").await?;
    capture("teardown --yes").exits(1).await?.explains(&["--discard-events"])?;
    assert_eq!(left().await?, (1, 1));
    capture("teardown --yes --discard-events").succeeds().await?;
    assert_eq!(left().await?, (0, 0));
    Ok(())
}

#[tokio::test]
async fn status_never_calls_ok_what_it_cannot_see() -> Result<()> {
    let outbox = Outbox::absent(Source::Poll).await?;
    assert_eq!(status_of(&outbox).await?["state"], "broken");
    let outbox = outbox.initialised().await?;
    outbox.once().args("--name orders").succeeds().await?;
    says(outbox.command("status --allow-down"), 1, &["route \"orders\"", "--name"]).await?;

    postroom("init --inbox").arg(&outbox.url).succeeds().await?;
    let kafka = testkit::Kafka::shared().await?;
    let consumer = postroom("status --subscribe a --group g").flag("--from", kafka.url());
    says(consumer.flag("--to", &outbox.url), 1, &["no relay is running"]).await
}

#[tokio::test]
async fn a_time_with_no_zone_is_read_in_the_zone_that_wrote_it() -> Result<()> {
    for zone in ["Asia/Tokyo", "America/New_York"] {
        let columns =
            "id int PRIMARY KEY, payload text, created_at timestamp DEFAULT now(), sent boolean";
        let outbox = Outbox::existing(Source::Poll, columns).await?;
        let (name, hour_ago) = (outbox.database.name(), "now() - interval '1 hour'");
        let setup = format!(
            "ALTER DATABASE {name} SET timezone = '{zone}'; SET timezone = '{zone}';
             INSERT INTO outbox VALUES (1, '', {hour_ago})"
        );
        outbox.database.execute(&setup).await?;
        let age = status_of(&outbox).await?["backlog"]["oldest_age_seconds"].as_f64();
        assert_eq!(age.map(|seconds| (seconds / 3600.0).round()), Some(1.0), "{zone}");
    }
    Ok(())
}
