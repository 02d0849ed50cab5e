//! Only the very row that was sent is marked or deleted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use testkit::{PgBouncer, Postgres, PostgresOptions, Relay, Reply, Webhook};

use crate::fixture::{Outbox, Source, values};

from_every_source!(
    rows_under_restarted_numbers_are_sent_in_order,
    a_mark_that_a_trigger_undoes_is_refused_before_anything_is_sent,
    a_row_that_is_given_its_id_is_retried_with_it,
);
in_both_modes!(
    a_trigger_that_comes_later_stops_the_route,
    a_row_that_its_own_transaction_updates_is_sent_once,
    another_source_name_is_refused_once_numbered_events_were_sent,
);

async fn with_serial_ids(outbox: Outbox) -> Result<Outbox> {
    let id = match outbox.source {
        Source::Sqlite => "id INTEGER PRIMARY KEY",
        _ => "id bigserial PRIMARY KEY",
    };
    let columns = format!("{id}, aggregate_id text, payload text, published_at timestamptz");
    outbox.database.create_table("outbox", &columns).await.map(|()| outbox)
}

async fn write(outbox: &Outbox, prefix: &str, count: usize) -> Result<Vec<String>> {
    let payloads = Vec::from_iter((0..count).map(|n| format!("{prefix}{n}")));
    let rows = Vec::from_iter(payloads.iter().map(|payload| format!("('k', '{payload}')")));
    let insert = format!("INSERT INTO outbox (aggregate_id, payload) VALUES {}", rows.join(", "));
    outbox.database.execute(&insert).await.map(|()| payloads)
}

/// A webhook that is down until it is let up.
struct Gate(Webhook, Arc<AtomicBool>);

impl Gate {
    async fn closed() -> Result<Self> {
        let (webhook, is_open) = (Webhook::new().await?, Arc::new(AtomicBool::new(false)));
        let seen = is_open.clone();
        webhook.answer(move |_| Reply::Status(if seen.load(SeqCst) { 200 } else { 503 }));
        Ok(Self(webhook, is_open))
    }

    async fn wait_for_a_try(&self, relay: &Relay) -> Result<()> {
        relay.wait_until("an event is on its way", async || Ok(!self.0.requests().is_empty())).await
    }

    /// The first deliveries of the payloads that begin so.
    async fn open(&self, outbox: &Outbox, relay: Relay, prefix: &str) -> Result<Vec<String>> {
        self.1.store(true, SeqCst);
        outbox.finish(relay).await?;
        let mut taken = Vec::new();
        for value in values(&self.0.read()?) {
            if value.starts_with(prefix) && !taken.contains(&value) {
                taken.push(value);
            }
        }
        Ok(taken)
    }
}

async fn rows_under_restarted_numbers_are_sent_in_order(source: Source) -> Result<()> {
    let (outbox, gate) =
        (with_serial_ids(Outbox::absent(source).await?).await?, Gate::closed().await?);
    let relay = outbox.run_to(&gate.0.url()).start().await?;
    write(&outbox, "old", 50).await?;
    gate.wait_for_a_try(&relay).await?;
    let restart = match source {
        Source::Poll | Source::Tail => "TRUNCATE outbox RESTART IDENTITY",
        Source::MySql | Source::Binlog => "TRUNCATE outbox",
        Source::Sqlite => "DELETE FROM outbox",
    };
    outbox.database.execute(restart).await?;
    let new = write(&outbox, "new", 80).await?;
    assert_eq!(gate.open(&outbox, relay, "new").await?, new);
    Ok(())
}

#[tokio::test]
async fn numbers_that_restart_while_the_relay_is_idle_keep_their_order() -> Result<()> {
    let (outbox, webhook) =
        (with_serial_ids(Outbox::absent(Source::Poll).await?).await?, Webhook::new().await?);
    let (relay, mut written) = (outbox.run_to(&webhook.url()).start().await?, Vec::new());
    // Each round goes past the highest number of the one before.
    for round in 1..=8 {
        written.extend(write(&outbox, &format!("round{round}-"), 5 * round).await?);
        outbox.wait_until_sent(&relay).await?;
        outbox.database.execute("TRUNCATE outbox RESTART IDENTITY").await?;
    }
    relay.terminate().await?;
    assert_eq!(values(&webhook.read()?), written);
    Ok(())
}

#[tokio::test]
async fn a_failover_behind_a_pooler_loses_no_new_event() -> Result<()> {
    let (cluster, gate) = (Postgres::private().await?, Gate::closed().await?);
    let mut outbox =
        with_serial_ids(Outbox::in_database(cluster.create_database().await?, Source::Poll))
            .await?;
    let pooler = PgBouncer::start(&cluster).await?;
    outbox.url = pooler.url(&outbox.database);
    let relay = outbox.run_to(&gate.0.url()).start().await?;
    cluster.leave_a_standby_behind().await?;
    write(&outbox, "old", 100).await?;
    gate.wait_for_a_try(&relay).await?;

    // Frozen, it meets no broken connection, and still has the old rows on their way.
    relay.freeze()?;
    cluster.fail_over().await?;
    let new = write(&outbox, "new", 50).await?;
    gate.1.store(true, SeqCst);
    relay.thaw()?;
    assert_eq!(gate.open(&outbox, relay, "new").await?, new);
    Ok(())
}

async fn undo_marks(outbox: &Outbox) -> Result<()> {
    let sql = match outbox.source {
        Source::Poll | Source::Tail => {
            "CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
             CREATE TRIGGER undo BEFORE UPDATE ON outbox FOR EACH ROW EXECUTE FUNCTION undo()"
        }
        Source::MySql | Source::Binlog => {
            "CREATE TRIGGER undo_marks BEFORE UPDATE ON outbox FOR EACH ROW SET NEW.published_at = NULL"
        }
        Source::Sqlite => {
            "CREATE TRIGGER undo AFTER UPDATE ON outbox BEGIN UPDATE outbox SET published_at = NULL WHERE seq = NEW.seq; END"
        }
    };
    outbox.database.execute(sql).await
}

async fn a_mark_that_a_trigger_undoes_is_refused_before_anything_is_sent(
    source: Source,
) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    undo_marks(&outbox).await?;
    outbox.write(3).await?;
    let exit = outbox.run().exits(1).await?;
    assert!(exit.records()?.is_empty());
    exit.explains(&["could not be marked", "triggers"])
}

async fn a_trigger_that_comes_later_stops_the_route(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let relay = outbox.run().start().await?;
    undo_marks(&outbox).await?;
    outbox.write(1).await?;
    let exit = relay.exits(1).await?;
    outbox.ledger.check_exactly_once(&exit.records()?)?;
    exit.explains(&["could not be marked"])
}

async fn a_row_that_its_own_transaction_updates_is_sent_once(source: Source) -> Result<()> {
    let outbox = with_serial_ids(Outbox::absent(source).await?).await?;
    outbox.drain().await?;
    let sql = "INSERT INTO outbox (aggregate_id, payload) VALUES ('k', 'draft'); UPDATE outbox SET payload = 'final'";
    outbox.database.execute(sql).await?;
    assert_eq!(
        (outbox.drain().await?.len(), outbox.drain().await?.len(), outbox.unsent().await?),
        (1, 0, 0)
    );
    Ok(())
}

async fn a_row_that_is_given_its_id_is_retried_with_it(source: Source) -> Result<()> {
    let n = if source == Source::Sqlite { "INTEGER" } else { "bigserial" };
    let columns = format!(
        "n {n} PRIMARY KEY, event_id text, aggregate_id text, payload text, published_at timestamptz"
    );
    let outbox = Outbox::existing(source, &columns).await?;
    write(&outbox, "nameless", 1).await?;
    assert!(outbox.once().spawn()?.end().await?.records()?.is_empty());

    outbox.database.execute("UPDATE outbox SET event_id = 'given'").await?;
    outbox.command("parked retry --all").succeeds().await?;
    let records = outbox.drain().await?;
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.header("id"))), [Some("given")]);
    assert_eq!((outbox.unsent().await?, outbox.parked().await?), (0, 0));
    Ok(())
}

async fn another_source_name_is_refused_once_numbered_events_were_sent(
    source: Source,
) -> Result<()> {
    let outbox = with_serial_ids(Outbox::absent(source).await?).await?;
    write(&outbox, "event", 1).await?;
    outbox.once().args("--source-name eu").succeeds().await?;
    for command in [outbox.once(), outbox.command("replay --to stdout --key k")] {
        command
            .args("--source-name us")
            .exits(1)
            .await?
            .explains(&["\"eu\"", "--accept-risk source-name"])?;
    }
    let replayed = outbox.command("replay --to stdout --key k").succeeds().await?.records()?;
    assert_eq!(replayed[0].header("source"), Some("eu"));
    Ok(())
}

#[tokio::test]
async fn a_commit_that_a_crash_can_undo_is_not_sent() -> Result<()> {
    let settings = &["synchronous_commit = off", "wal_writer_delay = 2s"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    let mut outbox = Outbox::on(&cluster, Source::Poll).await?;
    let relay = outbox.run().start().await?;
    for total in 1..=3 {
        outbox.write(1).await?;
        relay.wait_for_records(total).await?;
    }
    cluster.crash().await?;
    cluster.start().await?;
    assert_eq!(outbox.row_count().await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_deferred_trigger_that_undoes_marks_stops_the_route() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let undo = "CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN UPDATE outbox SET published_at = NULL WHERE seq = NEW.seq; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER undo AFTER UPDATE ON outbox INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.published_at IS NOT NULL) EXECUTE FUNCTION undo()";
    outbox.database.execute(undo).await?;
    outbox.write(1).await?;
    let exit = outbox.run().exits(1).await?;
    assert!(exit.records()?.len() <= 1);
    exit.explains(&["could not be marked"])
}

/// It locks the later row, and once the relay has tried to mark both, the earlier one.
async fn the_application_wins_a_row_that_is_being_marked(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.drain().await?;
    outbox.write(2).await?;
    let touch = |seq: u8| format!("UPDATE outbox SET schema_version = 2 WHERE seq = {seq}");
    let mut application = outbox.database.session().await?;
    application.execute(&format!("BEGIN; {}", touch(2))).await?;
    let relay = outbox.run().start().await?;
    relay.wait_for_records(2).await?;
    // Longer than PostgreSQL waits before it looks for a deadlock, which it does once.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    application.execute(&format!("{}; COMMIT", touch(1))).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn marking_gives_way_on_postgres() -> Result<()> {
    the_application_wins_a_row_that_is_being_marked(Source::Tail).await
}

#[tokio::test]
async fn marking_gives_way_on_mysql() -> Result<()> {
    the_application_wins_a_row_that_is_being_marked(Source::MySql).await
}

#[tokio::test]
async fn a_route_that_stops_keeping_rows_sends_none_again() -> Result<()> {
    for flags in ["--on-sent mark", "--mode poll"] {
        let mut outbox = Outbox::new(Source::Tail).await?;
        let keep = outbox.once().args("--on-sent keep");
        outbox.write(3).await?;
        let mut records = keep.succeeds().await?.records()?;
        outbox.write(3).await?;
        let once = outbox.command("run --once --to stdout").args(flags);
        records.extend(once.succeeds().await?.records()?);
        outbox.write(3).await?;
        records.extend(once.succeeds().await?.records()?);
        outbox.ledger.check_exactly_once(&records)?;
        assert_eq!(outbox.unsent().await?, 0);
    }
    Ok(())
}
