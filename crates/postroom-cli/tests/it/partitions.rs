//! An outbox with a partition for each day.

use anyhow::Result;
use testkit::Postgres;

use crate::fixture::{Outbox, SMALL_LIMIT, Source, ledger_of, postroom};

in_both_modes!(
    after_a_month_down_nothing_failed_and_the_days_are_put_right,
    the_printed_grants_suffice_for_parking_replay_and_cleanup,
);

const TODAY: &str = "(now() AT TIME ZONE 'UTC')::date";

async fn partitioned(outbox: Outbox) -> Result<Outbox> {
    outbox.init().args("--partition daily").succeeds().await?;
    Ok(outbox)
}

/// Creates or drops the partitions of a range of days, counted from today.
async fn set_days(outbox: &Outbox, (first, last): (i32, i32), is_wanted: bool) -> Result<()> {
    let days = format!("generate_series({first}, {last}) n");
    outbox
        .database
        .execute(&format!("SELECT outbox_set_day({TODAY} + n, {is_wanted}) FROM {days}"))
        .await
}

async fn has_day(outbox: &Outbox, day: i32) -> Result<bool> {
    let named =
        format!("pg_class WHERE relname = 'outbox_' || to_char({TODAY} + {day}, 'YYYYMMDD')");
    Ok(outbox.database.count(&named).await? == 1)
}

/// New rows will seem to have been written this many days from now.
async fn set_clock(outbox: &Outbox, days: i32) -> Result<()> {
    let time = format!("now() + interval '{days} days'");
    outbox
        .database
        .execute(&format!("ALTER TABLE outbox ALTER created_at SET DEFAULT {time}"))
        .await
}

async fn age_marks(outbox: &Outbox) -> Result<()> {
    outbox
        .database
        .execute("UPDATE outbox SET published_at = created_at WHERE published_at IS NOT NULL")
        .await
}

async fn after_a_month_down_nothing_failed_and_the_days_are_put_right(
    source: Source,
) -> Result<()> {
    let mut outbox = partitioned(Outbox::absent(source).await?).await?;
    assert!(has_day(&outbox, 0).await? && has_day(&outbox, 2).await?);
    outbox.drain().await?;
    set_days(&outbox, (-1, 4), false).await?;
    set_days(&outbox, (-32, -28), true).await?;
    for day in [-31, -15, 0] {
        set_clock(&outbox, day).await?;
        outbox.write(10).await?;
    }
    set_clock(&outbox, -29).await?;
    outbox.commit_a_poison_event().await?;

    // Their rows were sent only now, so just the empty days go.
    let once = outbox.once().args(SMALL_LIMIT);
    let mut records = once.exits(3).await?.records()?;
    assert_eq!(outbox.row_count().await?, 33);
    assert!(has_day(&outbox, 2).await? && !has_day(&outbox, 0).await?);

    age_marks(&outbox).await?;
    once.exits(3).await?;
    assert!(!has_day(&outbox, -31).await? && has_day(&outbox, -29).await?);
    assert_eq!(outbox.row_count().await?, 10 + 2);

    outbox.command("parked retry --all").succeeds().await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_long_transaction_puts_off_the_upkeep_and_not_the_inserts() -> Result<()> {
    let cluster = Postgres::private().await?;
    let outbox = Outbox::in_database(cluster.create_database().await?, Source::Poll);
    let outbox = partitioned(outbox).await?;
    set_days(&outbox, (2, 4), false).await?;
    let mut report = outbox.database.session().await?;
    report.execute("BEGIN; SELECT count(*) FROM outbox").await?;

    let mut writers = outbox.start_writers().await?;
    let relay = outbox.run().args("--retention 2s").start().await?;
    relay.wait_for_log("cannot create the partition").await?;
    writers.wait_for_more(50).await?;
    report.execute("COMMIT").await?;
    relay.wait_until("the days exist", async || has_day(&outbox, 3).await).await?;
    writers.finish().await?.check_exactly_once(&outbox.finish(relay).await?)
}

async fn the_printed_grants_suffice_for_parking_replay_and_cleanup(source: Source) -> Result<()> {
    let cluster = Postgres::shared().await?;
    let (role, mut outbox) = (cluster.create_role("relay").await?, Outbox::absent(source).await?);
    outbox.database.execute("REVOKE ALL ON SCHEMA public FROM PUBLIC").await?;
    let print = format!("--print --partition daily --mode {} --relay-role {role}", source.mode());
    cluster.psql(&outbox.database, &outbox.init().args(&print).succeeds().await?.text()).await?;
    outbox.url = cluster.url_as(&role, &outbox.database);
    set_days(&outbox, (2, 4), false).await?;
    set_days(&outbox, (-31, -29), true).await?;
    set_clock(&outbox, -30).await?;

    let [_, follower, other] = outbox.commit_a_poison_event().await?;
    let once = outbox.once().args(SMALL_LIMIT);
    once.exits(3).await?;
    for command in ["parked list", "parked show --all", "parked retry --all"] {
        outbox.command(command).succeeds().await?;
    }
    once.exits(3).await?;
    outbox.command("parked drop --all").succeeds().await?;
    once.succeeds().await?;
    let replayed = outbox.command("replay --all --to stdout").succeeds().await?.records()?;
    ledger_of([&follower, &other]).check_exactly_once(&replayed)?;

    age_marks(&outbox).await?;
    once.succeeds().await?;
    assert!(has_day(&outbox, 3).await? && !has_day(&outbox, -30).await?);

    // The relay's role frees the WAL, and is told who can do the rest.
    outbox.command("teardown --yes").exits(1).await?.explains(&["postroom init"])?;
    assert!(outbox.slots().await?.is_empty());
    postroom("teardown --yes").flag("--from", outbox.database.url()).succeeds().await.map(drop)
}

#[tokio::test]
async fn init_can_be_repeated_on_any_name_and_partitions_only_a_new_outbox() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let partition = outbox.init().args("--partition daily");
    partition.exits(1).await?.explains(&["--retention"])?;
    partition.clone().arg("--inbox").exits(2).await?.explains(&["--inbox-retention"])?;
    postroom("init sqlite --print --partition daily").exits(2).await?.explains(&["PostgreSQL"])?;

    let name = format!("It's $$ %s {}", "long".repeat(12));
    outbox.table = format!("\"{name}\"");
    let mut records = Vec::new();
    for init in [partition.clone(), partition, outbox.init()] {
        init.flag("--table", &name).succeeds().await?;
        outbox.write(3).await?;
        let once = outbox.once().flag("--table", &name).succeeds().await?;
        assert!(!once.stderr.contains("cleanup"), "{}", once.stderr);
        records.extend(once.records()?);
    }
    outbox.ledger.check_exactly_once(&records)
}
