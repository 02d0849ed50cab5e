//! Transactions that commit late, stay open, or aren't visible yet.
//!
//! Each test has a cluster of its own, since an open write transaction holds up every new slot.

use anyhow::Result;
use testkit::{Postgres, PostgresOptions, Relay, insert_sql};

use crate::fixture::{Outbox, Source};

in_both_modes!(
    an_event_that_commits_after_later_ones_were_sent_arrives,
    so_does_one_in_a_prepared_transaction,
    an_open_transaction_elsewhere_does_not_stop_delivery,
);

/// Enough separate deliveries for a poller to be tempted to raise its floor.
async fn deliver_later_events(outbox: &mut Outbox, relay: &Relay) -> Result<()> {
    for _ in 0..20 {
        outbox.write(500).await?;
        outbox.wait_until_sent(relay).await?;
    }
    Ok(())
}

async fn an_event_that_commits_after_later_ones_were_sent_arrives(source: Source) -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, source).await?;
    let relay = outbox.run().start().await?;

    let late = [outbox.row("late")];
    let mut session = outbox.database.session().await?;
    session.execute(&format!("BEGIN; {}", insert_sql("outbox", &late))).await?;
    deliver_later_events(&mut outbox, &relay).await?;
    session.execute("COMMIT").await?;
    outbox.ledger.commit(&late);

    outbox.commit(&[outbox.row("late")]).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

/// A prepared transaction holds its locks without any session.
async fn so_does_one_in_a_prepared_transaction(source: Source) -> Result<()> {
    let settings = &["max_prepared_transactions = 2"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    let mut outbox = Outbox::on(&cluster, source).await?;
    let relay = outbox.run().start().await?;

    let (kept, abandoned) = ([outbox.row("late")], [outbox.row("abandoned")]);
    let mut session = outbox.database.session().await?;
    session.execute(&format!("BEGIN; {}", insert_sql("outbox", &kept))).await?;
    // The relay may note the transaction under its session's name, which it then loses.
    deliver_later_events(&mut outbox, &relay).await?;
    session.execute("PREPARE TRANSACTION 'kept'").await?;
    session.execute(&format!("BEGIN; {}", insert_sql("outbox", &abandoned))).await?;
    session.execute("PREPARE TRANSACTION 'abandoned'").await?;
    drop(session);
    deliver_later_events(&mut outbox, &relay).await?;

    outbox.database.execute("ROLLBACK PREPARED 'abandoned'").await?;
    outbox.database.execute("COMMIT PREPARED 'kept'").await?;
    outbox.ledger.commit(&kept);
    outbox.commit(&[outbox.row("late")]).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

async fn an_open_transaction_elsewhere_does_not_stop_delivery(source: Source) -> Result<()> {
    let settings = &["track_activity_query_size = 16kB"];
    let cluster = Postgres::with(testkit::PostgresOptions { settings, tls: None }).await?;
    let mut outbox = Outbox::on(&cluster, source).await?;
    let relay = outbox.run().start().await?;
    let mut elsewhere = outbox.database.session().await?;
    elsewhere.execute("BEGIN; CREATE TABLE report AS SELECT 1").await?;
    deliver_later_events(&mut outbox, &relay).await?;
    if source == Source::Poll {
        // Only this keeps polls from slowing down over the dead rows that the transaction keeps.
        let floored = r#"pg_stat_activity WHERE query ~ 'SELECT .*"seq" >=? [1-9]'"#;
        let has_floor = async || Ok(outbox.database.count(floored).await? > 0);
        relay.wait_until("polls begin above the sent rows", has_floor).await?;
    }
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn a_new_slot_names_the_transaction_in_its_way() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let rows = outbox.rows(3);
    let mut session = outbox.database.session().await?;
    let pid = session.rows("SELECT pg_backend_pid()").await?.concat().concat();
    session.execute(&format!("BEGIN; {}", insert_sql("outbox", &rows))).await?;

    let relay = outbox.run().spawn()?;
    relay.wait_for_log(&format!(" {pid}")).await?;
    session.execute("COMMIT").await?;
    outbox.ledger.commit(&rows);
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

/// A commit that waits for a synchronous standby is in the WAL, but no query sees its rows.
#[tokio::test]
async fn a_row_that_is_decoded_before_it_is_visible_is_marked_once_it_is() -> Result<()> {
    let settings = &["synchronous_standby_names = 'absent'", "synchronous_commit = local"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let count_marks = "
        CREATE SEQUENCE marks;
        CREATE FUNCTION count_mark() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM nextval('public.marks'); RETURN NULL; END $$;
        CREATE TRIGGER count_mark AFTER UPDATE ON outbox EXECUTE FUNCTION count_mark()";
    outbox.database.execute(count_marks).await?;
    let relay = outbox.run().start().await?;

    let rows = outbox.rows(3);
    let insert = format!("SET synchronous_commit = on; {}", insert_sql("outbox", &rows));
    let release_after_a_miss = async {
        relay.wait_for_records(rows.len()).await?;
        let has_tried = async || Ok(outbox.database.count("marks WHERE is_called").await? > 0);
        relay.wait_until("it has tried to mark the rows", has_tried).await?;
        assert_eq!(outbox.database.count("outbox").await?, 0);
        let release =
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        outbox.database.execute(release).await
    };
    tokio::try_join!(outbox.database.execute(&insert), release_after_a_miss)?;
    outbox.ledger.commit(&rows);
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}
