//! What only a reader of the WAL can do, or get wrong.

use anyhow::Result;
use testkit::{Postgres, insert_sql};

use crate::fixture::{BARE_COLUMNS, Outbox, Source};

#[tokio::test]
async fn a_first_start_under_load_joins_the_table_to_the_stream_without_a_gap() -> Result<()> {
    let outbox = Outbox::new(Source::Tail).await?;
    let mut writers = outbox.start_writers().await?;
    writers.wait_for_more(200).await?;
    let relay = outbox.run().start().await?;
    writers.wait_for_more(200).await?;
    let ledger = writers.finish().await?;
    ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn it_creates_an_insert_only_publication_and_a_slot_named_for_the_database() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    outbox.write(5).await?;
    let records = outbox.drain().await?;

    let publications = "SELECT pubname, pubinsert, pubupdate, pubdelete FROM pg_publication";
    assert_eq!(outbox.database.rows(publications).await?, [["postroom_outbox", "t", "f", "f"]]);
    assert_eq!(outbox.slots().await?, [format!("postroom_{}_outbox", outbox.database.name())]);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn names_that_differ_only_in_what_a_slot_cannot_hold_get_different_slots() -> Result<()> {
    let cluster = Postgres::shared().await?;
    for name in ["Twin-Shop", "twin_shop"] {
        let database = cluster.create_database_named(name).await?;
        let mut outbox = Outbox::in_database(database, Source::Tail).initialised().await?;
        outbox.drain().await?;
        outbox.write(5).await?;
        outbox.ledger.check_exactly_once(&outbox.drain().await?)?;
    }
    Ok(())
}

#[tokio::test]
async fn updates_deletes_and_other_tables_are_ignored() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    // A publication that someone else made may carry more than the relay asks for.
    let setup = "CREATE TABLE other (LIKE outbox INCLUDING ALL);
                 CREATE PUBLICATION postroom_outbox FOR TABLE outbox, other";
    outbox.database.execute(setup).await?;
    outbox.drain().await?;

    outbox.write(5).await?;
    let noise = "INSERT INTO other SELECT * FROM outbox;
                 UPDATE outbox SET payload = '0';
                 DELETE FROM outbox WHERE aggregate_id = 'order1';
                 TRUNCATE outbox";
    outbox.database.execute(noise).await?;
    outbox.write(5).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn a_row_inserted_and_deleted_in_one_transaction_is_sent() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let relay = outbox.run().start().await?;
    let fleeting = outbox.rows(3);
    let insert = insert_sql("outbox", &fleeting);
    outbox.database.execute(&format!("BEGIN; {insert}; DELETE FROM outbox; COMMIT")).await?;
    outbox.ledger.commit(&fleeting);

    // There is no row to mark, which must not hold up what follows.
    outbox.write(3).await?;
    outbox.wait_until_confirmed(&relay).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn rows_rolled_back_to_a_savepoint_are_not_sent() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    let (kept, undone) = (outbox.rows(3), outbox.rows(3));
    let (keep, undo) = (insert_sql("outbox", &kept), insert_sql("outbox", &undone));
    let transaction = format!("BEGIN; SAVEPOINT s; {undo}; ROLLBACK TO s; {keep}; COMMIT");
    outbox.database.execute(&transaction).await?;
    outbox.ledger.commit(&kept);
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn a_partition_added_while_tailing_arrives_under_its_parents_name() -> Result<()> {
    let mut outbox = Outbox::absent(Source::Tail).await?;
    let partitioned = "
        CREATE TABLE outbox (id uuid, aggregate_type text, aggregate_id text, event_type text,
                             payload jsonb, published_at timestamptz,
                             PRIMARY KEY (id, aggregate_id))
            PARTITION BY LIST (aggregate_id);
        CREATE TABLE outbox_first PARTITION OF outbox FOR VALUES IN ('first')";
    outbox.database.execute(partitioned).await?;
    outbox.commit(&[outbox.row("first")]).await?;
    let relay = outbox.run().start().await?;

    // Its columns are in another order than its parent's.
    let second = "
        CREATE TABLE outbox_second (published_at timestamptz, payload jsonb, event_type text,
                                    aggregate_id text NOT NULL, aggregate_type text,
                                    id uuid NOT NULL);
        ALTER TABLE outbox ATTACH PARTITION outbox_second FOR VALUES IN ('second')";
    outbox.database.execute(second).await?;
    outbox.commit(&[outbox.row("second"), outbox.row("first")]).await?;

    let records = outbox.finish(relay).await?;
    let parent = format!("{}.public.outbox", outbox.database.name());
    assert!(records.iter().all(|record| record.header("source") == Some(&parent)));
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn columns_may_be_added_and_dropped_while_tailing() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, &format!("note text, {BARE_COLUMNS}")).await?;
    let relay = outbox.run().start().await?;
    for change in ["ADD COLUMN tenant text", "DROP COLUMN note", "DROP COLUMN tenant"] {
        outbox.database.execute(&format!("ALTER TABLE outbox {change}")).await?;
        outbox.write(3).await?;
    }
    outbox.wait_until_confirmed(&relay).await?;
    outbox.ledger.check_exactly_once(&relay.terminate().await?.records()?)
}

#[tokio::test]
async fn an_idle_slot_advances_while_other_tables_and_databases_are_busy() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let other_database = Postgres::shared().await?.create_database().await?;
    let relay = outbox.run().start().await?;
    for busy in [&outbox.database, &other_database] {
        busy.execute("CREATE TABLE busy AS SELECT generate_series(1, 10000)").await?;
        outbox.wait_until_confirmed(&relay).await?;
    }
    outbox.write(3).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn the_position_is_confirmed_while_running_so_a_kill_repeats_nothing_old() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let keep = outbox.run().args("--on-sent keep");
    let relay = keep.start().await?;
    outbox.write(50).await?;
    outbox.wait_until_confirmed(&relay).await?;
    let mut records = relay.kill().await?.records()?;

    outbox.write(5).await?;
    records.extend(keep.arg("--once").succeeds().await?.records()?);
    assert_eq!(outbox.sent().await?, 0, "kept rows are not marked");
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn setups_in_which_events_would_silently_never_arrive_are_refused() -> Result<()> {
    let table = format!("TABLE outbox ({BARE_COLUMNS})");
    let partitioned = format!("CREATE {table} PARTITION BY HASH (id)");
    let partition = "TABLE part PARTITION OF outbox FOR VALUES WITH (MODULUS 1, REMAINDER 0)";
    let publication = "CREATE PUBLICATION postroom_outbox";
    for (setup, named) in [
        (format!("CREATE UNLOGGED {table}"), "LOGGED"),
        (format!("{partitioned}; CREATE UNLOGGED {partition}"), "LOGGED"),
        (format!("CREATE {table}; {publication}"), "ADD TABLE"),
        (
            format!("CREATE {table}; {publication} FOR TABLE outbox WITH (publish = 'update')"),
            "insert",
        ),
        (
            format!("{partitioned}; CREATE {partition}; {publication} FOR TABLE outbox"),
            "publish_via_partition_root",
        ),
    ] {
        let outbox = Outbox::absent(Source::Tail).await?;
        outbox.database.execute(&setup).await?;
        outbox.once().exits(1).await?.explains(&[named])?;
        assert!(outbox.slots().await?.is_empty(), "a refused start left a slot: {setup}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stop_within_a_backlog_ends_between_transactions() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    // More than the relay's window, in transactions that each take several reads.
    for _ in 0..40 {
        outbox.commit(&outbox.large_rows(251)).await?;
    }
    let (relay, mut pipe) = outbox.run().spawn_piped()?;
    let mut records = pipe.read(1).await?;
    let (_, rest) = tokio::try_join!(relay.terminate(), pipe.read_to_end())?;
    records.extend(rest);
    assert_eq!(records.len() % 251, 0);
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}
