//! Events with a `not_before`.

use anyhow::Result;
use testkit::wait_until;

use crate::fixture::{LONG_AGO, Outbox, Source, values};

from_every_source!(
    an_event_waits_for_its_time_and_holds_nothing_up,
    a_backlog_has_the_order_that_a_running_relay_would_have_given,
    a_waiting_event_is_no_backlog_and_is_neither_purged_nor_passed_over,
    a_time_in_seconds_or_milliseconds_delays_too,
    many_events_fall_due_at_once_and_keep_their_order,
);
also_from_a_binlog!(
    an_event_waits_for_its_time_and_holds_nothing_up,
    a_backlog_has_the_order_that_a_running_relay_would_have_given
);
in_both_modes!(
    a_column_that_is_always_filled_keeps_the_order_of_writing,
    exactly_once_sends_a_delayed_event_once
);

/// So many seconds from now, as the outbox of `init` holds it.
fn after(outbox: &Outbox, seconds: f64) -> String {
    match outbox.source {
        Source::Poll | Source::Tail => format!("now() + interval '{seconds} s'"),
        Source::MySql | Source::Binlog => {
            format!("UTC_TIMESTAMP(6) + INTERVAL {} MICROSECOND", seconds * 1e6)
        }
        Source::Sqlite => format!("strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '{seconds} seconds')"),
    }
}

/// An event of one key, whose payload is this number.
async fn write(outbox: &Outbox, number: u32, delay: Option<f64>) -> Result<()> {
    let (time, topic) =
        (delay.map_or("NULL".to_owned(), |delay| after(outbox, delay)), outbox.database.name());
    let columns = "aggregate_type, aggregate_id, event_type, payload, not_before";
    outbox
        .database
        .execute(&format!(
            "INSERT INTO outbox ({columns}) VALUES ('{topic}', 'k', 't', '{number}', {time})"
        ))
        .await
}

async fn wait_until_all_are_due(outbox: &Outbox) -> Result<()> {
    let early = format!("outbox WHERE not_before > {}", after(outbox, -0.05));
    wait_until("every row is due", async || Ok(outbox.database.count(&early).await? == 0)).await
}

async fn an_event_waits_for_its_time_and_holds_nothing_up(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let relay = outbox.run().start().await?;
    for (number, delay) in [(3, Some(3600.0)), (9, Some(3600.0)), (2, Some(2.0)), (1, None)] {
        write(&outbox, number, delay).await?;
    }
    relay.wait_for_records(2).await?;
    let reschedule = format!(
        "DELETE FROM outbox WHERE payload = '9'; UPDATE outbox SET not_before = {} WHERE payload = '3'",
        after(&outbox, 1.0)
    );
    outbox.database.execute(&reschedule).await?;
    let mut sent = values(&outbox.finish(relay).await?);
    assert_eq!(outbox.database.count("outbox WHERE published_at < not_before").await?, 0);
    // On a slow machine the second may be due before the first is written.
    sent[..2].sort();
    assert_eq!(sent, ["1", "2", "3"]);
    Ok(())
}

async fn a_backlog_has_the_order_that_a_running_relay_would_have_given(
    source: Source,
) -> Result<()> {
    // The first round is a tailing route's drain, and the second comes from its slot.
    let outbox = Outbox::new(source).await?;
    for _ in 0..2 {
        for (number, delay) in
            [(5, Some(3601.0)), (4, Some(3600.0)), (1, None), (2, Some(-86400.0)), (3, None)]
        {
            write(&outbox, number, delay).await?;
        }
        let bring_forward = format!(
            "UPDATE outbox SET not_before = CASE WHEN payload = '4' THEN {} ELSE {} END
             WHERE payload IN ('4', '5') AND published_at IS NULL",
            after(&outbox, 0.6),
            after(&outbox, 0.8)
        );
        outbox.database.execute(&bring_forward).await?;
        wait_until_all_are_due(&outbox).await?;
        write(&outbox, 6, None).await?;
        assert_eq!(values(&outbox.drain().await?), ["1", "2", "3", "4", "5", "6"]);
    }
    Ok(())
}

async fn a_waiting_event_is_no_backlog_and_is_neither_purged_nor_passed_over(
    source: Source,
) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    write(&outbox, 1, None).await?;
    write(&outbox, 2, Some(3600.0)).await?;
    outbox.database.execute(&format!("UPDATE outbox SET created_at = {LONG_AGO}")).await?;
    assert_eq!(values(&outbox.peek().succeeds().await?.records()?), ["1"]);
    assert!(outbox.once().args("--start now").succeeds().await?.records()?.is_empty());

    outbox.age_rows().await?;
    assert!(outbox.once().args("--retention 1h").succeeds().await?.records()?.is_empty());
    assert_eq!((outbox.row_count().await?, outbox.unsent().await?), (1, 1));
    let status = outbox.command("status --json --allow-down").succeeds().await?;
    let status: serde_json::Value = serde_json::from_slice(&status.stdout)?;
    assert!(status.to_string().contains(r#""events":0"#), "{status}");

    outbox.database.execute(&format!("UPDATE outbox SET not_before = {LONG_AGO}")).await?;
    assert_eq!(values(&outbox.drain().await?), ["2"]);
    Ok(())
}

async fn a_time_in_seconds_or_milliseconds_delays_too(source: Source) -> Result<()> {
    let columns = "id bigint PRIMARY KEY, payload text, available_at bigint, sent_at bigint";
    let outbox = Outbox::existing(source, columns).await?;
    outbox.drain().await?;
    let now = std::time::UNIX_EPOCH.elapsed()?.as_secs();
    let (past, future) = (now - 60, now + 3600);
    let insert = format!(
        "INSERT INTO outbox (id, payload, available_at) VALUES
         (1, 'a', {past}), (2, 'later', {future}), (3, 'b', {past}000), (4, 'later', {future}000), (5, 'c', NULL)"
    );
    outbox.database.execute(&insert).await?;
    let mut sent = values(&outbox.drain().await?);
    sent.sort();
    assert_eq!(sent, ["a", "b", "c"]);
    assert_eq!(
        outbox.database.count(&format!("outbox WHERE sent_at BETWEEN {past} AND {future}")).await?,
        3
    );
    Ok(())
}

async fn many_events_fall_due_at_once_and_keep_their_order(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.drain().await?;
    let (rows, later) = (outbox.rows(6000), after(&outbox, 3600.0));
    let insert = testkit::insert_sql("outbox", &rows).replace("payload)", "payload, not_before)");
    outbox.database.execute(&insert.replace("}')", &format!("}}', {later})"))).await?;
    outbox.write(10).await?;
    let mut records = outbox.drain().await?;
    assert_eq!(records.len(), 10);

    let soon =
        outbox.database.value(&format!("SELECT CAST({} AS char(40))", after(&outbox, 1.0))).await?;
    outbox
        .database
        .execute(&format!(
            "UPDATE outbox SET not_before = '{}' WHERE published_at IS NULL",
            soon.trim()
        ))
        .await?;
    outbox.ledger.commit(&rows);
    wait_until_all_are_due(&outbox).await?;
    outbox.write(10).await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn a_column_that_is_always_filled_keeps_the_order_of_writing(source: Source) -> Result<()> {
    let columns = format!(
        "{}, created_at timestamptz DEFAULT now(), available_at timestamptz NOT NULL DEFAULT now()",
        crate::fixture::BARE_COLUMNS
    );
    let outbox = Outbox::existing(source, &columns).await?.initialised().await?;
    let workload = testkit::Workload { inserts_first: true, ..Default::default() };
    let mut writers = workload.start(&outbox.database).await?;
    writers.wait_for_more(200).await?;
    let relay = outbox.run().start().await?;
    writers.wait_for_more(400).await?;
    writers.finish().await?.check_exactly_once(&outbox.finish(relay).await?)
}

async fn exactly_once_sends_a_delayed_event_once(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    let run = outbox.run_to(&kafka.url()).arg("--exactly-once");
    for number in 1..=2 {
        let relay = run.start().await?;
        write(&outbox, number, Some(1.0)).await?;
        outbox.wait_until_sent(&relay).await?;
        relay.kill().await?;
    }
    run.arg("--once").succeeds().await?;
    assert_eq!(values(&kafka.read(&outbox.topic()).await?), ["1", "2"]);
    Ok(())
}

#[tokio::test]
async fn a_route_that_marks_no_rows_refuses_a_delayed_event() -> Result<()> {
    let outbox = Outbox::new(Source::Tail).await?;
    let relay = outbox.run().args("--on-sent keep").start().await?;
    write(&outbox, 1, Some(-5.0)).await?;
    write(&outbox, 2, Some(3600.0)).await?;
    let exit = relay.exits(1).await?;
    assert_eq!(values(&exit.records()?), ["1"]);
    exit.explains(&["delayed", "--on-sent mark"])?;
    outbox.once().exits(1).await?.explains(&["delayed"])?;
    assert_eq!(
        values(&outbox.once().args("--column not_before=").succeeds().await?.records()?),
        ["2"]
    );
    Ok(())
}

#[tokio::test]
async fn a_value_that_is_no_time_is_parked_on_sqlite() -> Result<()> {
    let outbox = Outbox::new(Source::Sqlite).await?;
    write(&outbox, 1, None).await?;
    outbox.database.execute("UPDATE outbox SET not_before = 'tomorrow'").await?;
    assert!(outbox.once().spawn()?.end().await?.records()?.is_empty());
    assert_eq!(
        outbox.database.value("SELECT reason FROM postroom_parked").await?,
        "its not_before is no time"
    );
    Ok(())
}

/// Counted in rows, since a time would prove nothing on a busy machine.
#[tokio::test]
async fn waiting_rows_are_never_read() -> Result<()> {
    for source in [Source::Poll, Source::Tail] {
        let mut outbox = Outbox::new(source).await?;
        let waiting = "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, not_before)
            SELECT 'a', n, 't', now() + interval '1 day' FROM generate_series(1, 50000) n; ANALYZE outbox";
        outbox.database.execute(waiting).await?;
        let relay = outbox.run().start().await?;
        for total in 1..=20 {
            outbox.write(1).await?;
            relay.wait_for_records(total).await?;
        }
        relay.terminate().await?;
        let others =
            "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        wait_until("its sessions have reported", async || {
            Ok(outbox.database.count(others).await? == 0)
        })
        .await?;
        let read =
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'outbox'";
        // The trigger has read them once, and the start samples a few.
        assert!(outbox.database.value(read).await?.parse::<usize>()? < 100_000);
    }
    Ok(())
}

#[tokio::test]
async fn the_present_time_is_no_delay_however_old_the_transaction_is() -> Result<()> {
    let outbox = Outbox::new(Source::Poll).await?;
    let insert =
        "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, not_before)";
    let sql = format!(
        "SELECT pg_sleep(0.6); {insert} VALUES ('a', 'k', 't', '1', clock_timestamp()), ('a', 'k', 't', '2', NULL)"
    );
    outbox.database.execute(&sql).await?;
    assert_eq!(values(&outbox.drain().await?), ["1", "2"]);
    Ok(())
}
