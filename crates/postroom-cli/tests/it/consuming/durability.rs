//! What an inbox has acknowledged stays, or the route is refused.

use std::fs;

use anyhow::{Context, Result};
use testkit::{MySql, Postgres, PostgresOptions};

use super::{COOK, Kitchen, Orders};
use crate::fixture::{Outbox, Source};

with_sources!(a_statement_that_reaches_a_weak_table_is_refused: postgres Poll, mysql MySql);

const ACCEPT: &str = "--accept-risk durability";

#[tokio::test]
async fn commits_outlast_a_crash_where_synchronous_commit_is_off() -> Result<()> {
    // Nothing but a synchronous commit writes the log in time.
    let settings = &["synchronous_commit = off", "wal_writer_delay = 10s", "bgwriter_delay = 10s"];
    let cluster = Postgres::with(PostgresOptions { settings, tls: None }).await?;
    let kitchen = Kitchen::in_database(cluster.create_database().await?).await?;
    let parks = "ALTER TABLE meals ADD CHECK (customer <> 'stuck'); CHECKPOINT";
    kitchen.database.execute(parks).await?;
    let crash = async || {
        cluster.crash().await?;
        cluster.start().await
    };
    for applies in [false, true] {
        let mut outbox = Outbox::new(Source::Sqlite).await?;
        outbox.write(10).await?;
        let once = outbox.run_to(kitchen.database.url()).arg("--once");
        if applies { once.flag("--apply", COOK) } else { once }.succeeds().await?;
        crash().await?;
        let effects = if applies { kitchen.meals().await? } else { kitchen.stored().await? };
        outbox.ledger.check_exactly_once(&effects)?;
    }

    let noted = "CREATE TABLE settings (value text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO settings VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON postroom_parked FOR EACH ROW EXECUTE FUNCTION note()";
    kitchen.database.execute(noted).await?;
    let orders = Orders::new().await?;
    let stuck = testkit::Record { key: Some("stuck".into()), ..orders.records(1).remove(0) };
    orders.kafka.feed(&[stuck]).await?;
    orders.cooked_by(&kitchen).args("--once --attempts 2").exits(3).await?;
    assert_eq!(kitchen.database.column("SELECT value FROM settings").await?, ["on"]);
    Ok(())
}

#[tokio::test]
async fn a_mysql_that_flushes_late_is_refused_unless_the_source_is_read_again() -> Result<()> {
    let server = MySql::private().await?;
    let kitchen = Kitchen::in_database(server.create_database().await?).await?;
    let (mut outbox, mut orders) = (Outbox::new(Source::Sqlite).await?, Orders::new().await?);
    let once = outbox.run_to(kitchen.database.url()).arg("--once");
    assert!(once.succeeds().await?.stderr.contains("innodb_flush_log_at_trx_commit = 2"));
    let consumer = orders.cooked_by(&kitchen);
    consumer.clone().arg("--once").succeeds().await?;

    let lax = "FLUSH LOGS; SET GLOBAL innodb_flush_log_at_timeout = 2700,
               GLOBAL innodb_flush_log_at_trx_commit = 0";
    kitchen.database.execute(lax).await?;
    outbox.write(1).await?;
    once.exits(1).await?.explains(&["innodb_flush_log_at_trx_commit = 0", ACCEPT])?;
    assert_eq!(outbox.unsent().await?, 1);
    once.args(ACCEPT).succeeds().await?;

    let consumer = consumer.start().await?;
    orders.serve(&kitchen, &consumer).await?;
    server.crash().await?;
    server.start().await?;
    orders.place(11).await?;
    kitchen.wait_for_meals(&consumer, orders.ledger.len()).await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn a_statement_that_reaches_a_weak_table_is_refused(source: Source) -> Result<()> {
    let (mut outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(source).await?);
    outbox.write(1).await?;
    let (setup, call, trigger) = match source {
        Source::MySql | Source::Binlog => (
            "CREATE TABLE tally (dish text) ENGINE = MyISAM;
             CREATE PROCEDURE count_it() INSERT INTO tally VALUES ('x')",
            "CALL count_it()",
            "CREATE TRIGGER counts AFTER INSERT ON meals FOR EACH ROW CALL count_it()",
        ),
        _ => (
            "CREATE UNLOGGED TABLE tally (dish text);
             CREATE FUNCTION count_it() RETURNS void LANGUAGE sql AS 'INSERT INTO tally VALUES (1)'",
            "SELECT count_it()",
            "CREATE FUNCTION counts() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN PERFORM count_it(); RETURN NULL; END';
             CREATE TRIGGER counts AFTER INSERT ON meals FOR EACH ROW EXECUTE FUNCTION counts()",
        ),
    };
    kitchen.database.execute(&format!("{setup}; CREATE VIEW shown AS SELECT * FROM tally")).await?;
    let with = |command, sql| {
        outbox.command(command).flag("--to", kitchen.database.url()).flag("--apply", sql)
    };
    for harmless in [COOK, "INSERT INTO meals (dish) SELECT dish FROM tally"] {
        with("check", harmless).succeeds().await?;
    }
    kitchen.database.execute(trigger).await?;
    for sql in ["INSERT INTO tally VALUES (:id)", "INSERT INTO shown VALUES (:id)", call, COOK] {
        with("check", sql).exits(1).await?;
        with("run --once", sql).exits(1).await?.explains(&["tally", ACCEPT])?;
    }
    assert_eq!(kitchen.database.count("tally").await?, 0);
    with("run --once", COOK).args(ACCEPT).succeeds().await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

/// Returns what puts the copy in the file's place.
async fn copy_of(database: &testkit::Database) -> Result<impl FnOnce() -> Result<()>> {
    let file = database.file().context("it has no file")?.to_owned();
    let copy = file.with_extension("copy");
    database.execute(&format!("VACUUM INTO '{}'", copy.display())).await?;
    Ok(move || {
        fs::rename(copy, &file)?;
        for ending in ["db-wal", "db-shm"] {
            fs::remove_file(file.with_extension(ending))?;
        }
        Ok(())
    })
}

#[tokio::test]
async fn events_go_to_the_sqlite_file_that_has_replaced_the_inbox() -> Result<()> {
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, Kitchen::new(Source::Sqlite).await?);
    let relay = outbox.run_to(kitchen.database.url()).flag("--apply", COOK).start().await?;
    outbox.write(5).await?;
    outbox.wait_until_sent(&relay).await?;
    copy_of(&kitchen.database).await?()?;
    outbox.write(5).await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn an_older_sqlite_file_gets_what_it_lacks_from_kafka() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let consumer = orders.cooked_by(&kitchen).start().await?;
    orders.serve(&kitchen, &consumer).await?;
    let replace = copy_of(&kitchen.database).await?;
    orders.serve(&kitchen, &consumer).await?;
    replace()?;
    kitchen.wait_for_meals(&consumer, orders.ledger.len()).await?;
    consumer.terminate().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn events_come_from_the_sqlite_file_that_has_replaced_the_outbox() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let relay = outbox.run().start().await?;
    outbox.write(5).await?;
    outbox.wait_until_sent(&relay).await?;
    copy_of(&outbox.database).await?()?;
    outbox.write(5).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}
